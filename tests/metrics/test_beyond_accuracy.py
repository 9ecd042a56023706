import numpy as np
import pytest
import scipy.sparse as sp
from scipy.spatial.distance import pdist
from sklearn import config_context

from skbip import metrics

# The items have 4, 2, 1 and 0 users.
TRAIN = [[5, 1, 1, 0], [1, 1, 0, 0], [1, 0, 0, 0], [1, 0, 0, 0]]


def test_coverage_counts_distinct_items():
    assert metrics.coverage([[0, 0, 3], [1], []], 4) == 3 / 4
    assert metrics.coverage([[0, 0, 3], [1], []], 4, k=2) == 2 / 4
    assert metrics.coverage([[]], 4) == 0


def test_novelty_excludes_empty_lists_from_mean():
    lists = [[0, 1], [2, 2], [3], []]
    scores = metrics.novelty(lists, TRAIN, average=False)
    assert scores == pytest.approx([0.5, 2, 2, np.nan], nan_ok=True)
    assert metrics.novelty(lists, TRAIN) == 4.5 / 3  # an empty list has none


@pytest.mark.parametrize("container", [np.array, sp.csr_array, sp.coo_matrix])
def test_intra_list_diversity_matches_scipy(container):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(20, 4))
    lists = [rng.permutation(20)[:length] for length in (2, 5, 20, 1, 0)]
    expected = [pdist(features[items], "cosine").mean() for items in lists[:3]]
    with config_context(working_memory=1e-4):
        actual = metrics.intra_list_diversity(lists, container(features), average=False)
    assert actual == pytest.approx([*expected, 0, np.nan], nan_ok=True)


def test_intra_list_diversity_zero_features_have_distance_one():
    assert metrics.intra_list_diversity([[0, 1]], [[0, 0], [0, 0]]) == 1


def test_serendipity_counts_hits_outside_obvious_list():
    lists, relevant = [[0, 2, 3], [1, 1, 2]], [[1, 0, 1, 0], [0, 1, 1, 0]]
    actual = metrics.serendipity(lists, relevant, [[0, 1], [0]], average=False)
    assert actual == pytest.approx([1 / 3, 2 / 3])


@pytest.mark.parametrize(("head", "expected"), [(0, 4), (0.25, 3), (0.5, 2), (1, 0)])
def test_tail_hits_excludes_head_fraction(head, expected):
    lists, relevant = [[0, 2, 3], [1, 1, 2]], [[1, 0, 1, 0], [0, 1, 1, 0]]
    assert metrics.tail_hits(lists, relevant, TRAIN, head=head) == expected


def test_tail_hits_different_width_raises_value_error():
    with pytest.raises(ValueError, match="4 items and relevant has 2"):
        metrics.tail_hits([[0]], [[1, 0]], TRAIN)

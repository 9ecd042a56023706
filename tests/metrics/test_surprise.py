import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from benchmarks import data
from skbip.metrics import core_labels, is_surprising, surprising_gain
from tests import naive

# Comedy; comedy and drama; action; comedy and action; nothing.
MATRIX = np.array([[1, 0, 0], [1, 1, 0], [0, 0, 1], [1, 0, 1], [0, 0, 0]])
SETS = [set(np.array(["comedy", "drama", "action"])[row > 0]) for row in MATRIX]
ALL_ITEMS = [[0, 1, 2, 3, 4]]


@pytest.mark.parametrize(
    "labels",
    [
        MATRIX,
        MATRIX.tolist(),
        sp.csr_array(MATRIX),
        pd.DataFrame(MATRIX > 0),
        pd.DataFrame(MATRIX).astype("Int8"),
        SETS,
        [sorted(each) for each in SETS],
        pd.Series([*SETS[:4], None]),
    ],
)
def test_is_surprising_new_label_needs_shared_and_added_label(labels):
    actual = is_surprising(labels[:2], labels, 2 * ALL_ITEMS)
    assert actual.tolist() == [[0, 1, 0, 1, 0], [0, 0, 0, 1, 0]]


def test_is_surprising_cross_group_matches_paper_figure_5():
    edges = [(1, 2), (1, 3), (1, 4), (2, 3), (2, 4), (3, 5), (4, 5), (5, 6), (5, 7)]
    edges += [(6, 8), (6, 9), (7, 8), (7, 9), (8, 9)]
    graph = sp.coo_array((np.ones(len(edges)), np.transpose(edges) - 1), shape=(9, 9))
    groups = np.eye(3)[[0, 0, 0, 0, 1, 2, 2, 2, 2]]
    options = {"rule": "cross_group", "linked_labels": (graph + graph.T) @ groups}
    actual = is_surprising(groups[:1], groups, [range(9)], **options)
    assert (np.flatnonzero(actual) + 1).tolist() == [3, 4, 5]


def test_is_surprising_both_communities_needs_single_label_query():
    actual = is_surprising(MATRIX[:2], MATRIX, 2 * ALL_ITEMS, rule="both_communities")
    assert actual.tolist() == [[0, 1, 0, 1, 0], [0, 0, 0, 0, 0]]


def test_is_surprising_callable_rule_is_applied():
    def is_disjoint(queries, items):
        return ~(queries & items).any(axis=1)

    actual = is_surprising(MATRIX[:1], MATRIX, ALL_ITEMS, rule=is_disjoint)
    assert actual.tolist() == [[0, 0, 1, 0, 1]]
    with pytest.raises(ValueError, match="one boolean per row"):
        is_surprising(MATRIX[:1], MATRIX, ALL_ITEMS, rule=lambda q, i: (q & i).any())


@pytest.mark.parametrize(
    ("items", "baseline", "gain"),
    [
        ([1, 3], [1, 0], 1),
        ([1, 0], [1, 3], -0.5),
        ([1, 1], [1, 0], 0),
        ([], [1], -1),
        ([1, 3], [0, 2], 2),
        ([0], [0], 0),
    ],
)
def test_surprising_gain_is_relative_to_baseline(items, baseline, gain):
    assert surprising_gain(MATRIX[:1], MATRIX, [items], [baseline]) == gain


def test_is_surprising_mismatched_labels_raise_value_error():
    with pytest.raises(ValueError, match="same columns"):
        is_surprising(MATRIX[:1, :2], MATRIX, ALL_ITEMS)
    with pytest.raises(ValueError, match="in one form"):
        is_surprising(SETS[:1], MATRIX, ALL_ITEMS)
    with pytest.raises(ValueError, match="or neither"):
        is_surprising(MATRIX[:1], MATRIX, ALL_ITEMS, rule="cross_group")


@given(arrays(bool, (4, 7)), arrays(bool, (7, 3)), st.sampled_from([0.25, 0.5, 1]))
def test_core_labels_match_naive(X, labels, fraction):
    expected = [naive.find_core_labels(row, fraction) for row in X @ (1 * labels)]
    assert core_labels(X, labels, share=fraction).toarray().tolist() == expected


def test_core_labels_long_histories_keep_few_labels():
    films = data.load_movielens("100k")
    heavy = films.data[np.diff(films.data.indptr) > 300]
    assert core_labels(heavy, films.genres, share=1).sum(axis=1).min() >= 16
    assert core_labels(heavy, films.genres).sum(axis=1).max() <= 5


@pytest.mark.parametrize("convert", [pd.DataFrame, np.array])
def test_core_labels_shuffled_item_index_is_aligned(convert):
    X = np.eye(5)
    actual = core_labels(convert(X), pd.DataFrame(MATRIX)[::-1])
    assert np.array_equal(actual.toarray(), MATRIX)

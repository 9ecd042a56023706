import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import kendalltau, norm

from skbip.metrics import consensus, kendall_tau, rank_biased_overlap, top_k_overlap
from tests import naive

RANKINGS = st.lists(st.integers(0, 9), unique=True)


def test_kendall_tau_paper_example_matches():
    assert kendall_tau([1, 2, 3, 4, 5], [5, 3, 4, 2, 1]).tau == pytest.approx(-0.8)


@pytest.mark.parametrize("noise", [1, 40, 1e4])
def test_kendall_tau_few_or_many_inversions_match_scipy(noise):
    rng = np.random.default_rng(0)
    objects = rng.permutation(500)
    order = np.argsort(np.arange(500) + rng.normal(0, noise, 500))
    expected = kendalltau(np.arange(500), order, method="asymptotic")
    tau, z = kendall_tau(objects, objects[order])
    assert tau == pytest.approx(expected.statistic)
    assert 2 * norm.sf(abs(z)) == pytest.approx(expected.pvalue, rel=1e-6, abs=0)


def test_kendall_tau_long_reversal_is_minus_one():
    ranking = np.arange(1_000_000)
    assert kendall_tau(ranking, ranking[::-1]).tau == -1


@pytest.mark.parametrize(
    "to_objects",
    [
        lambda x: [f"é{i}" for i in x],
        lambda x: pd.Series([f"é{i}" for i in x], index=x),
        lambda x: [(i, i + 1) for i in x],
        lambda x: [i - 3 for i in x],
        lambda x: [2**70 + i for i in x],
        lambda x: np.array(x, dtype=np.uint64) + np.uint64(2**63),
        lambda x: np.array(x, dtype=np.uint8),
        lambda x: np.array(x) / 2,
        lambda x: [[0, "0", 1, "1", None][i] for i in x],
    ],
)
def test_kendall_tau_accepts_any_hashable_objects(to_objects):
    a, b = to_objects([0, 1, 2, 3, 4]), to_objects([4, 2, 3, 1, 0])
    assert kendall_tau(a, b).tau == pytest.approx(-0.8)
    assert list(consensus([a, b], 3)) == [list(a)[2]]


@given(
    st.lists(st.tuples(RANKINGS, RANKINGS), min_size=1, max_size=4), st.integers(1, 12)
)
def test_agreement_metrics_batches_match_naive(pairs, k):
    a, b = map(list, zip(*pairs, strict=True))
    taus = kendall_tau(a, b, shared_only=True).tau
    assert taus == pytest.approx(
        [naive.compute_kendall_tau(*p) for p in pairs], nan_ok=True
    )
    assert top_k_overlap(a, b, k) == pytest.approx(
        [naive.compute_overlap(*p, k) for p in pairs]
    )
    assert rank_biased_overlap(a, b, k, persistence=0.7) == pytest.approx(
        [naive.compute_rank_biased_overlap(*p, k, 0.7) for p in pairs]
    )
    assert [actual.tolist() for actual in consensus([a, b], k)] == [
        [item for item in x[:k] if item in y[:k]] for x, y in pairs
    ]


@pytest.mark.parametrize("other", [[0, 1, 3], [0, 1], [0, 1, 1], [0, 1, 2, 2]])
def test_kendall_tau_different_objects_raise_value_error(other):
    with pytest.raises(ValueError, match="shared_only=True"):
        kendall_tau([0, 1, 2], other)


@pytest.mark.parametrize("measure", [top_k_overlap, rank_biased_overlap])
def test_overlap_empty_entries_and_repeats_never_agree(measure):
    assert measure([], []) == 0
    assert (
        measure(np.ma.masked_all((2, 3), int), np.ma.masked_all((2, 3), int)).max() == 0
    )
    assert measure([7, 7, 7], [7, 7, 7]) == measure([7], [7], k=3) < 1
    assert measure([1, 2, 3], [1, 2, 3]) == pytest.approx(1)


def test_top_k_overlap_mismatched_batches_raise_value_error():
    with pytest.raises(ValueError, match="not both"):
        top_k_overlap([0, 1], [[0, 1]])
    with pytest.raises(ValueError, match="2 lists for 1"):
        top_k_overlap([[0], [1]], [[0]])


@pytest.mark.parametrize("ranking", [{"a": [1]}, {1, 2}])
def test_top_k_overlap_dict_or_set_raises_type_error(ranking):
    with pytest.raises(TypeError, match="must be a sequence"):
        top_k_overlap(ranking, ranking)

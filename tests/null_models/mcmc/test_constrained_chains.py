"""Samples within strata and masks, against enumeration."""

from collections import Counter

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from skbip import LeverageProjector
from skbip.null_models import null_test, sample_fdsm
from skbip.null_models._mcmc.sample_counts import count_shared
from tests import naive

TINY = np.array(
    [[1, 1, 0, 0, 1, 0], [0, 1, 1, 1, 0, 0], [1, 0, 0, 0, 1, 1], [0, 0, 1, 1, 0, 0]]
)
TINY_ALLOWED = (TINY > 0) | (np.add.outer(range(4), range(6)) % 4 > 0)
CASES = {
    "diagonal of 3": (np.roll(np.eye(3), 1, 1), {"allowed": np.eye(3) == 0}),
    "diagonal of 4": (np.roll(np.eye(4), 1, 1), {"allowed": np.eye(4) == 0}),
    "one cycle": (np.eye(5), {"allowed": np.eye(5) + np.roll(np.eye(5), 1, 1) > 0}),
    "mask": (TINY, {"allowed": TINY_ALLOWED}),
    "strata": (TINY, {"strata": list("aaabbb")}),
    "both": (TINY, {"strata": list("aaabbb"), "allowed": TINY_ALLOWED}),
}


@pytest.mark.parametrize("solver", ["curveball", "swap"])
@pytest.mark.parametrize("name", CASES)
def test_sample_fdsm_with_constraints_is_uniform(name, solver):
    X, options = CASES[name]
    states = {m.tobytes() for m in naive.enumerate_matrices(X, **options).astype(bool)}
    n_samples = max(600, 15 * len(states))
    samples = sample_fdsm(
        X, n_samples, solver=solver, thinning=25, random_state=0, **options
    )
    frequencies = Counter(sample.toarray().astype(bool).tobytes() for sample in samples)
    assert len(states) > 1
    assert set(frequencies) == states
    assert stats.chisquare(list(frequencies.values())).pvalue > 1e-3


@pytest.mark.parametrize("name", ["mask", "strata", "both"])
def test_fit_by_sampling_with_constraints_matches_enumerated_moments(name):
    (X, options), pairs = CASES[name], np.triu_indices(4, 1)
    projector = LeverageProjector(
        solver="curveball",
        n_resamples=4000,
        strata=options.get("strata"),
        random_state=0,
    ).fit(X, allowed=options.get("allowed"))
    counts, actual = (
        naive.enumerate_counts(X, **options)[:, *pairs],
        projector.pair_statistics(*pairs),
    )
    assert_allclose(
        [actual.expected, actual.std], [counts.mean(0), counts.std(0)], atol=0.05
    )


def test_count_shared_with_counts_above_255_equals_product():
    rng = np.random.default_rng(0)
    X = rng.random((150, 900)) < rng.random((150, 1)) ** 2
    X[:2] = True
    rows_a, rows_b = (rows.astype(np.int32) for rows in np.triu_indices(140, 1))
    counts = np.empty(len(rows_a), np.int32)
    count_shared(sp.csr_array(X), rows_a, rows_b, counts)
    assert_array_equal(counts, (X * 1 @ X.T)[rows_a, rows_b])


def test_null_test_with_constraints_matches_enumerated_effect_size():
    X, options = CASES["both"]
    counts = naive.enumerate_counts(X, **options)[:, 0, 1]
    result = null_test(
        X, lambda m: (m @ m.T)[0, 1], n_resamples=3000, random_state=0, **options
    )
    expected = (result.statistic - counts.mean()) / counts.std()
    assert result.effect_size == pytest.approx(expected, abs=0.1)


def test_null_test_accepts_sparse_result_and_explains_dense_only_statistic():
    result = null_test(TINY, lambda m: m @ m.T, n_resamples=9, random_state=0)
    assert_array_equal(result.statistic, TINY @ TINY.T)
    with pytest.raises((TypeError, ValueError), match="sparse"):
        null_test(TINY, lambda m: np.corrcoef(m)[0, 1], n_resamples=9)

import numpy as np
import pytest
import scipy.sparse as sp
from joblib import parallel_config
from numpy.testing import assert_array_equal

from benchmarks import data
from skbip.datasets import make_bipartite
from skbip.null_models import null_test, sample_fdsm
from tests import naive
from tests.null_models.mcmc.matrices import SKEWED


def sum_squared_counts(matrix):
    dense = matrix.toarray()
    return np.sum(np.triu(dense @ dense.T, 1) ** 2)


def get_first_row(matrix):
    return matrix.toarray()[0]


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_sample_fdsm_does_not_depend_on_backend_or_n_resamples(backend):
    X = make_bipartite(300, 400, 40_000, random_state=0).data
    serial = list(sample_fdsm(X, 80, n_chains=3, random_state=1))
    with parallel_config(backend=backend, n_jobs=2):
        parallel = list(sample_fdsm(X, 50, n_chains=3, random_state=1))
    assert (len(serial), len(parallel)) == (80, 50)
    assert all((a != b).nnz == 0 for a, b in zip(serial, parallel, strict=False))
    assert len({sample.indices.tobytes() for sample in serial}) == 80


@pytest.mark.parametrize("alternative", ["greater", "less", "two-sided"])
def test_null_test_pvalue_matches_enumeration(alternative):
    null = [
        sum_squared_counts(sp.csr_array(m)) for m in naive.enumerate_matrices(SKEWED)
    ]
    options = {"n_resamples": 2000, "alternative": alternative, "random_state": 0}
    result = null_test(SKEWED, sum_squared_counts, **options)
    greater, less = np.mean(null >= result.statistic), np.mean(null <= result.statistic)
    two_sided = min(1, 2 * greater, 2 * less)
    expected = {"greater": greater, "less": less, "two-sided": two_sided}[alternative]
    assert result.pvalue == pytest.approx(expected, abs=0.04)


def test_null_test_uses_samples_of_sample_fdsm():
    result = null_test(SKEWED, get_first_row, n_resamples=21, n_jobs=2, random_state=3)
    expected = [get_first_row(m) for m in sample_fdsm(SKEWED, 21, random_state=3)]
    assert_array_equal(result.null_distribution, expected)
    assert result.pvalue.shape == (5,)


@pytest.mark.parametrize("alternative", ["greater", "less", "two-sided"])
@pytest.mark.parametrize("is_masked", [False, True])
def test_null_test_nan_element_affects_only_that_element(alternative, is_masked):
    def compute_with_nan(matrix):
        row = get_first_row(matrix)
        is_data = (matrix.toarray() == SKEWED).all()
        values = np.ma.masked_array([*row, *row[:3]], [0] * 5 + [1, is_data, row[4]])
        return values if is_masked else values.astype(float).filled(np.nan)

    options = {"n_resamples": 50, "alternative": alternative, "random_state": 0}
    actual = null_test(SKEWED, compute_with_nan, **options)
    expected = null_test(SKEWED, get_first_row, **options)
    for name in "pvalue", "effect_size":
        assert_array_equal(actual[name], [*expected[name], np.nan, np.nan, np.nan])


def test_null_test_rounding_differences_count_as_ties():
    weights = np.random.default_rng(0).random(5)

    def sum_link_weights(matrix):  # fixed by the margins, but summed in another order
        return sum(weights[matrix.indices].tolist(), np.float64(0))

    for alternative in "greater", "less":
        options = {"n_resamples": 50, "alternative": alternative, "random_state": 0}
        result = null_test(SKEWED, sum_link_weights, **options)
        assert np.ptp(result.null_distribution) > 0
        assert result.pvalue == 1
        assert np.isnan(result.effect_size)


def test_null_test_on_finches_matches_published_pvalue():
    # Miller and Harrison, arXiv:1301.6635: 53.11538, with p = 4.67e-4.
    X, n = data.load_labelled_matrix("finches").data, 30_000
    result = null_test(X, sum_squared_counts, n_resamples=n, random_state=0)
    assert result.statistic / 78 == pytest.approx(53.11538, abs=1e-5)
    assert abs(result.pvalue - 4.67e-4) < 2.1 * np.sqrt(4.67e-4 / n)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sample_fdsm(SKEWED, 0), "n_resamples"),
        (lambda: sample_fdsm(SKEWED, solver="analytic"), "solver"),
        (lambda: sample_fdsm(SKEWED, thinning="long"), "thinning"),
        (lambda: null_test(SKEWED, lambda m: np.nan), "NaN for X"),
        (
            lambda: null_test(SKEWED, lambda m: m[0, 0] or np.nan, n_resamples=500),
            "NaN for a sample",
        ),
        (lambda: null_test(SKEWED, get_first_row, alternative="both"), "alternative"),
    ],
)
def test_invalid_argument_raises_value_error_before_iteration(call, message):
    with pytest.raises(ValueError, match=message):
        call()

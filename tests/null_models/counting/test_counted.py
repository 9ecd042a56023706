"""The default FDSM on small tables and small strata, against enumeration."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.linalg import block_diag
from sklearn.utils import Bunch

from benchmarks import small_tables
from benchmarks.small_tables import enumerate_pmf, fit_case, make_case, tile_case
from skbip import LeverageProjector
from skbip.datasets import make_bipartite
from skbip.null_models._counting.small_tables import (
    MAX_RELATIVE_ERROR,
    SmallTable,
    count_pairs,
)
from tests import naive

STRATUM = np.array([[0, 0, 1], [1, 0, 0], [1, 1, 0], [0, 1, 1]], bool)


def parse_case(rows):
    """Read rows of digits, of which 2 is a link, 1 a gap and 0 forbidden."""
    cells = np.array([[int(digit) for digit in row] for row in rows.split()])
    return Bunch(X=cells == 2, allowed=cells > 0, strata=np.zeros(cells.shape[1]))


def make_plain_case(X):
    return Bunch(X=X, allowed=np.ones(X.shape, bool), strata=np.zeros(X.shape[1]))


@pytest.mark.parametrize("is_masked", [False, True])
def test_enumerate_pmf_equals_list_of_all_matrices(is_masked):
    case = make_case(np.random.default_rng(3), [5], is_masked)
    counts = naive.enumerate_counts(case.X, allowed=case.allowed)[:, 0, 2]
    assert counts.std() > 0
    expected = np.bincount(counts, minlength=6) / len(counts)
    assert_allclose(enumerate_pmf(case.X, case.allowed, 0, 2), expected)


@pytest.mark.parametrize("n_strata", [1, 3])
@pytest.mark.parametrize("is_masked", [False, True])
def test_fit_on_tiny_tables_gives_exact_pvalues(is_masked, n_strata):
    rng = np.random.default_rng(0)
    cases = [make_case(rng, range(2, 7), is_masked, n_strata) for _ in range(15)]
    result = small_tables.compare_cases(cases, rng)["auto"]
    assert min(result.ratios) == pytest.approx(1) == max(result.ratios)
    assert np.abs(result.errors).max() < 1e-6


@pytest.mark.parametrize("is_masked", [False, True])
def test_count_pairs_with_few_states_resamples_until_resolved(is_masked):
    rng = np.random.default_rng(0)
    allowed = rng.random((8, 8)) < (0.85 if is_masked else 1)
    X = allowed & (rng.random((8, 8)) < 0.45)
    table = SmallTable(allowed, X & False, X.sum(axis=1), X.sum(axis=0), np.arange(8))
    rows = np.array([[0, 2, 4], [1, 3, 5]])
    log_pmfs, error = count_pairs(
        table, *rows, min_states=4, max_states=4096, max_error=MAX_RELATIVE_ERROR
    )
    assert 0 < error <= MAX_RELATIVE_ERROR
    for log_pmf, pair in zip(log_pmfs, rows.T, strict=True):
        expected = enumerate_pmf(X, allowed, *pair)[: len(log_pmf)]
        assert_allclose(np.exp(log_pmf), expected, rtol=0.15)


def test_fit_with_sparse_mask_gives_enumerated_pvalue():
    case = parse_case("2021220 2002102 0211002 0020110 0221100 0000221 2002120")
    assert fit_case(case).pair_statistics(0, 5).pvalue == pytest.approx(1 / 26)


def test_fit_with_many_equal_strata_gives_binomial_distribution():
    projector = fit_case(tile_case(make_plain_case(STRATUM), 300))
    distribution = projector.null_distribution(0, 1)
    expected = stats.binom.pmf(distribution.counts, 300, 0.2)
    assert_allclose(distribution.probabilities, expected, rtol=1e-6)
    assert projector.pair_statistics(0, 1).expected == pytest.approx(60)


def test_fit_with_equal_strata_of_many_rows_has_no_bias():
    case = make_plain_case(
        np.random.default_rng(0).random((40, 4)) < [0.2, 0.4, 0.5, 0.7]
    )
    rows = np.flatnonzero(case.X.sum(axis=1) == 2)[:2]
    pair = fit_case(tile_case(case, 200)).pair_statistics(*rows)
    expected = 200 * enumerate_pmf(case.X, case.allowed, *rows) @ np.arange(5)
    assert pair.std > 0
    assert abs(pair.expected - expected) < 0.1 * pair.std


@pytest.mark.parametrize("alternative", ["greater", "less"])
@pytest.mark.parametrize("n_strata", [1, 2])
def test_fit_with_alpha_keeps_exactly_pairs_below_alpha(alternative, n_strata):
    rng, n_edges = np.random.default_rng(0), 0
    for _ in range(12):
        case = make_case(rng, [6], True, n_strata)
        projector = LeverageProjector(
            alpha=0.14, correction=None, alternative=alternative, strata=case.strata
        ).fit(case.X, allowed=case.allowed)
        pairs = np.triu_indices(6, 1)
        is_significant = projector.pair_statistics(*pairs).pvalue <= 0.14
        assert_array_equal(projector.graph_.toarray()[pairs] != 0, is_significant)
        n_edges += is_significant.sum()
    assert n_edges > 0


def test_fit_counts_small_masked_block_beside_large_one():
    small = parse_case("2021220 2002102 0211002 0020110 0221100 0000221 2002120")
    large = make_bipartite(150, 150, 2000, random_state=0).data
    X = sp.block_diag([small.X, large > 0], format="csr")
    allowed = block_diag(small.allowed, np.ones(large.shape, bool))
    projector = LeverageProjector(1).fit(X, allowed=allowed)
    analytic = LeverageProjector(1, solver="analytic").fit(X, allowed=allowed)
    assert projector.pair_statistics(0, 5).pvalue == pytest.approx(1 / 26)
    assert projector.pair_statistics(8, 9) == analytic.pair_statistics(8, 9)


def test_fit_counts_small_block_nested_in_large_one():
    large = make_bipartite(150, 150, 2000, random_state=0).data.toarray() > 0
    X = np.block([[STRATUM, np.ones((4, 150))], [np.zeros((150, 3)), large]])
    projector = LeverageProjector(1).fit(X)
    assert projector.pair_statistics(0, 1).expected == pytest.approx(150.2)
    assert "residual" in projector.diagnostics_


def test_fit_on_large_matrix_does_not_count():
    X = make_bipartite(60, 90, 1500, random_state=0).data
    assert LeverageProjector(1).fit(X).solver_ == "analytic"


def test_fit_with_permuted_rows_and_columns_gives_equal_distributions():
    rng = np.random.default_rng(0)
    case, order = make_case(rng, [11], True), rng.permutation(11)
    X, allowed = (matrix[order][:, ::-1] for matrix in (case.X, case.allowed))
    projector = fit_case(case)
    assert projector.diagnostics_.monte_carlo_error > 0
    permuted = fit_case(Bunch(X=X, allowed=allowed, strata=case.strata))
    assert_allclose(
        permuted.pair_statistics(0, np.arange(1, 11)).expected,
        projector.pair_statistics(order[0], order[1:]).expected,
    )


def compute_new_row_means(projector, new_row, X, allowed=None):
    projector = pickle.loads(pickle.dumps(projector))
    leverage = projector.transform(new_row[None], allowed=allowed).toarray()[0]
    return X @ new_row.astype(int) - leverage


@pytest.mark.parametrize("is_masked", [False, True])
def test_transform_with_tiny_strata_tests_row_in_augmented_table(is_masked):
    case = make_case(np.random.default_rng(1), [5], is_masked, n_strata=4)
    projector = LeverageProjector(
        None, alternative="two-sided", min_count=0, strata=case.strata
    ).fit(case.X[1:], allowed=case.allowed[1:])
    allowed = case.allowed[:1] if is_masked else None
    pmfs = [small_tables.enumerate_stratified_pmf(case, 0, row) for row in range(1, 5)]
    assert_allclose(
        compute_new_row_means(projector, case.X[0], case.X[1:], allowed),
        np.array(pmfs) @ np.arange(21),
        atol=1e-5,
    )


def test_transform_with_mask_and_degree_of_fitted_row_uses_its_distribution():
    case = parse_case("2021220 2002102 0211002 0020110 0221100 0000221 2002120")
    projector = LeverageProjector(None, alternative="two-sided", min_count=0)
    projector.fit(case.X, allowed=case.allowed)
    new_row = parse_case("1022220").X[0]
    assert_allclose(
        compute_new_row_means(projector, new_row, case.X, case.allowed[:1])[1:],
        projector.pair_statistics(0, np.arange(1, 7)).expected,
        atol=1e-5,
    )


def test_fit_with_band_mask_of_900_cells_matches_closed_form():
    offsets = (np.arange(30) - np.arange(30)[:, None]) % 30
    projector = LeverageProjector(1).fit(np.isin(offsets, [0, 2]), allowed=offsets < 3)
    # The gaps form one of Lucas(30) + 2 permutations. Rows 0 and 1 share both of their
    # common columns if row 0's gap is on its left and row 1's on its right. Then rows
    # 29 and 2 exchange gaps with them, and 26 rows have Fibonacci(27) choices.
    distribution = projector.null_distribution(0, 1)
    assert distribution.probabilities[2] == pytest.approx(196_418 / 1_860_500, rel=0.1)

"""The analytic solver with strata and masks."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.utils import Bunch

from benchmarks.accuracy import compute_rms
from benchmarks.constraints import compare_case
from benchmarks.small_tables import compare_with_counting
from skbip import LeverageProjector
from skbip.datasets import make_bipartite
from skbip.null_models import Windows, sample_fdsm
from tests import naive

X = make_bipartite(60, 90, 1500, n_groups=1, row_skew=0.5, random_state=0).data
DENSE = X.toarray() > 0
STRATA = np.arange(90) % 3
ALLOWED = DENSE | (np.random.default_rng(0).random(X.shape) < 0.6)
for_each_constraint = pytest.mark.parametrize(
    "options", [{"strata": STRATA}, {"allowed": ALLOWED}]
)


def fit_analytic(X=X, allowed=None, **params):
    return LeverageProjector(solver="analytic", **params).fit(X, allowed=allowed)


def compute_statistics(*args, **params):
    """Return the mean, the standard deviation and the log p-value of all pairs."""
    projector = fit_analytic(*args, **params)
    pairs = projector.pair_statistics(*np.triu_indices(projector.n_samples_fit_, 1))
    return np.array([pairs.expected, pairs.std, pairs.log_pvalue])


@pytest.mark.parametrize(
    ("strata", "allowed"), [(STRATA, None), (None, ALLOWED), (STRATA, ALLOWED)]
)
def test_fit_with_constraints_matches_long_chain(strata, allowed):
    result = compare_case(
        Bunch(data=X, strata=strata, allowed=allowed), 4000, n_rows=20
    )
    assert compute_rms(result.mean_errors) < 0.03
    assert np.median(result.std_ratios) == pytest.approx(1, abs=0.03)
    assert np.abs(np.log(result.tail_ratios)).max() < np.log(1.5)


@pytest.mark.parametrize("shape", [(40, 40, 0.3), (30, 36, 0.7)])
def test_fit_with_mask_matches_counted_far_tails(shape):
    results = compare_with_counting(*shape, seed=0, n_pairs=2)
    assert min(result.pvalues.min() for result in results) < 1e-6
    for result in results:
        assert np.abs(np.log(result.ratios[result.pvalues > 1e-10])).max() < np.log(1.3)


def test_fit_with_mask_and_few_columns_matches_sampled_variance():
    """With 12 columns, the variance is a twelfth larger than the regression's."""
    rng = np.random.default_rng(0)
    links = rng.random((80, 12)) < 0.4
    allowed = links | (rng.random(links.shape) < 0.9)
    samples = sample_fdsm(links, 2000, allowed=allowed, random_state=0)
    counts = [(s @ s.T).toarray()[np.triu_indices(80, 1)] for s in samples]
    variances = compute_statistics(links, allowed)[1] ** 2
    assert variances.sum() == pytest.approx(np.var(counts, axis=0).sum(), rel=0.03)


@pytest.mark.parametrize("null_model", ["fdsm", "sdsm", "independence"])
def test_fit_with_strata_sums_moments_of_separate_fits(null_model):
    mean, std, _ = compute_statistics(strata=STRATA, null_model=null_model)
    parts = [
        compute_statistics(X[:, s == STRATA], null_model=null_model) for s in range(3)
    ]
    assert_allclose(mean, sum(part[0] for part in parts), rtol=1e-3)
    assert_allclose(std**2, sum(part[1] ** 2 for part in parts), rtol=0.02)


@pytest.mark.parametrize("null_model", ["fdsm", "sdsm"])
def test_fit_with_vacuous_constraints_equals_plain_fit(null_model):
    expected = compute_statistics(null_model=null_model)
    for options in [
        {"strata": ["one"] * 90},
        {"allowed": np.ones(X.shape, bool)},
        {"allowed": Windows(row_end=np.ones(60), column_start=np.zeros(90))},
    ]:
        assert_array_equal(
            compute_statistics(null_model=null_model, **options), expected
        )


def test_fit_with_windows_equals_fit_with_their_mask():
    rng = np.random.default_rng(0)
    ends, starts = rng.integers(3, 10, 60), rng.integers(0, 8, 90)
    mask, days = ends[:, None] >= starts, np.datetime64("2020-01-01") + np.arange(10)
    expected = compute_statistics(DENSE & mask, mask)
    for windows in (
        Windows(row_end=ends, column_start=starts),
        Windows(row_end=days[ends], column_start=days[starts]),
    ):
        assert_allclose(compute_statistics(DENSE & mask, windows), expected, atol=1e-3)


def test_fit_with_any_mask_container_gives_same_result():
    expected = compute_statistics(allowed=ALLOWED)
    rows, columns = [f"r{i}" for i in range(60)], np.arange(90) * 2
    frame, mask = (pd.DataFrame(a, rows, columns) for a in (DENSE * 1.0, ALLOWED))
    for data, allowed in [
        (X, sp.csr_array(ALLOWED)),
        (np.where(ALLOWED, DENSE, np.nan), ALLOWED),
        (frame.where(mask), mask),
        (frame, mask.iloc[::-1, ::-1]),
    ]:
        assert_array_equal(compute_statistics(data, allowed), expected)


def test_fit_with_labelled_strata_aligns_by_label():
    frame = pd.DataFrame(DENSE, columns=np.arange(90)[::-1])
    series = pd.Series(STRATA, frame.columns).sample(frac=1, random_state=0)
    expected = compute_statistics(strata=STRATA)
    for strata in series, dict(series):
        assert_array_equal(compute_statistics(frame, strata=strata), expected)


@for_each_constraint
def test_transform_with_constraints_matches_fitted_row_of_same_class(options):
    projector = fit_analytic(n_neighbors=None, min_count=0, **options)
    allowed = ALLOWED[:1] if "allowed" in options else None
    new, is_free = DENSE[:1].copy(), ALLOWED[0] & (STRATA == 0)
    new[0, [(DENSE[0] & is_free).argmax(), (~DENSE[0] & is_free).argmax()]] = 0, 1
    others = np.arange(1, 60)
    leverage = X[others] @ new[0] - projector.pair_statistics(0, others).expected
    actual = projector.transform(new, allowed=allowed).toarray()[0, others]
    assert_allclose(actual, leverage.clip(0), atol=0.05)


@for_each_constraint
def test_fit_with_constraints_and_n_neighbors_keeps_best_edges(options):
    full, top = (
        fit_analytic(n_neighbors=k, **options).graph_.toarray() for k in (None, 2)
    )
    assert_array_equal(top, naive.keep_top_k_per_row(full, 2))


@for_each_constraint
def test_fit_with_constraints_and_direct_statistic_selects_high_zscores(options):
    projector = fit_analytic(n_neighbors=1, statistic="direct", **options)
    assert (
        np.median(projector.pair_statistics(*projector.graph_.nonzero()).zscore) > 1.5
    )


def test_fit_with_constraints_removes_edges_that_they_explain():
    rng = np.random.default_rng(0)
    in_block = (np.arange(80) < 40)[:, None] == (np.arange(400) < 200)
    links = rng.random(in_block.shape) < np.where(in_block, 0.4, 0.05)
    links[1] = np.where(rng.random(400) < 0.6, links[0], links[1])
    assert fit_analytic(links, alpha=0.01).graph_.nnz > 500
    stratified = fit_analytic(links, alpha=0.01, strata=np.arange(400) < 200)
    for projector in stratified, fit_analytic(links & in_block, in_block, alpha=0.01):
        assert np.transpose(projector.graph_.nonzero()).tolist() == [[0, 1], [1, 0]]


@pytest.mark.parametrize("solver", ["auto", "analytic"])
def test_fit_with_one_column_in_each_stratum_gives_no_edge(solver):
    assert LeverageProjector(strata=np.arange(90), solver=solver).fit(X).graph_.nnz == 0


def test_fit_with_fully_forbidden_row_ignores_it():
    is_kept = (np.arange(60) > 0)[:, None]
    graph = fit_analytic(DENSE & is_kept, ALLOWED & is_kept).graph_.toarray()
    assert not graph[0].any()
    expected = fit_analytic(DENSE[1:], ALLOWED[1:]).graph_.toarray()
    assert_allclose(graph[1:, 1:], expected, atol=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"allowed": ALLOWED & (np.arange(90) > 0)}, "forbid"),
        ({"allowed": ALLOWED[:, 1:]}, "shape"),
        ({"allowed": Windows(row_end=np.ones(59))}, "60"),
        ({"strata": STRATA[1:]}, "90"),
        ({"strata": [None, *STRATA[1:]]}, "missing|no label"),
        ({"strata": np.append(np.nan, STRATA[1:])}, "missing|no label"),
    ],
)
def test_invalid_constraints_raise_value_error(options, message):
    with pytest.raises(ValueError, match=message):
        fit_analytic(**options)
    with pytest.raises(ValueError, match=message):
        next(sample_fdsm(X, **options))


def test_transform_without_mask_after_masked_fit_raises_value_error():
    with pytest.raises(ValueError, match="allowed"):
        fit_analytic(allowed=ALLOWED).transform(X)


def test_fit_with_over_a_billion_distinct_cells_raises_value_error():
    times = np.arange(50_000)
    windows = Windows(row_end=times, column_start=times)
    with pytest.raises(ValueError, match="too large to solve"):
        fit_analytic(sp.eye_array(len(times), format="csr"), windows)


@pytest.mark.parametrize("alternative", ["greater", "less"])
def test_precompute_tables_with_strata_keeps_pvalues(alternative):
    null = fit_analytic(strata=STRATA)._projection_.null
    a, b = null.row_class[np.array(np.triu_indices(60, 1))]
    tests = a, b, np.arange(len(a)) % 16, alternative
    precomputed = null.precompute_tables(1)
    assert null.short_pmfs is None
    assert precomputed.short_pmfs is not None
    assert_allclose(
        precomputed.compute_log_pvalue(*tests),
        null.compute_log_pvalue(*tests),
        atol=1e-6,
    )

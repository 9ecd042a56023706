"""Every filter and statistic against a dense reference."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context

from skbip import LeverageProjector, edge_table
from skbip.datasets import make_bipartite
from skbip.projection._search.inverted_index import build_index
from tests import naive

ALTERNATIVES = st.sampled_from(["greater", "less", "two-sided"])
CORRECTIONS = ["fdr_bh", "fdr_by", "holm", "bonferroni", None]


def make_planted_groups(seed, n_rows=24, n_columns=37):
    rng = np.random.default_rng(seed)
    same = rng.integers(3, size=(n_rows, 1)) == rng.integers(3, size=n_columns)
    activity = rng.uniform(0.1, 1, size=(n_rows, 1))
    return (rng.random(same.shape) < activity * np.where(same, 1.2, 0.15)).astype(int)


@settings(max_examples=150)
@given(
    seed=st.integers(0, 99),
    n_neighbors=st.sampled_from([None, 1, 3, 50]),
    statistic=st.sampled_from(["leverage", "zscore", "lift"]),
    alternative=ALTERNATIVES,
    n_edges=st.sampled_from([None, 1, 12, 999]),
    min_leverage=st.sampled_from([0, 1.5]),
    min_count=st.sampled_from([0, 2, 4]),
    symmetrize=st.sampled_from([None, "union", "mutual"]),
)
def test_fit_and_transform_match_dense_reference(seed, **params):
    X, Q = np.split(make_planted_groups(seed, 30), [24])
    Q = Q[~(Q[:, None] == X).all(axis=2).any(axis=1)]
    scoring = [
        params[n] for n in ("statistic", "alternative", "min_leverage", "min_count")
    ]
    pairs = naive.compute_hypergeometric_pairs(
        np.vstack([X, Q]), X, params["alternative"]
    )
    weights = naive.compute_edge_weights(pairs, *scoring)
    np.fill_diagonal(weights, 0)
    if params["n_edges"]:
        ranked = np.sort([0, *np.abs(weights[np.triu_indices(24, 1)])])[::-1]
        weights[np.abs(weights) < ranked[: params["n_edges"]][-1] * (1 - 1e-9)] = 0
    expected = naive.keep_top_k_per_row(weights, params["n_neighbors"])
    if params["symmetrize"]:
        last = np.sort(np.abs(weights))[:, -min(params["n_neighbors"] or 24, 24)]
        last *= 1 - 1e-9  # ties that differ by rounding are kept
        source_keeps, target_keeps = (
            np.abs(weights) >= last[:, None],
            np.abs(weights) >= last[:24],
        )
        expected = weights * (
            source_keeps | target_keeps
            if params["symmetrize"] == "union"
            else source_keeps & target_keeps
        )

    projector = LeverageProjector(null_model="independence", **params).fit(X)
    actual = sp.vstack([projector.graph_, projector.transform(Q)])
    assert_allclose(actual.toarray(), expected, atol=1e-12)
    assert actual.nnz == np.count_nonzero(expected)


@settings(max_examples=80)
@given(
    seed=st.integers(0, 99),
    alpha=st.sampled_from([0.01, 0.1, 0.6]),
    correction=st.sampled_from(CORRECTIONS),
    alternative=ALTERNATIVES,
    statistic=st.sampled_from(["leverage", "significance"]),
)
def test_fit_with_alpha_matches_dense_reference(
    seed, alpha, correction, alternative, statistic
):
    X = make_planted_groups(seed)
    pairs = naive.compute_hypergeometric_pairs(X, X, alternative)
    upper, adjusted = np.triu_indices(len(X), 1), np.ones((len(X), len(X)))
    adjusted[upper] = adjusted.T[upper] = naive.adjust_pvalues(
        pairs[3][upper], correction
    )
    expected = naive.compute_edge_weights(pairs, statistic, alternative, 0, 0) * (
        adjusted <= alpha
    )

    projector = LeverageProjector(
        None,
        null_model="independence",
        alpha=alpha,
        correction=correction,
        alternative=alternative,
        statistic=statistic,
    ).fit(X)
    assert_allclose(projector.graph_.toarray(), expected, atol=1e-8)
    edges = edge_table(projector)
    assert 2 * len(edges) == np.count_nonzero(expected)
    assert_allclose(edges.adjusted_pvalue, adjusted[edges.source, edges.target], 1e-7)


@pytest.mark.parametrize("correction", CORRECTIONS)
def test_edge_table_without_alpha_adjusts_over_all_pairs(correction):
    X = make_planted_groups(0)
    upper, adjusted = np.triu_indices(len(X), 1), np.ones((len(X), len(X)))
    pvalues = naive.compute_hypergeometric_pairs(X, X, "greater")[3][upper]
    adjusted[upper] = adjusted.T[upper] = naive.adjust_pvalues(pvalues, correction)
    projector = LeverageProjector(5, null_model="independence", correction=correction)
    edges = edge_table(projector.fit(X))
    assert len(edges) == projector.graph_.nnz
    assert_allclose(edges.adjusted_pvalue, adjusted[edges.source, edges.target], 1e-7)


def test_transform_with_alpha_uses_fitted_threshold():
    X, Q = np.split(make_planted_groups(1, 60, 90), [45])
    projector = LeverageProjector(
        None, null_model="independence", alpha=0.05, statistic="significance"
    ).fit(X)
    pvalues = naive.compute_hypergeometric_pairs(Q, X, "greater")[3]
    expected = -np.log10(pvalues) * (pvalues <= projector.diagnostics_.pvalue_threshold)
    assert expected.any()
    assert_allclose(projector.transform(Q).toarray(), expected, atol=1e-8)


@given(
    n_rows=st.sampled_from([1, 2, 31, 255, 256, 257, 700]),
    n_columns=st.sampled_from([1, 3, 64, 65, 300]),
    power=st.sampled_from([0.1, 1, 8, 60]),
    dtype=st.sampled_from([bool, np.uint8, np.int64, np.float32]),
)
def test_fit_with_postings_and_bitsets_counts_exactly(n_rows, n_columns, power, dtype):
    rng = np.random.default_rng(0)
    X = rng.random((n_rows, n_columns)) < rng.random(n_columns) ** power
    count, degrees = X.astype(float) @ X.T, X.sum(axis=1)
    leverage = count - np.outer(degrees, degrees) / n_columns
    expected = np.where((leverage > 1e-9) & (count >= 1), leverage, 0)
    np.fill_diagonal(expected, 0)
    projector = LeverageProjector(None, null_model="independence").fit(X.astype(dtype))
    assert_allclose(projector.graph_.toarray(), expected, atol=1e-9)
    i, j = rng.integers(n_rows, size=(2, 50))
    assert_array_equal(projector.pair_statistics(i, j).count, count[i, j])


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"statistic": "significance", "symmetrize": "union"},
        {"n_neighbors": None, "alpha": 0.05, "statistic": "zscore"},
        {"n_edges": 200, "statistic": "lift", "solver": "curveball", "n_resamples": 40},
    ],
)
def test_fit_with_any_task_size_matches_pair_statistics(params):
    X = make_bipartite(200, 150, 4000, random_state=0).data
    projector = LeverageProjector(random_state=0, **params)
    graph = projector.fit(X).graph_
    edges = graph.tocoo()
    pairs = projector.pair_statistics(edges.row, edges.col)
    pairs["significance"] = -pairs.log_pvalue / np.log(10)
    assert edges.nnz
    assert_allclose(edges.data, pairs[projector.statistic], 1e-12)
    with config_context(working_memory=0.05):
        assert (projector.set_params(n_jobs=2).fit(X).graph_ != graph).nnz == 0


@pytest.mark.parametrize(
    ("shape", "n_neighbors"), [((3500, 60, 50_000), 5), ((3500, 6, 7000), 60)]
)
def test_fit_with_several_tiers_and_ties_matches_dense_reference(shape, n_neighbors):
    X = make_bipartite(*shape, random_state=0).data.astype(float)
    rows, degrees = np.arange(0, shape[0], 35), X.sum(axis=1)
    counts = (X[rows] @ X.T).toarray()
    leverage = counts - np.outer(degrees[rows], degrees) / shape[1]
    leverage[np.arange(len(rows)), rows] = 0
    expected = naive.keep_top_k_per_row(leverage * (leverage > 1e-9), n_neighbors)
    projector = LeverageProjector(n_neighbors, null_model="independence").fit(X.tocsc())
    assert len(projector._projection_.index.tier_degrees) == 2
    assert_allclose(projector.graph_[rows].toarray(), expected, atol=1e-9)


@pytest.mark.parametrize("statistic", ["leverage", "zscore"])
def test_fit_on_very_sparse_rows_matches_dense_reference(statistic):
    X = make_bipartite(3000, 2500, 15_000, n_groups=100, random_state=0).data.astype(
        int
    )
    rows, degrees, n = np.arange(0, 3000, 30), X.sum(axis=1), X.shape[1]
    counts, means = (X[rows] @ X.T).toarray(), np.outer(degrees[rows], degrees) / n
    variances = means * np.outer(n - degrees[rows], n - degrees) / (n * (n - 1))
    weights = naive.compute_edge_weights(
        (counts, means, variances**0.5, 1), statistic, "greater", 0, 1
    )
    weights[np.arange(len(rows)), rows] = 0
    options = {"statistic": statistic, "min_count": 1, "null_model": "independence"}
    actual = LeverageProjector(4, **options).fit(X).graph_[rows].toarray()
    assert_allclose(np.sort(actual), np.sort(naive.keep_top_k_per_row(weights, 4)))


def test_fit_with_many_identical_rows_lists_lowest_rows():
    """Scoring all 2e10 tied pairs would take minutes."""
    rows = np.arange(150_000)
    columns = np.where(rows < len(rows) - 100, 0, rows % 50)
    X = sp.csr_array((np.ones(len(rows)), (rows, columns)))
    graph = LeverageProjector(3).fit(X).graph_
    assert_array_equal(graph[[1, 100_000]].indices, [0, 2, 3, 0, 1, 2])


def test_build_index_on_three_threads_equals_serial_index():
    X = sp.csr_array(
        np.random.default_rng(0).integers(2, size=(4500, 1000), dtype=bool)
    )
    arguments = X, X.sum(axis=0), np.diff(X.indptr), 0
    indexes = (build_index(*arguments, n_threads) for n_threads in (1, 3))
    for expected, actual in zip(*indexes, strict=True):
        assert_array_equal(actual, expected)

"""CorrelationProjector against dense references."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from joblib import parallel_config
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.preprocessing import normalize
from sklearn.utils.estimator_checks import parametrize_with_checks

import skbip
from benchmarks import graph_quality, labelled
from skbip import CorrelationProjector, edge_table, pair_table
from skbip.datasets import make_bipartite
from tests import naive


def make_weights(seed, shape=(60, 40), density=0.3):
    rng = np.random.default_rng(seed)
    return rng.exponential(3, shape) * (rng.random(shape) < density)


def compute_correlations(Q, X):
    profile = np.sqrt(X).sum(axis=0) / np.sqrt(X).sum()
    left, right = (
        normalize(Z - np.outer(Z.sum(axis=1), profile)) for Z in map(np.sqrt, (Q, X))
    )
    return left @ right.T


def compute_weights(X, Q, diffusion):
    """Return the weights of the rows of `X`, and then of `Q`, with the rows of `X`."""
    rows = np.vstack([X, Q])
    weights = compute_correlations(rows, X).clip(0) * (rows @ X.T > 0)
    np.fill_diagonal(weights, 0)
    if diffusion:
        degrees, length = np.count_nonzero(X, axis=1), min(30, len(X) // 3)
        weights *= np.sqrt(degrees / (degrees + 50))
        floors = 0.95 * np.sort(weights)[:, [-length]]
        lists = np.sqrt((naive.keep_top_k_per_row(weights, length) - floors).clip(0))
        np.fill_diagonal(lists, lists.max(axis=1))
        weights = normalize(lists) @ normalize(lists[: len(X)]).T
        np.fill_diagonal(weights, 0)
    return weights


@pytest.mark.filterwarnings("ignore:.*only padding")
@parametrize_with_checks(
    [
        CorrelationProjector(),
        CorrelationProjector(3, diffusion=True, symmetrize="union", mode="distance"),
    ]
)
def test_estimator_passes_scikit_learn_checks(estimator, check):
    check(estimator)


@settings(max_examples=60)
@given(
    seed=st.integers(0, 99),
    n_fitted=st.sampled_from([30, 150]),
    density=st.sampled_from([0.03, 0.3, 1.0]),
    n_neighbors=st.sampled_from([None, 1, 7, 500]),
    diffusion=st.booleans(),
    symmetrize=st.sampled_from([None, "union", "mutual"]),
)
def test_fit_and_transform_match_dense_reference(seed, n_fitted, density, **params):
    rows = make_weights(seed, (n_fitted + 10, 200), density)
    X, Q = np.split(rows[np.count_nonzero(rows, axis=1) > 1], [-10])
    weights = compute_weights(X, Q, params["diffusion"])
    expected = naive.keep_top_k_per_row(weights, params["n_neighbors"])
    if params["symmetrize"]:
        cutoffs = np.sort(weights)[:, -min(params["n_neighbors"] or len(X), len(X))]
        merge = np.minimum if params["symmetrize"] == "union" else np.maximum
        cutoffs = merge.outer(cutoffs, cutoffs[: len(X)])
        expected = weights * (weights >= cutoffs * (1 - 1e-9))
    projector = CorrelationProjector(**params).fit(X)
    actual = sp.vstack([projector.graph_, projector.transform(Q)]).toarray()
    # Diffusion has exact ties, which rounding may resolve differently.
    assert_allclose(np.sort(actual), np.sort(expected), atol=1e-9)
    assert_allclose(actual[actual > 0], weights[actual > 0], atol=1e-9)


@pytest.mark.parametrize("diffusion", [False, True])
def test_fit_without_cap_gives_bit_symmetric_graph(diffusion):
    graph = CorrelationProjector(None, diffusion=diffusion).fit(make_weights(0)).graph_
    assert graph.nnz
    assert (graph != graph.T).nnz == 0


@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_fit_with_extreme_scale_gives_same_graph(scale):
    X = make_weights(0)
    expected, actual = (CorrelationProjector().fit(X * s).graph_ for s in (1, scale))
    assert_allclose(actual.toarray(), expected.toarray(), atol=1e-12)


@pytest.mark.parametrize("diffusion", [False, True])
@pytest.mark.parametrize(
    "X",
    [np.zeros((4, 3)), [[1, 2, 0]], [[1], [5]], np.outer([1, 3, 7], [0.1, 2, 0, 5])],
    ids=["empty", "one row", "one column", "rank one"],
)
def test_fit_transform_without_residuals_gives_no_edges(X, diffusion):
    assert CorrelationProjector(diffusion=diffusion).fit_transform(X).nnz == 0


def test_transform_with_fitted_pattern_and_other_values_is_new_row():
    X = make_weights(0)
    actual = CorrelationProjector(None).fit(X).transform(X[:5] ** 2)
    expected = compute_weights(X, X[:5] ** 2, diffusion=False)[len(X) :]
    assert_allclose(actual.toarray(), expected, atol=1e-12)


def test_fit_with_permuted_rows_and_columns_gives_permuted_graph():
    X, order = make_weights(1), np.random.default_rng(0).permutation(60)
    projector = CorrelationProjector(diffusion=True)
    expected = projector.fit(X).graph_.toarray()[np.ix_(order, order)]
    assert_allclose(
        projector.fit(X[order, ::-1]).graph_.toarray(), expected, atol=1e-12
    )


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_fit_in_small_parallel_tasks_gives_same_graph(backend):
    X, projector = make_weights(2, (200, 80)), CorrelationProjector(diffusion=True)
    expected = projector.fit(X).graph_
    with (
        parallel_config(backend=backend, n_jobs=2),
        config_context(working_memory=0.05),
    ):
        assert (projector.fit(X).graph_ != expected).nnz == 0


def test_pickle_round_trip_names_no_private_class_and_keeps_results():
    X, Q = np.split(make_weights(3), [50])
    projector = CorrelationProjector(diffusion=True, symmetrize="mutual").fit(X)
    stored = pickle.dumps(projector)
    assert b"UnitVectors" not in stored
    assert (pickle.loads(stored).transform(Q) != projector.transform(Q)).nnz == 0


@pytest.mark.parametrize("diffusion", [False, True])
def test_exports_report_counts_and_correlations(diffusion):
    X = make_weights(4)
    projector = CorrelationProjector(3, diffusion=diffusion).fit(X)
    correlations, counts = compute_correlations(X, X), np.sign(X) @ np.sign(X).T
    edges, pairs = edge_table(projector), pair_table(projector)
    for table in edges, pairs:
        assert_allclose(table.correlation, correlations[table.source, table.target])
        assert_array_equal(table["count"], counts[table.source, table.target])
    assert_array_equal(edges.weight, np.sort(projector.graph_.data)[::-1])
    assert pairs.correlation.is_monotonic_decreasing
    assert_array_equal(pairs.sign, np.sign(pairs.correlation))
    assert skbip.to_networkx(projector).size() == len(edges)


@pytest.mark.parametrize("model", [skbip.LeverageRecommender, skbip.TangentRecommender])
def test_recommender_with_correlation_projector_uses_its_graph(model):
    X = make_bipartite(80, 40, 900, random_state=0).data
    fitted = model(projector=CorrelationProjector(5), random_state=0).fit(X)
    assert (
        fitted.projector_.graph_ != CorrelationProjector(5).fit(X.T).graph_
    ).nnz == 0
    assert fitted.recommend(X[:3], 2).scores.min() > 0


@pytest.mark.parametrize(
    "params",
    [{"n_neighbors": 0}, {"n_neighbors": "auto"}, {"diffusion": "no"}, {"mode": "x"}],
)
def test_fit_with_invalid_parameter_names_it(params):
    with pytest.raises((ValueError, TypeError), match=next(iter(params))):
        CorrelationProjector(**params).fit(make_weights(0))


def test_fit_on_single_cells_has_higher_purity_than_cosine():
    X, labels = labelled.load_counts("worm-neurons")
    cosine, correlation, diffusion = (
        graph_quality.compute_purity(graph_quality.GRAPHS[name](X, 10), labels)
        for name in ("Cosine", "Correlation", "Diffusion")
    )
    assert cosine + 0.08 < correlation < diffusion - 0.04


def test_fit_and_transform_with_bitsets_match_dense_reference():
    X = np.sign(make_weights(5, (3010, 160), np.linspace(0.002, 0.4, 160)))
    X[[7, -1]], X[-3] = 0, X[-3] * np.arange(160)  # empty rows, and one with weights
    X, Q = np.split(X, [3000])
    projector = CorrelationProjector(20).fit(X)
    assert len(projector._projection_.stages[0].binary_index.tier_degrees) == 2
    rows = np.vstack([X[:30], Q])
    weights = compute_correlations(rows, X) * (rows @ X.T > 0)
    weights[range(30), range(30)] = 0
    actual = sp.vstack([projector.graph_[:30], projector.transform(Q[:-1])]).toarray()
    assert_allclose(
        actual, naive.keep_top_k_per_row(weights[:-1].clip(0), 20), atol=1e-12
    )

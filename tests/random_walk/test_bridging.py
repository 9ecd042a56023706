import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from numpy.testing import assert_allclose, assert_array_equal

from skbip._random_walk import COLUMNS, ROWS, compute_bridging
from skbip._random_walk.bridging.exact import sum_pairs_by_inverse
from skbip._random_walk.bridging.hutchinson import estimate_pair_sums
from skbip._random_walk.bridging.short_paths import _index_wedges, sum_short_paths
from skbip.datasets import make_bipartite
from tests import naive
from tests.random_walk.graphs import (
    DAMPINGS,
    SMALL_MATRICES,
    assign_weights,
    build_walk,
    make_random_weights,
    symmetrize_upper_triangle,
)

both_solvers = pytest.mark.parametrize("dense", [True, False])


def assert_matches_algorithm_1(walk, X):
    expected = naive.compute_bridging(naive.build_adjacency(X), walk.damping)
    for side, part in zip((ROWS, COLUMNS), np.split(expected, [len(X)]), strict=True):
        scores, errors = compute_bridging(walk, side, seed=0)
        assert_allclose(scores, part, rtol=1e-4)
        assert not errors.any()


@both_solvers
@given(SMALL_MATRICES, DAMPINGS)
def test_compute_bridging_bipartite_matches_algorithm_1(dense, X, damping):
    assert_matches_algorithm_1(build_walk(X, dense=dense, damping=damping), X)


@both_solvers
@given(SMALL_MATRICES, DAMPINGS)
def test_compute_bridging_one_mode_matches_algorithm_1(dense, X, damping):
    graph = symmetrize_upper_triangle(X)
    walk = build_walk(graph, dense=dense, bipartite=False, damping=damping)
    expected = naive.compute_bridging(graph.toarray(), damping)
    assert_allclose(compute_bridging(walk, COLUMNS, 0)[0], expected, rtol=1e-4)


@both_solvers
def test_compute_bridging_hub_and_several_tiles_matches_algorithm_1(dense):
    X = make_random_weights(560, 530, 0.005, 5, 0)
    X[:, 0] = 1
    assert_matches_algorithm_1(build_walk(X, dense=dense), X)


@pytest.mark.parametrize("shape", [(120, 80), (80, 120)])
def test_compute_bridging_float32_inverse_matches_algorithm_1(shape):
    X = make_random_weights(*shape, 0.05, 1e6, 0)
    assert_matches_algorithm_1(build_walk(X, dense=True, tol=0.005), X)


def test_compute_bridging_tiny_tol_falls_back_to_exact_sums():
    X = make_random_weights(100, 90, 0.1, 3, 0)
    assert_matches_algorithm_1(build_walk(X, tol=1e-6), X)


@pytest.mark.parametrize("bipartite", [True, False])
def test_compute_bridging_estimate_has_its_reported_error(bipartite):
    X = make_bipartite(1500, 1500, 15_000, ratings=True, random_state=0).data
    X = X if bipartite else symmetrize_upper_triangle(X)
    exact_walk = build_walk(X, dense=True, bipartite=bipartite)
    expected = compute_bridging(exact_walk, COLUMNS, 0)[0]
    walk = build_walk(X, bipartite=bipartite, tol=0.015)
    scores, reported = compute_bridging(walk, COLUMNS, 0)
    assert_array_equal(scores > 0, is_defined := expected > 0)
    errors = abs(scores[is_defined] / expected[is_defined] - 1)
    assert 0 < reported[is_defined].mean() <= 0.015
    assert errors.mean() < 0.015
    assert np.mean(errors < 2 * reported[is_defined]) > 0.9


def test_compute_bridging_estimate_depends_only_on_seed():
    X = make_bipartite(600, 600, 9000, random_state=0).data
    walk = build_walk(X, tol=0.01)
    scores = compute_bridging(walk, COLUMNS, 0)[0]
    assert_array_equal(compute_bridging(walk, COLUMNS, 0, n_jobs=2)[0], scores)
    assert (compute_bridging(walk, COLUMNS, 1)[0] != scores).any()


def test_compute_bridging_costly_inverse_estimates_unless_tol_is_zero():
    X = make_bipartite(600, 600, 9000, random_state=0).data
    dense, iterative, exact = (
        compute_bridging(
            build_walk(X, dense=d, tol=tol), COLUMNS, 0, max_inverse_cost=0
        )
        for d, tol in [(True, 0.01), (False, 0.01), (True, 0)]
    )
    assert_array_equal(dense, iterative)
    assert dense[1].any()
    assert not exact[1].any()


@pytest.mark.parametrize(
    "distribution", ["equal", "lognormal", "wide_lognormal", "decayed", "extreme"]
)
def test_estimate_pair_sums_any_weights_error_is_within_tol(distribution):
    X = make_bipartite(
        900, 1100, 2800, row_skew=0.7, column_skew=1, random_state=0
    ).data
    X = assign_weights(X, distribution)
    exact_walk = build_walk(X, dense=True)
    expected = sum_pairs_by_inverse(exact_walk, COLUMNS, exact_walk.inverse)
    # The high probe_cost prevents the fallback to exact sums on so small a graph.
    sums, reported = estimate_pair_sums(build_walk(X, tol=0.005), COLUMNS, 0, 1e4)
    is_defined = expected > 0
    errors = abs(sums[is_defined] / expected[is_defined] - 1)
    assert errors.mean() < 0.005
    assert errors.max() < 0.1
    reported = reported[is_defined] / sums[is_defined]
    assert 0 < reported.max() <= 3 * 0.005  # 0 would mean the exact fallback
    assert np.all(errors <= 6 * reported + 0.005)


@given(SMALL_MATRICES)
def test_sum_short_paths_one_mode_matches_dense_powers(X):
    walk = build_walk(symmetrize_upper_triangle(X), bipartite=False)
    A = walk.links[0].toarray()
    paths = 0.5 * A + 0.25 * A @ A
    np.fill_diagonal(paths, 0)
    expected = [paths[np.ix_(row, row)].sum() for row in A > 0]
    assert_allclose(sum_short_paths(walk, COLUMNS), expected, atol=1e-12)


@pytest.mark.parametrize("bipartite", [True, False])
def test_index_wedges_hubs_cost_is_linear_in_links(bipartite):
    graph = sp.lil_array((50_000, 50_000))
    graph[:2, 2:] = 1
    walk = build_walk(graph + graph.T, bipartite=bipartite)
    assert len(_index_wedges(walk, COLUMNS)[1]) == 1  # all 5e9 wedges: 100 tasks

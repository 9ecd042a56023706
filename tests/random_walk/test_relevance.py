import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from numpy.testing import assert_allclose

from skbip._random_walk import COLUMNS, ROWS, compute_node_relevance
from skbip._random_walk.relevance import compute_relevance
from tests import naive
from tests.random_walk.graphs import (
    DAMPINGS,
    SMALL_MATRICES,
    build_walk,
    make_random_weights,
    symmetrize_upper_triangle,
)

both_solvers = pytest.mark.parametrize("dense", [True, False])


def assert_matches_equation_3(walk, side, expected):
    actual = compute_node_relevance(np.arange(len(expected)), walk, side)
    assert_allclose(actual, expected, rtol=1e-4, atol=1e-12)


@both_solvers
@given(SMALL_MATRICES, DAMPINGS)
def test_compute_relevance_bipartite_matches_equation_3(dense, X, damping):
    walk, n_rows = build_walk(X, dense=dense, damping=damping), len(X)
    expected = naive.compute_relevance(naive.build_adjacency(X), damping)
    assert_matches_equation_3(walk, ROWS, expected[:n_rows, :n_rows])
    assert_matches_equation_3(walk, COLUMNS, expected[n_rows:, n_rows:])


@both_solvers
@given(SMALL_MATRICES, DAMPINGS)
def test_compute_relevance_one_mode_matches_equation_3(dense, X, damping):
    graph = symmetrize_upper_triangle(X)
    walk = build_walk(graph, dense=dense, bipartite=False, damping=damping)
    assert_matches_equation_3(
        walk, COLUMNS, naive.compute_relevance(graph.toarray(), damping)
    )


@pytest.mark.parametrize("shape", [(120, 80), (80, 120)])
def test_compute_relevance_float32_extreme_queries_match_equation_3(shape):
    X = make_random_weights(*shape, 0.05, 1e6, 0)
    walk = build_walk(X, dense=True, tol=0.005)
    assert walk.inverse.dtype == np.float32
    expected = naive.compute_relevance(naive.build_adjacency(X))[len(X) :, len(X) :]
    scales = np.logspace(-100, 100, shape[1])
    actual = compute_relevance(sp.diags_array(scales).tocsr(), walk, COLUMNS)
    assert_allclose(actual / scales[:, None], expected, rtol=1e-4, atol=1e-12)

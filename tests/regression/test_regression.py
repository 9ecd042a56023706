"""The neighbour search and the regressions, against dense linear algebra."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context

from skbip._regression import Gram, find_neighbors, select_ridge, solve_regressions
from skbip.datasets import make_bipartite

ITEMS = make_bipartite(800, 120, 9000, n_groups=4, random_state=0).data.T.tocsr()
DEGREES = np.diff(ITEMS.indptr)
RIDGE_SCALES = (DEGREES * DEGREES.sum() / (DEGREES @ DEGREES)) ** (1 / 3)


@pytest.mark.parametrize("n_neighbors", [7, 500])
def test_solve_regressions_equals_dense_solve(n_neighbors):
    weights = np.random.default_rng(0).uniform(0.5, 2, 800)
    gram = Gram.from_matrix(ITEMS, weights=weights)
    neighbors = find_neighbors(gram, np.arange(120), n_neighbors, None)
    actual = solve_regressions(gram, neighbors, 5.0, None, None)

    G = (ITEMS.toarray() * weights) @ ITEMS.toarray().T
    for item in range(120):
        entries = slice(*neighbors.indptr[item : item + 2])
        N, cosines = neighbors.indices[entries], G[item] / np.sqrt(G.diagonal())
        cosines[item] = 0
        top_cosines = np.sort(cosines[cosines > 0])[-n_neighbors:]
        assert_allclose(np.sort(cosines[N]), top_cosines, rtol=1e-5)
        block = G[np.ix_(N, N)] + np.diag(5 * RIDGE_SCALES[N])
        assert_allclose(actual[entries], np.linalg.solve(block, G[N, item]), atol=1e-4)


def test_solve_regressions_with_variances_returns_partial_correlations():
    gram, G = Gram.from_matrix(ITEMS), (ITEMS @ ITEMS.T).toarray()
    neighbors = find_neighbors(gram, np.arange(120), 9, None)
    actual = solve_regressions(gram, neighbors, 5.0, DEGREES * 1.0, None)
    for item, values in enumerate(actual.reshape(120, 9)):
        N = [item, *neighbors.indices.reshape(120, 9)[item]]
        P = np.linalg.inv((G + np.diag(5 * RIDGE_SCALES))[np.ix_(N, N)])
        expected = -P[0] / np.sqrt(P[0, 0] * P.diagonal())
        assert_allclose(values, expected[1:], atol=1e-5)


def test_solve_regressions_indefinite_blocks_give_bounded_correlations():
    gram = Gram.from_matrix(ITEMS, lambda a, b: np.where(a == b, 2.0 * DEGREES[a], 0))
    neighbors = find_neighbors(gram, np.arange(120), 9, None)
    assert abs(solve_regressions(gram, neighbors, 1.0, np.ones(120), None)).max() < 1


def test_select_ridge_minimises_dense_test_error():
    gram = Gram.from_matrix(ITEMS)
    is_test = np.random.default_rng(3).random(800) < 0.25
    dense, scales = gram.matrix.toarray(), RIDGE_SCALES[gram.rows]
    train, test = dense[:, ~is_test], dense[:, is_test]

    def compute_error(ridge):
        P = np.linalg.inv(train @ train.T + np.diag(ridge * scales))
        return np.sum((P @ test / P.diagonal()[:, None]) ** 2)

    expected = min(2 ** np.arange(0, 14, 0.5), key=compute_error)
    assert 0.7 < select_ridge(gram, 120, 3, None) / expected < 1.42
    with config_context(working_memory=0.5):
        in_batches = select_ridge(gram, 120, 3, None)
    assert in_batches == select_ridge(gram, 120, 3, None)


def test_gram_from_permuted_matrix_is_identical():
    rng = np.random.default_rng(0)
    permuted = ITEMS[rng.permutation(120)][:, rng.permutation(800)]
    actual, expected = Gram.from_matrix(permuted), Gram.from_matrix(ITEMS)
    assert_array_equal(actual.matrix.toarray(), expected.matrix.toarray())

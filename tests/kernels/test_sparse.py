"""Sparse structure, hashing and top-k selection, against dense references."""

import numpy as np
from hypothesis import given
from numpy.testing import assert_array_equal

from skbip import _kernels
from tests.utils import make_random_csr, seeds, sizes


@given(sizes, sizes, seeds)
def test_count_per_axis_equals_count_nonzero(n, m, seed):
    X = make_random_csr(n, m, seed)
    for matrix in X, X.tocsc():
        assert_array_equal(_kernels.count_per_row(matrix), X.count_nonzero(axis=1))
        assert_array_equal(_kernels.count_per_column(matrix), X.count_nonzero(axis=0))


@given(sizes, sizes, seeds)
def test_assemble_row_blocks_restores_rows_and_leaves_others_empty(n, m, seed):
    X = make_random_csr(n, m, seed)
    omitted, *parts = np.array_split(np.random.default_rng(seed).permutation(n), 4)
    actual = _kernels.assemble_row_blocks([(rows, X[rows]) for rows in parts], X.shape)
    expected = X.toarray()
    expected[omitted] = 0
    assert_array_equal(actual.toarray(), expected)


def test_factorize_integers_across_table_growth_round_trips():
    values = np.random.default_rng(0).integers(-3000, 3000, 9000) << 40
    codes, uniques = _kernels.factorize_integers(values)
    assert_array_equal(uniques[codes], values)
    assert uniques.tolist() == list(dict.fromkeys(values.tolist()))


@given(sizes, sizes, seeds)
def test_select_top_k_with_ties_equals_stable_sort(n_columns, k, seed):
    rng = np.random.default_rng(seed)
    block = rng.integers(0, 6, (3, n_columns)).astype(float)
    allowed = rng.random(block.shape) < 0.8
    scores, indices = np.zeros((3, k)), np.full((3, k), -1)
    _kernels.select_top_k(block, allowed, 1.0, scores, indices)
    for row, actual in enumerate(indices):
        order = np.argsort(-block[row], kind="stable")
        expected = order[(allowed[row] & (block[row] > 1))[order]][:k]
        assert_array_equal(actual[actual >= 0], expected)

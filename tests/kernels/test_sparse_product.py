import numpy as np
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from skbip._kernels.sparse_product import (
    compute_product_cost,
    multiply_dense,
    multiply_to_dense,
    scale_matrix,
    split_by_cost,
)
from tests.utils import make_random_csr, seeds, sizes


@given(sizes, sizes, sizes, seeds, st.sampled_from([np.float32, np.float64]))
def test_multiply_dense_any_width_equals_scipy(n, m, width, seed, dtype):
    matrix = make_random_csr(n, m, seed, dtype)
    block = np.random.default_rng(seed).random((m, width), dtype)
    product = multiply_dense(matrix, block)
    assert_allclose(product, matrix @ block, rtol=100 * np.finfo(dtype).eps)
    assert_array_equal(multiply_dense(matrix, block[:, -1:].copy()), product[:, -1:])


@given(sizes, sizes, sizes, seeds, st.integers(0, 70))
def test_multiply_to_dense_and_cost_equal_scipy(n, m, width, seed, first_column):
    left, right = make_random_csr(n, m, seed), make_random_csr(m, width, seed + 1)
    expected = (left @ right).toarray()
    expected[:, :first_column] = 0
    assert_allclose(multiply_to_dense(left, right, first_column), expected)
    paths = ((left > 0).astype(int) @ (right > 0).astype(int)).sum(axis=1)
    assert_array_equal(np.diff(compute_product_cost(left, right)), paths)


def test_multiply_dense_and_scale_matrix_in_several_blocks_equal_numpy():
    matrix = sp.csr_array(np.random.default_rng(0).random((2000, 1300)))
    rows, columns, block = np.arange(2000.0), np.arange(1300.0), np.ones((1300, 200))
    assert_allclose(multiply_dense(matrix, block), matrix.toarray() @ block)
    scaled = scale_matrix(matrix, rows, columns, float).toarray()
    assert_allclose(scaled, rows[:, None] * matrix.toarray() * columns)


def test_multiply_dense_int64_indices_equals_scipy():
    matrix = make_random_csr(9, 9, 0)
    expected = matrix @ np.ones((9, 2))
    matrix.indices, matrix.indptr = np.int64(matrix.indices), np.int64(matrix.indptr)
    assert_allclose(multiply_dense(matrix, np.ones((9, 2))), expected)


def test_compute_product_cost_above_int32_is_exact():
    hub = sp.csr_array(np.ones((50_000, 1)))
    assert compute_product_cost(hub, hub.T.tocsr())[-1] == 50_000**2


@given(st.lists(st.integers(0, 50), min_size=1, max_size=40))
def test_split_by_cost_covers_each_row_once(costs):
    blocks = split_by_cost(np.cumsum([0, *costs]), 30)
    rows = np.arange(len(costs))
    assert_array_equal(np.concatenate([rows[block] for block in blocks]), rows)
    assert all(sum(costs[block][:-1]) <= 30 for block in blocks)

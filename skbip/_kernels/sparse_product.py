"""Products with CSR matrices.

Every sum runs in a fixed order, so a query's result does not depend on its batch.
"""

from itertools import pairwise
from typing import Any

import numpy as np
import scipy.sparse as sp

from skbip._kernels.intrinsics import minimum, prefetch
from skbip._kernels.sparse import compute_offsets, count_per_row
from skbip._runtime import Array, kernel, raise_if_cancelled, subkernel

#: `(indptr, indices, data)` of a CSR matrix, with unsigned `indices`.
type CsrArrays = tuple[Array, Array, Array]

#: The multiply-adds of one task or kernel call, which take about 0.1 s.
TASK_COST = 5e7
_CACHE_LINE_BYTES = 64
_PREFETCH_DISTANCE = 32


def unpack_csr(matrix: sp.csr_array) -> CsrArrays:
    """Return a kernel's argument. Unsigned indices avoid numba's wraparound test."""
    indices = matrix.indices
    return matrix.indptr, indices.view(f"u{indices.itemsize}"), matrix.data


def replace_data(matrix: sp.csr_array, values: Array) -> sp.csr_array:
    """Return a matrix of `values` that shares the index arrays of `matrix`."""
    return sp.csr_array((values, matrix.indices, matrix.indptr), shape=matrix.shape)


def split_by_cost(cumulative_cost: Array, budget: float = TASK_COST) -> list[slice]:
    """Split rows into slices that cost about `budget`, given offsets of the costs."""
    n_rows = len(cumulative_cost) - 1
    if cumulative_cost[-1] <= budget:
        return [slice(0, n_rows)]
    thresholds = np.arange(budget, cumulative_cost[-1], budget)
    bounds = sorted({0, *np.searchsorted(cumulative_cost, thresholds), n_rows})
    return [slice(int(start), int(stop)) for start, stop in pairwise(bounds)]


def compute_product_cost(left: sp.csr_array, right: sp.csr_array) -> Array:
    """Return the offsets, by row, of the multiply-adds of `left @ right`."""
    pattern = replace_data(left, np.ones(len(left.indices)))
    return compute_offsets(pattern @ count_per_row(right), np.float64)


def scale_matrix(matrix: sp.csr_array, rows: Array, columns: Array, dtype: Any) -> Any:
    """Return `diag(rows) @ matrix @ diag(columns)`, sharing the index arrays."""
    values = np.empty(matrix.nnz, dtype)
    for block in split_by_cost(matrix.indptr, TASK_COST / 20):
        indptr = matrix.indptr[block.start : block.stop + 1]
        span = slice(indptr[0], indptr[-1])
        scale = np.repeat(rows[block], np.diff(indptr)) * columns[matrix.indices[span]]
        values[span] = scale * matrix.data[span]
    return replace_data(matrix, values)


def allocate_aligned(n_rows: int, width: int, dtype: Any) -> Array:
    """Return an uninitialized 2-D array that starts on a cache line."""
    n_bytes = n_rows * width * np.dtype(dtype).itemsize
    buffer = np.empty(n_bytes + _CACHE_LINE_BYTES, np.uint8)
    start = -buffer.ctypes.data % _CACHE_LINE_BYTES
    return buffer[start : start + n_bytes].view(dtype).reshape(n_rows, width)


def allocate_aligned_zeros(size: int, dtype: Any) -> Array:
    """Return a 1-D array of zeros that starts on a cache line."""
    zeros = allocate_aligned(1, size, dtype)[0]
    zeros.fill(0)
    return zeros


def to_dense_columns(rows: sp.csr_array) -> Array:
    """Return `rows.T` as a dense, C-ordered and aligned array."""
    block = allocate_aligned(rows.shape[1], rows.shape[0], rows.dtype)
    rows.toarray(out=block.T)
    return block


def multiply_dense(matrix: sp.csr_array, block: Array) -> Array:
    """Return `matrix @ block` for a C-ordered `block` of the matrix's dtype."""
    width = block.shape[1]
    out = allocate_aligned(matrix.shape[0], width, block.dtype)
    for rows in split_by_cost(matrix.indptr, 10 * TASK_COST / max(width, 32)):
        raise_if_cancelled()
        _multiply_rows(unpack_csr(matrix), rows.start, rows.stop, block, out)
    return out


@kernel
def _multiply_rows(
    matrix: CsrArrays, start: int, stop: int, x: Array, out: Array
) -> None:
    """Set `out[start:stop] = matrix[start:stop] @ x`.

    `x` (n_columns, width) and `out` (n_rows, width) have the matrix's float dtype.
    """
    indptr, indices, data = matrix
    width, last = x.shape[1], len(indices) - 1
    # The rows of x are read in random order, so memory latency dominates the cost.
    prefetched = range(0, minimum(width, 32), _CACHE_LINE_BYTES // x.itemsize)
    for i in range(start, stop):
        for t in range(width):
            out[i, t] = 0
        # Unrolling by four saves three quarters of the loads and stores of `out`.
        remainder_start = indptr[i + 1] - (indptr[i + 1] - indptr[i]) % 4
        for p in range(indptr[i], remainder_start, 4):
            for ahead in range(p + _PREFETCH_DISTANCE, p + _PREFETCH_DISTANCE + 4):
                for t in prefetched:
                    prefetch(x, np.int64(indices[minimum(ahead, last)]) * width + t)
            a, b, c, d = data[p], data[p + 1], data[p + 2], data[p + 3]
            j, k, m, n = indices[p], indices[p + 1], indices[p + 2], indices[p + 3]
            for t in range(width):
                out[i, t] += (a * x[j, t] + b * x[k, t]) + (c * x[m, t] + d * x[n, t])
        for p in range(remainder_start, indptr[i + 1]):
            next_row = np.int64(indices[minimum(p + _PREFETCH_DISTANCE, last)])
            for t in prefetched:
                prefetch(x, next_row * width + t)
            a, j = data[p], indices[p]
            for t in range(width):
                out[i, t] += a * x[j, t]


def multiply_to_dense(
    left: sp.csr_array, right: sp.csr_array, first_column: int = 0
) -> Array:
    """Return `left @ right` as a dense float64 array, zero before `first_column`."""
    out = np.zeros((left.shape[0], right.shape[1]))
    _add_sparse_product(unpack_csr(left), unpack_csr(right), first_column, out)
    return out


@kernel
def _add_sparse_product(
    left: CsrArrays, right: CsrArrays, first_column: int, out: Array
) -> None:
    """Add `left @ right` to the 2-D float64 `out`, from `first_column` on."""
    indptr, indices, data = left
    right_indptr, right_indices, right_data = right
    for i in range(len(out)):
        row = out[i]
        for p in range(indptr[i], indptr[i + 1]):
            j, weight = np.int64(indices[p]), np.float64(data[p])
            start = np.int64(right_indptr[j])
            if first_column:
                start = search_row(right, j, first_column)
            for q in range(np.uint64(start), np.uint64(right_indptr[j + 1])):
                row[right_indices[q]] += weight * right_data[q]


@subkernel(inline="always")
def search_row(matrix: CsrArrays, row: int, column: int) -> int:
    """Return the offset of a sorted row's first index >= `column`, without branches."""
    indptr, indices, _ = matrix
    offset, length = np.int64(indptr[row]), np.int64(indptr[row + 1] - indptr[row])
    while length:
        half = length >> 1
        offset += (length - half) * (np.int64(indices[offset + half]) < column)
        length = half
    return offset  # type: ignore[return-value]

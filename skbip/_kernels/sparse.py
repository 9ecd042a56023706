"""Operations on the structure of compressed sparse matrices."""

from functools import reduce
from typing import Any

import numpy as np
import scipy.sparse as sp

from skbip._runtime import Array

MAX_INT32 = np.iinfo(np.int32).max


def count_per_column(X: sp.csr_array | sp.csc_array) -> Array:
    """Return the number of stored entries in each column."""
    return _count_entries(X, X.format == "csc", X.shape[1])


def count_per_row(X: sp.csr_array | sp.csc_array) -> Array:
    """Return the number of stored entries in each row."""
    return _count_entries(X, X.format == "csr", X.shape[0])


def _count_entries(X: Any, is_major_axis: bool, size: int) -> Array:
    if is_major_axis:
        return np.subtract(X.indptr[1:], X.indptr[:-1], dtype=np.int64)
    counts = np.zeros(size, np.int64)
    np.add.at(counts, X.indices[: X.nnz], 1)  # bincount would copy them as int64
    return counts


def factorize_counts(counts: Array) -> tuple[Array, Array, Array]:
    """Return the unique values, inverse and frequencies of non-negative integers."""
    frequencies = np.bincount(counts)
    (uniques,) = frequencies.nonzero()
    return uniques, ((frequencies > 0).cumsum() - 1)[counts], frequencies[uniques]


def expand_row_indices(X: sp.csr_array) -> Array:
    """Return the row of each stored entry."""
    return np.arange(X.shape[0], dtype=np.int32).repeat(np.diff(X.indptr))


def compute_offsets(lengths: Any, dtype: Any = np.int64) -> Array:
    """Return `[0, *cumsum(lengths)]`: the start of each run, and the total length."""
    return np.cumulative_sum(np.ravel(lengths), dtype=dtype, include_initial=True)


def find_run_offsets(*keys: Array) -> Array:
    """Return the start of each run in which all `keys` are constant, and the end."""
    is_start = np.ones(len(keys[0]) + 1, bool)
    is_start[1:-1] = reduce(np.logical_or, (key[1:] != key[:-1] for key in keys))
    return np.flatnonzero(is_start)


def enumerate_runs(lengths: Array) -> Array:
    """Return the concatenation of `arange(length)` for each of `lengths`."""
    offsets = compute_offsets(lengths)
    return np.arange(offsets[-1]) - offsets[:-1].repeat(lengths)


def transpose_csr(X: sp.csr_array) -> sp.csr_array:
    """Return the transpose as CSR with sorted indices."""
    return X.T.tocsr()


def as_int32_arrays(*arrays: Array) -> list[Array]:
    """Convert to contiguous int32, so that each kernel has one specialization."""
    return [np.require(array, np.int32, ["C", "W"]) for array in arrays]


def downcast_indices(X: sp.csr_array) -> sp.csr_array:
    """Give `X` int32 indices, in place, if they fit. scikit-learn requires them."""
    if len(X.indices) <= MAX_INT32:
        X.indices = X.indices.astype(np.int32, copy=False)
        X.indptr = X.indptr.astype(np.int32, copy=False)
    return X


def filter_entries(X: sp.csr_array, mask: Array) -> sp.csr_array:
    """Return a new matrix with the stored entries of `X` at which `mask` is True."""
    indptr = compute_offsets(mask, X.indptr.dtype)[X.indptr]
    return sp.csr_array((X.data[mask], X.indices[mask], indptr), X.shape)


def take_rows(X: sp.csr_array, rows: Array) -> sp.csr_array:
    """Return `X[rows]`, where the index -1 gives an empty row."""
    if len(rows) == 1 and rows[0] >= 0:  # three times as fast as SciPy's indexing
        span = slice(X.indptr[rows[0]], X.indptr[rows[0] + 1])
        indptr = np.array([0, span.stop - span.start], X.indptr.dtype)
        entries = X.data[span].copy(), X.indices[span].copy(), indptr
        return sp.csr_array(entries, (1, X.shape[1]))
    selected = X[rows[rows >= 0]]
    indptr = selected.indptr[compute_offsets(rows >= 0)]
    shape = len(rows), X.shape[1]
    return sp.csr_array((selected.data, selected.indices, indptr), shape)


def assemble_row_blocks(
    blocks: list[tuple[Array, sp.csr_array]], shape: tuple[int, int]
) -> sp.csr_array:
    """Return the matrix with `matrix[rows] = block` for each `(rows, block)`.

    The order of entries within a row is kept. `blocks` is cleared to free its memory.
    """
    if not blocks:
        return sp.csr_array(shape)
    target_rows = np.concatenate([rows for rows, _ in blocks])
    stacked = sp.vstack([block for _, block in blocks], "csr", np.float64)
    blocks.clear()
    source_rows = np.full(shape[0], -1)
    source_rows[target_rows] = np.arange(len(target_rows))
    return downcast_indices(take_rows(stacked, source_rows))


def build_indicator(
    rows: Array, columns: Array, shape: tuple[int, int]
) -> sp.csr_array:
    """Return the boolean matrix that is True at (rows, columns), which may repeat."""
    entries = np.ones(len(rows), bool), (rows, columns)
    return downcast_indices(sp.csr_array(entries, shape))


def encode_one_hot(columns: Array, n_columns: int) -> sp.csr_array:
    """Return the matrix whose row i has a 1 in `columns[i]`."""
    entries = np.ones(len(columns)), columns, np.arange(len(columns) + 1)
    return downcast_indices(sp.csr_array(entries, (len(columns), n_columns)))

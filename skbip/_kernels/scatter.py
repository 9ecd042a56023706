"""Multi-threaded, interruptible transposition of the structure of a sparse matrix."""

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp

from skbip._kernels.sparse import compute_offsets, downcast_indices
from skbip._kernels.sparse_product import (
    CsrArrays,
    search_row,
    split_by_cost,
    unpack_csr,
)
from skbip._runtime import Array, kernel, map_tasks, raise_if_cancelled, subkernel

#: Bounds the duration of one kernel call, and so the delay of Ctrl-C.
ENTRIES_PER_CALL = 2**23
_ENTRIES_PER_THREAD = 2**20
# Every thread visits every source row, so more threads would gain little.
_MAX_THREADS = 4


def scatter_in_threads(
    scatter: Callable[[slice], None], target_sizes: Array, n_threads: int
) -> None:
    """Partition the targets into one slice for each thread, and call `scatter`."""
    offsets = compute_offsets(target_sizes)
    n_parts = min(n_threads, _MAX_THREADS, offsets[-1] // _ENTRIES_PER_THREAD + 1)
    parts = split_by_cost(offsets, offsets[-1] / n_parts + 1)
    list(map_tasks(scatter, parts, n_jobs=n_threads, shared_memory=True))


@subkernel(inline="always")
def find_column_range(
    matrix: CsrArrays, row: int, start: int, stop: int, n_columns: int
) -> range:
    """Return the offsets of a sorted row's entries with a column in [start, stop)."""
    low = search_row(matrix, row, start) if start else matrix[0][row]
    high = search_row(matrix, row, stop) if stop < n_columns else matrix[0][row + 1]
    return range(np.uint64(low), np.uint64(high))


def convert_to_csr(
    links: sp.csr_array | sp.csc_array, degrees: Array, n_threads: int
) -> sp.csr_array:
    """Return a CSR copy of a boolean matrix whose row sums are `degrees`.

    This neither counts entries nor moves values, and is 1.5 times as fast as SciPy.
    """
    if links.format == "csr":
        return downcast_indices(links.copy())
    indptr = compute_offsets(degrees, links.indptr.dtype)
    cursors, indices = indptr[:-1].copy(), np.empty_like(links.indices)

    def scatter_rows(rows: slice) -> None:
        for columns in split_by_cost(links.indptr, ENTRIES_PER_CALL):
            raise_if_cancelled()
            bounds = columns.start, columns.stop, rows.start, rows.stop
            _scatter_block(unpack_csr(links), bounds, cursors, indices)

    scatter_in_threads(scatter_rows, degrees, n_threads)
    return sp.csr_array((np.ones(links.nnz, bool), indices, indptr), links.shape)


@kernel(allocates=False)
def _scatter_block(
    csc: CsrArrays, bounds: tuple[int, int, int, int], cursors: Array, out: Array
) -> None:
    """Append the entries of one block of `csc` to their rows of a CSR matrix.

    `cursors` (n_rows,) holds each row's next offset in the CSR indices `out` (nnz,).
    """
    column_start, column_stop, row_start, row_stop = bounds
    for column in range(column_start, column_stop):
        for offset in find_column_range(csc, column, row_start, row_stop, len(cursors)):
            row = csc[1][offset]
            out[np.uint64(cursors[row])] = column
            cursors[row] += 1

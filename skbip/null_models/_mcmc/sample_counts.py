"""The co-occurrence counts of selected pairs of rows in one sample.

In all functions, `rows_a`, `rows_b` and `out` are int32 arrays of shape (n_pairs,).
"""

import numpy as np
import scipy.sparse as sp

from skbip._kernels import (
    N_PADDING_OFFSETS,
    N_PLANES,
    WORD_BITS,
    WORDS_PER_LINE,
    allocate_aligned_zeros,
    count_per_row,
    downcast_indices,
    maximum,
    minimum,
    popcount,
    sum_bitsets,
)
from skbip._runtime import Array, kernel, raise_if_cancelled

_TILE_ROWS = WORDS_PER_LINE * WORD_BITS


@kernel
def count_shared_bits(bitsets: Array, rows_a: Array, rows_b: Array, out: Array) -> None:
    """Fill `out` with the counts in `bitsets`, uint64 of shape (n_rows, n_words)."""
    for pair in range(len(out)):
        a, b, count = np.uint64(rows_a[pair]), np.uint64(rows_b[pair]), 0
        for w in range(bitsets.shape[1]):
            count += popcount(bitsets[a, w] & bitsets[b, w])
        out[pair] = count


def count_shared(
    matrix: sp.csr_array, rows_a: Array, rows_b: Array, out: Array
) -> None:
    """Fill `out` with the counts in `matrix`. The pairs should involve few rows."""
    is_selected = np.zeros(matrix.shape[0], bool)
    is_selected[rows_a] = is_selected[rows_b] = True
    rows = np.flatnonzero(is_selected)
    # Early rows are read for the fewest tiles, so sort by descending degree.
    rows = rows[np.argsort(-count_per_row(matrix)[rows])]
    selected, rank = downcast_indices(matrix[rows]), np.empty(matrix.shape[0], np.int32)
    rank[rows] = np.arange(len(rows))
    max_degree = count_per_row(selected).max(initial=0)
    dtype = np.uint16 if max_degree < 2**16 else np.uint32
    counts = np.zeros((len(rows), -(-len(rows) // _TILE_ROWS) * _TILE_ROWS), dtype)
    scratch = (
        allocate_aligned_zeros((matrix.shape[1] + 1) * WORDS_PER_LINE, np.uint16),
        np.empty(max_degree + N_PADDING_OFFSETS, np.int64),
        allocate_aligned_zeros(N_PLANES * WORDS_PER_LINE, np.uint16),
    )
    for start in range(0, len(rows), _TILE_ROWS):
        raise_if_cancelled()
        _count_tile(selected.indptr, selected.indices, start, scratch, counts)
    _gather_pairs(counts, rank, rows_a, rows_b, out)


@kernel(allocates=False)
def _count_tile(
    indptr: Array, indices: Array, start: int, scratch: tuple[Array, ...], counts: Array
) -> None:
    """Set `counts[i, j]` for the CSR rows i >= start and the tile of rows j from start.

    `scratch` holds the bitsets, offsets and planes that `sum_bitsets` takes. There is
    one bitset for each column, with a bit for each row of the tile.
    """
    bitsets, offsets, planes = scratch
    for row in range(start, minimum(start + _TILE_ROWS, len(counts))):
        word, bit = (row - start) % WORDS_PER_LINE, 1 << (row - start) // WORDS_PER_LINE
        for column in indices[indptr[row] : indptr[row + 1]]:
            bitsets[np.uint64(column * WORDS_PER_LINE + word)] |= bit
    for row in range(start, len(counts)):
        columns = indices[indptr[row] : indptr[row + 1]]
        for i in range(len(columns)):
            offsets[i] = columns[i] * WORDS_PER_LINE
        n_words, out = np.int64(WORDS_PER_LINE), counts[row, start:]
        sum_bitsets(bitsets, offsets, len(columns), n_words, planes, out)
    for word in range(len(bitsets)):
        bitsets[word] = 0


@kernel(allocates=False)
def _gather_pairs(
    counts: Array, rank: Array, rows_a: Array, rows_b: Array, out: Array
) -> None:
    """Read each pair from the lower triangle of `counts`, which `rank` indexes."""
    for pair in range(len(out)):
        a, b = rank[rows_a[pair]], rank[rows_b[pair]]
        out[pair] = counts[maximum(a, b), minimum(a, b)]

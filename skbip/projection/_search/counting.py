"""Co-occurrence counts: of one row with all fitted rows, and of selected pairs.

The counts of a row are the sum of its columns. Postings are added one at a time, and
bitsets with carry-save adders that handle hundreds of rows in one instruction. Both
cost links x rows, whereas a popcount over all pairs costs rows^2 x columns.
"""

from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from skbip._kernels import (
    N_PADDING_OFFSETS,
    N_PLANES,
    WORDS_PER_LINE,
    CsrArrays,
    allocate_aligned_zeros,
    compute_offsets,
    count_per_row,
    count_trailing_zeros,
    load_vector,
    minimum,
    pack_mask,
    prefetch,
    split_by_cost,
    store_vector,
    sum_bitsets,
    unpack_csr,
)
from skbip._runtime import ZERO, Array, kernel, map_tasks, subkernel
from skbip.projection._search.inverted_index import LINE_BITS, NO_BITSET, InvertedIndex

#: Counts are compared with a threshold in blocks of this many ranks.
BLOCK_SIZE = 64
#: With more ranks per posting, rereading the postings is faster than scanning counts.
SPARSE_RATIO = 16
_PREFETCH_DISTANCE = 32


class Workspace(NamedTuple):
    """Temporary arrays. `counts` and `planes` are zero between queries."""

    counts: Array  # uint16 or uint32 (n_ranks + padding,)
    planes: Array  # uint16: the carry-save digits of `sum_bitsets`
    bitset_offsets: Array  # int64 (max_degree + padding,)
    blocks: Array  # int64: the first rank of each block that holds a candidate
    candidate_ranks: Array  # uint32; `add_postings` also uses it as a buffer
    candidate_counts: Array  # int32

    @classmethod
    def allocate(cls, index: InvertedIndex, max_degree: int, batch_size: int) -> Self:
        tier_size = int(np.diff(index.tier_offsets).max())
        n_lines = (tier_size // LINE_BITS + 1) * (len(index.bitset_offsets) > 0)
        dtype = np.uint16 if max_degree < 2**16 else np.uint32
        capacity = tier_size // SPARSE_RATIO + batch_size + LINE_BITS
        return cls(
            allocate_aligned_zeros(len(index.rows) + LINE_BITS + BLOCK_SIZE, dtype),
            allocate_aligned_zeros(N_PLANES * WORDS_PER_LINE * n_lines, np.uint16),
            np.empty(max_degree + N_PADDING_OFFSETS, np.int64),
            np.empty(tier_size // BLOCK_SIZE + 2, np.int64),
            np.empty(2 * capacity, np.uint32),
            np.empty(capacity, np.int32),
        )


@subkernel
def add_bitsets(
    index: InvertedIndex, columns: Array, tier: int, workspace: Workspace
) -> int:
    """Set the counts of `tier` to the sum of the bitsets of `columns`, int (degree,).

    Return the number of bitsets.
    """
    offsets, n_bitsets = workspace.bitset_offsets, ZERO
    if not len(index.bitset_offsets):
        return 0
    for column in columns:
        cell = np.uint64(column * len(index.tier_degrees) + tier)
        offsets[np.uint64(n_bitsets)] = offset = index.bitset_offsets[cell]
        n_bitsets += offset != NO_BITSET
    if n_bitsets:
        start, stop = index.tier_offsets[tier], index.tier_offsets[tier + 1]
        n_words = (stop - start + LINE_BITS - 1) // LINE_BITS * WORDS_PER_LINE
        planes, counts = workspace.planes, workspace.counts[start:]
        sum_bitsets(index.bitsets, offsets, n_bitsets, n_words, planes, counts)
    return n_bitsets


@subkernel
def add_postings(
    index: InvertedIndex, columns: Array, tier: int, stop: int, workspace: Workspace
) -> int:
    """Count the postings of `columns`, int (degree,), in `tier` below the rank `stop`.

    The lists are first concatenated in `candidate_ranks`, because one loop per list
    mispredicts its exit. Return the number of postings. If it is below half the length
    of that buffer, the buffer still holds them all.
    """
    offsets, postings = index.posting_offsets, index.postings
    buffer, counts = workspace.candidate_ranks, workspace.counts
    n_tiers, n_flushed, n_buffered = len(index.tier_degrees), 0, ZERO
    for i in range(len(columns)):
        if not i % _PREFETCH_DISTANCE:
            prefetch_stop = minimum(i + 2 * _PREFETCH_DISTANCE, len(columns))
            for j in range(i + _PREFETCH_DISTANCE if i else 0, prefetch_stop):
                upcoming = offsets[np.uint64(columns[np.uint64(j)] * n_tiers + tier)]
                prefetch(postings, upcoming)
                prefetch(postings, upcoming + WORDS_PER_LINE // 2)
                prefetch(postings, upcoming + WORDS_PER_LINE - 1)
        cell = np.uint64(columns[i] * n_tiers + tier)
        offset, end = offsets[cell], offsets[cell + np.uint64(1)]
        if end + WORDS_PER_LINE > len(postings):  # a vector load would overrun
            for offset in range(offsets[cell], end):
                counts[postings[offset]] += postings[offset] < stop
            n_flushed += len(buffer)
            continue
        while True:
            ranks = load_vector(postings, offset, WORDS_PER_LINE)
            store_vector(buffer, n_buffered, ranks)
            n_below_stop = count_trailing_zeros(pack_mask(ranks >= stop))
            n_buffered += minimum(n_below_stop, end - offset, WORDS_PER_LINE)
            offset += WORDS_PER_LINE
            if n_buffered + WORDS_PER_LINE > len(buffer):
                _increment_counts(buffer, n_buffered, counts)
                n_flushed, n_buffered = n_flushed + n_buffered, ZERO
            if (offset >= end) | (n_below_stop < WORDS_PER_LINE):
                break
    _increment_counts(buffer, n_buffered, counts)
    return n_flushed + n_buffered


@subkernel
def _increment_counts(ranks: Array, n_ranks: int, counts: Array) -> None:
    for i in range(n_ranks):
        counts[ranks[i]] += 1


def multiply_row_pairs(
    matrix: sp.csr_array, rows_a: Array, rows_b: Array, n_jobs: int | None
) -> Array:
    """Return the dot product of each pair of rows: for booleans, their count.

    It is fastest when equal entries of `rows_a` are adjacent.
    """
    degrees = count_per_row(matrix)
    costs = degrees[rows_b] + degrees[rows_a] * (np.diff(rows_a, prepend=-1) != 0)
    pairs = np.array([rows_a, rows_b], np.int64)
    tasks = [pairs[:, block].copy() for block in split_by_cost(compute_offsets(costs))]
    return np.concatenate([*map_tasks(_multiply_block, tasks, matrix, n_jobs=n_jobs)])


def _multiply_block(pairs: Array, matrix: sp.csr_array) -> Array:
    products = np.zeros(pairs.shape[1], np.result_type(matrix.dtype, np.int64))
    dense_row = np.zeros(matrix.shape[1], matrix.dtype)
    _multiply_pairs(unpack_csr(matrix), pairs[0], pairs[1], dense_row, products)
    return products


@kernel(allocates=False)
def _multiply_pairs(
    matrix: CsrArrays, rows_a: Array, rows_b: Array, dense_row: Array, out: Array
) -> None:
    """Add matrix[rows_a[i]] . matrix[rows_b[i]] to out[i], int64 or float64.

    rows_a, rows_b : int64 (n_pairs,)
    dense_row : (n_columns,) in the dtype of `matrix`, zero on entry and on exit
    """
    indptr, indices, data = matrix
    for pair in range(len(out)):
        a, b, total = rows_a[pair], rows_b[pair], out[pair]
        if pair == 0 or a != rows_a[pair - 1]:
            for offset in range(indptr[a], indptr[a + 1]):
                dense_row[indices[offset]] = data[offset]
        for offset in range(np.uint64(indptr[b]), np.uint64(indptr[b + 1])):
            total += dense_row[indices[offset]] * data[offset]
        out[pair] = total
        if pair + 1 == len(out) or a != rows_a[pair + 1]:
            for offset in range(indptr[a], indptr[a + 1]):
                dense_row[indices[offset]] = 0

"""The fitted rows of each column, in a layout for counting co-occurrences.

Rows are numbered by *rank*, in descending order of degree, and split into *tiers* of
consecutive ranks. For each tier, a column stores its rows as a posting list or, if they
are many, as a bitset. A top-k search can then skip the tiers of low degree.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from skbip._kernels import (
    ENTRIES_PER_CALL,
    WORD_BITS,
    WORDS_PER_LINE,
    CsrArrays,
    allocate_aligned_zeros,
    compute_offsets,
    count_per_row,
    find_column_range,
    minimum,
    prefetch,
    scatter_in_threads,
    split_by_cost,
    unpack_csr,
)
from skbip._persistence import register_record
from skbip._runtime import Array, kernel, raise_if_cancelled

NO_RANK = NO_BITSET = -1
LINE_BITS = WORDS_PER_LINE * WORD_BITS
_FIRST_TIER_SIZE, _TIER_GROWTH, _MAX_TIER_START_FRACTION = 2048, 3, 0.7
# For shorter columns, one lookup per tier costs more than skipping tiers saves.
_MIN_TIERED_DEGREE = 256
_MIN_PREFETCHED_POSTINGS = 2**21
# Costs are in units of one posting: adding a bitset, and unpacking a sum of bitsets.
_BITSET_ROWS_PER_POSTING, _UNPACKING_COST_PER_ROW = 110, 0.2


@register_record("row_index")
class InvertedIndex(NamedTuple):
    """A *run* is the consecutive ranks of one class, and a *cell* a (column, tier)."""

    rows: Array  # int32 (n_ranks,): the row of each rank, ascending within a run
    row_ranks: Array  # int32 (n_rows,): NO_RANK for a row below `min_degree`
    rank_runs: Array  # uint32 (n_ranks,)
    run_classes: Array  # int32 (n_runs,)
    tier_offsets: Array  # int64 (n_tiers + 1,): the first rank of each tier
    tier_degrees: Array  # int64 (n_tiers,): the maximum degree in each tier
    posting_offsets: Array  # int64 (n_cells + 1,), by column * n_tiers + tier
    postings: Array  # uint32: ranks, ascending within a cell
    bitset_offsets: Array  # int64 (n_cells,) or NO_BITSET; empty without bitsets
    bitsets: Array  # uint16 words; the last bitset is empty
    link_cost: float  # the mean cost of counting one link of a query


def build_index(
    links: sp.csr_array,
    column_degrees: Array,
    row_class: Array,
    min_degree: int,
    n_threads: int = 1,
) -> InvertedIndex:
    """Index the rows that have at least `min_degree` links."""
    degrees, n_links = count_per_row(links), max(links.nnz, 1)
    class_degrees = np.zeros(row_class.max() + 1, np.int64)
    class_degrees[row_class] = degrees
    run_classes = np.argsort(-class_degrees, kind="stable")
    # NumPy's stable sort is a radix sort for small dtypes.
    class_runs = np.argsort(run_classes).astype(np.min_scalar_type(len(run_classes)))
    row_runs, n_ranks = class_runs[row_class], int(np.sum(degrees >= min_degree))
    rows = np.argsort(row_runs, kind="stable")[:n_ranks].astype(np.int32)
    row_ranks = np.full(len(degrees), NO_RANK, np.int32)
    row_ranks[rows] = np.arange(n_ranks)
    rank_runs = row_runs[rows].astype(np.uint32)

    is_tiered = column_degrees @ column_degrees > _MIN_TIERED_DEGREE * n_links
    tier_offsets = _split_tiers(n_ranks) if is_tiered else np.array([0, n_ranks])
    tier_sizes, cell_sizes = np.diff(tier_offsets), column_degrees[:, None]
    if len(tier_sizes) > 1 or n_ranks < len(degrees):
        cell_sizes = np.zeros((links.shape[1], len(tier_sizes)), np.int64)
        _count_cell_sizes(unpack_csr(links), rows, tier_offsets, cell_sizes)
    bitset_costs = 1 + tier_sizes // _BITSET_ROWS_PER_POSTING
    savings = column_degrees @ np.maximum(cell_sizes - bitset_costs, 0)
    bitset_costs[savings < _UNPACKING_COST_PER_ROW * n_ranks * tier_sizes] = n_ranks
    is_bitset = cell_sizes > bitset_costs
    column_costs = np.minimum(cell_sizes, bitset_costs).sum(axis=1)

    posting_offsets = compute_offsets(cell_sizes * ~is_bitset)
    tier_words = -(-tier_sizes // LINE_BITS) * WORDS_PER_LINE
    bitset_offsets = np.zeros(0, np.int64)
    if n_words := int(is_bitset.sum(axis=0) @ tier_words):
        # Tier-major order keeps the bitsets of the first tier close in memory.
        offsets = compute_offsets((is_bitset * tier_words).T)[:-1]
        offsets = offsets.reshape(len(tier_sizes), -1).T
        bitset_offsets = np.where(is_bitset, offsets, NO_BITSET).ravel()
    index = InvertedIndex(
        rows=rows,
        row_ranks=row_ranks,
        rank_runs=rank_runs,
        run_classes=run_classes[: int(rank_runs.max(initial=0)) + 1].astype(np.int32),
        tier_offsets=tier_offsets,
        tier_degrees=np.append(degrees[rows], 0)[tier_offsets[:-1]],
        posting_offsets=posting_offsets,
        postings=np.empty(posting_offsets[-1], np.uint32),
        bitset_offsets=bitset_offsets,
        bitsets=allocate_aligned_zeros(n_words + tier_words.max(), np.uint16),
        link_cost=float(column_degrees @ column_costs / n_links),
    )
    cursors, arrays = posting_offsets.copy(), unpack_csr(links)
    blocks = split_by_cost(compute_offsets(degrees[rows]), ENTRIES_PER_CALL)

    def fill_columns(columns: slice) -> None:
        for ranks in blocks:
            raise_if_cancelled()
            bounds = ranks.start, ranks.stop, columns.start, columns.stop
            _fill_cells(arrays, bounds, tier_words, cursors, index)

    scatter_in_threads(fill_columns, column_degrees, n_threads)
    return index


def _split_tiers(n_ranks: int) -> Array:
    """Return the offsets of tiers that grow geometrically."""
    starts = _FIRST_TIER_SIZE * _TIER_GROWTH ** np.arange(16)
    return np.r_[0, starts[starts < _MAX_TIER_START_FRACTION * n_ranks], n_ranks]


@kernel(allocates=False)
def _count_cell_sizes(
    links: CsrArrays, rows: Array, tier_offsets: Array, out: Array
) -> None:
    """Add the number of links of each cell to `out`, int64 (n_columns, n_tiers).

    `rows` and `tier_offsets` are those of `InvertedIndex`.
    """
    indptr, indices, _ = links
    for tier in range(len(tier_offsets) - 1):
        for rank in range(tier_offsets[tier], tier_offsets[tier + 1]):
            row = rows[rank]
            for offset in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
                out[indices[offset], tier] += 1


@kernel(allocates=False)
def _fill_cells(
    links: CsrArrays,
    bounds: tuple[int, int, int, int],
    tier_words: Array,
    cursors: Array,
    index: InvertedIndex,
) -> None:
    """Write a range of ranks into the postings and bitsets of a range of columns.

    bounds : (first rank, stop rank, first column, stop column)
    tier_words : int64 (n_tiers,), the length of a bitset in each tier
    cursors : int64 (n_cells + 1,), the next free posting of each cell; updated
    """
    (indptr, indices, _), (start, stop, first_column, stop_column) = links, bounds
    bitset_offsets, postings = index.bitset_offsets, index.postings
    tier, n_tiers = 0, len(tier_words)
    n_columns = (len(cursors) - 1) // n_tiers
    for rank in range(start, stop):
        while rank >= index.tier_offsets[tier + 1]:
            tier += 1
        prefetch(indptr, index.rows[minimum(rank + 16, stop - 1)])
        prefetch(indices, indptr[index.rows[minimum(rank + 8, stop - 1)]])
        row, position = index.rows[rank], rank - index.tier_offsets[tier]
        word, bit = position % tier_words[tier], 1 << position // tier_words[tier]
        offsets = find_column_range(links, row, first_column, stop_column, n_columns)
        if len(postings) > _MIN_PREFETCHED_POSTINGS:
            for offset in offsets:
                prefetch(postings, cursors[np.uint64(indices[offset] * n_tiers + tier)])
        for offset in offsets:
            cell = np.uint64(indices[offset] * n_tiers + tier)
            if len(bitset_offsets) and bitset_offsets[cell] != NO_BITSET:
                index.bitsets[np.uint64(bitset_offsets[cell] + word)] |= bit
            else:
                postings[np.uint64(cursors[cell])] = rank
                cursors[cell] += 1

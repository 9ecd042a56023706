"""The kernel of `LeverageProjector`: count, weigh, filter and select, row by row."""

import math
from typing import NamedTuple

import numpy as np

from skbip._kernels import (
    count_trailing_zeros,
    load_vector,
    maximum,
    minimum,
    pack_mask,
    popcount,
)
from skbip._runtime import ZERO, Array, kernel, subkernel
from skbip.projection._formulas import (
    compute_leverage,
    compute_signed_lift,
    compute_zscore,
)
from skbip.projection._search.counting import (
    BLOCK_SIZE,
    SPARSE_RATIO,
    Workspace,
    add_bitsets,
    add_postings,
)
from skbip.projection._search.inverted_index import InvertedIndex
from skbip.projection._search.selection import (
    EdgeBuffer,
    TopK,
    finish_list,
    raise_threshold,
)

LEVERAGE, ZSCORE, LIFT, COUNT = range(4)


class Queries(NamedTuple):
    """Selected rows of a CSR matrix."""

    indptr: Array
    indices: Array
    rows: Array  # int64 (n_queries,)
    table_rows: Array  # int64 (n_queries,): the row of `NullTables` for each
    self_ranks: Array  # int32 (n_queries,): the rank to exclude, or NO_RANK


class NullTables(NamedTuple):
    """Arrays (n_query_classes, n_runs). If all are empty, every count is an edge."""

    means: Array  # float64
    scales: Array  # float64: the divisor of a z-score or a lift, or empty
    min_counts: Array  # int32: a count passes from this value up,
    max_counts: Array  # int32: or up to this value; empty if only high counts pass


class KernelOptions(NamedTuple):
    statistic: int  # LEVERAGE, ZSCORE, LIFT or COUNT
    min_count: int
    min_weight: float
    lower_ranks_only: bool  # visits each pair of fitted rows once
    batch_size: int  # the candidates between two updates of the threshold


@kernel(allocates=False)
def select_edges(
    index: InvertedIndex,
    queries: Queries,
    tables: NullTables,
    options: KernelOptions,
    block_bounds: Array,
    workspace: Workspace,
    top_k: TopK,
    out: EdgeBuffer,
) -> int:
    """Write the edges of as many queries as fit in `out`, and return their number.

    An edge's weight is `options.statistic` of its count and the entries of `tables`.
    `block_bounds`, float64 (n_blocks, 3), is temporary storage, empty without tables.
    """
    ranks, counts = workspace.candidate_ranks, workspace.candidate_counts
    table_row = np.int64(-1)
    is_one_sided = len(tables.means) > 0 and not len(tables.max_counts)
    is_below_count = is_one_sided and options.statistic == LEVERAGE
    for query in range(len(queries.rows)):
        end, row = np.int64(out.indptr[query]), queries.rows[query]
        if end + len(index.rows) >= len(out.targets):
            return query
        columns = queries.indices[queries.indptr[row] : queries.indptr[row + 1]]
        if table_row != queries.table_rows[query]:
            table_row = queries.table_rows[query]
            _fill_block_bounds(index, tables, table_row, block_bounds)
        self_rank, threshold = np.int64(queries.self_ranks[query]), options.min_weight
        # In `full_run`, k lower rows have at least `full_count`, so ties with it lose.
        full_run, full_count = np.int64(-1), ZERO

        for tier in range(len(index.tier_degrees)):
            start, stop = index.tier_offsets[tier], index.tier_offsets[tier + 1]
            stop = minimum(stop, self_rank) if options.lower_ranks_only else stop
            if stop <= start:
                break
            min_count = options.min_count
            if is_below_count:
                min_count = maximum(min_count, int(np.ceil(threshold)))
            if index.rank_runs[stop - 1] == full_run:
                min_count = maximum(min_count, full_count + 1)
            if minimum(len(columns), index.tier_degrees[tier]) < min_count:
                continue

            n_bitsets, n_postings = add_bitsets(index, columns, tier, workspace), ZERO
            if n_bitsets < len(columns):
                n_postings = add_postings(index, columns, tier, stop, workspace)
            n_blocks = n_read = n_candidates = n_singles = ZERO
            if min_count and not n_bitsets and SPARSE_RATIO * n_postings < stop - start:
                n_candidates, n_singles = _reread_postings(
                    n_postings, min_count, workspace
                )
                dirty_stop = start
            else:
                n_blocks = _list_blocks(start, stop, min_count, workspace)
                dirty_stop = index.tier_offsets[tier + 1] if n_bitsets else stop

            while n_candidates or n_singles or n_read < n_blocks:
                if n_singles and not n_candidates:  # counts of 1 rarely matter by now
                    if is_below_count and threshold > 1:
                        break
                    for i in range(n_singles):
                        ranks[i], counts[i] = ranks[len(counts) + i], 1
                    n_candidates, n_singles = n_singles, ZERO
                while n_read < n_blocks and n_candidates < options.batch_size:
                    block = workspace.blocks[np.uint64(n_read)]
                    required = np.float64(min_count)
                    if len(block_bounds):
                        bounds = block_bounds[np.uint64(block // BLOCK_SIZE)]
                        required = _compute_required_count(bounds, threshold, options)
                    size = minimum(BLOCK_SIZE, stop - block)
                    if full_run >= 0 and index.rank_runs[block + size - 1] == full_run:
                        required = maximum(required, full_count + 1.0)
                    n_candidates = _read_block(
                        block, size, required, n_candidates, workspace
                    )
                    n_read = n_read + 1
                batch, batch_start = (table_row, self_rank, n_candidates), end
                end = _append_edges(
                    index, tables, options, batch, threshold, workspace, end, out
                )
                threshold = maximum(
                    threshold, raise_threshold(top_k, out.weights, batch_start, end)
                )
                if n_blocks and is_one_sided and 0 < top_k.k < n_candidates:
                    run = np.int64(index.rank_runs[ranks[0]])
                    is_one_run = run == index.rank_runs[ranks[n_candidates - 1]]
                    if is_one_run and not top_k.keep_ties:
                        full_run, full_count = run, np.int64(len(columns))
                        for i in range(n_candidates):
                            full_count = minimum(full_count, np.int64(counts[i]))
                n_candidates = ZERO
            for rank in range(np.uint64(start), np.uint64(dirty_stop)):
                workspace.counts[rank] = 0
        finish_list(top_k, query, end, out)
    return len(queries.rows)


@subkernel
def _fill_block_bounds(
    index: InvertedIndex, tables: NullTables, table_row: int, out: Array
) -> None:
    """Set out[block] to the minimum passing count, mean and scale of its ranks."""
    for block in range(len(out)):
        first = BLOCK_SIZE * block
        last = minimum(first + BLOCK_SIZE, len(index.rows)) - 1
        min_count, mean, scale = math.inf, math.inf, 1e30 if len(tables.scales) else 1.0
        for run in range(index.rank_runs[first], index.rank_runs[last] + 1):
            min_count = minimum(min_count, tables.min_counts[table_row, run])
            mean = minimum(mean, tables.means[table_row, run])
            if len(tables.scales):
                scale = minimum(scale, tables.scales[table_row, run])
            if len(tables.max_counts) and tables.max_counts[table_row, run] >= 0:
                min_count, mean = 0.0, -1e60  # low counts pass too: no bound
                break
        out[block, 0], out[block, 1], out[block, 2] = min_count, mean, scale


@subkernel(inline="always")
def _compute_required_count(
    bounds: Array, threshold: float, options: KernelOptions
) -> float:
    """Return a lower bound on the counts whose weight reaches `threshold`."""
    excess = threshold - (options.statistic == LIFT)
    count = np.ceil(bounds[1] + excess * bounds[2] - 1e-6)
    return maximum(bounds[0], count * (excess > 0))


@subkernel
def _reread_postings(
    n_postings: int, min_count: int, workspace: Workspace
) -> tuple[int, int]:
    """List the buffered ranks that reach `min_count` >= 1, and clear their counts.

    Ranks with a count of 1 go to the second half of the buffer. Return both lengths.
    """
    ranks, counts = workspace.candidate_ranks, workspace.counts
    half, n_candidates, n_singles = len(workspace.candidate_counts), 0, 0
    for i in range(n_postings):
        rank, end = ranks[i], np.uint64(n_candidates)
        count, counts[rank] = counts[rank], 0
        ranks[end] = ranks[np.uint64(half + n_singles)] = rank
        workspace.candidate_counts[end] = count
        n_candidates += count >= maximum(min_count, 2)
        n_singles += count == 1
    return n_candidates, n_singles * (min_count == 1)


@subkernel
def _list_blocks(start: int, stop: int, min_count: int, workspace: Workspace) -> int:
    """List the blocks of the ranks start:stop in which a count reaches `min_count`."""
    n_blocks = 0
    for block in range(start, stop, BLOCK_SIZE):
        workspace.blocks[np.uint64(n_blocks)] = block
        counts = load_vector(workspace.counts, block, BLOCK_SIZE)
        n_blocks += pack_mask(counts >= min_count) != 0
    return n_blocks


@subkernel(inline="always")
def _read_block(
    block: int, size: int, min_count: float, n_candidates: int, workspace: Workspace
) -> int:
    """Append the ranks block:block + size that reach `min_count`; return the total."""
    counts, end = workspace.counts, np.uint64(n_candidates)
    clipped_count = minimum(min_count, np.float64(np.iinfo(counts.dtype).max))
    mask = pack_mask(load_vector(counts, block, BLOCK_SIZE) >= clipped_count)
    mask &= ~np.uint64(0) >> np.uint64(BLOCK_SIZE - size)
    total = n_candidates + popcount(mask)
    while True:
        for _ in range(2):  # writing past `total` is cheaper than a branch per rank
            rank = np.uint64(block + count_trailing_zeros(mask))
            workspace.candidate_ranks[end] = rank
            workspace.candidate_counts[end] = counts[rank]
            mask, end = mask & (mask - np.uint64(1)), end + np.uint64(1)
        if not mask:
            return total


@subkernel
def _append_edges(
    index: InvertedIndex,
    tables: NullTables,
    options: KernelOptions,
    batch: tuple[int, int, int],
    threshold: float,
    workspace: Workspace,
    start: int,
    out: EdgeBuffer,
) -> int:
    """Write the candidates that pass the filters and `threshold`, and return the end.

    `batch` is (table row, excluded rank, number of candidates). No branch depends on
    the data.
    """
    (table_row, self_rank, n_candidates), end = batch, np.uint64(start)
    for i in range(n_candidates):
        rank, count = workspace.candidate_ranks[i], workspace.candidate_counts[i]
        weight, passes = np.float64(count), rank != self_rank
        if len(tables.means):
            run = index.rank_runs[rank]
            is_extreme = count >= tables.min_counts[table_row, run]
            if len(tables.max_counts):
                is_extreme |= count <= tables.max_counts[table_row, run]
            if options.statistic != COUNT:
                weight = compute_leverage(weight, tables.means[table_row, run])
            if options.statistic == ZSCORE:
                weight = compute_zscore(weight, tables.scales[table_row, run])
            elif options.statistic == LIFT:
                weight = compute_signed_lift(weight, tables.scales[table_row, run])
            is_nonzero = (weight != 0) | (options.statistic == COUNT)
            passes &= is_extreme & (abs(weight) >= threshold) & is_nonzero
        out.targets[end], out.weights[end] = index.rows[rank], weight
        end += np.uint64(passes)
    return int(np.int64(end))

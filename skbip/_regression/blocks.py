"""The blocks G[N, N] of many sets of rows N, gathered in one pass over G."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from skbip._kernels import (
    compute_offsets,
    count_per_row,
    enumerate_runs,
    minimum,
    prefetch,
    replace_data,
    split_by_cost,
    transpose_csr,
)
from skbip._regression.gram import (
    TASK_COST,
    Gram,
    GramFactors,
    add_products,
    clear_products,
)
from skbip._runtime import Array, compute_block_size, kernel, map_tasks

_MAX_BATCH_PRODUCTS, _ENTRIES_PER_SORT = 2**26, 2**17


class Blocks(NamedTuple):
    """The lower triangle of G[N, N], for each set N of a batch."""

    indptr: Array  # int64 (n_sets + 1,): each set's range in `members`
    members: Array  # uint32 (n_members,): ranks, ascending within a set
    offsets: Array  # int64 (n_members,): the start of each member's row in `products`
    products: Array  # float32


class _Memberships(NamedTuple):
    """For each rank, its occurrences in the sets."""

    indptr: Array  # int64 (n_rows + 1,)
    set_starts: Array  # int64 (n_members,): the start of the set in `members`
    offsets: Array  # int64 (n_members + 1,): the range in `Blocks.products`
    members: Array


def sort_by_rank(
    gram: Gram, neighbors: sp.csr_array, n_jobs: int | None
) -> sp.csr_array:
    """Return each row as a sorted set of ranks. Its data index `neighbors.data`."""
    entries = replace_data(neighbors, np.arange(neighbors.nnz))

    def sort_rows(rows: slice) -> sp.csr_array:
        block = entries[rows]
        block.indices = gram.ranks[block.indices]
        return transpose_csr(transpose_csr(block))  # faster than sort_indices

    tasks = split_by_cost(entries.indptr, max(_ENTRIES_PER_SORT, len(gram.ranks)))
    blocks = map_tasks(sort_rows, tasks, n_jobs=n_jobs, shared_memory=True)
    return sp.vstack(list(blocks), format="csr")


def gather_blocks(
    gram: Gram, sets: sp.csr_array, n_jobs: int | None
) -> Iterator[tuple[slice, Blocks]]:
    """Yield batches of the rows of `sets` that fit in memory, with their blocks."""
    sizes, factors, row_costs = (
        count_per_row(sets),
        gram.unpack(),
        gram.compute_row_costs(),
    )
    cost_per_product = 2 if gram.expected is None else 16
    batch_size = compute_block_size(8, _MAX_BATCH_PRODUCTS)
    batches = split_by_cost(compute_offsets(sizes * (sizes + 1) // 2), batch_size)
    layouts = map_tasks(_index_batch, batches, sets, n_jobs=n_jobs, shared_memory=True)
    for batch, (blocks, memberships) in zip(batches, layouts, strict=True):
        offsets = memberships.offsets[memberships.indptr]
        n_products = np.diff(offsets)
        costs = row_costs / 2 * (n_products > 0) + cost_per_product * n_products
        tasks = split_by_cost(compute_offsets(costs), TASK_COST)
        shared = factors, memberships, gram.rows, gram.expected
        results = map_tasks(_gather_ranks, tasks, *shared, n_jobs=n_jobs)
        products = np.empty(offsets[-1], np.float32)
        for task, result in zip(tasks, results, strict=True):
            products[offsets[task.start] : offsets[task.stop]] = result
        yield batch, blocks._replace(products=products)


def _index_batch(batch: slice, sets: sp.csr_array) -> tuple[Blocks, _Memberships]:
    """Lay out the products by rank. The `Blocks` have no products yet."""
    sets = sets[batch]
    indptr, members = sets.indptr.astype(np.int64), sets.indices.astype(np.uint32)
    by_rank = transpose_csr(replace_data(sets, np.arange(sets.nnz, dtype=np.int32)))
    set_starts = indptr[by_rank.indices]
    offsets = compute_offsets(by_rank.data - set_starts + 1)
    member_offsets = np.empty(sets.nnz, np.int64)
    member_offsets[by_rank.data] = offsets[:-1]
    return (
        Blocks(indptr, members, member_offsets, np.zeros(0, np.float32)),
        _Memberships(by_rank.indptr.astype(np.int64), set_starts, offsets, members),
    )


def _gather_ranks(
    ranks: slice,
    factors: GramFactors,
    memberships: _Memberships,
    rows: Array,
    expected: Callable[[Array, Array], Array] | None,
) -> Array:
    indptr, set_starts, offsets, members = memberships
    first, last = indptr[ranks.start], indptr[ranks.stop]
    products = np.empty(offsets[last] - offsets[first], np.float32)
    n_ranks, table = ranks.stop - ranks.start, np.zeros((0, 0))
    # With few rows, each pair occurs in many sets, so tabulate its expected value.
    if expected is not None and 2 * n_ranks * ranks.stop < len(products):
        pairs = rows[ranks].repeat(ranks.stop), np.tile(rows[: ranks.stop], n_ranks)
        table, expected = expected(*pairs).reshape(n_ranks, -1), None
    row = np.zeros(len(rows), np.float32)
    _gather_products(
        factors, memberships, ranks.start, ranks.stop, table, row, products
    )
    if expected is not None and len(products):
        lengths = np.diff(offsets[first : last + 1])
        left = rows[ranks].repeat(
            np.diff(offsets[indptr[ranks.start : ranks.stop + 1]])
        )
        right = members[
            set_starts[first:last].repeat(lengths) + enumerate_runs(lengths)
        ]
        products -= expected(left, rows[right])
    return products


@kernel(allocates=False)
def _gather_products(
    factors: GramFactors,
    memberships: _Memberships,
    start: int,
    stop: int,
    expected: Array,
    row: Array,
    out: Array,
) -> None:
    """Write G[i, j] for each rank i in [start, stop), each set of i, and j <= i in it.

    expected : float64 (stop - start, stop), subtracted from G; or of shape (0, 0).
    row : float32 zeros (n_rows,), workspace.
    out : float32 (n_products,), output.
    """
    indptr, set_starts, offsets, members = memberships
    end = np.uint64(0)
    for rank in range(start, stop):
        if indptr[rank] == indptr[rank + 1]:
            continue
        cost = add_products(factors, rank, rank, row)
        if len(expected):
            cost = rank + 1
            for other in range(rank + 1):
                row[other] -= expected[rank - start, other]
        for i in range(indptr[rank], indptr[rank + 1]):
            next_start = set_starts[minimum(i + 6, len(set_starts) - 1)]
            for line in range(0, 64, 16):
                prefetch(members, next_start + line)
            first = np.uint64(set_starts[i])
            length = np.uint64(offsets[i + 1] - offsets[i])
            for member in range(length):
                out[end + member] = row[members[first + member]]
            end += length
        clear_products(factors, rank, rank, cost, row)

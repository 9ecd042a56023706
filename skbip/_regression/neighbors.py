"""The regressors of each row: the rows with the highest cosine to it."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from skbip._kernels import (
    CsrArrays,
    compute_offsets,
    count_trailing_zeros,
    load_vector,
    maximum,
    minimum,
    pack_mask,
    push_to_heap,
    split_by_cost,
)
from skbip._regression.gram import TASK_COST, Gram, GramFactors, add_products
from skbip._runtime import Array, kernel, map_tasks, subkernel

# A histogram bin is the leading bits of a float32: eight bins for each power of two.
_BIN_SHIFT = 20


class _Workspace(NamedTuple):
    """The arrays of one task. Allocation inside a kernel would slow its compilation."""

    row: Array  # float32 zeros (n_rows + 64,): one row of G
    row_bits: Array  # its uint32 view
    candidates: Array  # uint32 (n_rows + 64,): the ranks of the non-zeros of `row`
    products: Array  # float32 (n_rows + 64,): their values
    cosines: Array  # float32 (n_rows + 64,)
    cosine_bits: Array  # its uint32 view
    histogram: Array  # int32 zeros (n_bins,)
    heap_scores: Array  # float64 (n_neighbors,)
    heap: Array  # intp (n_neighbors,)


def find_neighbors(
    gram: Gram,
    rows: Array,
    n_neighbors: int,
    n_jobs: int | None,
    verbose: int = 0,
    by_cosine: bool = True,
) -> sp.csr_array:
    """Return G[rows], restricted to each row's `n_neighbors` highest cosines.

    With `by_cosine=False`, the largest products are selected.
    """
    ranks, n_rows = gram.ranks[rows], len(gram.rows)
    costs = gram.compute_row_costs()[ranks] + n_rows // 8 + 40 * n_neighbors
    tasks = [ranks[block] for block in split_by_cost(compute_offsets(costs), TASK_COST)]
    diagonal = (
        np.maximum(gram.compute_diagonal(), 1e-9) if by_cosine else np.ones(n_rows)
    )
    scales = (diagonal**-0.5).astype(np.float32)
    shared = gram.unpack(), scales, gram.rows, min(n_neighbors, n_rows)
    options = {
        "n_jobs": n_jobs,
        "verbose": verbose,
        "description": "Finding neighbours",
    }
    blocks = map_tasks(_search_block, tasks, *shared, **options)  # type: ignore[arg-type]
    return sp.vstack(list(blocks), format="csr")


def _search_block(
    ranks: Array, factors: GramFactors, scales: Array, rows: Array, n_neighbors: int
) -> sp.csr_array:
    indptr, capacity = np.zeros(len(ranks) + 1, np.int32), len(ranks) * n_neighbors
    neighbors, values = np.empty(capacity, np.int32), np.empty(capacity, np.float32)
    row, products, cosines = np.zeros((3, len(rows) + 64), np.float32)
    workspace = _Workspace(
        row,
        row.view(np.uint32),
        np.empty(len(row), np.uint32),
        products,
        cosines,
        cosines.view(np.uint32),
        np.zeros(2**31 >> _BIN_SHIFT, np.int32),
        np.empty(n_neighbors),
        np.empty(n_neighbors, np.intp),
    )
    _select_neighbors(factors, scales, ranks, workspace, (indptr, neighbors, values))
    indices = rows[neighbors[: indptr[-1]]].astype(np.int32)
    return sp.csr_array(
        (values[: indptr[-1]], indices, indptr), (len(ranks), len(rows))
    )


@kernel(allocates=False)
def _select_neighbors(
    factors: GramFactors,
    scales: Array,
    ranks: Array,
    workspace: _Workspace,
    out: CsrArrays,
) -> None:
    """For each i of `ranks`, select the j != i with the largest G[i, j] * scales[j].

    scales : float32 (n_rows,), G[j, j] ** -0.5.
    ranks : int32 (n_targets,).
    out : CSR (n_targets, n_rows) with capacity for all neighbours; receives G[i, j].
    """
    (indptr, neighbors, values), n_rows = out, len(scales)
    row, _, candidates, products, cosines, cosine_bits, histogram, _, _ = workspace
    n_neighbors, end = len(workspace.heap), 0
    for i in range(len(ranks)):
        rank = np.int64(ranks[i])
        is_sparse = 32 * add_products(factors, rank, n_rows - 1, row) < n_rows
        row[rank] = 0
        n_candidates = _extract_nonzeros(factors, rank, is_sparse, workspace)
        # The histogram finds the bin of the last neighbour. Only that bin needs a heap.
        max_bin, min_bin = 0, len(histogram)
        for c in range(n_candidates):
            cosines[c] = products[c] * scales[candidates[c]]
            bin_index = int(np.int64(cosine_bits[c] >> _BIN_SHIFT))
            histogram[bin_index] += 1
            max_bin, min_bin = maximum(max_bin, bin_index), minimum(min_bin, bin_index)
        last_bin, n_above = max_bin, 0
        while last_bin > min_bin and n_above + histogram[last_bin] < n_neighbors:
            n_above, last_bin = n_above + histogram[last_bin], last_bin - 1
        for bin_index in range(min_bin, max_bin + 1):
            histogram[bin_index] = 0
        heap_scores = workspace.heap_scores[: n_neighbors - n_above]
        heap, heap_size = workspace.heap[: n_neighbors - n_above], np.int64(0)
        for c in range(n_candidates):
            bin_index = int(np.int64(cosine_bits[c] >> _BIN_SHIFT))
            if bin_index > last_bin:
                neighbors[end], values[end] = candidates[c], products[c]
                end += 1
            elif bin_index == last_bin:
                cosine = np.float64(cosines[c])
                heap_size = push_to_heap(heap_scores, heap, heap_size, cosine, c)
        for c in heap[:heap_size]:
            neighbors[end], values[end] = candidates[c], products[c]
            end += 1
        indptr[i + 1] = end


@subkernel
def _extract_nonzeros(
    factors: GramFactors, rank: int, is_sparse: bool, workspace: _Workspace
) -> int:
    """Move the non-zeros of `workspace.row` to its candidates; return their number."""
    row, row_bits, indices, values, _, _, _, _, _ = workspace
    (indptr, columns, _), (column_indptr, ranks, _) = factors.matrix, factors.transpose
    count = np.uint64(0)
    if is_sparse:
        for column in columns[indptr[rank] : indptr[rank + 1]]:
            for other in ranks[
                column_indptr[column] : column_indptr[np.int64(column) + 1]
            ]:
                indices[count], values[count] = other, row[other]
                count += np.uint64(row[other] > 0)
                row[other] = 0
    else:
        for start in range(0, len(row) - 64, 64):
            mask = pack_mask(load_vector(row_bits, start, 64) > 0)
            while mask:
                other = np.uint64(start + count_trailing_zeros(mask))
                indices[count], values[count] = other, row[other]
                row[other] = 0
                mask &= mask - np.uint64(1)
                count += np.uint64(1)
    return np.int64(count)  # type: ignore[return-value]

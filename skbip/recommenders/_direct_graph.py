"""The item graph that follows from the weights of each item's regression."""

import numpy as np
import scipy.sparse as sp

from skbip._kernels import (
    CsrArrays,
    compute_offsets,
    count_per_row,
    downcast_indices,
    push_to_heap,
    replace_data,
    split_by_cost,
    transpose_csr,
    unpack_csr,
)
from skbip._runtime import Array, kernel, map_tasks
from skbip.recommenders._direct_constants import TUNED

_EDGES_PER_TASK = 2**18


def build_item_graph(
    weights: sp.csr_array,
    variances: Array,
    reverse_weight: float,
    n_strongest: int,
    n_jobs: int | None,
) -> sp.csr_array:
    """Return the (source, target) graph W + reverse_weight R + b S S, without loops.

    `weights` is W', with a row for each target. A rare item may be in no other item's
    regression, so where W has no entry, R[i, j] = W[j, i] variances[j] / variances[i],
    which equals W[i, j] in a full regression. S holds the `n_strongest` largest
    positive entries of each row of W. The factor b is `TUNED.two_step_weight`.
    """
    backward = downcast_indices(replace_data(weights, weights.data.astype(np.float32)))
    forward, n_items = transpose_csr(backward), backward.shape[0]
    strongest = select_strongest_edges(forward, n_strongest, n_jobs)
    capacities = count_per_row(forward) + count_per_row(backward)
    capacities += min(n_strongest**2, n_items)
    tasks = split_by_cost(
        compute_offsets(capacities), max(_EDGES_PER_TASK, 2 * n_items)
    )
    graphs = unpack_csr(forward), unpack_csr(backward), strongest
    shared = capacities, *graphs, variances.astype(float), reverse_weight
    blocks = map_tasks(_merge_block, tasks, *shared, n_jobs=n_jobs)
    return downcast_indices(sp.vstack(list(blocks), format="csr"))


def select_strongest_edges(
    graph: sp.csr_array, k: int, n_jobs: int | None
) -> tuple[Array, Array]:
    """Return the columns and values of each row's `k` largest positive entries.

    Both have the shape (n_rows, k), are unsorted, and are padded with zeros.
    """
    shape, (indptr, *entries) = (graph.shape[0], k), unpack_csr(graph)
    targets, weights = np.zeros(shape, np.intp), np.zeros(shape)

    def fill_rows(rows: slice) -> None:
        _fill_heaps((indptr[rows.start :], *entries), targets[rows], weights[rows])

    tasks = split_by_cost(indptr, _EDGES_PER_TASK)
    list(map_tasks(fill_rows, tasks, n_jobs=n_jobs, shared_memory=True))
    return targets, weights


@kernel(allocates=False)
def _fill_heaps(graph: CsrArrays, targets: Array, weights: Array) -> None:
    """Push each row's positive entries onto its heap; intp and float64 (n, k)."""
    indptr, indices, values = graph
    for source in range(len(targets)):
        heap_size, threshold = np.int64(0), 0.0
        for edge in range(indptr[source], indptr[source + 1]):
            value, target = np.float64(values[edge]), np.int64(indices[edge])
            if value > threshold:
                heap_size = push_to_heap(
                    weights[source], targets[source], heap_size, value, target
                )
                threshold = weights[source, 0] if heap_size == targets.shape[1] else 0.0


def _merge_block(sources: slice, capacities: Array, *inputs: object) -> sp.csr_array:
    shape = sources.stop - sources.start, len(capacities)
    indptr, capacity = np.zeros(shape[0] + 1, np.int32), capacities[sources].sum() + 1
    targets, weights = np.empty(capacity, np.uint32), np.empty(capacity, np.float32)
    workspace = np.zeros(shape[1]), np.full(shape[1], -1)
    _merge_edges(sources.start, *inputs, *workspace, (indptr, targets, weights))
    weights, targets = weights[: indptr[-1]].copy(), targets[: indptr[-1]]
    return sp.csr_array((weights, targets.astype(np.int32), indptr), shape)


@kernel(allocates=False)
def _merge_edges(
    first_source: int,
    forward: CsrArrays,
    backward: CsrArrays,
    strongest: tuple[Array, Array],
    variances: Array,
    reverse_weight: float,
    sums: Array,
    last_source: Array,
    out: CsrArrays,
) -> None:
    """Compute the rows of `build_item_graph` from `first_source` on.

    forward, backward : float32 CSR (n_items, n_items), W and W'.
    strongest : the output of `select_strongest_edges`, S.
    variances : float64 (n_items,).
    sums, last_source : float64 zeros and int64 -1 (n_items,), workspace.
    out : float32 CSR (n_rows, n_items) with sufficient capacity; unsorted output.
    """
    (indptr, targets, weights), (strong_targets, strong_weights) = out, strongest
    end = np.uint64(0)
    for row in range(len(indptr) - 1):
        source = last_source[first_source + row] = first_source + row
        for edge in range(forward[0][source], forward[0][source + 1]):
            targets[end] = target = forward[1][edge]
            sums[target], last_source[target] = forward[2][edge], source
            end += np.uint64(1)
        for edge in range(backward[0][source], backward[0][source + 1]):
            targets[end] = target = backward[1][edge]
            is_new, last_source[target] = last_source[target] != source, source
            weight = backward[2][edge] * variances[target] / variances[source]
            sums[target] += is_new * reverse_weight * weight
            end += np.uint64(is_new)
        for i in range(strong_targets.shape[1]):
            middle = strong_targets[source, i]
            weight = TUNED.two_step_weight * strong_weights[source, i]
            for j in range(strong_targets.shape[1] if weight > 0 else 0):
                targets[end] = target = np.uint32(strong_targets[middle, j])
                if strong_weights[middle, j] > 0:
                    end += np.uint64(last_source[target] != source)
                    last_source[target] = source
                    sums[target] += weight * strong_weights[middle, j]
        sums[source] = 0
        for edge in range(indptr[row], np.int64(end)):
            weights[edge] = sums[targets[edge]]
            sums[targets[edge]] = 0
        indptr[row + 1] = end

"""Scores that are weighted sums of the rows of a sparse item graph."""

from functools import partial

import numpy as np
import scipy.sparse as sp

from skbip._kernels import (
    CsrArrays,
    multiply_to_dense,
    push_to_heap,
    sort_heap,
    unpack_csr,
)
from skbip._runtime import Array, kernel
from skbip.recommenders._top_k import Scoring, get_default_block_size

_MIN_POSITIVE_SCORE = 5e-324


def make_graph_scoring(
    graph: sp.csr_array, queries: sp.csr_array, n_jobs: int | None, verbose: int
) -> Scoring:
    """Return the scoring `queries @ graph`."""
    return Scoring(
        partial(multiply_to_dense, right=graph),
        queries,
        (queries.shape[0], graph.shape[1]),
        get_default_block_size(graph.shape[1] // 8 + 1),  # a block holds only a mask
        n_jobs,
        verbose,
        select_top=partial(_select_top_items, graph),
    )


def _select_top_items(
    graph: sp.csr_array, queries: sp.csr_array, allowed: Array, *out: Array
) -> None:
    workspace = np.zeros(graph.shape[1]), np.empty(graph.shape[1] + 1, np.uint32)
    _sum_and_select(unpack_csr(queries), unpack_csr(graph), allowed, *workspace, *out)


@kernel(allocates=False)
def _sum_and_select(
    queries: CsrArrays,
    graph: CsrArrays,
    allowed: Array,
    sums: Array,
    touched: Array,
    scores: Array,
    items: Array,
) -> None:
    """Select the top positive entries of each row of `queries @ graph`.

    queries, graph : CSR (n_rows, n_sources) and (n_sources, n_items).
    allowed : bool (n_rows, n_items).
    sums, touched : float64 zeros (n_items,) and uint32 (n_items + 1,), workspace.
    scores, items : float64 and intp (n_rows, k), output in descending order of score.
    """
    (query_indptr, sources, weights), (indptr, targets, values) = queries, graph
    for row in range(len(scores)):
        n_edges, n_touched = 0, np.uint64(0)
        for source in sources[query_indptr[row] : query_indptr[row + 1]]:
            n_edges += indptr[np.int64(source) + 1] - indptr[source]
        is_sparse = n_edges < len(sums)  # `touched` then has capacity for duplicates
        for entry in range(query_indptr[row], query_indptr[row + 1]):
            source, weight = np.int64(sources[entry]), weights[entry]
            edges = range(np.uint64(indptr[source]), np.uint64(indptr[source + 1]))
            if is_sparse:
                for edge in edges:
                    touched[n_touched] = targets[edge]
                    n_touched += np.uint64(sums[targets[edge]] == 0)
                    sums[targets[edge]] += weight * values[edge]
            else:
                for edge in edges:
                    sums[targets[edge]] += weight * values[edge]
        heap_size, threshold = np.int64(0), _MIN_POSITIVE_SCORE
        for i in range(np.int64(n_touched) if is_sparse else len(sums)):
            item = touched[i] if is_sparse else np.uint32(i)
            score, sums[item] = sums[item], 0
            if score >= threshold and allowed[row, item]:
                heap_size = push_to_heap(
                    scores[row], items[row], heap_size, score, np.int64(item)
                )
                if heap_size == scores.shape[1]:
                    threshold = scores[row, 0]
        sort_heap(scores[row], items[row], heap_size)

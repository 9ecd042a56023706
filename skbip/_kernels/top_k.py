"""Top-k selection with a bounded min-heap. Ties are resolved to the lower index.

A heap is a float array `scores` and an integer array `indices`, both of shape (k,),
whose first `heap_size` elements are in use. Element 0 has the lowest rank.
"""

import numpy as np

from skbip._runtime import Array, kernel, subkernel


@subkernel
def _is_worse(score: float, index: int, other_score: float, other_index: int) -> bool:
    return score < other_score or (score == other_score and index > other_index)


@subkernel
def _replace_root(
    scores: Array, indices: Array, heap_size: int, score: float, index: int
) -> None:
    """Replace the root of the heap with (score, index), and sift it down."""
    node = 0
    while 2 * node + 1 < heap_size:
        child = 2 * node + 1
        if child + 1 < heap_size and _is_worse(
            scores[child + 1], indices[child + 1], scores[child], indices[child]
        ):
            child += 1
        if not _is_worse(scores[child], indices[child], score, index):
            break
        scores[node], indices[node] = scores[child], indices[child]
        node = child
    scores[node], indices[node] = score, index


@subkernel
def push_to_heap(
    scores: Array, indices: Array, heap_size: int, score: float, index: int
) -> int:
    """Push (score, index), dropping the worst entry if full. Return the new size.

    Hot loops should skip the call when the heap is full and `score < scores[0]`.
    """
    if heap_size == len(scores):
        if heap_size and _is_worse(scores[0], indices[0], score, index):
            _replace_root(scores, indices, heap_size, score, index)
        return heap_size
    node = heap_size
    while node:
        parent = (node - 1) >> 1
        if not _is_worse(score, index, scores[parent], indices[parent]):
            break
        scores[node], indices[node] = scores[parent], indices[parent]
        node = parent
    scores[node], indices[node] = score, index
    return heap_size + 1


@subkernel
def sort_heap(scores: Array, indices: Array, heap_size: int) -> None:
    """Sort a heap in place, in descending order of score."""
    for last in range(heap_size - 1, 0, -1):
        score, index = scores[last], indices[last]
        scores[last], indices[last] = scores[0], indices[0]
        _replace_root(scores, indices, last, score, index)


@kernel(allocates=False)
def select_top_k(
    block: Array, allowed: Array, min_score: float, scores: Array, indices: Array
) -> None:
    """Write each row's best allowed entries above `min_score`, in descending order.

    Parameters
    ----------
    block, allowed : float and bool arrays of shape (n_rows, n_columns)
        The scores, and the entries that may be selected.
    scores, indices : float and integer arrays of shape (n_rows, k)
        The output. The tail of a row with fewer than k entries is left unchanged.
    """
    for row in range(len(block)):
        row_scores, row_indices = scores[row], indices[row]
        size, threshold = np.int64(0), min_score
        for index in range(block.shape[1]):
            score = block[row, index]
            if score > threshold and allowed[row, index]:
                size = push_to_heap(row_scores, row_indices, size, score, index)
                if size == len(row_scores):
                    threshold = row_scores[0]
        sort_heap(row_scores, row_indices, size)

"""Selection of the k edges of largest magnitude while a kernel appends candidates.

A logarithmic histogram of the appended weights gives a rising threshold, which is far
cheaper than one heap operation per candidate. A heap then resolves only the bin that
holds the k-th weight. Ties go to the lower target, unless all of them are kept.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from skbip._kernels import CsrArrays, maximum, minimum, push_to_heap
from skbip._runtime import ZERO, Array, kernel, subkernel

#: A weight of at least this fraction of a cut-off ties with it. Mathematically equal
#: weights differ by rounding, between summation orders and between processors.
TIE_FACTOR = 1 - 1e-9
#: A smaller leverage or correlation is the rounding error of 0, and gives no edge.
MIN_WEIGHT = 1e-9
# The leading 16 bits of a float64 give 16 bins per power of two, from 2**-10 to 2**18.
_BIN_SHIFT, _FIRST_BIN, _N_BINS = 48, 16 * (1023 - 10), 16 * 28
_MAX_SORTED_LENGTH, _MAX_TARGET = 128, 2**31 - 1


class EdgeBuffer(NamedTuple):
    """The CSR matrix that a kernel fills."""

    indptr: Array  # int32 (n_queries + 1,), zero on entry
    targets: Array  # int32 (capacity,)
    weights: Array  # float64 (capacity,)
    cutoffs: Array  # float64 (n_queries,): TIE_FACTOR x the k-th magnitude, or 0


class TopK(NamedTuple):
    """The state of the selection for one query."""

    k: int  # 0 keeps every edge
    keep_ties: bool
    histogram: Array  # int32 (_N_BINS,), zero between queries
    counters: Array  # int64 (2,): the bin of the k-th weight; the entries from it up
    heap_scores: Array  # float64 (k + _MAX_SORTED_LENGTH,)
    heap_targets: Array  # int32, of the same length

    @classmethod
    def allocate(cls, k: int, keep_ties: bool) -> Self:
        size = k + _MAX_SORTED_LENGTH
        state = np.zeros(_N_BINS, np.int32), np.zeros(2, np.int64)
        return cls(k, keep_ties, *state, np.empty(size), np.empty(size, np.int32))


@subkernel(inline="always")
def _get_bin_floor(bin_index: int) -> float:
    floor = np.int64((bin_index + _FIRST_BIN) << _BIN_SHIFT).view(np.float64)
    return floor if bin_index else 0.0


@subkernel
def raise_threshold(top_k: TopK, weights: Array, start: int, stop: int) -> float:
    """Record the float64 weights[start:stop]; return the magnitude now required."""
    if not top_k.k:
        return 0.0
    histogram, min_bin, n_above = top_k.histogram, top_k.counters[0], top_k.counters[1]
    for offset in range(np.uint64(start), np.uint64(stop)):
        leading_bits = np.float64(abs(weights[offset])).view(np.int64) >> _BIN_SHIFT
        bin_index = minimum(maximum(leading_bits - _FIRST_BIN, 0), _N_BINS - 1)
        histogram[np.uint64(bin_index)] += 1
        n_above += bin_index >= min_bin
    while n_above - histogram[min_bin] >= top_k.k:
        n_above -= histogram[min_bin]
        min_bin += 1
    top_k.counters[0], top_k.counters[1] = min_bin, n_above
    return _get_bin_floor(min_bin) * TIE_FACTOR


@subkernel
def finish_list(top_k: TopK, query: int, stop: int, out: EdgeBuffer) -> None:
    """Reduce the edges from out.indptr[query] to `stop` to the top k; reset `top_k`."""
    start, (min_bin, n_above) = np.int64(out.indptr[query]), top_k.counters
    if 0 < top_k.k <= n_above:
        scores = top_k.heap_scores[: top_k.k - n_above + top_k.histogram[min_bin]]
        targets, heap_size = top_k.heap_targets, ZERO
        low, last_target = _get_bin_floor(min_bin), np.int64(_MAX_TARGET)
        high = _get_bin_floor(min_bin + 1) if min_bin + 1 < _N_BINS else math.inf
        stop = _drop_weaker(low * TIE_FACTOR, last_target, start, stop, out)
        # Later candidates tend to be stronger, so fewer enter the heap in reverse.
        for n_visited in range(stop - start):
            offset = np.uint64(stop - 1 - n_visited)
            magnitude = abs(out.weights[offset])
            if (low <= magnitude) & ((magnitude < high) | (high == math.inf)):
                target = np.int64(out.targets[offset])
                heap_size = push_to_heap(scores, targets, heap_size, magnitude, target)
                low = scores[0] if heap_size == len(scores) else low
        out.cutoffs[query] = cutoff = scores[0] * TIE_FACTOR
        if not top_k.keep_ties:
            cutoff, last_target = scores[0], np.int64(targets[0])
        stop = _drop_weaker(cutoff, last_target, start, stop, out)
    if top_k.k:
        top_k.counters[0] = top_k.counters[1] = 0
        for bin_index in range(_N_BINS):
            top_k.histogram[bin_index] = 0
        if stop - start <= _MAX_SORTED_LENGTH:
            _sort_by_target(start, stop, top_k.heap_targets, top_k.heap_scores, out)
    out.indptr[query + 1] = stop


@subkernel
def _drop_weaker(
    cutoff: float, last_target: int, start: int, stop: int, out: EdgeBuffer
) -> int:
    """Keep the edges above `cutoff`, and those equal to it up to `last_target`."""
    targets, weights, end = out.targets, out.weights, np.uint64(start)
    for offset in range(np.uint64(start), np.uint64(stop)):
        target, weight = targets[offset], weights[offset]
        targets[end], weights[end] = target, weight
        is_tie = (abs(weight) == cutoff) & (target <= last_target)
        end += np.uint64((abs(weight) > cutoff) | is_tie)
    return int(np.int64(end))


@subkernel
def _sort_by_target(
    start: int, stop: int, targets: Array, weights: Array, out: EdgeBuffer
) -> None:
    """Sort a short list by counting the smaller targets, which needs no branch."""
    n_padded = (stop - start + 31) // 32 * 32
    for i in range(stop - start):
        targets[i], weights[i] = out.targets[start + i], out.weights[start + i]
    for i in range(stop - start, n_padded):
        targets[i] = _MAX_TARGET
    for i in range(stop - start):
        n_smaller = np.int32(0)
        for j in range(n_padded):
            n_smaller = np.int32(n_smaller + np.int32(targets[j] < targets[i]))
        offset = np.uint64(start + n_smaller)
        out.targets[offset], out.weights[offset] = targets[i], weights[i]


@kernel(allocates=False)
def truncate_rows(edges: CsrArrays, top_k: TopK, out: EdgeBuffer) -> None:
    """Copy the top k of each row of the float64 `edges` to `out`, of equal capacity."""
    indptr, targets, weights = edges
    for query in range(len(out.cutoffs)):
        start = stop = np.int64(out.indptr[query])
        for offset in range(np.uint64(indptr[query]), np.uint64(indptr[query + 1])):
            out.targets[stop], out.weights[stop] = targets[offset], weights[offset]
            stop += 1
        raise_threshold(top_k, out.weights, start, stop)
        finish_list(top_k, query, stop, out)

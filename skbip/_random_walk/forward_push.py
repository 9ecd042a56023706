"""The local solver of Equation 2: forward push (Andersen, Chung and Lang, 2006).

Each node has an *estimate* and a *residual*. A push adds the residual to the estimate,
and distributes c times the residual over the node's links. Once no residual exceeds
threshold * sqrt(degree), all residuals together can add at most
threshold * sqrt(degree) / (1 - c) to the estimate of a node.
"""

from typing import NamedTuple

import numpy as np

from skbip._kernels import (
    CsrArrays,
    count_trailing_zeros,
    load_vector,
    maximum,
    minimum,
    pack_mask,
    prefetch,
    store_vector,
    unpack_csr,
)
from skbip._random_walk.graph import Walk
from skbip._runtime import ZERO, Array, subkernel

# Costs are in links followed. A push costs 8, and so does scanning 64 residuals.
_PUSH_COST, _SCANNED_NODES_PER_LINK = 8, 8
_VECTOR_WIDTH, _BUFFER_SIZE = 32, 1024


class SideState(NamedTuple):
    """One side's nodes. Arrays have the links' dtype, and are padded to 64 nodes."""

    links: CsrArrays
    scales: Array  # degree ** -0.5
    residuals: Array
    estimates: Array

    @classmethod
    def from_walk(cls, walk: Walk, side: int) -> SideState:
        links = walk.links[side]
        padded_size = -(-links.shape[0] // 64) * 64
        scales, residuals, estimates = np.zeros((3, padded_size), links.dtype)
        scales[: links.shape[0]] = walk.scales[side]
        return cls(unpack_csr(links), scales, residuals, estimates)


class PushState(NamedTuple):
    """The workspace of one query. In a one-mode graph, both sides are one object."""

    query_side: SideState
    other_side: SideState
    damping: float
    min_threshold: float  # residuals underflow below this
    frontier: Array  # uint32 (n_nodes + 8,): a list of nodes
    buffered_nodes: Array  # (_BUFFER_SIZE,): the targets of `buffered_values`
    buffered_values: Array  # (_BUFFER_SIZE,): pushed, but not yet added to residuals

    @classmethod
    def from_walk(cls, walk: Walk, side: int) -> PushState:
        query_side = other_side = SideState.from_walk(walk, side)
        if walk.bipartite:
            other_side = SideState.from_walk(walk, 1 - side)
        dtype = query_side.scales.dtype
        max_scale = float(max(query_side.scales.max(), other_side.scales.max(), 1))
        return cls(
            query_side,
            other_side,
            walk.damping,
            float(np.finfo(dtype).tiny) * 1e6 * max_scale,
            np.empty(max(walk.links[side].shape) + 8, np.uint32),
            np.empty(_BUFFER_SIZE, query_side.links[1].dtype),
            np.empty(_BUFFER_SIZE, dtype),
        )


@subkernel
def start_query(state: PushState, nodes: Array, weights: Array, scale: float) -> float:
    """Reset the residuals to `weights / scale`, and return the threshold they meet.

    nodes, weights : int32 and float64 (n_query_nodes,)
    """
    side = state.query_side
    for values in side.residuals, side.estimates, state.other_side.residuals:
        for node in range(len(values)):
            values[node] = 0
    threshold = 0.0
    for i in range(len(nodes)):
        side.residuals[nodes[i]] = weights[i] / scale
        threshold = maximum(threshold, weights[i] / scale * side.scales[nodes[i]])
    return threshold


@subkernel
def push_to_threshold(state: PushState, threshold: float, budget: float) -> float:
    """Push until all residuals meet `threshold`, or the cost exceeds `budget`.

    Return the remaining budget, which is negative in the second case.
    """
    side, other_side = state.query_side, state.other_side
    scan_cost = len(state.frontier) // _SCANNED_NODES_PER_LINK
    for n_sweeps in range(10**9):
        cost = _push_side(state, side, other_side.residuals, threshold)
        budget = budget - cost - scan_cost
        if budget < 0 or (not cost and n_sweeps):
            break
        side, other_side = other_side, side
    return budget


@subkernel
def _push_side(state: PushState, side: SideState, out: Array, threshold: float) -> int:
    """Push the nodes of `side` that exceed `threshold`, and return the cost.

    out : float (n_padded_nodes,), the residuals of the opposite side
    """
    (indptr, indices, values), residuals = side.links, side.residuals
    frontier, frontier_size, n_buffered, cost = state.frontier, 0, ZERO, 0
    for block in range(0, len(residuals), 64):
        scaled = load_vector(residuals, block, 64) * load_vector(side.scales, block, 64)
        mask = pack_mask(scaled > threshold)
        while mask:
            frontier[frontier_size] = block + count_trailing_zeros(mask)
            frontier_size += 1
            mask &= mask - np.uint64(1)
    for i in range(frontier_size):
        upcoming = indptr[frontier[minimum(i + 8, frontier_size - 1)]]
        for offset in range(0, 48, 16):
            prefetch(indices, upcoming + offset)
            prefetch(values, upcoming + offset)
        node = np.int64(frontier[i])
        pushed = residuals.dtype.type(state.damping * residuals[node])
        side.estimates[node] += residuals[node]
        residuals[node] = 0
        start, stop = int(indptr[node]), int(indptr[node + 1])
        cost += _PUSH_COST + stop - start
        if stop + _VECTOR_WIDTH > len(indices):  # a vector would read out of bounds
            for link in range(start, stop):
                out[indices[link]] += pushed * values[link]
            continue
        # Buffering joins short rows, whose loop exits the CPU would mispredict.
        for link in range(start, stop, _VECTOR_WIDTH):
            targets = load_vector(indices, link, _VECTOR_WIDTH)
            store_vector(state.buffered_nodes, n_buffered, targets)
            increments = load_vector(values, link, _VECTOR_WIDTH) * pushed
            store_vector(state.buffered_values, n_buffered, increments)
            n_buffered += minimum(stop - link, _VECTOR_WIDTH)
            if n_buffered + _VECTOR_WIDTH > _BUFFER_SIZE:
                n_buffered = _flush_buffer(state, n_buffered, out)
    _flush_buffer(state, n_buffered, out)
    return cost


@subkernel(forceinline=True)
def _flush_buffer(state: PushState, n_buffered: int, out: Array) -> int:
    """Add the buffered values to `out`, and return the new `n_buffered`."""
    for i in range(n_buffered):
        out[state.buffered_nodes[i]] += state.buffered_values[i]
    return 0


@subkernel(inline="always")
def get_lower_bound(state: PushState, node: int) -> float:
    """Return a lower bound on (I - c A)^-1 @ query at a node of the query side."""
    return state.query_side.estimates[node] + state.query_side.residuals[node]


@subkernel
def sum_incoming_residuals(state: PushState, node: int) -> float:
    """Return what pushing all neighbours would add to a node of the query side."""
    indptr, indices, values = state.query_side.links
    residuals = state.other_side.residuals
    even = odd = residuals.dtype.type(0)  # two accumulators hide the latency of adding
    for link in range(np.uint64(indptr[node]), np.uint64(indptr[node + 1])):
        even, odd = odd, even + values[link] * residuals[indices[link]]
    return state.damping * (even + odd)

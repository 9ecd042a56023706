"""The top k nodes of one query, by forward push until the error bounds fix the list."""

from typing import NamedTuple

import numpy as np

from skbip._kernels import (
    count_trailing_zeros,
    load_vector,
    maximum,
    minimum,
    pack_mask,
    push_to_heap,
    sort_heap,
)
from skbip._random_walk.forward_push import (
    PushState,
    get_lower_bound,
    push_to_threshold,
    start_query,
    sum_incoming_residuals,
)
from skbip._random_walk.tangent_score import compute_tangent_score
from skbip._runtime import ZERO, Array, kernel, subkernel

# The k-th score must exceed the smallest normal float by this factor to be accurate.
_UNDERFLOW_MARGIN = 1e14
# A query that has cost less than this many links divides its tolerance by the factor.
_CHEAP_QUERY_COST, _CHEAP_QUERY_FACTOR = 50_000, 10
# The candidate filter compares in the links' dtype, so it must allow for rounding.
_ROUNDING_MARGIN = 0.999


class TopKSearch(NamedTuple):
    """The node weights, limits and workspace of a search. See also `NodeScorer`."""

    weights: Array  # float64 (n_nodes,)
    scaled_weights: Array  # float (n_padded_nodes,): weights / weight_scale; 0 for hubs
    sqrt_degrees: Array  # float (n_padded_nodes,)
    weight_scale: float
    hubs: Array  # int64 (n_hubs,)
    hub_relevance: Array  # float (n_nodes, n_hubs)
    hub_scores: Array  # float64 (n_hubs,), workspace
    components: Array  # int32 (n_nodes,)
    is_reachable: Array  # bool (n_components,), workspace that is left all False
    rtol: float  # the bound on the relative error of a score in the list
    budget: float  # the number of links that a query may follow


@kernel(allocates=False)
def search_top_k(
    state: PushState,
    search: TopKSearch,
    query_nodes: Array,
    query_weights: Array,
    allowed: Array,
    scores: Array,
    nodes: Array,
) -> bool:
    """Rank the top allowed nodes. Return False on underflow or an exhausted budget.

    query_nodes, query_weights : int32 and float64 (n_query_nodes,)
    allowed : bool (n_nodes,)
    scores, nodes : float64 and int64 (k,), the output
    """
    c, k = state.damping, len(scores)
    max_weight = _score_hubs(search, query_nodes, query_weights)
    threshold = start_query(state, query_nodes, query_weights, max_weight)
    budget, scale = search.budget, max_weight * (1 - c)
    # If the list is still short at this threshold, fewer than k nodes may be reachable.
    counting_threshold, n_reachable = 1e-5 * threshold, -1
    min_score, next_threshold = 0.0, threshold / 256
    if _select_nodes(state, search, allowed, ZERO, 0.0, scale, scores, nodes) == k:
        min_score = scores[0] / (scale * search.weight_scale)  # from the hubs alone
    while True:
        threshold = next_threshold
        budget = push_to_threshold(state, threshold, budget)
        if budget < 0:
            return False
        count = _find_candidates(state, search, allowed, 0.0, min_score)
        size = _select_nodes(state, search, allowed, count, 0.0, scale, scores, nodes)
        if size < k and n_reachable < 0 and threshold <= counting_threshold:
            n_reachable = _count_reachable(search, query_nodes, allowed)
        if n_reachable == 0:
            return True
        next_threshold, error = threshold / 16, threshold * c / (1 - c)
        if size in (k, n_reachable):
            min_score = scores[0] / (scale * search.weight_scale)
            count = _find_candidates(state, search, allowed, error, min_score)
            is_cheap = search.budget - budget < _CHEAP_QUERY_COST
            rtol = search.rtol / (_CHEAP_QUERY_FACTOR if is_cheap else 1)
            required = _find_required_threshold(state, search, count, min_score, rtol)
            if required >= threshold:
                break
            next_threshold = maximum(
                threshold / (8 if is_cheap else 16), 0.9 * required
            )
        if next_threshold < state.min_threshold:
            return False
    size = _select_nodes(state, search, allowed, count, error, scale, scores, nodes)
    sort_heap(scores, nodes, size)
    return min_score > _UNDERFLOW_MARGIN * np.finfo(search.sqrt_degrees.dtype).tiny


@subkernel(inline="always")
def _score_hubs(search: TopKSearch, query_nodes: Array, query_weights: Array) -> float:
    """Fill `search.hub_scores`, and return the largest query weight."""
    scores, max_weight = search.hub_scores, 1e-300
    for i in range(len(scores)):
        scores[i] = 0
    for j in range(len(query_nodes)):
        weight, relevance = query_weights[j], search.hub_relevance[query_nodes[j]]
        max_weight = maximum(max_weight, weight)
        for i in range(len(scores)):
            scores[i] += weight * relevance[i]
    for i in range(len(scores)):
        scores[i] = compute_tangent_score(scores[i], search.weights[search.hubs[i]])
    return max_weight


@subkernel
def _find_candidates(
    state: PushState, search: TopKSearch, allowed: Array, error: float, min_score: float
) -> int:
    """Write the candidates to `state.frontier`, and return their number.

    A candidate has (lower bound + error * sqrt(degree)) * scaled weight > min_score.
    """
    side, count = state.query_side, 0
    for block in range(0, len(search.sqrt_degrees), 64):
        bounds = (
            load_vector(side.estimates, block, 64)
            + load_vector(side.residuals, block, 64)
            + load_vector(search.sqrt_degrees, block, 64) * error
        ) * load_vector(search.scaled_weights, block, 64)
        mask = pack_mask(bounds > _ROUNDING_MARGIN * min_score)
        while mask:
            state.frontier[count] = node = block + count_trailing_zeros(mask)
            mask, count = mask & (mask - np.uint64(1)), count + allowed[node]
    return count


@subkernel
def _select_nodes(
    state: PushState,
    search: TopKSearch,
    allowed: Array,
    n_candidates: int,
    error: float,
    scale: float,
    scores: Array,
    nodes: Array,
) -> int:
    """Push the hubs and candidates onto the heap `scores, nodes`, and return its size.

    A candidate's relevance is `scale` times its lower bound, to which an estimate of
    the remainder, at most error * sqrt(degree), is added.
    """
    size, c = np.int64(0), state.damping
    for i in range(len(search.hubs)):
        hub, score = np.int64(search.hubs[i]), search.hub_scores[i]
        if allowed[hub] and score > (scores[0] if size == len(scores) else 0):
            size = push_to_heap(scores, nodes, size, score, hub)
    # The whole remainder over that of the next push: the geometric series of returns
    # to the node, and an empirical term for all other paths.
    extrapolation = 1 / (1 - c * c) + 0.7 * c
    for node in state.frontier[:n_candidates]:
        estimate = np.float64(get_lower_bound(state, node))
        if error:
            remainder = sum_incoming_residuals(state, np.int64(node)) * extrapolation
            estimate += minimum(remainder, error * search.sqrt_degrees[node])
        score = compute_tangent_score(estimate * scale, search.weights[node])
        if score > 0 and (size < len(scores) or score >= scores[0]):
            size = push_to_heap(scores, nodes, size, score, np.int64(node))
    return int(size)


@subkernel
def _find_required_threshold(
    state: PushState, search: TopKSearch, count: int, min_score: float, rtol: float
) -> float:
    """Return the threshold that excludes each candidate or scores it within `rtol`."""
    c, threshold = state.damping, np.inf
    for node in state.frontier[:count]:
        weight = np.float64(search.scaled_weights[node])
        score = get_lower_bound(state, node) * weight
        max_error = maximum((min_score - score) * c, rtol * maximum(min_score, score))
        error_per_threshold = weight * search.sqrt_degrees[node] * c * c / (1 - c)
        threshold = minimum(threshold, max_error / error_per_threshold)
    return threshold


@subkernel
def _count_reachable(search: TopKSearch, query_nodes: Array, allowed: Array) -> int:
    """Count the allowed nodes of positive weight in the components of the query."""
    components, is_reachable, count = search.components, search.is_reachable, 0
    for node in query_nodes:
        is_reachable[components[node]] = True
    for node in range(len(allowed)):
        is_eligible = allowed[node] & (search.weights[node] > 0)
        count += is_eligible & is_reachable[components[node]]
    for node in query_nodes:
        is_reachable[components[node]] = False
    return count

"""Pair sums by forward push from each neighbour, within a relative error bound."""

from typing import Any, NamedTuple

import numpy as np

from skbip._kernels import CsrArrays, maximum, replace_data, transpose_csr, unpack_csr
from skbip._random_walk.forward_push import (
    PushState,
    get_lower_bound,
    push_to_threshold,
    start_query,
)
from skbip._random_walk.graph import Walk
from skbip._runtime import Array, kernel, map_tasks, raise_if_cancelled, split_rows

# The error bound as a multiple of `tol`. The actual error is then about `tol`.
_BOUND_PER_TOL = 4
_SOURCES_PER_TASK, _N_SAMPLED_SOURCES = 256, 12
_UNLIMITED_BUDGET = 1e15


class _PushPlan(NamedTuple):
    """The nodes to be summed. Each of their neighbours is the *source* of one push."""

    sources_by_node: CsrArrays  # (n_nodes, n_sources)
    nodes_by_source: CsrArrays  # (n_sources, n_nodes)
    thresholds: Array  # float64 (n_sources,); infinite for a source without nodes


def sum_pairs_by_push(
    walk: Walk, side: int, nodes: Array, lower_bounds: Array, **task_options: Any
) -> Array:
    """Return the pair sums of `nodes`, given a positive lower bound on each."""
    plan, sources = _plan_pushes(walk, side, nodes, lower_bounds)
    tasks = [sources[block] for block in split_rows(len(sources), _SOURCES_PER_TASK)]
    results = map_tasks(_push_sources, tasks, walk, side, plan, **task_options)
    return np.maximum(sum(sums for sums, _ in results), lower_bounds)


def estimate_push_cost(
    walk: Walk, side: int, nodes: Array, lower_bounds: Array
) -> float:
    """Return the mean number of links that `sum_pairs_by_push` follows for a source."""
    plan, sources = _plan_pushes(walk, side, nodes, lower_bounds)
    sample = sources[:: len(sources) // _N_SAMPLED_SOURCES + 1]
    return _push_sources(sample, walk, side, plan)[1] / max(len(sample), 1)


def _plan_pushes(
    walk: Walk, side: int, nodes: Array, lower_bounds: Array
) -> tuple[_PushPlan, Array]:
    """Return the thresholds that bound the error of each sum, and the sources."""
    links = walk.links[side][nodes]
    links = replace_data(links, np.ones(links.nnz))
    degrees, c = np.diff(links.indptr), walk.damping
    error_per_threshold = links @ walk.compute_sqrt_degrees(1 - side) * c / (1 - c)
    max_errors = _BOUND_PER_TOL * walk.tol * lower_bounds
    node_thresholds = max_errors / (error_per_threshold * (degrees - 1))
    thresholds = np.full(links.shape[1], np.inf)
    np.minimum.at(thresholds, links.indices, node_thresholds.repeat(degrees))
    plan = _PushPlan(unpack_csr(links), unpack_csr(transpose_csr(links)), thresholds)
    return plan, np.flatnonzero(thresholds < np.inf)


def _push_sources(
    sources: Array, walk: Walk, side: int, plan: _PushPlan
) -> tuple[Array, float]:
    """Return the part of each pair sum that starts at `sources`, and the cost."""
    state = PushState.from_walk(walk, 1 - side)
    sums, cost = np.zeros(len(plan.sources_by_node[0]) - 1), 0.0
    for query in sources.astype(np.int32)[:, None]:
        raise_if_cancelled()
        cost += _add_source_pairs(state, plan, query, np.ones(1), sums)
    return sums, cost


@kernel(allocates=False)
def _add_source_pairs(
    state: PushState, plan: _PushPlan, query: Array, weight: Array, sums: Array
) -> float:
    """Push from one source, add its pairs to `sums`, and return the cost.

    query, weight : int32 and float64 (1,), the source and 1.0
    sums : float64 (n_nodes,)
    """
    source_indptr, sources, _ = plan.sources_by_node
    node_indptr, nodes, _ = plan.nodes_by_source
    source, budget = query[0], _UNLIMITED_BUDGET
    threshold = start_query(state, query, weight, 1.0)
    final_threshold = maximum(plan.thresholds[source], state.min_threshold)
    while threshold > final_threshold:  # in stages, to push large residuals first
        threshold = maximum(threshold / 16, final_threshold)
        budget = push_to_threshold(state, threshold, budget)
    for node in nodes[node_indptr[source] : node_indptr[source + 1]]:
        for other in sources[source_indptr[node] : source_indptr[np.int64(node) + 1]]:
            if other != source:
                sums[node] += get_lower_bound(state, other)
    return _UNLIMITED_BUDGET - budget

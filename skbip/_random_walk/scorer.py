"""Queries on one side of a graph: all TANGENT scores, or the top k."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from skbip._kernels import expand_row_indices, select_top_k
from skbip._persistence import register_record
from skbip._random_walk.forward_push import PushState
from skbip._random_walk.graph import Walk
from skbip._random_walk.relevance import (
    choose_block_size,
    compute_node_relevance,
    compute_relevance,
    compute_set_relevance,
)
from skbip._random_walk.solver_selection import MAX_SMALL_SIDE
from skbip._random_walk.tangent_score import fill_tangent_scores
from skbip._random_walk.top_k import TopKSearch, search_top_k
from skbip._runtime import (
    Array,
    get_working_memory_bytes,
    map_tasks,
    raise_if_cancelled,
    split_rows,
)

# More hubs make the fit slower and the model larger, and each query faster.
_MAX_HUBS = 768
# The bound on the relative error of a score from forward push: a multiple of `tol`,
# as the actual error is far below the bound, or a constant if `tol` is 0.
_BOUND_PER_TOL, _EXACT_BOUND = 20, 1e-8
# Forward push may follow this fraction of the links, or this number if it is larger.
# After that, Chebyshev iteration is faster.
_PUSH_BUDGET_FRACTION, _MIN_PUSH_BUDGET = 0.5, 2e6


@register_record("targets")
@dataclass(frozen=True, eq=False)
class NodeScorer:
    """Scores the nodes of one side of a walk, by relevance times `weights`.

    A *hub* has so large a weight that its score depends on the whole graph. Storing
    the hubs' relevance lets forward push rank the other nodes from a small subgraph.
    """

    walk: Walk
    side: int
    weights: Array  # float64 (n_nodes,)
    hubs: Array  # int64 (n_hubs,)
    hub_relevance: Array  # (n_nodes, n_hubs), in the dtype of the links
    weight_scale: float  # the largest weight of a node that is not a hub
    push_arrays: Array  # (2, n_nodes): `scaled_weights`, `sqrt_degrees` of `TopKSearch`

    @classmethod
    def from_weights(
        cls,
        walk: Walk,
        side: int,
        weights: Array,
        max_hubs: int = _MAX_HUBS,
        **task_options: Any,
    ) -> Self:
        """Select the hubs and compute their relevance."""
        sqrt_degrees, dtype = walk.compute_sqrt_degrees(side), walk.links[side].dtype
        hubs = np.zeros(0, np.intp)
        if max_hubs and walk.tol and _uses_push(walk):
            capacity = get_working_memory_bytes() // (8 * len(weights)) // 32 * 32
            ranking = np.argsort(-weights * sqrt_degrees, kind="stable")
            hubs = np.sort(ranking[: min(max_hubs, capacity)])
        hub_relevance = np.empty((len(weights), len(hubs)), dtype)
        blocks = split_rows(len(hubs), choose_block_size(walk))
        tasks = [hubs[block] for block in blocks]
        results = map_tasks(
            compute_node_relevance,
            tasks,
            walk,
            side,
            description="Hubs",
            **task_options,
        )
        for block, relevance in zip(blocks, results, strict=True):
            hub_relevance[:, block] = relevance.T

        scaled = weights.copy()
        scaled[hubs] = 0
        weight_scale = float(scaled.max()) or 1.0
        # A node stays a candidate even if its scaled weight would underflow.
        min_weight = np.finfo(dtype).tiny * 1e10
        scaled = np.where(scaled > 0, np.maximum(scaled / weight_scale, min_weight), 0)
        push_arrays = np.array([scaled, sqrt_degrees], dtype)
        return cls(walk, side, weights, hubs, hub_relevance, weight_scale, push_arrays)

    @property
    def block_size(self) -> int:
        return choose_block_size(self.walk)

    def score_queries(self, queries: sp.csr_array) -> Array:
        """Score every node for each row of restart weights."""
        relevance = compute_relevance(queries, self.walk, self.side)
        return self._convert_to_scores(relevance, queries)

    def score_sets(self, sets: sp.csr_array) -> Array:
        """Score every node for each set of query nodes."""
        relevance = compute_set_relevance(sets, self.walk, self.side)
        return self._convert_to_scores(relevance, sets)

    def rank_queries(
        self, queries: sp.csr_array, allowed: Array, scores: Array, nodes: Array
    ) -> None:
        """Write each query's top allowed nodes to `scores` and `nodes`."""
        pending = np.ones(len(nodes), bool)
        if _uses_push(self.walk):
            pending = self._rank_by_push(queries, allowed, scores, nodes)
        self._rank_rows(self.score_queries, pending, queries, allowed, scores, nodes)

    def rank_sets(
        self, sets: sp.csr_array, allowed: Array, scores: Array, nodes: Array
    ) -> None:
        """Write each set's top allowed nodes to `scores` and `nodes`."""
        is_single = np.diff(sets.indptr) <= 1
        self._rank_rows(self.score_sets, ~is_single, sets, allowed, scores, nodes)
        if len(rows := np.flatnonzero(is_single)):
            result = scores[rows], nodes[rows]
            self.rank_queries(sets[rows].astype(float), allowed[rows], *result)
            scores[rows], nodes[rows] = result

    def _rank_rows(
        self,
        score_rows: Callable[[sp.csr_array], Array],
        row_mask: Array,
        queries: sp.csr_array,
        allowed: Array,
        scores: Array,
        nodes: Array,
    ) -> None:
        """Rank the queries in `row_mask` from the scores of all nodes."""
        if len(rows := np.flatnonzero(row_mask)):
            result = scores[rows], nodes[rows]
            block = score_rows(queries if row_mask.all() else queries[rows])
            select_top_k(block, allowed[rows], 0.0, *result)
            scores[rows], nodes[rows] = result

    def _rank_by_push(
        self, queries: sp.csr_array, allowed: Array, scores: Array, nodes: Array
    ) -> Array:
        """Rank by forward push, and return the mask of the queries where it failed."""
        walk, n_nodes, links = self.walk, len(self.weights), self.walk.links[0]
        state = PushState.from_walk(walk, self.side)
        padded = np.zeros((2, len(state.query_side.scales)), links.dtype)
        padded[:, :n_nodes] = self.push_arrays
        max_links = max(_PUSH_BUDGET_FRACTION * links.nnz, _MIN_PUSH_BUDGET)
        search = TopKSearch(
            weights=self.weights,
            scaled_weights=padded[0],
            sqrt_degrees=padded[1],
            weight_scale=self.weight_scale,
            hubs=self.hubs,
            hub_relevance=self.hub_relevance,
            hub_scores=np.empty(len(self.hubs)),
            components=walk.components[self.side],
            is_reachable=np.zeros(walk.n_components, bool),
            rtol=_BOUND_PER_TOL * walk.tol or _EXACT_BOUND,
            budget=max_links + 8 * sum(links.shape),
        )
        failed = np.zeros(len(nodes), bool)
        for row in range(len(nodes)):
            raise_if_cancelled()
            entries = slice(queries.indptr[row], queries.indptr[row + 1])
            query = queries.indices[entries], queries.data[entries], allowed[row]
            failed[row] = not search_top_k(
                state, search, *query, scores[row], nodes[row]
            )
        scores[failed], nodes[failed] = 0, n_nodes
        return failed

    def _convert_to_scores(self, relevance: Array, queries: sp.csr_array) -> Array:
        """Return the C-ordered float64 scores of a block of relevance."""
        scores, components = np.empty(relevance.shape), self.walk.components[self.side]
        is_reachable = np.zeros((len(scores), self.walk.n_components), bool)
        is_reachable[expand_row_indices(queries), components[queries.indices]] = True
        if relevance.flags.c_contiguous:
            layout = relevance.ravel(), (relevance.shape[1], 1)
        else:
            layout = relevance.T.ravel(), (1, len(relevance))
        fill_tangent_scores(*layout, self.weights, components, is_reachable, scores)
        return scores


def _uses_push(walk: Walk) -> bool:
    return walk.inverse is None and max(walk.links[0].shape) > MAX_SMALL_SIDE

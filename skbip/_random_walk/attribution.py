"""The query node that contributes most to the relevance of each listed node."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from skbip._kernels import encode_one_hot
from skbip._random_walk.graph import COLUMNS, Walk
from skbip._random_walk.scorer import NodeScorer
from skbip._runtime import Array, map_tasks, raise_if_cancelled, split_rows

_QUERIES_PER_TASK = 64


def find_top_sources(
    queries: sp.csr_array, nodes: Array, walk: Walk, **task_options: Any
) -> Array:
    """Return argmax over s of queries[row, s] * R[s, nodes[row, j]], or -1.

    `nodes` has the shape (n_queries, k), with -1 for an empty entry. R is symmetric, so
    this is a top-1 search from the listed node, with the query as the node weights.
    """
    blocks = split_rows(len(nodes), _QUERIES_PER_TASK)
    results = map_tasks(_attribute_rows, blocks, queries, nodes, walk, **task_options)
    return np.vstack([nodes[:0], *results])


def _attribute_rows(
    rows: slice, queries: sp.csr_array, nodes: Array, walk: Walk
) -> Array:
    n_nodes, sources = queries.shape[1], np.full_like(nodes[rows], -1)
    for row, row_sources in enumerate(sources, rows.start):
        raise_if_cancelled()
        entries = slice(queries.indptr[row], queries.indptr[row + 1])
        weights = np.zeros(n_nodes)
        weights[queries.indices[entries]] = queries.data[entries]
        scorer = NodeScorer.from_weights(walk, COLUMNS, weights, max_hubs=0)
        ranks = np.flatnonzero(nodes[row] >= 0)
        for block in split_rows(len(ranks), scorer.block_size):
            listed = nodes[row, ranks[block]]
            allowed = np.ones((len(listed), n_nodes), bool)
            scores, top = np.zeros((len(listed), 1)), np.full((len(listed), 1), n_nodes)
            scorer.rank_queries(encode_one_hot(listed, n_nodes), allowed, scores, top)
            row_sources[ranks[block]] = np.where(top == n_nodes, -1, top)[:, 0]
    return sources

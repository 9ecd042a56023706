"""The bridging score: one over the mean relevance among a node's neighbours."""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from skbip._random_walk.bridging.exact import sum_pairs_by_inverse, sum_pairs_by_solves
from skbip._random_walk.bridging.hutchinson import estimate_pair_sums
from skbip._random_walk.graph import COLUMNS, ROWS, Walk
from skbip._random_walk.solver_selection import make_walk
from skbip._runtime import Array

# Above this many nodes x links, an estimate is much faster than using an inverse.
_MAX_INVERSE_COST = 1e11


def compute_bridging(
    walk: Walk,
    side: int,
    seed: int,
    max_inverse_cost: float = _MAX_INVERSE_COST,
    **task_options: Any,
) -> tuple[Array, Array]:
    """Return the bridging scores of `side`, and their relative standard errors."""
    task_options["description"] = "Bridging"
    links = walk.links[side]
    degrees = np.diff(links.indptr).astype(np.float64)
    n_pairs, errors = degrees * (degrees - 1), np.zeros(len(degrees))
    if not n_pairs.any():
        return np.zeros(len(degrees)), errors

    is_costly = min(links.shape) * links.nnz > max_inverse_cost
    if walk.tol and (walk.inverse is None or is_costly):
        walk = replace(walk, inverse=None)
        sums, errors = estimate_pair_sums(walk, side, seed, **task_options)
    elif walk.inverse is None:
        sums = sum_pairs_by_solves(walk, side, **task_options)
    else:
        sums = sum_pairs_by_inverse(walk, side, walk.inverse, **task_options)
    is_defined = (n_pairs > 0) & (sums > 1e-300)
    reciprocals = np.divide(1, sums, np.zeros(len(sums)), where=is_defined)
    return n_pairs * reciprocals / (1 - walk.damping), errors * reciprocals


def compute_bipartite_bridging(
    graph: sp.csr_array,
    is_row: Array,
    damping: float,
    tol: float,
    seed: int,
    **task_options: Any,
) -> tuple[Array, Array]:
    """Run `compute_bridging` on the biadjacency block of `graph`, which is faster."""
    rows, columns = np.flatnonzero(is_row), np.flatnonzero(~is_row)
    weights = graph[rows][:, columns].sorted_indices()
    walk = make_walk(
        weights, bipartite=True, damping=damping, tol=tol, n_queries=0, **task_options
    )
    result = np.empty((2, len(is_row)))
    for side, nodes in (ROWS, rows), (COLUMNS, columns):
        result[:, nodes] = compute_bridging(walk, side, seed, **task_options)
    return result[0], result[1]

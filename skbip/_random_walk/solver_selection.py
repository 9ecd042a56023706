"""The choice of precision, and of the dense or the iterative solver, by their cost."""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from skbip._random_walk.chebyshev import count_iterations
from skbip._random_walk.dense_inverse import compute_inverse
from skbip._random_walk.graph import ROWS, Walk
from skbip._runtime import get_available_bytes, get_working_memory_bytes

#: Inverting a matrix of this order takes about half a second.
MAX_SMALL_SIDE = 2000
# Exact bridging scores cost (nodes of the smaller side) x (links + nodes). They take
# about as long as that inversion at these values, with and without an inverse.
_MAX_EXACT_COST_DENSE, _MAX_EXACT_COST_ITERATIVE = 1e9, 1e7
# The rounding error of float32 is about 1e-6 / (1 - damping). `tol` must far exceed it.
_MIN_FLOAT32_TOL = 1e-3
# The measured costs of a multiply-add, in operations of a dense matrix product.
_DENSE_ROW_COST, _ITERATION_COST = 15, 16


def make_walk(
    weights: sp.csr_array,
    *,
    bipartite: bool,
    damping: float,
    tol: float,
    n_queries: int,
    **task_options: Any,
) -> Walk:
    """Prepare walks on a biadjacency matrix, or on a symmetric one without loops.

    `n_queries` is the expected number of queries on the columns. `tol` is replaced by
    0 where the exact solution is cheap. The walk shares the indices of `weights`.
    """
    n_nodes = min(weights.shape)
    is_dense = n_nodes <= MAX_SMALL_SIDE and _fits_working_memory(n_nodes, np.float64)
    max_cost = _MAX_EXACT_COST_DENSE if is_dense else _MAX_EXACT_COST_ITERATIVE
    if n_nodes * (weights.nnz + sum(weights.shape)) <= max_cost:
        tol = 0.0
    dtype = np.float32 if tol * (1 - damping) >= _MIN_FLOAT32_TOL else np.float64
    walk = Walk.from_weights(weights, bipartite, float(damping), float(tol), dtype)
    if _should_invert(walk, n_queries):
        return replace(walk, inverse=compute_inverse(walk, **task_options))
    return walk


def _fits_working_memory(n_nodes: int, dtype: Any) -> bool:
    return n_nodes**2 * np.dtype(dtype).itemsize <= get_working_memory_bytes()


def _should_invert(walk: Walk, n_queries: int) -> bool:
    """Return whether the inverse fits in memory and answers `n_queries` faster."""
    links = walk.links[walk.inverse_side]
    n_nodes = links.shape[0]
    if not _fits_working_memory(n_nodes, links.dtype):
        return False
    if n_nodes <= MAX_SMALL_SIDE:
        return True
    n_products = count_iterations(walk, walk.relevance_rtol**2) * (1 + walk.bipartite)
    iterative_cost = _ITERATION_COST * n_products * n_queries * links.nnz
    dense_cost = 2 * n_nodes**3 + _DENSE_ROW_COST * n_nodes * links.nnz
    if walk.inverse_side == ROWS:  # one link away, a query is nearly dense
        dense_cost += _DENSE_ROW_COST * n_queries * (n_nodes**2 / 2 + links.nnz)
    peak_bytes = 2 * n_nodes**2 * links.dtype.itemsize
    return dense_cost < iterative_cost and peak_bytes < get_available_bytes()

"""Relevance: R = (1 - c) (I - c A)^-1 (Equation 3), and its OR rule (Equation 5)."""

import numpy as np
import scipy.sparse as sp

from skbip._kernels import (
    encode_one_hot,
    expand_row_indices,
    multiply_dense,
    replace_data,
)
from skbip._random_walk.chebyshev import solve_entrywise
from skbip._random_walk.graph import COLUMNS, Walk
from skbip._runtime import Array, compute_block_size, split_rows

# Wider blocks exceed the CPU cache, and narrower ones read the links more often.
_ITERATIVE_BLOCK_SIZE, _DENSE_BLOCK_SIZE = 32, 256
_N_TEMPORARY_BLOCKS = 7
# A float32 solver rescales a query whose largest weight is beyond 2 ** +-40.
_MAX_FLOAT32_EXPONENT = 40


def compute_relevance(queries: sp.csr_array, walk: Walk, side: int) -> Array:
    """Return `queries @ R` among the nodes of `side`, in C or Fortran order."""
    links = walk.links[side]
    if links.dtype == np.float32:
        counts = np.diff(queries.indptr)
        row_maxima = np.maximum.reduceat(
            np.append(queries.data, 0), queries.indptr[:-1]
        )
        exponents = np.frexp(row_maxima)[1] * (counts > 0)
        if np.abs(exponents).max() > _MAX_FLOAT32_EXPONENT:
            weights = np.ldexp(queries.data, -exponents.repeat(counts))
            relevance = compute_relevance(replace_data(queries, weights), walk, side)
            return np.ldexp(relevance.astype(float), exponents[:, None])
    queries = queries.astype(links.dtype) * links.dtype.type(1 - walk.damping)
    if walk.inverse is None:
        return solve_entrywise(walk, side, queries).T
    if side == walk.inverse_side:
        return multiply_dense(queries, walk.inverse)
    # The Woodbury identity: (I - z B B')^-1 = I + z B (I - z B'B)^-1 B'
    other_side = multiply_dense(queries @ links * walk.decay, walk.inverse)
    indirect = multiply_dense(links, np.ascontiguousarray(other_side.T))
    return queries.toarray() + indirect.T


def compute_node_relevance(nodes: Array, walk: Walk, side: int) -> Array:
    """Return the rows `nodes` of R, among the nodes of `side`."""
    return compute_relevance(encode_one_hot(nodes, len(walk.scales[side])), walk, side)


def compute_set_relevance(sets: sp.csr_array, walk: Walk, side: int) -> Array:
    """Return 1 - prod(1 - R[q]) over the nodes q of each row of `sets`."""
    merged, set_indices = np.zeros(sets.shape), expand_row_indices(sets)
    for block in split_rows(sets.nnz, choose_block_size(walk)):
        rows = compute_node_relevance(sets.indices[block], walk, side)
        for index, row in zip(set_indices[block], rows, strict=True):
            merged[index] += row * (1 - merged[index])
    return merged


def choose_block_size(walk: Walk) -> int:
    """Return the number of queries to solve together."""
    links = walk.links[0]
    row_bytes = _N_TEMPORARY_BLOCKS * max(links.shape) * links.dtype.itemsize
    is_lookup = walk.inverse is not None and walk.inverse_side == COLUMNS
    max_size = _DENSE_BLOCK_SIZE if is_lookup else _ITERATIVE_BLOCK_SIZE
    return compute_block_size(row_bytes, max_size)

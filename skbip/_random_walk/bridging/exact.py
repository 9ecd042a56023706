"""Exact pair sums, without forming the pairs.

Each neighbour is paired with the preceding ones. Summing the whole square and
subtracting its diagonal would cancel every digit when the weights differ widely.
"""

import math
from typing import Any

import numpy as np
import scipy.sparse as sp

from skbip._kernels import (
    TASK_COST,
    CsrArrays,
    compute_product_cost,
    encode_one_hot,
    minimum,
    multiply_dense,
    prefetch,
    split_by_cost,
    to_dense_columns,
    unpack_csr,
)
from skbip._random_walk.chebyshev import solve_normwise
from skbip._random_walk.graph import Walk
from skbip._random_walk.relevance import choose_block_size
from skbip._runtime import (
    Array,
    compute_block_size,
    kernel,
    map_tasks,
    raise_if_cancelled,
    split_rows,
)

_MAX_TILE_WIDTH = 512
# The relative error of a pair sum from iterative solves.
_EXACT_RTOL = 1e-8


def sum_pairs_by_inverse(
    walk: Walk, side: int, inverse: Array, **task_options: Any
) -> Array:
    """Return the pair sums of `side` from the dense inverse of `walk`."""
    links, transposed = walk.links[side], walk.links[1 - side]
    shared = links, transposed, inverse
    if not walk.bipartite or side != walk.inverse_side:
        blocks = split_by_cost(compute_product_cost(transposed, links))
        return np.asarray(sum(map_tasks(_sum_rows, blocks, *shared, **task_options)))
    # Off its diagonal, the other side's inverse is z B' inverse B. Tiles have equal
    # widths to balance the threads, in multiples of the kernel's 16 columns.
    n_tiles = math.ceil(len(inverse) / _MAX_TILE_WIDTH)
    max_width = 16 * math.ceil(len(inverse) / n_tiles / 16)
    width = compute_block_size(4 * links.shape[1] * inverse.itemsize, max_width)
    tiles = split_rows(len(inverse), width)
    parts = map_tasks(_sum_tile, tiles, *shared, **task_options)
    return walk.decay * np.asarray(sum(parts))


def sum_pairs_by_solves(walk: Walk, side: int, **task_options: Any) -> Array:
    """Return the pair sums by one solve for each node of the smaller side."""
    links = walk.links[side]
    blocks = split_rows(min(links.shape), choose_block_size(walk))
    # The path through a node is a lower bound on the relevance among its neighbours.
    min_relevance = max(float(links.data.min()) * walk.damping, 1e-140) ** 2
    shared = walk.to_float64(), side, _EXACT_RTOL * min_relevance
    return np.asarray(sum(map_tasks(_sum_solves, blocks, *shared, **task_options)))


def sum_pair_products(links: sp.csr_array, Y: Array, Z: Array) -> Array:
    """Return the moments of `_add_pair_products` for all rows of `links`."""
    moments, scratch = np.zeros((2, links.shape[0])), np.empty((3, Y.shape[1]), Y.dtype)
    for rows in split_by_cost(links.indptr, TASK_COST / 5):
        raise_if_cancelled()
        bounds = rows.start, rows.stop
        _add_pair_products(unpack_csr(links), *bounds, Y, Z, scratch, moments)
    return moments


def _sum_solves(columns: slice, walk: Walk, side: int, rtol: float) -> Array:
    links = walk.links[side]
    if walk.bipartite and links.shape[0] < links.shape[1]:
        # Off its diagonal, (I - z B'B)^-1 equals z (I - z B'B)^-1 B'B.
        sources, factor = links[columns], walk.decay
    else:
        nodes = np.arange(columns.start, columns.stop)
        sources, factor = encode_one_hot(nodes, links.shape[1]), 1.0
    Z = to_dense_columns(sources)
    Y = solve_normwise(walk, 1 - side, Z, rtol)
    return factor * sum_pair_products(links, Y, Z)[0]


def _sum_rows(
    rows: slice, links: sp.csr_array, transposed: sp.csr_array, inverse: Array
) -> Array:
    sums = np.zeros(links.shape[0])
    graph = unpack_csr(links), unpack_csr(transposed)
    _add_inverse_entries(*graph, rows.start, inverse[rows], sums)
    return sums


def _sum_tile(
    tile: slice, links: sp.csr_array, transposed: sp.csr_array, inverse: Array
) -> Array:
    Y = multiply_dense(transposed, np.ascontiguousarray(inverse[:, tile]))
    Z = unpack_csr(links[tile].T.tocsr())
    prefix, sums = np.empty_like(Y[0]), np.empty(links.shape[0])
    for rows in split_by_cost(links.indptr, 10 * TASK_COST / len(prefix)):
        raise_if_cancelled()
        _sum_sparse_products(unpack_csr(links), rows.start, Y, Z, prefix, sums[rows])
    return sums


@kernel
def _add_inverse_entries(
    links: CsrArrays, transposed: CsrArrays, start: int, rows: Array, out: Array
) -> None:
    """Add 2 inverse[u, v] to each node with the neighbours v < u, for u in `rows`.

    links, transposed : CSR (n_nodes, n_neighbors) with sorted rows, and its transpose
    rows : float (n_rows, n_neighbors), the rows of the inverse from `start` on
    out : float64 (n_nodes,)
    """
    (indptr, neighbors, _), (node_indptr, nodes, _) = links, transposed
    for u in range(start, start + len(rows)):
        row = rows[u - start]
        for p in range(node_indptr[u], node_indptr[u + 1]):
            node, total = np.int64(nodes[p]), 0.0
            for q in range(np.uint64(indptr[node]), np.uint64(indptr[node + 1])):
                if np.int64(neighbors[q]) >= u:
                    break
                total += row[neighbors[q]]
            out[node] += 2 * total


@kernel(fastmath={"reassoc", "contract"})
def _sum_sparse_products(
    links: CsrArrays, start: int, Y: Array, Z: CsrArrays, prefix: Array, out: Array
) -> None:
    """Sum 2 Y[v] . Z[u] over the neighbours v < u of each node from `start` on.

    links : CSR (n_nodes, n_neighbors)
    Y, Z : dense and CSR float (n_neighbors, width)
    prefix : float (width,), workspace
    out : float64 (n_rows,)
    """
    (indptr, neighbors, _), (z_indptr, z_indices, z_data) = links, Z
    width = len(prefix)
    for node in range(start, start + len(out)):
        for t in range(width):
            prefix[t] = 0
        total = 0.0
        for p in range(indptr[node], indptr[node + 1]):
            upcoming = np.int64(neighbors[minimum(p + 2, len(neighbors) - 1)]) * width
            for t in range(0, width, 16):
                prefetch(Y, upcoming + t)
            u, product = np.int64(neighbors[p]), np.float32(0)
            for q in range(np.uint64(z_indptr[u]), np.uint64(z_indptr[u + 1])):
                product += z_data[q] * prefix[z_indices[q]]
            total += float(product)
            for t in range(width):
                prefix[t] += Y[u, t]
        out[node - start] = 2 * total


@kernel(allocates=False)
def _add_pair_products(
    links: CsrArrays, start: int, stop: int, Y: Array, Z: Array, sums: Array, out: Array
) -> None:
    """Sum Y[u, t] Z[v, t] over the neighbours u != v of the nodes `start:stop`.

    links : CSR (n_nodes, n_neighbors)
    Y, Z : float (n_neighbors, width)
    sums : float (3, width), workspace for the prefix sums of Y and Z, and the result
    out : float64 (2, n_nodes), to which the sum and sum of squares over t are added
    """
    (indptr, neighbors, _), width = links, Y.shape[1]
    for node in range(start, stop):
        for t in range(width):
            sums[0, t] = sums[1, t] = sums[2, t] = 0
        for p in range(indptr[node], indptr[node + 1]):
            upcoming = np.int64(neighbors[minimum(p + 12, len(neighbors) - 1)]) * width
            for t in range(0, width, 16):
                prefetch(Y, upcoming + t)
                prefetch(Z, upcoming + t)
            u = neighbors[p]
            for t in range(width):
                sums[2, t] += Y[u, t] * sums[1, t] + Z[u, t] * sums[0, t]
                sums[0, t] += Y[u, t]
                sums[1, t] += Z[u, t]
        for t in range(width):
            out[0, node] += sums[2, t]
            out[1, node] += np.float64(sums[2, t]) ** 2

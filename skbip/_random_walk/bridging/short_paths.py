"""The exact part of the pair sums: paths of one or two links between neighbours.

Such a path forms a triangle or a 4-cycle with the node. Each cycle is enumerated from
its node x of highest degree, along wedges x - a - y of lower nodes (Chiba and
Nishizeki, 1985), so a link costs the smaller degree of its nodes. Two wedges with the
same *ends* x and y and different *centers* a form a 4-cycle.
"""

from typing import Any, NamedTuple

import numpy as np

from skbip._kernels import (
    CsrArrays,
    allocate_aligned_zeros,
    compute_offsets,
    replace_data,
    search_row,
    split_by_cost,
    transpose_csr,
    unpack_csr,
)
from skbip._random_walk.graph import Walk
from skbip._runtime import Array, kernel, map_tasks, subkernel

# The fields of an end y, which share a cache line: its result, the last x that reached
# it, and the sums of the links x - a and a - y over the wedges from that x.
_RESULT, _LAST_X, _SUM_XA, _SUM_AY = range(4)
_LINK_COST = 40  # a cache miss, in wedges


class _Wedges(NamedTuple):
    """The wedges whose ends are on one side. An end is indexed by its degree's rank."""

    nodes: Array  # int64 (n_ends,): the node of each rank
    end_keys: Array  # int64 (n_ends,): keys that order the nodes of both sides
    center_keys: Array  # int64 (n_centers,)
    to_centers: CsrArrays  # (node, center)
    to_ends: CsrArrays  # (center, rank), with sorted rows
    edge_weight: float  # of a path of one link: c, or 0 in a bipartite graph
    wedge_weight: float  # of a path of two links: c ** 2


def sum_short_paths(walk: Walk, side: int, **task_options: Any) -> Array:
    """Sum (c A + c^2 A^2)[u, v] over the neighbours u != v of each node of `side`."""
    wedges, tasks = _index_wedges(walk, side)
    sums = np.empty(len(wedges.nodes))
    sums[wedges.nodes] = sum(map_tasks(_sum_at_ends, tasks, wedges, **task_options))
    if walk.bipartite:
        del wedges
        wedges, tasks = _index_wedges(walk, 1 - side)
    return sums + sum(map_tasks(_sum_at_centers, tasks, wedges, **task_options))


def _index_wedges(walk: Walk, side: int) -> tuple[_Wedges, list[slice]]:
    """Return the wedges with ends on `side`, and ranges of ranks of equal cost."""
    degrees = [np.diff(links.indptr).astype(np.int64) for links in walk.links]
    if walk.bipartite:
        keys = [2 * degrees[0], 2 * degrees[1] + 1]
    else:
        keys = [degrees[0] * len(degrees[0]) + np.arange(len(degrees[0]))] * 2
    links, nodes = walk.links[side], np.argsort(keys[side], kind="stable")
    ranked = links[nodes]
    wedges = _Wedges(
        nodes=nodes,
        end_keys=keys[side][nodes],
        center_keys=keys[1 - side],
        to_centers=unpack_csr(links),
        to_ends=unpack_csr(transpose_csr(ranked)),
        edge_weight=0.0 if walk.bipartite else walk.damping,
        wedge_weight=walk.damping**2,
    )
    end_degrees = degrees[side][nodes]
    n_wedges = degrees[1 - side].astype(np.float32)[ranked.indices]
    n_wedges[n_wedges > end_degrees.astype(np.float32).repeat(end_degrees)] = 0
    costs = replace_data(ranked, n_wedges).sum(axis=1) + _LINK_COST * end_degrees
    return wedges, split_by_cost(compute_offsets(costs, np.float64))


def _sum_at_ends(ranks: slice, wedges: _Wedges) -> Array:
    fields = allocate_aligned_zeros(4 * len(wedges.nodes), np.float64).reshape(-1, 4)
    _add_to_ends(wedges, ranks.start, ranks.stop, fields)
    return fields[:, _RESULT].copy()


def _sum_at_centers(ranks: slice, wedges: _Wedges) -> Array:
    sums = np.zeros(len(wedges.center_keys))
    _add_to_centers(wedges, ranks.start, ranks.stop, sums)
    return sums


@subkernel(inline="always")
def _find_lower_ends(to_ends: CsrArrays, center: int, x: int) -> range:
    """Return the offsets in `to_ends` of the neighbours of `center` ranked below x."""
    start, stop = to_ends[0][center], search_row(to_ends, center, x)
    return range(np.uint64(start), np.uint64(stop))


@kernel
def _add_to_ends(wedges: _Wedges, start: int, stop: int, fields: Array) -> None:
    """Add to each end of a cycle the path between its centers through the other end.

    start, stop : the range of ranks x
    fields : float64 (n_ends, 4), zero on entry
    """
    nodes, end_keys, center_keys, to_centers, to_ends, edge_weight, wedge_weight = (
        wedges
    )
    (indptr, centers, xa_links), (_, ends, ay_links) = to_centers, to_ends
    for x in range(start, stop):
        path_sum, prefix, stamp = 0.0, 0.0, float(x)
        for p in range(indptr[nodes[x]], indptr[nodes[x] + 1]):
            a, xa = np.int64(centers[p]), np.float64(xa_links[p])
            path_sum += prefix * xa  # the paths through x itself
            prefix += xa
            if center_keys[a] < end_keys[x]:
                weighted_xa = 2 * wedge_weight * xa
                for q in _find_lower_ends(to_ends, a, x):
                    y, ay = ends[q], np.float64(ay_links[q])
                    if fields[y, _LAST_X] != stamp:
                        fields[y, _LAST_X] = stamp
                        fields[y, _SUM_XA], fields[y, _SUM_AY] = xa, ay
                        continue
                    path_sum += fields[y, _SUM_AY] * ay
                    fields[y, _RESULT] += fields[y, _SUM_XA] * weighted_xa
                    fields[y, _SUM_XA] += xa
                    fields[y, _SUM_AY] += ay
        fields[x, _RESULT] += 2 * wedge_weight * path_sum
        if edge_weight:
            for q in _find_lower_ends(to_ends, nodes[x], x):
                if fields[ends[q], _LAST_X] == stamp:
                    fields[x, _RESULT] += edge_weight * fields[ends[q], _SUM_AY]


@kernel
def _add_to_centers(wedges: _Wedges, start: int, stop: int, out: Array) -> None:
    """Add to the center of each wedge the other short paths between its ends.

    start, stop : the range of ranks x
    out : float64 (n_centers,)
    """
    nodes, end_keys, center_keys, to_centers, to_ends, edge_weight, wedge_weight = (
        wedges
    )
    (indptr, centers, xa_links), (_, ends, ay_links) = to_centers, to_ends
    path_sums, lower_links = np.zeros(len(nodes)), np.empty(len(center_keys), np.int64)
    for x in range(start, stop):
        n_lower = 0
        for p in range(indptr[nodes[x]], indptr[nodes[x] + 1]):
            if center_keys[centers[p]] < end_keys[x]:
                lower_links[n_lower] = p
                n_lower += 1
        if edge_weight:
            for q in _find_lower_ends(to_ends, nodes[x], x):
                path_sums[ends[q]] = edge_weight * ay_links[q]
        for p in lower_links[:n_lower]:
            weighted_xa = wedge_weight * xa_links[p]
            for q in _find_lower_ends(to_ends, np.int64(centers[p]), x):
                path_sums[ends[q]] += weighted_xa * ay_links[q]
        for p in lower_links[:n_lower]:
            # The wedge is itself a term of its center's sum, so cancellation is benign.
            weighted_xa, total = wedge_weight * xa_links[p], 0.0
            for q in _find_lower_ends(to_ends, np.int64(centers[p]), x):
                total += path_sums[ends[q]] - weighted_xa * ay_links[q]
            out[centers[p]] += 2 * total
        for p in lower_links[:n_lower]:
            for q in _find_lower_ends(to_ends, np.int64(centers[p]), x):
                path_sums[ends[q]] = 0
        if edge_weight:
            for q in _find_lower_ends(to_ends, nodes[x], x):
                path_sums[ends[q]] = 0

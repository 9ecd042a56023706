"""Node positions for a signed graph."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components, shortest_path

from skbip._kernels import expand_row_indices
from skbip._runtime import Array

# Target lengths of edges, where an edge within a community has length 1.
_BETWEEN_COMMUNITY_LENGTH, _NEGATIVE_LENGTH = 4.0, 6.0
# Edges to a smaller community are shorter, or most of the figure would be empty.
_LARGE_COMMUNITY_SIZE = 20
# In a component with more edges, nodes cannot all keep `_CLEARANCE` from the edges.
_MAX_EDGES_FOR_CLEARANCE = 300
_CLEARANCE, _MAX_CLEARANCE_ITERATIONS = 0.2, 200


def compute_layout(graph: sp.csr_array, seed: int) -> Array:
    """Lay out each connected component in a square, and pack the squares in rows."""
    n_nodes = graph.shape[0]
    positions, width = np.zeros((n_nodes, 2)), 1.45 * np.sqrt(n_nodes)
    if not n_nodes:
        return positions
    n_components, labels = connected_components(graph, directed=False)
    components = [np.flatnonzero(labels == i) for i in range(n_components)]
    components.sort(key=len, reverse=True)
    if len(components[0]) > 0.8 * n_nodes:  # the others go in one row below it
        width = np.sqrt(len(components[0]))
    x = y = row_height = 0.0
    for nodes in components:
        subgraph, side = graph[nodes][:, nodes], np.sqrt(len(nodes))
        points = _compute_component_layout(subgraph, seed)
        points -= (points.max(axis=0) + points.min(axis=0)) / 2
        points *= (side - 0.8) / np.maximum(np.ptp(points, axis=0), 0.5)
        if subgraph.nnz <= 2 * _MAX_EDGES_FOR_CLEARANCE:
            points = _separate_nodes_from_edges(points, sp.triu(subgraph, format="coo"))
        if x + side > width:
            x, y, row_height = 0.0, y - row_height, 0.0
        positions[nodes] = points + np.array([x + side / 2, y - side / 2])
        x, row_height = x + side, max(row_height, side)
    return positions


def detect_communities(graph: sp.csr_array, seed: int) -> Array:
    """Return each node's Louvain community by positive edges, with 0 the largest."""
    import networkx as nx

    positive_graph = nx.from_scipy_sparse_array(graph.multiply(graph > 0))
    labels = np.arange(graph.shape[0])
    if positive_graph.size():
        communities = nx.community.louvain_communities(positive_graph, seed=seed)
        for label, nodes in enumerate(sorted(communities, key=len, reverse=True)):
            labels[list(nodes)] = label
    return labels


def _compute_component_layout(graph: sp.csr_array, seed: int) -> Array:
    """Run Kamada-Kawai on shortest-path distances, in which negative edges are long."""
    import networkx as nx

    communities = detect_communities(graph, seed)
    sources, targets = (
        communities[expand_row_indices(graph)],
        communities[graph.indices],
    )
    sizes = np.bincount(communities).clip(max=_LARGE_COMMUNITY_SIZE)
    size_ratios = np.minimum(sizes[sources], sizes[targets]) / _LARGE_COMMUNITY_SIZE
    lengths = graph.copy()
    lengths.data = np.select(
        [graph.data < 0, sources == targets],
        [_NEGATIVE_LENGTH, 1.0],
        1 + (_BETWEEN_COMMUNITY_LENGTH - 1) * size_ratios,
    )
    # Use negative edges only between nodes that no positive path connects.
    distances = shortest_path(lengths.multiply(graph > 0))
    distances = np.where(np.isfinite(distances), distances, shortest_path(lengths))
    network: Any = nx.from_scipy_sparse_array(graph > 0 if graph.max() > 0 else graph)
    initial_layout = nx.spring_layout(network, weight=None, seed=seed)
    distance_map = {node: dict(enumerate(row)) for node, row in enumerate(distances)}
    layout = nx.kamada_kawai_layout(network, distance_map, initial_layout, weight=None)
    return np.array([layout[node] for node in range(len(distances))])


def _separate_nodes_from_edges(points: Array, edges: sp.coo_array) -> Array:
    """Move nodes away from non-incident edges, which would otherwise look incident."""
    nodes = np.arange(len(points))[:, None]
    is_not_incident = (nodes != edges.row) & (nodes != edges.col)
    for _ in range(_MAX_CLEARANCE_ITERATIONS):
        starts, vectors = points[edges.row], points[edges.col] - points[edges.row]
        lengths = np.maximum(np.hypot(*vectors.T), 1e-9)
        normals = vectors[:, ::-1] * (1, -1) / lengths[:, None]
        # Of shape (n_nodes, n_edges): each node's projection on the edge, from 0 to 1
        # between its ends, and its signed distance from the edge.
        offsets = points[:, None] - starts
        fractions = (offsets * vectors).sum(axis=2) / lengths / lengths
        distances = (offsets * normals).sum(axis=2)
        is_close = is_not_incident & (np.abs(distances) < _CLEARANCE)
        is_close &= (fractions > 0) & (fractions < 1)
        if not is_close.any():
            break
        forces = is_close * (np.copysign(1.2 * _CLEARANCE, distances) - distances) / 4
        steps = forces @ normals
        for ends, weights in (edges.row, 1 - fractions), (edges.col, fractions):
            np.subtract.at(
                steps, ends, (forces * weights).sum(axis=0)[:, None] * normals
            )
        points = points + steps.clip(-_CLEARANCE / 4, _CLEARANCE / 4)
    return points

"""The edges and the calibration of items that have features and no events."""

import numpy as np
import scipy.sparse as sp
from sklearn.preprocessing import normalize

from skbip._kernels import downcast_indices, encode_one_hot, replace_data, transpose_csr
from skbip._regression import Gram, find_neighbors
from skbip._runtime import Array, map_tasks, split_rows
from skbip.recommenders._direct_constants import TUNED
from skbip.recommenders._direct_graph import select_strongest_edges

_ITEMS_PER_TASK = 512


def connect_cold_items(
    graph: sp.csr_array,
    gram: Gram,
    variances: Array,
    popularity: Array,
    n_jobs: int | None,
) -> sp.csr_array:
    """Return `graph`, with edges from each cold item's nearest items by features.

    A cold item points to those items, and inherits the mean of their incoming edges.
    """
    cold = np.flatnonzero(popularity == 0)
    nearest = find_neighbors(
        gram, cold, TUNED.n_cold_neighbors, n_jobs, by_cosine=False
    )
    if not nearest.nnz:
        return graph
    incoming = transpose_csr(graph)
    incoming.data *= popularity[incoming.indices] > 0
    means = normalize(nearest.power(2), "l1")
    tasks = [means[rows] for rows in split_rows(len(cold), _ITEMS_PER_TASK)]
    inherited = sp.vstack(
        list(map_tasks(_inherit_edges, tasks, incoming, n_jobs=n_jobs))
    )
    norms = [
        _compute_norms(edges.T, popularity).sum()
        for edges in (incoming[cold], inherited)
    ]
    inherited *= TUNED.inherited_weight * norms[0] / norms[1] if all(norms) else 1
    # These weights make the items' similarity proportional to their features' cosine.
    outgoing = nearest * np.sqrt(variances) * variances[cold, None] ** -1.5
    select_cold = encode_one_hot(cold, len(popularity))
    graph = (incoming.T + inherited.T @ select_cold + select_cold.T @ outgoing).tocsr()
    return downcast_indices(replace_data(graph, graph.data.astype(np.float32)))


def _inherit_edges(means: sp.csr_array, incoming: sp.csr_array) -> sp.csr_array:
    products = downcast_indices(means @ incoming)
    sources, weights = select_strongest_edges(products, TUNED.n_inherited_edges, 1)
    indptr = np.arange(len(sources) + 1) * sources.shape[1]
    return sp.csr_array((weights.ravel(), sources.ravel(), indptr), means.shape)


def calibrate_cold_items(
    graph: sp.csr_array, scales: Array, popularity: Array
) -> float:
    """Return the factor that gives the cold items the scores of typical items.

    Their weights are those of an item that nobody takes, but their demand is unknown.
    """
    norms = _compute_norms(graph, popularity) * scales
    cold, warm = (
        norms[(norms > 0) & mask] for mask in (popularity == 0, popularity > 0)
    )
    if not len(cold) or not len(warm):
        return 1.0
    return float(np.quantile(warm, TUNED.cold_item_quantile) / np.median(cold))


def _compute_norms(graph: sp.csr_array, popularity: Array) -> Array:
    """Return the norm of each target's weights, over all links of all users."""
    graph = graph.tocsr()
    return np.sqrt(popularity @ replace_data(graph, graph.data**2))

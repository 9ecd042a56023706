"""Refitting on disjoint samples, and the hub weights of the resulting lists."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

from skbip._kernels import push_to_heap, sort_heap
from skbip._runtime import Array, MatrixLike, kernel
from skbip.metrics import EMPTY_INDEX
from skbip.null_models import Mask, read_constrained_matrix


class ProjectorInput(NamedTuple):
    """A matrix, with the constraints that must be sliced along with its columns."""

    X: sp.csc_array
    strata: Array | None
    mask: Mask | None

    @classmethod
    def from_matrix(
        cls, X: MatrixLike, projector: Any, allowed: Any = None
    ) -> ProjectorInput:
        if allowed is None and getattr(projector, "has_forbidden_cells_", False):
            raise ValueError(
                "The projector was fitted with `allowed`, which a scorer is not given. "
                "Use stability_study(projector, X, allowed=...)."
            )
        if allowed is not None and not hasattr(projector, "fit"):
            raise ValueError("`allowed` needs a projector; a function cannot use it.")
        strata = getattr(projector, "strata", None)
        data = read_constrained_matrix(X, strata, allowed, dtype=np.float64)
        return cls(
            data.links.tocsc(), None if strata is None else data.strata, data.mask
        )

    def take_columns(self, columns: Array) -> ProjectorInput:
        strata = None if self.strata is None else self.strata[columns]
        mask = self.mask and self.mask.take(columns=columns)
        return ProjectorInput(self.X[:, columns], strata, mask)


def draw_disjoint_samples(
    size: int, n_samples: int, seed: int, axis_name: str
) -> list[Array]:
    """Split `range(size)` at random into samples of nearly equal size."""
    if size < n_samples:
        raise ValueError(
            f"{n_samples} samples need at least as many {axis_name}; got {size}."
        )
    shuffled = np.random.default_rng(seed).permutation(size)
    return [np.sort(sample) for sample in np.array_split(shuffled, n_samples)]


def clone_with_seed(estimator: Any, seed: int) -> Any:
    """Return an unfitted copy with a fixed `random_state`. A function is unchanged."""
    if not hasattr(estimator, "fit"):
        return estimator
    while isinstance(estimator, FrozenEstimator):
        estimator = estimator.estimator
    copy = clone(estimator)
    if copy.get_params().get("random_state", seed) is None:
        copy.set_params(random_state=seed)
    return copy


def rank_sample(
    columns: Array, projector: Any, data: ProjectorInput, k: int, n_edges: int | None
) -> tuple[Array, Array]:
    """Project some columns. Return each row's top `k`, and the top `n_edges` pairs."""
    sample = data.take_columns(columns)
    graph = _compute_graph(projector, sample)
    neighbors = np.full((graph.shape[0], min(k, graph.shape[0])), EMPTY_INDEX, np.int32)
    _select_neighbors(graph.indptr, graph.indices, graph.data, neighbors)
    if n_edges is None:
        return neighbors, np.zeros(0, np.int64)
    # The best pairs must not be limited by the length of the local lists.
    if hasattr(projector, "n_edges"):
        limit = min(n_edges, projector.n_edges or n_edges)
        options = {"n_neighbors": None, "n_edges": limit, "mode": "similarity"}
        graph = _compute_graph(clone(projector).set_params(**options), sample)
    elif (getattr(projector, "n_neighbors", None) or n_edges) < n_edges:
        graph = _compute_graph(clone(projector).set_params(n_neighbors=n_edges), sample)
    return neighbors, _select_pairs(graph, n_edges)


def _compute_graph(projector: Any, data: ProjectorInput) -> sp.csr_array:
    """Return the strength of each edge that an estimator or a function finds."""
    X, strata, mask = data
    if hasattr(projector, "fit"):
        projector, options = clone(projector), {} if mask is None else {"allowed": mask}
        if strata is not None:
            projector.set_params(strata=strata)
        graph = abs(projector.fit(X, **options).graph_)  # negative edges rank by size
    else:
        graph = projector(X.tocsr())
    if np.shape(graph) != (X.shape[0],) * 2:
        raise ValueError(
            f"projector must compare all {X.shape[0]} rows with one another; it "
            f"returned shape {np.shape(graph)}."
        )
    return sp.csr_array(graph, dtype=np.float64)


@kernel
def _select_neighbors(indptr: Array, indices: Array, data: Array, lists: Array) -> None:
    """Rank the strongest positive off-diagonal entries in each row of a CSR graph.

    indptr, indices, data : int32 (n_rows + 1,), int32 (nnz,) and float64 (nnz,).
    lists : int32 (n_rows, k), filled with `EMPTY_INDEX`; receives the columns.
    """
    scores = np.empty(lists.shape[1])
    for row in range(len(lists)):
        size = np.int64(0)
        for edge in range(indptr[row], indptr[row + 1]):
            if data[edge] > 0 and indices[edge] != row:
                size = push_to_heap(scores, lists[row], size, data[edge], indices[edge])
        sort_heap(scores, lists[row], size)


def _select_pairs(graph: sp.csr_array, n_edges: int) -> Array:
    """Return the strongest unordered pairs i < j, best first, as i * n_rows + j."""
    edges = sp.triu(graph.maximum(graph.T), 1, "coo")
    is_kept = edges.data > 0
    if is_kept.sum() > n_edges:
        is_kept &= edges.data >= np.partition(edges.data[is_kept], -n_edges)[-n_edges]
    pairs = edges.row[is_kept].astype(np.int64) * graph.shape[0] + edges.col[is_kept]
    return pairs[np.lexsort((pairs, -edges.data[is_kept]))[:n_edges]]


def compute_hub_weights(
    samples: Sequence[Array], n_targets: int, n_excluded: Array | int = 0
) -> Array:
    """Return the weight in [0, 1] with which agreement on each target counts.

    Each sample is an (n_lists, k) array of targets. The in-degree d of a target is the
    number of lists that hold it, averaged over the samples, and m is the mean of d, at
    least 1. If `n_excluded` lists cannot hold the target, the other e can, and its
    weight is the odds ratio min(1, (m / (n_lists - m)) / (d / (e - d))). That is about
    m / d for a hub, and 0 for a target that is in every list that can hold it.
    """
    entries = np.concatenate([lists[lists != EMPTY_INDEX] for lists in samples])
    degrees = np.bincount(entries, minlength=n_targets) / len(samples)
    n_lists, mean = len(samples[0]), max(degrees.mean(), 1)
    numerators = mean * (n_lists - n_excluded - degrees).clip(0)
    denominators = degrees * (n_lists - mean)
    is_hub = numerators < denominators
    return np.divide(numerators, denominators, out=np.ones(n_targets), where=is_hub)


def encode_pairs(
    samples: Sequence[Array], row_weights: Array
) -> tuple[list[Array], Array]:
    """Return lists of pairs as (1, length) codes, and the hub weight of each code.

    A pair has the smaller weight of its two rows.
    """
    pairs, codes = np.unique(np.concatenate(samples), return_inverse=True)
    offsets = np.cumsum(list(map(len, samples)))[:-1]
    lists = [part[None] for part in np.split(codes.astype(np.int32), offsets)]
    rows, columns = np.divmod(pairs, len(row_weights))
    return lists, np.minimum(row_weights[rows], row_weights[columns])

"""The normalised adjacency matrix A = D^-1/2 W D^-1/2 of Onuma et al.'s Equation 2."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from skbip._kernels import downcast_indices, scale_matrix, transpose_csr
from skbip._persistence import register_record
from skbip._runtime import Array

ROWS, COLUMNS = 0, 1

# Below this, a product of two links is too near the underflow limit of float32.
_MIN_FLOAT32_LINK = 1e-7


@register_record("walk")
@dataclass(frozen=True, eq=False)
class Walk:
    """A normalised graph, with the parameters of a random walk with restart on it.

    A *step* returns to the side that it started from: it follows two links in a
    bipartite graph, and one otherwise. With T the matrix of one step and z its
    `decay`, every score is a function of (I - z T)^-1.
    """

    #: The blocks of A that start at `ROWS` and at `COLUMNS`. A one-mode graph has the
    #: same matrix twice. The other pairs are indexed by side too.
    links: tuple[sp.csr_array, sp.csr_array]
    scales: tuple[Array, Array]  # weighted degree ** -0.5; 0 for an isolated node
    components: tuple[Array, Array]  # the index of each node's connected component
    n_components: int
    bipartite: bool
    damping: float  # c
    tol: float  # the mean relative error of the bridging scores; 0 is exact
    inverse_side: int  # the side with fewer nodes
    inverse: Array | None = None  # (I - z T)^-1 on that side, for the dense solver

    @classmethod
    def from_weights(
        cls,
        weights: sp.csr_array,
        bipartite: bool,
        damping: float,
        tol: float,
        dtype: Any,
    ) -> Self:
        """Normalise `weights`. The links are float64 if `dtype` could underflow."""
        with np.errstate(over="ignore"):
            degrees = weights.sum(axis=1), weights.sum(axis=0)
            if not np.isfinite(degrees[ROWS].sum()):
                raise ValueError(
                    "The sum of the weights in X overflows float64; the largest is "
                    f"{weights.max():.3g}. Divide X by a constant."
                )
        scales = compute_inverse_sqrt(degrees[0]), compute_inverse_sqrt(degrees[1])
        links = scale_matrix(weights, *scales, dtype)
        if dtype == np.float32 and not _fits_float32(links, np.concatenate(scales)):
            links = scale_matrix(weights, *scales, np.float64)
        if bipartite:
            transposed = transpose_csr(links)
            components = _label_components(links, transposed)
        else:
            transposed = links
            components = (np.minimum(*_label_components(links, links)),) * 2
        return cls(
            links=(links, transposed),
            scales=scales,
            components=components,
            n_components=int(max(map(np.max, components))) + 1,
            bipartite=bipartite,
            damping=damping,
            tol=tol,
            inverse_side=ROWS if links.shape[0] < links.shape[1] else COLUMNS,
        )

    @property
    def decay(self) -> float:
        """The probability z that the walk completes a step without a restart."""
        return self.damping**2 if self.bipartite else self.damping

    @property
    def relevance_rtol(self) -> float:
        """The relative error allowed in each entry of a row of relevance."""
        return float(np.clip(self.tol, 1e-10, 0.05))

    def compute_sqrt_degrees(self, side: int) -> Array:
        """Return the square root of the weighted degree of each node of `side`."""
        return compute_inverse_sqrt(self.scales[side]) ** 2

    def to_float64(self) -> Self:
        """Return the same walk with float64 links."""
        links: Any = tuple(block.astype(float, copy=False) for block in self.links)
        return replace(self, links=links)


def compute_inverse_sqrt(values: Array) -> Array:
    """Return `values ** -0.5`, and 0 for 0."""
    return np.divide(1, np.sqrt(values), out=np.zeros(len(values)), where=values > 0)


def find_bipartition(graph: sp.csr_array) -> Array | None:
    """Return the mask of one side of a symmetric graph, or None if not bipartite."""
    # In the bipartite double cover, only an odd cycle connects a node to its copy.
    components, copy_components = _label_components(graph, graph)
    if (components == copy_components).any():
        return None
    return components < copy_components


def _fits_float32(links: sp.csr_array, scales: Array) -> bool:
    scales = scales[scales > 0]
    return min(links.data.min(), scales.min(), 1 / scales.max()) > _MIN_FLOAT32_LINK


def _label_components(
    links: sp.csr_array, transposed: sp.csr_array
) -> tuple[Array, Array]:
    """Return the connected component of each row and column of a bipartite graph."""
    n_rows, n_nodes = links.shape[0], sum(links.shape)
    indices = np.concatenate([links.indices + n_rows, transposed.indices])
    indptr = np.concatenate([links.indptr, transposed.indptr[1:] + links.nnz])
    # SciPy copies neither a broadcast array of weights nor, for "strong", the graph.
    weights = np.broadcast_to(1.0, len(indices))
    graph = sp.csr_array((weights, indices, indptr), (n_nodes, n_nodes))
    labels = connected_components(downcast_indices(graph), connection="strong")[1]
    return labels[:n_rows], labels[n_rows:]

"""The fitted state that both projectors share, and its conversion to output rows."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from skbip._kernels import (
    compute_offsets,
    count_per_row,
    downcast_indices,
    filter_entries,
    take_rows,
)
from skbip._persistence import register_record
from skbip._runtime import Array, check_memory
from skbip._validation import Axis, check_count, check_option
from skbip.projection._search.search import EdgeLists, ParallelOptions, Search

#: The *self index* of a query is the fitted row that it equals, or this value.
NO_SELF = -1
_PEAK_BYTES_PER_EDGE = 36

type Columns = dict[str, Array]


@register_record("output_settings")
@dataclass(frozen=True)
class OutputSettings:
    """The validated parameters that both projectors have, as they were in `fit`."""

    n_neighbors: int | None
    mode: str
    symmetrize: str | None

    def __post_init__(self) -> None:
        if self.n_neighbors is not None:
            check_count(self.n_neighbors, "n_neighbors")
        check_option(self.mode, "mode", ("similarity", "connectivity", "distance"))
        check_option(self.symmetrize, "symmetrize", (None, "union", "mutual"))

    @property
    def is_symmetric(self) -> bool:
        return self.symmetrize is not None or self.n_neighbors is None


@dataclass(frozen=True, eq=False, kw_only=True)
class BaseProjection(ABC):
    """The fitted rows, and what `transform` needs in addition to `graph_`."""

    settings: OutputSettings
    links: sp.csr_array
    rows: Axis
    columns: Axis
    hashes: Array  # of the distinct rows, ascending
    first_rows: Array  # the first row with each hash
    first_copies: Array  # by row, the first row with its hash
    # By row: `EdgeLists.cutoffs`, and the weight of the edge to a copy of the row.
    list_cutoffs: Array = field(default_factory=lambda: np.zeros(0))
    self_weights: Array = field(default_factory=lambda: np.zeros(0))
    # For symmetric distances: entry (a, b) is set if row b is padded with row a.
    padded_by: sp.csr_array | None = None

    @abstractmethod
    def create_search(self, parallel: ParallelOptions) -> Search:
        """Return the search of the fitted rows among each other."""

    def collect_lists(self, search: Search) -> EdgeLists:
        return search.collect_lists()

    def get_search_fields(self, parallel: ParallelOptions) -> dict[str, Any]:
        """Return the fields of `Search` that do not depend on the query rows."""
        return {
            "n_fitted": self.rows.size,
            "n_neighbors": self.settings.n_neighbors,
            "keep_ties": self.settings.symmetrize is not None,
            "parallel": parallel,
        }

    def find_self_indices(self, hashes: Array) -> Array:
        """Return the first fitted row with each hash, or NO_SELF."""
        indices = np.searchsorted(self.hashes, hashes).clip(max=len(self.hashes) - 1)
        is_fitted = self.hashes[indices] == hashes
        return np.where(is_fitted, self.first_rows[indices], NO_SELF)

    def gather_edges(
        self, graph: sp.csr_array, self_indices: Array, search: Search | None
    ) -> sp.csr_array:
        """Copy the edges of fitted rows from `graph`, and `search` for the others."""
        if np.array_equal(self_indices, np.arange(graph.shape[0])):
            return graph
        n_copied = count_per_row(graph)[self_indices[self_indices != NO_SELF]].sum()
        hint = "Transform fewer rows at a time."
        check_memory(_PEAK_BYTES_PER_EDGE * n_copied, f"{n_copied:,} edges", hint)
        copied = take_rows(graph, self_indices)
        if search is None:
            return copied
        if self.settings.symmetrize == "union":
            search = replace(search, target_cutoffs=self.list_cutoffs)
        edges = self.collect_lists(search).edges
        if self.settings.symmetrize == "mutual":
            is_mutual = np.abs(edges.data) >= self.list_cutoffs[edges.indices]
            edges = filter_entries(edges, is_mutual)
        return downcast_indices(copied + edges) if copied.nnz else edges

    def add_self_edges(self, edges: sp.csr_array, self_indices: Array) -> sp.csr_array:
        """Add the edge of each fitted row to itself, where its weight is not 0."""
        is_fitted = self_indices != NO_SELF
        targets = self_indices[is_fitted]
        arrays = self.self_weights[targets], targets, compute_offsets(is_fitted)
        loops = downcast_indices(sp.csr_array(arrays, edges.shape))
        return downcast_indices(edges + loops)


def group_duplicates(row_hashes: Array) -> dict[str, Any]:
    """Return the fields of `BaseProjection` that identify duplicate rows."""
    # `return_index` would use a stable sort, which is far slower.
    hashes, inverse = np.unique(row_hashes, return_inverse=True)
    first_rows = np.full(len(hashes), len(inverse))
    np.minimum.at(first_rows, inverse, np.arange(len(inverse)))
    return {
        "hashes": hashes,
        "first_rows": first_rows,
        "first_copies": first_rows[inverse],
    }


def symmetrize_graph(graph: sp.csr_array, symmetrize: str | None) -> sp.csr_array:
    """Keep the edges that both ends list if "mutual", and else those of either end."""
    magnitudes = abs(graph)
    merge = magnitudes.minimum if symmetrize == "mutual" else magnitudes.maximum
    merged = merge(magnitudes.T)
    if graph.data.min(initial=0) < 0:
        merged = merged.multiply((graph + graph.T).sign())
    return downcast_indices(merged.tocsr())

"""The base class of the projectors: output modes, new rows and row labels."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Bunch, Tags
from sklearn.utils.validation import check_is_fitted

from skbip._persistence import VersionedEstimator
from skbip._runtime import Array, check_memory
from skbip._validation import NamedAxis, as_ids
from skbip.projection._distances import (
    build_distances,
    check_distance_memory,
    find_padding,
    warn_if_isolated,
)
from skbip.projection._output import NO_SELF, BaseProjection, Columns
from skbip.projection._search.search import ParallelOptions, Search

_PEAK_BYTES_PER_PAIR = 160


class BaseProjector(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, VersionedEstimator, ABC
):
    """A transformer from bipartite data to a sparse graph of its rows."""

    n_jobs: int | None
    verbose: int
    _projection_: BaseProjection

    def pair_statistics(
        self,
        rows: ArrayLike,
        cols: ArrayLike,
        *,
        labels: Any = None,
        by: str | None = None,
    ) -> Bunch:
        """Describe any pairs of fitted rows, whether or not they are edges.

        Parameters
        ----------
        rows, cols : label, position, or array-like of them
            Fitted rows. The two broadcast against each other.
        labels : array-like of shape (n_samples_fit_,), Series or dict, default=None
            Names of all fitted rows, in place of the index of the fitted frame.
        by : {None, "label", "position"}, default=None
            How to read integers when the row labels are integers too. With None, an
            ambiguous integer raises an error.

        Returns
        -------
        statistics : Bunch
            One array for each statistic, starting with `count`, the shared columns.
            `LeverageProjector` adds `expected`, `std`, `leverage`, `zscore`, `lift`,
            the uncorrected `pvalue`, which is clipped at 2e-308, and its unclipped
            natural logarithm `log_pvalue`. `CorrelationProjector` adds `correlation`.
        """
        rows_a, rows_b = np.broadcast_arrays(
            self._find_rows(rows, "rows", labels, by),
            self._find_rows(cols, "cols", labels, by),
        )
        check_pair_memory(rows_a.size, "Pass fewer pairs at a time.")
        columns = self._describe_pairs(rows_a.ravel(), rows_b.ravel())
        return Bunch(**{name: columns[name].reshape(rows_a.shape) for name in columns})

    @property
    def row_labels_(self) -> Array:
        return self._projection_.rows.names

    @property
    def _n_features_out(self) -> int:
        return self.n_samples_fit_

    @property
    def _parallel(self) -> ParallelOptions:
        return ParallelOptions(self.n_jobs, self.verbose)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.positive_only = True
        return tags

    @abstractmethod
    def _describe_pairs(self, rows_a: Array, rows_b: Array) -> Columns:
        """Return the arrays of `pair_statistics`."""

    @abstractmethod
    def _describe_edges(self, edges: sp.coo_array, order: Array) -> Columns:
        """Return the statistics of `edge_table` for `edges`, permuted by `order`."""

    @abstractmethod
    def _describe_family(
        self, rows: Array, sources: Array, targets: Array
    ) -> tuple[Columns, Array, Array]:
        """Return `pair_table`'s statistics, signed values and ascending sort keys."""

    def _store_fit(self, projection: BaseProjection, graph: sp.csr_array) -> None:
        if projection.settings.mode == "distance" and projection.settings.symmetrize:
            padded_by = find_padding(projection, graph, self._parallel)
            projection = replace(projection, padded_by=padded_by)
        self._projection_, self.graph_, self.links_ = (
            projection,
            graph,
            projection.links,
        )
        self.n_samples_fit_ = projection.rows.size

    def _transform_fitted(self) -> sp.csr_array:
        """Return the output of `fit_transform`."""
        self_indices = self._projection_.first_copies
        if self._projection_.settings.is_symmetric:  # each copy needs its own list
            self_indices = np.arange(len(self_indices))
        return self._build_output(self_indices, None)

    def _transform_queries(
        self, row_hashes: Array, create_search: Callable[[Array], Search]
    ) -> sp.csr_array:
        """Return the output of `transform`. `create_search` receives the new rows."""
        projection, settings = self._projection_, self._projection_.settings
        check_distance_memory(settings, len(row_hashes), self.n_samples_fit_)
        self_indices, search = projection.find_self_indices(row_hashes), None
        if len(new_rows := np.flatnonzero(self_indices == NO_SELF)):
            search = create_search(new_rows)
            if settings.mode == "distance" and settings.n_neighbors:  # no self entry
                search = replace(search, n_neighbors=settings.n_neighbors + 1)
        return self._build_output(self_indices, search)

    def _build_output(self, self_indices: Array, search: Search | None) -> sp.csr_array:
        projection, parallel = self._projection_, self._parallel
        edges = projection.gather_edges(self.graph_, self_indices, search)
        if projection.settings.mode == "distance":
            output = build_distances(projection, edges, self_indices, search, parallel)
            warn_if_isolated(edges, output)
            return output
        output = projection.add_self_edges(edges, self_indices)
        if projection.settings.mode == "connectivity":
            output.data = np.sign(output.data)
        return output

    def _find_rows(self, rows: Any, name: str, labels: Any, by: str | None) -> Array:
        """Return the positions of fitted `rows`, in the shape of that argument."""
        axis = NamedAxis.from_names(get_projection(self).rows, labels).named
        rows, by = axis.unwrap_selection(rows, by)
        has_tuples = axis.labels is not None and isinstance(axis.labels[0], tuple)
        if isinstance(rows, tuple) and has_tuples:
            rows = as_ids([rows]).reshape(())
        elif isinstance(rows, list):
            is_nested = rows and isinstance(rows[0], list | np.ndarray)
            rows = rows if is_nested else as_ids(rows)
        array = np.asarray(rows)
        if array.dtype == bool:
            raise ValueError(f"{name} must hold labels or positions; got booleans.")
        return axis.resolve_selection(array.ravel(), name, by).reshape(array.shape)


def check_pair_memory(n_pairs: int, hint: str) -> None:
    description = f"The statistics of {n_pairs:,} pairs"
    check_memory(_PEAK_BYTES_PER_PAIR * n_pairs, description, hint)


def check_fitted_projector(projector: Any) -> None:
    if not isinstance(projector, BaseProjector):
        raise TypeError(
            "projector must be a LeverageProjector or a CorrelationProjector; got "
            f"{type(projector).__name__}. From a pipeline or a search, pass the fitted "
            "projector itself."
        )
    check_is_fitted(projector, "graph_")


def get_projection(projector: BaseProjector) -> BaseProjection:
    """Return the state of a projector, which must be fitted."""
    check_fitted_projector(projector)
    return projector._projection_

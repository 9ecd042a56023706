"""Similarities as the graph of distances that scikit-learn's estimators expect."""

import warnings
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from skbip._kernels import (
    count_per_row,
    downcast_indices,
    expand_row_indices,
    filter_entries,
    take_rows,
)
from skbip._runtime import Array, check_memory, split_rows
from skbip.projection._output import NO_SELF, BaseProjection, OutputSettings
from skbip.projection._search.search import ParallelOptions, Search

_ENTRIES_PER_BLOCK, _PEAK_BYTES_PER_ENTRY = 2**19, 40
# The sources of a row's entries, by priority.
_SELF, _EDGE, _NEXT_BEST, _LOW_DEGREE, _MIRRORED = range(5)


def check_distance_memory(settings: OutputSettings, n_rows: int, n_fitted: int) -> None:
    """Raise `MemoryError` if the padded distances of `n_rows` rows cannot fit."""
    n_entries = n_rows * _get_row_length(settings, n_fitted)
    check_memory(
        _PEAK_BYTES_PER_ENTRY * n_entries * (settings.mode == "distance"),
        f"A graph of {n_entries:,} distances",
        "Lower n_neighbors, or transform fewer rows at a time.",
    )


def warn_if_isolated(edges: sp.csr_array, distances: sp.csr_array) -> None:
    is_isolated = count_per_row(edges) == 0
    if n_isolated := np.sum(is_isolated & (distances.sum(axis=1) > 0)):
        warnings.warn(
            f"{n_isolated:,} of {edges.shape[0]:,} rows have no edge, so their "
            "neighbours are only padding at distance 1. Drop those rows, or relax the "
            "projector's filters.",
            UserWarning,
            stacklevel=2,
        )


def find_padding(
    projection: BaseProjection, graph: sp.csr_array, parallel: ParallelOptions
) -> sp.csr_array:
    """Return `BaseProjection.padded_by`."""
    rows = np.arange(graph.shape[0])
    distances = build_distances(projection, graph, rows, None, parallel)
    return filter_entries(distances, distances.data % 1 == 0).astype(bool).T.tocsr()


def build_distances(
    projection: BaseProjection,
    edges: sp.csr_array,
    self_indices: Array,
    search: Search | None,
    parallel: ParallelOptions,
) -> sp.csr_array:
    """Return sorted rows: self and its copies at 0, `edges`, padding at 1.

    `search` covers the rows that have no self index.
    """
    n_rows, n_fitted = edges.shape
    length = _get_row_length(projection.settings, n_fitted)
    is_short = count_per_row(edges) + (self_indices != NO_SELF) < length
    next_best = mirrored = sp.csr_array(edges.shape)
    if search is not None:
        next_best = _find_next_best(search, is_short, length)
    short_indices = np.where(is_short, self_indices, NO_SELF)
    if (short_indices != NO_SELF).any():
        is_needed = np.isin(np.arange(n_fitted), short_indices)
        fitted = _find_next_best(projection.create_search(parallel), is_needed, length)
        next_best = next_best + take_rows(fitted, short_indices)
    if projection.padded_by is not None:
        mirrored = take_rows(projection.padded_by, self_indices)
    # Among rows that share no column, those of lowest degree have the highest leverage.
    low_degree_rows = np.argsort(count_per_row(projection.links), stable=True)[:length]
    block_size = 1 + _ENTRIES_PER_BLOCK // max(length, edges.nnz // n_rows, 1)
    by_fitted_row = low_degree_rows, projection.first_copies
    by_row = edges, next_best, mirrored, self_indices, is_short
    blocks = [
        _merge_entries(*by_fitted_row, *(values[block] for values in by_row))
        for block in split_rows(n_rows, block_size)
    ]
    return downcast_indices(sp.vstack(blocks, format="csr"))


def _get_row_length(settings: OutputSettings, n_fitted: int) -> int:
    return min(settings.n_neighbors + 1, n_fitted) if settings.n_neighbors else 0


def _find_next_best(search: Search, is_selected: Array, length: int) -> sp.csr_array:
    """Return the best positive pairs of the selected rows, regardless of filters."""
    rows = search.rows[is_selected[search.rows]]
    search = replace(search, rows=rows, n_neighbors=length, keep_ties=False)
    return search.remove_filters().collect_lists().edges


def _merge_entries(
    low_degree_rows: Array,
    first_copies: Array,
    edges: sp.csr_array,
    next_best: sp.csr_array,
    mirrored: sp.csr_array,
    self_indices: Array,
    is_short: Array,
) -> sp.csr_array:
    """Merge the sources of a block of rows, each padded to len(low_degree_rows)."""
    (n_rows, n_fitted), length = edges.shape, len(low_degree_rows)
    fitted, short = np.flatnonzero(self_indices != NO_SELF), np.flatnonzero(is_short)
    by_source = [  # source, row, column, sort key within the source
        (_SELF, fitted, self_indices[fitted], 0.0),
        (_EDGE, expand_row_indices(edges), edges.indices, -edges.data),
        (_NEXT_BEST, expand_row_indices(next_best), next_best.indices, -next_best.data),
        (_LOW_DEGREE, short[:, None], low_degree_rows, np.arange(length)),
        (_MIRRORED, expand_row_indices(mirrored), mirrored.indices, 0.0),
    ]
    broadcast = (np.broadcast_arrays(*entries) for entries in by_source)
    sources, rows, columns, keys = (
        np.concatenate(parts, axis=None) for parts in zip(*broadcast, strict=True)
    )
    cells = rows.astype(np.int64) * n_fitted + columns
    _, first = np.unique(cells, return_index=True)
    order = first[np.lexsort((keys[first], sources[first], rows[first]))]
    positions = np.arange(len(order)) - np.searchsorted(rows[order], rows[order])
    is_mirrored = np.isin(cells[order], cells[sources == _MIRRORED])
    order = order[(sources[order] <= _EDGE) | (positions < length) | is_mirrored]
    rows, columns, is_edge = rows[order], columns[order], sources[order] == _EDGE
    distances = np.where(is_edge, 1 / (1 + np.abs(keys[order])), 1.0)
    query_copies = np.where(
        self_indices == NO_SELF, NO_SELF, first_copies[self_indices]
    )
    distances[first_copies[columns] == query_copies[rows]] = 0
    order = np.argsort(2 * rows + (distances > 0), stable=True)
    indptr = np.searchsorted(rows, np.arange(n_rows + 1))
    return sp.csr_array((distances[order], columns[order], indptr), edges.shape)

"""Selections of items, for all queries or for each, and labelled matrices."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import scipy.sparse as sp

from skbip._kernels import build_indicator
from skbip._runtime import Array
from skbip._validation.axis import Axis
from skbip._validation.ids import (
    UNKNOWN_INDEX,
    ByLabel,
    ByPosition,
    as_ids,
    get_column_names,
    get_index,
    is_collection,
    is_frame,
    materialize_iterator,
    read_ids,
)
from skbip._validation.matrices import check_matrix

#: Indices that apply to every query, a boolean matrix with a row for each, or None.
type Filter = Array | sp.csr_array | None


def align_matrix(
    source: Any, matrix: sp.csr_array, rows: Axis, columns: Axis, name: str
) -> sp.csr_array:
    """Return a copy of `matrix`, read from `source`, in the order of the two axes."""
    if is_frame(source):
        names = get_column_names(source)
        # Polars generates these names for the columns of an unlabelled array.
        is_generated = all(label == f"column_{i}" for i, label in enumerate(names))
        if columns.labels is not None or not is_generated:
            matrix = matrix[:, columns.match_labels(names, f"The columns of {name}")]
        if (index := get_index(source)) is not None:
            matrix = matrix[rows.match_labels(index, f"The index of {name}")]
    if matrix.shape != (shape := (rows.size, columns.size)):
        raise ValueError(
            f"{name} has shape {matrix.shape}, but needs the shape {shape}: a row for "
            f"each of the {rows.axis_name}, and a column for each of the "
            f"{columns.axis_name}."
        )
    return matrix.sorted_indices()


def read_filter(selection: Any, name: str, queries: Axis, items: Axis) -> Filter:
    """Read `candidates` or `exclude`, given by position, by label or as a mask."""
    selection, by = items.unwrap_selection(selection, None)
    if selection is None:
        return None
    if isinstance(getattr(selection, "items", None), np.ma.MaskedArray):
        return _read_recommendations(selection, name, queries, items)
    if is_per_query(selection):
        pairs = list(selection.items())
        rows = queries.find_indices(as_ids([key for key, _ in pairs]), name)
        lists = _resolve_selections([value for _, value in pairs], name, items, by)
        return _mark_lists(rows, lists, (queries.size, items.size))
    is_matrix = is_frame(selection) or getattr(selection, "ndim", 1) == 2
    if is_matrix and not np.ma.isMA(selection):
        return _read_mask_matrix(selection, name, queries, items)
    selection = materialize_iterator(selection)
    if not _is_nested(selection):
        return _resolve_selections([selection], name, items, by)[0]
    if len(selection) != queries.size:
        raise ValueError(
            f"{name} has {len(selection)} lists for {queries.size} queries."
        )
    return _stack_selections(selection, name, items, by)


def _read_recommendations(lists: Any, name: str, queries: Axis, items: Axis) -> Filter:
    """Read earlier `Recommendations`, by label where both sides have labels."""
    indices = lists.items
    if lists.query_labels is not None and queries.labels is not None:
        indices = indices[queries.match_labels(lists.query_labels, name)]
    labels = lists.item_labels
    are_labelled = labels is not None and items.labels is not None
    if are_labelled and not items.has_same_labels(Axis.from_labels(labels, name)):
        indices = [ByLabel(labels[row.compressed()]) for row in indices]
    return read_filter(indices, name, queries, items)


def _read_mask_matrix(mask: Any, name: str, queries: Axis, items: Axis) -> sp.csr_array:
    n_rows, n_columns = mask.shape
    if n_columns != items.size or not (is_frame(mask) or n_rows == queries.size):
        raise ValueError(
            f"{name} has shape {mask.shape}. Pass indices in one dimension, a list "
            "of indices for each query, or a matrix of shape "
            f"{queries.size, items.size} that marks the items of each query."
        )
    return align_matrix(mask, check_matrix(mask, dtype=bool), queries, items, name)


def is_per_query(selection: Any) -> bool:
    """Return whether `selection` is a dict, or a Series of collections."""
    if get_index(selection) is not None and selection.ndim == 1:
        return _is_nested(selection)
    return isinstance(selection, Mapping)


def read_per_query(
    selection: Any,
    name: str,
    queries: Axis,
    items: Axis,
    read: Callable[[Any], Array],
    hint: str | None = "",
) -> sp.csr_array:
    """Convert a dict or Series by query label to a boolean (queries, items) matrix.

    `read` converts one value to item indices. With `hint=None`, keys that are not
    among `queries` are skipped.
    """
    pairs = list(selection.items())
    keys = as_ids([key for key, _ in pairs])
    if hint is None:
        rows = queries.get_indexer(keys)
    else:
        rows = queries.find_indices(keys, name, hint)
    lists = [read(value) for _, value in pairs]
    return _mark_lists(rows, lists, (queries.size, items.size))


def read_sets(selection: Any, name: str, axis: Axis) -> sp.csr_array:
    """Convert one set of entries, or a sequence of sets, to boolean rows."""
    selection, by = axis.unwrap_selection(selection, None)
    if sp.issparse(selection) or is_frame(selection):
        if selection.shape[1:] != (axis.size,):
            raise ValueError(
                f"{name} needs {axis.size} columns; got shape {selection.shape}."
            )
        rows = Axis.from_rows(selection, selection.shape[0])
        return _read_mask_matrix(selection, name, rows, axis)
    selection = materialize_iterator(selection)
    if isinstance(selection, np.matrix):
        selection = np.asarray(selection)
    sets = selection if _is_nested(selection) else [selection]
    return _stack_selections(sets, name, axis, by)


def mark_known_cells(
    rows: Array, columns: Array, shape: tuple[int, int]
) -> sp.csr_array:
    """Return a boolean matrix of these cells, except those with `UNKNOWN_INDEX`."""
    is_known = (rows != UNKNOWN_INDEX) & (columns != UNKNOWN_INDEX)
    return build_indicator(rows[is_known], columns[is_known], shape)


def _is_nested(values: Any) -> bool:
    if isinstance(values, Mapping) or not is_collection(values):
        return False
    first = next(iter(values), None)
    return is_collection(first) or isinstance(first, ByLabel | ByPosition)


def _resolve_selections(
    selections: Iterable[Any], name: str, axis: Axis, by: str | None
) -> list[Array]:
    """Resolve the parts of one argument, with one inferred mode for its integers."""
    parts, undecided = [], {}
    for index, selection in enumerate(selections):
        selection, mode = axis.unwrap_selection(selection, by)
        selection = materialize_iterator(selection)
        axis.check_not_integer_mask(selection, name)
        parts.append((selection, mode))
        if mode is None and axis.has_numeric_labels:
            values = read_ids(selection, name)
            if len(values) and values.dtype.kind in "iu":
                undecided[index] = values.astype(np.int64)
    if undecided:
        by = axis.infer_selection_mode(np.concatenate([*undecided.values()]), name)
    return [
        axis.resolve_selection(selection, name, by if index in undecided else mode)
        for index, (selection, mode) in enumerate(parts)
    ]


def _stack_selections(
    selections: Iterable[Any], name: str, axis: Axis, by: str | None
) -> sp.csr_array:
    lists = _resolve_selections(selections, name, axis, by)
    return _mark_lists(np.arange(len(lists)), lists, (len(lists), axis.size))


def _mark_lists(
    rows: Array, lists: list[Array], shape: tuple[int, int]
) -> sp.csr_array:
    """Return a boolean matrix whose row `rows[i]` marks the columns `lists[i]`."""
    columns = np.concatenate([np.zeros(0, np.intp), *lists])
    return mark_known_cells(rows.repeat(list(map(len, lists))), columns, shape)

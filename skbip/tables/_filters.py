"""Conversion of queries and filters from ids to indices."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.sparse as sp

from skbip._kernels import build_indicator
from skbip._runtime import Array
from skbip._validation import (
    UNKNOWN_INDEX,
    Axis,
    Filter,
    as_ids,
    check_option,
    get_index,
    is_collection,
    is_frame,
    is_per_query,
    mark_known_cells,
    materialize_iterator,
    read_ids,
    read_per_query,
)
from skbip.tables._columns import collect_table
from skbip.tables._factorize import factorize
from skbip.tables._id_column import IdColumn


def get_unknown_hint(unknown: str) -> str | None:
    """Return the hint for the error about an unknown id, or None to skip such ids."""
    check_option(unknown, "unknown", ("error", "skip"))
    return 'Pass unknown="skip" to leave such ids out.' if unknown == "error" else None


def find_distinct_indices(ids: Any, name: str, axis: Axis, hint: str | None) -> Array:
    """Return the distinct indices of the known `ids`, in their order. None is all."""
    if ids is None:
        return np.arange(axis.size)
    indices = axis.find_indices(ids, name, hint)
    indices = indices[indices != UNKNOWN_INDEX]
    if len(indices) < 2:
        return indices
    return indices[np.sort(np.unique(indices, return_index=True)[1])]


def read_id_filter(
    selection: Any,
    name: str,
    fitted_queries: IdColumn,
    queries: Axis,
    items: IdColumn,
    hint: str | None,
) -> Filter:
    """Read item ids for all `queries`, or for each as a dict or a frame of pairs.

    A filter may name queries that are not requested now, if they are `fitted_queries`.
    """
    if selection is None:
        return None
    query_name = fitted_queries.name

    def check_query_ids(ids: Array) -> None:
        other_ids = ids[queries.get_indexer(ids) == UNKNOWN_INDEX]
        fitted_queries.axis.find_indices(other_ids, name, hint)

    def find_items(ids: Any) -> Array:
        return items.axis.find_indices(ids, name, hint)

    if is_frame(selection):
        frame = collect_table(selection)
        if query_name not in frame.columns or items.name not in frame.columns:
            raise ValueError(
                f"As a frame, {name} needs the columns {query_name!r} and "
                f"{items.name!r}, with a row for each pair; it has {frame.columns}. "
                "To filter all queries alike, pass the one column of ids."
            )
        query_ids = factorize(frame.get_column(query_name))
        item_ids = factorize(frame.get_column(items.name))
        check_query_ids(query_ids.ids)
        return mark_known_cells(
            queries.get_indexer(query_ids.ids)[query_ids.positions],
            find_items(item_ids.ids)[item_ids.positions],
            (queries.size, items.axis.size),
        )
    if is_per_query(selection):
        check_query_ids(as_ids([query_id for query_id, _ in selection.items()]))
        return read_per_query(selection, name, queries, items.axis, find_items, None)
    if get_index(selection) is not None and selection.index.name == query_name:
        raise ValueError(
            f"{name} is indexed by {query_name!r}, so it could apply to each of those "
            "ids or to all queries. Pass its reset_index() for the first reading, or "
            "its tolist() for the second."
        )
    items.axis.check_not_integer_mask(selection, name)
    return find_distinct_indices(selection, name, items.axis, hint)


def read_id_sets(
    ids: Any, name: str, axis: Axis, hint: str | None, together: bool
) -> tuple[sp.csr_array, Array | None]:
    """Return an indicator row for each query, and the queries' names if they are sets.

    Each single id is a query, unless `together` makes them one set.
    """
    ids = materialize_iterator(ids)
    first = ids[0] if isinstance(ids, list) and ids else None
    if together:
        ids = {0: ids}
    elif is_collection(first) and not isinstance(first, tuple):  # a tuple is one id
        ids = dict(enumerate(ids))
    if not is_per_query(ids):
        indices = find_distinct_indices(ids, name, axis, hint)
        shape = len(indices), axis.size
        return build_indicator(np.arange(len(indices)), indices, shape), None
    set_names = as_ids(list(ids)) if isinstance(ids, Mapping) else read_ids(ids.index)
    sets = read_per_query(
        ids,
        name,
        Axis(len(set_names), "sets", set_names),
        axis,
        lambda members: axis.find_indices(members, name, hint),
    )
    return sets, set_names

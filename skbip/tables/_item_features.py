"""Conversion of an item catalogue to a sparse feature matrix, and to item groups."""

import re
from collections.abc import Mapping
from itertools import chain
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse as sp
from sklearn.preprocessing import normalize

from skbip._kernels import build_indicator, take_rows
from skbip._runtime import Array
from skbip._validation import (
    UNKNOWN_INDEX,
    Axis,
    as_ids,
    as_objects,
    format_ids,
    get_index,
    is_collection,
    is_frame,
    is_missing,
    make_keys,
    read_ids,
)
from skbip.recommenders import encode_item_groups
from skbip.tables._columns import collect_table
from skbip.tables._factorize import sort_ids
from skbip.tables._id_column import IdColumn

# A number such as a price becomes the label of its decile, which no scale or outlier
# changes.
_N_QUANTILE_BINS = 10
# A transformer names its output columns with a prefix and a number: pca0, pca1, ...
_NUMBERED_NAME = re.compile(r"(.*?)\d+")


def read_item_features(
    item_features: Any, items: IdColumn
) -> tuple[IdColumn, sp.csr_array]:
    """Return `items` plus the catalogue's other ids, and a feature row for each."""
    sources = item_features if isinstance(item_features, list) else [item_features]
    blocks = [_read_source(source, items.name) for source in sources or [None]]
    all_items = items
    for ids, _ in blocks:
        _check_unique_ids(ids, "item_features")
        if (items.axis.find_indices(ids, "item_features", None) == UNKNOWN_INDEX).all():
            raise ValueError(
                f"item_features describes none of the {items.axis.axis_name}: its ids "
                f"are {format_ids(ids)}, and the table's are "
                f"{format_ids(items.axis.names)}. Key it by the same ids."
            )
        if len(new_ids := ids[all_items.axis.get_indexer(ids) == UNKNOWN_INDEX]):
            union = _concatenate_ids(all_items.axis.names, new_ids)
            all_items = items.with_ids(sort_ids(union, items.name))
    aligned_blocks = [
        take_rows(block, Axis(len(ids), "items", ids).get_indexer(all_items.axis.names))
        for ids, block in blocks
    ]
    features = sp.hstack(aligned_blocks, format="csr")
    if not features.count_nonzero():
        raise ValueError(
            "item_features holds no feature: every value is missing, zero or the "
            "category of a single item. For free text, pass "
            "(ids, TfidfVectorizer().fit_transform(texts))."
        )
    return all_items, features


def read_item_groups(item_groups: Any, items: IdColumn) -> Array | None:
    """Return the group code of each of `items`, from a mapping or a frame by id."""
    if item_groups is None:
        return None
    if is_frame(item_groups):
        ids, columns = _split_frame(item_groups, items.name, "item_groups")
        if len(columns) != 1:
            raise ValueError(
                f"As a frame, item_groups needs the column {items.name!r} and one "
                f"column of groups; its other columns are {[c.name for c in columns]}."
            )
        _check_unique_ids(ids, "item_groups")
        item_groups = dict(zip(as_objects(ids), columns[0].to_list(), strict=True))
    elif not isinstance(item_groups, Mapping) and get_index(item_groups) is None:
        raise TypeError(
            "item_groups must map item ids to groups: a dict, a Series indexed by id "
            f"or a frame of two columns; got {type(item_groups).__name__}."
        )
    return encode_item_groups(item_groups, items.axis)


def _check_unique_ids(ids: Array, name: str) -> None:
    if n_missing := is_missing(ids).sum():
        raise ValueError(f"{name} has {n_missing} missing item ids. Drop those rows.")
    keys = make_keys(ids)
    if len(set(keys)) < len(keys):
        codes = _encode_values(ids, name)[0]
        repeated_id = ids[np.bincount(codes)[codes] > 1][:1]
        raise ValueError(
            f"{name} holds the item {format_ids(repeated_id)} more than once. Give "
            "each item one row; several feature labels go in a list."
        )


def _concatenate_ids(ids: Array, other_ids: Array) -> Array:
    if ids.dtype.kind == other_ids.dtype.kind:
        return np.concatenate([ids, other_ids])
    return as_ids(as_objects(ids) + as_objects(other_ids))


def _split_frame(
    table: Any, item_name: Any, name: str
) -> tuple[Array, list[nw.Series[Any]]]:
    """Return the item ids of a frame, and its other columns."""
    frame, index = collect_table(table), get_index(table)
    if item_name in frame.columns:
        ids = read_ids(frame.get_column(item_name).to_native())
    elif index is not None and index.name == item_name:
        ids = read_ids(index)
    else:
        raise ValueError(
            f"As a frame, {name} needs the item ids in a column, or an index, named "
            f"{item_name!r}; it has the columns {frame.columns[:10]}."
        )
    return ids, [frame.get_column(c) for c in frame.columns if c != item_name]


def _read_source(source: Any, item_name: Any) -> tuple[Array, sp.csr_array]:
    """Return the ids of one description of the items, and a feature row for each."""
    if is_frame(source):
        ids, columns = _split_frame(source, item_name, "item_features")
        blocks = [sp.csr_array((len(ids), 0)), *_encode_columns(columns)]
        return ids, sp.hstack(blocks, format="csr")
    if isinstance(source, Mapping):
        return as_ids(list(source)), _encode_cells([*source.values()], "item_features")
    if (index := get_index(source)) is not None:
        if index.name is None and type(index).__name__ == "RangeIndex":
            raise ValueError(
                "item_features has a default index, which could hold row positions or "
                f"item ids. Call set_index({item_name!r}) on its frame first."
            )
        return read_ids(index), _encode_cells(source.tolist(), "item_features")
    if not (isinstance(source, tuple) and len(source) == 2):
        raise TypeError(
            "item_features must be a dict by item id, a frame with the item column, a "
            f"tuple (ids, matrix), or a list of these; got {type(source).__name__}."
        )
    ids, matrix = read_ids(source[0], "The ids of item_features"), source[1]
    matrix = matrix if sp.issparse(matrix) else np.asarray(matrix, float)
    if matrix.ndim != 2 or matrix.shape[0] != len(ids):
        raise ValueError(
            f"item_features has {len(ids)} ids, so its matrix needs the shape "
            f"({len(ids)}, n_features); got {matrix.shape}."
        )
    return ids, _normalize_rows(matrix, "item_features")


def _encode_columns(columns: list[nw.Series[Any]]) -> list[sp.csr_array]:
    """Return the feature blocks of a frame's columns."""
    blocks: list[sp.csr_array] = []
    numbers_by_prefix: dict[Any, list[Array]] = {}
    for column in columns:
        name = f"Column {column.name!r} of item_features"
        if column.dtype.is_temporal():
            is_present = ~column.is_null().to_numpy()
            ranks = np.full(len(column), np.nan)
            ranks[is_present] = column.drop_nulls().rank("dense").to_numpy()
            blocks.append(_encode_numbers(ranks))
        elif (numbers := _read_numbers(column)) is None:
            blocks.append(_encode_cells(column.to_list(), name))
        elif np.isinf(numbers).any():
            raise ValueError(f"{name} holds infinite values. Replace them with null.")
        elif (match := _NUMBERED_NAME.fullmatch(str(column.name))) and np.any(
            numbers % 1 > 0
        ):
            numbers_by_prefix.setdefault(match[1], []).append(numbers)
        else:
            blocks.append(_encode_numbers(numbers))
    for group in numbers_by_prefix.values():
        if len(group) == 1:
            blocks.append(_encode_numbers(group[0]))
        else:
            vectors = np.nan_to_num(np.column_stack(group))
            blocks.append(_normalize_rows(vectors, "item_features"))
    return blocks


def _read_numbers(column: nw.Series[Any]) -> Array | None:
    """Return a numeric or boolean column as float64 with NaN for null, or else None."""
    if column.dtype.is_numeric() or column.dtype == nw.Boolean:
        return column.cast(nw.Float64).to_numpy()
    native = column.to_native()
    return native.to_numpy(float) if hasattr(native, "sparse") else None


def _encode_numbers(values: Array) -> sp.csr_array:
    """Keep a column of mostly zeros as one feature, and bin any other by quantile."""
    rows = np.flatnonzero(~np.isnan(values))
    present = values[rows]
    is_sparse = 2 * np.count_nonzero(present) <= len(present)
    if np.all(present >= 0) and (is_sparse or np.isin(present, (0, 1)).all()):
        scaled = np.nan_to_num(values) / present.max(initial=1)
        return sp.csr_array(scaled[:, None])
    distinct, bins = np.unique(present, return_inverse=True)
    if len(distinct) > _N_QUANTILE_BINS:
        n_smaller = np.searchsorted(np.sort(present), present)
        bins = _N_QUANTILE_BINS * n_smaller // len(present)
    return build_indicator(rows, bins, (len(values), _N_QUANTILE_BINS)).astype(float)


def _encode_cells(cells: list[Any], name: str) -> sp.csr_array:
    """Encode a category, a collection of labels or a vector of floats for each item."""
    if any(isinstance(cell, Mapping) for cell in cells):
        raise TypeError(
            f"{name} holds dicts. Give each item a list of labels, or pass "
            "(ids, DictVectorizer().fit_transform(dicts))."
        )
    are_categories = not any(map(is_collection, cells))
    scalars = [None if is_collection(cell) else cell for cell in cells]
    lists = [
        list(cell) if is_collection(cell) else [] if is_null else [cell]
        for cell, is_null in zip(cells, is_missing(as_ids(scalars)), strict=True)
    ]
    labels = as_ids(list(chain.from_iterable(lists)))
    rows = np.arange(len(lists)).repeat(list(map(len, lists)))
    if len(labels) and all(isinstance(x, float | np.floating) for x in labels):
        return _encode_float_cells(rows, labels.astype(float), len(cells), name)
    is_present = ~is_missing(labels)
    rows, (codes, n_labels) = rows[is_present], _encode_values(labels[is_present], name)
    if are_categories:  # a unique value, such as a title, relates its item to no other
        is_shared = np.bincount(codes)[codes] > 1
        rows, codes = rows[is_shared], codes[is_shared]
    return build_indicator(rows, codes, (len(cells), n_labels)).astype(float)


def _encode_float_cells(
    rows: Array, values: Array, n_items: int, name: str
) -> sp.csr_array:
    """Encode one number, or one vector, for each of the distinct `rows`."""
    distinct_rows, lengths = np.unique(rows, return_counts=True)
    if np.ptp(lengths):
        raise ValueError(
            f"{name} holds vectors of {lengths.min()} to {lengths.max()} floats. Give "
            "all vectors one length, or convert labels to integers or strings."
        )
    vectors = np.full((n_items, lengths[0]), np.nan if lengths[0] == 1 else 0.0)
    vectors[distinct_rows] = values.reshape(len(distinct_rows), -1)
    if lengths[0] == 1:
        return _encode_numbers(vectors[:, 0])
    return _normalize_rows(vectors, name)


def _encode_values(values: Array, name: str) -> tuple[Array, int]:
    """Return a code for each value, in order of first occurrence, and their number."""
    if unhashable := [value for value in values.tolist() if value.__hash__ is None]:
        raise TypeError(f"{name} needs labels such as strings; got {unhashable[0]!r}.")
    code_of: dict[Any, int] = {}
    codes = [code_of.setdefault(key, len(code_of)) for key in make_keys(values)]
    return np.array(codes, np.intp), len(code_of)


def _normalize_rows(vectors: Any, name: str) -> sp.csr_array:
    """Scale each vector to unit length, so that it weighs as much as one label."""
    matrix = sp.csr_array(vectors, dtype=float)
    if not np.isfinite(matrix.data).all():
        raise ValueError(f"{name} holds NaN or infinite values. Replace them with 0.")
    return sp.csr_array(normalize(matrix))

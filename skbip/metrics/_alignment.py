"""Reading ranked lists, and aligning every other argument of a metric with them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from skbip._kernels import MAX_INT32
from skbip._runtime import Array, MatrixLike
from skbip._validation import (
    UNKNOWN_INDEX,
    Axis,
    as_ids,
    check_count,
    check_matrix,
    format_ids,
    get_index,
    is_frame,
)
from skbip.metrics._lists import EMPTY_INDEX, compute_max_codes, encode_ids, pad_codes

#: A 2-D array, a masked array, lists of unequal length, or a `Recommendations`.
type ListsLike = Any


def is_list(value: Any) -> bool:
    """Return whether `value` is a sequence that can be one ranked list."""
    is_sequence = isinstance(value, list | tuple | range | np.ndarray)
    return is_sequence and value is not np.ma.masked


def is_recommendations(value: Any) -> bool:
    """Return whether `value` is a `Recommendations`, which a higher layer defines."""
    return isinstance(getattr(value, "items", None), np.ndarray)


def is_permuted_range(axis: Axis) -> bool:
    """Return whether the labels are 0, 1, 2, ... in another order."""
    if axis.labels is None or axis.labels.dtype.kind not in "iu":
        return False
    return np.array_equal(np.sort(axis.labels), np.arange(axis.size))


@dataclass
class RankedLists:
    """A batch of lists, which defines the order of the queries and of the items.

    Labelled arguments are reordered to the labels of the lists. Where the lists have
    none, arguments are read by position, and all labelled ones must agree.

    Attributes
    ----------
    source : ListsLike
        The argument that the lists were read from.
    entries : ndarray of shape (n_entries,)
        The entries of all lists, in row-major order.
    is_filled : bool ndarray of shape (n_lists, width)
        Where those entries are.
    queries, items : Axis or None
        The labels that the lists came with.
    """

    source: ListsLike
    entries: Array
    is_filled: Array
    queries: Axis | None
    items: Axis | None
    #: For "queries" and "items", the first argument that gave labels to the axis.
    _first_labelled: dict[str, tuple[str, Axis]]

    @classmethod
    def from_input(cls, source: ListsLike, k: int | None, name: str = "items") -> Self:
        """Read the first `k` entries of each list."""
        if k is not None:
            check_count(k, "k")
        lists, queries, items = source, None, None
        if is_recommendations(source):
            lists = source.items
            queries = _read_axis(getattr(source, "query_labels", None), "queries")
            items = _read_axis(getattr(source, "item_labels", None), "items")
        elif is_frame(source) and "rank" in source.columns:
            raise ValueError(
                f"{name} must have one list per row; got a frame with one row per "
                "entry. Score such a frame with skbip.metrics.evaluate_lists."
            )
        else:
            queries = _read_axis(get_index(source), "queries")
        return cls(source, *_read_entries(lists, k, name), queries, items, {})

    def to_indices(self, n_items: int) -> Array:
        """Return the padded lists, whose entries must be indices below `n_items`."""
        entries = self.entries
        if entries.size and entries.dtype.kind not in "iu":
            raise ValueError(
                f"Lists must hold integer item indices; got {entries[0]!r}. Pass the "
                "ranked indices, not their scores or ids."
            )
        if entries.size and not 0 <= entries.min() <= entries.max() < n_items:
            raise ValueError(
                f"Lists hold indices from {entries.min()} to {entries.max()}, but "
                f"there are {n_items} items. Mask any padding, as in "
                "np.ma.masked_less(items, 0)."
            )
        if n_items <= compute_max_codes(entries.size):
            return pad_codes(entries, self.is_filled, n_items)
        (codes,), n_codes = encode_ids(entries)
        dtype = np.int32 if n_items <= MAX_INT32 else np.int64
        index_by_code = np.full(n_codes + 1, EMPTY_INDEX, dtype)
        index_by_code[codes] = entries
        return index_by_code[pad_codes(codes, self.is_filled, n_codes)]

    def align_queries(self, labels: Any, size: int, name: str) -> Any:
        """Return the indexer that puts `size` rows with `labels` in list order."""
        axis, n_lists = _read_axis(labels, f"entries of {name}"), len(self.is_filled)
        if axis is not None and self.queries is not None:
            if get_index(self.source) is not None and not axis.has_same_labels(
                self.queries
            ):
                # Between two pandas objects, a default index is a set of labels too.
                rows = axis.get_indexer(self.queries.names)
                if (rows != UNKNOWN_INDEX).all():
                    return rows
            return self.queries.match_labels(labels, name)
        if size != n_lists:
            raise ValueError(
                f"Got {n_lists} lists for {size} queries in {name}. Pass one list per "
                "query, in the same order."
            )
        if axis is not None and is_permuted_range(axis):
            if is_recommendations(self.source):
                return np.argsort(axis.names)
            raise ValueError(
                f"{name} has the index {format_ids(axis.names)}, and the lists have "
                "none, so it could be matched by label or by position. Pass "
                f"{name}.sort_index() for the first, or {name}.to_numpy() for the "
                "second."
            )
        self._check_same_labels("queries", axis, name)
        return slice(None)

    def align_items(self, labels: Any, name: str, *, is_index: bool = False) -> Any:
        """Return the indexer that puts items with `labels` in the lists' item order."""
        if (axis := _read_axis(labels, f"entries of {name}")) is None:
            return slice(None)
        if self.items is not None:
            return self.items.match_labels(labels, name)
        if is_permuted_range(axis) and (is_index or is_recommendations(self.source)):
            return np.argsort(axis.names)
        holds_indices = is_recommendations(self.source) or np.ma.isMA(self.source)
        if not holds_indices and self.entries.size and self.entries.dtype.kind in "iu":
            indices = axis.get_indexer(entries := np.unique(self.entries))
            if (indices != UNKNOWN_INDEX).all() and (indices != entries).any():
                raise ValueError(
                    f"The lists hold {format_ids(entries)}, which could be labels or "
                    f"positions of the items in {name}. For positions, pass "
                    f"{name}.to_numpy() or the Recommendations object. For labels, "
                    "convert the lists with pandas.Index.get_indexer first."
                )
        self._check_same_labels("items", axis, name)
        return slice(None)

    def align_matrix(
        self, X: MatrixLike, name: str, dtype: type = bool
    ) -> sp.csr_array:
        """Return `X` as CSR, with its columns in the lists' item order."""
        matrix = check_matrix(X, dtype=dtype)
        if not is_frame(X):
            return matrix
        return matrix[:, self.align_items(X.columns, name)].sorted_indices()

    def align_lists(self, source: ListsLike, k: int | None, name: str) -> RankedLists:
        """Read other lists for the same queries, in this query and item order."""
        other = self.from_input(source, k, name)
        entries, is_filled = other.entries, other.is_filled
        labels = None if other.queries is None else other.queries.names
        rows = self.align_queries(labels, len(is_filled), name)
        if not isinstance(rows, slice):
            offsets = is_filled.cumsum().reshape(is_filled.shape) - 1
            entries, is_filled = (
                entries[offsets[rows][is_filled[rows]]],
                is_filled[rows],
            )
        if self.items is not None and other.items is not None:
            indices = self.items.get_indexer(other.items.names)[entries]
            is_unknown = indices == UNKNOWN_INDEX
            entries = np.where(is_unknown, self.items.size + entries, indices)
        elif other.items is not None:
            self._check_same_labels("items", other.items, name)
        return replace(self, entries=entries, is_filled=is_filled)

    def _check_same_labels(self, axis_name: str, axis: Axis | None, name: str) -> None:
        """Raise if two arguments that are read by position have different labels."""
        if axis is None or axis.labels is None:
            return
        first_name, first = self._first_labelled.setdefault(axis_name, (name, axis))
        if not first.has_same_labels(axis):
            raise ValueError(
                f"{first_name} has the {axis_name} {format_ids(first.names)} and "
                f"{name} has {format_ids(axis.names)}, but the lists have no labels "
                "to match them with. Put both in the order of the lists."
            )


def check_lists(
    items: ListsLike, k: int | None, n_items: int, n_lists: int | None = None
) -> Array:
    """Return the first `k` item indices of each list, padded with `EMPTY_INDEX`."""
    lists = RankedLists.from_input(items, k)
    if n_lists is not None:
        lists.align_queries(None, n_lists, "X")
    return lists.to_indices(n_items)


def encode_lists(*batches: RankedLists) -> tuple[list[Array], int]:
    """Return aligned batches as padded lists of common codes, and the codes' bound."""
    codes, n_codes = encode_ids(*(batch.entries for batch in batches))
    pairs = zip(codes, batches, strict=True)
    return [pad_codes(c, batch.is_filled, n_codes) for c, batch in pairs], n_codes


def _read_axis(labels: Any, axis_name: str) -> Axis | None:
    return None if labels is None else Axis.from_labels(labels, axis_name)


def _read_entries(lists: ListsLike, k: int | None, name: str) -> tuple[Array, Array]:
    if hasattr(lists, "__array__"):
        lists = np.asanyarray(lists)
        if lists.ndim == 2:
            entries = np.asarray(lists)[:, :k]
            is_filled = ~np.ma.getmaskarray(lists)[:, :k]
            return entries.ravel() if is_filled.all() else entries[is_filled], is_filled
    if isinstance(lists, Mapping) or not all(map(is_list, lists)):
        raise ValueError(
            f"{name} must be a sequence with one ranked list per query. Wrap a single "
            "list in another, as in [items], and convert a dict with pandas.Series."
        )
    rows = [(row[:k].compressed() if np.ma.isMA(row) else row[:k]) for row in lists]
    lengths = np.array([len(row) for row in rows], dtype=np.int64)
    is_filled = np.arange(lengths.max(initial=0)) < lengths[:, None]
    return as_ids(list(chain.from_iterable(rows))), is_filled

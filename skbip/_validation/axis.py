"""The rows or columns of a matrix: all matching of labels, ids and masks."""

from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property
from numbers import Number
from typing import Any

import numpy as np

from skbip._persistence import register_record
from skbip._runtime import Array
from skbip._validation.ids import (
    UNKNOWN_INDEX,
    ByLabel,
    ByPosition,
    as_ids,
    as_objects,
    format_ids,
    get_column_names,
    get_index,
    is_collection,
    is_frame,
    is_missing,
    make_keys,
    materialize_iterator,
    read_ids,
)
from skbip._validation.parameters import check_option

_DUPLICATE_INDEX = -2
#: Below this number of integer ids, dict look-ups are faster than sorting the labels.
_MIN_IDS_FOR_BINARY_SEARCH = 65
#: Ids can be equal only within one of these groups. Any other type is its own group.
_COMPARABLE_TYPES = (
    (bool, np.bool_),
    (timedelta, np.timedelta64),
    (date, np.datetime64),
    (Number,),
    (str,),
)


@register_record("axis")
@dataclass(frozen=True, eq=False)
class Axis:
    """The rows or the columns of a matrix.

    In all methods, `name` is the name of the user's argument, for error messages.

    Attributes
    ----------
    size : int
        The number of entries.
    axis_name : str
        A plural noun for error messages, such as "items".
    labels : ndarray of shape (size,) or None
        With None, the label of each entry is its position.
    """

    size: int
    axis_name: str
    labels: Array | None = None

    @classmethod
    def from_labels(cls, labels: Any, axis_name: str) -> Axis:
        """Return an axis with a copy of `labels`. 0, 1, 2, ... is stored as None."""
        ids = read_ids(labels)
        is_default = ids.dtype.kind in "iu" and (ids == np.arange(len(ids))).all()
        return cls(len(ids), axis_name, None if is_default else ids.copy())

    @classmethod
    def from_rows(cls, X: Any, size: int, axis_name: str = "rows") -> Axis:
        if (index := get_index(X)) is None:
            return cls(size, axis_name)
        return cls.from_labels(index, axis_name)

    @classmethod
    def from_columns(cls, X: Any, size: int, axis_name: str = "columns") -> Axis:
        if not is_frame(X):
            return cls(size, axis_name)
        return cls.from_labels(get_column_names(X), axis_name)

    @property
    def names(self) -> Array:
        """The labels, or the positions if there are none."""
        return np.arange(self.size) if self.labels is None else self.labels

    def take_names(self, indices: Any) -> Array:
        """Return `names[indices]`, which a subclass can do without building `names`."""
        return self.names[indices]

    @cached_property
    def _index_by_key(self) -> dict[Hashable, int]:
        indices: dict[Hashable, int] = {}
        for index, key in enumerate(make_keys(self.names)):
            indices[key] = _DUPLICATE_INDEX if key in indices else index
        return indices

    @cached_property
    def _label_types(self) -> set[type]:
        return _collect_types(self.names)

    @cached_property
    def _numeric_labels(self) -> Array | None:
        """The labels as floats, with NaN for other types. None if none is a number.

        Labels that are all digit strings count as numbers: CSV headers and Polars'
        `pivot` store integer ids that way.
        """
        if self.labels is None or self.labels.dtype.kind not in "iufOUT":
            return None
        if self.labels.dtype.kind in "iuf":
            return self.labels.astype(float)
        labels = self.labels.tolist()
        if all(isinstance(label, str) and label.isdecimal() for label in labels):
            return np.array(list(map(float, labels)))
        if Number not in self._label_types:
            return None
        numbers = [
            x if isinstance(x, int | float | np.number) else None for x in labels
        ]
        return np.array(numbers, dtype=float)

    @property
    def has_numeric_labels(self) -> bool:
        """Whether an integer could be mistaken for one of the labels."""
        return self._numeric_labels is not None

    def get_indexer(self, ids: Array) -> Array:
        """Return the position of each of `ids`, or `UNKNOWN_INDEX`."""
        if len(ids) >= _MIN_IDS_FOR_BINARY_SEARCH and ids.dtype.kind == "i":
            names = self.names
            if self.size and names.dtype.kind == "i":
                order = np.argsort(names, kind="stable")
                if np.diff(sorted_names := names[order]).all():
                    indices = order.take(sorted_names.searchsorted(ids), mode="clip")
                    return np.where(names[indices] == ids, indices, UNKNOWN_INDEX)
        index_by_key = self._index_by_key
        positions = [index_by_key.get(key, UNKNOWN_INDEX) for key in make_keys(ids)]
        if _DUPLICATE_INDEX in positions:
            label = format_ids(ids[[positions.index(_DUPLICATE_INDEX)]])
            raise ValueError(
                f"Several {self.axis_name} have the label {label}. Make the labels "
                "unique."
            )
        return np.array(positions, np.intp)

    def find_indices(self, ids: Any, name: str, hint: str | None = "") -> Array:
        """Return the position of each id, or raise an error that ends with `hint`.

        With `hint=None` an unknown id gets `UNKNOWN_INDEX`, unless its type cannot
        equal that of any label, like "12" among integers.
        """
        ids = read_ids(ids, name)
        indices = self.get_indexer(ids)
        if not (is_unknown := indices == UNKNOWN_INDEX).any():
            return indices
        unknown_ids = ids[is_unknown]
        if hint is None or unknown_ids.dtype.kind in "bO":
            present_ids = unknown_ids[~is_missing(unknown_ids)]
            wrong_types = _collect_types(present_ids) - self._label_types
            if bool in wrong_types:
                raise ValueError(
                    f"{name} holds booleans, where ids of {self.axis_name} are "
                    "expected. Select the ids with the mask, and pass those."
                )
            if wrong_types and self.size:
                groups = [_get_type_group(type(id_)) for id_ in present_ids]
                unknown_ids = present_ids[[group in wrong_types for group in groups]]
                hint = "Convert them to the fitted type."
        if hint is None:
            return indices
        examples = "".join(
            f" Its ids look like {example!r} ({type(example).__name__})."
            for example in as_objects(self.take_names(np.arange(min(self.size, 1))))
        )
        raise ValueError(
            f"{name}: the list of fitted {self.axis_name} does not hold "
            f"{format_ids(unknown_ids)}.{examples} {hint}".strip()
        )

    def resolve_selection(
        self, selection: Any, name: str, by: str | None = None
    ) -> Array:
        """Return the positions of entries selected by position, label or boolean mask.

        `by` is "label" or "position", as `ByLabel` and `ByPosition` also specify. With
        None, `infer_selection_mode` decides what integers are.
        """
        selection, by = self.unwrap_selection(selection, by)
        values = read_ids(selection, name)
        if not len(values):
            return np.zeros(0, np.intp)
        if values.dtype == bool and is_collection(selection):
            mask = selection if get_index(selection) is not None else values
            return np.flatnonzero(self.align_values(mask, f"The mask {name}"))
        if values.dtype.kind not in "iu":
            if self.labels is None or by == "position":
                raise ValueError(
                    f"{name} must be integer indices or a boolean mask of length "
                    f"{self.size}; got {format_ids(values)}."
                )
            return self.find_indices(values, name)
        by = by or self.infer_selection_mode(values, name)
        if by == "label" and self.labels is not None:
            return self.find_indices(values, name)
        if values.min() < 0 or values.max() >= self.size:
            invalid = values[(values < 0) | (values >= self.size)]
            raise ValueError(f"{name} must lie in [0, {self.size}); got {invalid[0]}.")
        return values.astype(np.intp)

    def unwrap_selection(self, selection: Any, by: str | None) -> tuple[Any, Any]:
        """Return the selection without its wrapper, and the mode that applies to it."""
        if isinstance(selection, ByLabel | ByPosition):
            by = "label" if isinstance(selection, ByLabel) else "position"
            return selection.selection, by
        if by is None and isinstance(selection, np.ma.MaskedArray):
            by = "position"  # from Recommendations.items
        elif by is None and hasattr(selection, "get_loc") and self.has_numeric_labels:
            by = "label"  # a pandas Index
        return selection, by

    def infer_selection_mode(self, integers: Array, name: str) -> str:
        """Return "label" or "position", or raise an error if both are plausible.

        An integer within the range of the labels is a plausible label even if no
        entry has it, since it may be the id of an item that was not in the fit.
        """
        if (labels := self._numeric_labels) is None:
            return "position"
        if integers.min() < 0 or integers.max() >= self.size:
            return "label"
        is_in_range = (np.nanmin(labels) <= integers) & (integers <= np.nanmax(labels))
        is_ambiguous = labels[integers] != integers
        if not (is_in_range.any() and is_ambiguous.any()):
            return "position"
        example = integers[is_ambiguous][:1]
        raise ValueError(
            f"{name} could hold labels or positions of {self.axis_name}: position "
            f"{example[0]} has the label {format_ids(self.names[example])}. Pass "
            "skbip.ByLabel(...) or skbip.ByPosition(...), or, where the call has that "
            'parameter, by="label" or by="position".'
        )

    def check_not_integer_mask(self, selection: Any, name: str) -> None:
        """Reject one 0 or 1 for each entry, which could be a mask or a list."""
        is_sized = is_collection(selection) and hasattr(selection, "__len__")
        if not (is_sized and len(selection) == self.size > 2):
            return
        values = read_ids(selection, name)
        if values.dtype.kind in "iuf" and np.isin(values, (0, 1)).all():
            raise ValueError(
                f"{name} holds {self.size} zeros and ones. That could be a mask over "
                f"the {self.axis_name}, or name the {self.axis_name} 0 and 1. Pass a "
                "boolean mask, or each selected entry once."
            )

    def align_values(self, values: Any, name: str) -> Array:
        """Return one value for each entry. A Series or a dict is matched by label."""
        if isinstance(values, Mapping):
            indices = self.match_labels(as_ids(list(values)), name)
            return read_ids(list(values.values()))[indices]
        if not is_collection(values) or isinstance(values, set | frozenset):
            raise ValueError(
                f"{name} needs one value for each of the {self.axis_name}, in their "
                f"order or by label; got {type(values).__name__}."
            )
        array = read_ids(values, name)
        if (index := get_index(values)) is not None:
            return array[self.match_labels(index, name)]
        if len(array) != self.size:
            raise ValueError(
                f"{name} needs {self.size} labels or values, one for each of the "
                f"{self.axis_name}; got {len(array)}."
            )
        return array

    def match_labels(self, labels: Any, name: str) -> Array:
        """Return the position of each entry in `labels`, which must contain all."""
        other = Axis.from_labels(labels, f"entries of {name}")
        if self.has_same_labels(other):
            return np.arange(self.size)
        indices = other.get_indexer(self.names)
        missing = self.names[indices == UNKNOWN_INDEX]
        # If only one side has labels, a longer index may match by coincidence.
        is_one_sided = (self.labels is None) != (other.labels is None)
        if len(missing) or (is_one_sided and other.size != self.size):
            description = "positions" if self.labels is None else "labels"
            detail = f" It lacks {format_ids(missing)}." if len(missing) else ""
            raise ValueError(
                f"{name} is matched by its {other.size} labels, "
                f"{format_ids(other.names)}, but the {self.size} {self.axis_name} have "
                f"the {description} {format_ids(self.names)}.{detail} Label it as the "
                f"{self.axis_name} are, or pass a plain array in their order."
            )
        if is_one_sided and other.labels is None:
            raise ValueError(
                f"{name} has a default index, which could give positions or the labels "
                f"of the {self.axis_name}. Pass a dict by label, or a plain array."
            )
        return indices

    def has_same_labels(self, other: Axis) -> bool:
        """Return whether both axes have the same labels in the same order."""
        if self.size != other.size:
            return False
        if self.labels is None or other.labels is None:
            return np.array_equal(self.names, other.names)
        return make_keys(self.labels) == make_keys(other.labels)


def _get_type_group(id_type: type) -> type:
    """Return the type that represents all types comparable with `id_type`."""
    groups = (group for group in _COMPARABLE_TYPES if issubclass(id_type, group))
    return next(groups, (id_type,))[0]


def _collect_types(ids: Array) -> set[type]:
    examples = ids if ids.dtype == object else ids[:1]
    return set(map(_get_type_group, set(map(type, examples))))


@dataclass(frozen=True)
class NamedAxis:
    """A fitted axis, with the display names that one call's `labels` gives it."""

    fitted: Axis
    named: Axis

    @classmethod
    def from_names(cls, fitted: Axis, names: Any) -> NamedAxis:
        if names is None:
            return cls(fitted, fitted)
        labels = fitted.align_values(names, "labels")
        return cls(fitted, Axis(fitted.size, fitted.axis_name, labels))

    @property
    def names(self) -> Array:
        return self.named.names

    def align_values(self, values: Any, name: str) -> Array:
        """Return one value for each entry, matched by display name or fitted label."""
        if self.named is not self.fitted:
            with suppress(ValueError):
                return self.named.align_values(values, name)
        return self.fitted.align_values(values, name)

    def align_columns(self, table: Any, name: str) -> dict[Any, Array]:
        """Apply `align_values` to each column of a frame or a dict. None is empty.

        A frame without an index is matched by its first column that holds each display
        name or fitted label once, if it has one, and otherwise by position.
        """
        if table is None:
            return {}
        if not (is_frame(table) or isinstance(table, Mapping)):
            raise TypeError(
                f"{name} must be a frame, or a dict such as {{'party': parties}}; "
                f"got {type(table).__name__}."
            )
        columns = {
            key: self.align_values(table[key], f"{name}[{key!r}]")
            for key in (get_column_names(table) if is_frame(table) else table)
        }
        if is_frame(table) and get_index(table) is None:
            for axis in self.named, self.fitted:
                for values in columns.values() if axis.labels is not None else ():
                    order = np.argsort(indices := axis.get_indexer(values))
                    if np.array_equal(indices[order], np.arange(axis.size)):
                        return {key: column[order] for key, column in columns.items()}
        return columns

    def resolve_selection(self, selection: Any, name: str, by: str | None) -> Array:
        """Return the positions selected by label, position, mask or display name."""
        check_option(by, "by", (None, "label", "position"))
        selection, by = self.fitted.unwrap_selection(selection, by)
        selection = materialize_iterator(selection)
        self.fitted.check_not_integer_mask(selection, name)
        values = read_ids(selection, name)
        if self.fitted.labels is None or (
            values.dtype.kind in "iu" and not self.fitted.has_numeric_labels
        ):
            return self.named.resolve_selection(selection, name, by)
        try:
            return self.fitted.resolve_selection(selection, name, by)
        except ValueError:
            if self.named is self.fitted or values.dtype.kind in "iub":
                raise
        return self.named.resolve_selection(selection, name, by)

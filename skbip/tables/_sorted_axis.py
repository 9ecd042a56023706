"""An axis of many ids, stored in plain arrays that can be memory-mapped."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from skbip._kernels import compute_offsets
from skbip._persistence import register_record
from skbip._runtime import Array
from skbip._validation import UNKNOWN_INDEX, Axis, make_keys

# Up to this size, the Python objects and the dict of a plain axis take only a few MB.
_MAX_PLAIN_SIZE = 20_000
# A query for a larger fraction of the ids is faster on Python objects of all of them.
_MAX_SEARCHED_FRACTION = 0.02


@register_record("sorted_axis")
@dataclass(frozen=True, eq=False)
class SortedAxis(Axis):
    """Ascending integers or strings, which a small query finds by binary search.

    For strings, `labels` holds their concatenated UTF-8 bytes, whose order is that of
    the strings, and string i is `labels[offsets[i]:offsets[i + 1]]`.
    """

    labels: Array = None  # type: ignore[assignment]
    offsets: Array | None = None

    @cached_property
    def names(self) -> Array:
        return self.labels if self.offsets is None else self._decode(range(self.size))

    @cached_property
    def _label_types(self) -> set[type]:
        return Axis(1, self.axis_name, self.take_names([0]))._label_types

    def is_small_query(self, n_ids: int) -> bool:
        """Return whether `n_ids` are too few to justify converting all ids."""
        return n_ids <= _MAX_SEARCHED_FRACTION * self.size

    def take_names(self, indices: Any) -> Array:
        if self.offsets is None or not self.is_small_query(len(indices)):
            return self.names[indices]
        return self._decode(indices)

    def get_indexer(self, ids: Array) -> Array:
        if not self.is_small_query(len(ids)):
            return super().get_indexer(ids)
        return np.array([self._find_index(key) for key in make_keys(ids)], np.intp)

    def _find_index(self, id_: Any) -> int:
        get_key: Callable[[int], Any]
        if self.offsets is not None and isinstance(id_, str):
            id_, get_key = _encode(id_), self._get_bytes
        elif self.offsets is None and isinstance(id_, Real | Decimal):
            get_key = self.labels.item
        else:
            return UNKNOWN_INDEX
        index = bisect_left(range(self.size), id_, key=get_key)
        return index if index < self.size and get_key(index) == id_ else UNKNOWN_INDEX

    @cached_property
    def _views(self) -> tuple[Any, Any]:
        """`labels` and `offsets` as memoryviews, which index faster than arrays."""
        return self.labels.data, np.asarray(self.offsets).data

    def _get_bytes(self, index: int) -> bytes:
        data, offsets = self._views
        return bytes(data[offsets[index] : offsets[index + 1]])

    def _decode(self, indices: Any) -> Array:
        strings = (self._get_bytes(i).decode(errors="surrogatepass") for i in indices)
        return np.fromiter(strings, object, len(indices))


def compact_axis(axis: Axis, max_plain_size: int = _MAX_PLAIN_SIZE) -> Axis:
    """Return a `SortedAxis` if `axis` holds many ascending integers or strings."""
    if axis.size <= max_plain_size:
        return axis
    if axis.names.dtype.kind in "iu":
        return SortedAxis(axis.size, axis.axis_name, axis.names)
    if axis.names.dtype != object or set(map(type, axis.names)) != {str}:
        return axis
    encoded = list(map(_encode, axis.names))
    data = np.frombuffer(b"".join(encoded), np.uint8)
    offsets = compute_offsets(list(map(len, encoded)))
    return SortedAxis(axis.size, axis.axis_name, data, offsets)


def _encode(text: str) -> bytes:
    return text.encode(errors="surrogatepass")

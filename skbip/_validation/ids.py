"""Conversion of ids and labels of any type to NumPy arrays and to hashable keys."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from skbip._runtime import Array

UNKNOWN_INDEX = -1
_PLAIN_TYPES = {int, str}
_EPOCH, _MICROSECOND = datetime(1970, 1, 1), timedelta(microseconds=1)
_MAX_EXACT_FLOAT_INTEGER = 2**53


@dataclass(frozen=True)
class ByLabel:
    """Mark the integers of a selection as labels of the fitted frame.

    Parameters
    ----------
    selection : int, array-like, sequence of array-likes or dict
        Any value that the argument accepts without the wrapper.

    See Also
    --------
    ByPosition : Mark integers as positions.

    Examples
    --------
    >>> import pandas as pd
    >>> from skbip import ByLabel, PopularRecommender
    >>> X = pd.DataFrame([[1, 0, 0], [1, 1, 0], [1, 1, 1]], columns=[1, 2, 3])
    >>> model = PopularRecommender().fit(X)
    >>> lists = model.recommend(X[:1], k=1, exclude=ByLabel([2]))
    >>> X.columns[lists.items[0]].tolist()
    [3]
    """

    selection: Any


@dataclass(frozen=True)
class ByPosition:
    """Mark the integers of a selection as positions, counted from 0.

    Parameters
    ----------
    selection : int, array-like, sequence of array-likes or dict
        Any value that the argument accepts without the wrapper. The keys of a dict
        remain labels of queries.

    See Also
    --------
    ByLabel : Mark integers as labels.

    Examples
    --------
    >>> import pandas as pd
    >>> from skbip import ByPosition, PopularRecommender
    >>> X = pd.DataFrame([[1, 0, 0], [1, 1, 0], [1, 1, 1]], columns=[1, 2, 3])
    >>> model = PopularRecommender().fit(X)
    >>> lists = model.recommend(X[:1], k=1, exclude=ByPosition([2]))
    >>> X.columns[lists.items[0]].tolist()
    [2]
    """

    selection: Any


def is_collection(value: Any) -> bool:
    """Return whether `value` is an iterable other than a string or a 0-d array."""
    return (
        isinstance(value, Iterable)
        and not isinstance(value, str | bytes)
        and getattr(value, "ndim", 1) != 0
    )


def materialize_iterator(values: Any) -> Any:
    """Convert a one-pass iterable to a list, and return anything else unchanged."""
    is_iterator = is_collection(values) and not hasattr(values, "__len__")
    return list(values) if is_iterator else values


def is_frame(value: Any) -> bool:
    """Return whether `value` is a data frame of any library."""
    return hasattr(type(value), "columns")


def get_index(value: Any) -> Any:
    """Return the index of a pandas Series or DataFrame, and None for other types."""
    return value.index if hasattr(type(value), "iloc") else None


def get_column_names(frame: Any) -> Any:
    """Return the column labels. The `columns` of an Arrow table are its data."""
    return frame.column_names if hasattr(type(frame), "column_names") else frame.columns


def as_ids(values: list[Any]) -> Array:
    """Convert a list to an array in which 1, "1" and True remain distinct."""
    types = set(map(type, values))
    if types and types <= {bool, np.bool_}:
        return np.array(values)
    if bool not in types and all(issubclass(t, int | np.integer) for t in types):
        ids = np.array(values)
        if ids.dtype.kind in "iu":
            return ids
    return np.fromiter(values, dtype=object, count=len(values))


def read_ids(ids: Any, name: str = "ids") -> Array:
    """Convert one id, or a flat collection of ids, to a 1-D array."""
    if type(ids) in _PLAIN_TYPES:
        return as_ids([ids])
    if type(ids) is list:
        return as_ids(ids)
    if isinstance(ids, ByLabel | ByPosition):
        raise TypeError(
            f"{name} does not accept {type(ids).__name__}. Pass the values themselves."
        )
    if is_frame(ids) or isinstance(ids, Mapping) or getattr(ids, "ndim", 1) > 1:
        raise ValueError(
            f"{name} must be one value or a flat collection of them; got a "
            f"{type(ids).__name__} of shape {np.shape(ids) or (len(ids),)}. From a "
            "table, pass the one column that holds them."
        )
    if isinstance(ids, np.ndarray):
        return np.ma.compressed(ids) if np.ma.isMA(ids) else ids.reshape(-1)
    if not is_collection(ids):
        return as_ids([ids])
    return _read_series(ids) if hasattr(ids, "__array__") else as_ids(list(ids))


def _read_series(series: Any) -> Array:
    """Convert a column of pandas, Polars or Arrow without loss."""
    is_arrow = hasattr(series, "to_pylist")
    if nw.dependencies.is_polars_series(series):
        ids = _read_polars_series(nw.from_native(series, series_only=True))
    elif _has_arrow_object_type(series.type if is_arrow else _get_arrow_type(series)):
        ids = None
    else:
        ids = np.asarray(series)
    # One missing value makes the libraries convert integers to float64.
    if ids is None or (
        ids.dtype.kind == "f"
        and (np.abs(ids, dtype=float) >= _MAX_EXACT_FLOAT_INTEGER).any()
        and "int" in str(series.type if is_arrow else series.dtype).lower()
    ):
        values = series.to_pylist() if is_arrow else list(series)
        return np.fromiter(values, dtype=object, count=len(values))
    return ids


def _get_arrow_type(series: Any) -> Any:
    return getattr(getattr(series, "dtype", None), "pyarrow_dtype", None)


def _has_arrow_object_type(arrow_type: Any) -> bool:
    """`np.asarray` gives bytes for Arrow's UUIDs, and fails on pandas' view types."""
    return str(arrow_type) in ("extension<arrow.uuid>", "string_view", "binary_view")


def _read_polars_series(series: nw.Series[Any]) -> Array:
    dtype = series.dtype
    is_zoned = isinstance(dtype, nw.Datetime) and dtype.time_zone is not None
    if is_zoned and (series.dt.nanosecond() % 1000).max():
        raise ValueError(
            f"{series.name!r} holds time-zone-aware times with nanoseconds, which "
            "Python's datetime cannot represent. Convert them to integers."
        )
    is_number = dtype.is_numeric() and dtype not in (nw.Int128, nw.UInt128, nw.Decimal)
    is_naive_time = dtype.is_temporal() and not is_zoned and dtype != nw.Time
    if is_number or is_naive_time or dtype == nw.Boolean:
        return series.to_numpy()
    # NumPy's fixed-width strings would all be padded to the longest.
    return np.fromiter(series.to_list(), dtype=object, count=len(series))


def as_objects(ids: Array) -> list[Any]:
    """Convert to Python objects. `tolist` alone makes integers of nanosecond times."""
    if ids.dtype.kind not in "mM" or np.datetime_data(ids.dtype)[0] != "ns":
        return ids.tolist()
    microseconds = ids.astype(f"{ids.dtype.kind}8[us]")
    return microseconds.tolist() if (microseconds == ids).all() else list(ids)


def make_keys(ids: Array) -> list[Hashable]:
    """Return dict keys that are equal exactly where the ids are, in any library."""
    values = as_objects(ids)
    if set(map(type, values)) <= _PLAIN_TYPES:
        return values
    return list(map(_make_key, values))


def _make_key(value: Any) -> Hashable:
    """Convert times to nanoseconds and NaN to None, and tag booleans with a type."""
    if isinstance(value, bool | np.bool_):
        return bool, bool(value)
    if isinstance(value, np.datetime64 | np.timedelta64):
        if np.datetime_data(value.dtype)[0] != "ns":
            return _make_key(value.item())
        return datetime if value.dtype.kind == "M" else timedelta, value.astype(int)
    if isinstance(value, float | datetime) and value != value:  # NaN, or pandas' NaT
        return None
    if isinstance(value, datetime):
        zone = UTC if value.tzinfo else None
        truncated = datetime.combine(value.date(), value.timetz())
        microseconds = (truncated - _EPOCH.replace(tzinfo=zone)) // _MICROSECOND
        return zone or datetime, 1000 * microseconds + getattr(value, "nanosecond", 0)
    if type(value) is date:
        return _make_key(datetime(value.year, value.month, value.day))
    if isinstance(value, timedelta):
        nanoseconds = getattr(value, "nanoseconds", 0)
        return timedelta, 1000 * (value // _MICROSECOND) + nanoseconds
    if not isinstance(value, Hashable):
        raise ValueError(
            f"An id must be one value, such as a number or a string; got {value!r}."
        )
    return value


def format_ids(ids: Array) -> str:
    """Format the first five ids for an error message."""
    return ", ".join(map(repr, as_objects(ids[:5]))) + ", ..." * (len(ids) > 5)


def is_missing(values: Array) -> Array:
    """Return a mask of None, NaN, and the NA and NaT of pandas."""
    if values.dtype != object:
        return values != values
    # A comparison with pandas' NA returns NA, which has no truth value.
    return np.array([x is None or str(x == x) != "True" for x in values], bool)

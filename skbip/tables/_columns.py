"""Reading and validating the columns of a data frame."""

from collections.abc import Hashable
from datetime import date
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from skbip._runtime import Array
from skbip._validation import is_missing

#: A pandas, Polars, Arrow or Dask frame, or a DuckDB relation.
type Table = Any


def wrap_table(table: Table) -> nw.DataFrame[Any] | nw.LazyFrame[Any]:
    """Return `table` as a narwhals frame."""
    if isinstance(table, nw.DataFrame):
        return table
    frame = nw.from_native(table, pass_through=True)
    if not isinstance(frame, nw.DataFrame | nw.LazyFrame):
        raise TypeError(
            "Expected a table with a row for each interaction: a pandas or Polars "
            "frame, an Arrow table, a DuckDB relation or a Dask frame; got "
            f"{type(table).__name__}."
        )
    return frame


def collect_table(table: Table) -> nw.DataFrame[Any]:
    """Return `table` as an eager narwhals frame, executing it if it is lazy."""
    frame = wrap_table(table)
    return frame.collect() if isinstance(frame, nw.LazyFrame) else frame


def check_has_column(column_names: list[Any], name: Any) -> None:
    """Raise ValueError if `name` is not one of `column_names`."""
    if not isinstance(name, Hashable) or name not in column_names:
        raise ValueError(f"The table has no column {name!r}; it has {column_names}.")


def read_column(table: Table, name: Any) -> nw.Series[Any]:
    """Return a column of an eager frame."""
    frame = wrap_table(table)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError(
            "This call needs the rows of the table in order, which a lazy "
            f"{type(table).__name__} does not provide. Collect it first."
        )
    check_has_column(frame.columns, name)
    return frame.get_column(name)


def check_missing_count(name: Any, n_missing: int, n_rows: int) -> None:
    """Raise ValueError if the column `name` has missing values."""
    if n_missing:
        raise ValueError(
            f"Column {name!r} is missing a value in {n_missing} of {n_rows} rows. "
            "Drop those rows or fill them in."
        )


def check_complete(column: nw.Series[Any]) -> nw.Series[Any]:
    """Return `column`, or raise ValueError if it holds a null or a NaN."""
    native = column.to_native()
    if isinstance(getattr(native, "dtype", None), np.dtype):  # faster than null_count
        n_missing = int(is_missing(native.to_numpy()).sum())
    elif not (n_missing := column.null_count()) and column.dtype.is_float():
        n_missing = int(np.isnan(column.to_numpy()).sum())
    check_missing_count(column.name, n_missing, len(column))
    return column


def check_weight_dtype(name: Any, dtype: nw.dtypes.DType) -> None:
    """Raise ValueError unless `dtype` is numeric or boolean."""
    if not (dtype.is_numeric() or dtype == nw.Boolean):
        raise ValueError(
            f"Column {name!r} must hold numbers to serve as weights, but its type is "
            f"{dtype}. Convert it first."
        )


def check_weight_range(name: Any, min_weight: float, max_weight: float) -> None:
    """Raise ValueError unless the weights are finite and non-negative."""
    if min_weight < 0 or max_weight == np.inf:
        raise ValueError(
            f"Column {name!r} has weights from {min_weight} to {max_weight}. They "
            "must be finite and not negative: drop those rows or clip them."
        )


def read_weights(table: Table, name: Any) -> Array:
    """Return a column of finite, non-negative weights as float64."""
    column = check_complete(read_column(table, name))
    check_weight_dtype(name, column.dtype)
    weights = column.cast(nw.Float64).to_numpy()
    check_weight_range(name, weights.min(), weights.max())
    return weights


def check_time_dtype(name: Any, dtype: nw.dtypes.DType) -> None:
    """Raise ValueError unless `dtype` is numeric or temporal."""
    if not (dtype.is_numeric() or dtype.is_temporal()):
        raise ValueError(
            f"Column {name!r} must hold numbers, dates or times, but its type is "
            f"{dtype}, which may not sort by time. Convert it first."
        )


def read_times(table: Table, name: Any) -> Array:
    """Return a column of numbers, dates or times as an array that sorts by time."""
    column = check_complete(read_column(table, name))
    if column.dtype.is_numeric():
        return column.to_numpy()
    if isinstance(column.dtype, nw.Datetime) and column.dtype.time_zone:
        column = column.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    # pandas stores calendar dates as Python objects.
    if column.dtype != nw.Object or not all(isinstance(x, date) for x in column):
        check_time_dtype(name, column.dtype)
    times = column.to_numpy()
    is_dates = times.dtype == object and column.dtype != nw.Time
    return times.astype("M8[us]") if is_dates else times

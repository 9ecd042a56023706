"""Conversion of indices back to ids, in the library and dtype of the fitted table."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np

from skbip._persistence import register_record
from skbip._runtime import Array
from skbip._validation import Axis, as_objects, format_ids, make_keys, read_ids
from skbip.tables._columns import Table
from skbip.tables._factorize import Factors, decode_arrow_type
from skbip.tables._sorted_axis import SortedAxis, compact_axis


@register_record("id_column")
@dataclass(frozen=True, eq=False)
class IdColumn:
    """The distinct ids of a column, with what is needed to rebuild that column."""

    name: Any
    axis: Axis
    backend: str  # "pandas", "polars" or "pyarrow"
    dtype: Any  # of that library; None lets the library infer it

    @classmethod
    def from_factors(cls, factors: Factors, name: Any, axis_name: str) -> Self:
        axis = Axis(len(factors.ids), f"{axis_name} in {name!r}", factors.ids)
        return cls(name, axis, factors.backend, factors.dtype)

    @cached_property
    def _native(self) -> Any:
        return _build_native_column(self.axis.names, self.backend, self.dtype)

    def take(self, indices: Array) -> Any:
        """Return the ids at `indices` as a native column."""
        if isinstance(self.axis, SortedAxis) and self.axis.is_small_query(len(indices)):
            ids = self.axis.take_names(indices)
            return _build_native_column(ids, self.backend, self.dtype)
        if self.backend == "polars":
            return self._native[indices]  # much faster than gather for a few indices
        return self._native.take(indices)

    def take_nullable(self, indices: np.ma.MaskedArray) -> Any:
        """Return the ids at `indices` as a native column, with null where masked."""
        ids, is_null = self.take(indices.filled(0)), np.ma.getmaskarray(indices)
        if self.backend == "pyarrow":
            import pyarrow as pa

            return ids.take(pa.array(np.arange(len(ids)), mask=is_null))
        if self.backend == "polars":
            return ids.scatter(np.flatnonzero(is_null), None)
        import pandas as pd

        # A nullable dtype, because NaN would turn integer ids into floats.
        if isinstance(ids, np.ndarray) and ids.dtype != object:
            ids = pd.array(ids)
        ids[is_null] = None
        return ids

    def compact(self) -> Self:
        """Return the column in the form that a fitted model stores."""
        return replace(self, axis=compact_axis(self.axis))

    def with_ids(self, ids: Array) -> Self:
        """Return the column of other `ids`, in the same dtype if that can hold them."""
        axis = Axis(len(ids), self.axis.axis_name, ids)
        dtypes = [self.dtype, None]
        # pandas would replace a value that is not among the categories by NaN.
        is_categorical = self.backend == "pandas" and hasattr(self.dtype, "categories")
        if is_categorical and not all(id_ in self.dtype.categories for id_ in ids):
            dtypes = [None]
        for dtype in dtypes:
            column = replace(self, axis=axis, dtype=dtype)
            # Each library has its own exception types for a failed cast.
            with suppress(Exception):
                stored_ids = read_ids(column._native)
                if dtype is None or make_keys(stored_ids) == make_keys(ids):
                    return column
        raise ValueError(
            f"The ids {format_ids(ids)} have different types, which one {self.backend} "
            f"column {self.name!r} cannot hold. Convert them to one type."
        )


def _build_native_column(ids: Array, backend: str, dtype: Any) -> Any:
    if backend == "polars":
        import polars as pl

        # Polars would store an object array as opaque objects.
        return pl.Series(as_objects(ids) if ids.dtype == object else ids, dtype=dtype)
    if backend == "pyarrow":
        import pyarrow as pa

        return pa.array(ids, dtype and decode_arrow_type(dtype))
    import pandas as pd

    if isinstance(dtype, pd.ArrowDtype):
        values = _build_native_column(ids, "pyarrow", dtype.pyarrow_dtype)
        return pd.arrays.ArrowExtensionArray(values)
    if isinstance(dtype, pd.StringDtype):  # three times as fast as through a Series
        return pd.array(ids, dtype)
    column = pd.Series(ids, dtype=dtype)
    is_numpy = type(column.array) is pd.arrays.NumpyExtensionArray
    return column.to_numpy() if is_numpy else column.array


def build_frame(columns: dict[Any, Any], backend: str) -> Table:
    """Return a frame of the library `backend`, from arrays and native columns."""
    if backend == "polars":
        import polars as pl

        return pl.DataFrame([pl.Series(*column) for column in columns.items()])
    if backend == "pyarrow":
        import pyarrow as pa

        return pa.table(columns)
    from pandas import RangeIndex
    from pandas.api.internals import create_dataframe_from_blocks

    # For one user's list, pd.DataFrame(columns) would take longer than the ranking.
    blocks = [
        (values[None] if isinstance(values, np.ndarray) else values, np.array([index]))
        for index, values in enumerate(columns.values())
    ]
    index = RangeIndex(len(next(iter(columns.values()))))
    return create_dataframe_from_blocks(
        blocks, index, _get_column_index(*columns).view()
    )


@lru_cache(typed=True)
def _get_column_index(*names: Any) -> Any:
    import pandas as pd

    return pd.Index(names, tupleize_cols=False)

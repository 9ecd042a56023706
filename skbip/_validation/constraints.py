"""Validation of `strata` and `allowed`, and of missing values in forbidden cells."""

from collections.abc import Iterable, Iterator
from numbers import Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse as sp

from skbip._kernels import build_indicator, filter_entries
from skbip._runtime import Array, MatrixLike, split_rows
from skbip._validation.axis import Axis
from skbip._validation.filters import align_matrix
from skbip._validation.ids import format_ids, get_index, is_frame, is_missing, make_keys
from skbip._validation.matrices import check_entries, check_matrix

_CELLS_PER_BLOCK = 2**18


def read_strata(strata: Any, columns: Axis) -> Array:
    """Return the stratum of each column, numbered from 0 by first appearance."""
    if strata is None:
        return np.zeros(columns.size, np.int64)
    labels = _align_complete(strata, columns, "strata", "Give every column a stratum.")
    codes: dict[Any, int] = {}
    return np.array([codes.setdefault(key, len(codes)) for key in make_keys(labels)])


def split_missing(
    X: MatrixLike, allowed: Any
) -> tuple[MatrixLike, Iterable[sp.csr_array]]:
    """Return `X` with 0 for each NaN, and matrices that together mark those cells.

    Without `allowed`, NaN is invalid in any cell, and `X` is returned as it is.
    """
    if allowed is None:
        return X, ()
    if is_frame(X) and hasattr(X, "sparse"):
        return X.fillna(0), _iterate_missing_cells(X)
    values = check_entries(X, allow_nan=True)
    if not np.isnan(values.data if sp.issparse(values) else values).any():
        return X, ()
    values = sp.csr_array(values)
    if not is_frame(X):
        X = filter_entries(values, ~np.isnan(values.data))
    elif get_index(X) is not None:
        X = X.astype(float).fillna(0)
    else:
        filled = nw.all().cast(nw.Float64).fill_nan(0).fill_null(0)
        X = nw.from_native(X).select(filled).to_native()
    return X, [filter_entries(values, np.isnan(values.data))]


def _iterate_missing_cells(frame: Any) -> Iterator[sp.csr_array]:
    """Read a sparse frame in blocks of columns, since NaN can be its fill value."""
    for block in split_rows(frame.shape[1], 1 + _CELLS_PER_BLOCK // frame.shape[0]):
        rows, columns = np.nonzero(frame.iloc[:, block].isna().to_numpy(bool))
        yield build_indicator(rows, columns + block.start, frame.shape)


def read_allowed_cells(allowed: Any, rows: Axis, columns: Axis) -> sp.csr_array:
    """Return a matrix given as `allowed` as boolean CSR in the order of the axes."""
    try:
        cells = check_matrix(allowed)
    except ValueError as error:
        raise ValueError(
            "allowed must be Windows, or a boolean matrix with the shape of X and no "
            f"missing values. It cannot be read as a matrix: {error}"
        ) from error
    if len(invalid := cells.data[cells.data != 1]):
        raise ValueError(
            f"allowed must be boolean, or hold only 0 and 1; got {invalid[0]:g}. To "
            "allow the rated cells, pass ratings > 0."
        )
    return align_matrix(allowed, cells.astype(bool), rows, columns, "allowed")


def read_spans(windows: Any, rows: Axis, columns: Axis) -> list[Array]:
    """Return the row spans and the column spans of a `Windows` object.

    Each is an int64 array of shape (2, size), with starts and ends. Times are replaced
    by their ranks, which is all that an overlap depends on.
    """
    axes, hint = {"row": rows, "column": columns}, "Give a time beyond all others."
    times = {
        name: _align_complete(values, axis, f"Windows.{name}", hint)
        for side, axis in axes.items()
        for name in (f"{side}_start", f"{side}_end")
        if (values := getattr(windows, name)) is not None
    }
    ranks = dict(zip(times, _rank_jointly(list(times.values())), strict=True))
    spans = []
    for side, axis in axes.items():
        spans.append(span := np.empty((2, axis.size), np.int64))
        span[0] = ranks.get(f"{side}_start", -1)
        span[1] = ranks.get(f"{side}_end", np.iinfo(np.int64).max)
        if len(invalid := axis.names[span[0] > span[1]]):
            raise ValueError(
                f"Windows.{side}_start is after {side}_end for {format_ids(invalid)}."
            )
    return spans


def _align_complete(values: Any, axis: Axis, name: str, hint: str) -> Array:
    """Return one value for each index of `axis`, none of which may be missing."""
    aligned = axis.align_values(values, name)
    if len(labels := axis.names[is_missing(aligned)]):
        raise ValueError(f"{name} is missing for {format_ids(labels)}. {hint}")
    return aligned


def _rank_jointly(arrays: list[Array]) -> list[Array]:
    keys = [key for array in arrays for key in make_keys(array)]
    # The key of a time or of a boolean is (type, value).
    types = {k[0] if isinstance(k, tuple) else isinstance(k, Real) for k in keys}
    if len(types) > 1 or False in types or bool in types:
        raise ValueError(
            "Windows must be all numbers or all times, and those all with a time zone "
            "or all without. Convert text with pandas.to_datetime first."
        )
    values = np.array([key[1] if isinstance(key, tuple) else key for key in keys])
    ranks = np.unique(values, return_inverse=True)[1]
    return np.split(ranks, np.cumsum([len(array) for array in arrays]))[:-1]

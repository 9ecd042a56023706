"""`Windows`, and the conversion of `strata` and `allowed` to a constrained matrix."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from skbip._kernels import expand_row_indices, filter_entries
from skbip._runtime import MatrixLike
from skbip._validation import (
    Axis,
    check_count,
    check_data,
    format_ids,
    get_index,
    read_allowed_cells,
    read_spans,
    read_strata,
    split_missing,
)
from skbip.null_models._constrained.masks import CellMask, Mask, WindowMask
from skbip.null_models._factory import ConstrainedMatrix


@dataclass(frozen=True, eq=False, kw_only=True)
class Windows:
    """Allow the cells whose row and column existed at the same time.

    Pass this as `allowed`. Its memory grows with the number of rows plus the number of
    columns. A span includes both its ends.

    Parameters
    ----------
    row_start, row_end : array-like of shape (n_rows,), default=None
        Numbers or times, such as the release of each film. None leaves that end open.
        A pandas Series or a dict is matched with the labels of the rows.
    column_start, column_end : array-like of shape (n_columns,), default=None
        The same for the columns, such as the last visit of each user.
    max_periods : int, default=None
        An approximation for many distinct times. If over a million cells are allowed,
        the analytic solver rounds the spans outward to this many periods, which biases
        the expected counts. None and the samplers use the exact times.

    See Also
    --------
    skbip.LeverageProjector : Its `fit` takes `allowed`.

    Examples
    --------
    The last film came out after the first user had left.

    >>> from skbip.null_models import Windows, sample_fdsm
    >>> windows = Windows(row_start=[1990, 1990, 2005], column_end=[2000, 2010, 2010])
    >>> X = [[1, 0, 1], [1, 1, 0], [0, 1, 0]]
    >>> sum(sample[2, 0] for sample in sample_fdsm(X, 100, allowed=windows)).item()
    0
    """

    row_start: Any = None
    row_end: Any = None
    column_start: Any = None
    column_end: Any = None
    max_periods: int | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of rows, by which scikit-learn splits fit parameters."""
        bounds = [b for b in (self.row_start, self.row_end) if b is not None]
        return (0 if not bounds or isinstance(bounds[0], dict) else len(bounds[0]),)

    def __getitem__(self, rows: Any) -> Windows:
        """Return the windows of some rows."""
        rows = rows[0] if isinstance(rows, tuple) else rows
        selected = {
            name: np.asarray(bound)[rows]
            if get_index(bound) is None
            else bound.iloc[rows]
            for name in ("row_start", "row_end")
            if (bound := getattr(self, name)) is not None
        }
        return replace(self, **selected)


def read_constrained_matrix(
    X: MatrixLike, strata: Any, allowed: Any, dtype: type = bool
) -> ConstrainedMatrix:
    """Validate a matrix together with its constraints."""
    X, missing = split_missing(X, allowed)
    links = check_data(X, dtype=dtype)
    rows = Axis.from_rows(X, links.shape[0])
    columns = Axis.from_columns(X, links.shape[1])
    mask = read_allowed(allowed, links, rows, columns, missing)
    return ConstrainedMatrix(links, read_strata(strata, columns), mask)


def read_allowed(
    allowed: Any,
    links: sp.csr_array,
    rows: Axis,
    columns: Axis,
    missing: Iterable[sp.csr_array] = (),
) -> Mask | None:
    """Return `allowed` as a mask, or None if it forbids nothing.

    It must allow all `links`, and none of the `missing` cells from `split_missing`.
    """
    if allowed is None:
        return None
    if isinstance(allowed, Mask):
        mask = allowed
    elif isinstance(allowed, Windows):
        if allowed.max_periods is not None:
            check_count(allowed.max_periods, "Windows.max_periods", 2)
        row_spans, column_spans = read_spans(allowed, rows, columns)
        mask = WindowMask(row_spans, column_spans, allowed.max_periods)
    else:
        mask = CellMask(read_allowed_cells(allowed, rows, columns))

    def format_first_cell(cells: sp.csr_array) -> str:
        row = format_ids(rows.names[expand_row_indices(cells)[:1]])
        return f"row {row} and column {format_ids(columns.names[cells.indices[:1]])}"

    for cells in missing:
        if (invalid := filter_entries(cells, mask.allows(cells))).nnz:
            raise ValueError(
                f"X is NaN in cells that `allowed` allows, such as in "
                f"{format_first_cell(invalid)}. Set them to 0, or forbid them."
            )
    if (invalid := filter_entries(links, ~mask.allows(links))).nnz:
        raise ValueError(
            f"X has a link in {invalid.nnz:,} cell(s) that `allowed` forbids, first in "
            f"{format_first_cell(invalid)}. `allowed` must include every link."
        )
    return None if mask.allows_all else mask

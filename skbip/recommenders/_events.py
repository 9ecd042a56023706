"""A sparse matrix of weights that also stores the event times of each entry."""

from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from skbip._kernels import (
    expand_row_indices,
    find_run_offsets,
    replace_data,
    take_rows,
)
from skbip._runtime import Array
from skbip._validation import check_matrix


class PairEvents(NamedTuple):
    """The aggregates of each stored entry, as float64 arrays of shape (nnz,)."""

    last_times: Array
    first_times: Array
    counts: Array


class EventMatrix(sp.csr_array):
    """A users x items matrix of weights, with the event times of each entry.

    Pass it wherever a recommender takes a matrix. Indexing, `copy` and `astype` keep
    the times, so they stay aligned when cross-validation slices the rows. Arithmetic
    returns a matrix without times; `with_weights` attaches them again.

    See Also
    --------
    DirectRecommender : Uses the order, the recency and the number of events.
    TableRecommender : Builds this matrix from a table with a `time` column.

    Examples
    --------
    >>> from skbip import EventMatrix
    >>> X = EventMatrix.from_events([0, 0, 1, 1], [2, 0, 1, 1], times=[5, 7, 3, 9])
    >>> X[[1]].get_events()
    PairEvents(last_times=array([9.]), first_times=array([3.]), counts=array([2.]))
    """

    # The sorted cell numbers, and the (3, n_cells) aggregates. They are looked up by
    # cell, so they stay valid when a transformer removes entries in place.
    _cells: Array | None = None
    _aggregates: Array

    @classmethod
    def from_events(
        cls, rows: Any, columns: Any, times: Any, shape: tuple[int, int] | None = None
    ) -> Self:
        """Build the matrix from single events. Each distinct pair has the weight 1.

        Parameters
        ----------
        rows, columns : array-like of int of shape (n_events,)
            The user index and the item index of each event.
        times : array-like of shape (n_events,)
            Numbers or datetimes. Events with equal times are unordered.
        shape : (int, int), default=None
            By default, the smallest shape that holds every event.

        Returns
        -------
        matrix : EventMatrix
            One entry for each distinct pair.
        """
        for name, indices in ("rows", rows), ("columns", columns):
            if (dtype := np.asarray(indices).dtype).kind not in "iu":
                raise TypeError(
                    f"{name} must hold integer indices; got dtype {dtype}. For ids, "
                    "use TableRecommender."
                )
        events = sp.coo_array((np.ones(len(rows)), (rows, columns)), shape)
        times = _read_numbers(times, "times", len(rows))
        cells = events.row * np.int64(events.shape[1]) + events.col
        order = np.lexsort((times, cells))
        offsets, times = find_run_offsets(cells[order]), times[order]
        return cls.from_pairs(
            check_matrix(events, dtype=bool),
            times[offsets[1:] - 1],
            times[offsets[:-1]],
            np.diff(offsets),
        )

    @classmethod
    def from_pairs(
        cls,
        weights: sp.csr_array,
        last_times: Any,
        first_times: Any = None,
        counts: Any = None,
    ) -> Self:
        """Build the matrix from the aggregates of each (user, item) pair.

        Parameters
        ----------
        weights : CSR matrix of shape (n_users, n_items)
            Positive weights, with sorted indices and no duplicates.
        last_times, first_times : array-like of shape (nnz,)
            The times of the latest and the earliest event of each entry of
            `weights.data`. By default the earliest is the latest.
        counts : array-like of shape (nnz,), default=None
            The number of events of each entry. By default 1.

        Returns
        -------
        matrix : EventMatrix
            It can share memory with `weights`.
        """
        matrix = check_matrix(weights)
        is_csr = getattr(weights, "format", None) == "csr"
        if not (is_csr and np.array_equal(matrix.indices, weights.indices)):
            raise ValueError(
                "weights must be a CSR matrix with sorted indices, no duplicates and "
                "no stored zeros. For single events, use EventMatrix.from_events."
            )
        last = first = _read_numbers(last_times, "last_times", matrix.nnz)
        if first_times is not None:
            first = _read_numbers(first_times, "first_times", matrix.nnz)
        counts = np.ones(matrix.nnz) if counts is None else counts
        counts = _read_numbers(counts, "counts", matrix.nnz)
        if len(invalid := np.flatnonzero((first > last) | (counts < 1))):
            i = invalid[0]
            raise ValueError(
                "Expected first_times <= last_times and counts >= 1; entry "
                f"{i} has {first[i]}, {last[i]} and {counts[i]}."
            )
        return cls._from_aggregates(matrix, np.array([last, first, counts]))

    def get_events(self) -> PairEvents:
        """Return `last_times`, `first_times` and `counts`, aligned with `data`."""
        return PairEvents(*self._find_aggregates(_number_cells(self)))

    def with_weights(self, weights: Any) -> Self:
        """Return `weights`, whose entries must all be stored here, with these times."""
        matrix = check_matrix(weights)
        if matrix.shape != self.shape:
            raise ValueError(
                f"weights must have the shape {self.shape}; got {matrix.shape}."
            )
        aggregates = self._find_aggregates(_number_cells(matrix))
        return self._from_aggregates(matrix, aggregates)

    def take_rows(self, rows: Array) -> Self:
        """Return `self[rows]` for an integer array, in which -1 is an empty row."""
        matrix = take_rows(self, rows)
        cells = _number_cells(matrix, rows)
        return self._from_aggregates(matrix, self._find_aggregates(cells))

    def __getitem__(self, key: Any) -> Any:
        selected = super().__getitem__(key)
        if self._cells is None or np.ndim(selected) != 2:
            return selected
        if isinstance(key, tuple) or sp.issparse(key):
            entries = replace_data(self, np.arange(self.nnz))[key].sorted_indices()
            selected = replace_data(entries, self.data[entries.data])
            cells = _number_cells(self)[entries.data]
        else:  # whole rows need no pass over all entries
            cells = _number_cells(selected, np.arange(self.shape[0])[key])
        return self._from_aggregates(selected, self._find_aggregates(cells))

    def copy(self) -> Self:
        """Return a copy of the weights, with the same times."""
        return self._share_aggregates(super().copy())

    def astype(self, *args: Any, **kwargs: Any) -> Self:
        """Return the weights in another dtype, with the same times."""
        return self._share_aggregates(super().astype(*args, **kwargs))

    def _share_aggregates(self, other: Self) -> Self:
        if self._cells is not None:
            other._cells, other._aggregates = self._cells, self._aggregates
        return other

    @classmethod
    def _from_aggregates(cls, matrix: sp.csr_array, aggregates: Array) -> Self:
        result = cls(matrix)
        result._cells, result._aggregates = _number_cells(matrix), aggregates
        return result

    def _find_aggregates(self, cells: Array) -> Array:
        if self._cells is None:
            raise ValueError(
                "This EventMatrix has no times. Build it with from_events or "
                "from_pairs, and call with_weights after arithmetic."
            )
        if len(cells) == len(self._cells) and (cells == self._cells).all():
            return self._aggregates
        indices = self._cells.searchsorted(cells)
        if (
            not len(self._cells)
            or (self._cells.take(indices, mode="clip") != cells).any()
        ):
            raise ValueError(
                "The weights have entries without an event time. Build a new "
                "EventMatrix with from_events or from_pairs."
            )
        return self._aggregates.take(indices, axis=1)


def has_events(X: Any) -> bool:
    """Return whether `X` is an `EventMatrix` that stores times."""
    return isinstance(X, EventMatrix) and X._cells is not None


def attach_events(matrix: Any, template: Any) -> Any:
    """Return `matrix` with the times of `template`, if that stores any."""
    if matrix is template or not has_events(template):
        return matrix
    return template.with_weights(matrix)


def _number_cells(X: sp.csr_array, row_numbers: Array | None = None) -> Array:
    """Return row * n_columns + column for each stored entry, as int64."""
    rows = 0 if X.shape[0] == 1 else expand_row_indices(X)
    rows = rows if row_numbers is None else row_numbers[rows]
    return X.indices + rows * np.int64(X.shape[1])


def _read_numbers(values: Any, name: str, size: int) -> Array:
    """Return `size` finite float64 values. Datetimes are converted to seconds."""
    values = np.asarray(values)
    if values.dtype.kind in "mM":
        values = (values - np.zeros((), values.dtype)) / np.timedelta64(1, "s")
    if values.dtype.kind not in "iuf" or values.shape != (size,):
        raise ValueError(
            f"{name} must hold {size} numbers or datetime64 values; got dtype "
            f"{values.dtype} and shape {values.shape}."
        )
    if len(missing := np.flatnonzero(~np.isfinite(values))):
        raise ValueError(
            f"{name} is missing or infinite at {len(missing)} indices, starting at "
            f"{missing[0]}. Drop those events, or fill in their values."
        )
    return values.astype(np.float64)

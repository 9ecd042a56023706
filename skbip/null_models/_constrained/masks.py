"""The cells that could have been links: as a sparse matrix, or as time windows."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from skbip._kernels import (
    compute_offsets,
    count_per_column,
    count_per_row,
    downcast_indices,
    encode_one_hot,
    expand_row_indices,
    hash_rows,
    split_by_cost,
    transpose_csr,
)
from skbip._persistence import register_record
from skbip._runtime import Array, kernel

CELLS_PER_BLOCK = 2**18
#: Windows with at most this many allowed cells are solved in a few seconds as given.
MAX_EXACT_WINDOW_CELLS = 2**20


class Mask(ABC):
    """A boolean matrix that is read a block of rows at a time."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]: ...

    @abstractmethod
    def transpose(self) -> Self: ...

    @abstractmethod
    def take(self, rows: Any = slice(None), columns: Any = slice(None)) -> Self:
        """Return the mask of some rows and columns."""

    @abstractmethod
    def to_csr(self) -> sp.csr_array:
        """Return every allowed cell."""

    @abstractmethod
    def count_per_row(self) -> Array:
        """Return the number of allowed cells in each row."""

    @abstractmethod
    def hash_rows(self) -> Array:
        """Return `hash_rows(self.to_csr())`."""

    @abstractmethod
    def allows(self, links: sp.csr_array) -> Array:
        """Return for each stored entry of `links` whether its cell is allowed."""

    def coarsen(self, links: sp.csr_array) -> Self:
        """Return a superset of this mask that is faster to solve for `links`."""
        return self

    @property
    def allows_all(self) -> bool:
        return bool((self.count_per_row() == self.shape[1]).all())

    def split_rows(self) -> list[slice]:
        """Split the rows into slices of about `CELLS_PER_BLOCK` allowed cells."""
        return split_by_cost(compute_offsets(self.count_per_row()), CELLS_PER_BLOCK)

    def iterate_blocks(self) -> Iterator[tuple[slice, sp.csr_array]]:
        """Yield each slice of `split_rows` with its allowed cells."""
        return ((rows, self.take(rows).to_csr()) for rows in self.split_rows())


@register_record("cell_mask")
@dataclass(frozen=True, eq=False)
class CellMask(Mask):
    """A cell is allowed if `matrix`, boolean with sorted indices, stores it."""

    matrix: sp.csr_array

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape

    def transpose(self) -> Self:
        return type(self)(transpose_csr(self.matrix))

    def take(self, rows: Any = slice(None), columns: Any = slice(None)) -> Self:
        matrix = self.matrix[rows]
        if not isinstance(columns, slice):
            matrix = matrix[:, columns].sorted_indices()
        return type(self)(downcast_indices(matrix))

    def to_csr(self) -> sp.csr_array:
        return self.matrix

    def count_per_row(self) -> Array:
        return count_per_row(self.matrix)

    def hash_rows(self) -> Array:
        return hash_rows(self.matrix)

    def allows(self, links: sp.csr_array) -> Array:
        if not links.nnz:
            return np.zeros(0, bool)
        return self.matrix[expand_row_indices(links), links.indices]


@register_record("window_mask")
@dataclass(frozen=True, eq=False)
class WindowMask(Mask):
    """A cell is allowed where the closed spans of its row and its column overlap."""

    row_spans: Array  # (2, n_rows) int64: starts, then ends
    column_spans: Array
    max_periods: int | None = None  # for `coarsen`

    @classmethod
    def from_shape(cls, shape: tuple[int, int]) -> Self:
        """Return the mask that allows every cell."""
        return cls(np.zeros((2, shape[0]), np.int64), np.zeros((2, shape[1]), np.int64))

    @property
    def shape(self) -> tuple[int, int]:
        return self.row_spans.shape[1], self.column_spans.shape[1]

    def transpose(self) -> Self:
        return type(self)(self.column_spans, self.row_spans, self.max_periods)

    def take(self, rows: Any = slice(None), columns: Any = slice(None)) -> Self:
        row_spans = np.array(self.row_spans[:, rows], order="C")
        column_spans = np.array(self.column_spans[:, columns], order="C")
        return replace(self, row_spans=row_spans, column_spans=column_spans)

    def coarsen(self, links: sp.csr_array) -> Self:
        """Round the spans outward to `max_periods`, so that more rows share a class.

        The periods are quantiles of the spans' ends, weighted by degree / sqrt(links of
        the allowed other side). They are short where links are dense or a span allows
        little, which is where added cells change the expected counts most.
        """
        if not self.max_periods or self.count_per_row().sum() <= MAX_EXACT_WINDOW_CELLS:
            return self
        degrees, weights = (count_per_row(links), count_per_column(links)), []
        for side, mask in enumerate([self, self.transpose()]):
            weight = degrees[side] / np.sqrt(1 + mask._sum_per_row(degrees[1 - side]))
            weights.append(weight / (weight.sum() or 1))
        spans = self.row_spans.copy(), self.column_spans.copy()
        for a, b in (0, 1), (1, 0):
            bounds = spans[a][0], spans[b][1]
            _round_outward(*bounds, weights[a], weights[b], self.max_periods)
        return type(self)(*spans)

    def to_csr(self) -> sp.csr_array:
        indptr = compute_offsets(self.count_per_row())
        indices = np.empty(indptr[-1] + 1, np.int32)
        _fill_overlaps(self.row_spans, self.column_spans, indices)
        entries = np.ones(indptr[-1], bool), indices[:-1], indptr
        return downcast_indices(sp.csr_array(entries, self.shape))

    def count_per_row(self) -> Array:
        return self._sum_per_row(np.ones(self.shape[1], np.int64))

    def hash_rows(self) -> Array:
        identity = encode_one_hot(np.arange(self.shape[1]), self.shape[1])
        return self._sum_per_row(hash_rows(identity))

    def _sum_per_row(self, values: Array) -> Array:
        """Sum the `values` of the columns that have started, minus those that ended."""

        def sum_before(times: Array, limits: Array, side: Any) -> Array:
            order = np.argsort(times)
            sums = compute_offsets(values[order], values.dtype)
            return sums[np.searchsorted(times[order], limits, side)]

        started = sum_before(self.column_spans[0], self.row_spans[1], "right")
        return started - sum_before(self.column_spans[1], self.row_spans[0], "left")

    def allows(self, links: sp.csr_array) -> Array:
        rows = self.row_spans[:, expand_row_indices(links)]
        columns = self.column_spans[:, links.indices]
        return (rows[0] <= columns[1]) & (columns[0] <= rows[1])


def _round_outward(
    starts: Array, ends: Array, start_weights: Array, end_weights: Array, n_periods: int
) -> None:
    """Round one side's `starts` down and the other side's `ends` up, in place."""
    is_late, is_early = (
        starts > ends.min(),
        ends < starts.max(),
    )  # others forbid nothing
    if min(len(np.unique(starts[is_late])), len(np.unique(ends[is_early]))) < n_periods:
        return
    times = np.append(starts[is_late], ends[is_early] + 1)
    weights = np.append(start_weights[is_late], end_weights[is_early])[
        np.argsort(times)
    ]
    quantiles = np.linspace(0, weights.sum(), n_periods + 1)[1:-1]
    cuts = np.sort(times).take(
        np.searchsorted(weights.cumsum(), quantiles), mode="clip"
    )
    starts[:] = np.append(-1, cuts)[np.searchsorted(cuts, starts, "right")]
    ends[:] = np.append(cuts - 1, 2**62)[np.searchsorted(cuts, ends, "right")]


@kernel
def _fill_overlaps(rows: Array, columns: Array, indices: Array) -> None:
    """Fill the CSR `indices`, which need one spare element, given both sides' spans."""
    n_entries = 0
    for row in range(rows.shape[1]):
        start, end = rows[0, row], rows[1, row]
        for column in range(columns.shape[1]):
            indices[n_entries] = column
            n_entries += (start <= columns[1, column]) & (columns[0, column] <= end)

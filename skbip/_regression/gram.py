"""The inner products of the rows of a sparse matrix, computed one row at a time."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from skbip._kernels import (
    CsrArrays,
    compute_product_cost,
    count_per_row,
    downcast_indices,
    minimum,
    prefetch,
    replace_data,
    transpose_csr,
    unpack_csr,
)
from skbip._runtime import Array, subkernel

#: Multiply-adds in one task.
TASK_COST = 1e7
#: The ridge of a row grows with its degree to this power, which ranked best on
#: validation splits.
RIDGE_EXPONENT = 1 / 3
_N_HASH_ROUNDS = 3


class GramFactors(NamedTuple):
    """The arrays of a `Gram`, in the form that kernels take."""

    matrix: CsrArrays
    transpose: CsrArrays
    weights: Array
    is_binary: bool
    positions: Array
    transpose_positions: Array
    offset_weights: Array


@dataclass(frozen=True, eq=False)
class Gram:
    """G = X diag(weights) X' - expected, which is never stored.

    The rows and columns of X are sorted by descending degree and then by a hash of
    their structure. Samples, ties and rounding therefore do not depend on the input's
    order. A row's index in this order is its rank.

    If the entries have positions, the term of column c in G[i, j] is multiplied by a
    function of the offset position[i, c] - position[j, c]; see `weight_by_order`.
    """

    rows: Array  # (n_rows,): the input row of each rank
    ranks: Array  # (n_rows,): the rank of each input row
    columns: Array  # (n_columns,): the input column of each sorted column
    matrix: sp.csr_array  # sorted X, float32
    transpose: sp.csr_array
    weights: Array  # (n_columns,), float32
    expected: Callable[[Array, Array], Array] | None = None  # takes input rows
    #: int32 (nnz,) for `matrix` and for `transpose`; empty without positions.
    positions: tuple[Array, Array] = (np.zeros(0, np.int32),) * 2
    #: float32 (2 * max_offset + 1,), with the offset 0 in the middle; or empty.
    offset_weights: Array = field(default_factory=lambda: np.zeros(0, np.float32))

    @classmethod
    def from_matrix(
        cls,
        X: sp.csr_array | sp.csc_array,
        expected: Callable[[Array, Array], Array] | None = None,
        weights: Array | None = None,
        positions: Array | None = None,
    ) -> Self:
        """Sort X. `positions` has an integer in [0, 2**24) for each stored entry."""
        data = X.data.astype(np.float32, copy=False)
        if positions is not None:  # one complex array is permuted as fast as a real one
            data = data + np.complex64(1j) * np.float32(positions)
        transpose = type(X)((data, X.indices, X.indptr), X.shape).T.tocsr()
        columns, rows = sort_canonically(transpose)
        ranks = np.argsort(rows).astype(np.int32)
        transpose = transpose[columns]
        transpose.indices = ranks[transpose.indices]
        matrix = downcast_indices(transpose_csr(transpose))
        transpose = transpose_csr(matrix)
        weights = np.ones(X.shape[1]) if weights is None else weights[columns]
        gram = cls(
            rows,
            ranks,
            columns,
            matrix,
            transpose,
            weights.astype(np.float32),
            expected,
        )
        if positions is None:
            return gram
        offsets = (
            matrix.data.imag.astype(np.int32),
            transpose.data.imag.astype(np.int32),
        )
        matrix.data, transpose.data = (
            matrix.data.real.copy(),
            transpose.data.real.copy(),
        )
        return replace(gram, positions=offsets)

    def weight_by_order(self, exponent: float, direction: float = 0.0) -> Self:
        """Weight an offset d by (1 + |d| / 2)**-exponent * (1 + direction sign(d)).

        Positions are doubled ranks, so that ties can take their mean. The first factor
        is convex in |d|, so G stays positive semi-definite if `direction` is 0 (Polya's
        criterion). Otherwise G is asymmetric, and only its rows can be used as targets.
        """
        max_offset = (
            int(self.positions[0].max(initial=0)) if exponent or direction else -1
        )
        offsets = np.arange(-max_offset, max_offset + 1)
        weights = (1 + abs(offsets) / 2) ** -exponent * (
            1 + direction * np.sign(offsets)
        )
        return replace(self, offset_weights=weights.astype(np.float32))

    def mask_columns(self, mask: Array) -> Self:
        """Return the Gram matrix of the sorted columns that `mask` selects."""
        return replace(self, weights=self.weights * mask)

    def compute_diagonal(self) -> Array:
        """Return each rank's product with itself, without `expected`."""
        return replace_data(self.matrix, self.matrix.data**2) @ self.weights

    def compute_row_costs(self) -> Array:
        """Return the multiply-adds of each rank's products with all ranks."""
        return np.diff(compute_product_cost(self.matrix, self.transpose))

    def compute_ridge_scales(self, degrees: Array) -> Array:
        """Return the factor of the ridge: 1 at the mean degree of a link's row."""
        fitted = count_per_row(self.matrix)
        relative = np.maximum(degrees, 1) * fitted.sum() / max(fitted @ fitted, 1)
        return relative**RIDGE_EXPONENT

    def unpack(self) -> GramFactors:
        is_binary = bool((self.matrix.data == 1).all())
        matrices = unpack_csr(self.matrix), unpack_csr(self.transpose)
        order = *self.positions, self.offset_weights
        return GramFactors(*matrices, self.weights, is_binary, *order)


def sort_canonically(X: sp.csr_array) -> tuple[Array, Array]:
    """Return orders of the rows and the columns that no permutation of `X` changes.

    The sort keys are the degree and a colour refinement hash (Weisfeiler and Leman).
    Equal keys, as those of duplicate rows, stay in the input order.
    """
    entries = replace_data(X, X.data.view(f"u{X.data.itemsize}") | np.uint64(1))
    row_hashes = _mix_hashes(count_per_row(X).astype(np.uint64))
    for _ in range(_N_HASH_ROUNDS):
        column_hashes = _mix_hashes(row_hashes @ entries)
        row_hashes = _mix_hashes(entries @ column_hashes + row_hashes)
    return (
        np.lexsort((row_hashes, -count_per_row(X))),
        np.lexsort((column_hashes, -count_per_row(X.T))),
    )


def _mix_hashes(hashes: Array) -> Array:
    for _ in range(2):
        hashes = (hashes ^ hashes >> 31) * np.uint64(0xBF58476D1CE4E5B9) + 1
    return hashes


@subkernel
def add_products(factors: GramFactors, rank: int, max_rank: int, out: Array) -> int:
    """Add G[rank, :max_rank + 1] to `out`, float32 (n_rows,), and return the cost."""
    indptr, columns, values = factors.matrix
    column_indptr, ranks, column_values = factors.transpose
    cost, stop = 0, int(indptr[rank + 1])
    for entry in range(indptr[rank], stop):
        prefetch(ranks, column_indptr[columns[minimum(entry + 4, stop - 1)]])
        column = np.int64(columns[entry])
        weight = values[entry] * factors.weights[column]
        if weight == 0:
            continue
        first, last = column_indptr[column], column_indptr[column + 1]
        cost += last - first
        if len(factors.offset_weights):
            origin = len(factors.offset_weights) // 2 + factors.positions[entry]
            for other in range(np.uint64(first), np.uint64(last)):
                if ranks[other] > max_rank:
                    break
                offset = np.uint64(origin - factors.transpose_positions[other])
                value = column_values[other] * factors.offset_weights[offset]
                out[ranks[other]] += weight * value
        elif factors.is_binary:
            for other in range(np.uint64(first), np.uint64(last)):
                if ranks[other] > max_rank:
                    break
                out[ranks[other]] += weight
        else:
            for other in range(np.uint64(first), np.uint64(last)):
                if ranks[other] > max_rank:
                    break
                out[ranks[other]] += weight * column_values[other]
    return cost


@subkernel
def clear_products(
    factors: GramFactors, rank: int, max_rank: int, cost: int, out: Array
) -> None:
    """Zero the elements of `out` that `add_products` wrote at the given `cost`."""
    (indptr, columns, _), (column_indptr, ranks, _) = factors.matrix, factors.transpose
    if 16 * cost > max_rank:
        for other in range(max_rank + 1):
            out[other] = 0
        return
    for entry in range(indptr[rank], indptr[rank + 1]):
        column = np.int64(columns[entry])
        first, last = column_indptr[column], column_indptr[column + 1]
        for other in range(np.uint64(first), np.uint64(last)):
            out[ranks[other]] = 0

"""The FDSM of models that skbip 0.1 stored: independent columns, without correction."""

from dataclasses import dataclass

import numpy as np

from skbip._kernels import as_int32_arrays, maximum, minimum
from skbip._persistence import register_record
from skbip._runtime import Array, kernel
from skbip.null_models._degree.columns import (
    Columns,
    ColumnSums,
    compute_columnwise_mean,
    fill_cells,
)
from skbip.null_models._degree.margin_null import MarginNull
from skbip.null_models._distributions.saddlepoint import (
    compute_conditional_variance,
    compute_log_outer_tail,
)
from skbip.null_models._distributions.tail_sums import (
    compute_log_tail_from_outer,
    make_table,
)


@register_record("columnwise")
@dataclass(frozen=True, eq=False, kw_only=True)
class ColumnwiseFDSM(MarginNull):
    """Means in closed form, variances by regression, tails by double saddlepoint."""

    columns: Columns
    residual: float

    def _compute_free_moments(self, a: Array, b: Array, n_moments: int) -> Array:
        out, sums = np.empty((n_moments, len(a))), ColumnSums.from_columns(self.columns)
        _fill_moments(self.columns, sums, *as_int32_arrays(a, b), out)
        return out

    def _compute_free_log_tail(
        self, a: Array, b: Array, count: Array, upper: Array
    ) -> Array:
        def compute_outer(count: Array, upward: Array) -> Array:
            out = np.empty(len(count))
            _fill_tails(self.columns, *as_int32_arrays(a, b), count, upward, out)
            return out

        mean = self._compute_free_moments(a, b, 1)[0]
        return compute_log_tail_from_outer(compute_outer, count, mean, upper)


@kernel
def _fill_moments(
    columns: Columns, sums: ColumnSums, class_a: Array, class_b: Array, out: Array
) -> None:
    """Fill `out`, float64 (1 or 2, n_pairs), for int32 classes."""
    cells = np.empty((5, columns.inclusion.shape[1]))
    for i in range(len(class_a)):
        a, b = minimum(class_a[i], class_b[i]), maximum(class_a[i], class_b[i])
        out[0, i] = compute_columnwise_mean(sums, a, b)
        if len(out) > 1:
            n_columns = fill_cells(columns, a, b, cells)
            out[1, i] = compute_conditional_variance(cells, n_columns)


@kernel
def _fill_tails(
    columns: Columns,
    class_a: Array,
    class_b: Array,
    count: Array,
    upward: Array,
    out: Array,
) -> None:
    """Fill `out`, float64 (n_pairs,), with log outer tails, for int32 classes."""
    cells, degrees = np.empty((5, columns.inclusion.shape[1])), columns.degrees
    for i in range(len(out)):
        a, b = minimum(class_a[i], class_b[i]), maximum(class_a[i], class_b[i])
        n_columns = fill_cells(columns, a, b, cells)
        table = make_table(np.float64(count[i]), degrees[a], degrees[b], n_columns)
        out[i] = compute_log_outer_tail(cells, table, upward[i])

"""The cells that two rows share under a mask, and the moments of their count."""

import math
from typing import NamedTuple

import numpy as np

from skbip._kernels import maximum, minimum
from skbip._runtime import Array, kernel, subkernel
from skbip.null_models._constrained.masked_weights import RowCells
from skbip.null_models._degree.columns import MIN_POSSIBLE
from skbip.null_models._distributions.saddlepoint import (
    BOTH,
    NEITHER,
    ONLY_A,
    ONLY_B,
    SIZE,
)
from skbip.null_models._weights.conditional_poisson import (
    adjust_joint_inclusion,
    compute_joint_inclusion,
)

ABSENT = -1


class MaskedPairs(NamedTuple):
    """Pairs of a row of `left` and a row of `right`, and the columns' constraints."""

    left: RowCells
    right: RowCells
    rows_a: Array  # int64 (n_pairs,), of `left`; equal rows are adjacent
    rows_b: Array  # int64 (n_pairs,), of `right`
    has_one_link: Array  # bool (n_groups,): among the free cells of each column
    has_one_gap: Array  # bool (n_groups,)
    #: float64 (n_groups,): minus the covariance of a new row's cell with a fitted
    #: row's, over the product of their variances.
    coupling: Array
    exact_rows: bool  # whether row degrees hold exactly, and not only on average
    exact_columns: bool


@subkernel
def index_left_row(pairs: MaskedPairs, i: int, left_offsets: Array) -> None:
    """Update `left_offsets`, each group's offset in `left` or ABSENT, to pair i."""
    left, rows = pairs.left, pairs.rows_a
    if i and rows[i] == rows[i - 1]:
        return
    if i:
        for offset in range(left.indptr[rows[i - 1]], left.indptr[rows[i - 1] + 1]):
            left_offsets[left.groups[offset]] = ABSENT
    for offset in range(left.indptr[rows[i]], left.indptr[rows[i] + 1]):
        left_offsets[left.groups[offset]] = offset


@subkernel
def fill_common_cells(
    pairs: MaskedPairs, i: int, left_offsets: Array, right_offsets: Array, cells: Array
) -> int:
    """Fill `cells` with the groups that both rows of pair i may have; return how many.

    `right_offsets`, uint64 (n_groups,), is a buffer. `cells` is as in `saddlepoint`.
    """
    left, right, a, b = pairs.left, pairs.right, pairs.rows_a[i], pairs.rows_b[i]
    weight_ratio = math.exp(minimum(left.log_weights[a] - right.log_weights[b], 600.0))
    is_new, n_common = math.isnan(left.log_weights[a]), 0
    # Listing the common groups first avoids an unpredictable branch.
    for offset in range(np.uint64(right.indptr[b]), np.uint64(right.indptr[b + 1])):
        right_offsets[np.uint64(n_common)] = offset
        n_common += left_offsets[np.uint32(right.groups[offset])] != ABSENT
    for n in range(n_common):
        offset_b = right_offsets[n]
        group = np.uint32(right.groups[offset_b])
        offset_a = np.uint64(left_offsets[group])
        p, q = left.probabilities[offset_a], right.probabilities[offset_b]
        both, neither = p * q, (1 - p) * (1 - q)
        if pairs.exact_columns and 0 < p < 1 and q < 1:
            if is_new:
                both *= 1 - pairs.coupling[group] * neither
            elif pairs.has_one_link[group]:
                both = 0.0
            elif pairs.has_one_gap[group]:
                both = maximum(p + q - 1, MIN_POSSIBLE)
            else:
                p0, q0 = left.inclusion[offset_a], right.inclusion[offset_b]
                joint = left.joint_inclusion[offset_a]
                both = compute_joint_inclusion(p0, q0, joint, weight_ratio)
                both = adjust_joint_inclusion(both, p0, q0, p, q)
                both = maximum(both, MIN_POSSIBLE)
            neither = maximum(1 - p - q + both, MIN_POSSIBLE)
            neither *= is_new or not pairs.has_one_gap[group]
        cells[BOTH, n], cells[NEITHER, n] = both, neither
        cells[ONLY_A, n] = maximum(p - both, 0.0)
        cells[ONLY_B, n] = maximum(q - both, 0.0)
        cells[SIZE, n] = left.sizes[offset_a]
    return n_common


@kernel
def fill_masked_moments(pairs: MaskedPairs, means: Array, variances: Array) -> None:
    """Fill in the mean of each pair, sum(size * P(both)), and its variance.

    `means` and `variances` are float64 (n_pairs,). An empty `variances` is skipped.
    """
    n_groups = len(pairs.coupling)
    left_offsets = np.full(n_groups, ABSENT, np.int64)
    right_offsets, cells = np.empty(n_groups, np.uint64), np.empty((5, n_groups))
    left_cache = np.full((2, len(pairs.left.log_weights)), -1.0)
    right_cache = np.full((2, len(pairs.right.log_weights)), -1.0)
    for i in range(len(means)):
        index_left_row(pairs, i, left_offsets)
        n_common = fill_common_cells(pairs, i, left_offsets, right_offsets, cells)
        mean = 0.0
        for group in range(n_common):
            mean += cells[SIZE, group] * cells[BOTH, group]
        nearest = np.rint(mean)  # a constant count must have no rounding error
        means[i] = nearest if abs(mean - nearest) < 1e-9 * nearest else mean
        if len(variances):
            row_a = _get_degree_variance(pairs.left, pairs.rows_a[i], left_cache)
            row_b = _get_degree_variance(pairs.right, pairs.rows_b[i], right_cache)
            variances[i] = _compute_variance(
                cells, n_common, row_a, row_b, pairs.exact_rows
            )


@subkernel
def _get_degree_variance(rows: RowCells, row: int, cache: Array) -> tuple[float, float]:
    """Return the summed variance of a row's cells, and its finite population factor.

    `cache`, float64 (2, n_rows), holds both, or -1 until they are computed.
    """
    if cache[0, row] < 0:
        total = squares = 0.0
        for offset in range(rows.indptr[row], rows.indptr[row + 1]):
            variance = rows.probabilities[offset] * (1 - rows.probabilities[offset])
            total += rows.sizes[offset] * variance
            squares += rows.sizes[offset] * variance**2
        cache[0, row] = total = maximum(total, 1e-150)
        cache[1, row] = 1 / maximum(1 - squares / total**2, 0.5)
    return cache[0, row], cache[1, row]


@subkernel
def _compute_variance(
    cells: Array,
    n_common: int,
    row_a: tuple[float, float],
    row_b: tuple[float, float],
    exact_rows: bool,
) -> float:
    """Return the variance of the count, less the part that both degrees explain.

    Regression treats each row as if it had many cells. Its residual is therefore scaled
    as for independent rows that draw from finite populations (Hajek, 1964). With p and
    q the rows' probabilities, and u and v their variances, `pv` is sum(p * v), etc.
    """
    total = covariance_a = covariance_b = covariance_ab = 0.0
    pv = ppv = qu = qqu = uv = uuv = uvv = 0.0
    for group in range(n_common):
        size, both = cells[SIZE, group], cells[BOTH, group]
        p, q = both + cells[ONLY_A, group], both + cells[ONLY_B, group]
        u, v = p * (1 - p), q * (1 - q)
        total = total + size * both * (1 - both)
        covariance_a = covariance_a + size * both * (1 - p)
        covariance_b = covariance_b + size * both * (1 - q)
        covariance_ab = covariance_ab + size * (both - p * q)
        pv, ppv = pv + size * p * v, ppv + size * p * p * v
        qu, qqu = qu + size * q * u, qqu + size * q * q * u
        uv, uuv, uvv = uv + size * u * v, uuv + size * u * u * v, uvv + size * u * v * v
    if not exact_rows or total <= 0:
        return total
    (u_total, u_factor), (v_total, v_factor) = row_a, row_b
    v_given_a = maximum(v_total - covariance_ab**2 / u_total, 1e-9 * v_total)
    covariance_b -= covariance_a * covariance_ab / u_total
    residual = total - covariance_a**2 / u_total - covariance_b**2 / v_given_a
    from_a = maximum(qqu - qu**2 / u_total, 0.0)
    from_b = maximum(ppv - pv**2 / v_total, 0.0)
    joint = uv - uuv / u_total - uvv / v_total + uv**2 / (u_total * v_total)
    finite = u_factor * from_a + v_factor * from_b + u_factor * v_factor * joint
    if residual <= 1e-7 * total or finite <= 0:
        return 0.0
    return residual * finite / (from_a + from_b + uv)

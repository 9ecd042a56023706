"""Kernels that interpolate a pair of classes from the four pairs of nodes around it.

`class_a`, `class_b` and `count` are int32 (n_pairs,), and the results are float64.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from skbip._kernels import maximum, minimum
from skbip._runtime import Array, kernel, subkernel
from skbip.null_models._degree.columns import ColumnSums, compute_columnwise_mean
from skbip.null_models._degree.fdsm_tables import PairDistributions
from skbip.null_models._degree.new_degrees import compute_table_variance

_compute_table_variance = subkernel(inline="always")(compute_table_variance)


class Grid(NamedTuple):
    """The nodes, and the position of each class between two of them."""

    nodes: Array  # int64 (n_nodes,): classes, ascending
    below: Array  # int64 (n_classes,): the last node that is not above the class
    fraction: Array  # (n_classes,): the weight of the next node
    degrees: Array  # int64 (n_classes,): free links
    n_columns: Array  # (n_classes,): free columns
    #: (n_nodes, n_nodes) or empty: the relative change of the mean table's odds ratio.
    shifts: Array
    #: (n_nodes, n_nodes) or empty: the variance over `compute_table_variance`.
    variance_ratios: Array


@subkernel(inline="always")
def _sort_pair(a: int, b: int) -> tuple[Any, Any]:
    return np.uint32(minimum(a, b)), np.uint32(maximum(a, b))


@subkernel(forceinline=True)
def _get_corner(grid: Grid, a: int, b: int, corner: int) -> tuple[Any, Any, float]:
    """Return one of the four pairs of nodes around two classes, and its weight."""
    above_a, above_b = corner & 1, corner >> 1
    weight = grid.fraction[a] if above_a else 1 - grid.fraction[a]
    weight *= grid.fraction[b] if above_b else 1 - grid.fraction[b]
    return (
        np.uint32(grid.below[a] + above_a),
        np.uint32(grid.below[b] + above_b),
        weight,
    )


@subkernel(forceinline=True)
def _interpolate_table(grid: Grid, table: Array, a: int, b: int) -> float:
    value = 0.0
    for corner in range(4):
        i, j, weight = _get_corner(grid, a, b, corner)
        if weight > 0:
            value += weight * table[i, j]
    return value


@subkernel(forceinline=True)
def _compute_mean(sums: ColumnSums, grid: Grid, a: int, b: int) -> float:
    """Return the count whose table has (1 + shift) times the columnwise odds ratio."""
    mean = compute_columnwise_mean(sums, a, b)
    if len(grid.shifts):
        only_a, only_b = grid.degrees[a] - mean, grid.degrees[b] - mean
        neither = grid.n_columns[a] - only_a - only_b - mean
        if minimum(mean, only_a, only_b, neither) > 0:
            shift = _interpolate_table(grid, grid.shifts, a, b)
            concordant, discordant = (1 + shift) * mean * neither, only_a * only_b
            linear = discordant * (mean + neither) + concordant * (only_a + only_b)
            constant = shift * discordant * mean * neither
            root = math.sqrt(linear * linear + 4 * (discordant - concordant) * constant)
            mean += 2 * constant / (linear + root)
    return mean


@subkernel(forceinline=True)
def _compute_equal_column_variance(grid: Grid, a: int, b: int, mean: float) -> float:
    only_a, only_b = grid.degrees[a] - mean, grid.degrees[b] - mean
    neither = grid.n_columns[a] - only_a - only_b - mean
    if minimum(mean, only_a, only_b, neither) <= 0:
        return 0.0
    return _compute_table_variance(mean, only_a, only_b, neither)


@subkernel(forceinline=True)
def _compute_variance(
    grid: Grid, known: PairDistributions, a: int, b: int, mean: float
) -> float:
    if grid.fraction[a] == 0 and grid.fraction[b] == 0:
        return known.variances[grid.below[a], grid.below[b]]
    ratio = _interpolate_table(grid, grid.variance_ratios, a, b)
    return ratio * _compute_equal_column_variance(grid, a, b, mean)


@kernel(allocates=False)
def sum_shifts(
    sums: ColumnSums, grid: Grid, classes: Array, class_sizes: Array
) -> tuple[float, float]:
    """Sum the change of the mean, and its slope in the log odds, over a block's pairs.

    `classes` is the block's int64 range of classes.
    """
    change = slope = 0.0
    for b in classes:
        for a in range(classes[0], b + 1):
            n_others = (class_sizes[b] - 1) / 2 if a == b else class_sizes[b]
            i, j = _sort_pair(a, b)
            mean, n_pairs = _compute_mean(sums, grid, i, j), class_sizes[a] * n_others
            change += n_pairs * (mean - compute_columnwise_mean(sums, i, j))
            slope += n_pairs * _compute_equal_column_variance(grid, i, j, mean)
    return change, slope


@kernel(allocates=False)
def fill_means(
    sums: ColumnSums, grid: Grid, class_a: Array, class_b: Array, out: Array
) -> None:
    """Fill `out`, of shape (n_pairs,), with the means."""
    for k in range(len(out)):
        a, b = _sort_pair(class_a[k], class_b[k])
        out[k] = _compute_mean(sums, grid, a, b)


@kernel(allocates=False)
def fill_moments(
    sums: ColumnSums,
    grid: Grid,
    known: PairDistributions,
    class_a: Array,
    class_b: Array,
    out: Array,
) -> None:
    """Fill `out`, of shape (2, n_pairs), with the means and the variances."""
    for k in range(len(class_a)):
        a, b = _sort_pair(class_a[k], class_b[k])
        out[0, k] = mean = _compute_mean(sums, grid, a, b)
        out[1, k] = _compute_variance(grid, known, a, b, mean)


@kernel(allocates=False)
def fill_tails(
    sums: ColumnSums,
    grid: Grid,
    known: PairDistributions,
    class_a: Array,
    class_b: Array,
    count: Array,
    upper: Array,
    out: Array,
) -> None:
    """Fill `out`, of shape (n_pairs,), with log tails, upper ones where `upper`.

    Each corner is read at the count with the same (count - mean) / variance. A log tail
    is nearly the variance times a function of that, and so nearly linear in a degree.
    """
    mean = precision = 0.0
    for k in range(len(out)):
        a, b = _sort_pair(class_a[k], class_b[k])
        if k == 0 or class_a[k] != class_a[k - 1] or class_b[k] != class_b[k - 1]:
            mean = _compute_mean(sums, grid, a, b)
            precision = 1 / maximum(_compute_variance(grid, known, a, b, mean), 1e-300)
        low = maximum(grid.degrees[a] + grid.degrees[b] - grid.n_columns[a], 0.0)
        high = minimum(float(grid.degrees[a]), sums.n_shareable[a])
        is_node = grid.fraction[a] == 0 and grid.fraction[b] == 0
        if is_node:
            low = known.min_counts[grid.below[a], grid.below[b]]
            high = known.max_counts[grid.below[a], grid.below[b]]
        is_impossible = count[k] > high if upper[k] else count[k] < low
        if is_impossible or (count[k] <= low if upper[k] else count[k] >= high):
            out[k] = -math.inf if is_impossible else 0.0
            continue
        log_tail, tails = 0.0, known.log_tails[1 if upper[k] else 0]
        for corner in range(4):
            i, j, weight = _get_corner(grid, a, b, corner)
            if weight > 0 and known.max_counts[i, j] > known.min_counts[i, j]:
                distance = (count[k] - mean) * precision * known.variances[i, j]
                x = float(count[k]) if is_node else known.means[i, j] + distance
                min_knot, max_knot = known.min_counts[i, j], known.max_counts[i, j] - 1
                knot = int(minimum(maximum(x, min_knot), max_knot))
                left = tails[known.offsets[i, j] + knot]
                right = tails[known.offsets[i, j] + knot + 1]
                log_tail += weight * (left + (x - knot) * (right - left))
        out[k] = minimum(log_tail, 0.0)

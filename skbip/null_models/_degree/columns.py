"""Independent columns that draw rows by weight: the start of the SDSM and the FDSM."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from skbip._kernels import maximum, minimum
from skbip._persistence import register_record
from skbip._runtime import Array, subkernel
from skbip.null_models._degree.margins import Margins
from skbip.null_models._distributions.saddlepoint import (
    BOTH,
    NEITHER,
    ONLY_A,
    ONLY_B,
    SIZE,
)
from skbip.null_models._weights.conditional_poisson import compute_joint_inclusion
from skbip.null_models._weights.newton import DegreeCounts, FittedWeights

MIN_POSSIBLE = 1e-100  # the floor of a probability that the degrees do not rule out


@register_record("columns")
class Columns(NamedTuple):
    """How each group of columns in a class's block draws the rows of the class.

    The first four are float64 (n_classes, n_groups), and an unused group has size 0.
    The others have shape (n_classes,).
    """

    inclusion: Array  # the probability that a column has a given row of the class
    joint_inclusion: Array  # the same for two given rows
    group_sizes: Array
    group_degrees: Array  # the mean number of free links of a column
    log_weights: Array
    block_rows: Array  # the number of rows in the block
    degrees: Array  # free links
    class_sizes: Array
    block: Array


class ColumnSums(NamedTuple):
    """The sums over all columns that the mean needs, as float64 (n_classes,)."""

    log_weights: Array
    inclusion: Array
    joint_inclusion: Array
    n_shareable: Array

    @classmethod
    def from_columns(cls, columns: Columns) -> ColumnSums:
        terms = columns.inclusion, columns.joint_inclusion, columns.group_degrees > 1
        sums = [(columns.group_sizes * term).sum(axis=1) for term in terms]
        return cls(columns.log_weights, *sums)


def fit_columns(
    margins: Margins, fit_block: Callable[[DegreeCounts, DegreeCounts], FittedWeights]
) -> tuple[Columns, float]:
    """Fit each block. Also return the largest `FittedWeights.residual`."""
    degrees, sizes, fits = margins.degrees - margins.n_forced, margins.class_sizes, []
    for block in range(margins.n_blocks):
        rows = DegreeCounts(*(x[margins.block == block] for x in (degrees, sizes)))
        fits.append(fit_block(rows, DegreeCounts(*margins.count_column_degrees(block))))
    n_groups = max((len(fit.inclusion) for fit in fits), default=0)
    by_group, by_class = np.zeros((4, len(sizes), n_groups)), np.zeros((2, len(sizes)))
    columns = Columns._make([*by_group, *by_class, degrees, sizes, margins.block])
    for block, fit in enumerate(fits):
        classes = margins.block == block
        cells = classes, slice(len(fit.inclusion))
        columns.inclusion[cells] = fit.inclusion.T
        columns.joint_inclusion[cells] = fit.joint_inclusion.T
        columns.group_degrees[cells], columns.group_sizes[cells] = fit.groups
        columns.log_weights[classes] = fit.log_weights
        columns.block_rows[classes] = sizes[classes].sum()
    return columns, max((fit.residual for fit in fits), default=0.0)


@subkernel(forceinline=True)
def compute_columnwise_mean(sums: ColumnSums, a: int, b: int) -> float:
    """Return (w_b d_a - w_a d_b) / (w_b - w_a) for the classes a <= b."""
    ratio = math.exp(sums.log_weights[a] - sums.log_weights[b])
    degree_a, degree_b = sums.inclusion[a], sums.inclusion[b]
    mean = compute_joint_inclusion(degree_a, degree_b, sums.joint_inclusion[a], ratio)
    mean = minimum(maximum(mean, 0.0), sums.n_shareable[a])
    nearest = np.rint(mean)  # a constant count must have no rounding error
    return nearest if abs(mean - nearest) < 1e-7 * nearest else mean


@subkernel
def fill_cells(columns: Columns, a: int, b: int, cells: Array) -> float:
    """Fill `cells`, as in `saddlepoint`, for the classes a <= b; return n_columns."""
    ratio, n_columns = math.exp(columns.log_weights[a] - columns.log_weights[b]), 0.0
    for group in range(cells.shape[1]):
        p, q = columns.inclusion[a, group], columns.inclusion[b, group]
        both = compute_joint_inclusion(p, q, columns.joint_inclusion[a, group], ratio)
        # A cell that the column's degree rules out must be exactly 0.
        degree = columns.group_degrees[a, group]
        both = maximum(both, MIN_POSSIBLE) if degree > 1 else 0.0
        neither = maximum(1 - p - q + both, MIN_POSSIBLE)
        cells[BOTH, group] = both
        cells[ONLY_A, group] = maximum(p - both, MIN_POSSIBLE)
        cells[ONLY_B, group] = maximum(q - both, MIN_POSSIBLE)
        cells[NEITHER, group] = neither if degree < columns.block_rows[a] - 1 else 0.0
        cells[SIZE, group] = columns.group_sizes[a, group]
        n_columns += columns.group_sizes[a, group]
    return n_columns

"""Corrections for row degrees that hold exactly, and not only in expectation.

They matter where a row has few columns to choose from or a few columns of high degree,
and where a few rows hold most of the links.
"""

import numpy as np

from skbip._runtime import Array, kernel
from skbip.null_models._degree.columns import Columns, fill_cells
from skbip.null_models._degree.margins import FIXED
from skbip.null_models._distributions.saddlepoint import BOTH, NEITHER, SIZE
from skbip.null_models._weights.anderson import solve_fixed_point
from skbip.null_models._weights.conditional_poisson import (
    TILT_TOLERANCE,
    adjust_joint_inclusion,
    compute_odds,
    condition_rows,
    tilt_rows,
)

#: A row with this fraction of the links constrains the counts of other such rows.
DOMINANT_FRACTION = 0.01
_MAX_DOMINANT_CLASSES = 24  # the regression's cost grows with the fifth power of this
# The correction is skipped if, to first order, it moves no count by this many standard
# deviations and no cell by these log odds.
_MIN_EFFECT, _MIN_LOG_ODDS = 0.012, 0.04
# Limits that keep the first-order corrections inside the support of a count.
_MAX_VARIANCE_RATIO, _MAX_CELL_LOSS = 4.0, 0.9


def fix_row_degrees(columns: Columns) -> tuple[Array, Array] | None:
    """Return link probabilities and column tilts, of shape (n_classes, n_groups).

    Each row draws its exact degree with the odds of `columns`, which are then tilted
    until they have their degrees again. Return None if the effect is negligible.
    """
    p, sizes = columns.inclusion, columns.group_sizes
    variance = sizes * p * (1 - p)
    total = np.maximum(variance.sum(axis=1), 1e-300)
    centered = p - ((variance * p).sum(axis=1) / total)[:, None]
    # To first order, the constraint adds centered / total to each log odds.
    effect = np.sqrt((variance * centered**2).sum(axis=1)) / total
    log_odds = (np.abs(centered) * (sizes > 0)).max(axis=1, initial=0) / total
    if effect.max() <= _MIN_EFFECT and log_odds.max() <= _MIN_LOG_ODDS:
        return None
    probabilities, tilts = p.copy(), np.zeros_like(p)
    for block in range(columns.block.max() + 1):
        rows = np.flatnonzero(columns.block == block)
        cells = np.ix_(rows, np.flatnonzero(sizes[rows[0]]))
        degrees = columns.degrees[rows]
        probabilities[cells], tilts[cells] = _fit_column_tilts(
            p[cells],
            sizes[cells][0].astype(np.int64),
            columns.class_sizes[rows, None],
            degrees,
        )
    return probabilities, tilts


def _fit_column_tilts(
    target: Array, group_sizes: Array, class_sizes: Array, degrees: Array
) -> tuple[Array, Array]:
    """Return probabilities with the column sums of `target`, and their tilts."""
    odds = np.maximum(target, 1e-150) / np.maximum(1 - target, 1e-16)
    p, row_tilts = np.empty_like(target), np.zeros(len(degrees))
    totals = degrees, np.ones(len(degrees), np.int64), np.arange(len(degrees) + 1)

    def compute_step(tilts: Array) -> tuple[Array, float]:
        tilted = odds * compute_odds(tilts)
        tilted = tilt_rows(tilted, group_sizes, degrees, TILT_TOLERANCE, row_tilts)
        p[:] = condition_rows(tilted, group_sizes, *totals)[0]
        variance = (class_sizes * (p * (1 - p))).sum(axis=0)
        step = (class_sizes * (target - p)).sum(axis=0) / np.maximum(variance, 1e-9)
        return step, np.abs(step).max()

    return p, solve_fixed_point(compute_step, np.zeros(len(group_sizes)), 1e-3)[0]


def compute_mean_shifts(columns: Columns, probabilities: Array, nodes: Array) -> Array:
    """Return the relative change of the odds ratio of each node pair's mean table."""
    block = columns.block[nodes]
    i, j = np.nonzero(np.triu(block[:, None] == block))
    sums, cells = np.zeros((5, len(i))), np.empty((5, probabilities.shape[1]))
    _sum_tables(columns, probabilities, nodes[i], nodes[j], cells, sums)
    varies = sums[:4].min(axis=0) > 1e-12
    (both, only_a, only_b, neither, change), i, j = (
        sums[:, varies],
        i[varies],
        j[varies],
    )
    change = np.maximum(change, -_MAX_CELL_LOSS * np.minimum(both, neither))
    change = np.minimum(change, _MAX_CELL_LOSS * np.minimum(only_a, only_b))
    concordant = (1 + change / both) * (1 + change / neither)
    discordant = (1 - change / only_a) * (1 - change / only_b)
    shifts = np.zeros((len(nodes), len(nodes)))
    shifts[i, j] = shifts[j, i] = concordant / discordant - 1
    return shifts


@kernel(allocates=False)
def _sum_tables(
    columns: Columns,
    new: Array,
    class_a: Array,
    class_b: Array,
    cells: Array,
    out: Array,
) -> None:
    """Add each mean table to `out[:4]`, and the change under `new` to `out[4]`."""
    for pair in range(len(class_a)):
        a, b, old = class_a[pair], class_b[pair], columns.inclusion
        fill_cells(columns, a, b, cells)
        for g in range(cells.shape[1]):
            p, q, both, size = new[a, g], new[b, g], cells[BOTH, g], cells[SIZE, g]
            for cell in range(4):
                out[cell, pair] += size * cells[cell, g]
            if both > 0:  # a cell that the column's degree excludes stays empty
                joint = adjust_joint_inclusion(both, old[a, g], old[b, g], p, q)
                joint = joint if cells[NEITHER, g] > 0 else p + q - 1
                out[4, pair] += size * (joint - both)


def compute_variance_ratios(columns: Columns, a: Array, b: Array) -> Array:
    """Return var(count | the pair's degrees) / var(count | all row degrees).

    `a` and `b` are classes. The ratio is 1 unless both are dominant.
    """
    ratios, degrees = np.ones(len(a)), columns.degrees
    for block in set(columns.block[a].tolist()) - {FIXED}:
        classes = np.flatnonzero(columns.block == block)
        n_links = degrees[classes] @ columns.class_sizes[classes]
        dominant = classes[degrees[classes] >= DOMINANT_FRACTION * n_links]
        dominant = dominant[-_MAX_DOMINANT_CLASSES:]
        pairs = np.flatnonzero(np.isin(a, dominant) & np.isin(b, dominant))
        if len(pairs) and columns.block_rows[classes[0]] > 3:
            indices = np.searchsorted(dominant, [a[pairs], b[pairs]])
            ratios[pairs] = _regress_on_degrees(columns, dominant, *indices)
    return ratios.clip(1, _MAX_VARIANCE_RATIO)


def _regress_on_degrees(columns: Columns, classes: Array, a: Array, b: Array) -> Array:
    """Return the ratio of residual variances for the pairs `classes[a], classes[b]`."""
    p, sizes = columns.inclusion[classes], columns.group_sizes[classes[0]]
    n = len(classes)
    log_weights, joint = columns.log_weights[classes], np.empty((n, n, len(sizes)))
    _fill_joint_inclusions(columns, classes, joint)
    means = (joint * sizes).sum(axis=2)
    row_covariance = means - np.einsum("ag,bg,g->ab", p, p, sizes)
    row_variance = (p * (1 - p) * sizes).sum(axis=1)

    # The identity of `compute_joint_inclusion` also gives the mean count of three rows.
    gaps = np.stack([log_weights[side, None] - log_weights for side in (a, b)])
    use_a = np.abs(gaps[0]) > np.abs(gaps[1])
    ratio = np.exp(np.where(use_a, *gaps).clip(-300, 300))
    differs, mean = np.abs(1 - ratio) > 1e-7, means[a, b, None]
    triple_means = mean - ratio * np.where(use_a, means[b], means[a])
    triple_means /= np.where(differs, 1 - ratio, 1)

    # The regressors are the pair's two degrees, then the other rows of each class.
    regressors = np.column_stack([a, b, np.tile(np.arange(n), (len(a), 1))])
    n_others = columns.class_sizes[classes] - np.eye(n)[a] - np.eye(n)[b]
    n_rows = np.column_stack([np.ones((len(a), 2)), n_others.clip(0) * differs])
    products = np.einsum("pg,cg,g->pc", joint[a, b], p, sizes)
    products = np.take_along_axis(products, regressors, axis=1)
    count_covariance = n_rows * (np.column_stack([mean, mean, triple_means]) - products)
    covariance = row_covariance[regressors[:, :, None], regressors[:, None]]
    covariance *= n_rows[:, :, None] * n_rows[:, None]
    diagonal = np.einsum("pii->pi", covariance)
    diagonal += n_rows * (row_variance - row_covariance.diagonal())[regressors]
    diagonal += 1e-7 * (diagonal + 1e-3)  # singular, as the degrees have a fixed sum
    variance = (joint[a, b] * (1 - joint[a, b]) * sizes).sum(axis=1)

    def compute_residual(n_regressors: int) -> Array:
        rhs = count_covariance[:, :n_regressors, None]
        slopes = np.linalg.solve(covariance[:, :n_regressors, :n_regressors], rhs)
        explained = (slopes * rhs).sum(axis=(1, 2))
        return np.maximum(variance - explained, 1e-5 * variance + 1e-300)

    return compute_residual(2) / compute_residual(n + 2)


@kernel
def _fill_joint_inclusions(columns: Columns, classes: Array, out: Array) -> None:
    """Fill `out`, of shape (len(classes), len(classes), n_groups)."""
    cells = np.empty((5, out.shape[2]))
    for j in range(len(classes)):
        for i in range(j + 1):
            fill_cells(columns, classes[i], classes[j], cells)
            for group in range(out.shape[2]):
                out[i, j, group] = out[j, i, group] = cells[BOTH, group]

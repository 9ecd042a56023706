"""Row weights under a mask: each column draws its degree from its own allowed rows.

The probability of a cell follows from a few numbers for its row and its column, so a
mask with many cells needs no table of them. Classes and groups are as in `PooledCells`.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp
from scipy.special import logit

from skbip._kernels import (
    compute_offsets,
    expand_row_indices,
    filter_entries,
    maximum,
    minimum,
)
from skbip._persistence import register_record
from skbip._runtime import Array, kernel, raise_if_cancelled
from skbip.null_models._constrained.forced_cells import PooledCells
from skbip.null_models._constrained.masks import CellMask, Mask
from skbip.null_models._weights.anderson import solve_fixed_point
from skbip.null_models._weights.conditional_poisson import (
    MAX_FREQUENCIES,
    TILT_TOLERANCE,
    add_inclusions,
    allocate_frequency_table,
    compute_inclusion_term,
    compute_odds,
    fill_frequencies,
    fill_inclusions,
    find_tilt,
)
from skbip.null_models._weights.newton import ConvergenceError

# Tolerances of the expected degrees, in standard deviations. The FDSM's are looser,
# since they only have to be small beside the error of its approximation.
_FDSM_TOLERANCE, _SDSM_TOLERANCE, _COLUMN_TOLERANCE = 1e-3, 1e-7, 0.01
_MAX_RESIDUAL = 0.05  # a larger error raises ConvergenceError
_MIN_P, _MAX_P = 1e-100, 1 - 1e-12  # 0 and 1 are reserved for forced cells


@register_record("row_cells")
class RowCells(NamedTuple):
    """The cells of some rows that can be links, as CSR arrays over the groups."""

    indptr: Array  # int64
    groups: Array  # int32
    sizes: Array  # int64: the number of the group's columns that the row may have
    probabilities: Array  # 1 for a forced link
    inclusion: Array  # the probability before the row's own degree is fixed
    joint_inclusion: Array  # the same for two rows of the class
    log_weights: Array  # (n_rows,); NaN for a row that was not fitted


@register_record("masked_weights")
@dataclass(frozen=True, eq=False)
class MaskedWeights:
    """The fitted parameters, from which `compute_cells` derives probabilities."""

    mask: Mask  # (n_classes, n_groups)
    class_component: Array
    group_component: Array
    forced: sp.csr_array
    group_sizes: Array
    free_degrees: Array  # (n_classes,)
    log_weights: Array  # (n_classes,)
    tilts: Array  # (n_groups,): an independent cell's logit is log weight + tilt
    frequency_offsets: Array  # (n_groups + 1,); empty if degrees hold only on average
    frequencies: Array  # (n_frequencies, 4), from `fill_frequencies` for each group
    row_tilts: Array  # (n_groups,): what the rows' constraints add to the log odds
    residual: float

    def compute_cells(self, classes: Array) -> RowCells:
        """Return the cells of these classes."""
        allowed = self.mask.take(classes).to_csr()
        components = self.class_component[classes]
        is_free = _mark_free_cells(allowed, components, self.group_component)
        kept = is_free | CellMask(self.forced[classes]).allows(allowed)
        allowed, log_weights = filter_entries(allowed, kept), self.log_weights[classes]
        cells = _allocate_cells(allowed, self.group_sizes[allowed.indices], log_weights)
        _fill_probabilities(
            (compute_odds(self.tilts), compute_odds(self.row_tilts)),
            (self.frequency_offsets, self.frequencies),
            (compute_odds(log_weights), self.free_degrees[classes], is_free[kept]),
            allocate_frequency_table(),
            cells,
        )
        return cells

    @classmethod
    def solve(
        cls, pooled: PooledCells, exact_degrees: bool
    ) -> tuple[Self, FreeColumns]:
        """Fit the FDSM if `exact_degrees`, and otherwise the SDSM."""
        columns = FreeColumns(pooled)
        degrees = pooled.class_degrees - (pooled.forced @ pooled.group_sizes)
        blocks = columns.iterate_blocks()
        n_free = sum(pooled.group_sizes[groups] @ cells for groups, cells in blocks)

        def compute_step(log_weights: Array) -> tuple[Array, float]:
            mean, variance = columns.fit_tilts(log_weights, exact_degrees)
            return _compute_newton_step(degrees - mean, variance)

        start = logit((degrees + 0.25) / (n_free + 0.5))
        tolerance = _FDSM_TOLERANCE if exact_degrees else _SDSM_TOLERANCE
        log_weights, residual = solve_fixed_point(compute_step, start, tolerance)
        if not residual <= _MAX_RESIDUAL:
            raise ConvergenceError.from_residual(residual)
        offsets = compute_offsets(columns.n_frequencies)
        weights = cls(
            pooled.mask,
            pooled.class_component,
            pooled.group_component,
            pooled.forced,
            pooled.group_sizes,
            degrees,
            log_weights,
            columns.tilts,
            offsets if exact_degrees else offsets[:0],
            np.vstack([np.zeros((0, 4)), *columns.frequencies]),
            np.zeros(len(columns.tilts)),
            float(residual),
        )
        return (weights._fit_row_tilts(pooled) if exact_degrees else weights), columns

    def _fit_row_tilts(self, pooled: PooledCells) -> Self:
        """Tilt the columns until rows with exact degrees give them their degrees."""

        def compute_step(row_tilts: Array) -> tuple[Array, float]:
            weights = replace(self, row_tilts=row_tilts)
            mean, variance = np.zeros((2, len(row_tilts)))
            for classes in self.mask.split_rows():
                raise_if_cancelled()
                cells = weights.compute_cells(np.r_[classes])
                n_rows = pooled.class_sizes[classes].repeat(np.diff(cells.indptr))
                p = cells.probabilities
                mean += np.bincount(cells.groups, n_rows * p, len(mean))
                variance += np.bincount(cells.groups, n_rows * p * (1 - p), len(mean))
            return _compute_newton_step(pooled.group_degrees - mean, variance)

        tilts, _ = solve_fixed_point(compute_step, self.row_tilts, _COLUMN_TOLERANCE)
        return replace(self, row_tilts=tilts)


def _mark_free_cells(cells: sp.csr_array, by_row: Array, by_column: Array) -> Array:
    """Mark the entries whose row and column are in the same component."""
    return by_row[expand_row_indices(cells)] == by_column[cells.indices]


def _allocate_cells(cells: sp.csr_array, sizes: Array, log_weights: Array) -> RowCells:
    layout = cells.indptr.astype(np.int64), cells.indices.astype(np.int32, copy=False)
    ones = (np.ones(cells.nnz) for _ in range(3))
    return RowCells._make([*layout, sizes.astype(np.int64), *ones, log_weights])


def _compute_newton_step(error: Array, variance: Array) -> tuple[Array, float]:
    """Return the change of the log odds, and the worst error in standard deviations."""
    variance = np.maximum(variance, 1e-3)
    return error / variance, np.abs(error / np.sqrt(variance)).max()


class FreeColumns:
    """The free cells by column group, and the results of the last `fit_tilts`."""

    def __init__(self, pooled: PooledCells) -> None:
        self.pooled, self.mask = pooled, pooled.mask.transpose()
        self.degrees = pooled.group_degrees - pooled.class_sizes @ pooled.forced
        self.tilts, self.variances = np.zeros((2, len(self.degrees)))
        self.n_rows, self.n_frequencies = np.zeros((2, len(self.degrees)), np.int64)
        self.frequencies: list[Array] = []

    def iterate_blocks(self) -> Iterator[tuple[slice, sp.csr_array]]:
        """Yield slices of groups with their free cells, as (group, class) matrices."""
        by_class, by_group = self.pooled.class_component, self.pooled.group_component
        for groups, cells in self.mask.iterate_blocks():
            raise_if_cancelled()
            is_free = _mark_free_cells(cells, by_group[groups], by_class)
            yield groups, cells if is_free.all() else filter_entries(cells, is_free)

    def fit_tilts(self, log_weights: Array, exact_degrees: bool) -> Array:
        """Give each group its degree. Return each class's mean degree and variance."""
        moments, self.frequencies = np.zeros((2, len(log_weights))), []
        for groups, cells in self.iterate_blocks():
            self.n_rows[groups] = cells @ self.pooled.class_sizes
            capacity = np.minimum(self.n_rows[groups] // 2 + 3, MAX_FREQUENCIES).sum()
            frequencies = np.empty((capacity * exact_degrees, 4))
            n_frequencies = self.n_frequencies[groups]
            _fit_tilts(
                (cells.indptr.astype(np.int64), cells.indices.astype(np.int32)),
                (compute_odds(log_weights), self.pooled.class_sizes, moments),
                (self.degrees[groups], self.pooled.group_sizes[groups]),
                allocate_frequency_table(),
                (
                    self.tilts[groups],
                    self.variances[groups],
                    n_frequencies,
                    frequencies,
                ),
            )
            self.frequencies.append(frequencies[: n_frequencies.sum()].copy())
        return moments


@kernel
def _fit_tilts(
    cells: tuple[Array, Array],
    classes: tuple[Array, Array, Array],
    groups: tuple[Array, Array],
    table: Array,
    out: tuple[Array, Array, Array, Array],
) -> None:
    """Fill `out` for each group, and add to the `moments` (2, n_classes) of the rows.

    If `frequencies` has no rows, the cells stay independent, as in the SDSM.
    """
    (indptr, indices), (weights, class_sizes, moments) = cells, classes
    (degrees, group_sizes), (tilts, variances, n_frequencies, frequencies) = groups, out
    odds, tilted = np.empty(len(weights)), np.empty(len(weights))
    p, joint = np.empty(len(weights)), np.zeros(len(weights))
    sizes, n_stored = np.empty(len(weights), np.int64), 0
    tolerance = TILT_TOLERANCE if len(frequencies) else 1e-10
    for g in range(len(degrees)):
        rows, degree = indices[indptr[g] : indptr[g + 1]], np.float64(degrees[g])
        n = len(rows)
        if not n:
            continue
        for i in range(n):
            odds[i], sizes[i] = weights[rows[i]], class_sizes[rows[i]]
        tilts[g] = find_tilt(odds[:n], sizes, degree, tolerance, tilts[g], tilted)
        for i in range(n):
            p[i] = 0 if len(frequencies) else tilted[i]
        if len(frequencies):
            totals = degrees[g : g + 1], group_sizes[g : g + 1]
            n_frequencies[g] = fill_frequencies(tilted[:n], sizes, *totals, table)
        add_inclusions(tilted[:n], table, n_frequencies[g], p, joint)
        for j in range(n_frequencies[g]):
            for component in range(4):
                frequencies[n_stored, component] = table[component, j]
            n_stored += 1
        variances[g] = 0
        for i in range(n):
            variance = p[i] * (1 - p[i])
            moments[0, rows[i]] += group_sizes[g] * p[i]
            moments[1, rows[i]] += group_sizes[g] * variance
            variances[g] += sizes[i] * variance


@kernel
def _fill_probabilities(
    group_odds: tuple[Array, Array],
    group_frequencies: tuple[Array, Array],
    rows: tuple[Array, Array, Array],
    table: Array,
    out: RowCells,
) -> None:
    """Fill the free entries of `out`: given the column's degree, then the row's."""
    (tilts, row_tilts), (offsets, frequencies) = group_odds, group_frequencies
    weights, degrees, is_free = rows
    odds, conditioned = np.empty(len(tilts)), np.empty(len(tilts))
    entries, sizes = np.empty(len(tilts), np.int64), np.empty(len(tilts), np.int64)
    for row in range(len(degrees)):
        n = 0
        for entry in range(out.indptr[row], out.indptr[row + 1]):
            if not is_free[entry]:
                continue
            g = out.groups[entry]
            p = tilted = weights[row] * tilts[g] / (1 + weights[row] * tilts[g])
            joint = p * p
            if len(offsets):
                p = joint = 0.0
                for f in frequencies[offsets[g] : offsets[g + 1]]:
                    terms = compute_inclusion_term(tilted, (f[0], f[1], f[2], f[3]))
                    p, joint = p + terms[0], joint + terms[1]
            p = minimum(maximum(p, _MIN_P), _MAX_P)
            out.probabilities[entry] = out.inclusion[entry] = p
            out.joint_inclusion[entry], odds[n] = joint, p / (1 - p) * row_tilts[g]
            entries[n], sizes[n] = entry, out.sizes[entry]
            n += 1
        if n and len(offsets):
            fill_inclusions(odds[:n], sizes[:n], degrees[row], table, conditioned[:n])
            for i in range(n):
                p = minimum(maximum(conditioned[i], _MIN_P), _MAX_P)
                out.probabilities[entries[i]] = p


def compute_new_row_cells(
    n_allowed: sp.csr_array, degrees: Array, column_logits: Array, exact_degrees: bool
) -> RowCells:
    """Return the cells of rows that draw their degrees with the columns' odds alone.

    `n_allowed` (n_rows, n_groups) counts the allowed columns of each group.
    """
    cells = _allocate_cells(n_allowed, n_allowed.data, np.full(len(degrees), np.nan))
    odds = compute_odds(column_logits)[cells.groups]
    _fill_new_rows(odds, degrees, exact_degrees, allocate_frequency_table(), cells)
    return cells


@kernel
def _fill_new_rows(
    odds: Array, degrees: Array, exact_degrees: bool, table: Array, out: RowCells
) -> None:
    for row in range(len(degrees)):
        entries = slice(out.indptr[row], out.indptr[row + 1])
        sizes, p = out.sizes[entries], out.probabilities[entries]
        if degrees[row] == 0 or degrees[row] == sizes.sum():
            p.fill(minimum(degrees[row], 1))
        elif exact_degrees:
            fill_inclusions(odds[entries], sizes, degrees[row], table, p)
        else:
            find_tilt(odds[entries], sizes, np.float64(degrees[row]), 1e-10, 0.0, p)

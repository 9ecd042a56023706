"""The analytic approximation of the fixed degree sequence model.

It starts from independent columns, and corrects for the exact degrees of the rows.
Distributions are computed for pairs of *nodes*, and interpolated between them. The
nodes are the classes, except that fewer are used where their degrees are close.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import logit

from skbip._kernels import as_int32_arrays
from skbip._persistence import register_record
from skbip._runtime import Array
from skbip.null_models._degree.columns import Columns, ColumnSums, fit_columns
from skbip.null_models._degree.fdsm_row_correction import (
    DOMINANT_FRACTION,
    compute_mean_shifts,
    compute_variance_ratios,
    fix_row_degrees,
)
from skbip.null_models._degree.fdsm_tables import (
    PairDistributions,
    PairSpecs,
    compute_distributions,
)
from skbip.null_models._degree.interpolation import (
    Grid,
    fill_means,
    fill_moments,
    fill_tails,
    sum_shifts,
)
from skbip.null_models._degree.margin_null import MarginNull
from skbip.null_models._degree.margins import FIXED, Margins
from skbip.null_models._degree.new_degrees import (
    compute_table_variance,
    make_expected_table,
)
from skbip.null_models._weights.newton import fit_fdsm

# Between nodes, logit(degree / n_columns) grows by at most this. Interpolation then
# changes a tail by up to 6%. With few classes, every class is a node.
_NODE_SPACING, _MAX_UNTHINNED_CLASSES = 0.15, 48
# The steps of exact summation for all pairs of nodes: a few tenths of a second.
_MAX_EXACT_STEPS = 2e9


@register_record("analytic")
@dataclass(frozen=True, eq=False, kw_only=True)
class AnalyticFDSM(MarginNull):
    """`column_tilts` and `shifts` are empty if the rows' correction is negligible."""

    columns: Columns
    residual: float
    nodes: Array
    max_exact_steps: float
    #: (n_classes, n_groups): what the rows' constraints add to a column's log odds.
    column_tilts: Array = field(default_factory=lambda: np.zeros((0, 0)))
    shifts: Array = field(default_factory=lambda: np.zeros((0, 0)))  # as in `Grid`
    distributions: PairDistributions | None = None  # of all pairs of nodes

    @classmethod
    def fit(cls, margins: Margins, n_strata: int = 1) -> Self:
        """Solve the model. Strata share one budget for exact summation."""
        columns, residual = fit_columns(margins, fit_fdsm)
        model = cls.from_margins(
            margins,
            columns=columns,
            residual=residual,
            nodes=select_nodes(columns),
            max_exact_steps=_MAX_EXACT_STEPS / n_strata,
        )
        if (correction := fix_row_degrees(columns)) is None:
            return model
        probabilities, tilts = correction
        shifts = compute_mean_shifts(columns, probabilities, model.nodes)
        _calibrate_shifts(columns, model._sums, model._grid._replace(shifts=shifts))
        return replace(model, column_tilts=tilts, shifts=shifts)

    def precompute_tables(self, n_jobs: int | None) -> Self:
        if self.distributions is not None:
            return self
        block = self.block[self.nodes]
        return self._with_distributions(block[:, None] == block, n_jobs)

    @cached_property
    def _sums(self) -> ColumnSums:
        return ColumnSums.from_columns(self.columns)

    @cached_property
    def _grid(self) -> Grid:
        degrees, n_columns = self.columns.degrees, self.columns.group_sizes.sum(axis=1)
        nodes = self.nodes if len(self.nodes) else np.zeros(1, np.int64)
        below = (np.searchsorted(nodes, np.arange(len(degrees)), "right") - 1).clip(0)
        low, high = degrees[nodes[below]], degrees[nodes.take(below + 1, mode="clip")]
        fraction = (degrees - low) / np.maximum(high - low, 1) * (self.block != FIXED)
        ratios = np.zeros((0, 0))
        if (known := self.distributions) and known.means.size:
            margins = degrees[nodes, None], degrees[nodes], n_columns[nodes]
            tables = make_expected_table(known.means, *margins)
            ratios = known.variances / compute_table_variance(*tables).clip(1e-300)
        return Grid(nodes, below, fraction, degrees, n_columns, self.shifts, ratios)

    def _compute_free_moments(self, a: Array, b: Array, n_moments: int) -> Array:
        out, classes = np.empty((n_moments, len(a))), as_int32_arrays(a, b)
        if n_moments == 1:
            fill_means(self._sums, self._grid, *classes, out[0])
        else:
            fill_moments(self._sums, *self._get_tables(a, b), *classes, out)
        return out

    def _compute_free_log_tail(
        self, a: Array, b: Array, count: Array, upper: Array
    ) -> Array:
        out, tables = np.empty(len(a)), self._get_tables(a, b)
        fill_tails(self._sums, *tables, *as_int32_arrays(a, b, count), upper, out)
        return out

    def _get_tables(self, a: Array, b: Array) -> tuple[Grid, PairDistributions | None]:
        """Return a grid and distributions that cover the nodes around these pairs."""
        if self.distributions is not None:
            return self._grid, self.distributions
        below = self._grid.below
        above = below + (self._grid.fraction > 0)
        requested = np.zeros((len(self._grid.nodes),) * 2, bool)
        for i in below[a], above[a]:
            for j in below[b], above[b]:
                requested[i, j] = True
        model = self._with_distributions(requested | requested.T, 1)
        return model._grid, model.distributions

    def _with_distributions(self, requested: Array, n_jobs: int | None) -> Self:
        """Compute the pairs of nodes that the symmetric boolean `requested` marks."""
        requested = np.triu(requested)
        a, b = (self.nodes[index] for index in np.nonzero(requested))
        means = self._compute_free_moments(a, b, 1)[0]
        specs = PairSpecs(a, b, means, compute_variance_ratios(self.columns, a, b))
        n_pairs = max(len(self.nodes) * (len(self.nodes) + 1) / 2, 1)
        # Without tilts, a row depends on many columns, so saddlepoints are accurate.
        steps = self.max_exact_steps / n_pairs ** (1 if self.column_tilts.size else 1.5)
        distributions = compute_distributions(
            requested, specs, self.columns, self.column_tilts, steps, n_jobs
        )
        return replace(self, distributions=distributions)


def select_nodes(columns: Columns) -> Array:
    """Return the classes that are nodes: the ends of bins, and all dominant classes."""
    free = np.flatnonzero(columns.block != FIXED)
    if len(free) <= _MAX_UNTHINNED_CLASSES:
        return free
    degrees, block = columns.degrees[free], columns.block[free]
    bins = logit(degrees / columns.group_sizes[free].sum(axis=1)) // _NODE_SPACING
    starts_bin = (np.diff(bins) != 0) | (np.diff(block) != 0)
    # The first class of a bin is a node. So is its last, unless the next class is near.
    is_gap = (np.diff(bins) != 1) | (np.diff(block) != 0)
    is_gap |= np.diff(np.log(degrees)) > _NODE_SPACING / 3
    is_node = np.append(True, starts_bin) | np.append(starts_bin & is_gap, True)
    n_links = np.bincount(block, degrees * columns.class_sizes[free])
    return free[is_node | (degrees >= DOMINANT_FRACTION * n_links[block])]


def _calibrate_shifts(columns: Columns, sums: ColumnSums, grid: Grid) -> None:
    """Scale each block's odds ratios in place, so that its means have the right total.

    The total is that without shifts, because the column degrees fix it.
    """
    for block in range(columns.block.max() + 1):
        classes = np.flatnonzero(columns.block == block)
        nodes = np.ix_(*2 * [columns.block[grid.nodes] == block])
        for _ in range(20):
            excess, slope = sum_shifts(sums, grid, classes, columns.class_sizes)
            step = np.clip(-excess / max(slope, 1e-300), -1, 1)
            grid.shifts[nodes] += (1 + grid.shifts[nodes]) * np.expm1(step)
            if abs(step) < 1e-4:
                break

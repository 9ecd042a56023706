"""The count distributions of pairs of nodes: exact if cheap, else by saddlepoint."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from skbip._kernels import compute_offsets, maximum, minimum, split_by_cost
from skbip._persistence import register_record
from skbip._runtime import Array, kernel, map_tasks, subkernel
from skbip.null_models._degree.columns import Columns, fill_cells
from skbip.null_models._distributions.pair_pmf import (
    add_logs,
    center_log_pmf,
    fill_exact_log_pmf,
    fill_saddlepoint_log_pmf,
    find_count_range,
)
from skbip.null_models._distributions.saddlepoint import BOTH, NEITHER

_STEPS_PER_TASK, _STEPS_PER_COUNT, _STEPS_PER_PAIR = 3e7, 200, 1e5


@register_record("laws")
class PairDistributions(NamedTuple):
    """Five symmetric tables of shape (n_nodes, n_nodes), and the tails of all pairs."""

    offsets: Array  # the column of the pair's count 0 in `log_tails`
    min_counts: Array
    max_counts: Array
    means: Array
    variances: Array
    log_tails: Array  # (2, n_counts): lower and upper


class PairSpecs(NamedTuple):
    """Pairs of classes a <= b, and the moments to impose on their distributions."""

    classes_a: Array
    classes_b: Array
    means: Array
    variance_ratios: Array  # the variance is divided by this


def compute_distributions(
    requested: Array,
    specs: PairSpecs,
    columns: Columns,
    tilts: Array,
    max_exact_steps: float,
    n_jobs: int | None,
) -> PairDistributions:
    """Return the distributions of `specs`, which lists the true cells of `requested`.

    `tilts` (n_classes, n_groups) is added to the columns' log odds, or is empty. A
    distribution is summed exactly if that takes at most `max_exact_steps`.
    """
    lengths = columns.degrees[specs.classes_a] + 1
    costs = lengths * _STEPS_PER_COUNT + int(_STEPS_PER_PAIR + max_exact_steps / 4)
    blocks = split_by_cost(compute_offsets(costs), _STEPS_PER_TASK)
    max_columns = columns.group_sizes.sum(axis=1).max()
    log_factorials = gammaln(np.arange(2 * max_columns + 1) + 1)
    shared = specs, columns, tilts, log_factorials, max_exact_steps
    parts = map_tasks(_compute_block, blocks, *shared, n_jobs=n_jobs)
    ranges, variances, log_tails = map(np.hstack, zip(*parts, strict=True))
    tables = []
    for values in compute_offsets(lengths)[:-1], *ranges, specs.means, variances:
        tables.append(table := np.zeros(requested.shape, values.dtype))
        table[requested] = table.T[requested] = values
    return PairDistributions._make([*tables, log_tails])


def _compute_block(
    block: slice,
    specs: PairSpecs,
    columns: Columns,
    tilts: Array,
    log_factorials: Array,
    max_steps: float,
) -> tuple[Array, Array, Array]:
    """Return the count ranges, variances and log tails of `specs[block]`."""
    specs = PairSpecs(*(np.array(values[block]) for values in specs))
    a, b = columns.degrees[specs.classes_a], columns.degrees[specs.classes_b]
    n_states = np.minimum((a + 3) * (a + b + 2), 4 * max_steps / b.clip(1))
    scratch = (
        np.empty((5, columns.group_sizes.shape[1])),
        np.empty((4, a.max(initial=0) + 1)),
        np.empty(int(n_states.max(initial=0))),
    )
    log_tails = np.full((2, np.sum(a + 1)), -np.inf)
    out = np.empty((2, len(a)), np.int64), np.empty(len(a)), log_tails
    _fill_block(specs, columns, tilts, log_factorials, max_steps, scratch, out)
    return out


@kernel(allocates=False)
def _fill_block(
    specs: PairSpecs,
    columns: Columns,
    tilts: Array,
    log_factorials: Array,
    max_steps: float,
    scratch: tuple[Array, Array, Array],
    out: tuple[Array, Array, Array],
) -> None:
    (cells, by_count, states), (ranges, variances, log_tails), offset = scratch, out, 0
    log_pmf, approximate, knots = by_count[0], by_count[1], by_count[2:]
    for pair in range(len(variances)):
        class_a, class_b = specs.classes_a[pair], specs.classes_b[pair]
        a, b = columns.degrees[class_a], columns.degrees[class_b]
        n_columns = fill_cells(columns, class_a, class_b, cells)
        for group in range(tilts.shape[1]):
            _tilt_cells(cells, group, math.exp(tilts[class_a, group]))
        low, high = find_count_range(cells, a, b)
        variances[pair] = math.nan
        if low < high:
            is_exact = n_columns * (high + 1) * (a + b - high + 16) <= max_steps
            if is_exact:
                fill_exact_log_pmf(cells, (a, b), high, log_factorials, states, log_pmf)
            has_approximation = False
            for c in range(low, high + 1):
                if not is_exact or log_pmf[c] == -math.inf:
                    if not has_approximation:
                        fill_saddlepoint_log_pmf(
                            cells, (a, b), log_factorials, knots, approximate
                        )
                    log_pmf[c], has_approximation = approximate[c], True
                log_pmf[c] *= specs.variance_ratios[pair]
            mean = specs.means[pair] - low
            variances[pair] = center_log_pmf(log_pmf[low : high + 1], mean)
        # The range is empty if the margins cannot hold a second row of the class.
        if math.isnan(variances[pair]):
            low = high = minimum(maximum(low, 0), maximum(high, 0))
            log_pmf[low] = variances[pair] = 0.0
        ranges[0, pair], ranges[1, pair] = low, high
        lower = upper = -math.inf
        for i in range(high - low):
            lower = add_logs(lower, log_pmf[low + i])
            upper = add_logs(upper, log_pmf[high - i])
            log_tails[0, offset + low + i] = minimum(lower, 0.0)
            log_tails[1, offset + high - i] = minimum(upper, 0.0)
        log_tails[0, offset + high] = log_tails[1, offset + low] = 0
        offset += a + 1


@subkernel(inline="always")
def _tilt_cells(cells: Array, group: int, odds: float) -> None:
    """Multiply the odds of each of the two links by `odds`."""
    cells[BOTH, group] *= odds
    cells[NEITHER, group] /= odds
    total = cells[0, group] + cells[1, group] + cells[2, group] + cells[3, group]
    for cell in range(4):
        cells[cell, group] /= total

"""The double saddlepoint approximation of a pair's count, given both degrees.

Each column falls independently into one cell of the pair's `Table`. `cells` is float64
of shape (5, n_groups): for each group of equal columns, the four probabilities and the
group's size. The covariance of the cell totals is the Laplacian of a graph on four
nodes, which Gaussian elimination factors without subtraction.
"""

import math

from skbip._kernels import maximum, minimum
from skbip._runtime import Array, subkernel
from skbip.null_models._distributions.tail_sums import (
    Table,
    compute_log_peak,
    compute_log_tail_ratio,
    sum_reciprocals,
)

type Triple = tuple[float, float, float]
#: The negated covariances of the cells 01, 02, 03, 12, 13 and 23.
type Couplings = tuple[float, float, float, float, float, float]

BOTH, ONLY_A, ONLY_B, NEITHER, SIZE = range(5)
UNTILTED = (1.0, 1.0, 1.0, 1.0)
# The change of the first three cells when the count rises by 1 at fixed degrees.
_COUNT_DIRECTION = (1.0, -1.0, -1.0)


@subkernel
def compute_cell_moments(cells: Array, tilt: Table) -> tuple[Table, Couplings]:
    """Return the means and couplings of the cell totals, with odds scaled by `tilt`."""
    m0 = m1 = m2 = m3 = c01 = c02 = c03 = c12 = c13 = c23 = 0.0
    for group in range(cells.shape[1]):
        p0, p1 = cells[0, group] * tilt[0], cells[1, group] * tilt[1]
        p2, p3 = cells[2, group] * tilt[2], cells[3, group] * tilt[3]
        scale, size = 1 / (p0 + p1 + p2 + p3), cells[SIZE, group]
        p0, p1, p2, p3 = p0 * scale, p1 * scale, p2 * scale, p3 * scale
        n0, n1, n2 = size * p0, size * p1, size * p2
        m0, m1, m2, m3 = m0 + n0, m1 + n1, m2 + n2, m3 + size * p3
        c01, c02, c03 = c01 + n0 * p1, c02 + n0 * p2, c03 + n0 * p3
        c12, c13, c23 = c12 + n1 * p2, c13 + n1 * p3, c23 + n2 * p3
    return (m0, m1, m2, m3), (c01, c02, c03, c12, c13, c23)


@subkernel
def _solve_covariance(
    couplings: Couplings, rhs: Triple, ridge: float
) -> tuple[Triple, Triple, float]:
    """Solve with the first three cells' covariance; return x, pivots and x . rhs."""
    (c01, c02, c03, c12, c13, c23), (r0, r1, r2) = couplings, rhs
    v0 = c01 + c02 + c03 + ridge
    f1, f2 = c01 / v0, c02 / v0
    c12, c13, c23 = c12 + f1 * c02, c13 + f1 * c03, c23 + f2 * c03
    v1 = c12 + c13 + ridge
    g2 = c12 / v1
    v2 = c23 + g2 * c13 + ridge
    r1 += f1 * r0
    r2 += f2 * r0 + g2 * r1
    y0, y1, x2 = r0 / v0, r1 / v1, r2 / v2
    x1 = y1 + g2 * x2
    return (y0 + f1 * x1 + f2 * x2, x1, x2), (v0, v1, v2), y0 * r0 + y1 * r1 + x2 * r2


@subkernel
def _apply_step(tilt: Table, step: Triple, length: float) -> Table:
    f0, f1 = math.exp(length * step[0]), math.exp(length * step[1])
    return tilt[0] * f0, tilt[1] * f1, tilt[2] * math.exp(length * step[2]), tilt[3]


@subkernel
def _compute_residual_variance(couplings: Couplings) -> float:
    """Return the variance of the count after regression on both degrees."""
    variance = 1 / _solve_covariance(couplings, _COUNT_DIRECTION, 1e-200)[2]
    return variance if variance > 1e-40 else 0.0


@subkernel
def compute_conditional_variance(cells: Array, n_columns: float) -> float:
    """Return the residual variance with the finite population correction."""
    couplings = compute_cell_moments(cells, UNTILTED)[1]
    return _compute_residual_variance(couplings) * (n_columns / (n_columns - 1))


@subkernel
def extrapolate_tilt(tilt: Table, mean: Table, target: Table) -> Table:
    """Return the tilt that gives `target`, if `tilt` gives `mean` on equal columns."""
    return (
        tilt[0] * maximum(target[0] / (mean[0] + 1e-30), 1e-40),
        tilt[1] * maximum(target[1] / (mean[1] + 1e-30), 1e-40),
        tilt[2] * maximum(target[2] / (mean[2] + 1e-30), 1e-40),
        tilt[3] * maximum(target[3] / (mean[3] + 1e-30), 1e-40),
    )


@subkernel
def solve_saddlepoint(
    cells: Array, table: Table, tilt: Table, tolerance: float
) -> tuple[float, Table, float, Couplings]:
    """Find the tilt whose mean is `table`, by Newton's method from `tilt`.

    Return log P(table), the tilt, the odds of one more count, and the couplings.
    """
    for n_left in range(49, -1, -1):
        mean, couplings = compute_cell_moments(cells, tilt)
        error = table[0] - mean[0], table[1] - mean[1], table[2] - mean[2]
        step, pivots, decrement = _solve_covariance(couplings, error, 1e-7)
        if decrement < tolerance or not n_left:
            break
        # This damping cannot overshoot on a sum of log-sum-exp terms.
        s0, s1, s2 = step
        length = maximum(s0, s1, s2, 0.0) - minimum(s0, s1, s2, 0.0)
        damping = math.log1p(minimum(length, 50.0)) / length if length > 1 else 1.0
        tilt = _apply_step(tilt, step, damping)

    log_pmf = -minimum(decrement, 1.0) / 2  # the effect of the remaining step
    for group in range(cells.shape[1]):
        total = cells[0, group] * tilt[0] + cells[1, group] * tilt[1]
        total += cells[2, group] * tilt[2] + cells[3, group] * tilt[3]
        log_pmf += cells[SIZE, group] * math.log(total)
    for cell in range(4):
        log_pmf -= table[cell] * math.log(tilt[cell])
    for pivot in pivots:
        log_pmf += compute_log_peak(pivot)
    # Near the mean a tail has many terms, so the remaining step matters to the odds.
    remainder = step[1] + step[2] - step[0] if n_left else 0.0
    odds = tilt[1] * tilt[2] / (tilt[0] * tilt[3]) * math.exp(remainder)
    return log_pmf, tilt, odds, couplings


@subkernel
def _compute_log_degree_mass(couplings: Couplings) -> float:
    """Return the log probability that both degrees equal their means."""
    c01, c02, c03, c12, c13, c23 = couplings
    variance_a, variance_b = c02 + c03 + c12 + c13, c01 + c03 + c12 + c23
    variance_b -= (c03 - c12) ** 2 / maximum(variance_a, 1e-200)
    return compute_log_peak(variance_a) + compute_log_peak(variance_b)


@subkernel
def compute_log_outer_tail(cells: Array, table: Table, upward: bool) -> float:
    """Return the log outer tail at the count of `table`, given its degrees."""
    mean, couplings = compute_cell_moments(cells, UNTILTED)
    variance = _compute_residual_variance(couplings)
    if minimum(*table) < 0 or variance == 0:
        return -math.inf
    # Conditioning adds a slope to the log mass, which would move the mean of a small
    # matrix's count. Find it by a finite difference, and remove it.
    log_degree_mass, slope = _compute_log_degree_mass(couplings), 0.0
    if variance > 1e-6:
        step = _solve_covariance(couplings, _COUNT_DIRECTION, 1e-200)[0]
        delta = 1e-3 * variance
        shifted = compute_cell_moments(cells, _apply_step(UNTILTED, step, delta))[1]
        slope = (_compute_log_degree_mass(shifted) - log_degree_mass) / delta
    tilt = extrapolate_tilt(UNTILTED, mean, table)
    log_pmf, _, odds, tilted = solve_saddlepoint(cells, table, tilt, 1e-3)
    log_pmf -= slope * (table[0] - mean[0]) + log_degree_mass
    ratio = _compute_residual_variance(tilted) * sum_reciprocals(table)
    odds *= math.exp(-slope)
    return log_pmf + compute_log_tail_ratio(table, odds, ratio, upward)

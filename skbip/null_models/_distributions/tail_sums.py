"""Log tail probabilities of a co-occurrence count.

Two rows a and b divide the columns into a 2 x 2 `Table`: both, only a, only b, neither.
Given the degrees, the count in the first cell determines the others. A tail is the mass
at the count times a sum of hypergeometric ratios. An *outer* tail includes the count
and extends away from the mean, upward or downward.
"""

import math
from collections.abc import Callable

import numpy as np

from skbip._kernels import minimum
from skbip._runtime import Array, kernel, subkernel

type Table = tuple[float, float, float, float]

#: A tail that includes the mean is at least 1 - exp(-0.3) = 0.26. An approximate outer
#: tail can approach 1 near the mean, and its complement would then look significant.
MAX_LOG_OUTER_TAIL = -0.3


def compute_log_tail_from_outer(
    compute_outer: Callable[[Array, Array], Array],
    count: Array,
    mean: Array,
    upper: Array,
) -> Array:
    """Return log P(>= count) where `upper`, and log P(<= count) elsewhere.

    `compute_outer(count, upward)` returns log outer tails.
    """
    step = np.where(upper, 1, -1)
    is_outer = (count - mean) * step > 0
    outer = compute_outer(np.where(is_outer, count, count - step), is_outer == upper)
    inner = np.log1p(-np.exp(np.minimum(outer, MAX_LOG_OUTER_TAIL)))
    return np.where(is_outer, np.minimum(outer, 0), inner)


@subkernel
def make_table(count: float, degree_a: float, degree_b: float, n: float) -> Table:
    """Return the table of two rows with these degrees among `n` columns."""
    return count, degree_a - count, degree_b - count, n - degree_a - degree_b + count


@subkernel
def compute_log_peak(variance: float) -> float:
    """Return the log mass at the mean of a Poisson count with this variance.

    This is the saddlepoint's 1 / sqrt(2 pi variance) without the error of Stirling's
    formula, so it holds down to variance 0, at the edge of the support.
    """
    if variance > 8:
        return -0.5 * math.log(2 * math.pi * variance) - 1 / (12 * variance)
    if variance <= 0:
        return 0.0
    return variance * (math.log(variance) - 1) - math.lgamma(variance + 1)


@subkernel
def compute_log_tail_ratio(
    table: Table, odds: float, variance_ratio: float, upward: bool
) -> float:
    """Return log(outer tail / mass at the count).

    `odds` is the ratio of successive masses, apart from the factorials of `table`.
    `variance_ratio` is the variance over that of a hypergeometric count on `table`.
    """
    both, only_a, only_b, neither = table
    if not upward:
        both, only_a, only_b, neither, odds = only_a, both, neither, only_b, 1 / odds
    if not (only_a > 0 and only_b > 0 and variance_ratio > 0):
        return 0.0
    total, term, distance, stride = 1.0, 1.0, 0.0, 1 / variance_ratio
    while distance < minimum(only_a, only_b) and term > 1e-10 * total:
        term *= odds * (1 - distance / only_a) * (1 - distance / only_b)
        distance += stride
        term /= (1 + distance / both) * (1 + distance / neither)
        total += term
    return math.log(total)


@subkernel
def sum_reciprocals(table: Table) -> float:
    """Return 1 / variance of a hypergeometric count with the mean `table`."""
    return 1 / table[0] + 1 / table[1] + 1 / table[2] + 1 / table[3]


@kernel
def fill_moment_matched_tails(
    count: Array,
    upward: Array,
    degree_a: Array,
    degree_b: Array,
    mean: Array,
    variance: Array,
    n_columns: int,
    out: Array,
) -> None:
    """Fill `out` with log outer tails. All arrays have shape (n_pairs,).

    Each distribution is a hypergeometric one, tilted to `mean` and raised to the power
    that gives it `variance`.
    """
    for i in range(len(out)):
        table = make_table(float(count[i]), degree_a[i], degree_b[i], n_columns)
        expected = make_table(mean[i], degree_a[i], degree_b[i], n_columns)
        if minimum(*table) < 0:
            out[i] = -math.inf
            continue
        ratio = variance[i] * sum_reciprocals(expected)
        log_pmf, log_odds = compute_log_peak(variance[i]), 0.0
        for cell in range(4):
            log_pmf += compute_log_peak(table[cell]) - compute_log_peak(expected[cell])
            if table[cell] > 0:
                tilt = math.log(table[cell] / expected[cell]) / ratio
                log_pmf -= table[cell] * tilt
                log_odds += tilt if cell == 1 or cell == 2 else -tilt
        odds = math.exp(log_odds)
        out[i] = log_pmf + compute_log_tail_ratio(table, odds, ratio, upward[i])

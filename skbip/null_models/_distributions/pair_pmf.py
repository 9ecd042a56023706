"""The probability mass function of a pair's count, given both degrees.

`cells` is as in `saddlepoint`, and `log_factorials[k]` is log(k!). `out` is float64 and
is indexed by count. It receives the log probability of each count's whole table.
"""

import math

import numpy as np

from skbip._kernels import maximum, minimum
from skbip._runtime import Array, subkernel
from skbip.null_models._distributions.saddlepoint import (
    BOTH,
    NEITHER,
    ONLY_A,
    ONLY_B,
    SIZE,
    UNTILTED,
    compute_cell_moments,
    extrapolate_tilt,
    solve_saddlepoint,
)
from skbip.null_models._distributions.tail_sums import make_table

#: Smaller probabilities are set to 0, because subnormal numbers are slow.
MIN_PROBABILITY = 1e-280
# The absolute and relative tolerance of a knot's log mass, as extrapolated from the
# three knots before it. Interpolation between the knots is far more accurate than that.
_KNOT_ATOL, _KNOT_RTOL = 0.15, 0.004


@subkernel
def find_count_range(cells: Array, degree_a: int, degree_b: int) -> tuple[int, int]:
    """Return the minimum and the maximum count that `cells` and the degrees allow."""
    n_columns = n_both = n_only_a = n_only_b = n_neither = 0.0
    for group in range(cells.shape[1]):
        size = cells[SIZE, group]
        n_columns += size
        n_both += size * (cells[BOTH, group] > 0)
        n_only_a += size * (cells[ONLY_A, group] > 0)
        n_only_b += size * (cells[ONLY_B, group] > 0)
        n_neither += size * (cells[NEITHER, group] > 0)
    excess = degree_a + degree_b - n_columns
    low = maximum(0.0, excess, degree_a - n_only_a, degree_b - n_only_b)
    high = minimum(n_both, excess + n_neither, float(minimum(degree_a, degree_b)))
    return int(low), int(high)


@subkernel
def fill_exact_log_pmf(
    cells: Array,
    degrees: tuple[int, int],
    max_count: int,
    log_factorials: Array,
    scratch: Array,
    out: Array,
) -> None:
    """Fill `out` by dynamic programming over the columns; -inf marks an underflow.

    The state is the number of columns with both rows and with exactly one. In the FDSM
    the latter are then split binomially, with the same odds in every column. `scratch`
    needs (max_count + 3) * (sum(degrees) + 2) elements.
    """
    a, b = degrees
    n_links, width, n_added = a + b, a + b + 2, 0
    # The state table has a leading row and column of zeros, and a last row as a buffer.
    for index in range((max_count + 2) * width):
        scratch[index] = index == width + 1
    buffer = scratch[(max_count + 2) * width :]
    for group in range(cells.shape[1]):
        both, neither = cells[BOTH, group], cells[NEITHER, group]
        one = cells[ONLY_A, group] + cells[ONLY_B, group]
        for _ in range(int(cells[SIZE, group])):
            n_added += 1
            for c in range(minimum(max_count, n_added), -1, -1):
                row, previous = scratch[(c + 1) * width :], scratch[c * width :]
                n_states = minimum(n_links - 2 * c, n_added - c) + 1
                for j in range(n_states):
                    mass = neither * row[j + 1] + one * row[j] + both * previous[j + 1]
                    buffer[j] = mass if mass > MIN_PROBABILITY else 0.0
                for j in range(n_states):
                    row[j + 1] = buffer[j]
    p = cells[ONLY_A, 0] / (cells[ONLY_A, 0] + cells[ONLY_B, 0])
    for c in range(max_count + 1):
        out[c], mass = -math.inf, scratch[(c + 1) * width + n_links - 2 * c + 1]
        if mass > 1e60 * MIN_PROBABILITY:
            out[c] = math.log(mass) + log_factorials[n_links - 2 * c]
            out[c] += (a - c) * math.log(p) - log_factorials[a - c]
            out[c] += (b - c) * math.log1p(-p) - log_factorials[b - c]


@subkernel
def fill_saddlepoint_log_pmf(
    cells: Array,
    degrees: tuple[int, int],
    log_factorials: Array,
    scratch: Array,
    out: Array,
) -> None:
    """Fill `out` over `find_count_range`. `scratch` has the shape (2, len(out)).

    The ratio to the hypergeometric mass is smooth. It is computed at adaptively spaced
    knots, and interpolated between them.
    """
    (a, b), knots, values = degrees, scratch[0], scratch[1]
    low, high = find_count_range(cells, a, b)
    mean = compute_cell_moments(cells, UNTILTED)[0]
    n_columns = np.rint(mean[0] + mean[1] + mean[2] + mean[3])
    for c in range(low, high + 1):
        out[c] = -log_factorials[c] - log_factorials[a - c] - log_factorials[b - c]
        out[c] -= log_factorials[int(n_columns) - a - b + c]
    n, count, step, tilt, previous = 0, low, 1, UNTILTED, mean
    while not n or knots[n - 1] < high:
        table = make_table(np.float64(count), a, b, n_columns)
        if minimum(*previous) < 0.5:
            tilt, previous = UNTILTED, mean
        tilt = extrapolate_tilt(tilt, previous, table)
        log_pmf, tilt, _, _ = solve_saddlepoint(cells, table, tilt, 1e-4)
        knots[n], values[n], previous, error = count, log_pmf - out[count], table, 0.5
        if n >= 3:
            x = knots[n - 3 :]
            third = _compute_divided_differences(x, values[n - 3 :], np.int64(4))[2]
            error = abs(third * (x[3] - x[0]) * (x[3] - x[1]) * (x[3] - x[2]))
            error /= _KNOT_ATOL - _KNOT_RTOL * minimum(log_pmf, 0.0)
        if error > 1 and step > 1:
            step //= 2
        else:
            n = n + 1
            step *= 3 if error < 0.03 else 2 if error < 0.15 else 1
        step = maximum(minimum(step, high - int(knots[n - 1])), 1)
        count = int(knots[n - 1]) + step
    _add_cubic_interpolant(knots[:n], values[:n], out)


@subkernel
def _compute_divided_differences(x: Array, y: Array, n: int) -> tuple[float, ...]:
    """Return the divided differences of order 1 to 3 of the first 2 to 4 points."""
    first, second, third = (y[1] - y[0]) / (x[1] - x[0]), 0.0, 0.0
    if n > 2:
        next_first = (y[2] - y[1]) / (x[2] - x[1])
        second = (next_first - first) / (x[2] - x[0])
        if n > 3:
            next_second = ((y[3] - y[2]) / (x[3] - x[2]) - next_first) / (x[3] - x[1])
            third = (next_second - second) / (x[3] - x[0])
    return first, second, third


@subkernel
def _add_cubic_interpolant(knots: Array, values: Array, out: Array) -> None:
    """Add to each count the cubic through the four nearest knots."""
    n = minimum(4, len(knots))
    out[int(knots[-1])] += values[-1]
    for k in range(len(knots) - 1):
        start = minimum(maximum(k - 1, 0), len(knots) - n)
        x, y = knots[start:], values[start:]
        first, second, third = _compute_divided_differences(x, y, n)
        out[int(knots[k])] += values[k]
        for c in range(int(knots[k]) + 1, int(knots[k + 1])):
            inner = second + third * (c - x[n - 2])
            out[c] += y[0] + (c - x[0]) * (first + (c - x[1]) * inner)


@subkernel
def center_log_pmf(log_pmf: Array, mean: float) -> float:
    """Tilt `log_pmf` to `mean` and normalize it, in place. Return its variance."""
    slope = 0.0
    for n_left in range(40, -1, -1):
        peak, total, sum_1, sum_2 = -math.inf, 0.0, 0.0, 0.0
        for c in range(len(log_pmf)):
            peak = maximum(peak, log_pmf[c] + slope * (c - mean))
        for c in range(len(log_pmf)):
            log_mass = log_pmf[c] + slope * (c - mean) - peak
            if log_mass > -60:
                mass = math.exp(log_mass)
                total += mass
                sum_1 += mass * (c - mean)
                sum_2 += mass * (c - mean) ** 2
        error = sum_1 / total
        variance = maximum(sum_2 / total - error**2, 0.0)
        if abs(error) <= 1e-6 * minimum(variance, 1.0) or variance == 0 or not n_left:
            break
        slope -= minimum(maximum(error / variance, -1.0), 1.0)
    for c in range(len(log_pmf)):
        log_pmf[c] += slope * (c - mean) - peak - math.log(total)
    return variance


@subkernel(inline="always")
def add_logs(x: float, y: float) -> float:
    """Return log(exp(x) + exp(y))."""
    larger, gap = maximum(x, y), -abs(x - y)
    return larger + math.log1p(math.exp(gap)) if gap > -37 else larger

"""Tails of a pair's count under a mask, given both of its degrees.

`cells` is as in `saddlepoint`. It lists the groups that both rows may have, then those
of row a alone, and then those of row b alone.
"""

import math

import numpy as np

from skbip._kernels import maximum, minimum
from skbip._runtime import Array, kernel, subkernel
from skbip.null_models._constrained.masked_pairs import (
    ABSENT,
    MaskedPairs,
    fill_common_cells,
    index_left_row,
)
from skbip.null_models._distributions.pair_pmf import (
    MIN_PROBABILITY,
    add_logs,
    center_log_pmf,
    find_count_range,
)
from skbip.null_models._distributions.poisson_binomial import (
    compute_log_poisson_binomial_tail,
)
from skbip.null_models._distributions.saddlepoint import (
    BOTH,
    NEITHER,
    ONLY_A,
    ONLY_B,
    SIZE,
    UNTILTED,
    compute_log_outer_tail,
    solve_saddlepoint,
)
from skbip.null_models._distributions.tail_sums import Table, make_table

# With up to so many common columns, the pmf is summed exactly.
_MAX_SUMMED_COLUMNS = 16
# The same for the columns of one row alone, if columns * degree is at most this.
_MAX_SUMMED_STEPS = 2000


@kernel
def fill_masked_tails(
    pairs: MaskedPairs,
    refine: bool,
    means: Array,
    count: Array,
    upward: Array,
    out: Array,
) -> None:
    """Compute the log outer tail of each pair.

    Parameters
    ----------
    pairs : MaskedPairs
    refine : bool
        Whether to apply `_undo_conditioning`, and to sum a row's own columns exactly.
    means : float64 array of shape (n_pairs,)
        From `fill_masked_moments`.
    count : int64 array of shape (n_pairs,)
    upward : bool array of shape (n_pairs,)
    out : float64 array of shape (n_pairs,)
    """
    left, right, n_groups = pairs.left, pairs.right, len(pairs.coupling)
    left_offsets = np.full(n_groups, ABSENT, np.int64)
    right_offsets, cells = (
        np.empty(n_groups, np.uint64),
        np.empty((5, 2 * n_groups + 1)),
    )
    last_pair = np.full(n_groups, ABSENT, np.int64)  # whose row b may have the group
    for i in range(len(out)):
        index_left_row(pairs, i, left_offsets)
        n_common = n = fill_common_cells(pairs, i, left_offsets, right_offsets, cells)
        if not pairs.exact_rows:
            out[i] = _compute_independent_tail(cells[:, :n], count[i], upward[i])
            continue
        a, b = pairs.rows_a[i], pairs.rows_b[i]
        for offset in range(right.indptr[b], right.indptr[b + 1]):
            last_pair[right.groups[offset]] = i
        for offset in range(left.indptr[a], left.indptr[a + 1]):
            size = left.sizes[offset] * (last_pair[left.groups[offset]] != i)
            n = _append_cell(cells, n, ONLY_A, left.probabilities[offset], size)
        start_b = n
        for offset in range(right.indptr[b], right.indptr[b + 1]):
            offset_a, size = left_offsets[right.groups[offset]], right.sizes[offset]
            size -= left.sizes[offset_a] if offset_a != ABSENT else 0
            n = _append_cell(cells, n, ONLY_B, right.probabilities[offset], size)
        out[i] = _compute_conditional_tail(
            cells[:, :n].copy(),
            n_common,
            start_b,
            refine,
            means[i],
            count[i],
            upward[i],
        )


@subkernel(inline="always")
def _append_cell(cells: Array, n: int, side: int, p: float, size: int) -> int:
    """Append `size` columns that only one row may have, and return the new length."""
    cells[BOTH, n] = cells[ONLY_A, n] = cells[ONLY_B, n] = 0
    cells[side, n], cells[NEITHER, n], cells[SIZE, n] = p, 1 - p, size
    return n + (size > 0)


@subkernel(allocates=True)
def _compute_independent_tail(cells: Array, count: int, upward: bool) -> float:
    """Return the log outer tail under the SDSM, which fixes no degree exactly."""
    probabilities, sizes = np.empty(cells.shape[1]), np.empty(cells.shape[1])
    n, n_certain = 0, 0.0
    for group in range(cells.shape[1]):
        probabilities[n], sizes[n] = cells[BOTH, group], cells[SIZE, group]
        n_certain += cells[SIZE, group] * (cells[BOTH, group] == 1)
        n += 0 < cells[BOTH, group] < 1
    return compute_log_poisson_binomial_tail(
        probabilities[:n], sizes[:n], count - n_certain, upward
    )


@subkernel(allocates=True)
def _compute_conditional_tail(
    cells: Array,
    n_common: int,
    start_b: int,
    refine: bool,
    mean: float,
    count: int,
    upward: bool,
) -> float:
    """Return the log outer tail of a count with this mean. `cells` is overwritten."""
    n_columns = n_common_columns = 0
    total_a = total_b = 0.0
    for group in range(cells.shape[1]):
        size = int(cells[SIZE, group])
        n_columns += size
        n_common_columns += size * (group < n_common)
        total_a += size * (cells[BOTH, group] + cells[ONLY_A, group])
        total_b += size * (cells[BOTH, group] + cells[ONLY_B, group])
    degree_a, degree_b = round(total_a), round(total_b)
    low, high = find_count_range(cells, degree_a, degree_b)
    if not low <= count <= high:
        return -math.inf
    for side in range(ONLY_A, ONLY_B + 1 if refine else 0):
        _undo_conditioning(cells, side)
    if n_common_columns > _MAX_SUMMED_COLUMNS:
        if refine:  # restore the mean
            expected = make_table(mean, degree_a, degree_b, np.float64(n_columns))
            _tilt_cells(cells, solve_saddlepoint(cells, expected, UNTILTED, 1e-5)[1])
        table = make_table(np.float64(count), degree_a, degree_b, np.float64(n_columns))
        return compute_log_outer_tail(cells, table, upward)

    max_a = minimum(degree_a, n_common_columns)
    max_b = minimum(degree_b, n_common_columns)
    joint = _compute_joint_pmf(cells[:, :n_common], max_a, max_b, high)
    rest_a = _compute_remainder_pmf(cells[:, n_common:start_b], degree_a, max_a, refine)
    rest_b = _compute_remainder_pmf(cells[:, start_b:], degree_b, max_b, refine)
    log_pmf = np.empty(high + 1)
    for both in range(low, high + 1):
        mass = 1e-300
        for i in range(max_a - both + 1):
            for j in range(max_b - both + 1):
                mass += joint[both, i, j] * rest_a[both + i] * rest_b[both + j]
        log_pmf[both] = math.log(mass)
    center_log_pmf(log_pmf[low:], mean - low)
    log_tail = -math.inf
    for both in range(count if upward else low, (high if upward else count) + 1):
        log_tail = add_logs(log_tail, log_pmf[both])
    return log_tail


@subkernel
def _undo_conditioning(cells: Array, side: int) -> None:
    """Give one row the probabilities from before its degree was fixed.

    The cells hold the probabilities p given the degree, which are more extreme than
    those of independent columns. Conditioning them again would understate the variance,
    and far tails by a factor of 2. To first order, conditioning adds u (p - m) / V,
    where u = p (1 - p), V = sum(u) and m = sum(u p) / V.
    """
    other_side, variance, weighted = ONLY_A + ONLY_B - side, 0.0, 0.0
    for group in range(cells.shape[1]):
        size, p = cells[SIZE, group], cells[BOTH, group] + cells[side, group]
        variance += size * p * (1 - p)
        weighted += size * p * p * (1 - p)
    for group in range(cells.shape[1] if variance > 1e-9 else 0):
        p = cells[BOTH, group] + cells[side, group]
        change = (weighted / variance - p) / variance
        linked, unlinked = 1 + (1 - p) * change, 1 - p * change
        cells[BOTH, group] *= linked
        cells[side, group] *= linked
        cells[other_side, group] *= unlinked
        cells[NEITHER, group] *= unlinked


@subkernel
def _tilt_cells(cells: Array, tilt: Table) -> None:
    for group in range(cells.shape[1]):
        total = 0.0
        for cell in range(4):
            total += cells[cell, group] * tilt[cell]
        for cell in range(4):
            cells[cell, group] *= tilt[cell] / total


@subkernel(allocates=True)
def _compute_joint_pmf(cells: Array, max_a: int, max_b: int, max_count: int) -> Array:
    """Return P(both, only a, only b), for up to `max_a` and `max_b` links."""
    pmf = np.zeros((max_count + 2, max_a + 2, max_b + 2))  # each index is one too high
    pmf[1, 1, 1], n_added, buffer = 1, 0, np.empty(max_b + 2)
    for group in range(cells.shape[1]):
        both, only_a = cells[BOTH, group], cells[ONLY_A, group]
        only_b, neither = cells[ONLY_B, group], cells[NEITHER, group]
        for _ in range(int(cells[SIZE, group])):
            n_added += 1
            for c in range(minimum(max_count, n_added) + 1, 0, -1):
                for i in range(minimum(max_a, n_added) - c + 2, 0, -1):
                    same, fewer_a, fewer_both = pmf[c, i], pmf[c, i - 1], pmf[c - 1, i]
                    length = minimum(max_b, n_added - i + 1) - c + 2
                    for j in range(length):
                        mass = neither * same[j + 1] + only_b * same[j]
                        mass += only_a * fewer_a[j + 1] + both * fewer_both[j + 1]
                        buffer[j] = mass if mass > MIN_PROBABILITY else 0.0
                    for j in range(length):
                        same[j + 1] = buffer[j]
    return pmf[1:, 1:, 1:]


@subkernel(allocates=True)
def _compute_remainder_pmf(
    cells: Array, degree: int, max_left: int, refine: bool
) -> Array:
    """Return, up to a factor, P(these columns take all but i of a row's links) at i.

    For many columns it is a binomial pmf, raised to the power that gives the variance.
    """
    n = mean = variance = 0.0
    for group in range(cells.shape[1]):
        p, size = cells[ONLY_A, group] + cells[ONLY_B, group], cells[SIZE, group]
        if cells[NEITHER, group] == 0:
            degree -= int(size)
        elif p > 0:
            n, mean, variance = n + size, mean + size * p, variance + size * p * (1 - p)
    out, pmf = np.zeros(max_left + 1), np.zeros(degree + 2)  # pmf[x + 1] is P(x links)
    if not n or (refine and n * degree <= _MAX_SUMMED_STEPS):
        pmf[1] = 1
        for group in range(cells.shape[1]):
            p, q = cells[ONLY_A, group] + cells[ONLY_B, group], cells[NEITHER, group]
            for _ in range(int(cells[SIZE, group]) if p and q else 0):
                for x in range(degree + 1, 0, -1):
                    pmf[x] = q * pmf[x] + p * pmf[x - 1]
    else:
        power, log_odds = mean * (1 - mean / n) / variance, math.log(mean / (n - mean))
        log_peak = -math.lgamma(mean + 1) - math.lgamma(n - mean + 1)
        for x in range(maximum(degree - max_left, 0), minimum(degree, int(n)) + 1):
            log_mass = -math.lgamma(x + 1) - math.lgamma(n - x + 1) - log_peak
            pmf[x + 1] = math.exp(power * (log_mass + (x - mean) * log_odds))
    for i in range(minimum(max_left, degree) + 1):
        out[i] = pmf[degree - i + 1]
    return out

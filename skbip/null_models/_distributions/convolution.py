"""Kernels for a count that is the sum of independent counts, one in each stratum."""

import math

import numpy as np

from skbip._kernels import maximum, minimum
from skbip._runtime import Array, kernel, subkernel

# The tilted sum has its mean within _MAX_ZSCORE standard deviations of the count, so
# tilted masses below exp(_LOG_NEGLIGIBLE) of the largest change a tail by under 1e-8.
_MAX_ZSCORE, _LOG_NEGLIGIBLE = 2.0, -25.0
_MAX_TILT_STEPS = 60
NO_ROW = -1
#: A short pmf holds P(0), P(1), ..., and in its last element all the remaining mass.
SHORT_PMF_LENGTH = 12


@subkernel
def _tilt_pmf(log_pmf: Array, slope: float, out: Array) -> tuple[int, int, float]:
    """Fill `out` with pmf[x] * exp(slope * x), normalised, where it is not negligible.

    Return the first such x, the number of values, and the log of the normaliser.
    """
    peak, start, stop, total = -math.inf, 0, len(log_pmf), 0.0
    for x in range(stop):
        peak = maximum(peak, log_pmf[x] + slope * x)
    while log_pmf[start] + slope * start < peak + _LOG_NEGLIGIBLE:
        start += 1
    while log_pmf[stop - 1] + slope * (stop - 1) < peak + _LOG_NEGLIGIBLE:
        stop -= 1
    for x in range(start, stop):
        out[x - start] = math.exp(log_pmf[x] + slope * x - peak)
        total += out[x - start]
    for x in range(stop - start):
        out[x] /= total
    return start, stop - start, peak + math.log(total)


@subkernel
def _find_slope(
    log_masses: Array, extents: Array, count: int, sign: int, buffer: Array
) -> float:
    """Return a slope of this sign, or 0, that tilts the sum's mean near `count`."""
    low, high, size = 0.0, math.inf, 0.0
    for _ in range(_MAX_TILT_STEPS):
        mean = variance = 0.0
        for extent in extents:
            log_pmf = log_masses[extent[0] : extent[1]]
            start, length, _ = _tilt_pmf(log_pmf, sign * size, buffer)
            first_moment = second_moment = 0.0
            for x in range(length):
                first_moment += buffer[x] * x
                second_moment += buffer[x] * x * x
            mean += start + first_moment
            variance += maximum(second_moment - first_moment**2, 1e-12)
        shortfall = sign * (count - mean)
        if shortfall**2 <= _MAX_ZSCORE**2 * variance or (shortfall < 0 and not size):
            break
        low, high = (size, high) if shortfall > 0 else (low, size)
        # Newton's method, with the step of a Poisson count where the variance is small.
        size += math.copysign(math.log1p(abs(shortfall) / variance), shortfall)
        if not low < size < high:
            size = (low + high) / 2
    return sign * size


@kernel
def fill_convolved_tails(
    log_masses: Array, extents: Array, count: Array, upper: Array, out: Array
) -> None:
    """Compute log tails of sums of independent counts, whose pmfs may have any shape.

    With every pmf tilted by exp(slope * x), P(sum = s) = tilted(s) * exp(-slope * s) *
    the product of the normalisers. The tilt keeps a far tail from underflowing.

    Parameters
    ----------
    log_masses : float64 array of shape (n_masses,)
        The concatenated log pmfs.
    extents : int64 array of shape (n_pairs, n_strata, 3)
        Each pmf's start and stop in `log_masses`, and the count at its start.
    count : int64 array of shape (n_pairs,)
    upper : bool array of shape (n_pairs,)
        Whether the tail is P(sum >= count), as opposed to P(sum <= count).
    out : float64 array of shape (n_pairs,)
    """
    for i in range(len(out)):
        target, span, sign = count[i], 0, 1 if upper[i] else -1
        for extent in extents[i]:
            target, span = target - extent[2], span + extent[1] - extent[0] - 1
        if target > span if upper[i] else target < 0:
            out[i] = -math.inf
            continue
        if target <= 0 if upper[i] else target >= span:
            out[i] = 0
            continue
        buffers = np.empty((3, span + 1))
        tilted, total, convolved = buffers[0], buffers[1], buffers[2]
        slope = _find_slope(log_masses, extents[i], target, sign, tilted)
        total[0], n_total, min_sum, log_scale = 1, 1, 0, 0.0
        for extent in extents[i]:
            log_pmf = log_masses[extent[0] : extent[1]]
            start, length, log_normaliser = _tilt_pmf(log_pmf, slope, tilted)
            log_scale += log_normaliser
            first, stop = 0, n_total + length - 1
            convolved[:stop].fill(0)
            for x in range(length):
                shifted = convolved[x:]
                for s in range(n_total):
                    shifted[s] += tilted[x] * total[s]
            while convolved[first] < math.exp(2 * _LOG_NEGLIGIBLE):
                first += 1
            while convolved[stop - 1] < math.exp(2 * _LOG_NEGLIGIBLE):
                stop -= 1
            n_total, min_sum = stop - first, min_sum + start + first
            for s in range(n_total):
                total[s] = convolved[first + s]
        tail = 1e-300
        for s in range(n_total):
            excess = min_sum + s - target
            if sign * excess >= 0:
                tail += total[s] * math.exp(-slope * excess)
        out[i] = minimum(math.log(tail) + log_scale - slope * target, 0.0)


@kernel
def fill_short_tails(
    short_pmfs: Array,
    offsets: Array,
    classes: Array,
    pairs: tuple[Array, Array, Array],
    upper: Array,
    out: Array,
) -> None:
    """Compute the log tails of small counts without tilting, and NaN for the others.

    On sparse data this is many times faster than `fill_convolved_tails`.

    Parameters
    ----------
    short_pmfs : float64 array of shape (n_entries, SHORT_PMF_LENGTH)
    offsets, classes : int32 arrays of shape (n_classes, n_strata)
        A pair's pmf in stratum s is at offsets[a, s] + classes[b, s], unless NO_ROW.
    pairs : three int32 arrays of shape (n_pairs,)
        The classes a and b, and the count.
    upper : bool array of shape (n_pairs,)
    out : float64 array of shape (n_pairs,)
    """
    class_a, class_b, count = pairs
    below = np.empty(SHORT_PMF_LENGTH)  # the pmf of the partial sum, below `limit`
    for i in range(len(out)):
        out[i], limit = math.nan, count[i] + (not upper[i])
        if not 0 < limit < SHORT_PMF_LENGTH:
            continue
        below[0], below[1:limit], at_least = 1, 0, 0.0
        for stratum in range(classes.shape[1]):
            if offsets[class_a[i], stratum] == NO_ROW:
                continue
            pmf = short_pmfs[
                offsets[class_a[i], stratum] + classes[class_b[i], stratum]
            ]
            tail = 0.0
            for x in range(SHORT_PMF_LENGTH - 1, limit, -1):
                tail += pmf[x]
            for total in range(limit):
                tail += pmf[np.uint64(limit - total)]
                at_least += below[total] * tail
            for total in range(limit - 1, -1, -1):
                mass = 0.0
                for x in range(total + 1):
                    mass += below[np.uint64(total - x)] * pmf[np.uint64(x)]
                below[np.uint64(total)] = mass
        tail = at_least if upper[i] else 0.0
        for total in range(0 if upper[i] else limit):
            tail += below[total]
        if tail > 1e-200:
            out[i] = minimum(math.log(tail), 0.0)

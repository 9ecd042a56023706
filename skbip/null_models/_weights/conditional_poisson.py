"""Conditional Poisson sampling: independent Bernoulli trials, given their total.

Equal trials are listed once. `odds` and `probabilities` are float64 of shape
(n_types,), and `sizes` (int64) holds the number of trials of each type. With z = e^it
and the characteristic function phi(t) = prod(1 - p + p z) of the total, a trial
succeeds with probability

    sum_t phi(t) z^-total p z / (1 - p + p z)  /  sum_t phi(t) z^-total.

This is stable for any odds, and a few dozen frequencies t make it exact to rounding.
"""

import math

import numpy as np

from skbip._kernels import load_vector, maximum, minimum, store_vector
from skbip._runtime import Array, kernel, subkernel

#: Enough for a period of 9 standard deviations, beyond which aliasing is below 1e-17.
MAX_FREQUENCIES = 40
#: Conditioning cancels any tilt, so the expected total only has to be this near.
TILT_TOLERANCE = 0.05
# The rows of a frequency table: z, its weight, phi, and phi z^-total.
_COS, _SIN, _REAL, _IMAG, _PHI_REAL, _PHI_IMAG, _X, _Y = range(8)
_MIN_LOG_PHI = -34  # smaller terms are lost in rounding
_MAX_LOGIT = 350.0  # the product of two such odds does not overflow
_VECTOR_SIZE = 16


def allocate_frequency_table() -> Array:
    """Return the table that `fill_frequencies` fills."""
    return np.zeros((8, -(-MAX_FREQUENCIES // _VECTOR_SIZE) * _VECTOR_SIZE))


def compute_odds(logits: Array) -> Array:
    """Return exp(logits), clipped to the range that `find_tilt` accepts."""
    return np.exp(logits.clip(-_MAX_LOGIT, _MAX_LOGIT))


def tilt_rows(
    odds: Array, sizes: Array, targets: Array, tolerance: float, tilts: Array
) -> Array:
    """Return the probabilities of `find_tilt` for each target, and update `tilts`.

    `odds` has one row for each target, or one row for all.
    """
    out = np.empty((len(targets), len(sizes)))
    _tilt_rows(odds, sizes, targets.astype(float), tolerance, tilts, out)
    return out


@kernel(allocates=False)
def _tilt_rows(
    odds: Array, sizes: Array, targets: Array, tol: float, tilts: Array, out: Array
) -> None:
    for i in range(len(tilts)):
        row_odds = odds[i % len(odds)]
        tilts[i] = find_tilt(row_odds, sizes, targets[i], tol, tilts[i], out[i])


def condition_rows(
    probabilities: Array, sizes: Array, totals: Array, weights: Array, offsets: Array
) -> Array:
    """Return the inclusion probabilities of one trial, and of two of the same type.

    Row i of `probabilities` is conditioned on each of the int64 `totals` in
    offsets[i]:offsets[i + 1], and the results are averaged with `weights`.
    """
    out, table = np.zeros((2, *probabilities.shape)), allocate_frequency_table()
    _condition_rows(probabilities, sizes, (totals, weights, offsets), table, out)
    return out.clip(0, 1, out=out)


@kernel(allocates=False)
def _condition_rows(
    rows: Array, sizes: Array, mixture: tuple[Array, ...], table: Array, out: Array
) -> None:
    totals, weights, offsets = mixture
    for i in range(len(rows)):
        part = slice(offsets[i], offsets[i + 1])
        n = fill_frequencies(rows[i], sizes, totals[part], weights[part], table)
        add_inclusions(rows[i], table, n, out[0, i], out[1, i])


@subkernel
def find_tilt(
    odds: Array, sizes: Array, target: float, tolerance: float, tilt: float, out: Array
) -> float:
    """Return the tilt at which the odds times exp(tilt) have the mean total `target`.

    The search starts at `tilt`, and writes the tilted probabilities to `out`.
    """
    low, high, max_step = -math.inf, math.inf, 2.0
    for _ in range(200):
        mean, variance, scale = 0.0, 0.0, math.exp(minimum(tilt, _MAX_LOGIT))
        for i in range(len(odds)):
            out[i] = p = odds[i] * scale / (1 + odds[i] * scale)
            mean += sizes[i] * p
            variance += sizes[i] * p * (1 - p)
        if abs(target - mean) <= tolerance * minimum(variance, 1.0) + 1e-13 * target:
            break
        low, high = (tilt, high) if mean < target else (low, tilt)
        # Newton's method on log(mean), which is nearly linear where p is small.
        step = math.log(target / mean) * mean / variance
        if not abs(step) <= max_step:
            step = max_step if mean < target else -max_step
            max_step *= 2
        tilt = tilt + step if low < tilt + step < high else (low + high) / 2
    return tilt


@subkernel
def fill_frequencies(
    probabilities: Array, sizes: Array, totals: Array, weights: Array, out: Array
) -> int:
    """Fill a frequency table, averaged over ascending `totals`; return its length.

    `out[:4, j]` is the `frequency` argument of `compute_inclusion_term`.
    """
    variance, n_trials = 0.0, 0
    for i in range(len(probabilities)):
        variance += sizes[i] * probabilities[i] * (1 - probabilities[i])
        n_trials += sizes[i]
    support = np.int64(9 * math.sqrt(variance) + totals[-1] - totals[0] + 20)
    period = minimum(support, n_trials + 3) | 1
    angle, n = 2 * math.pi / period, 0
    while 2 * n < minimum(period, 2 * MAX_FREQUENCIES):
        out[_COS, n], out[_SIN, n] = math.cos(n * angle), math.sin(n * angle)
        if variance * (out[_COS, n] - 1) <= _MIN_LOG_PHI:
            break
        out[_REAL, n] = out[_IMAG, n] = 0
        n += 1
    for start in range(0, n, _VECTOR_SIZE):
        _fill_characteristic_function(probabilities, sizes, start, out)
    out[_PHI_REAL, 0] /= 2  # each other frequency also represents its conjugate

    weight_sum = 0.0
    for k in range(len(totals)):
        mass, phase = 0.0, (totals[k] % period) * angle
        cos, sin, step_cos, step_sin = 1.0, 0.0, math.cos(phase), math.sin(phase)
        for j in range(n):
            real, imag = out[_PHI_REAL, j], out[_PHI_IMAG, j]
            out[_X, j], out[_Y, j] = real * cos + imag * sin, imag * cos - real * sin
            mass += out[_X, j]
            cos, sin = cos * step_cos - sin * step_sin, sin * step_cos + cos * step_sin
        weight_sum += weights[k]
        fraction = weights[k] / weight_sum
        for j in range(n):  # a running mean
            out[_REAL, j] += fraction * (out[_X, j] / mass - out[_REAL, j])
            out[_IMAG, j] += fraction * (out[_Y, j] / mass - out[_IMAG, j])
    return n


@subkernel
def _fill_characteristic_function(
    probabilities: Array, sizes: Array, start: int, out: Array
) -> None:
    """Compute phi for one vector of frequencies, with powers by repeated squaring."""
    cos = load_vector(out[_COS], start, _VECTOR_SIZE)
    sin = load_vector(out[_SIN], start, _VECTOR_SIZE)
    real, imag = cos * 0 + 1, cos * 0
    for i in range(len(probabilities)):
        p, power = probabilities[i], sizes[i]
        x, y = cos * p + (1 - p), sin * p
        while True:
            if power & 1:
                real, imag = real * x - imag * y, real * y + imag * x
            power >>= 1
            if not power:
                break
            x, y = x * x - y * y, x * y * 2
    store_vector(out[_PHI_REAL], start, real)
    store_vector(out[_PHI_IMAG], start, imag)


@subkernel(inline="always")
def compute_inclusion_term(
    p: float, frequency: tuple[float, ...]
) -> tuple[float, float]:
    """Return one frequency's term of the inclusion and joint inclusion probability."""
    cos, sin, real, imag = frequency
    # x + iy = p z / (1 - p + p z)
    scale = p / (1 - 2 * p * (1 - p) * (1 - cos))
    x, y = (p + (1 - p) * cos) * scale, (1 - p) * sin * scale
    return real * x - imag * y, real * (x * x - y * y) - imag * 2 * x * y


@subkernel
def add_inclusions(
    probabilities: Array, table: Array, n: int, inclusion: Array, joint: Array
) -> None:
    """Add the terms of the first `n` frequencies to `inclusion` and `joint`."""
    for j in range(n):
        frequency = table[_COS, j], table[_SIN, j], table[_REAL, j], table[_IMAG, j]
        for i in range(len(probabilities)):
            term, joint_term = compute_inclusion_term(probabilities[i], frequency)
            inclusion[i] += term
            joint[i] += joint_term


@subkernel(allocates=True)
def fill_inclusions(
    odds: Array, sizes: Array, total: int, table: Array, out: Array
) -> None:
    """Fill `out` with the inclusion probabilities, given `odds` and `total`."""
    probabilities, joint = np.empty(len(out)), np.zeros(len(out))
    find_tilt(odds, sizes, np.float64(total), TILT_TOLERANCE, 0.0, probabilities)
    n = fill_frequencies(probabilities, sizes, np.full(1, total), np.full(1, 1), table)
    out.fill(0)
    add_inclusions(probabilities, table, n, out, joint)
    for i in range(len(out)):
        out[i] = minimum(maximum(out[i], 0.0), 1.0)


@subkernel(inline="always")
def compute_joint_inclusion(p: float, q: float, if_equal: float, ratio: float) -> float:
    """Return the joint inclusion probability (w_q p - w_p q) / (w_q - w_p).

    `ratio` is w_p / w_q, and `if_equal` is the limit for equal weights.
    """
    return if_equal if abs(1 - ratio) < 1e-7 else (p - ratio * q) / (1 - ratio)


@subkernel(inline="always")
def adjust_joint_inclusion(
    joint: float, p: float, q: float, new_p: float, new_q: float
) -> float:
    """Return `joint` for new marginals, scaling the covariance with both variances."""
    old, new = p * (1 - p) * q * (1 - q), new_p * (1 - new_p) * new_q * (1 - new_q)
    covariance = minimum(joint - p * q, 0.0) * new / old if old > 0 else 0.0
    return maximum(new_p * new_q + covariance, new_p + new_q - 1, 0.0)

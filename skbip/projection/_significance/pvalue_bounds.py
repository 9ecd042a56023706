"""Lower bounds on p-values from the null mean and variance, to skip expensive tails.

The bounds hold for sums of independent Bernoulli trials, which a count nearly is.
"""

import math
from typing import NamedTuple

import numpy as np

from skbip._kernels import maximum, minimum
from skbip._runtime import Array, kernel, subkernel
from skbip.null_models import NullModel
from skbip.projection._significance.triples import Triples

# The trials of a count are slightly dependent, so each far-tail bound is halved.
_DEPENDENCE_FACTOR = 0.5
# Within each of these z-scores of its mean, a sum has at least the corresponding tail.
_CENTRAL_ZSCORES, _CENTRAL_TAILS = (0.5, 1.4, 1.85), (0.2, 0.0625, 0.016)
# The first of those bounds is applied up to this alpha, which leaves the same margin.
_MAX_SCREENED_ALPHA = 0.15
_SIGNS = {"greater": 1, "less": -1, "two-sided": 0}
#: The log of the lower edge of each histogram bin. A bound's bin is its exponent.
LOG_BIN_EDGES = np.log(2) * (np.arange(1024) - 1023.0)


class PValueBounds(NamedTuple):
    indices: Array  # the pairs whose bound does not exceed the threshold
    log_bounds: Array  # of those pairs
    histogram: Array  # of the bounds of all pairs, over LOG_BIN_EDGES


def get_min_zscore(alpha: float) -> float:
    """Return a z-score that every count with a p-value up to `alpha` reaches."""
    return _CENTRAL_ZSCORES[0] if alpha <= _MAX_SCREENED_ALPHA else 0.0


def bound_pvalues(
    null: NullModel, triples: Triples, alternative: str, log_threshold: float
) -> PValueBounds:
    """Find the pairs whose log p-value may be at most `log_threshold`."""
    counts = triples.counts.astype(np.int32, copy=False)
    indices, bounds = np.empty(len(counts), np.int64), np.empty(len(counts))
    histogram = np.zeros(len(LOG_BIN_EDGES), np.int64)
    moments = null.compute_moments(triples.class_a, triples.class_b)
    test = _SIGNS[alternative], math.exp(log_threshold)
    n_kept = _bound_tails(counts, *moments, *test, indices, bounds, histogram)
    log_bounds = np.log(np.maximum(bounds[:n_kept], 1e-320))
    return PValueBounds(indices[:n_kept], log_bounds, histogram)


@kernel(allocates=False)
def _bound_tails(
    counts: Array,
    means: Array,
    variances: Array,
    sign: int,
    threshold: float,
    indices: Array,
    bounds: Array,
    histogram: Array,
) -> int:
    """List the pairs whose bound is at most `threshold`, and return their number.

    counts : int32 (n_pairs,); means, variances : float64 (n_pairs,)
    sign : 1 for the upper tail, -1 for the lower, 0 for the outer
    indices, bounds : int64 and float64 (n_pairs,), output for the listed pairs
    histogram : int64 (1024,), incremented for all pairs
    """
    n_inner = n_middle = n_outer = n_listed = n_kept = 0
    for i in range(len(counts)):  # vectorised: the bounds near the mean
        excess = counts[i] - means[i]
        excess = excess * sign if sign else abs(excess)
        signed_square = excess * abs(excess)
        is_inner = signed_square <= _CENTRAL_ZSCORES[0] ** 2 * variances[i]
        is_middle = signed_square <= _CENTRAL_ZSCORES[1] ** 2 * variances[i]
        is_outer = signed_square <= _CENTRAL_ZSCORES[2] ** 2 * variances[i]
        n_inner = n_inner + is_inner
        n_middle = n_middle + is_middle
        n_outer = n_outer + is_outer
        bound = _CENTRAL_TAILS[1] if is_middle else _CENTRAL_TAILS[2] * is_outer
        bounds[i] = _CENTRAL_TAILS[0] if is_inner else bound
    histogram[_get_exponent(_CENTRAL_TAILS[0])] += n_inner
    histogram[_get_exponent(_CENTRAL_TAILS[1])] += n_middle - n_inner
    histogram[_get_exponent(_CENTRAL_TAILS[2])] += n_outer - n_middle
    for i in range(len(counts)):
        indices[np.uint64(n_listed)] = i
        n_listed += bounds[i] <= threshold
    for i in indices[:n_listed]:
        bound = bounds[i]
        if not bound:
            bound = _DEPENDENCE_FACTOR * _bound_tail(counts[i], means[i], variances[i])
            histogram[_get_exponent(bound)] += 1
        indices[n_kept], bounds[n_kept] = i, bound
        n_kept += bound <= threshold
    return n_kept


@subkernel(inline="always")
def _get_exponent(value: float) -> np.uint64:
    return np.float64(value).view(np.uint64) >> np.uint64(52)


@subkernel
def _bound_tail(count: int, mean: float, variance: float) -> float:
    """Return a lower bound on the tail from `count` away from the mean."""
    if variance <= 0:
        return 0.0
    if count == 1 and mean < 1:  # the second moment method
        return mean * mean / (variance + mean * mean)
    if count > mean:
        return _bound_upper_tail(count, mean, minimum(variance, mean * (1 - 1e-9)))
    return _bound_lower_tail(count, mean, minimum(variance, mean))


@subkernel
def _bound_upper_tail(count: int, mean: float, variance: float) -> float:
    """For a given mean and variance, the binomial has the lightest upper tail."""
    probability = 1 - variance / mean
    n_trials = mean / probability
    if count <= 4 and mean < 0.5:
        mass = 1 - mean
        for k in range(count):
            mass *= maximum(mean - k * probability, 0.0) / (k + 1)
        return mass
    if count >= n_trials:
        return 0.0
    log_failure_ratio = math.log1p((mean - count) / (n_trials - mean))
    deviance = count * math.log(count / mean) + (n_trials - count) * log_failure_ratio
    return _bound_from_deviance(deviance, count)


@subkernel
def _bound_lower_tail(count: int, mean: float, variance: float) -> float:
    """The lightest lower tail is that of a constant plus a Poisson count."""
    max_probability = math.sqrt(mean - variance)
    zero_mass = math.exp(-mean / (1 - max_probability)) if max_probability < 1 else 0.0
    poisson_count = count - (mean - variance)
    if poisson_count <= 0:
        return zero_mass
    deviance = poisson_count * (math.log(poisson_count / variance) - 1) + variance
    return maximum(zero_mass, _bound_from_deviance(deviance, poisson_count))


@subkernel(inline="always")
def _bound_from_deviance(deviance: float, count: float) -> float:
    """Return the larger of Stirling's first mass and Mills' bound on a normal tail."""
    mills_divisor = 1 + math.sqrt(2 * maximum(deviance, 0.0))
    divisor = minimum(math.sqrt(count + 0.2), mills_divisor)
    return math.exp(-deviance) / (math.sqrt(2 * math.pi) * divisor)

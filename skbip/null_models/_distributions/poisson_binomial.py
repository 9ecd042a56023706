"""The tail of a sum of independent Bernoulli variables, by saddlepoint."""

import math

import numpy as np

from skbip._kernels import maximum, minimum
from skbip._runtime import Array, subkernel
from skbip.null_models._distributions.tail_sums import (
    compute_log_peak,
    compute_log_tail_ratio,
)
from skbip.null_models._weights.conditional_poisson import find_tilt


@subkernel(allocates=True)
def compute_log_poisson_binomial_tail(
    probabilities: Array, sizes: Array, count: float, upward: bool
) -> float:
    """Return the log outer tail of `sizes[g]` trials with each `probabilities[g]`.

    Both are float64 (n_groups,). Under the tilt t whose mean is `count`,
    P(count) = exp(K(t) - t * count) * P_t(count), with K the cumulant function.
    """
    odds, tilted = np.empty(len(probabilities)), np.empty(len(probabilities))
    n_trials = mean = 0.0
    for group in range(len(odds)):
        p = minimum(maximum(probabilities[group], 1e-100), 1 - 1e-15)
        odds[group] = p / (1 - p)
        n_trials += sizes[group]
        mean += sizes[group] * p
    if not 0 <= count <= n_trials:
        return -math.inf
    if not n_trials:
        return 0.0
    target = minimum(maximum(count, 1e-9), n_trials - 1e-9)
    tilt = find_tilt(odds, sizes, target, 1e-10, math.log(target / mean), tilted)
    log_mass, variance = -tilt * count, 0.0
    for group in range(len(odds)):
        p = minimum(maximum(probabilities[group], 1e-100), 1 - 1e-15)
        if tilted[group] < 0.5:
            log_mass += sizes[group] * math.log((1 - p) / (1 - tilted[group]))
        else:
            log_mass += sizes[group] * (tilt + math.log(p / tilted[group]))
        variance += sizes[group] * tilted[group] * (1 - tilted[group])
    # A binomial is a 2 x 2 table with two infinite cells.
    table = np.float64(count), np.float64(n_trials - count), math.inf, math.inf
    variance_ratio = variance * (1 / table[0] + 1 / table[1])
    log_mass += compute_log_peak(variance)
    return log_mass + compute_log_tail_ratio(
        table, math.exp(-tilt), variance_ratio, upward
    )

"""Link strengths, and the popularity of items that follows from them."""

import numpy as np
import scipy.sparse as sp

from skbip._kernels import replace_data
from skbip._runtime import Array

# Ages are fractions of the log, counted in entries. They therefore have no unit, and
# a few stray times cannot move the present.
_N_AGE_BINS = 256
_HALF_LIVES = 2.0 ** -np.arange(1, 7)
_VALIDATION_AGE = 0.05
# The weight of the all-time distribution in a forecast, which keeps it positive.
_SMOOTHING = 0.1
# One user's events are correlated, so the threshold is above the usual 2.
_MIN_Z_SCORE = 3


def get_unit_weight(X: sp.csr_array) -> float:
    """Return the weight of one full link: 1, or the largest entry if that is less."""
    return min(float(X.data.max(initial=0)), 1.0) or 1.0


def clip_weights(X: sp.csr_array, unit_weight: float) -> sp.csr_array:
    """Return the link strengths min(X / unit_weight, 1), which can be `X` itself."""
    if unit_weight == 1 and X.data.max(initial=0) <= 1:
        return X
    return replace_data(X, np.minimum(X.data / unit_weight, 1))


def compute_popularity_scores(X: sp.csr_array, times: Array | None) -> Array:
    """Return each item's summed link strengths, decayed by the age of `times`."""
    strengths = clip_weights(X, get_unit_weight(X))
    if times is not None and X.nnz:
        ages = compute_ages(times)
        decay = np.exp2(-ages / select_half_life(X.indices, ages, X.shape[1]))
        strengths = replace_data(X, strengths.data * decay)
    return np.ones(X.shape[0]) @ strengths


def compute_ages(times: Array) -> Array:
    """Return the fraction of `times` that is later than each, rounded to a bin."""
    quantiles = np.sort(times)[np.arange(_N_AGE_BINS) * len(times) // _N_AGE_BINS]
    return 1 - quantiles.searchsorted(times, side="right") / _N_AGE_BINS


def select_half_life(items: Array, ages: Array, n_items: int) -> float:
    """Return the half-life that best predicts the items of the latest entries.

    The result is infinite unless its log-likelihood is significantly above that of
    the all-time counts. `items` and `ages` have one element for each entry.
    """
    is_recent = ages < _VALIDATION_AGE
    if is_recent.all():
        return np.inf
    outcomes = np.bincount(items[is_recent], minlength=n_items)
    items, ages = items[~is_recent], ages[~is_recent]
    prior = (np.bincount(items, minlength=n_items) + 1) / (len(items) + n_items)

    def compute_log_forecast(half_life: float) -> Array:
        counts = np.bincount(items, np.exp2(-ages / half_life), n_items)
        return np.log((1 - _SMOOTHING) * counts / counts.sum() + _SMOOTHING * prior)

    baseline = compute_log_forecast(np.inf)
    gains = np.array([compute_log_forecast(h) - baseline for h in _HALF_LIVES])
    best = np.argmax(gains @ outcomes)
    standard_error = np.sqrt(gains[best] ** 2 @ outcomes)
    is_significant = gains[best] @ outcomes > _MIN_Z_SCORE * standard_error
    return float(_HALF_LIVES[best]) if is_significant else np.inf

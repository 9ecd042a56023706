"""Multiple-testing corrections of log p-values, each with the frequency of its tests.

Tests that are not listed have p = 1.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import digamma

from skbip._runtime import Array

CORRECTIONS = ("fdr_bh", "fdr_by", "fdr_discrete", "holm", "bonferroni", None)
# A p-value of exactly alpha passes, also when another processor rounds it up.
_LOG_TOLERANCE = 1e-10
_N_BOUND_ITERATIONS = 3


class StepFunction(NamedTuple):
    """A function of the log p-value that equals values[i] from starts[i] on."""

    starts: Array
    values: Array

    def __call__(self, log_pvalues: Array) -> Array:
        order = np.argsort(log_pvalues)  # sorted keys keep the search in the cache
        keys, values = log_pvalues[order] + _LOG_TOLERANCE, np.empty(len(order))
        indices = np.searchsorted(self.starts, keys, "right") - 1
        values[order] = self.values[indices.clip(0)]
        return values


@dataclass(frozen=True, eq=False)
class Correction:
    """A correction over a family of `n_tests` tests."""

    method: str | None
    n_tests: int
    alpha: float
    # For "fdr_discrete": the log of the expected number of null p-values up to t.
    log_null_counts: StepFunction | None = None

    def adjust_pvalues(self, log_pvalues: Array, frequencies: Array) -> StepFunction:
        """Return the log adjusted p-value as a function of the log p-value."""
        order = np.argsort(log_pvalues)
        log_pvalues, frequencies = log_pvalues[order], frequencies[order]
        last_ranks = np.cumsum(frequencies)
        if self.method == "holm":
            log_factors = self._compute_log_factor(last_ranks - frequencies + 1)
            adjusted = np.maximum.accumulate(log_pvalues + log_factors)
        else:
            log_factors = self._compute_log_factor(last_ranks)
            adjusted = self._discount_pvalues(log_pvalues) + log_factors
            adjusted = np.minimum.accumulate(adjusted[::-1])[::-1]
        if self.log_null_counts is not None:
            adjusted = np.maximum(adjusted, log_pvalues)
        return StepFunction(log_pvalues, np.minimum(adjusted, 0))

    def find_threshold(self, log_pvalues: Array, frequencies: Array) -> float:
        """Return the log threshold up to which these p-values are significant."""
        # Only the p-values between a lower and an upper bound on it need sorting.
        n_certain = 0
        for _ in range(_N_BOUND_ITERATIONS):
            is_certain = log_pvalues <= self.compute_threshold(n_certain)
            n_certain = int(np.sum(frequencies * is_certain))
        is_open = ~is_certain
        if self.log_null_counts is None:
            is_open &= log_pvalues <= self.compute_threshold(frequencies.sum())
        log_pvalues = np.append(-np.inf, log_pvalues[is_open])
        frequencies = np.append(n_certain, frequencies[is_open])
        starts, adjusted = self.adjust_pvalues(log_pvalues, frequencies)
        passing = starts[adjusted <= np.log(self.alpha) + _LOG_TOLERANCE]
        return self.compute_threshold(frequencies[log_pvalues <= passing.max()].sum())

    def compute_threshold(self, n_rejected: int) -> float:
        """Return the log threshold that `n_rejected` rejections allow."""
        log_factor = self._compute_log_factor(n_rejected + (self.method == "holm"))
        threshold = float(np.log(self.alpha) + _LOG_TOLERANCE - log_factor)
        if self.log_null_counts is None:
            return threshold
        starts = self.log_null_counts.starts
        passing = starts[self._discount_pvalues(starts) <= threshold]
        continuous_threshold = threshold + self._log_one_minus_alpha
        return float(passing.max(initial=continuous_threshold) + _LOG_TOLERANCE)

    @property
    def _log_one_minus_alpha(self) -> float:
        return float(np.log1p(-min(self.alpha, 1 - 1e-12)))

    def _compute_log_factor(self, rank: Array | int) -> Array:
        """Return the log of the multiplier of the p-value of `rank`, from 1."""
        n_tests = max(self.n_tests, 1)
        rank = np.clip(rank, 1, n_tests)
        if self.method in ("bonferroni", None):
            return np.log(n_tests if self.method else 1)
        if self.method == "holm":
            return np.log(n_tests + 1 - rank)
        if self.method == "fdr_by":
            return np.log(n_tests * (digamma(n_tests + 1) + np.euler_gamma) / rank)
        return np.log(n_tests / rank)

    def _discount_pvalues(self, log_pvalues: Array) -> Array:
        """Return the continuous p-values that Benjamini-Hochberg would treat alike.

        Dohler, Durand and Roquain (2018) prove FDR control when each null probability
        is divided by 1 - F(t), for a t that no rejected p-value exceeds: here alpha.
        """
        if self.log_null_counts is None:
            return log_pvalues
        log_fractions = self.log_null_counts(log_pvalues) - np.log(max(self.n_tests, 1))
        discounted = np.minimum(log_fractions, log_pvalues) - self._log_one_minus_alpha
        can_pass = log_pvalues <= np.log(self.alpha) + _LOG_TOLERANCE
        return np.where(can_pass, discounted, np.inf)

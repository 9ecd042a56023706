"""Which pairs become edges of a `LeverageProjector`, and their weights."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from skbip._kernels import MAX_INT32
from skbip._runtime import Array
from skbip.null_models import NullModel
from skbip.projection._formulas import (
    compute_leverage,
    compute_signed_lift,
    compute_significance,
    compute_zscore,
)
from skbip.projection._search.selection import MIN_WEIGHT
from skbip.projection._significance.triples import Triples


class CriticalCounts(NamedTuple):
    """By pair of classes, 1 + the least extreme significant count, or 0 for none."""

    upper: sp.csr_array
    lower: sp.csr_array


@dataclass(frozen=True, eq=False)
class EdgeFilter:
    """The conditions that an edge must pass, and the statistic that is its weight."""

    statistic: str  # one of the projector's, or "count"
    alternative: str
    min_leverage: float = 0.0  # -inf passes every count
    min_count: int = 0
    min_zscore: float = 0.0
    min_weight: float = 0.0
    max_log_pvalue: float | None = None
    critical_counts: CriticalCounts | None = None  # implied by `max_log_pvalue`
    n_full_columns: int = 0  # columns that every row has; they are no evidence

    @property
    def needs_pvalue(self) -> bool:
        return self.statistic == "significance" or self.max_log_pvalue is not None

    @property
    def min_passing_count(self) -> int:
        if self.alternative != "greater":
            return 0
        return max(self.min_count + self.n_full_columns, 1)

    def compute_null_terms(
        self, null: NullModel, class_a: Array, class_b: Array
    ) -> tuple[Array, Any, Array, Any]:
        """Return the fields of `NullTables` for some pairs; None for unused ones."""
        std: Any = None
        if self.statistic == "zscore" or self.min_zscore:
            mean, variance = null.compute_moments(class_a, class_b)
            std = np.sqrt(null.get_divisor(variance))
        else:
            mean = null.compute_mean(class_a, class_b)
        scale = std if self.statistic == "zscore" else None
        if self.statistic == "lift":
            scale = null.get_divisor(mean - self.n_full_columns)

        margin: Any = self.min_leverage + MIN_WEIGHT
        if self.min_zscore:
            margin = np.maximum(margin, self.min_zscore * std)
        min_evidence, max_counts = self.min_count + self.n_full_columns, None
        if self.alternative == "less":
            min_counts = np.full(len(mean), MAX_INT32, np.int32)
        else:
            floor = max(min_evidence, self.min_passing_count)
            min_counts = (mean + (margin + 1)).clip(floor, MAX_INT32).astype(np.int32)
        if self.alternative != "greater":
            max_counts = np.ceil(mean - margin).clip(0, MAX_INT32).astype(np.int32) - 1
            # The evidence for a negative edge is the expected count.
            max_counts[mean < min_evidence] = -1
        return mean, scale, min_counts, max_counts

    def compute_weights(self, null: NullModel, triples: Triples) -> Array:
        """Return the weight of each pair, or 0 where it fails a condition."""
        mean, scale, min_counts, max_counts = self.compute_null_terms(
            null, triples.class_a, triples.class_b
        )
        passes = triples.counts >= min_counts
        if max_counts is not None:
            passes |= triples.counts <= max_counts
        weights = compute_leverage(triples.counts, mean)
        if self.statistic == "zscore":
            weights = compute_zscore(weights, scale)
        elif self.statistic == "lift":
            weights = compute_signed_lift(weights, scale)
        if self.needs_pvalue:
            tested = np.flatnonzero(passes)
            distinct, inverse = triples.take(tested).deduplicate()
            log_pvalues = null.compute_log_pvalue(*distinct, self.alternative)[inverse]
            threshold = self.max_log_pvalue or 0.0
            passes[tested] = (log_pvalues <= threshold) & (log_pvalues < 0)
            if self.statistic == "significance":
                weights[tested] = compute_significance(weights[tested], log_pvalues)
        return np.where(passes & (np.abs(weights) >= self.min_weight), weights, 0.0)

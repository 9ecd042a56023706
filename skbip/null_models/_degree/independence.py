"""The hypergeometric null model, which keeps only the row degrees."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy.sparse as sp

from skbip._kernels import count_per_row, factorize_counts
from skbip._persistence import register_record
from skbip._runtime import Array
from skbip.null_models._base import NullModel
from skbip.null_models._constrained.masks import Mask
from skbip.null_models._distributions.hypergeometric import (
    compute_hypergeometric_log_tail,
    compute_hypergeometric_mean,
    compute_hypergeometric_variance,
)


@register_record("independence")
@dataclass(frozen=True, eq=False, kw_only=True)
class Independence(NullModel):
    """Each row is a uniform draw of its degree from all columns."""

    n_columns: int
    degrees: Array  # of the fitted classes, and then of the new ones

    @classmethod
    def fit(cls, links: sp.csr_array) -> Self:
        degrees, row_class, _ = factorize_counts(count_per_row(links))
        return cls(row_class=row_class, n_columns=links.shape[1], degrees=degrees)

    def with_rows(
        self, links: sp.csr_array, allowed: Mask | None
    ) -> tuple[Self, Array]:
        degrees, classes, _ = factorize_counts(count_per_row(links))
        model = replace(self, degrees=np.append(self.degrees, degrees))
        return model, classes + len(self.degrees)

    def compute_max_count(self, class_a: Array, class_b: Array) -> Array:
        return np.minimum(self.degrees[class_a], self.degrees[class_b])

    def compute_moments(
        self, class_a: Array, class_b: Array, n_moments: int = 2
    ) -> Array:
        margins = self.degrees[class_a], self.degrees[class_b], self.n_columns
        mean = compute_hypergeometric_mean(*margins)
        if n_moments == 1:
            return mean[None]
        return np.stack([mean, compute_hypergeometric_variance(*margins)])

    def compute_log_tail(
        self, class_a: Array, class_b: Array, count: Array, upper: Array
    ) -> Array:
        margins = self.degrees[class_a], self.degrees[class_b], self.n_columns
        return compute_hypergeometric_log_tail(*margins, count, upper)

"""The base class of the null models that keep the degrees of both rows and columns."""

from abc import abstractmethod
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp

from skbip._kernels import count_per_row, factorize_counts
from skbip._runtime import Array
from skbip.null_models._base import NullModel, select_pairs
from skbip.null_models._constrained.masks import Mask
from skbip.null_models._degree.margins import FIXED, Margins
from skbip.null_models._degree.new_degrees import (
    compute_constant_tail,
    compute_new_log_tail,
    compute_new_moments,
)
from skbip.null_models._distributions.tail_sums import fill_moment_matched_tails


@dataclass(frozen=True, eq=False, kw_only=True)
class MarginNull(NullModel):
    """One class for each fitted degree, and then one for each of `new_degrees`.

    A subclass gives the distribution over the free cells, for two fitted classes in one
    block. This class adds the forced links. The other fields are as in `Margins`.
    """

    #: Whether a column with one link can never be shared.
    has_exact_degrees: ClassVar[bool] = True
    degrees: Array
    class_sizes: Array
    block: Array
    n_forced: Array
    n_columns: int
    n_shareable: int
    new_degrees: Array = field(default_factory=lambda: np.zeros(0, np.int64))

    @classmethod
    def from_margins(cls, margins: Margins, **fields: Any) -> Self:
        shared = margins._asdict()
        del shared["column_block"], shared["column_free_degrees"]
        return cls(**shared, **fields)

    @cached_property
    def n_classes(self) -> int:
        return len(self.degrees)

    @abstractmethod
    def _compute_free_moments(self, a: Array, b: Array, n_moments: int) -> Array: ...

    @abstractmethod
    def _compute_free_log_tail(
        self, a: Array, b: Array, count: Array, upper: Array
    ) -> Array: ...

    def with_rows(
        self, links: sp.csr_array, allowed: Mask | None
    ) -> tuple[Self, Array]:
        degrees, classes, _ = factorize_counts(count_per_row(links))
        return replace(self, new_degrees=degrees), classes + self.n_classes

    def get_degrees(self, classes: Array) -> Array:
        return np.append(self.degrees, self.new_degrees)[classes]

    def compute_max_count(self, class_a: Array, class_b: Array) -> Array:
        return np.minimum(self.get_degrees(class_a), self.degrees[class_b])

    def compute_moments(
        self, class_a: Array, class_b: Array, n_moments: int = 2
    ) -> Array:
        if self._has_new_class(class_a):
            return compute_new_moments(self, class_a, class_b, n_moments)
        if not (self.block.any() or self.n_forced.any()):
            return self._compute_free_moments(class_a, class_b, n_moments)
        # Of two rows in different blocks, the larger contains the smaller.
        moments = np.zeros((n_moments, len(class_a)))
        moments[0] = self.degrees.take(np.minimum(class_a, class_b))
        a, b = select_pairs(free := self._find_free(class_a, class_b), class_a, class_b)
        free_moments = self._compute_free_moments(a, b, n_moments)
        free_moments[0] += self.n_forced.take(b)
        for row, values in zip(moments, free_moments, strict=True):
            row[free] = values
        return moments

    def compute_log_tail(
        self, class_a: Array, class_b: Array, count: Array, upper: Array
    ) -> Array:
        if self._has_new_class(class_a):
            return compute_new_log_tail(self, class_a, class_b, count, upper)
        if not (self.block.any() or self.n_forced.any()):
            return self._compute_free_log_tail(class_a, class_b, count, upper)
        smaller = self.degrees[np.minimum(class_a, class_b)]
        log_tail = compute_constant_tail(smaller, count, upper)
        free = self._find_free(class_a, class_b)
        a, b, count, upper = select_pairs(free, class_a, class_b, count, upper)
        log_tail[free] = self._compute_free_log_tail(
            a, b, count - self.n_forced[b], upper
        )
        return log_tail

    def compute_matched_tail(
        self, degrees: Array, moments: Array, count: Array, upward: Array
    ) -> Array:
        """Return log outer tails for (2, n_pairs) degrees and (2, n_pairs) moments."""
        out = np.empty(len(count))
        fill_moment_matched_tails(
            count, upward, *degrees, *moments, self.n_columns, out
        )
        return out

    def _has_new_class(self, classes: Array) -> bool:
        return len(self.new_degrees) > 0 and classes.max(initial=0) >= self.n_classes

    def _find_free(self, class_a: Array, class_b: Array) -> Array | slice:
        """Return the indices of the pairs whose rows are in the same block."""
        if not self.block.any():
            return slice(None)
        block = self.block.take(class_b)
        return np.flatnonzero((self.block.take(class_a) == block) & (block != FIXED))

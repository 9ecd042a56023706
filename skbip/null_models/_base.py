"""The interface of a null model: the distribution of the count of a pair of rows."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
import scipy.sparse as sp

from skbip._kernels import compute_offsets, enumerate_runs
from skbip._runtime import Array
from skbip.null_models._constrained.masks import Mask

ALTERNATIVES = ("greater", "less", "two-sided")


@dataclass(frozen=True, eq=False, kw_only=True)
class NullModel(ABC):
    """A fitted null model.

    Rows with the same distributions form a *class*, which callers know only by its
    index. The methods take arrays with one element for each pair: `class_b` holds
    classes of fitted rows, and `class_a` may also hold those from `with_rows`.
    """

    is_sampled: ClassVar[bool] = False
    row_class: Array

    @cached_property
    def n_classes(self) -> int:
        """The number of classes of fitted rows."""
        return int(self.row_class.max()) + 1

    @property
    def has_few_classes(self) -> bool:
        """Whether a table over all pairs of classes is cheap, and so is each tail."""
        return True

    @abstractmethod
    def with_rows(
        self, links: sp.csr_array, allowed: Mask | None
    ) -> tuple[NullModel, Array]:
        """Return a model that also has these new rows, and the class of each."""

    @abstractmethod
    def compute_moments(
        self, class_a: Array, class_b: Array, n_moments: int = 2
    ) -> Array:
        """Return shape (n_moments, n_pairs): the means, and then the variances."""

    @abstractmethod
    def compute_max_count(self, class_a: Array, class_b: Array) -> Array:
        """Return an upper bound on the count."""

    @abstractmethod
    def compute_log_tail(
        self, class_a: Array, class_b: Array, count: Array, upper: Array
    ) -> Array:
        """Return log P(>= count) where `upper`, and log P(<= count) elsewhere."""

    def compute_mean(self, class_a: Array, class_b: Array) -> Array:
        return self.compute_moments(class_a, class_b, 1)[0]

    def precompute_tables(self, n_jobs: int | None) -> Self:
        """Return an equal model that computes many variances and tails faster."""
        return self

    def get_divisor(self, moment: Array) -> Array:
        """Return a mean or variance to divide by. One of 0 gives a statistic of 0."""
        return np.where(moment > 0, moment, np.inf)

    def get_min_pvalue(self, class_a: Array, class_b: Array) -> Array:
        """Return the smallest one-sided p-value that the model can resolve."""
        return np.zeros(len(class_a))

    def compute_log_pvalue(
        self, class_a: Array, class_b: Array, count: Array, alternative: str
    ) -> Array:
        """Return the log p-value. A two-sided one is twice the outer tail."""
        if alternative == "two-sided":
            upper = count > self.compute_mean(class_a, class_b)
        else:
            upper = np.full(len(count), alternative == "greater")
        log_tail = self.compute_log_tail(class_a, class_b, count, upper)
        # A new row can have a count outside the support. It gets the nearest tail.
        if len(outside := np.flatnonzero(log_tail == -np.inf)):
            pairs = select_pairs(outside, class_a, class_b, count, upper)
            log_tail[outside] = self._bisect_last_tail(*pairs)
        if alternative == "two-sided":
            return np.minimum(log_tail + np.log(2), 0)
        return log_tail

    def _bisect_last_tail(
        self, class_a: Array, class_b: Array, outside: Array, upper: Array
    ) -> Array:
        """Return the log tail at the possible count that is nearest to `outside`."""
        max_count = self.compute_max_count(class_a, class_b)
        inside = np.where(upper, 0, np.maximum(outside, max_count))
        result = np.zeros(len(outside))
        while (np.abs(outside - inside) > 1).any():
            middle = (outside + inside + upper) // 2
            log_tail = self.compute_log_tail(class_a, class_b, middle, upper)
            is_inside = log_tail > -np.inf
            inside, outside = np.where(is_inside, (middle, outside), (inside, middle))
            result = np.where(is_inside, log_tail, result)
        return result

    def compute_log_pmfs(self, class_a: Array, class_b: Array) -> tuple[Array, Array]:
        """Return offsets, and log P(0), log P(1), ... of all pairs, concatenated."""
        lengths = self.compute_max_count(class_a, class_b) + 1
        offsets, count = compute_offsets(lengths), enumerate_runs(lengths)
        pair = np.arange(len(class_a)).repeat(lengths)
        upper = count > self.compute_mean(class_a, class_b)[pair]
        tails = self.compute_log_tail(class_a[pair], class_b[pair], count, upper)
        next_tails = np.where(upper, np.roll(tails, -1), np.roll(tails, 1))
        next_tails[np.where(upper, count == lengths[pair] - 1, count == 0)] = -np.inf
        with np.errstate(divide="ignore", invalid="ignore"):
            masses = tails + np.log(-np.expm1(np.fmin(next_tails - tails, 0)))
        totals = np.logaddexp.reduceat(masses, offsets[:-1])
        # The margins may not admit a second row of a class. That pair gets the count 0.
        masses[offsets[:-1][totals == -np.inf]] = 0
        return offsets, masses - np.nan_to_num(totals, neginf=0)[pair]


def select_pairs(index: Array | slice, *arrays: Array) -> list[Array]:
    return [array[index] for array in arrays]


def snap_to_integers(mean: Array) -> Array:
    """Remove rounding error from the mean of a constant count."""
    nearest = np.rint(mean)
    return np.where(np.abs(mean - nearest) < 1e-7 * nearest, nearest, mean)

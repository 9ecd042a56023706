"""Null models that read counted distributions."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy.sparse as sp

from skbip._kernels import compute_offsets, count_per_row
from skbip._persistence import register_record
from skbip._runtime import Array
from skbip.null_models._base import NullModel, select_pairs, snap_to_integers
from skbip.null_models._constrained.masks import Mask, WindowMask
from skbip.null_models._counting.small_tables import CountedTable
from skbip.null_models._degree.margin_null import MarginNull
from skbip.null_models._degree.margins import Margins


@register_record("counted_pairs")
@dataclass(frozen=True, eq=False)
class CountedPairs:
    """The distributions of some unordered pairs of classes, and then a constant 0."""

    keys: Array  # int64 (n_pairs,), ascending
    moments: Array  # (2, n_pairs + 1)
    offsets: Array  # (n_pairs + 2,), into `log_tails`
    #: (2, n_entries): lower and upper tails, from a count of -1 to the largest plus 1.
    log_tails: Array
    relative_error: float

    @classmethod
    def from_tables(cls, tables: list[CountedTable]) -> Self:
        keys = np.concatenate([_encode_pairs(t.class_a, t.class_b) for t in tables])
        log_pmfs = [log_pmf for table in tables for log_pmf in table.log_pmfs]
        log_pmfs = [*(log_pmfs[index] for index in np.argsort(keys)), np.zeros(1)]
        lengths = np.array([len(log_pmf) + 2 for log_pmf in log_pmfs])
        padded = np.full((len(lengths), lengths.max()), -np.inf)
        for row, log_pmf in zip(padded, log_pmfs, strict=True):
            row[1 : len(log_pmf) + 1] = log_pmf
        counts, pmfs = np.arange(padded.shape[1]) - 1, np.exp(padded)
        means = snap_to_integers((pmfs * counts).sum(axis=1))
        variances = (pmfs * (counts - means[:, None]) ** 2).sum(axis=1)
        lower = np.logaddexp.accumulate(padded, axis=1)
        upper = np.logaddexp.accumulate(padded[:, ::-1], axis=1)[:, ::-1]
        log_tails = np.stack([lower - lower[:, -1:], upper - upper[:, :1]])
        return cls(
            np.sort(keys),
            np.stack([means, variances]),
            compute_offsets(lengths),
            log_tails[:, counts + 1 < lengths[:, None]],
            max(table.relative_error for table in tables),
        )

    def get_moments(
        self, a: Array, b: Array, n_moments: int, fallback: NullModel | None = None
    ) -> Array:
        """Return moments. Pairs without a distribution use `fallback`, if given."""
        index, missing = self.find_pairs(a, b)
        moments = self.moments[:n_moments].take(index, axis=1)
        if fallback and len(missing):
            moments[:, missing] = fallback.compute_moments(
                a[missing], b[missing], n_moments
            )
        return moments

    def get_log_tail(
        self,
        a: Array,
        b: Array,
        count: Array,
        upper: Array,
        fallback: NullModel | None = None,
    ) -> Array:
        """Return log tails. Pairs without a distribution use `fallback`, if given."""
        index, missing = self.find_pairs(a, b)
        start, stop = self.offsets[index], self.offsets[index + 1]
        log_tail = self.log_tails[
            upper * 1, np.clip(start + count + 1, start, stop - 1)
        ]
        if fallback and len(missing):
            pairs = select_pairs(missing, a, b, count, upper)
            log_tail[missing] = fallback.compute_log_tail(*pairs)
        return log_tail

    def find_pairs(self, a: Array, b: Array) -> tuple[Array, Array]:
        """Return each pair's index, and the pairs that get that of the constant 0."""
        index = np.searchsorted(self.keys, keys := _encode_pairs(a, b))
        missing = np.flatnonzero(self.keys.take(index, mode="clip") != keys)
        index[missing] = len(self.keys)
        return index, missing


def _encode_pairs(class_a: Array, class_b: Array) -> Array:
    return (np.minimum(class_a, class_b).astype(np.int64) << 32) + np.maximum(
        class_a, class_b
    )


@register_record("counted")
@dataclass(frozen=True, eq=False, kw_only=True)
class CountedFDSM(MarginNull):
    """The FDSM without a mask, if every block was counted."""

    pairs: CountedPairs  # over the free columns

    @classmethod
    def from_tables(cls, margins: Margins, tables: list[CountedTable]) -> Self:
        return cls.from_margins(margins, pairs=CountedPairs.from_tables(tables))

    def _compute_free_moments(self, a: Array, b: Array, n_moments: int) -> Array:
        return self.pairs.get_moments(a, b, n_moments)

    def _compute_free_log_tail(
        self, a: Array, b: Array, count: Array, upper: Array
    ) -> Array:
        return self.pairs.get_log_tail(a, b, count, upper)


@register_record("counted_overlay")
@dataclass(frozen=True, eq=False, kw_only=True)
class CountedOverlay(NullModel):
    """An approximation of the FDSM, with the pairs of its small parts replaced.

    A new row with the degree and the allowed cells of a fitted class has the counted
    distributions of that class.
    """

    approximation: NullModel
    pairs: CountedPairs
    class_hashes: Array  # uint64 (n_classes,), from `_hash_constraints`
    equivalent_class: (
        Array  # of each class, also the new ones: a fitted class or itself
    )

    @classmethod
    def from_tables(
        cls,
        approximation: NullModel,
        tables: list[CountedTable],
        links: sp.csr_array,
        mask: Mask | None,
    ) -> Self:
        class_hashes = np.empty(approximation.n_classes, np.uint64)
        class_hashes[approximation.row_class] = _hash_constraints(links, mask)
        return cls(
            row_class=approximation.row_class,
            approximation=approximation,
            pairs=CountedPairs.from_tables(tables),
            class_hashes=class_hashes,
            equivalent_class=np.arange(approximation.n_classes),
        )

    @property
    def has_few_classes(self) -> bool:
        n_pairs = self.n_classes * (self.n_classes - 1) // 2
        return 2 * len(self.pairs.keys) >= n_pairs or self.approximation.has_few_classes

    def with_rows(
        self, links: sp.csr_array, allowed: Mask | None
    ) -> tuple[Self, Array]:
        approximation, classes = self.approximation.with_rows(links, allowed)
        hashes, order = _hash_constraints(links, allowed), np.argsort(self.class_hashes)
        match = order.take(
            np.searchsorted(self.class_hashes[order], hashes), mode="clip"
        )
        equivalent = np.arange(classes.max(initial=self.n_classes) + 1)
        equivalent[classes] = np.where(
            self.class_hashes[match] == hashes, match, classes
        )
        model = replace(self, approximation=approximation, equivalent_class=equivalent)
        return model, classes

    def precompute_tables(self, n_jobs: int | None) -> Self:
        return replace(self, approximation=self.approximation.precompute_tables(n_jobs))

    def compute_max_count(self, class_a: Array, class_b: Array) -> Array:
        return self.approximation.compute_max_count(class_a, class_b)

    def compute_moments(
        self, class_a: Array, class_b: Array, n_moments: int = 2
    ) -> Array:
        class_a = self._resolve_classes(class_a, class_b)
        return self.pairs.get_moments(class_a, class_b, n_moments, self.approximation)

    def compute_log_tail(
        self, class_a: Array, class_b: Array, count: Array, upper: Array
    ) -> Array:
        class_a = self._resolve_classes(class_a, class_b)
        return self.pairs.get_log_tail(
            class_a, class_b, count, upper, self.approximation
        )

    def _resolve_classes(self, class_a: Array, class_b: Array) -> Array:
        """Replace `class_a` by its equivalent class where that pair was counted."""
        equivalent = self.equivalent_class[class_a]
        missing = self.pairs.find_pairs(equivalent, class_b)[1]
        equivalent[missing] = class_a[missing]
        return equivalent


def _hash_constraints(links: sp.csr_array, mask: Mask | None) -> Array:
    """Return a hash of each row's degree and allowed cells."""
    mask = mask or WindowMask.from_shape(links.shape)
    return mask.hash_rows() + count_per_row(links).astype(np.uint64)

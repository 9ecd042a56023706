"""Strata: groups of columns, in each of which every row keeps its degree.

The strata are independent, so their means and variances add, and their pmfs convolve.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from skbip._kernels import (
    as_int32_arrays,
    compute_offsets,
    downcast_indices,
    enumerate_runs,
    factorize_integers,
    split_by_cost,
)
from skbip._persistence import register_record
from skbip._runtime import Array, kernel, raise_if_cancelled, split_rows
from skbip.null_models._base import NullModel, select_pairs
from skbip.null_models._constrained.forced_cells import factorize_rows
from skbip.null_models._constrained.masks import Mask
from skbip.null_models._counting.new_rows import AugmentedStratum
from skbip.null_models._counting.small_tables import SmallTable
from skbip.null_models._distributions.convolution import (
    NO_ROW,
    SHORT_PMF_LENGTH,
    fill_convolved_tails,
    fill_short_tails,
)

_MAX_SHORT_PMFS = 2**17
# Bounds on memory, and on the work of one kernel call.
_MAX_TABLE_ENTRIES, _MASSES_PER_BATCH, _MASSES_PER_CALL = 2**21, 2**22, 2 * 10**7


def split_by_stratum(
    links: sp.csr_array, mask: Mask | None, strata: Array
) -> list[tuple[Array, sp.csr_array, Mask | None]]:
    """Return the columns, the links and the mask of each stratum."""
    if not strata.any():
        return [(np.arange(len(strata)), links, mask)]
    csc, order = links.tocsc(), np.argsort(strata, kind="stable")
    return [
        (
            index,
            downcast_indices(csc[:, index].tocsr()),
            mask and mask.take(columns=index),
        )
        for index in np.split(order, np.bincount(strata).cumsum()[:-1])
    ]


@register_record("moment_tables")
class MomentTables(NamedTuple):
    """For each stratum, a table of moments with a row for each requested class."""

    moments: Array  # float64 (n_entries, 2): the mean and the variance
    offsets: Array  # int32 (n_classes, n_strata): of the row, or NO_ROW if it is all 0
    other_strata: Array  # those without a table


@register_record("stratified")
@dataclass(frozen=True, eq=False, kw_only=True)
class StratifiedNull(NullModel):
    """One null model for each stratum. A class is a combination of their classes."""

    strata: Array  # (n_columns,), numbered from 0
    models: tuple[NullModel, ...]
    tiny_tables: tuple[SmallTable | None, ...]  # for `AugmentedStratum`
    stratum_classes: Array  # int32 (n_classes, n_strata), with the new classes last
    tables: MomentTables | None = None  # of all fitted classes
    short_pmfs: Array | None = None  # of each entry of `tables`, if they are few

    @classmethod
    def from_models(
        cls,
        strata: Array,
        models: list[NullModel],
        tiny_tables: list[SmallTable | None],
    ) -> Self:
        stratum_classes, row_class = _combine_classes([m.row_class for m in models])
        return cls(
            row_class=row_class,
            strata=strata,
            models=tuple(models),
            tiny_tables=tuple(tiny_tables),
            stratum_classes=stratum_classes,
        )

    @property
    def has_few_classes(self) -> bool:
        return False

    def with_rows(
        self, links: sp.csr_array, allowed: Mask | None
    ) -> tuple[Self, Array]:
        strata = split_by_stratum(links, allowed, self.strata)
        extended = [
            AugmentedStratum.from_rows(model, table, *rows[1:])
            if table
            else model.with_rows(*rows[1:])
            for model, table, rows in zip(
                self.models, self.tiny_tables, strata, strict=True
            )
        ]
        models, classes = zip(*extended, strict=True)
        new_classes, row_class = _combine_classes(list(classes))
        all_classes = np.vstack([self.stratum_classes[: self.n_classes], new_classes])
        model = replace(self, models=models, stratum_classes=all_classes, tables=None)
        return model, row_class + self.n_classes

    def precompute_tables(self, n_jobs: int | None) -> Self:
        if self.tables is not None:
            return self
        model = replace(
            self, models=tuple(m.precompute_tables(n_jobs) for m in self.models)
        )
        classes, max_entries = (
            np.arange(self.n_classes),
            _MAX_TABLE_ENTRIES // len(self.models),
        )
        tables, short_pmfs = model._tabulate_moments(classes, max_entries, 2), None
        if not len(tables.other_strata) and len(tables.moments) <= _MAX_SHORT_PMFS:
            short_pmfs = np.vstack([_compute_short_pmfs(m) for m in model.models])
        return replace(model, tables=tables, short_pmfs=short_pmfs)

    def compute_max_count(self, class_a: Array, class_b: Array) -> Array:
        total = np.zeros(len(class_a), np.int64)
        for model, classes in zip(self.models, self.stratum_classes.T, strict=True):
            total += model.compute_max_count(classes[class_a], classes[class_b])
        return total

    def compute_moments(
        self, class_a: Array, class_b: Array, n_moments: int = 2
    ) -> Array:
        tables = self.tables or self._tabulate_moments(
            np.flatnonzero(np.bincount(class_a)),
            min(len(class_a), _MAX_TABLE_ENTRIES),
            n_moments,
        )
        totals, classes = np.empty((2, len(class_a))), self.stratum_classes
        _sum_moments(tables, classes, *as_int32_arrays(class_a, class_b), totals)
        for stratum in tables.other_strata:
            a, b = classes[class_a, stratum], classes[class_b, stratum]
            totals[:n_moments] += self.models[stratum].compute_moments(a, b, n_moments)
        return totals[:n_moments]

    def _tabulate_moments(
        self, classes: Array, max_entries: int, n_moments: int
    ) -> MomentTables:
        """Tabulate each stratum in which `classes` need at most `max_entries`."""
        tables, other_strata, n_entries = [np.zeros((0, 2))], [], 0
        offsets = np.full(self.stratum_classes.shape, NO_ROW, np.int32)
        for stratum, model in enumerate(self.models):
            rows, row_index = np.unique(
                self.stratum_classes[classes, stratum], return_inverse=True
            )
            width = model.n_classes
            if not (model.has_few_classes and 0 < len(rows) * width <= max_entries):
                other_strata.append(stratum)
                continue
            a, b = rows.repeat(width), np.tile(np.arange(width), len(rows))
            tables.append(table := np.zeros((len(a), 2)))
            table[:, :n_moments] = model.compute_moments(a, b, n_moments).T
            is_used = table.reshape(len(rows), -1).any(axis=1)[row_index]
            offsets[classes[is_used], stratum] = n_entries + row_index[is_used] * width
            n_entries += len(table)
        return MomentTables(np.vstack(tables), offsets, np.array(other_strata, int))

    def compute_log_tail(
        self, class_a: Array, class_b: Array, count: Array, upper: Array
    ) -> Array:
        tails = np.full(len(count), np.nan)
        if self.tables and self.short_pmfs is not None:
            lookup = self.short_pmfs, self.tables.offsets, self.stratum_classes
            pairs = tuple(as_int32_arrays(class_a, class_b, count))
            fill_short_tails(*lookup, pairs, upper, tails)
        remaining = np.flatnonzero(np.isnan(tails))
        for batch in split_rows(
            len(remaining), 1 + _MASSES_PER_BATCH // (3 * len(self.models))
        ):
            index = remaining[batch]
            tails[index] = self._convolve(
                *select_pairs(index, class_a, class_b, count, upper)
            )
        return tails

    def _convolve(
        self, class_a: Array, class_b: Array, count: Array, upper: Array
    ) -> Array:
        """Return log tails from the strata's pmfs. Too many pairs are halved."""
        raise_if_cancelled()
        distinct_pairs, n_masses = [], 0
        for model, classes in zip(self.models, self.stratum_classes.T, strict=True):
            keys = (
                classes[class_a].astype(np.int64) * model.n_classes + classes[class_b]
            )
            codes, keys = factorize_integers(keys)
            a, b = np.divmod(keys, model.n_classes)
            distinct_pairs.append((model, a, b, codes))
            n_masses += model.compute_max_count(a, b).sum()
        if n_masses > _MASSES_PER_BATCH and len(count) > 1:
            halves = split_rows(len(count), -(-len(count) // 2))
            pairs = (
                select_pairs(half, class_a, class_b, count, upper) for half in halves
            )
            return np.concatenate([self._convolve(*half) for half in pairs])
        extents = np.empty((len(count), len(self.models), 3), np.int64)
        log_pmfs, n_stored = [], 0
        for stratum, (model, a, b, codes) in enumerate(distinct_pairs):
            offsets, log_masses = model.compute_log_pmfs(a, b)
            # A pmf extends from its first possible count to its last.
            possible = np.flatnonzero(log_masses > -np.inf)
            bounds = np.searchsorted(possible, offsets)
            first, last = possible[bounds[:-1]], possible[bounds[1:] - 1]
            extent = n_stored + first, n_stored + last + 1, first - offsets[:-1]
            extents[:, stratum] = np.column_stack(extent)[codes]
            log_pmfs.append(log_masses)
            n_stored += len(log_masses)
        log_masses, count = np.concatenate(log_pmfs), count.astype(np.int64)
        costs = compute_offsets((extents[:, :, 1] - extents[:, :, 0]).sum(axis=1))
        out = np.empty(len(count))
        for block in split_by_cost(costs, _MASSES_PER_CALL):
            fill_convolved_tails(
                log_masses, *select_pairs(block, extents, count, upper, out)
            )
        return out


def _compute_short_pmfs(model: NullModel) -> Array:
    """Return the short pmf of every ordered pair of classes."""
    a, b = np.indices((model.n_classes,) * 2).reshape(2, -1)
    pmfs = np.zeros((len(a), SHORT_PMF_LENGTH))
    costs = compute_offsets(model.compute_max_count(a, b) + 1)
    for block in split_by_cost(costs, _MASSES_PER_BATCH):
        offsets, log_masses = model.compute_log_pmfs(a[block], b[block])
        lengths = np.diff(offsets)
        index = np.minimum(enumerate_runs(lengths), SHORT_PMF_LENGTH - 1)
        index += SHORT_PMF_LENGTH * np.arange(len(lengths)).repeat(lengths)
        pmfs[block].flat = np.bincount(index, np.exp(log_masses), pmfs[block].size)
    return pmfs


def _combine_classes(classes: list[Array]) -> tuple[Array, Array]:
    """Return the distinct combinations of the strata's classes, and each row's."""
    rows, combined = factorize_rows(*classes)
    return np.column_stack([each[rows] for each in classes]).astype(np.int32), combined


@kernel
def _sum_moments(
    tables: MomentTables, classes: Array, class_a: Array, class_b: Array, out: Array
) -> None:
    """Fill `out`, float64 (2, n_pairs), with the moments summed over the tables.

    `classes` is `stratum_classes`, and `class_a` and `class_b` are int32 (n_pairs,).
    """
    strata, offsets = (
        np.empty(classes.shape[1], np.uint32),
        np.empty(classes.shape[1], np.uint32),
    )
    moments, n_strata = tables.moments, 0
    for i in range(len(class_a)):
        if i == 0 or class_a[i] != class_a[i - 1]:  # equal classes are usually adjacent
            n_strata = 0
            for stratum in range(len(strata)):
                offset = tables.offsets[class_a[i], stratum]
                strata[n_strata], offsets[n_strata] = stratum, offset
                n_strata += offset != NO_ROW
        b, mean, variance = np.uint32(class_b[i]), 0.0, 0.0
        for k in range(n_strata):
            entry = np.uint64(offsets[k] + np.uint32(classes[b, strata[k]]))
            mean, variance = mean + moments[entry, 0], variance + moments[entry, 1]
        out[0, i], out[1, i] = mean, variance

"""Reading an event log as matrices of liked and disliked pairs."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from skbip._persistence import register_record
from skbip._runtime import Array
from skbip._validation import UNKNOWN_INDEX, Axis, check_matrix, check_real
from skbip.recommenders import EventMatrix
from skbip.tables._columns import Table, collect_table
from skbip.tables._event_log import EagerEventLog, EventLog
from skbip.tables._id_column import IdColumn
from skbip.tables._lazy import read_event_log
from skbip.tables._pairs import EventColumns
from skbip.tables._time import (
    MAX_GAP_IN_HALF_LIVES,
    compute_decay,
    find_reference_time,
    parse_half_life,
)

# The lower bound of a decayed weight, so that an old pair stays a link.
_MIN_DECAYED_WEIGHT = 1e-100


class Feedback(NamedTuple):
    """Two users x items matrices, and the ids of their rows."""

    liked: sp.csr_array  # the weights; an EventMatrix if there is a time column
    disliked: sp.csr_array  # boolean: seen, but not a link
    users: IdColumn


@register_record("table_reader")
@dataclass(frozen=True)
class TableReader:
    """The column names of a table, and the rules that turn its rows into weights."""

    user: Any
    item: Any
    weight: Any = None
    min_weight: float | None = None
    time: Any = None
    duplicates: str = "max"
    #: Clip weights at 1 before the decay, for a model that would clip them after it.
    clips_weights: bool = False

    # `fit_times` sets the remaining fields. Times are in seconds if `is_dated`.
    is_dated: bool = False
    half_life: float | None = None
    reference_time: float = -np.inf
    #: A time from this one on is an outlier in a query's history.
    min_outlier_time: float = np.inf

    def __post_init__(self) -> None:
        if self.min_weight is not None:
            check_real(self.min_weight, "min_weight", 0)
            if self.weight is None:
                raise ValueError(
                    "min_weight needs `weight`, the column that it applies to."
                )

    @property
    def columns(self) -> EventColumns:
        return EventColumns(self.user, self.item, self.weight, self.time)

    def fit_times(self, log: EventLog, half_life: Any) -> Self:
        """Return a reader with the time scale and the reference time of `log`."""
        if self.time is None:
            if half_life is not None:
                raise ValueError("half_life needs `time`, the column of event times.")
            return self
        if half_life is not None:
            half_life = parse_half_life(half_life, log.is_dated, self.time)
        times = log.last_times
        reference_time = find_reference_time(times, half_life)
        max_gap = max(
            reference_time - log.first_times.min(),
            MAX_GAP_IN_HALF_LIVES * (half_life or 0),
        )
        return replace(
            self,
            is_dated=log.is_dated,
            half_life=half_life,
            reference_time=reference_time,
            min_outlier_time=float(
                times.min(
                    where=times > reference_time, initial=reference_time + max_gap
                )
            ),
        )

    def read_training(self, log: EventLog, items: IdColumn) -> Feedback:
        """Return the feedback of the fitted log, with `items` as its columns."""
        reference_time = None if self.time is None else self.reference_time
        item_indices = None
        if items.axis.size > len(log.index.columns.ids):
            item_indices = items.axis.get_indexer(log.index.columns.ids)
        return self._build_feedback(log, item_indices, items.axis.size, reference_time)

    def read_history(self, table: Table, items: Axis, hint: str | None) -> Feedback:
        """Return the feedback of a query, with `items` as its columns."""
        log = EagerEventLog(collect_table(table), self.columns, self.duplicates)
        if log.is_dated != self.is_dated:
            raise ValueError(
                f"Column {self.time!r} must hold "
                f"{'dates' if self.is_dated else 'numbers'}, as in the fit."
            )
        reference_times = None if self.time is None else self._find_reference_times(log)
        item_indices = items.find_indices(log.index.columns.ids, "history", hint)
        return self._build_feedback(log, item_indices, items.size, reference_times)

    def read_test(self, table: Table, items: Axis) -> Feedback:
        """Return held-out feedback without decay. New items get extra columns."""
        columns = self.columns
        if self.duplicates not in ("first", "last"):
            columns = columns._replace(time=None)
        log = read_event_log(table, columns, self.duplicates)
        item_indices = items.find_indices(log.index.columns.ids, "table", None)
        is_new = item_indices == UNKNOWN_INDEX
        item_indices[is_new] = items.size + np.arange(n_new := is_new.sum())
        return self._build_feedback(log, item_indices, items.size + n_new, None)

    def compute_recent_popularity(self, log: EventLog, items: Axis) -> Array:
        """Count each item's users, each with the decay of their latest event on it."""
        assert self.half_life is not None
        decay = compute_decay(log.last_times, self.reference_time, self.half_life)
        pair_items = items.get_indexer(log.index.columns.ids)[log.index.indices]
        return np.bincount(pair_items, decay * self._is_liked(log), items.size)

    def _find_reference_times(self, log: EventLog) -> Array:
        """Return for each pair its user's latest time, if that follows the fit's."""
        starts, times = log.index.indptr[:-1], log.last_times
        regular_times = np.where(times < self.min_outlier_time, times, -np.inf)
        latest = np.maximum.reduceat(regular_times, starts)
        latest = np.where(latest > -np.inf, latest, np.maximum.reduceat(times, starts))
        return latest.clip(self.reference_time).repeat(np.diff(log.index.indptr))

    def _is_liked(self, log: EventLog) -> Array:
        return log.weights >= self.min_weight if self.min_weight else log.weights > 0

    def _build_feedback(
        self,
        log: EventLog,
        item_indices: Array | None,
        n_items: int,
        reference_time: Any,
    ) -> Feedback:
        """Split the pairs, and move item j of `log` to the column `item_indices[j]`.

        With a `reference_time`, for all pairs or for each, the liked pairs get their
        decay and their times.
        """
        index, is_liked = log.index, self._is_liked(log)
        is_disliked, columns = ~is_liked, index.indices
        if item_indices is not None:
            columns = item_indices.astype(np.int32)[columns]
            is_known = columns != UNKNOWN_INDEX
            is_liked, is_disliked = is_liked & is_known, is_disliked & is_known
        shape = len(index.rows.ids), n_items

        def select_pairs(is_selected: Array) -> sp.csr_array:
            """Return the matrix that holds the index of each selected pair."""
            pairs = np.flatnonzero(is_selected)
            indptr = np.searchsorted(pairs, index.indptr).astype(index.indptr.dtype)
            matrix = sp.csr_array((pairs, columns[pairs], indptr), shape)
            matrix.sort_indices()
            return matrix

        liked, disliked = select_pairs(is_liked), select_pairs(is_disliked)
        pairs, weights = liked.data, log.weights
        if reference_time is not None and self.half_life is not None:
            max_weight = 1.0 if self.clips_weights else np.inf
            weights = log.compute_decayed_weights(
                reference_time, self.half_life, max_weight
            )
            weights = np.maximum(weights, _MIN_DECAYED_WEIGHT)
        liked.data, disliked.data = weights[pairs], np.ones(disliked.nnz, bool)
        if reference_time is not None:
            liked = EventMatrix.from_pairs(
                liked,
                np.minimum(log.last_times, reference_time)[pairs],
                np.minimum(log.first_times, reference_time)[pairs],
                log.counts[pairs],
            )
        return Feedback(
            liked, disliked, IdColumn.from_factors(index.rows, self.user, "users")
        )


def drop_disliked(held_out: sp.csr_array, disliked: sp.csr_array) -> sp.csr_array:
    """Remove the held-out links that a fitted dislike excludes from every list."""
    if not disliked.nnz:
        return held_out
    entries = disliked.data, disliked.indices, disliked.indptr
    is_disliked = sp.csr_array(entries, held_out.shape)
    return check_matrix(held_out - held_out.multiply(is_disliked))

"""The aggregates of each pair in an event log, and their in-memory computation."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np

from skbip._runtime import Array
from skbip._validation import check_option, format_ids
from skbip.tables._columns import (
    Table,
    read_column,
    read_times,
    read_weights,
    wrap_table,
)
from skbip.tables._pairs import EventColumns, PairIndex
from skbip.tables._time import as_float_times, compute_decay

_DUPLICATE_RULES = ("max", "min", "sum", "mean", "first", "last", "error")


class EventLog(ABC):
    """A table of events, aggregated to one value of each attribute for each pair.

    Attributes
    ----------
    index : PairIndex
        The pairs. All arrays are in its order.
    weights : float64 array
        The events' weights, aggregated by the rule `duplicates`.
    counts : integer array
        The number of events. Only with a time column, or a rule that needs it.
    first_times, last_times : float64 array
        In seconds if `is_dated`. Only with a time column.
    """

    index: PairIndex
    weights: Array
    counts: Array
    first_times: Array
    last_times: Array
    is_dated: bool = False

    def __init__(self, table: Table, columns: EventColumns, duplicates: str) -> None:
        check_option(duplicates, "duplicates", _DUPLICATE_RULES)
        if columns.row == columns.column:
            raise ValueError(
                f"The two sides need different columns; both are {columns.row!r}."
            )
        self.columns = columns
        self.rule = "max" if duplicates == "error" else duplicates
        needs_counts = (
            duplicates in ("sum", "mean", "error") or columns.time is not None
        )
        self._aggregate(table, needs_counts)
        if columns.weight is None:
            n_pairs = len(self.index.indices)
            self.weights = 1.0 * self.counts if self.rule == "sum" else np.ones(n_pairs)
        if duplicates == "error":
            self._check_no_duplicates()

    @abstractmethod
    def _aggregate(self, table: Table, needs_counts: bool) -> None:
        """Set the attributes, except for `weights` if there is no weight column."""

    @abstractmethod
    def _aggregate_decayed(
        self, reference_time: Any, half_life: float, max_weight: float
    ) -> Array:
        """Implement `compute_decayed_weights` by a pass over the events."""

    def compute_decayed_weights(
        self, reference_time: Any, half_life: float, max_weight: float
    ) -> Array:
        """Aggregate min(weight, max_weight) * decay over the events of each pair.

        `reference_time` is a float. An eager log also takes one for each pair.
        """
        is_unweighted = self.columns.weight is None
        if self.rule == "first" or (self.rule == "min" and is_unweighted):
            times = self.first_times
        elif (
            self.rule == "last"
            or (self.rule == "max" and is_unweighted)
            or self.counts.max() == 1
        ):
            times = self.last_times
        else:  # more than one event determines the result
            return self._aggregate_decayed(reference_time, half_life, max_weight)
        decay = compute_decay(times, reference_time, half_life)
        return np.minimum(self.weights, max_weight) * decay

    def _set_times(self, first_times: Array, last_times: Array) -> None:
        self.is_dated = last_times.dtype.kind in "mM"
        self.first_times = as_float_times(first_times, self.columns.time)
        self.last_times = as_float_times(last_times, self.columns.time)

    def _check_no_duplicates(self) -> None:
        if len(pair := np.flatnonzero(self.counts > 1)[:1]):
            index = self.index
            row_id = index.rows.ids[np.searchsorted(index.indptr, pair, "right") - 1]
            column_id = index.columns.ids[index.indices[pair]]
            raise ValueError(
                f"The pair {self.columns.row}={format_ids(row_id)}, "
                f"{self.columns.column}={format_ids(column_id)} occurs more than once. "
                "Remove the repeated rows, or pass another rule as `duplicates`."
            )


class EagerEventLog(EventLog):
    """An event log in memory, which is aggregated by sorting."""

    def _aggregate(self, table: Table, needs_counts: bool) -> None:
        columns, rule = self.columns, self.rule
        self._table = table = wrap_table(table)
        self.index = index = PairIndex.from_columns(
            read_column(table, columns.row), read_column(table, columns.column)
        )
        if needs_counts:
            self.counts = np.diff(index.offsets)
        if columns.time is not None:
            times = read_times(table, columns.time)
            if times.dtype == object:
                times = as_float_times(times, columns.time)
            self._times = times
            bounds = index.reduce(times, "min"), index.reduce(times, "max")
            self._set_times(*bounds)
        if columns.weight is None:
            return
        if columns.time is not None and rule in ("first", "last"):
            # Simultaneous events are unordered, so the largest of their weights counts.
            is_selected = times == index.expand(bounds[rule == "last"])
            self.weights = index.reduce(self._event_weights * is_selected, "max")
        else:
            self.weights = index.reduce(self._event_weights, rule)

    @cached_property
    def _event_weights(self) -> Array:
        return read_weights(self._table, self.columns.weight)

    def _aggregate_decayed(
        self, reference_time: Any, half_life: float, max_weight: float
    ) -> Array:
        if np.ndim(reference_time):
            reference_time = self.index.expand(reference_time)
        times = as_float_times(self._times, self.columns.time)
        values = compute_decay(times, reference_time, half_life)
        if self.columns.weight is not None:
            values *= np.minimum(self._event_weights, max_weight)
        return self.index.reduce(values, self.rule)

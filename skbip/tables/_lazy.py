"""Aggregation of an event log by its own query engine, through narwhals."""

import math
from datetime import UTC, datetime
from typing import Any
from zoneinfo import ZoneInfo

import narwhals.stable.v2 as nw
import numpy as np

from skbip._runtime import Array
from skbip.tables._columns import (
    Table,
    check_has_column,
    check_missing_count,
    check_time_dtype,
    check_weight_dtype,
    check_weight_range,
    read_column,
    read_times,
    wrap_table,
)
from skbip.tables._event_log import EagerEventLog, EventLog
from skbip.tables._factorize import check_id_dtype
from skbip.tables._group_by import (
    PAIR_KEYS,
    Aggregates,
    filter_by_extreme_time,
    group_by_pair,
)
from skbip.tables._pairs import EventColumns, PairIndex

_WEIGHT, _TIME = nw.col("weight").cast(nw.Float64), nw.col("time")


def read_event_log(table: Table, columns: EventColumns, duplicates: str) -> EventLog:
    """Aggregate a pandas or eager Polars table by sorting, and others by a query."""
    frame = wrap_table(table)
    is_lazy = isinstance(frame, nw.LazyFrame)
    if frame.implementation.is_pyarrow():
        # Arrow's group-by needs no memory for each event. But it ignores the row order,
        # and it rejects extension types and chunks with different dictionaries.
        needs_row_order = duplicates in ("first", "last") and columns.time is None
        id_dtypes = [read_column(table, name).dtype for name in columns[:2]]
        is_groupable = nw.Unknown not in id_dtypes and nw.Categorical not in id_dtypes
        is_lazy = is_groupable and not needs_row_order
    if is_lazy:
        return LazyEventLog(table, columns, duplicates)
    return EagerEventLog(table, columns, duplicates)


class LazyEventLog(EventLog):
    """An event log of which only the aggregates of each pair are collected."""

    def _aggregate(self, table: Table, needs_counts: bool) -> None:
        self._events = _select_events(wrap_table(table).lazy(), self.columns)
        self._schema = self._events.collect_schema()
        if is_duration := self._schema.get("time") == nw.Duration:
            # Arrow cannot aggregate durations, nor collect those of DuckDB.
            self._events = self._events.with_columns(time=_to_seconds(_TIME))
            self._schema = self._events.collect_schema()
        has_weight, has_time = "weight" in self._schema, "time" in self._schema
        is_ordered = has_weight and self.rule in ("first", "last")
        if is_ordered and not has_time:
            raise ValueError(
                f"duplicates={self.rule!r} needs `time` for a lazy table, whose rows "
                "have no order. Pass the column that orders the events as `time`."
            )

        aggregates: Aggregates = {}
        if has_weight and not is_ordered:
            aggregates["weight"] = _WEIGHT, _get_operation(self.rule)
        if has_time:
            aggregates |= {"first": (_TIME, "min"), "last": (_TIME, "max")}
        if has_weight or has_time:
            aggregates["is_invalid"] = self._is_invalid(), "max"
        if needs_counts or not aggregates:
            aggregates["count"] = nw.lit(1, nw.Int64), "len"
        pairs = group_by_pair(self._events, aggregates)
        self.index = self._index_pairs(pairs)

        order = self.index.order
        if needs_counts:
            self.counts = pairs["count"].to_numpy()[order]
        if has_time:
            self._set_times(
                *(read_times(pairs, end)[order] for end in ("first", "last"))
            )
            self.is_dated |= is_duration
        if is_ordered:
            # Simultaneous events are unordered, so the largest of their weights counts.
            events = filter_by_extreme_time(self._events, pairs, self.rule)
            self.weights = self._reduce(events, _WEIGHT, "max")
        elif has_weight:
            self.weights = self._finalize(pairs["weight"].to_numpy()[order], self.rule)

    def _aggregate_decayed(
        self, reference_time: Any, half_life: float, max_weight: float
    ) -> Array:
        age = reference_time - _to_float_time(self._schema["time"])
        value = (age * (-math.log(2) / half_life)).clip(-700.0, 0.0).exp()
        if "weight" in self._schema:
            value = value * _WEIGHT.clip(0.0, max_weight)
        return self._reduce(self._events, value, self.rule)

    def _reduce(self, events: nw.LazyFrame[Any], value: nw.Expr, rule: str) -> Array:
        """Aggregate `value` by `rule`, in a further pass over the events."""
        pairs = group_by_pair(events, {"value": (value, _get_operation(rule))})
        index = self._index_pairs(pairs)
        if not (
            np.array_equal(index.indptr, self.index.indptr)
            and np.array_equal(index.indices, self.index.indices)
        ):
            raise ValueError(
                "The lazy table returned different rows in two passes. Give its "
                "sampling a seed, or write it to a file first."
            )
        return self._finalize(pairs["value"].to_numpy()[index.order], rule)

    def _finalize(self, values: Array, rule: str) -> Array:
        return values / self.counts if rule == "mean" else values

    def _index_pairs(self, pairs: nw.DataFrame[Any]) -> PairIndex:
        is_invalid = "is_invalid" in pairs.columns and pairs["is_invalid"].any()
        if is_invalid or any(pairs[key].null_count() for key in PAIR_KEYS):
            self._raise_for_invalid_events()
        return PairIndex.from_columns(
            pairs["row"].alias(self.columns.row),
            pairs["column"].alias(self.columns.column),
        )

    def _is_missing(self, role: str) -> nw.Expr:
        column = nw.col(role)
        if self._schema[role].is_float():
            return column.is_null() | column.is_nan().fill_null(False)
        return column.is_null()

    def _is_invalid(self) -> nw.Expr:
        """Return the expression that flags an invalid weight or a missing time."""
        flags = [self._is_missing("time")] if "time" in self._schema else []
        if "weight" in self._schema:
            is_valid = _WEIGHT.is_between(0, np.inf, closed="left")
            flags.append(~is_valid.fill_null(False))
        return nw.any_horizontal(flags, ignore_nulls=False)

    def _raise_for_invalid_events(self) -> None:
        """Find the invalid column in another query, and raise the eager error."""
        counts = {
            role: self._is_missing(role).cast(nw.Int64).sum() for role in self._schema
        }
        summary = self._events.select(n_rows=nw.len(), **counts).collect()
        for role in counts:
            n_missing, n_rows = int(summary[role][0]), int(summary["n_rows"][0])
            check_missing_count(getattr(self.columns, role), n_missing, n_rows)
        bounds = self._events.select(low=_WEIGHT.min(), high=_WEIGHT.max())
        check_weight_range(self.columns.weight, *bounds.collect().row(0))


def _get_operation(rule: str) -> str:
    return "sum" if rule == "mean" else rule


def _select_events(
    frame: nw.LazyFrame[Any], columns: EventColumns
) -> nw.LazyFrame[Any]:
    """Validate the schema, and select each column under its field in `EventColumns`."""
    schema = frame.collect_schema()
    names = {
        role: name
        for role, name in columns._asdict().items()
        if name is not None or role in PAIR_KEYS
    }
    dtype_checks = {"weight": check_weight_dtype, "time": check_time_dtype}
    for role, name in names.items():
        check_has_column(schema.names(), name)
        dtype_checks.get(role, check_id_dtype)(name, schema[name])
        if name == "*" and frame.implementation.is_duckdb():
            raise ValueError("DuckDB cannot select the column '*' by name. Rename it.")
    # `rename` takes names literally, whereas Polars reads col("^a.*$") as a pattern.
    aliases = {name: f"_skbip_{role}" for role, name in names.items()}
    selection = {role: nw.col(aliases[name]) for role, name in names.items()}
    return frame.rename(aliases).select(**selection)


def _to_float_time(dtype: nw.dtypes.DType) -> nw.Expr:
    """Return the expression that `as_float_times` computes for the column "time"."""
    if dtype.is_numeric():
        return _TIME.cast(nw.Float64)
    time = _TIME.cast(nw.Datetime("us")) if dtype == nw.Date else _TIME
    epoch = datetime(1970, 1, 1)
    if time_zone := getattr(dtype, "time_zone", None):
        epoch = epoch.replace(tzinfo=UTC).astimezone(ZoneInfo(time_zone))
    return _to_seconds(time - epoch)


def _to_seconds(duration: nw.Expr) -> nw.Expr:
    return duration.dt.total_microseconds().cast(nw.Float64) / 1e6

"""A group-by on a lazy frame, in memory that does not grow with its row count."""

from collections.abc import Iterable
from typing import Any

import narwhals.stable.v2 as nw

PAIR_KEYS = ["row", "column"]
#: By output name: the value of each row, and "min", "max", "sum" or "len".
type Aggregates = dict[str, tuple[nw.Expr, str]]


def group_by_pair(
    events: nw.LazyFrame[Any], aggregates: Aggregates, batch_size: int = 2**18
) -> nw.DataFrame[Any]:
    """Return the `PAIR_KEYS` and the `aggregates` of each distinct pair.

    DuckDB runs a plain group-by. In the other engines that would need memory for each
    event: Dask shuffles the results of all partitions, Polars buffers the input of a
    group-by with many groups, and Arrow evaluates an expression for a whole column.
    """
    values = {name: value for name, (value, _) in aggregates.items()}
    operations = {name: operation for name, (_, operation) in aggregates.items()}
    engine = events.implementation
    if not (engine.is_dask() or engine.is_polars() or engine.is_pyarrow()):
        return _aggregate(events.select(*PAIR_KEYS, **values), operations)

    # The value of "len" is 1 for an event, so rows and partial results merge alike.
    operations = {name: op.replace("len", "sum") for name, op in operations.items()}
    batches: Iterable[nw.DataFrame[Any]]
    if engine.is_pyarrow():
        table = events.collect()
        batches = (
            table[start : start + batch_size].select(*PAIR_KEYS, **values)
            for start in range(0, len(table), batch_size)
        )
    else:
        native = events.select(*PAIR_KEYS, **values).to_native()
        if engine.is_dask():  # a tree reduction
            groups = native.groupby(PAIR_KEYS, dropna=False, observed=True, sort=False)
            result = groups.agg(operations, split_out=1, split_every=3)
            return nw.from_native(result.compute().reset_index())
        batches = map(nw.from_native, native.collect_batches(chunk_size=batch_size))
    pairs, pending = events.head(0).select(*PAIR_KEYS, **values).collect(), []
    for batch in batches:
        pending.append(batch)
        # Waiting for twice as many rows as there are pairs keeps the total time linear.
        if sum(map(len, pending)) >= 2 * len(pairs):
            pairs, pending = _aggregate(nw.concat([pairs, *pending]), operations), []
    return _aggregate(nw.concat([pairs, *pending]), operations) if pending else pairs


def filter_by_extreme_time(
    events: nw.LazyFrame[Any], pairs: nw.DataFrame[Any], end: str
) -> nw.LazyFrame[Any]:
    """Keep the events at their pair's time `end`: "first" or "last" in `pairs`."""
    if events.implementation.is_polars() or events.implementation.is_pyarrow():
        times = pairs.select(*PAIR_KEYS, time=end).lazy()
    else:  # the collected frame belongs to another library
        time = nw.min("time") if end == "first" else nw.max("time")
        times = events.group_by(PAIR_KEYS).agg(time)
    return events.join(times, on=[*PAIR_KEYS, "time"])


def _aggregate(frame: Any, operations: dict[str, str]) -> nw.DataFrame[Any]:
    expressions = {
        name: nw.len() if operation == "len" else getattr(nw.col(name), operation)()
        for name, operation in operations.items()
    }
    return frame.lazy().group_by(PAIR_KEYS).agg(**expressions).collect()

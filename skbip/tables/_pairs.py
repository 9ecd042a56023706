"""Grouping the rows of an in-memory table by their pair of ids."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse as sp

from skbip._kernels import MAX_INT32, maximum, minimum
from skbip._runtime import Array, kernel
from skbip.tables._factorize import Factors, factorize, warn_if_padded

_MAX, _MIN, _SUM = range(3)
_OPERATIONS = {"max": _MAX, "min": _MIN, "sum": _SUM, "mean": _SUM}


class EventColumns(NamedTuple):
    """The column names of an event log. `weight` and `time` may be None."""

    row: Any
    column: Any
    weight: Any = None
    time: Any = None


@dataclass(frozen=True)
class PairIndex:
    """The distinct (row id, column id) pairs of a table, in CSR order.

    Pair p consists of the table rows `order[offsets[p]:offsets[p + 1]]`, ascending.
    """

    rows: Factors
    columns: Factors
    indptr: Array
    indices: Array
    offsets: Array
    order: Array

    @classmethod
    def from_columns(
        cls, row_ids: nw.Series[Any], column_ids: nw.Series[Any], key_bits: int = 63
    ) -> Self:
        """Group two id columns, using sort keys of at most `key_bits` bits."""
        if not (n_events := len(row_ids)):
            raise ValueError("The table has no rows, so there is no matrix to build.")
        rows, columns = factorize(row_ids), factorize(column_ids)
        warn_if_padded(rows.ids, row_ids.name)
        warn_if_padded(columns.ids, column_ids.name)

        # np.sort is much faster than np.argsort, so the key includes the event's index
        # if there are enough bits.
        column_bits, event_bits = len(columns.ids).bit_length(), n_events.bit_length()
        if len(rows.ids).bit_length() + column_bits + event_bits > key_bits:
            event_bits = 0
        keys = np.empty(n_events, dtype=np.int64)
        is_sorted = _pack_keys(
            rows.codes,
            rows.ranks,
            columns.codes,
            columns.ranks,
            column_bits,
            event_bits,
            keys,
        )
        order = keys if event_bits else np.argsort(keys, kind="stable")
        if not is_sorted:
            keys.sort()

        offset_dtype = np.int64 if n_events > MAX_INT32 else np.int32
        indptr = np.zeros(len(rows.ids) + 1, offset_dtype)
        indices = np.empty(n_events, np.int32)
        offsets = np.empty(n_events + 1, offset_dtype)
        n_pairs = _unpack_keys(keys, column_bits, event_bits, indptr, indices, offsets)
        if n_pairs < n_events:
            indices, offsets = indices[:n_pairs].copy(), offsets[: n_pairs + 1].copy()
        return cls(rows, columns, indptr, indices, offsets, order)

    def reduce(self, values: Array, rule: str) -> Array:
        """Aggregate one value for each table row to one for each pair, by `rule`."""
        if rule in ("first", "last"):
            ends = self.offsets[:-1] if rule == "first" else self.offsets[1:] - 1
            return values[self.order[ends]]
        values = values[self.order]
        if len(self.indices) == len(values):
            return values
        numbers = values.view(np.int64) if values.dtype.kind in "mM" else values
        _reduce_runs(numbers, self.offsets, _OPERATIONS[rule])
        values = values[: len(self.indices)]
        return values / np.diff(self.offsets) if rule == "mean" else values.copy()

    def expand(self, pair_values: Array) -> Array:
        """Return the value of its pair for each table row."""
        values = np.empty(len(self.order), pair_values.dtype)
        values[self.order] = pair_values.repeat(np.diff(self.offsets))
        return values

    def build_matrix(self, pair_values: Array) -> sp.csr_array:
        """Return the matrix of one value for each pair, with zeros stored."""
        shape = len(self.rows.ids), len(self.columns.ids)
        return sp.csr_array((pair_values, self.indices, self.indptr), shape)


@kernel
def _pack_keys(
    row_codes: Array,
    row_ranks: Array,
    column_codes: Array,
    column_ranks: Array,
    column_bits: int,
    event_bits: int,
    keys: Array,
) -> bool:
    """Write keys[e] = (row << column_bits | column) << event_bits | e.

    Returns whether the keys are already sorted.

    Parameters
    ----------
    row_codes, column_codes : int64 arrays of shape (n_events,)
    row_ranks, column_ranks : int32 arrays of shape (n_codes,)
        The fields of `Factors`.
    column_bits, event_bits : int
        The widths of the fields. If `event_bits` is 0, e is omitted.
    keys : int64 array of shape (n_events,)
        Output.
    """
    is_sorted, previous_key = True, 0
    for event in range(len(keys)):
        row, column = row_ranks[row_codes[event]], column_ranks[column_codes[event]]
        cell = int(row) << column_bits | int(column)
        key = cell << event_bits | (event if event_bits else 0)
        is_sorted &= key >= previous_key
        keys[event] = previous_key = key
    return is_sorted


@kernel
def _unpack_keys(
    keys: Array,
    column_bits: int,
    event_bits: int,
    indptr: Array,
    indices: Array,
    offsets: Array,
) -> int:
    """Split sorted keys into runs of one pair each, and return the number of pairs.

    Parameters
    ----------
    keys : int64 array of shape (n_events,)
        The sorted output of `_pack_keys`. Overwritten with each key's event index.
    column_bits, event_bits : int
        As in `_pack_keys`.
    indptr : int32 or int64 array of shape (n_rows + 1,)
    indices : int32 array of shape (n_events,)
    offsets : int32 or int64 array of shape (n_events + 1,)
        Outputs: the fields of `PairIndex`. Every row must have a pair.
    """
    n_pairs, previous_cell = 0, -1
    for i in range(len(keys)):
        cell = keys[i] >> event_bits
        keys[i] &= (1 << event_bits) - 1
        if cell != previous_cell:
            indices[n_pairs], offsets[n_pairs] = cell & ((1 << column_bits) - 1), i
            n_pairs += 1
            indptr[(cell >> column_bits) + 1] = n_pairs
            previous_cell = cell
    offsets[n_pairs] = len(keys)
    return n_pairs


@kernel
def _reduce_runs(values: Array, offsets: Array, operation: int) -> None:
    """Set values[p] = operation(values[offsets[p]:offsets[p + 1]]), for each run p.

    `np.ufunc.reduceat` is several times slower on short runs.

    Parameters
    ----------
    values : numeric array of shape (n_events,)
    offsets : int32 or int64 array of shape (n_runs + 1,)
    operation : {_MAX, _MIN, _SUM}
    """
    for run in range(len(offsets) - 1):
        result = values[offsets[run]]
        for i in range(offsets[run] + 1, offsets[run + 1]):
            if operation == _MAX:
                result = maximum(result, values[i])
            elif operation == _MIN:
                result = minimum(result, values[i])
            else:
                result += values[i]
        values[run] = result

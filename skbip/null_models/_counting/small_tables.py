"""Finding the parts of a matrix that are small enough to count, and counting them."""

import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components
from scipy.special import expit

from skbip._kernels import build_indicator, expand_row_indices, find_run_offsets
from skbip._persistence import register_record
from skbip._runtime import Array, raise_if_cancelled
from skbip.null_models._constrained.forced_cells import PooledCells
from skbip.null_models._counting.forward import PairProblem, fill_log_masses
from skbip.null_models._degree.margins import Margins

# A unit of cost is one cell for one count of one pair, with _MIN_STATES states: about
# 0.7 microseconds. A table is counted if it costs at most _COST_PER_TABLE for each of
# its copies, plus their fraction of _COST_PER_FIT. So the time is linear in the data.
_COST_PER_FIT, _COST_PER_TABLE = 3e5, 6e4
# Forbidden cells leave more dead ends, so the same error needs more states.
_MASKED_COST_FACTOR = 2
# The errors of successive rows are correlated. With n free cells in a column, that
# multiplies the variance by n / _UNCORRELATED_ROWS, if that is above 1. The cost counts
# this factor twice, because the approximation improves by as much.
_UNCORRELATED_ROWS = 12
_MAX_CELLS, _MAX_ARRAY_SIZE = 2**14, 2**22
# Bounds on the number of states. A cheap table starts with more, and is then exact.
_MIN_STATES, _MIN_RETRY_STATES, _MAX_STATES = 16, 256, 2**14
#: The relative standard error at which a mass is resolved: a seventh of log(1.3).
MAX_RELATIVE_ERROR = 0.0375


@register_record("small_table")
class SmallTable(NamedTuple):
    """A part of a matrix that varies independently, in an order that ignores labels."""

    is_free: Array  # bool (n_rows, n_columns)
    is_forced: Array  # bool (n_rows, n_columns): the links of every such table
    row_degrees: Array  # int64 (n_rows,): free links
    column_degrees: Array  # int64 (n_columns,)
    row_class: Array  # (n_rows,): the rows of one class are adjacent

    def encode(self) -> bytes:
        """Return bytes that are equal for tables with equal solutions."""
        arrays = (
            *self[:-1],
            find_run_offsets(self.row_class),
            np.array(self.is_free.shape),
        )
        return b"".join(array.tobytes() for array in arrays)

    def list_pairs(self) -> Array:
        """Return, as shape (2, n_pairs), a pair of rows for each pair of classes."""
        offsets = find_run_offsets(self.row_class)
        class_a, class_b = np.triu_indices(len(offsets) - 1)
        rows_a, rows_b = offsets[class_a], offsets[class_b] + (class_a == class_b)
        return np.stack([rows_a, rows_b])[:, rows_b < offsets[class_b + 1]]


class CountedTable(NamedTuple):
    """The distribution of the count of each pair of classes in a `SmallTable`."""

    class_a: Array
    class_b: Array
    log_pmfs: list[Array]  # from a count of 0
    relative_error: float  # the largest of any mass; 0 if all are exact

    def add_links(self, n_links: int) -> CountedTable:
        """Return the distributions after every row gains `n_links` common links."""
        impossible = np.full(n_links, -np.inf)
        return self._replace(
            log_pmfs=[np.append(impossible, pmf) for pmf in self.log_pmfs]
        )


def find_small_tables(summary: Margins | PooledCells) -> list[SmallTable]:
    """Return the independent parts of a matrix that have at most _MAX_CELLS cells."""
    if isinstance(summary, Margins):
        return list(_find_plain_tables(summary))
    return list(_find_masked_tables(summary))


def _find_plain_tables(margins: Margins) -> Iterator[SmallTable]:
    """Yield the blocks of a matrix without a mask that have few cells."""
    for block in range(margins.n_blocks):
        classes = np.flatnonzero(margins.block == block)
        degrees, sizes = margins.count_column_degrees(block)
        shape = int(margins.class_sizes[classes].sum()), int(sizes.sum())
        if shape[0] * shape[1] <= _MAX_CELLS:
            row_class = classes.repeat(margins.class_sizes[classes])
            yield SmallTable(
                np.ones(shape, bool),
                np.zeros(shape, bool),
                (margins.degrees - margins.n_forced)[row_class].astype(np.int64),
                degrees.repeat(sizes)[::-1].astype(np.int64),
                row_class,
            )


def _find_masked_tables(pooled: PooledCells) -> Iterator[SmallTable]:
    """Yield the small parts of a masked matrix that share no column with the rest."""
    n_nodes = sum(pooled.mask.shape)
    forced_links = (
        pooled.class_component[expand_row_indices(pooled.forced)],
        pooled.group_component[pooled.forced.indices],
    )
    graph: sp.csr_array = build_indicator(*forced_links, (n_nodes, n_nodes))
    part = connected_components(graph, directed=False)[1]
    class_part, group_part = part[pooled.class_component], part[pooled.group_component]
    n_rows = np.bincount(class_part, pooled.class_sizes, n_nodes)
    n_cells = n_rows * np.bincount(group_part, pooled.group_sizes, n_nodes)
    varying = np.intersect1d(pooled.class_component, pooled.group_component)
    for index in np.intersect1d(part[varying], np.flatnonzero(n_cells <= _MAX_CELLS)):
        classes = np.flatnonzero(class_part == index)
        groups = np.flatnonzero(group_part == index)
        rows = classes.repeat(pooled.class_sizes[classes])
        columns = groups.repeat(pooled.group_sizes[groups])
        is_free = pooled.mask.take(rows, columns).to_csr().toarray() & (
            pooled.class_component[rows, None] == pooled.group_component[columns]
        )
        is_forced = pooled.forced[rows][:, columns].toarray()
        yield _sort_canonically(
            SmallTable(
                is_free,
                is_forced,
                pooled.class_degrees[rows] - is_forced.sum(axis=1),
                pooled.group_degrees[columns] - is_forced.sum(axis=0),
                rows,
            )
        )


def _sort_canonically(table: SmallTable) -> SmallTable:
    """Order rows and columns by colour refinement of their degrees and cells."""
    cells = (table.is_free + 2 * table.is_forced).astype(np.uint64)
    row_colors = table.row_degrees.astype(np.uint64)
    column_colors = table.column_degrees.astype(np.uint64)
    for _ in range(3):
        row_colors = _scramble(row_colors + cells @ _scramble(column_colors))
        column_colors = _scramble(column_colors + row_colors @ cells)
    rows = np.lexsort((table.row_class, row_colors))
    columns = np.argsort(column_colors, kind="stable")
    return SmallTable(
        table.is_free[np.ix_(rows, columns)],
        table.is_forced[np.ix_(rows, columns)],
        table.row_degrees[rows],
        table.column_degrees[columns],
        table.row_class[rows],
    )


def _scramble(words: Array) -> Array:
    words = (words + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    return words ^ (words >> np.uint64(29))


@dataclass(frozen=True)
class _TableKey:
    """A table that is hashed and compared by its encoding."""

    encoding: bytes
    table: SmallTable = field(compare=False)


def count_tables(tables_by_stratum: list[list[SmallTable]]) -> list[list[CountedTable]]:
    """Count each distinct table once, and omit those that cost too much."""
    keys = [[_TableKey(t.encode(), t) for t in tables] for tables in tables_by_stratum]
    n_copies = Counter(chain.from_iterable(keys))
    cost_per_copy = _COST_PER_TABLE + _COST_PER_FIT / max(n_copies.total(), 1)
    solutions = {
        key: _count_within_budget(key, cost_per_copy * n, n)
        for key, n in n_copies.items()
    }
    return [
        [
            CountedTable._make(
                [*key.table.row_class[key.table.list_pairs()], *solution]
            )
            for key in stratum_keys
            if (solution := solutions[key])
        ]
        for stratum_keys in keys
    ]


def estimate_cost(table: SmallTable) -> float:
    """Return the cost of counting, or infinity if an array would be too large."""
    n_cells, n_columns = table.is_free.size, table.is_free.shape[1]
    n_classes = len(find_run_offsets(table.row_class)) - 1
    if n_classes**2 * n_cells > 100 * _MAX_ARRAY_SIZE:
        return np.inf
    rows_a, rows_b = table.list_pairs()
    degrees, n_gaps = table.row_degrees, table.is_free.sum(axis=1) - table.row_degrees
    n_counts = 1 + np.min(
        [degrees[rows_a], degrees[rows_b], n_gaps[rows_a], n_gaps[rows_b]], axis=0
    )
    pair_stage_size = (degrees[rows_a] + 1) * (degrees[rows_b] + 2) * n_columns
    max_counts = _compute_max_counts(table, rows_a, rows_b)
    pair_stage_size *= max_counts + 2
    weights_size = 2 * n_cells * (table.column_degrees.max() + 1)
    if max(pair_stage_size.max(), weights_size) > _MAX_ARRAY_SIZE:
        return np.inf
    # An element of these arrays takes about a hundredth of a unit.
    sum_cost = (
        n_counts * (n_cells + 7 * table.is_free.sum()) / 8
    )  # most is in free cells
    costs = sum_cost + (pair_stage_size + weights_size) / 100
    return float(costs[max_counts > 0].sum()) + 1


def _compute_max_counts(table: SmallTable, rows_a: Array, rows_b: Array) -> Array:
    degrees = table.row_degrees + table.is_forced.sum(axis=1)
    allowed = table.is_free | table.is_forced
    n_common = (allowed[rows_a] & allowed[rows_b]).sum(axis=1)
    return np.minimum(np.minimum(degrees[rows_a], degrees[rows_b]), n_common)


@lru_cache(maxsize=32)  # simulations fit many matrices with the same margins
def _count_within_budget(
    key: _TableKey, budget: float, n_copies: int
) -> tuple[list[Array], float] | None:
    cost = estimate_cost(table := key.table)
    mask_factor = 1 if table.is_free.all() else _MASKED_COST_FACTOR
    if cost * mask_factor * _get_variance_inflation(table) ** 2 > budget:
        return None
    return count_pairs(
        table,
        *table.list_pairs(),
        min_states=int(np.clip(2 * budget / cost, _MIN_STATES, _MAX_STATES)),
        max_states=int(np.clip(64 * budget / cost, _MIN_RETRY_STATES, _MAX_STATES)),
        # Copies repeat one error, which then grows faster than the standard deviation.
        max_error=MAX_RELATIVE_ERROR / np.sqrt(n_copies),
    )


def _get_variance_inflation(table: SmallTable) -> float:
    return max(1.0, table.is_free.sum(axis=0).mean() / _UNCORRELATED_ROWS)


def count_pairs(
    table: SmallTable,
    rows_a: Array,
    rows_b: Array,
    *,
    min_states: int,
    max_states: int,
    max_error: float,
) -> tuple[list[Array], float]:
    """Return the log pmf of each pair of rows, and the largest relative error.

    The parameters are those of `fill_log_masses`. The seed depends only on the table.
    """
    column_group = np.unique(table.is_free, axis=1, return_inverse=True)[1]
    columns = np.argsort(column_group, kind="stable")
    is_free, is_forced = table.is_free[:, columns], table.is_forced[:, columns]
    column_degrees = table.column_degrees[columns]
    weights, variances = _fit_row_weights(is_free, table.row_degrees, column_degrees)
    # The rows with the least freedom come first, so that dead ends appear early.
    order = np.argsort(variances.sum(axis=1), kind="stable")
    order = order[table.row_degrees[order] > 0]
    random_state = np.array([zlib.crc32(table.encode())], np.uint64)
    log_pmfs, relative_error = [], 0.0
    inflation = _get_variance_inflation(table) ** 0.5
    max_counts = _compute_max_counts(table, rows_a, rows_b)
    for a, b, max_count in zip(rows_a, rows_b, max_counts, strict=True):
        raise_if_cancelled()
        if not max_count:
            log_pmfs.append(np.zeros(1))
            continue
        rows = np.concatenate([[a, b], order[(order != a) & (order != b)]])
        # A cell varies less when few free cells are left in its column.
        n_remaining = is_free[rows][::-1].cumsum(axis=0)[::-1].clip(1)
        problem = PairProblem(
            np.ascontiguousarray(is_free[rows]),
            np.ascontiguousarray(is_forced[[a, b]]),
            table.row_degrees[rows],
            weights[rows],
            (variances[rows] * (1 - 1 / n_remaining)).sum(axis=1) + 0.2,
            column_degrees,
            column_group[columns],
        )
        out = np.empty((2, max_count + 1))
        fill_log_masses(
            problem, min_states, max_error / inflation, max_states, random_state, out
        )
        log_pmfs.append(out[0] - np.logaddexp.reduce(out[0]))
        relative_error = max(relative_error, out[1, out[0] > -np.inf].max())
    return log_pmfs, float(inflation * relative_error)


def _fit_row_weights(
    is_free: Array, row_degrees: Array, column_degrees: Array
) -> tuple[Array, Array]:
    """Return row weights and cell variances, from a few Newton steps on the SDSM.

    They affect only the resampling error, so they need not converge.
    """
    logits = [np.zeros((len(row_degrees), 1)), np.zeros((1, len(column_degrees)))]
    targets = row_degrees[:, None], column_degrees
    for side in 12 * (0, 1):
        probabilities = expit(logits[0] + logits[1]) * is_free
        variances = probabilities * (1 - probabilities)
        shortfall = targets[side] - probabilities.sum(axis=1 - side, keepdims=True)
        slope = variances.sum(axis=1 - side, keepdims=True) + 1e-9
        logits[side] += (shortfall / slope).clip(-1, 1)
    # A column that draws an exact degree from n rows needs 1 - 1 / n of the logits.
    shrinkage = 1 - is_free.any(axis=0).sum() / is_free.sum()
    return np.exp(shrinkage * logits[0][:, 0]), variances

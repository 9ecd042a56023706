"""The search of `LeverageProjector`, in the two forms that null models require."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from skbip._kernels import MAX_INT32, expand_row_indices, filter_entries
from skbip._runtime import Array
from skbip.null_models import NullModel
from skbip.projection._search.counting import BLOCK_SIZE, Workspace
from skbip.projection._search.edge_filter import EdgeFilter
from skbip.projection._search.inverted_index import NO_RANK, InvertedIndex
from skbip.projection._search.leverage_kernel import (
    COUNT,
    LEVERAGE,
    LIFT,
    ZSCORE,
    KernelOptions,
    NullTables,
    Queries,
    select_edges,
)
from skbip.projection._search.search import QUERY_COST, EdgeLists, Search
from skbip.projection._search.selection import EdgeBuffer, TopK
from skbip.projection._significance.pvalue_bounds import bound_pvalues
from skbip.projection._significance.triples import Triples

_KERNEL_STATISTICS = {"leverage": LEVERAGE, "zscore": ZSCORE, "lift": LIFT}
_NO_TABLES = NullTables(*np.zeros((2, 0, 0)), *np.zeros((2, 0, 0), np.int32))
_MIN_BATCH_SIZE = 48
_TABLE_CELL_COST, _PAIRWISE_COST = 24, 64
_TRIAL_PAIRS_PER_EDGE = 4


@dataclass(frozen=True, eq=False, kw_only=True)
class LeverageSearch(Search):
    """Counts in the kernel, and evaluates the null model for each counted pair."""

    index: InvertedIndex
    null: NullModel
    classes: Array  # of each row of `matrix`
    edge_filter: EdgeFilter
    each_pair_once: bool = False

    def replace_filter(self, **changes: Any) -> Self:
        return replace(self, edge_filter=replace(self.edge_filter, **changes))

    def remove_filters(self) -> Self:
        statistic = self.edge_filter.statistic
        statistic = statistic if statistic in _KERNEL_STATISTICS else "zscore"
        n_full = self.edge_filter.n_full_columns * (statistic == "lift")
        edge_filter = EdgeFilter(statistic, "greater", n_full_columns=n_full)
        return replace(self, edge_filter=edge_filter)

    @property
    def has_symmetric_weights(self) -> bool:
        return False

    def iter_top_lists(self, rows: Array) -> Iterator[EdgeLists]:
        for counts in self.iter_counts(rows):
            yield self.truncate(self._weigh_counts(self._prune_counts(counts)))

    def iter_counts(self, rows: Array) -> Iterator[EdgeLists]:
        """Yield the counts of `rows`. Some that fail the filter may be omitted."""
        return replace(self, n_neighbors=None)._run_kernel(rows, COUNT, 0.0)

    def get_triples(self, counts: EdgeLists) -> Triples:
        """Return the two classes and the count of each entry of `counts`."""
        edges = counts.edges
        class_a = self.classes[counts.rows].repeat(np.diff(edges.indptr))
        class_b = self.null.row_class.take(edges.indices)
        columns = class_a, class_b, edges.data
        return Triples(*(column.astype(np.int32, copy=False) for column in columns))

    def sort_rows(self) -> Array:
        """Sort by degree and class, so that the rows of a task share their tables."""
        if (rows := self.rows) is self.index.rows:
            return rows
        return rows[np.lexsort((self.classes[rows], -self.get_degrees(rows)))]

    def estimate_costs(self, rows: Array) -> Array:
        degrees, n_ranks = self.get_degrees(rows), len(self.index.rows)
        counting = degrees * self.index.link_cost
        is_one_sided = self.edge_filter.alternative == "greater"
        n_pairs = np.minimum(counting, n_ranks) if is_one_sided else n_ranks
        costs = counting + self._estimate_weighing_costs(rows, n_pairs)
        can_pass = degrees >= self.edge_filter.min_passing_count
        return np.where(can_pass, costs + QUERY_COST, QUERY_COST // 10)

    def _estimate_weighing_costs(self, rows: Array, n_pairs: Any) -> Any:
        return _PAIRWISE_COST * n_pairs

    def _build_tables(self, classes: Array, run_classes: Array) -> NullTables:
        return _NO_TABLES

    def _run_kernel(
        self, rows: Array, statistic: int, min_weight: float
    ) -> Iterator[EdgeLists]:
        index, matrix, n_ranks = self.index, self.matrix, len(self.index.rows)
        rows, self_ranks = rows.astype(np.int64), np.full(len(rows), NO_RANK, np.int32)
        if self.is_fitted:
            self_ranks = index.row_ranks[rows]
        if self.each_pair_once:
            n_blocks = int(self_ranks.max()) // BLOCK_SIZE + 1
            n_ranks = min(n_ranks, n_blocks * BLOCK_SIZE)
        n_runs = index.rank_runs[n_ranks - 1] + 1 if n_ranks else 1
        is_new_class = np.diff(self.classes[rows], prepend=-1) != 0
        table_rows, classes = (
            is_new_class.cumsum() - 1,
            self.classes[rows[is_new_class]],
        )
        tables = self._build_tables(classes, index.run_classes[:n_runs])
        bounds = np.empty((-(-n_ranks // BLOCK_SIZE) * (len(tables.means) > 0), 3))

        min_count = int(self.edge_filter.min_passing_count)
        batch_size = max(_MIN_BATCH_SIZE, self.k + 1)
        options = KernelOptions(
            statistic, min_count, min_weight, self.each_pair_once, batch_size
        )
        workspace = Workspace.allocate(index, self.get_degrees(rows).max(), batch_size)

        def fill(remaining: slice, top_k: TopK, out: EdgeBuffer) -> int:
            selected = rows[remaining], table_rows[remaining], self_ranks[remaining]
            queries = Queries(matrix.indptr, matrix.indices, *selected)
            arguments = index, queries, tables, options, bounds, workspace, top_k, out
            return int(select_edges(*arguments))

        return self.iter_chunks(rows, fill)

    def _prune_counts(self, counts: EdgeLists) -> EdgeLists:
        """Drop the counts below a lower bound on the k-th leverage of their row."""
        ranking = self.edge_filter.statistic, self.edge_filter.alternative
        if ranking != ("leverage", "greater") or not self.k:
            return counts
        n_tried = _TRIAL_PAIRS_PER_EDGE * self.k
        largest = replace(self, n_neighbors=n_tried, keep_ties=False).truncate(counts)
        cutoffs = self.truncate(self._weigh_counts(largest)).cutoffs
        is_kept = counts.edges.data >= cutoffs[expand_row_indices(counts.edges)]
        return counts._replace(edges=filter_entries(counts.edges, is_kept))

    def _weigh_counts(self, counts: EdgeLists) -> EdgeLists:
        weights = counts.edges.data = self._weigh_triples(self.get_triples(counts))
        return counts._replace(edges=filter_entries(counts.edges, weights != 0))

    def _weigh_triples(self, triples: Triples) -> Array:
        """Tails are expensive here, so first exclude pairs that are not significant."""
        edge_filter, weights = self.edge_filter, np.zeros(len(triples.counts))
        selected: Any = slice(None)
        if edge_filter.critical_counts is not None and len(weights):
            upper, lower = (side[triples[:2]] for side in edge_filter.critical_counts)
            is_high = (upper > 0) & (triples.counts >= upper - 1)
            selected = is_high | (triples.counts < lower)
        elif threshold := edge_filter.max_log_pvalue:
            test = edge_filter.alternative, threshold
            selected = bound_pvalues(self.null, triples, *test).indices
        weights[selected] = edge_filter.compute_weights(
            self.null, triples.take(selected)
        )
        return weights


class TabulatedSearch(LeverageSearch):
    """For a null model with few classes: the kernel reads its moments from tables."""

    @property
    def has_symmetric_weights(self) -> bool:
        return self.edge_filter.statistic != "direct"

    def iter_top_lists(self, rows: Array) -> Iterator[EdgeLists]:
        if self.edge_filter.needs_pvalue:
            return super().iter_top_lists(rows)
        statistic = _KERNEL_STATISTICS[self.edge_filter.statistic]
        return self._run_kernel(rows, statistic, self.edge_filter.min_weight)

    def _estimate_weighing_costs(self, rows: Array, n_pairs: Any) -> Any:
        is_new_class = np.diff(self.classes[rows], prepend=-1) != 0
        return n_pairs + is_new_class * len(self.index.run_classes) * _TABLE_CELL_COST

    def _build_tables(self, classes: Array, run_classes: Array) -> NullTables:
        classes = classes.astype(np.int32)
        # The order of `Triples.sort_classes`.
        class_a = np.maximum.outer(classes, run_classes).ravel()
        class_b = np.minimum.outer(classes, run_classes).ravel()
        mean, scale, min_counts, max_counts = self.edge_filter.compute_null_terms(
            self.null, class_a, class_b
        )
        if (sides := self.edge_filter.critical_counts) is not None:
            upper, lower = (s[classes].toarray()[:, run_classes].ravel() for s in sides)
            min_counts = np.where(upper, np.maximum(min_counts, upper - 1), MAX_INT32)
            if max_counts is not None:
                max_counts = np.minimum(max_counts, lower - 1)
        terms = zip((mean, scale, min_counts, max_counts), _NO_TABLES, strict=True)
        return NullTables._make(
            empty if term is None else term.reshape(len(classes), -1)
            for term, empty in terms
        )

    def _weigh_triples(self, triples: Triples) -> Array:
        return self.edge_filter.compute_weights(self.null, triples.sort_classes())


def create_leverage_search(null: NullModel, **fields: Any) -> LeverageSearch:
    """Return the form of the search that suits `null`."""
    search_class = TabulatedSearch if null.has_few_classes else LeverageSearch
    return search_class(null=null, **fields)

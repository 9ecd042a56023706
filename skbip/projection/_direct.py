"""statistic="direct": the partial correlation of a pair, given other neighbours."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy.sparse as sp

from skbip._kernels import count_per_row, expand_row_indices, filter_entries
from skbip._regression import Gram, select_ridge, solve_regressions
from skbip._runtime import Array
from skbip.null_models import Mask, NullModel
from skbip.projection._formulas import compute_leverage
from skbip.projection._search.counting import multiply_row_pairs
from skbip.projection._search.leverage_search import LeverageSearch
from skbip.projection._search.search import EdgeLists

# The neighbours that each row is regressed on. The solve is cubic in this number.
_N_REGRESSORS = 200
_MAX_TABLE_CELLS, _MAX_TABLE_CELLS_PER_EDGE = 2**22, 20


@dataclass(frozen=True, eq=False)
class _ExpectedCounts:
    """The null mean of pairs of fitted rows, as a callable that workers can receive."""

    null: NullModel
    self_means: Array  # of each row with a copy of itself
    table: Array | None  # by pair of classes, because each mean is requested often

    @classmethod
    def from_null(cls, null: NullModel, self_means: Array, n_edges: int) -> Self:
        n_classes = null.n_classes
        if n_classes**2 > min(_MAX_TABLE_CELLS, _MAX_TABLE_CELLS_PER_EDGE * n_edges):
            return cls(null, self_means, None)
        table, (a, b) = np.empty((n_classes, n_classes)), np.triu_indices(n_classes)
        table[a, b] = table[b, a] = null.compute_mean(a, b)
        return cls(null, self_means, table)

    def __call__(self, rows_a: Array, rows_b: Array) -> Array:
        a, b = self.null.row_class[rows_a], self.null.row_class[rows_b]
        means = self.null.compute_mean(a, b) if self.table is None else self.table[a, b]
        is_self = rows_a == rows_b
        means[is_self] = self.self_means[rows_a[is_self]]
        return means


def select_graph_ridge(links: sp.csr_array, n_jobs: int | None) -> float:
    return select_ridge(Gram.from_matrix(links), _N_REGRESSORS, 0, n_jobs)


def collect_direct_lists(
    search: LeverageSearch, fitted: sp.csr_array, mask: Mask | None, ridge: float
) -> EdgeLists:
    """Return partial correlations in the leverage matrix, among each row's regressors.

    The regressors are the pairs of highest z-score that pass the filter.
    """
    regressor_search = replace(
        search.replace_filter(statistic="zscore", min_weight=0.0),
        n_neighbors=max(_N_REGRESSORS, search.k),
        keep_ties=False,
        target_cutoffs=None,
    )
    lists, classes = regressor_search.collect_lists(), search.null.row_class
    edges, sources = lists.edges, expand_row_indices(lists.edges)
    stacked = sp.vstack([fitted, search.matrix], format="csr")
    pairs = fitted.shape[0] + sources, edges.indices
    counts = multiply_row_pairs(stacked, *pairs, search.parallel.n_jobs)
    means = search.null.compute_mean(search.classes[sources], classes[edges.indices])
    edges.data = compute_leverage(counts, means)

    null, copy_classes = search.null.with_rows(fitted, mask)
    self_means = null.compute_mean(copy_classes, classes)
    expected = _ExpectedCounts.from_null(search.null, self_means, edges.nnz)
    gram = Gram.from_matrix(fitted, expected)
    # A new row has no fitted class, so its leverage with itself is interpolated.
    degrees, query_degrees = count_per_row(fitted), count_per_row(search.matrix)
    order = np.argsort(degrees, stable=True)
    fractions = (self_means / np.maximum(degrees, 1))[order]
    diagonal = query_degrees * (1 - np.interp(query_degrees, degrees[order], fractions))
    weights = solve_regressions(gram, edges, ridge, diagonal, *search.parallel)

    is_kept = weights * edges.data > 0
    is_kept &= np.abs(weights) >= search.edge_filter.min_weight
    edges.data, cutoffs = weights, np.zeros(len(lists.rows))
    return search.truncate(
        EdgeLists(lists.rows, filter_entries(edges, is_kept), cutoffs)
    )

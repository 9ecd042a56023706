"""The base of recommenders whose scores are sums over the edges of an item graph."""

from abc import abstractmethod

import numpy as np
import scipy.sparse as sp

from skbip._kernels import CsrArrays, multiply_to_dense, unpack_csr
from skbip._runtime import Array, kernel
from skbip.recommenders._base import BaseRecommender
from skbip.recommenders._graph_scores import make_graph_scoring
from skbip.recommenders._top_k import Scoring


class GraphRecommender(BaseRecommender):
    """A recommender whose scores are the product of two sparse matrices."""

    @abstractmethod
    def _get_factors(self, X: sp.csr_array) -> tuple[sp.csr_array, sp.csr_array]:
        """Return `graph` and `queries`, such that the scores are `queries @ graph`.

        Row r of `graph` belongs to the item r % n_items, so an item can have several.
        """

    def score_block(self, X: sp.csr_array) -> Array:
        """Return the weighted sum of the edges from the items in each row of `X`."""
        graph, queries = self._get_factors(X)
        return multiply_to_dense(queries, graph)

    def _find_top_sources(self, X: sp.csr_array, items: Array) -> Array:
        graph, queries = self._get_factors(X)
        sources = np.full(items.shape, -1)
        _find_top_sources(
            unpack_csr(queries), unpack_csr(graph), X.shape[1], items, sources
        )
        return sources

    def _make_scoring(self, X: sp.csr_array) -> Scoring:
        return make_graph_scoring(*self._get_factors(X), self.n_jobs, self.verbose)

    def _compute_contributions(
        self, x: sp.csr_array, item: int
    ) -> tuple[Array, dict[str, float]]:
        graph, query = self._get_factors(x)
        terms = query.data * graph[query.indices][:, [item]].toarray().ravel()
        entries = x.indices.searchsorted(query.indices % x.shape[1])
        return np.bincount(entries, terms, x.nnz).astype(float), {}


@kernel
def _find_top_sources(
    queries: CsrArrays, graph: CsrArrays, n_items: int, items: Array, out: Array
) -> None:
    """Find argmax over s of queries[row, s] * graph[s, item], for each listed item.

    queries, graph : CSR (n_rows, n_sources) and (n_sources, n_items).
    items : intp (n_rows, k), in which `n_items` is an empty entry.
    out : int64 (n_rows, k), output: s % n_items, or -1 without a positive term.
    """
    (query_indptr, sources, weights), (indptr, targets, values) = queries, graph
    # Only the elements of the current row's items are meaningful.
    max_terms, top_sources = np.zeros(n_items + 1), np.zeros(n_items + 1, np.int64)
    for row in range(len(items)):
        for item in items[row]:
            max_terms[item], top_sources[item] = 0, -1
        for entry in range(query_indptr[row], query_indptr[row + 1]):
            source = np.int64(sources[entry])
            for edge in range(indptr[source], indptr[source + 1]):
                term = weights[entry] * values[edge]
                if term > max_terms[targets[edge]]:
                    max_terms[targets[edge]] = term
                    top_sources[targets[edge]] = source % n_items
        for index, item in enumerate(items[row]):
            out[row, index] = top_sources[item]

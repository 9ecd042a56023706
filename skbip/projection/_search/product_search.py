"""The search of `CorrelationProjector`: a sparse product with a rank-two correction."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from skbip._kernels import (
    CsrArrays,
    count_per_row,
    factorize_counts,
    maximum,
    minimum,
    prefetch,
    transpose_csr,
    unpack_csr,
)
from skbip._persistence import register_record
from skbip._runtime import Array, kernel, subkernel
from skbip.projection._search.counting import Workspace, add_bitsets, add_postings
from skbip.projection._search.inverted_index import InvertedIndex, build_index
from skbip.projection._search.search import QUERY_COST, EdgeLists, Search
from skbip.projection._search.selection import (
    MIN_WEIGHT,
    EdgeBuffer,
    TopK,
    finish_list,
    raise_threshold,
)

_BATCH_SIZE = 128  # the candidates between two updates of the threshold
_PRODUCT_COST, _CANDIDATE_COST = 2, 4
# Counting with bitsets pays from this many products per pair of rows, and repays its
# compilation from this many in total.
_MIN_BITSET_PRODUCTS_PER_PAIR, _MIN_BITSET_PRODUCTS = 2, 5e7


@register_record("unit_vectors")
class UnitVectors(NamedTuple):
    """Dense vectors of length up to 1, each stored as a sparse row and two numbers.

    With (s, u) = terms.T, the product of rows a and b is
    matrix[a] . matrix[b] - (s[a] u[b] + s[b] u[a]).
    """

    matrix: sp.csr_array  # float64, non-negative
    terms: Array  # float64 (n_rows, 2), with s >= 0


@register_record("product_index")
class ProductIndex(NamedTuple):
    """The fitted `UnitVectors`, also stored by column."""

    vectors: UnitVectors
    postings: CsrArrays  # the transposed matrix, with the smallest possible row dtype
    term_bounds: tuple[float, float]  # at least every s, and at most every u
    link_cost: float  # the mean number of products for one entry of a query
    binary_index: InvertedIndex | None  # only if each row holds one distinct value

    @classmethod
    def from_vectors(cls, vectors: UnitVectors, is_binary: bool) -> Self:
        (matrix, terms), transposed = vectors, transpose_csr(vectors.matrix)
        targets = transposed.indices.astype(
            np.uint16 if len(terms) < 2**16 else np.uint32
        )
        column_degrees, binary_index = count_per_row(transposed), None
        n_products = float(column_degrees @ column_degrees.astype(float))
        is_dense = n_products > _MIN_BITSET_PRODUCTS_PER_PAIR * len(terms) ** 2
        if is_binary and is_dense and n_products > _MIN_BITSET_PRODUCTS:
            classes = factorize_counts(count_per_row(matrix))[1]
            links = matrix.astype(bool)
            binary_index = build_index(links, column_degrees, classes, 0)
        postings = transposed.indptr, targets, transposed.data
        bounds = float(terms[:, 0].max()), float(terms[:, 1].min())
        link_cost = n_products / max(matrix.nnz, 1)
        return cls(vectors, postings, bounds, link_cost, binary_index)


@dataclass(frozen=True, eq=False, kw_only=True)
class ProductSearch(Search):
    """Finds the highest positive cosines among the rows that share a column."""

    terms: Array  # with `matrix`, the `UnitVectors` of the queries
    index: ProductIndex

    def estimate_costs(self, rows: Array) -> Array:
        n_products = self.get_degrees(rows) * self.index.link_cost
        n_candidates = np.minimum(n_products, self.n_fitted)
        if self.index.binary_index is not None and self.is_fitted:
            n_products = self.get_degrees(rows) * self.index.binary_index.link_cost
        return QUERY_COST + _PRODUCT_COST * n_products + _CANDIDATE_COST * n_candidates

    def iter_top_lists(self, rows: Array) -> Iterator[EdgeLists]:
        (matrix, terms), postings, term_bounds, _, binary_index = self.index
        rows, counter = rows.astype(np.int64), None
        if binary_index is not None:
            workspace = Workspace.allocate(
                binary_index, self.get_degrees(rows).max(), 0
            )
            row_values = matrix.data.take(matrix.indptr[:-1], mode="clip")
            counter = binary_index, workspace, row_values
        queries = unpack_csr(self.matrix), self.terms, self.is_fitted
        fitted = postings, terms, term_bounds, counter
        buffers = np.zeros(self.n_fitted), np.empty(self.n_fitted, np.uint32)

        def fill(remaining: slice, top_k: TopK, out: EdgeBuffer) -> int:
            arguments = rows[remaining], *queries, *fitted, *buffers, top_k, out
            return int(_select_products(*arguments))

        return self.iter_chunks(rows, fill)


@kernel(allocates=False)
def _select_products(
    rows: Array,
    matrix: CsrArrays,
    terms: Array,
    is_fitted: bool,
    postings: CsrArrays,
    fitted_terms: Array,
    term_bounds: tuple[float, float],
    counter: Any,
    products: Array,
    candidates: Array,
    top_k: TopK,
    out: EdgeBuffer,
) -> int:
    """Write the edges of as many `rows` as fit in `out`, and return their number.

    The weight is the product of `UnitVectors`, and is bit-identical from both ends.

    rows : int64 (n_queries,), into `matrix` and `terms`
    postings, fitted_terms, term_bounds : from `ProductIndex`
    counter : None, or the argument of `_count_products`
    products : float64 (n_fitted,), zero on entry and on exit
    candidates : uint32 (n_fitted,), temporary
    """
    targets, weights = out.targets, out.weights
    for query in range(len(rows)):
        row, end = rows[query], np.uint64(out.indptr[query])
        if out.indptr[query] + len(products) >= len(targets):
            return query
        is_counted = False
        if counter is not None:  # numba removes this branch for None
            is_counted = _count_products(matrix, row, counter, products)
        n_listed = -1
        if not is_counted:
            n_listed = _add_products(matrix, row, postings, products, candidates)
        n_candidates = len(products) if n_listed < 0 else n_listed
        if is_fitted:
            products[row] = 0

        s, u, threshold = terms[row, 0], terms[row, 1], MIN_WEIGHT
        min_shift = s * term_bounds[1] + minimum(term_bounds[0] * u, 0.0) - MIN_WEIGHT
        for batch in range(0, n_candidates, _BATCH_SIZE):
            # Filter by the product alone first, which saves a random read per row.
            start = stop = end
            min_product = maximum(threshold + min_shift, 0.0)
            for i in range(batch, minimum(batch + _BATCH_SIZE, n_candidates)):
                target = np.uint32(i) if n_listed < 0 else candidates[np.uint64(i)]
                product, products[target] = products[target], 0
                targets[stop], weights[stop] = target, product
                stop += np.uint64(product > min_product)
            for offset in range(start, stop):
                target = np.uint32(targets[offset])
                shift = s * fitted_terms[target, 1] + fitted_terms[target, 0] * u
                weight = minimum(weights[offset] - shift, 1.0)
                targets[end], weights[end] = target, weight
                end += np.uint64(weight >= threshold)
            raised = raise_threshold(top_k, weights, np.int64(start), np.int64(end))
            threshold = maximum(threshold, raised)
        finish_list(top_k, query, np.int64(end), out)
    return len(rows)


@subkernel
def _add_products(
    matrix: CsrArrays, row: int, postings: CsrArrays, products: Array, candidates: Array
) -> int:
    """Add matrix[row] @ postings to `products`, in ascending order of the columns.

    If the target of every product fits in `candidates`, list them there and return
    their number. Otherwise return -1.
    """
    (indptr, columns, values), (offsets, targets, target_values) = matrix, postings
    links = range(np.uint64(indptr[row]), np.uint64(indptr[row + 1]))
    one, n_products, n_listed = np.uint64(1), 0, np.uint64(0)
    for link in links:
        n_products += offsets[columns[link] + one] - offsets[columns[link]]
    for link in links:
        upcoming = offsets[columns[minimum(np.int64(link) + 6, len(columns) - 1)]]
        for line in range(4):
            prefetch(target_values, upcoming + 8 * line)
        prefetch(targets, upcoming)
        column, value = columns[link], values[link]
        first, stop = np.uint64(offsets[column]), np.uint64(offsets[column + one])
        if n_products <= len(candidates):
            for offset in range(first, stop):
                candidates[n_listed] = target = targets[offset]
                products[target] += value * target_values[offset]
                n_listed += one
            continue
        while first + np.uint64(4) <= stop:  # four loads before the first store
            i, j, k = first + one, first + np.uint64(2), first + np.uint64(3)
            a, b, c, d = targets[first], targets[i], targets[j], targets[k]
            products[a], products[b], products[c], products[d] = (
                products[a] + value * target_values[first],
                products[b] + value * target_values[i],
                products[c] + value * target_values[j],
                products[d] + value * target_values[k],
            )
            first = k + one
        for offset in range(first, stop):
            products[targets[offset]] += value * target_values[offset]
    return n_products if n_products <= len(candidates) else -1


@subkernel
def _count_products(matrix: CsrArrays, row: int, counter: Any, products: Array) -> bool:
    """Set `products` from co-occurrence counts, if matrix[row] holds just one value.

    `counter` is an `InvertedIndex`, its `Workspace`, and the value of each fitted row.
    """
    (indptr, indices, values), (index, workspace, row_values) = matrix, counter
    start, stop = indptr[row], indptr[row + 1]
    for link in range(start, stop):
        if values[link] != values[start]:
            return False
    if start == stop:
        return False
    for tier in range(len(index.tier_degrees)):
        if add_bitsets(index, indices[start:stop], tier, workspace) < stop - start:
            tier_stop = index.tier_offsets[tier + 1]
            add_postings(index, indices[start:stop], tier, tier_stop, workspace)
    for rank in range(len(products)):
        target, count = np.uint32(index.rows[rank]), workspace.counts[rank]
        products[target] = count * (values[start] * row_values[target])
        workspace.counts[rank] = 0
    return True

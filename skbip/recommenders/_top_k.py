"""Top-k lists from scores, computed in blocks of queries and within filters."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils import _safe_indexing

from skbip._kernels import select_top_k
from skbip._runtime import (
    Array,
    check_memory,
    compute_block_size,
    kernel,
    map_tasks,
    split_rows,
)
from skbip._validation import Axis, Filter, check_count, read_filter
from skbip.recommenders._diversity import Reranking
from skbip.recommenders._lists import Recommendations

FALLBACKS = (None, "popular")
_SCORES_PER_BLOCK = 2**20


@dataclass(frozen=True)
class Scoring:
    """Picklable functions that score a batch of queries, one block of rows at a time.

    `score_rows(queries[rows])` returns a C-ordered float64 array, in which a score must
    exceed `no_evidence` to be listed. The optional `select_top(queries[rows], allowed,
    scores, items)` fills the top-k arrays without storing every score.
    """

    score_rows: Callable[[Any], Array]
    queries: Any
    shape: tuple[int, int]
    block_size: int
    n_jobs: int | None = None
    verbose: int = 0
    no_evidence: float = 0.0
    select_top: Callable[[Any, Array, Array, Array], None] | None = None

    def map_blocks(self, function: Callable[..., Any], *shared: Any) -> Iterator[Any]:
        """Yield each block of rows with `function(rows, self, *shared)`."""
        blocks = split_rows(self.shape[0], self.block_size)
        options: Any = {"n_jobs": self.n_jobs, "verbose": self.verbose}
        results = map_tasks(
            function, blocks, self, *shared, description="Scoring", **options
        )
        return zip(blocks, results, strict=True)

    def get_queries(self, rows: slice) -> Any:
        is_whole_batch = rows.stop - rows.start == self.shape[0]
        return self.queries if is_whole_batch else self.queries[rows]


def get_default_block_size(n_items: int) -> int:
    """Return the number of queries whose dense scores are held at once."""
    max_rows = min(_SCORES_PER_BLOCK // n_items + 32, 4096)
    return compute_block_size(24 * n_items, max_rows)


@dataclass(frozen=True)
class Filters:
    """The items that may be listed: the `candidates` that are not in `exclusions`."""

    queries: Axis
    items: Axis
    candidates: Filter = None
    exclusions: tuple[Filter, ...] = ()
    #: Returns exclusions for a block of rows, where those of all rows are too large.
    get_block_exclusions: Callable[[slice], sp.csr_array] | None = None

    @classmethod
    def read(
        cls, queries: Axis, items: Axis, seen: Filter, candidates: Any, exclude: Any
    ) -> Filters:
        """Validate the user's `candidates` and `exclude` arguments."""
        excluded = read_filter(exclude, "exclude", queries, items)
        candidates = read_filter(candidates, "candidates", queries, items)
        return cls(queries, items, candidates, (seen, excluded))

    def compute_allowed(self, rows: slice) -> Array:
        """Return the (n_rows, n_items) boolean mask of a block of queries."""
        shape = rows.stop - rows.start, self.items.size
        allowed = np.full(shape, self.candidates is None)
        _assign_cells(allowed, self.candidates, rows.start, True)
        for cells in self.exclusions:
            _assign_cells(allowed, cells, rows.start, False)
        if self.get_block_exclusions is not None:
            _assign_cells(allowed, self.get_block_exclusions(rows), 0, False)
        return allowed


def _assign_cells(mask: Array, cells: Filter, first_row: int, value: bool) -> None:
    if isinstance(cells, np.ndarray):
        mask[:, cells] = value
    elif cells is not None:
        indptr = cells.indptr[first_row : first_row + len(mask) + 1]
        rows = np.arange(len(mask)).repeat(indptr[1:] - indptr[:-1])
        mask[rows, cells.indices[indptr[0] : indptr[-1]]] = value


def compute_all_scores(scoring: Scoring) -> Array:
    """Return the dense scores of all queries, or raise `MemoryError`."""
    n_queries, n_items = scoring.shape
    check_memory(
        8 * n_queries * n_items,
        f"The scores of {n_queries:,} queries for {n_items:,} items",
        "Request the top k, which is computed in blocks, or pass fewer rows.",
    )
    scores = np.empty(scoring.shape)
    for rows, block in scoring.map_blocks(_score_rows):
        scores[rows] = block
    return scores


def _score_rows(rows: slice, scoring: Scoring) -> Array:
    return scoring.score_rows(scoring.get_queries(rows))


def compute_top_lists(
    scoring: Scoring, k: int, filters: Filters, reranking: Reranking | None = None
) -> Recommendations:
    """Return the `k` best items of each query, within the filters."""
    check_count(k, "k")
    n_queries, n_items = scoring.shape
    check_memory(
        18 * n_queries * int(k),
        f"{n_queries:,} lists of {k:,} items",
        "Lower k or pass fewer rows.",
    )
    width = min(int(k), n_items)
    shared = width, filters, reranking
    if n_queries <= scoring.block_size and width == k and not scoring.verbose:
        scores, items = _select_rows(slice(0, n_queries), scoring, *shared)
    else:
        items = np.full((n_queries, k), n_items, np.intp)
        scores = np.zeros((n_queries, k))
        for rows, block in scoring.map_blocks(_select_rows, *shared):
            scores[rows, :width], items[rows, :width] = block
    labels = {
        "query_labels": filters.queries.labels,
        "item_labels": filters.items.labels,
    }
    return Recommendations.from_arrays(items, scores, n_items, **labels)


def _select_rows(
    rows: slice, scoring: Scoring, k: int, filters: Filters, reranking: Reranking | None
) -> tuple[Array, Array]:
    queries, allowed = scoring.get_queries(rows), filters.compute_allowed(rows)
    if reranking is None:
        return _select_top(scoring, queries, allowed, k)
    shape = len(allowed), k
    lists = np.zeros(shape), np.full(shape, scoring.shape[1], np.intp)
    _extend_reranked(scoring, queries, allowed, reranking, *lists)
    return lists


def _select_top(
    scoring: Scoring, queries: Any, allowed: Array, k: int
) -> tuple[Array, Array]:
    """Return the scores and items of each query's top `k` allowed items."""
    shape = len(allowed), k
    result = np.zeros(shape), np.full(shape, scoring.shape[1], np.intp)
    if scoring.select_top is None:
        select_top_k(
            scoring.score_rows(queries), allowed, float(scoring.no_evidence), *result
        )
    else:
        scoring.select_top(queries, allowed, *result)
    return result


def _extend_reranked(
    scoring: Scoring,
    queries: Any,
    allowed: Array,
    reranking: Reranking,
    scores: Array,
    items: Array,
) -> None:
    """Fill the empty entries of `scores, items`. `allowed` must omit their items.

    Where the caps reject too many candidates, the query is scored again without the
    full groups. A list is thus short only if no allowed item remains.
    """
    n_items = scoring.shape[1]
    width = min(reranking.count_candidates(items.shape[1]), n_items)
    rows, pending = np.arange(len(items)), (scores, items)
    while True:
        candidates = _select_top(scoring, queries, allowed, width)
        reranking.extend_lists(candidates, n_items, *pending)
        scores[rows], items[rows] = pending
        may_have_more = candidates[1][:, -1] != n_items
        short = np.flatnonzero(may_have_more & (pending[1][:, -1] == n_items))
        if not len(short):
            return
        rows, allowed = rows[short], allowed[short]
        queries, pending = _safe_indexing(queries, short), (scores[rows], items[rows])
        for row_items, row_allowed in zip(pending[1], allowed, strict=True):
            reranking.exclude_unavailable(row_items, row_allowed)


def make_popularity_scoring(popularity: Array, n_queries: int) -> Scoring:
    """Return the scoring that gives every query the scores `popularity`."""
    score_rows = partial(_tile_scores, popularity.astype(np.float64))
    shape = n_queries, len(popularity)
    block_size = get_default_block_size(len(popularity))
    return Scoring(score_rows, range(n_queries), shape, block_size, n_jobs=1)


def _tile_scores(scores: Array, queries: range) -> Array:
    return np.tile(scores, (len(queries), 1))


def fill_with_popular(
    lists: Recommendations,
    popularity: Array,
    filters: Filters,
    reranking: Reranking | None = None,
) -> Recommendations:
    """Fill the empty entries with the most popular items that the filters allow."""
    is_empty, n_items = np.ma.getmaskarray(lists.items), len(popularity)
    items = np.where(is_empty, n_items, lists.items.data)
    for rows in split_rows(len(items), get_default_block_size(n_items)):
        if not is_empty[rows].any():
            continue
        allowed = filters.compute_allowed(rows)
        if reranking is None:
            max_excluded = n_items - min(map(np.count_nonzero, allowed))
            ranking = _rank_by_popularity(popularity, max_excluded + items.shape[1])
            _fill_from_ranking(ranking, allowed, items[rows])
            continue
        short = rows.start + np.flatnonzero(is_empty[rows, -1])
        allowed, extended = allowed[short - rows.start], items[short]
        for row_items, row_allowed in zip(extended, allowed, strict=True):
            reranking.exclude_unavailable(row_items, row_allowed)
        scoring = make_popularity_scoring(popularity, len(short))
        unused_scores = np.zeros(extended.shape)
        _extend_reranked(scoring, short, allowed, reranking, unused_scores, extended)
        items[short] = extended
    filled = Recommendations.from_arrays(items, lists.scores.filled(0.0), n_items)
    is_fallback = is_empty & (items != n_items)
    return replace(
        lists, items=filled.items, scores=filled.scores, is_fallback=is_fallback
    )


def _rank_by_popularity(popularity: Array, n: int) -> Array:
    """Return the top `n` items and their ties, omitting those of popularity 0."""
    threshold = np.partition(popularity, -n)[-n] if n < len(popularity) else 0
    items = np.flatnonzero((popularity >= threshold) & (popularity > 0))
    return items[np.argsort(-popularity[items].astype(float), kind="stable")]


@kernel(allocates=False)
def _fill_from_ranking(ranking: Array, allowed: Array, items: Array) -> None:
    """Fill empty entries with the first allowed items that are not yet in their list.

    ranking : intp (n_ranked,), item indices in descending order of preference.
    allowed : bool (n_rows, n_items), overwritten.
    items : intp (n_rows, k), in which `n_items` is an empty entry; updated in place.
    """
    n_items = allowed.shape[1]
    for row in range(len(items)):
        for item in items[row]:
            if item < n_items:
                allowed[row, item] = False
        rank = 0
        for index in range(items.shape[1]):
            while items[row, index] == n_items and rank < len(ranking):
                if allowed[row, ranking[rank]]:
                    items[row, index] = ranking[rank]
                rank += 1

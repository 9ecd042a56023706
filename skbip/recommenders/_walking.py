"""The settings and the set queries of `TangentRecommender` and `TangentRanker`."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import scipy.sparse as sp
from sklearn import config_context, get_config

from skbip._persistence import register_record
from skbip._random_walk import NodeScorer
from skbip._runtime import compute_block_size
from skbip._validation import Axis, check_flag, check_real, draw_seed, read_sets
from skbip.recommenders._diversity import Reranking
from skbip.recommenders._lists import Recommendations
from skbip.recommenders._top_k import Filters, Scoring, compute_top_lists


@register_record("walk_settings")
@dataclass(frozen=True)
class WalkSettings:
    """An estimator's parameters at the time of `fit`, for lazily computed state."""

    damping: float
    bridging: float
    tol: float
    seed: int
    working_memory: float
    popularity_penalty: float = 0.0
    _cache: dict[str, Any] = field(default_factory=dict, init=False)

    @classmethod
    def from_estimator(cls, estimator: Any, popularity_penalty: float = 0.0) -> Self:
        check_real(estimator.damping, "damping", 0, 1, closed="neither")
        check_real(estimator.bridging, "bridging", 0)
        check_real(estimator.tol, "tol", 0, 1, closed="left")
        return cls(
            estimator.damping,
            estimator.bridging,
            estimator.tol,
            draw_seed(estimator.random_state),
            get_config()["working_memory"],
            popularity_penalty,
        )

    def get_cached[Value](self, key: str, compute: Callable[[], Value]) -> Value:
        """Return `compute()`, which is cached in memory and is not pickled."""
        if key not in self._cache:  # threads that race here compute the same value
            with config_context(working_memory=self.working_memory):
                self._cache[key] = compute()
        return self._cache[key]


def make_walk_scoring(
    estimator: Any, scorer: NodeScorer, queries: sp.csr_array, as_sets: bool = False
) -> Scoring:
    """Return the scoring of rows of restart weights, or of sets of query nodes."""
    return Scoring(
        scorer.score_sets if as_sets else scorer.score_queries,
        queries,
        queries.shape,
        scorer.block_size,
        estimator.n_jobs,
        estimator.verbose,
        select_top=scorer.rank_sets if as_sets else scorer.rank_queries,
    )


def rank_for_sets(
    estimator: Any,
    scorer: NodeScorer,
    axis: Axis,
    nodes: Any,
    k: int,
    neighbor_path: tuple[Any, ...],
    exclude_neighbors: bool,
    candidates: Any,
    exclude: Any,
    reranking: Reranking | None = None,
) -> Recommendations:
    """Rank the other nodes of `axis` for each set in `nodes`.

    The product of the matrices in `neighbor_path` links a node to its neighbours.
    """
    check_flag(exclude_neighbors, "exclude_neighbors")
    sets = read_sets(nodes, axis.axis_name, axis)
    queries = Axis(sets.shape[0], "queries")
    filters = Filters.read(queries, axis, sets, candidates, exclude)
    scoring = make_walk_scoring(estimator, scorer, sets, as_sets=True)
    if exclude_neighbors:
        path = [matrix.astype(bool).tocsr() for matrix in neighbor_path]
        filters = replace(
            filters, get_block_exclusions=partial(_find_neighbors, sets, path)
        )
        block_size = compute_block_size(16 * axis.size, scoring.block_size)
        scoring = replace(scoring, block_size=block_size)
    return compute_top_lists(scoring, k, filters, reranking)


def _find_neighbors(
    sets: sp.csr_array, path: list[sp.csr_array], rows: slice
) -> sp.csr_array:
    neighbors = sets[rows]
    for links in path:
        neighbors = neighbors @ links
    return neighbors

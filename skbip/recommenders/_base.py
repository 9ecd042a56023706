"""The base class of recommenders: blockwise scores, lists, filters and `score`."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.utils import Bunch, Tags
from sklearn.utils.validation import check_is_fitted

from skbip._kernels import (
    count_per_column,
    count_per_row,
    expand_row_indices,
    replace_data,
    transpose_csr,
)
from skbip._persistence import VersionedEstimator
from skbip._runtime import Array, MatrixLike
from skbip._validation import (
    Axis,
    as_row,
    check_fit_matrix,
    check_flag,
    check_matrix,
    check_option,
    check_query_matrix,
    convert_like,
    read_sets,
)
from skbip.metrics import (
    average_scores,
    check_sample_weight,
    hide_entries,
    ndcg,
    warn_if_fitted,
)
from skbip.recommenders._diversity import make_reranking
from skbip.recommenders._events import attach_events, has_events
from skbip.recommenders._graph_scores import make_graph_scoring
from skbip.recommenders._lists import Recommendations, mask_sources
from skbip.recommenders._popularity import compute_popularity_scores
from skbip.recommenders._top_k import (
    FALLBACKS,
    Filters,
    Scoring,
    compute_all_scores,
    compute_top_lists,
    fill_with_popular,
    get_default_block_size,
)


class BaseRecommender(ABC, VersionedEstimator):
    """The base of recommenders that score items from a row of item weights.

    A subclass implements `fit` and `score_block`. It inherits top-k lists in bounded
    memory, filters, diversification and a fallback, and works in skbip's scorers and
    `TableRecommender`.

    Attributes
    ----------
    no_evidence : float, default=0.0
        The score that means "no evidence". Only higher scores are listed. A model whose
        scores can be negative sets it to minus infinity.
    interactions_ : csr_array of shape (n_users, n_items)
        The training matrix, which `store_interactions` keeps.
    popularity_ : ndarray of shape (n_items,)
        The number of users of each item.
    popularity_scores_ : ndarray of shape (n_items,)
        The scores by which the fallback ranks; see `PopularRecommender`.

    See Also
    --------
    DirectRecommender : The recommender to start with.
    recommend : Get lists from a Pipeline, a search, or a model that is no subclass.

    Examples
    --------
    >>> from skbip import BaseRecommender
    >>> class CoOccurrence(BaseRecommender):
    ...     def fit(self, X, y=None):
    ...         X = self.store_interactions(X)
    ...         self.counts_ = X.T @ X
    ...         return self
    ...
    ...     def score_block(self, X):
    ...         return X @ self.counts_
    >>> model = CoOccurrence().fit([[1, 1, 0], [0, 1, 1]])
    >>> model.recommend([[1, 0, 0]], k=2).items.tolist()
    [[1, None]]
    """

    no_evidence: float = 0.0
    #: Whether weights are clipped at 1, so that a decay must be applied after the clip.
    clips_weights: bool = False
    n_jobs: int | None = None
    verbose: int = 0

    @abstractmethod
    def fit(self, X: MatrixLike, y: None = None) -> Self:
        """Learn from a users x items matrix, and return self."""

    @abstractmethod
    def score_block(self, X: sp.csr_array) -> Any:
        """Score every item for a few users.

        Parameters
        ----------
        X : csr_array of shape (n_rows, n_items)
            Validated rows of positive float64 weights. They must not be changed.

        Returns
        -------
        scores : array or sparse matrix of shape (n_rows, n_items)
            Higher is better. Each row depends on its own row of `X` alone.
        """

    def store_interactions(self, X: MatrixLike) -> sp.csr_array:
        """Validate the training matrix, and store a copy of it and its labels.

        Parameters
        ----------
        X : sparse matrix, array-like or data frame of shape (n_users, n_items)
            Non-negative weights.

        Returns
        -------
        interactions : csr_array of shape (n_users, n_items)
            The copy, which is also `interactions_`.
        """
        matrix, self._items_ = check_fit_matrix(self, X, "items")
        self._users_ = Axis.from_rows(X, matrix.shape[0], "users")
        self.interactions_ = attach_events(matrix.copy(), X)
        self.popularity_ = count_per_column(matrix)
        times = self.interactions_.get_events().last_times if has_events(X) else None
        self.popularity_scores_ = compute_popularity_scores(matrix, times)
        return self.interactions_

    def decision_function(self, X: MatrixLike) -> Array:
        """Score every item for every user, seen items included.

        Parameters
        ----------
        X : sparse matrix, array-like or data frame of shape (n_queries, n_items)
            A row of item weights for each user. The users need not have been in `fit`.

        Returns
        -------
        scores : ndarray of shape (n_queries, n_items)
            Higher is better. An item without evidence scores `no_evidence`.
        """
        scoring = self._make_scoring(self._check_queries(X))
        block_size = min(scoring.block_size, get_default_block_size(scoring.shape[1]))
        return compute_all_scores(replace(scoring, block_size=block_size))

    def predict(self, X: MatrixLike) -> Array:
        """Return each user's best unseen item.

        Parameters
        ----------
        X : sparse matrix, array-like or data frame of shape (n_queries, n_items)
            A row of item weights for each user.

        Returns
        -------
        items : ndarray of shape (n_queries,)
            The item's index, or `n_items` where there is none.
        """
        return self.recommend(X, 1).items.filled(np.shape(X)[1])[:, 0]

    def recommend(
        self,
        X: MatrixLike,
        k: int = 10,
        *,
        exclude_seen: bool = True,
        candidates: Any = None,
        exclude: Any = None,
        fallback: str | None = None,
        diversity: float = 0.0,
        item_groups: Any = None,
        max_per_group: int | None = None,
        explain: bool = False,
    ) -> Recommendations:
        """Return each user's `k` best items, never holding all scores at once.

        Parameters
        ----------
        X : sparse matrix, array-like or data frame of shape (n_queries, n_items)
            A row of item weights for each user. The users need not have been in `fit`.
        k : int, default=10
            The length of the lists. Items without evidence are left out, so a list
            can be shorter.
        exclude_seen : bool, default=True
            Leave out the items in the user's row.
        candidates, exclude : indices or mask, for all queries or each, default=None
            The only items that may be listed, and items that may not. Indices, column
            labels or a boolean mask hold for every query. A list of lists, a dict by
            query, or a matrix with a column for each item gives each query its own.
        fallback : {None, "popular"}, default=None
            Fill short lists with the most popular items that the filters allow.
        diversity : float in [0, 1), default=0.0
            The strength of a penalty on items that resemble earlier entries of the
            list, by the fitted item features or else by the interactions. 0 ranks by
            score, and 0.5 is a moderate penalty.
        item_groups : array-like of shape (n_items,), Series or dict, default=None
            The group of each item, such as its series or brand. An item that is
            omitted, or whose group is None or NaN, is not capped.
        max_per_group : int, default=None
            The maximum number of items of one group in a list.
        explain : bool, default=False
            Set `because` in the result: the user's item that contributes most to each
            entry.

        Returns
        -------
        lists : Recommendations
            The items and their scores.
        """
        check_flag(exclude_seen, "exclude_seen")
        check_flag(explain, "explain")
        check_option(fallback, "fallback", FALLBACKS)
        queries = self._check_queries(X)
        users = Axis.from_rows(X, queries.shape[0], "queries")
        items, seen = (
            self._get_item_axis(queries.shape[1]),
            queries if exclude_seen else None,
        )
        filters = Filters.read(users, items, seen, candidates, exclude)
        reranking = make_reranking(self, items, diversity, item_groups, max_per_group)
        lists = compute_top_lists(self._make_scoring(queries), k, filters, reranking)
        if explain:
            sources = self._find_top_sources(queries, lists.items.filled())
            lists = replace(lists, because=mask_sources(sources, items.size))
        if fallback is None:
            return lists
        return fill_with_popular(lists, self._get_fallback_scores(), filters, reranking)

    def similar_items(
        self,
        items: Any,
        k: int = 10,
        *,
        candidates: Any = None,
        exclude: Any = None,
        diversity: float = 0.0,
        item_groups: Any = None,
        max_per_group: int | None = None,
    ) -> Recommendations:
        """Rank the other items for a set of items, such as a cart.

        Parameters
        ----------
        items : int, array-like or sparse matrix
            One set of items, which gives one list. A sequence of sets, such as
            `[[0], [1], [2, 3]]`, or a sparse matrix with a row for each, gives a list
            for each.
        k : int, default=10
            The length of the lists.
        candidates, exclude : indices or mask, for all queries or each, default=None
            The only items that may be listed, and items that may not; see `recommend`.
        diversity, item_groups, max_per_group : default=0.0, None, None
            Diversify the lists, as in `recommend`.

        Returns
        -------
        lists : Recommendations
            One list for each set.
        """
        check_is_fitted(self)
        axis = self._get_item_axis(
            getattr(self, "n_features_in_", None) or self.interactions_.shape[1]
        )
        sets = read_sets(items, "items", axis)
        filters = Filters.read(
            Axis(sets.shape[0], "queries"), axis, sets, candidates, exclude
        )
        reranking = make_reranking(self, axis, diversity, item_groups, max_per_group)
        return compute_top_lists(
            self._make_similarity_scoring(sets.astype(float)), k, filters, reranking
        )

    def similar_users(
        self, users: Any, k: int = 10, *, candidates: Any = None, exclude: Any = None
    ) -> Recommendations:
        """Rank the other fitted users by the cosine of their items with the query's.

        Parameters
        ----------
        users : int, array-like or sparse matrix
            Rows of the training matrix. One set of them gives one list, by the sum of
            their cosines. A sequence of sets gives a list for each.
        k : int, default=10
            The length of the lists.
        candidates, exclude : indices or mask, for all queries or each, default=None
            The only users that may be listed, and users that may not.

        Returns
        -------
        lists : Recommendations
            Its `items` are users.
        """
        check_is_fitted(self, "interactions_")
        links = check_matrix(self.interactions_, dtype=bool)
        axis = getattr(self, "_users_", None) or Axis(links.shape[0], "users")
        sets = read_sets(users, "users", axis)
        scales = np.maximum(count_per_row(links), 1) ** -0.5
        unit_rows = replace_data(links, scales[expand_row_indices(links)])
        filters = Filters.read(
            Axis(sets.shape[0], "queries"), axis, sets, candidates, exclude
        )
        scoring = make_graph_scoring(
            transpose_csr(unit_rows), sets @ unit_rows, self.n_jobs, self.verbose
        )
        return compute_top_lists(scoring, k, filters)

    def explain(self, x: MatrixLike, item: Any) -> Bunch:
        """Return the contribution of each of a user's items to one item's score.

        Parameters
        ----------
        x : sparse matrix or array-like of shape (n_items,) or (1, n_items)
            The user's row.
        item : int or label
            The item to explain.

        Returns
        -------
        explanation : Bunch
            `sources` are the user's items, the most important first, and
            `contributions` their parts of `score`. Both are empty if the score is no
            sum over them. `popularity` is the item's number of users.
            `TangentRecommender` adds the factors `relevance` and `bridging`.
        """
        x = self._check_queries(as_row(x))
        items = self._get_item_axis(x.shape[1]).resolve_selection(item, "item")
        if x.shape[0] != 1 or len(items) != 1:
            raise ValueError(
                f"explain takes one user and one item; got {x.shape[0]} rows in x "
                f"and {len(items)} items."
            )
        contributions, factors = self._compute_contributions(x, items[0])
        order = np.argsort(-contributions, kind="stable")
        return Bunch(
            **{"score": float(contributions.sum())} | factors,
            popularity=int(get_popularity(self)[items[0]]),
            sources=x.indices[order],
            contributions=contributions[order],
        )

    def find_top_sources(self, X: MatrixLike, items: Any) -> Array:
        """Return the item of each user that contributes most to each listed item.

        Parameters
        ----------
        X : sparse matrix, array-like or data frame of shape (n_queries, n_items)
            A row of item weights for each user.
        items : array-like of int of shape (n_queries, k)
            Item indices, such as `Recommendations.items`. They can be masked.

        Returns
        -------
        sources : ndarray of shape (n_queries, k)
            Item indices, or -1 where no item has a positive contribution, or the score
            is not a sum over the user's items.
        """
        X = self._check_queries(X)
        items = np.ma.filled(np.ma.asarray(items), X.shape[1])
        if items.ndim != 2 or len(items) != X.shape[0] or items.dtype.kind not in "iu":
            raise ValueError(
                f"items must be integers of shape ({X.shape[0]}, k); got dtype "
                f"{items.dtype} and shape {items.shape}."
            )
        if ((items < 0) | (items > X.shape[1])).any():
            raise ValueError(
                f"items must lie in [0, {X.shape[1]}); got values from {items.min()} "
                f"to {items.max()}."
            )
        return self._find_top_sources(X, np.array(items, np.intp, order="C"))

    def score(self, X: MatrixLike, y: None = None, sample_weight: Any = None) -> float:
        """Hide a fifth of each row, always the same, and return nDCG@10 on it.

        It warns when the rows were in the fit, which inflates the figure.

        Parameters
        ----------
        X : sparse matrix, array-like or data frame of shape (n_queries, n_items)
            Held-out users.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_queries,), default=None
            The weight of each user in the mean.

        Returns
        -------
        ndcg : float
            From 0 to 1.
        """
        queries = self._check_queries(X)
        if hasattr(self, "interactions_"):
            warn_if_fitted(self.interactions_, queries)
        visible, hidden = hide_entries(queries, 0.2, 0)
        lists = self.recommend(attach_events(convert_like(X, visible), X), 10)
        weights = check_sample_weight(
            sample_weight, Axis.from_rows(X, queries.shape[0])
        )
        return average_scores(ndcg(lists, hidden, average=False), weights)

    def _check_queries(self, X: MatrixLike) -> sp.csr_array:
        if not hasattr(self, "_items_"):
            check_is_fitted(self)
        queries = check_query_matrix(self, X, getattr(self, "_items_", None))
        return attach_events(queries, X)

    def _get_item_axis(self, n_items: int) -> Axis:
        return getattr(self, "_items_", None) or Axis(n_items, "items")

    def _make_scoring(self, X: sp.csr_array) -> Scoring:
        """Return the scoring of validated rows. Subclasses can avoid dense blocks."""
        block_size = get_default_block_size(X.shape[1])
        return Scoring(
            self._compute_dense_scores,
            X,
            X.shape,
            block_size,
            self.n_jobs,
            self.verbose,
            self.no_evidence,
        )

    def _compute_dense_scores(self, X: sp.csr_array) -> Array:
        return check_scores(
            self.score_block(X), X.shape, f"{type(self).__name__}.score_block"
        )

    def _make_similarity_scoring(self, sets: sp.csr_array) -> Scoring:
        return self._make_scoring(sets)

    def _get_fallback_scores(self) -> Array:
        if hasattr(self, "popularity_scores_"):
            return self.popularity_scores_
        return get_popularity(self)

    def _find_top_sources(self, X: sp.csr_array, items: Array) -> Array:
        """Implement `find_top_sources` for validated rows and intp `items`."""
        return np.full(items.shape, -1)

    def _compute_contributions(
        self, x: sp.csr_array, item: int
    ) -> tuple[Array, dict[str, float]]:
        """Return each entry's contribution to the score, and the score's factors."""
        return np.zeros(0), {"score": float(self._compute_dense_scores(x)[0, item])}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.positive_only = True
        return tags


def check_scores(scores: Any, shape: tuple[int, int], source: str) -> Array:
    """Return a C-ordered float64 copy of the scores that `source` returned."""
    if np.shape(scores) != shape:
        raise ValueError(
            f"{source} must return one score for each row and item, shape {shape}; "
            f"got {np.shape(scores)}."
        )
    return np.array(
        scores.toarray() if sp.issparse(scores) else scores, dtype=np.float64, order="C"
    )


def get_popularity(model: Any) -> Array:
    """Return the number of training users of each item."""
    if isinstance(model, BaseRecommender) and hasattr(model, "_items_"):
        return model.popularity_
    if not hasattr(model, "interactions_"):
        raise TypeError(
            "Popularity is counted in the training matrix, which "
            f"{type(model).__name__} does not keep. Store X as `interactions_` in its "
            "fit."
        )
    return count_per_column(check_matrix(model.interactions_, dtype=bool))

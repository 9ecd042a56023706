"""TANGENT for users and items."""

from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.utils.validation import check_is_fitted

from skbip._kernels import count_per_row, expand_row_indices, replace_data
from skbip._persistence import reset_on_failure
from skbip._random_walk import (
    COLUMNS,
    ROWS,
    NodeScorer,
    Walk,
    compute_bridging,
    compute_inverse_sqrt,
    compute_node_relevance,
    compute_node_weights,
    find_top_sources,
    make_walk,
)
from skbip._runtime import Array, MatrixLike, RandomStateLike
from skbip._validation import check_count, check_matrix, check_option, check_real
from skbip.recommenders._base import BaseRecommender
from skbip.recommenders._diversity import make_reranking
from skbip.recommenders._lists import Recommendations
from skbip.recommenders._projected import fit_item_projector
from skbip.recommenders._top_k import Scoring, compute_all_scores
from skbip.recommenders._walking import WalkSettings, make_walk_scoring, rank_for_sets

_MAX_PENALTY = 3


class TangentRecommender(BaseRecommender):
    """Recommend items that are relevant to a user and also connect distant users.

    An item's score is its relevance (a random walk with restart from the user), times
    its bridging score to the power `bridging`, over its number of users to the power
    `popularity_penalty`. The defaults are TANGENT as published, which favours
    popular items. For lists that reach the long tail, see `DirectRecommender`.

    Parameters
    ----------
    damping : float in (0, 1), default=0.5
        The probability that the walk follows a link instead of restarting.
    bridging : float >= 0, default=1.0
        The exponent of the bridging score. 0 gives the plain walk.
    popularity_penalty : float in [-3, 3], default=0.0
        The exponent of the item's number of users. Negative values favour popularity.
    history_penalty : float in [-3, 3], default=0.0
        Divide the weight of each item in a user's row by its number of users to this
        power, so that rare items have more influence on the scores.
    min_support : int, default=0
        The minimum number of users of a recommended item.
    projector : LeverageProjector or CorrelationProjector, default=None
        Walk on the item graph that this builds, not on the user-item graph.
    merge : {"max", "mean"}, default="max"
        How the projector's two directions of an edge become one weight. "mean" halves
        an edge that only one of its items lists.
    tol : float in [0, 1), default=0.005
        On large graphs, the mean relative error allowed in the bridging scores. It also
        sets the accuracy of each query. Small graphs are always solved exactly, and 0
        gives the exact solution at any size, in quadratic time.
    n_jobs : int, default=None
        The number of workers. None follows `joblib.parallel_config`, or else uses
        scikit-learn's default number of threads. It never changes the result.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the estimate of bridging scores on large graphs, and a projector that has
        no seed of its own.
    verbose : int, default=0
        Show progress bars.

    Attributes
    ----------
    bridging_ : ndarray of shape (n_items,)
        One over the mean relevance among the item's neighbours; 0 below two links.
        With ``bridging=0`` it is computed on first access.
    bridging_error_ : ndarray of shape (n_items,)
        The relative standard error of each bridging score; 0 where it is exact.
    item_weights_ : ndarray of shape (n_items,)
        The factor by which each item's relevance is multiplied.
    projector_ : estimator or None
        The fitted projector.
    solver_ : {"dense", "iterative"}
        A dense inverse is kept where it is faster and fits in scikit-learn's
        `working_memory`.
    interactions_ : csr_array of shape (n_users, n_items)
        A copy of the training matrix.
    popularity_ : ndarray of shape (n_items,)
        The number of users of each item.
    n_features_in_ : int
        The number of items.
    feature_names_in_ : ndarray of shape (n_items,)
        The column names, if `X` had any.

    See Also
    --------
    DirectRecommender : More accurate, and reaches further into the long tail.
    TangentRanker : The same scores on any undirected graph.

    References
    ----------
    Kensuke Onuma, Hanghang Tong and Christos Faloutsos, "TANGENT: A Novel,
    'Surprise-me', Recommendation Algorithm", KDD '09, Paris, 2009. ACM.

    Examples
    --------
    >>> from skbip import TangentRecommender
    >>> X = [[1, 1, 0, 0, 0], [1, 1, 1, 1, 0], [0, 1, 1, 0, 0], [0, 0, 0, 1, 1]]
    >>> model = TangentRecommender().fit(X)
    >>> model.recommend([[1, 1, 0, 0, 0]], k=2).items.tolist()
    [[2, 3]]
    """

    def __init__(
        self,
        *,
        damping: float = 0.5,
        bridging: float = 1.0,
        popularity_penalty: float = 0.0,
        history_penalty: float = 0.0,
        min_support: int = 0,
        projector: Any = None,
        merge: str = "max",
        tol: float = 0.005,
        n_jobs: int | None = None,
        random_state: RandomStateLike = None,
        verbose: int = 0,
    ) -> None:
        self.damping = damping
        self.bridging = bridging
        self.popularity_penalty = popularity_penalty
        self.history_penalty = history_penalty
        self.min_support = min_support
        self.projector = projector
        self.merge = merge
        self.tol = tol
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    @reset_on_failure
    def fit(self, X: MatrixLike, y: None = None) -> Self:
        """Prepare the walk and compute the items' bridging scores.

        Parameters
        ----------
        X : sparse matrix, array-like or data frame of shape (n_users, n_items)
            Non-negative edge weights; 0 is no link.
        y : None
            Ignored.

        Returns
        -------
        self : TangentRecommender
            The fitted recommender.
        """
        for name in "popularity_penalty", "history_penalty":
            check_real(getattr(self, name), name, -_MAX_PENALTY, _MAX_PENALTY)
        check_count(self.min_support, "min_support", 0)
        check_option(self.merge, "merge", ("max", "mean"))
        settings = WalkSettings.from_estimator(self, self.popularity_penalty)
        self._settings_, self.projector_, self._bridging_ = settings, None, None
        graph = self.store_interactions(X)
        if self.projector is not None:
            self.projector_ = fit_item_projector(
                self, self.projector, positive_only=True
            )
            graph = _symmetrize_graph(self.projector_.graph_, self.merge)
        walk = self._make_walk(graph, bipartite=self.projector_ is None)
        self.solver_ = "iterative" if walk.inverse is None else "dense"
        options = self._get_task_options()
        if settings.bridging:
            self._bridging_ = self._compute_bridging(walk, COLUMNS)
        else:  # the weights are then too even for hubs to speed up a query
            options["max_hubs"] = 0
        self._has_min_support_ = self.popularity_ >= self.min_support
        weights = self._compute_weights(self._bridging_, self.popularity_)
        weights *= self._has_min_support_
        self._scorer_ = NodeScorer.from_weights(walk, COLUMNS, weights, **options)
        popularity = np.maximum(self.popularity_, 1.0)
        self._restart_scales_ = popularity**-self.history_penalty
        if walk.bipartite:
            self._restart_scales_ *= walk.damping * walk.scales[COLUMNS]
        return self

    @property
    def bridging_(self) -> Array:
        return self._get_item_bridging()[0]

    @property
    def bridging_error_(self) -> Array:
        return self._get_item_bridging()[1]

    @property
    def item_weights_(self) -> Array:
        return self._scorer_.weights

    def score_block(self, X: sp.csr_array) -> Array:
        """Return each item's relevance to each row of `X`, times `item_weights_`."""
        return self._scorer_.score_queries(self._compute_restart_weights(X))

    def relevance(self, X: MatrixLike) -> Array:
        """Return the relevance of each item to each user, without the bridging score.

        Parameters
        ----------
        X : sparse matrix, array-like or data frame of shape (n_queries, n_items)
            A row of item weights for each user.

        Returns
        -------
        relevance : ndarray of shape (n_queries, n_items)
            Times `item_weights_`, this is `decision_function`.
        """
        queries = self._compute_restart_weights(self._check_queries(X))
        walk, ones = self._scorer_.walk, np.ones(queries.shape[1])
        scorer = NodeScorer.from_weights(walk, COLUMNS, ones, max_hubs=0)
        return compute_all_scores(make_walk_scoring(self, scorer, queries))

    def similar_items(
        self,
        items: Any,
        k: int = 10,
        *,
        exclude_neighbors: bool = False,
        candidates: Any = None,
        exclude: Any = None,
        diversity: float = 0.0,
        item_groups: Any = None,
        max_per_group: int | None = None,
    ) -> Recommendations:
        """Rank the other items for a set of items, merged by OR.

        Parameters
        ----------
        items : int, array-like or sparse matrix
            One set of items, which gives one list. A sequence of sets, such as
            `[[0], [1], [2, 3]]`, or a sparse matrix with a row for each, gives a list
            for each.
        k : int, default=10
            The length of the lists.
        exclude_neighbors : bool, default=False
            Exclude items that share a user with the query.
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
        path = self.interactions_.T, self.interactions_
        filters = path, exclude_neighbors, candidates, exclude
        axis = self._items_
        reranking = make_reranking(self, axis, diversity, item_groups, max_per_group)
        return rank_for_sets(self, self._scorer_, axis, items, k, *filters, reranking)

    def similar_users(
        self,
        users: Any,
        k: int = 10,
        *,
        exclude_neighbors: bool = False,
        candidates: Any = None,
        exclude: Any = None,
    ) -> Recommendations:
        """Rank the other fitted users for a set of them, merged by OR.

        The walk is on the user-item graph, even with a `projector`. The first call
        computes the users' bridging scores, which takes about as long as `fit`.

        Parameters
        ----------
        users : int, array-like or sparse matrix
            Rows of the training matrix. One set of them gives one list. A sequence of
            sets, or a sparse matrix with a row for each, gives a list for each.
        k : int, default=10
            The length of the lists.
        exclude_neighbors : bool, default=False
            Exclude users who share an item with the query, such as co-authors.
        candidates, exclude : indices or mask, for all queries or each, default=None
            The only users that may be listed, and users that may not.

        Returns
        -------
        lists : Recommendations
            Its `items` are users.
        """
        check_is_fitted(self)
        scorer = self._settings_.get_cached("users", self._make_user_scorer)
        path = self.interactions_, self.interactions_.T
        filters = path, exclude_neighbors, candidates, exclude
        return rank_for_sets(self, scorer, self._users_, users, k, *filters)

    def _get_task_options(self) -> dict[str, Any]:
        return {"n_jobs": self.n_jobs, "verbose": self.verbose}

    def _make_walk(self, graph: sp.csr_array, bipartite: bool) -> Walk:
        return make_walk(
            graph,
            bipartite=bipartite,
            damping=self._settings_.damping,
            tol=self._settings_.tol,
            n_queries=self.interactions_.shape[0],
            **self._get_task_options(),
        )

    def _compute_bridging(self, walk: Walk, side: int) -> tuple[Array, Array]:
        seed = self._settings_.seed
        return compute_bridging(walk, side, seed, **self._get_task_options())

    def _get_item_bridging(self) -> tuple[Array, Array]:
        return self._bridging_ or self._settings_.get_cached(
            "items", lambda: self._compute_bridging(self._scorer_.walk, COLUMNS)
        )

    def _compute_weights(
        self, bridging: tuple[Array, Array] | None, degrees: Array
    ) -> Array:
        settings, scores = self._settings_, bridging[0] if bridging else 1.0
        return compute_node_weights(
            scores, settings.bridging, degrees, settings.popularity_penalty
        )

    def _make_user_scorer(self) -> NodeScorer:
        walk, bridging = self._scorer_.walk, None
        if not walk.bipartite:
            walk = self._make_walk(self.interactions_, bipartite=True)
        if self._settings_.bridging:
            bridging = self._compute_bridging(walk, ROWS)
        weights = self._compute_weights(bridging, count_per_row(self.interactions_))
        return NodeScorer.from_weights(walk, ROWS, weights, max_hubs=0)

    def _compute_restart_weights(self, X: sp.csr_array) -> sp.csr_array:
        """Return the weights with which each user's walk enters the items."""
        weights = X.data * self._restart_scales_[X.indices]
        if self._scorer_.walk.bipartite:
            rows = expand_row_indices(X)
            weights *= compute_inverse_sqrt(np.bincount(rows, X.data, X.shape[0]))[rows]
        queries = replace_data(X, weights)
        # An item without users has the weight 0, which must not be stored.
        return queries if weights.all() else check_matrix(queries)

    def _make_scoring(self, X: sp.csr_array) -> Scoring:
        return make_walk_scoring(self, self._scorer_, self._compute_restart_weights(X))

    def _get_fallback_scores(self) -> Array:
        return super()._get_fallback_scores() * self._has_min_support_

    def _find_top_sources(self, X: sp.csr_array, items: Array) -> Array:
        is_scored = np.append(self.item_weights_, 0)[items] > 0
        return find_top_sources(
            self._compute_restart_weights(X),
            np.where(is_scored, items, -1),
            self._scorer_.walk,
            **self._get_task_options(),
        )

    def _compute_contributions(
        self, x: sp.csr_array, item: int
    ) -> tuple[Array, dict[str, float]]:
        # R is symmetric, so the item's row holds its relevance to every history item.
        row = compute_node_relevance(np.array([item]), self._scorer_.walk, COLUMNS)[0]
        terms = (self._compute_restart_weights(x).toarray()[0] * row.clip(0))[x.indices]
        factors = {
            "relevance": terms.sum().item(),
            "bridging": self.bridging_[item].item(),
        }
        return terms * self.item_weights_[item], factors


def _symmetrize_graph(graph: sp.csr_array, merge: str) -> sp.csr_array:
    graph = check_matrix(graph)
    return check_matrix(
        graph.maximum(graph.T) if merge == "max" else (graph + graph.T) / 2
    )

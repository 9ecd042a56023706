"""Recommendations by direct association."""

from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from skbip._persistence import reset_on_failure
from skbip._runtime import MatrixLike, RandomStateLike
from skbip._validation import check_count, check_real, draw_seed
from skbip.recommenders._direct_fit import RegressionSettings, fit_item_model
from skbip.recommenders._events import attach_events, has_events
from skbip.recommenders._graph_recommender import GraphRecommender
from skbip.recommenders._graph_scores import make_graph_scoring
from skbip.recommenders._item_features import build_pseudo_users, encode_item_features
from skbip.recommenders._popularity import clip_weights, get_unit_weight
from skbip.recommenders._time_signals import (
    TimeStrengths,
    compute_recency_ranks,
    compute_trend_ratios,
    scale_graph,
    weight_queries,
)
from skbip.recommenders._time_tuning import select_time_strengths
from skbip.recommenders._top_k import Scoring

_TIME_BOUNDS = {
    "order": (0, 4),
    "direction": (-1, 1),
    "recency": (0, 8),
    "trend": (0, 4),
    "repeat": (0, 1e6),
}


class DirectRecommender(GraphRecommender):
    """Recommend the items that are directly associated with a user's items.

    Two films can share viewers just because both resemble a third. So each item is
    regressed on its nearest neighbours, and a neighbour keeps only the weight that the
    others do not explain. An item's score is the sum of those weights over the user's
    items. The defaults are meant to work without tuning.

    An entry of 1 or more counts as one link, so ratings and play counts need no
    scaling. A smaller entry, such as a decayed weight, counts in proportion.

    An `EventMatrix` adds the times of the events, and enables the five parameters from
    `order` to `repeat`. "auto" selects each of them on the latest events of the
    training log, and selects 0 where it does not help or there are no times.

    Parameters
    ----------
    n_neighbors : int, default=100
        The number of items that each item is regressed on. The fit time is cubic in it.
    shrinkage : float > 0 or "auto", default="auto"
        The ridge of the regressions. "auto" selects it on held-out users.
    popularity_penalty : float in [-3, 3] or "auto", default="auto"
        Scores are divided by (1 + f / 0.01) to this power, where f is the fraction of
        users who have the item. Raise it for rarer items. "auto" is at most 0.55, and
        less where the ridge, which biases the scores to popular items, is small.
    item_features : matrix of shape (n_items, n_features) or dict, default=None
        Labels as columns of zeros and ones, TF-IDF or embeddings; or a dict of label
        lists by item. A frame is aligned by its index. An item with features is ranked
        even if its column of `X` is empty.
    order : float in [0, 4] or "auto", default="auto"
        Two items at a distance d in a user's history co-occur with the weight
        (1 + d) ** -order.
    direction : float in [-1, 1] or "auto", default="auto"
        A co-occurrence counts 1 + direction for predicting the later item, and
        1 - direction for predicting the earlier one.
    recency : float in [0, 8] or "auto", default="auto"
        In a query, the user's r-th latest item has the weight r ** -recency.
    trend : float in [0, 4] or "auto", default="auto"
        Scores are multiplied by the ratio of the item's recent to its all-time
        popularity, to this power.
    repeat : float >= 0 or "auto", default="auto"
        The weight of a user's own number of events with an item in that item's score.
        It affects the lists with `exclude_seen=False`.
    n_jobs : int, default=None
        The number of workers. None follows `joblib.parallel_config`, or else uses
        scikit-learn's default number of threads. It never changes the result.
    random_state : int, RandomState, Generator or None, default=0
        Fixes the users that "auto" holds out.
    verbose : int, default=0
        Show progress bars.

    Attributes
    ----------
    weights_ : csr_array of shape (n_items, n_items)
        What one link to the item of a row adds to the score of each other item.
    shrinkage_, popularity_penalty_ : float
        The ridge and the penalty that were used.
    order_, direction_, recency_, trend_, repeat_ : float
        The time strengths that were used.
    item_features_ : csr_array of shape (n_items, n_features) or None
        The weighted features, with rows of unit norm.
    interactions_ : csr_array of shape (n_users, n_items)
        A copy of the training matrix.
    popularity_ : ndarray of shape (n_items,)
        The number of users of each item.
    popularity_scores_ : ndarray of shape (n_items,)
        The scores by which the fallback ranks.
    n_features_in_ : int
        The number of items.
    feature_names_in_ : ndarray of shape (n_items,)
        The column names, if `X` had any.

    See Also
    --------
    TableRecommender : Fit this on a table, and get answers in its ids.
    LeverageProjector : Its `statistic="direct"` gives such associations as a graph.
    TangentRecommender : The random walk of the TANGENT paper.

    Notes
    -----
    The method is related to fsSLIM (Ning and Karypis, 2011), and to the sparse Markov
    random fields of Steck (2019).

    Examples
    --------
    >>> from skbip import DirectRecommender
    >>> X = 3 * [[1, 1, 0, 0], [0, 0, 1, 1]]
    >>> DirectRecommender().fit(X).recommend([[1, 0, 0, 0]], k=2).items.tolist()
    [[1, None]]
    """

    clips_weights = True

    def __init__(
        self,
        *,
        n_neighbors: int = 100,
        shrinkage: float | str = "auto",
        popularity_penalty: float | str = "auto",
        item_features: Any = None,
        order: float | str = "auto",
        direction: float | str = "auto",
        recency: float | str = "auto",
        trend: float | str = "auto",
        repeat: float | str = "auto",
        n_jobs: int | None = None,
        random_state: RandomStateLike = 0,
        verbose: int = 0,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.shrinkage = shrinkage
        self.popularity_penalty = popularity_penalty
        self.item_features = item_features
        self.order = order
        self.direction = direction
        self.recency = recency
        self.trend = trend
        self.repeat = repeat
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    @reset_on_failure
    def fit(self, X: MatrixLike, y: None = None) -> Self:
        """Regress each item on its neighbours.

        Parameters
        ----------
        X : sparse matrix, array-like or data frame of shape (n_users, n_items)
            Non-negative weights; 0 is no link. An `EventMatrix` adds the times.
        y : None
            Ignored.

        Returns
        -------
        self : DirectRecommender
            The fitted recommender.
        """
        check_count(self.n_neighbors, "n_neighbors")
        settings = RegressionSettings(
            self.n_neighbors,
            _read_real_or_auto(self.shrinkage, "shrinkage", 0, None, "neither"),
            _read_real_or_auto(self.popularity_penalty, "popularity_penalty", -3, 3),
            draw_seed(self.random_state),
            self.n_jobs,
            self.verbose,
        )
        fixed = self._read_fixed_strengths(has_events(X))
        X = self.store_interactions(X)
        self.item_features_ = pseudo_users = None
        if self.item_features is not None:
            self.item_features_ = encode_item_features(self.item_features, self._items_)
            pseudo_users = build_pseudo_users(self.item_features_)
        self._unit_weight_ = get_unit_weight(X)
        X = attach_events(clip_weights(X, self._unit_weight_), X)
        strengths, trends = TimeStrengths(**fixed), np.ones(X.shape[1])
        if has_events(X) and X.nnz:
            strengths = select_time_strengths(X, fixed, settings)
            if strengths.trend:
                trends = compute_trend_ratios(X)[0] ** strengths.trend
        model = fit_item_model(X, strengths, pseudo_users, settings)
        self._graph_ = scale_graph(model.graph, model.scales, trends, strengths.repeat)
        self.shrinkage_ = model.shrinkage
        self.popularity_penalty_ = model.popularity_penalty
        self.order_, self.direction_, self.recency_, self.trend_, self.repeat_ = (
            strengths
        )
        # These factors of the source and the target turn a weight into a correlation.
        deviations = np.sqrt(model.variances)
        self._similarity_scales_ = deviations, 1 / (deviations * model.scales * trends)
        return self

    @property
    def weights_(self) -> sp.csr_array:
        """The (source, target) item graph, without the repeat scores."""
        graph, n_items = self._graph_, self._graph_.shape[1]
        edges = slice(graph.indptr[n_items])
        arrays = graph.data[edges], graph.indices[edges], graph.indptr[: n_items + 1]
        return sp.csr_array(arrays, (n_items, n_items))

    def _read_fixed_strengths(self, has_times: bool) -> dict[str, float]:
        fixed = {}
        for name, bounds in _TIME_BOUNDS.items():
            value = _read_real_or_auto(getattr(self, name), name, *bounds)
            if value and not has_times:
                raise ValueError(
                    f"{name}={value} needs event times, and X has none. Pass an "
                    "EventMatrix, or set `time` in TableRecommender."
                )
            if value is not None:
                fixed[name] = value
        return fixed

    def _get_factors(self, X: sp.csr_array) -> tuple[sp.csr_array, sp.csr_array]:
        queries = clip_weights(X, self._unit_weight_)
        if self.recency_ or self.repeat_:
            decay = compute_recency_ranks(X) ** -self.recency_
            queries = weight_queries(X, queries.data, decay, self.repeat_ > 0)
        return self._graph_, queries

    def _make_similarity_scoring(self, sets: sp.csr_array) -> Scoring:
        source_scales, target_scales = self._similarity_scales_
        sources, columns = np.unique(sets.indices, return_inverse=True)
        graph = self._graph_[sources]
        graph.data = graph.data * target_scales[graph.indices]
        entries = source_scales[sets.indices], columns.astype(np.int32), sets.indptr
        queries = sp.csr_array(entries, (sets.shape[0], max(len(sources), 1)))
        return make_graph_scoring(graph, queries, self.n_jobs, self.verbose)


def _read_real_or_auto(value: Any, name: str, *bounds: Any) -> float | None:
    """Return the validated number, or None for "auto"."""
    if not isinstance(value, str):
        check_real(value, name, *bounds)
        return float(value)
    if value != "auto":
        raise ValueError(f"{name} must be a number or 'auto'; got {value!r}.")
    return None

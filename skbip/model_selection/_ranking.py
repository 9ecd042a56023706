"""The scorer of top-k lists against held-out items."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from skbip import metrics
from skbip._kernels import (
    count_per_column,
    count_per_row,
    expand_row_indices,
    filter_entries,
)
from skbip._runtime import Array, RandomStateLike
from skbip._validation import (
    check_count,
    check_flag,
    check_option,
    draw_seed,
)
from skbip.metrics import (
    ACCURACY_METRICS,
    LabelsLike,
    average_scores,
    check_holdout,
    count_tail_hits,
)
from skbip.model_selection._fold import Fold, ItemLabels
from skbip.model_selection._scorer import NO_LIST_OPTIONS, ListOptions, Scorer
from skbip.recommenders import find_retained_links, warn_if_cold

#: The metrics that are a mean over users.
USER_METRICS = (*ACCURACY_METRICS, "graded_ndcg", "novelty", "diversity", "serendipity")
_COUNTS = (
    "n_scored_users",
    "n_unscored_users",
    "n_cold_users",
    "n_cold_items",
    "n_repeats",
)


def make_ranking_scorer(
    metric: str | Iterable[str] = "ndcg",
    k: int = 10,
    *,
    holdout: float = 0.2,
    item_labels: LabelsLike = None,
    cold_users: str = "miss",
    repeats: bool = False,
    fallback: str | None = None,
    diversity: float = 0.0,
    item_groups: Any = None,
    max_per_group: int | None = None,
    random_state: RandomStateLike = 0,
) -> RankingScorer:
    """Make a scorer of top-`k` lists against held-out items.

    On a matrix, it hides part of each held-out user's row and passes the model the
    rest. On a table, the test rows are the held-out items. Either way an item is
    relevant only if it is positive after the earlier steps of a Pipeline. Items that
    the training fold lacks stay in the score.

    Parameters
    ----------
    metric : str or list of str, default="ndcg"
        With a list, the scorer returns a dict and recommends only once.

        - Accuracy: "ndcg", "recall", "precision", "map", "mrr", "hit_rate", and
          "graded_ndcg", whose gains are the weights of the held-out links.
        - Beyond accuracy: "coverage", "novelty", "diversity", "serendipity" (against
          the most popular unseen items), "tail_hits".
        - Counts: "n_scored_users" have a relevant item and "n_unscored_users" none.
          "n_cold_users" are scored without any history that the model knows,
          "n_cold_items" are relevant without a training link, and "n_repeats" are
          test pairs that were in the fit.
    k : int, default=10
        The length of the lists.
    holdout : float in (0, 1) or int, default=0.2
        The fraction or the number of links to hide in each row of a matrix.
    item_labels : matrix, sequence or dict, default=None
        For "diversity": an (n_items, n_labels) indicator matrix, or a label or a set of
        labels for each item. A dict or a pandas object is matched by item.
    cold_users : {"miss", "skip"}, default="miss"
        A user with no history that the model knows stays in the score, which warns if
        they are a fifth of all, or is left out.
    repeats : bool, default=False
        For a table of purchases: let lists hold items that the user already has, and
        count buying one again as a hit.
    fallback, diversity, item_groups, max_per_group : default=None, 0.0, None, None
        Passed to the model's `recommend`, to score the lists as they are served.
    random_state : int, RandomState, Generator or None, default=0
        One seed is drawn here, so that the same links are hidden from every candidate.

    Returns
    -------
    scorer : callable
        `scorer(estimator, X, y=None, sample_weight=None)`, for any estimator that
        `skbip.recommend` takes and for `TableRecommender`. `sample_weight` has one
        value per row of `X`; in a table, a user has the mean weight of their rows.

    See Also
    --------
    make_surprising_gain_scorer : Score the hits that have a new label.
    make_stability_scorer : Score how much the lists depend on the sample.

    Examples
    --------
    >>> from sklearn.model_selection import cross_validate
    >>> from skbip import TangentRecommender
    >>> from skbip.datasets import make_bipartite
    >>> from skbip.model_selection import make_ranking_scorer
    >>> X = make_bipartite(300, 100, random_state=0).data
    >>> scoring = make_ranking_scorer(["recall", "coverage"], k=10)
    >>> results = cross_validate(TangentRecommender(), X, scoring=scoring, cv=3)
    >>> bool(results["test_recall"].mean() > 0.3)
    True
    """
    names = (metric,) if isinstance(metric, str) else tuple(metric)
    for name in names or ("",):
        check_option(name, "metric", (*USER_METRICS, "coverage", "tail_hits", *_COUNTS))
    check_count(k, "k")
    check_holdout(holdout)
    check_option(cold_users, "cold_users", ("miss", "skip"))
    check_flag(repeats, "repeats")
    if "diversity" in names and item_labels is None:
        raise ValueError('"diversity" compares the labels of items. Pass item_labels.')
    return RankingScorer(
        metric if isinstance(metric, str) else names,
        k,
        holdout,
        draw_seed(random_state),
        None if item_labels is None else ItemLabels.from_tables(item_labels),
        cold_users,
        repeats,
        ListOptions.from_arguments(fallback, diversity, item_groups, max_per_group),
    )


@dataclass(unsafe_hash=True)
class RankingScorer(Scorer):
    """See `make_ranking_scorer`."""

    metric: str | tuple[str, ...]
    k: int
    holdout: float
    seed: int
    labels: ItemLabels | None = field(repr=False)
    cold_users: str = "miss"
    repeats: bool = False
    list_options: ListOptions = NO_LIST_OPTIONS

    @property
    def __name__(self) -> str:
        """The axis label in scikit-learn's Displays."""
        return self.metric if isinstance(self.metric, str) else "ranking"

    def __call__(
        self, estimator: Any, X: Any, y: Any = None, sample_weight: Any = None
    ) -> Any:
        fold = Fold(estimator, X)
        weights = fold.compute_user_weights(sample_weight)
        evaluation = Evaluation(fold, self)
        if isinstance(self.metric, str):
            return evaluation.compute_score(self.metric, weights)
        return {name: evaluation.compute_score(name, weights) for name in self.metric}


class Evaluation:
    """One model's lists for one fold, and the relevant items to score them against."""

    def __init__(self, fold: Fold, scorer: RankingScorer) -> None:
        self.fold, self.scorer = fold, scorer
        self.visible, self.relevant, self.n_repeats = fold.split_links(
            scorer.holdout, scorer.seed, scorer.repeats
        )
        #: The rows in which popularity is counted.
        self.population = self.visible if fold.train is None else fold.train
        self.is_known_item = np.ones(fold.items.size, bool)
        if fold.train is not None and fold.train.shape[1] == fold.items.size:
            self.is_known_item = count_per_column(fold.train) > 0
        links = find_retained_links(fold.model, fold.convert_rows(self.visible))
        is_cold = ~(links @ self.is_known_item)
        has_relevant = count_per_row(self.relevant) > 0
        self.n_cold_users = int(np.sum(has_relevant & is_cold))
        self.lists = fold.recommend_items(
            self.visible, scorer.k, scorer.list_options, scorer.repeats
        )
        if scorer.cold_users == "skip":
            is_kept = ~is_cold[expand_row_indices(self.relevant)]
            self.relevant = filter_entries(self.relevant, is_kept)
            is_skipped = np.broadcast_to(is_cold[:, None], self.lists.shape)
            self.lists = np.ma.masked_where(is_skipped, self.lists)
        elif scorer.list_options.fallback is None:
            warn_if_cold(self.n_cold_users, int(has_relevant.sum()))

    def compute_score(self, name: str, weights: Array | None) -> float:
        """Return one metric over all users, given the weight of each user."""
        if name in USER_METRICS:
            return average_scores(self.compute_user_scores(name), weights)
        if name in _COUNTS:
            return float(self._compute_count(name))
        n_items = self.fold.items.size
        weights = np.ones(len(self.lists)) if weights is None else weights
        if name == "coverage":
            return metrics.coverage(self.lists[weights > 0], n_items)
        relevant = self.relevant[:, :n_items]
        return float(count_tail_hits(self.lists, relevant, self.population) @ weights)

    def compute_user_scores(self, name: str) -> Array:
        """Return one of `USER_METRICS` for each user, NaN where it is undefined."""
        lists, relevant = self.lists, self.relevant
        match name:
            case "graded_ndcg":
                return metrics.ndcg(lists, relevant, average=False, graded=True)
            case "novelty":
                return metrics.novelty(lists, self.population, average=False)
            case "diversity" if self.scorer.labels is not None:
                (labels,) = self.scorer.labels.align_with(self.fold)
                return metrics.intra_list_diversity(lists, labels, average=False)
            case "serendipity":
                obvious = self.fold.recommend_popular(
                    self.population, self.visible, self.scorer.k, self.scorer.repeats
                )
                return metrics.serendipity(lists, relevant, obvious, average=False)
        return self._accuracy[name]

    @cached_property
    def _accuracy(self) -> dict[str, Array]:
        return metrics.ranking_report(self.lists, self.relevant, average=False)

    def _compute_count(self, name: str) -> int:
        if name.startswith("n_cold"):
            self.fold.require_train(name)
        n_scored = np.count_nonzero(count_per_row(self.relevant))
        items = np.flatnonzero(count_per_column(self.relevant))
        return {
            "n_scored_users": int(n_scored),
            "n_unscored_users": len(self.lists) - int(n_scored),
            "n_cold_users": self.n_cold_users,
            "n_cold_items": len(
                np.setdiff1d(items, np.flatnonzero(self.is_known_item))
            ),
            "n_repeats": self.n_repeats,
        }[name]

"""The scorer of ranking stability."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone

from skbip._kernels import count_per_column
from skbip._runtime import Array, RandomStateLike
from skbip._validation import (
    Axis,
    check_count,
    check_flag,
    check_option,
    convert_like,
    draw_seed,
)
from skbip.metrics import (
    EMPTY_INDEX,
    average_scores,
    check_lists,
    check_sample_weight,
    compute_rbo_terms,
    compute_tau_from_ranks,
    find_ranks,
)
from skbip.model_selection._fold import Fold, check_event_matrix
from skbip.model_selection._refits import (
    ProjectorInput,
    clone_with_seed,
    compute_hub_weights,
    draw_disjoint_samples,
    encode_pairs,
    rank_sample,
)
from skbip.model_selection._scorer import Scorer
from skbip.recommenders import ModelAdapter, recommend


def make_stability_scorer(
    k: int = 10,
    *,
    measure: str = "overlap",
    scope: str = "local",
    adjusted: bool = True,
    random_state: RandomStateLike = 0,
) -> StabilityScorer:
    """Make a scorer of how well two refits on disjoint data agree, from 0 to 1.

    Two copies of the projector or recommender are fitted. Earlier steps of a Pipeline
    are applied as they are, not refitted.

    - A projector's copies each get a random half of the *columns* of the scored `X`,
      and rank the rows of `X` among themselves. Its own training rows play no part.
    - A recommender's copies each get a random half of its *training users*, and both
      recommend to the scored users. A model that keeps no `interactions_` gets halves
      of the scored users instead.

    An empty entry never agrees, so short lists score less.

    Parameters
    ----------
    k : int, default=10
        The length of the lists.
    measure : {"overlap", "rbo", "tau"}, default="overlap"
        The top-k overlap, the rank-biased overlap, or the overlap times (1 + tau) / 2,
        with Kendall's tau of the shared entries, taken as 0 below two.
    scope : {"local", "global"}, default="local"
        Average over the list of every row, or compare one list: a projector's `k`
        best pairs, or the `k` items that a recommender lists most often.
    adjusted : bool, default=True
        Discount agreement on hubs, which the degrees alone produce. An entry that is
        in c times as many local lists as the average counts about 1 / c. One that
        is in all of them, or among the user's `k` most popular unseen items, counts 0.
        False gives the raw agreement of Zweig (2010), which is 1 for a constant list.
    random_state : int, RandomState, Generator or None, default=0
        One seed is drawn here, so that every candidate gets the same halves.

    Returns
    -------
    scorer : callable
        `scorer(estimator, X, y=None, sample_weight=None)`. `sample_weight` weighs the
        local lists as in `make_ranking_scorer`.

    See Also
    --------
    stability_study : More samples and more measures, for a projector.
    make_ranking_scorer : Accuracy on held-out items.

    Examples
    --------
    >>> from skbip import DirectRecommender, PopularRecommender
    >>> from skbip.datasets import make_bipartite
    >>> from skbip.model_selection import make_stability_scorer
    >>> X = make_bipartite(600, 100, random_state=0).data
    >>> scorer, train, test = make_stability_scorer(), X[:500], X[500:]
    >>> scorer(PopularRecommender().fit(train), test) < 0.01
    True
    >>> scorer(DirectRecommender().fit(train), test) > 0.2
    True
    """
    check_count(k, "k")
    check_option(measure, "measure", ("overlap", "rbo", "tau"))
    check_option(scope, "scope", ("local", "global"))
    check_flag(adjusted, "adjusted")
    return StabilityScorer(k, measure, scope, draw_seed(random_state), adjusted)


@dataclass(unsafe_hash=True)
class StabilityScorer(Scorer):
    """See `make_stability_scorer`."""

    k: int
    measure: str
    scope: str
    seed: int
    adjusted: bool = False

    @property
    def __name__(self) -> str:
        """The axis label in scikit-learn's Displays."""
        return "stability"

    def __call__(
        self, estimator: Any, X: Any, y: Any = None, sample_weight: Any = None
    ) -> float:
        if self.scope == "global" and sample_weight is not None:
            raise ValueError('sample_weight weighs rows, so it needs scope="local".')
        if (model := _truncate_at_projector(estimator)) is not None:
            rows = Axis.from_rows(X, np.shape(X)[0])
            weights = check_sample_weight(sample_weight, rows)
            lists = self._refit_projector(model.final, model.transform(X))
        else:
            fold = Fold(estimator, X)
            weights = fold.compute_user_weights(sample_weight)
            lists = self._refit_recommender(fold)
        return average_scores(self._compute_agreement(*lists), weights)

    def _refit_projector(self, projector: Any, X: Any) -> tuple[Array, Array, Array]:
        """Return the lists of both halves, and the weights of the first's entries."""
        data = ProjectorInput.from_matrix(X, projector)
        projector = clone_with_seed(projector, self.seed)
        n_edges = self.k if self.scope == "global" else None
        halves = draw_disjoint_samples(data.X.shape[1], 2, self.seed, "columns")
        results = [rank_sample(h, projector, data, self.k, n_edges) for h in halves]
        lists, pairs = map(list, zip(*results, strict=True))
        hub_weights = compute_hub_weights(lists, data.X.shape[0])
        if self.scope == "global":
            lists, hub_weights = encode_pairs(pairs, hub_weights)
        return lists[0], lists[1], hub_weights[lists[0]]

    def _refit_recommender(self, fold: Fold) -> tuple[Array, Array, Array]:
        """Return the lists of both halves, and the weights of the first's entries."""
        train = check_event_matrix(fold.queries) if fold.train is None else fold.train
        model = clone_with_seed(fold.model.final, self.seed)
        seen, n_items, lists = fold.add_dislikes(fold.history), fold.items.size, []
        for half in draw_disjoint_samples(train.shape[0], 2, self.seed, "users"):
            refit = clone(model).fit(convert_like(fold.queries, train[half]))
            items = recommend(refit, fold.queries, self.k, exclude=seen).items
            lists.append(check_lists(items, self.k, n_items))
        hub_weights = compute_hub_weights(lists, n_items, count_per_column(seen))
        if self.scope == "global":
            left, right = map(_select_most_listed, lists)
            return left, right, hub_weights[left]
        # Excluding seen items varies the popular list, so its end consists of non-hubs.
        popular = fold.recommend_popular(train, fold.history, self.k)
        ranks = find_ranks(lists[0], check_lists(popular, self.k, n_items), n_items)
        return lists[0], lists[1], hub_weights[lists[0]] * (ranks == EMPTY_INDEX)

    def _compute_agreement(self, left: Array, right: Array, weights: Array) -> Array:
        ranks = find_ranks(
            left, right, max(left.max(initial=0), right.max(initial=0)) + 1
        )
        entry_weights = weights if self.adjusted else 1
        if self.measure == "rbo":
            return (
                (compute_rbo_terms(ranks, self.k) * entry_weights)
                .sum(axis=1)
                .clip(0, 1)
            )
        overlap = ((ranks != EMPTY_INDEX) * entry_weights).sum(axis=1) / self.k
        if self.measure == "tau":
            return overlap * (1 + np.nan_to_num(compute_tau_from_ranks(ranks).tau)) / 2
        return overlap


def _truncate_at_projector(estimator: Any) -> ModelAdapter | None:
    """Return the steps up to and including the first projector, or None if none is."""
    model = ModelAdapter.from_estimator(estimator)
    steps = (*model.steps, model.final)
    for index, step in enumerate(steps):
        if hasattr(step, "graph_") and hasattr(step, "transform"):
            return ModelAdapter(steps[:index], step)
    return None


def _select_most_listed(lists: Array) -> Array:
    items, counts = np.unique(lists[lists != EMPTY_INDEX], return_counts=True)
    return items[np.argsort(-counts, kind="stable")][None, : lists.shape[1]]

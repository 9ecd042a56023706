"""The scorer of surprising gain."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

from skbip._kernels import encode_one_hot
from skbip._runtime import RandomStateLike
from skbip._validation import (
    check_count,
    check_option,
    check_real,
    convert_like,
    draw_seed,
)
from skbip.metrics import (
    Hits,
    LabelsLike,
    Rule,
    check_holdout,
    check_lists,
    check_multi_label,
    check_rule,
    compute_gain,
    core_labels,
    is_surprising,
)
from skbip.model_selection._fold import Fold, ItemLabels
from skbip.model_selection._scorer import NO_LIST_OPTIONS, ListOptions, Scorer
from skbip.recommenders import (
    ModelAdapter,
    TangentRecommender,
    find_retained_links,
    recommend,
)

#: The query labels, the lists of the model and the baseline, and the relevant items.
type _Queries = tuple[sp.csr_array, list[Any], sp.csr_array | None]


def make_surprising_gain_scorer(
    item_labels: LabelsLike,
    k: int = 10,
    *,
    baseline: Any = None,
    queries: str = "users",
    rule: Rule = "new_label",
    linked_labels: LabelsLike = None,
    core_share: float = 0.5,
    count: str | None = None,
    holdout: float = 0.2,
    fallback: str | None = None,
    diversity: float = 0.0,
    item_groups: Any = None,
    max_per_group: int | None = None,
    random_state: RandomStateLike = 0,
) -> SurprisingGainScorer:
    """Make a scorer of how many more surprising hits a model has than a baseline.

    The score is `skbip.metrics.surprising_gain`: 0 for the baseline itself, and -1
    for a model that never surprises.

    Parameters
    ----------
    item_labels : matrix, sequence or dict
        An (n_items, n_labels) indicator matrix, one label for each item, or one set of
        labels for each. A dict or a pandas object is matched by item, and for a
        `TableRecommender` one of those is required. An item that it lacks has no label.
    k : int, default=10
        The length of the lists.
    baseline : estimator, default=None
        A copy is fitted on the matrix that the scored recommender was fitted on. By
        default the plain walk, `TangentRecommender(damping=0.5, bridging=0)`. A
        `FrozenEstimator` is used as it is.
    queries : {"users", "items"}, default="users"
        Query each held-out user, or each single item that those users have.
    rule : str or callable, default="new_label"
        When an item surprises. With "new_label", it shares a label with the query and
        adds a new one. `skbip.metrics.is_surprising` lists the other rules.
    linked_labels : matrix, sequence or dict, default=None
        For "cross_group", the groups each item links to, in the form of `item_labels`.
        By default, the core labels of the item's training users.
    core_share : float in (0, 1], default=0.5
        A user's labels are the most frequent ones that make up this fraction of their
        history; see `skbip.metrics.core_labels`.
    count : {"hits", "listed"}, default=None
        Count only the surprising items that are held-out likes, or all that are listed,
        as the paper does. "listed" rewards items with many labels, relevant or not.
        None is "hits" for users, and "listed" for items, which have no hits.
    holdout : float in (0, 1) or int, default=0.2
        For "hits" on a matrix, the fraction or the number of links to hide in each row.
    fallback, diversity, item_groups, max_per_group : default=None, 0.0, None, None
        For user queries, passed to the `recommend` of the model but not the baseline.
    random_state : int, RandomState, Generator or None, default=0
        One seed is drawn here, so that the same links are hidden from every candidate.

    Returns
    -------
    scorer : callable
        `scorer(estimator, X, y=None, sample_weight=None)`. `sample_weight` weighs the
        users as in `make_ranking_scorer`.

    See Also
    --------
    make_ranking_scorer : Accuracy and the long tail.

    Examples
    --------
    >>> from skbip import TangentRecommender
    >>> from skbip.datasets import make_bipartite
    >>> from skbip.model_selection import make_surprising_gain_scorer
    >>> shop = make_bipartite(300, 100, random_state=0)
    >>> scorer = make_surprising_gain_scorer(shop.labels)
    >>> scorer(TangentRecommender(bridging=0).fit(shop.data[:200]), shop.data[200:])
    0.0
    """
    check_count(k, "k")
    check_option(queries, "queries", ("users", "items"))
    check_rule(rule)
    check_real(core_share, "core_share", 0, 1, closed="right")
    check_option(count, "count", ("hits", "listed", None))
    check_holdout(holdout)
    if count == "hits" and queries == "items":
        raise ValueError(
            'An item has no held-out likes, so queries="items" needs count="listed".'
        )
    if linked_labels is not None and rule != "cross_group":
        raise ValueError('linked_labels serves only rule="cross_group".')
    options = ListOptions.from_arguments(
        fallback, diversity, item_groups, max_per_group
    )
    if queries == "items" and (keywords := options.to_keywords()):
        raise ValueError(
            f'{", ".join(keywords)} can be used only with queries="users".'
        )
    if baseline is None:
        baseline = TangentRecommender(damping=0.5, bridging=0, random_state=0)
    tables = [item_labels] if linked_labels is None else [item_labels, linked_labels]
    labels = ItemLabels.from_tables(*tables)
    check_multi_label(labels.matrices[0], rule)
    count = count or ("hits" if queries == "users" else "listed")
    seed = draw_seed(random_state)
    return SurprisingGainScorer(
        labels,
        k,
        clone(baseline),
        queries,
        rule,
        core_share,
        count,
        holdout,
        seed,
        options,
    )


@dataclass(unsafe_hash=True)
class SurprisingGainScorer(Scorer):
    """See `make_surprising_gain_scorer`."""

    labels: ItemLabels = field(repr=False)
    k: int
    baseline: Any
    queries: str
    rule: Rule
    core_share: float
    count: str = "listed"
    holdout: float = 0.2
    seed: int = 0
    list_options: ListOptions = NO_LIST_OPTIONS

    @property
    def __name__(self) -> str:
        """The axis label in scikit-learn's Displays."""
        return "surprising_gain"

    def __call__(
        self, estimator: Any, X: Any, y: Any = None, sample_weight: Any = None
    ) -> float:
        if self.queries == "items" and sample_weight is not None:
            raise ValueError('sample_weight weighs users, so it needs queries="users".')
        fold = Fold(estimator, X)
        weights = fold.compute_user_weights(sample_weight)
        labels, *linked_labels = self.labels.align_with(fold)
        linked = linked_labels[0] if linked_labels else None
        if self.rule == "cross_group" and linked is None:
            train = fold.require_train("cross_group", ", or pass linked_labels")
            linked = train.T @ core_labels(train, labels, share=self.core_share)
        query = self._query_users if self.queries == "users" else self._query_items
        query_labels, batches, relevant = query(fold, self._fit_baseline(fold), labels)
        if not batches:
            return 0.0
        counts = []
        for lists in batches:
            is_counted = is_surprising(
                query_labels, labels, lists, rule=self.rule, linked_labels=linked
            )
            if relevant is not None:
                items = check_lists(lists, self.k, fold.items.size)
                is_counted &= Hits.from_codes(items, relevant, self.k).is_hit
            counts.append(is_counted.sum(axis=1))
        return compute_gain(counts[0], counts[1], weights)

    def _query_users(self, fold: Fold, baseline: Any, labels: sp.csr_array) -> _Queries:
        if self.count == "hits":
            visible, relevant, _ = fold.split_links(self.holdout, self.seed)
            liked = find_retained_links(fold.model, fold.convert_rows(visible))
        else:
            visible, relevant, liked = fold.history, None, fold.find_liked_links()
        rows = fold.model.transform(fold.convert_rows(visible))
        batches = [
            fold.recommend_items(visible, self.k, self.list_options),
            recommend(baseline, rows, self.k, exclude=fold.add_dislikes(visible)).items,
        ]
        return core_labels(liked, labels, share=self.core_share), batches, relevant

    def _query_items(self, fold: Fold, baseline: Any, labels: sp.csr_array) -> _Queries:
        links = fold.history if fold.table_model is None else fold.test_links
        items = np.unique(links.indices[links.indices < fold.items.size])
        if not len(items):
            return labels, [], None
        sets = encode_one_hot(items, fold.items.size)
        models = map(ModelAdapter.from_estimator, (fold.model.final, baseline))
        batches = [m.similar_items(fold.queries, sets, self.k).items for m in models]
        return labels[items], batches, None

    def _fit_baseline(self, fold: Fold) -> Any:
        if isinstance(self.baseline, FrozenEstimator):
            return self.baseline
        train = fold.require_train("The baseline", ", or pass a frozen baseline")
        return clone(self.baseline).fit(convert_like(fold.queries, train))

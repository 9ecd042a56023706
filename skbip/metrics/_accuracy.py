"""Accuracy of ranked lists against held-out items."""

from typing import Any

import numpy as np

from skbip._kernels import enumerate_runs, expand_row_indices, minimum
from skbip._runtime import Array, kernel
from skbip._validation import check_flag
from skbip.metrics._alignment import ListsLike, RankedLists
from skbip.metrics._hits import Hits, average_scores, find_hits

ACCURACY_METRICS = ("ndcg", "recall", "precision", "map", "mrr", "hit_rate")


def compute_accuracy(hits: Hits) -> dict[str, Array]:
    """Return each user's `ACCURACY_METRICS`, or NaN without a relevant item."""
    n_relevant = np.diff(hits.relevant.indptr)
    depth = max(hits.grades.shape[1], min(hits.k, int(n_relevant.max(initial=0))))
    discounts = _compute_discounts(np.arange(depth))
    scores = np.empty((len(ACCURACY_METRICS), len(n_relevant)))
    _score_users(hits.is_hit, n_relevant, hits.k, discounts, discounts.cumsum(), scores)
    return dict(zip(ACCURACY_METRICS, scores, strict=True))


@kernel(allocates=False)
def _score_users(
    is_hit: Array,
    n_relevant: Array,
    k: int,
    discounts: Array,
    ideal_gains: Array,
    scores: Array,
) -> None:
    """Compute the accuracy metrics of each user in one pass over the list.

    is_hit : bool (n_users, width).
    n_relevant : int32 (n_users,).
    discounts, ideal_gains : float64 (depth,), 1 / log2(rank + 2) and its running sum.
    scores : float64 (6, n_users), receives the metrics of `ACCURACY_METRICS`.
    """
    for user in range(len(is_hit)):
        n_hits, gain, precision_sum, reciprocal_rank = 0, 0.0, 0.0, 0.0
        for rank in range(is_hit.shape[1]):
            if is_hit[user, rank]:
                n_hits += 1
                gain += discounts[rank]
                precision_sum += n_hits / (rank + 1)
                if n_hits == 1:
                    reciprocal_rank = 1 / (rank + 1)
        if not n_relevant[user]:
            scores[:, user] = np.nan
            continue
        max_hits = minimum(k, n_relevant[user])
        scores[0, user] = gain / ideal_gains[max_hits - 1]
        scores[1, user] = n_hits / n_relevant[user]
        scores[2, user] = n_hits / k
        scores[3, user] = precision_sum / max_hits
        scores[4, user] = reciprocal_rank
        scores[5, user] = n_hits > 0


def compute_graded_ndcg(hits: Hits) -> Array:
    """Return each user's nDCG with the grades as gains, or NaN without a grade."""
    relevant, users = hits.relevant, expand_row_indices(hits.relevant)
    ideal_grades = relevant.data[np.lexsort((-relevant.data, users))]
    ranks = enumerate_runs(np.diff(relevant.indptr))
    ideal_terms = ideal_grades * _compute_discounts(ranks) * (ranks < hits.k)
    ideal_gains = np.bincount(users, ideal_terms, minlength=relevant.shape[0])
    gains = hits.grades @ _compute_discounts(np.arange(hits.grades.shape[1]))
    return np.minimum(gains / hits.mask_unscored(ideal_gains), 1)


def _compute_discounts(ranks: Array) -> Array:
    return 1 / np.log2(ranks + 2)


def _compute_metric(
    name: str, items: ListsLike, relevant: Any, k: int | None, average: bool
) -> Any:
    graded = name == "graded_ndcg"
    hits = find_hits(RankedLists.from_input(items, k), relevant, k, graded)
    scores = compute_graded_ndcg(hits) if graded else compute_accuracy(hits)[name]
    return average_scores(scores) if average else scores


def ranking_report(
    items: ListsLike, relevant: Any, k: int | None = None, *, average: bool = True
) -> dict[str, Any]:
    """Compute all six accuracy metrics in one pass.

    Parameters
    ----------
    items : array-like of shape (n_users, list_length)
        Each user's item indices, best first: an array, a masked array, lists of
        unequal length or a `Recommendations`. Empty entries and repeats are misses.
    relevant : matrix of shape (n_users, n_items), or one set of items per user
        Every positive entry is relevant, whatever its value. With sets, items may be
        any ids. If both arguments have labels, they are matched by label.
    k : int, default=None
        Only the first `k` entries count. By default, all of them.
    average : bool, default=True
        Return the mean over the users who have a relevant item: 0, with a warning, if
        none has. Otherwise return one value per user, NaN for those who have none.

    Returns
    -------
    dict
        The metrics "ndcg", "recall", "precision", "map", "mrr" and "hit_rate".

    See Also
    --------
    evaluate_lists : The same metrics for a frame of recommendations.
    skbip.model_selection.make_ranking_scorer : The same metrics for a search.

    Examples
    --------
    >>> from skbip.metrics import ranking_report
    >>> report = ranking_report([[2, 0], [1, 3]], [[1, 0, 0, 1], [0, 1, 0, 0]])
    >>> report["recall"], report["mrr"]
    (0.75, 0.75)
    """
    report = compute_accuracy(find_hits(RankedLists.from_input(items, k), relevant, k))
    if not average:
        return report
    return {name: average_scores(scores) for name, scores in report.items()}


def ndcg(
    items: ListsLike,
    relevant: Any,
    k: int | None = None,
    *,
    average: bool = True,
    graded: bool = False,
) -> Any:
    """Compute the normalised discounted cumulative gain.

    A hit at rank r gains 1 / log2(r + 1), and the sum is divided by the best possible.

    Parameters
    ----------
    items, relevant, k, average
        The ranked lists, the held-out items and the options of `ranking_report`.
    graded : bool, default=False
        Multiply each gain by the item's grade. `relevant` is then a matrix of
        non-negative grades, or one ``{item: grade}`` dict per user.

    Returns
    -------
    float, or ndarray of shape (n_users,)
        From 0 to 1. A user without a relevant item gets NaN.

    Examples
    --------
    >>> from skbip.metrics import ndcg
    >>> round(ndcg([[2, 0, 1]], [[1, 0, 0, 1]]), 3)
    0.387
    >>> round(ndcg([[2, 0]], [{0: 5, 2: 1}], graded=True), 3)
    0.738
    """
    check_flag(graded, "graded")
    name = "graded_ndcg" if graded else "ndcg"
    return _compute_metric(name, items, relevant, k, average)


def recall(
    items: ListsLike, relevant: Any, k: int | None = None, *, average: bool = True
) -> Any:
    """Compute the fraction of a user's relevant items that are in the list.

    Parameters
    ----------
    items, relevant, k, average
        The ranked lists, the held-out items and the options of `ranking_report`.

    Returns
    -------
    float, or ndarray of shape (n_users,)
        From 0 to 1. A user without a relevant item gets NaN.

    Examples
    --------
    >>> from skbip.metrics import recall
    >>> round(recall([[2, 0, 1]], [[1, 0, 0, 1]]), 3)
    0.5
    """
    return _compute_metric("recall", items, relevant, k, average)


def precision(
    items: ListsLike, relevant: Any, k: int | None = None, *, average: bool = True
) -> Any:
    """Compute the fraction of the `k` entries that are relevant.

    Parameters
    ----------
    items, relevant, k, average
        The ranked lists, the held-out items and the options of `ranking_report`.

    Returns
    -------
    float, or ndarray of shape (n_users,)
        From 0 to 1. A user without a relevant item gets NaN.

    Examples
    --------
    >>> from skbip.metrics import precision
    >>> round(precision([[2, 0, 1]], [[1, 0, 0, 1]]), 3)
    0.333
    """
    return _compute_metric("precision", items, relevant, k, average)


def mean_average_precision(
    items: ListsLike, relevant: Any, k: int | None = None, *, average: bool = True
) -> Any:
    """Compute the precision at each hit, summed and divided by min(k, n_relevant).

    Parameters
    ----------
    items, relevant, k, average
        The ranked lists, the held-out items and the options of `ranking_report`.

    Returns
    -------
    float, or ndarray of shape (n_users,)
        From 0 to 1. A user without a relevant item gets NaN.

    Examples
    --------
    >>> from skbip.metrics import mean_average_precision
    >>> round(mean_average_precision([[2, 0, 1]], [[1, 0, 0, 1]]), 3)
    0.25
    """
    return _compute_metric("map", items, relevant, k, average)


def mean_reciprocal_rank(
    items: ListsLike, relevant: Any, k: int | None = None, *, average: bool = True
) -> Any:
    """Compute 1 / the rank of the first hit, or 0 for a list without one.

    Parameters
    ----------
    items, relevant, k, average
        The ranked lists, the held-out items and the options of `ranking_report`.

    Returns
    -------
    float, or ndarray of shape (n_users,)
        From 0 to 1. A user without a relevant item gets NaN.

    Examples
    --------
    >>> from skbip.metrics import mean_reciprocal_rank
    >>> round(mean_reciprocal_rank([[2, 0, 1]], [[1, 0, 0, 1]]), 3)
    0.5
    """
    return _compute_metric("mrr", items, relevant, k, average)


def hit_rate(
    items: ListsLike, relevant: Any, k: int | None = None, *, average: bool = True
) -> Any:
    """Compute the fraction of users whose list has a relevant item.

    Parameters
    ----------
    items, relevant, k, average
        The ranked lists, the held-out items and the options of `ranking_report`.

    Returns
    -------
    float, or ndarray of shape (n_users,)
        From 0 to 1. A user without a relevant item gets NaN.

    Examples
    --------
    >>> from skbip.metrics import hit_rate
    >>> round(hit_rate([[2, 0, 1]], [[1, 0, 0, 1]]), 3)
    1.0
    """
    return _compute_metric("hit_rate", items, relevant, k, average)

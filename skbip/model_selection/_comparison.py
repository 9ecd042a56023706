"""Comparing recommenders, with confidence intervals that are paired by user."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from scipy.special import stdtrit
from sklearn.base import clone
from sklearn.model_selection import check_cv
from sklearn.utils import _safe_indexing, indexable

from skbip._runtime import Array, map_tasks
from skbip._validation import check_option, check_real
from skbip.metrics import encode_ids
from skbip.model_selection._fold import Fold
from skbip.model_selection._ranking import (
    USER_METRICS,
    Evaluation,
    make_ranking_scorer,
)


class _FoldScores(NamedTuple):
    """The result of one model on one split, with one entry per test user."""

    user_ids: Array
    scores: Array  # NaN where the metric is undefined
    n_relevant: Array


def compare_recommenders(
    models: Mapping[Any, Any],
    table: Any,
    *,
    cv: Any,
    metric: str = "ndcg",
    k: int = 10,
    confidence: float = 0.95,
    n_jobs: int | None = None,
    verbose: int = 0,
    **scorer_options: Any,
) -> Any:
    """Cross-validate models on the same splits, and compare each with the first.

    The interval is Student's t interval of the differences for each user. A user who
    is tested in several splits counts as one observation. The interval describes the
    sampling of users; it does not cover another training set or another period.

    Parameters
    ----------
    models : dict
        Estimators by name, of which copies are fitted. The first is the baseline.
    table : pandas or Polars DataFrame, or matrix
        The interactions: a table for `TableRecommender`, or a users x items matrix.
    cv : splitter, int or iterable
        Such as `TimeSplit` for a table, or `KFold` over the users of a matrix.
    metric : str, default="ndcg"
        A metric of `make_ranking_scorer` that is a mean over users.
    k : int, default=10
        The length of the lists.
    confidence : float in (0, 1), default=0.95
        The confidence level of each interval, without a multiple-testing correction.
    n_jobs : int, default=None
        The number of fits that run at once, by default scikit-learn's thread count.
        It never changes the result.
    verbose : int, default=0
        Show a progress bar.
    **scorer_options
        Passed to `make_ranking_scorer`, for example ``fallback="popular"``.

    Returns
    -------
    pandas DataFrame
        One row per model, with the columns `model`, `score` (the mean over the
        splits), `difference` from the first model, and its bounds `ci_low` and
        `ci_high`. `attrs` holds "metric", "confidence" and "n_users".

    See Also
    --------
    skbip.plotting.ComparisonDisplay : Plot the result.
    skbip.metrics.evaluate_lists : Score lists that are already computed.

    Examples
    --------
    >>> from skbip import DirectRecommender, PopularRecommender
    >>> from skbip.datasets import make_bipartite
    >>> from skbip.model_selection import compare_recommenders
    >>> X = make_bipartite(300, 100, random_state=0).data
    >>> models = {"popular": PopularRecommender(), "direct": DirectRecommender()}
    >>> bool(compare_recommenders(models, X, cv=3).ci_low[1] > 0)
    True
    """
    import pandas as pd

    if not isinstance(models, Mapping) or not models:
        raise ValueError(
            f"models must be a non-empty dict from names to estimators; got {models!r}."
        )
    check_option(metric, "metric", USER_METRICS)
    check_real(confidence, "confidence", 0, 1, closed="neither")
    scorer = make_ranking_scorer(metric, k, **scorer_options)
    if isinstance(nw.from_native(table, pass_through=True), nw.LazyFrame):
        raise TypeError(
            "table is split by row index, so it must be in memory; got a lazy "
            f"{type(table).__name__}. Select the needed columns and collect it."
        )
    (table,) = indexable(table)
    tasks = [
        (m, *split) for split in check_cv(cv).split(table) for m in models.values()
    ]
    options: Any = {"n_jobs": n_jobs, "verbose": verbose, "description": "Fits"}
    results = list(map_tasks(_fit_and_score, tasks, table, scorer, **options))
    splits = [results[i : i + len(models)] for i in range(0, len(tasks), len(models))]
    user_ids, scores = zip(
        *(_align_paired_scores(s, list(models)) for s in splits), strict=True
    )
    users = np.concatenate(encode_ids(*user_ids)[0])
    means, half_widths = compute_paired_intervals(scores, users, confidence)
    differences = means - means[0]
    result = pd.DataFrame(
        {
            "model": list(models),
            "score": means,
            "difference": differences,
            "ci_low": differences - half_widths,
            "ci_high": differences + half_widths,
        }
    )
    n_users = len(np.unique(users))
    result.attrs = {
        "metric": f"{metric}@{k}",
        "confidence": confidence,
        "n_users": n_users,
    }
    return result


def _fit_and_score(task: tuple[Any, Array, Array], X: Any, scorer: Any) -> _FoldScores:
    model, train, test = task
    fold = Fold(clone(model).fit(_safe_indexing(X, train)), _safe_indexing(X, test))
    evaluation = Evaluation(fold, scorer)
    return _FoldScores(
        np.asarray(test) if fold.table_model is None else fold.user_column.ids,
        evaluation.compute_user_scores(scorer.metric),
        np.diff(evaluation.relevant.indptr),
    )


def _align_paired_scores(
    results: list[_FoldScores], names: list[Any]
) -> tuple[Array, Array]:
    """Return the users that every model scored in one split, and their scores."""
    for name, result in zip(names, results, strict=True):
        if not np.array_equal(result.n_relevant, results[0].n_relevant):
            raise ValueError(
                f"The models {names[0]!r} and {name!r} count different test pairs as "
                "relevant, so their scores are not comparable. Give them the same "
                "columns, min_weight and thresholds, or score their lists against one "
                "test table with skbip.metrics.evaluate_lists."
            )
    scores = np.column_stack([result.scores for result in results])
    is_scored = ~np.isnan(scores).any(axis=1)
    if is_scored.sum() < 2:
        raise ValueError(
            "An interval needs two scored users in every split; got "
            f"{is_scored.sum()}. Use a cv with larger test sets."
        )
    return results[0].user_ids[is_scored], scores[is_scored]


def compute_paired_intervals(
    scores: Sequence[Array], users: Array, confidence: float
) -> tuple[Array, Array]:
    """Return each model's mean, and the half-width for its difference from the first.

    `scores` has one (n_users, n_models) array per split, and `users` an integer for
    each row of their concatenation. With S splits, of n_s users each, user u adds
    e_u = sum over s of (d_us - mean of d_s) / (S n_s) to the error of the mean
    difference. The cluster-robust variance is n / (n - 1) * sum of e_u^2, which for
    one split is the variance of the paired t test.
    """
    differences = [split - split[:, :1] for split in scores]
    residuals = np.vstack([(d - d.mean(axis=0)) / len(d) for d in differences])
    errors = np.array([np.bincount(users, column) for column in residuals.T])
    n_users = len(np.unique(users))
    variances = n_users / (n_users - 1) * np.square(errors / len(scores)).sum(axis=1)
    means = np.mean([split.mean(axis=0) for split in scores], axis=0)
    return means, stdtrit(n_users - 1, (1 + confidence) / 2) * np.sqrt(variances)

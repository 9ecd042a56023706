"""Recommendations through Pipelines, fitted searches and third-party models."""

import inspect
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from skbip._kernels import build_indicator
from skbip._runtime import Array, MatrixLike, split_rows
from skbip._validation import (
    Axis,
    Filter,
    check_column_order,
    check_count,
    check_flag,
    check_matrix,
    check_option,
    convert_like,
    is_frame,
)
from skbip.metrics import EMPTY_INDEX, check_lists
from skbip.recommenders._base import BaseRecommender, check_scores, get_popularity
from skbip.recommenders._diversity import NO_GROUP, encode_item_groups, make_reranking
from skbip.recommenders._events import attach_events, has_events
from skbip.recommenders._lists import Recommendations, mask_sources
from skbip.recommenders._top_k import (
    FALLBACKS,
    Filters,
    Scoring,
    compute_top_lists,
    fill_with_popular,
    get_default_block_size,
)


def recommend(
    estimator: Any,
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
    """Return each user's `k` best items from a Pipeline, a search or any model.

    A model that has its own ``recommend(X, k, ...)`` is asked for its lists, so that a
    re-ranker is judged on what it really serves. Otherwise its `decision_function` is
    ranked.

    Parameters
    ----------
    estimator : fitted estimator
        A model with either method, or a Pipeline or refitted search that ends in one.
        From a `decision_function`, these scores are no evidence and are never listed:
        NaN, minus infinity, a row of equal scores, and zeros that tie at the bottom. A
        model can name its own such score as the attribute `no_evidence`.
    X : sparse matrix, array-like or data frame of shape (n_queries, n_items)
        A row for each user, as the first step expects it.
    k : int, default=10
        The length of the lists.
    exclude_seen : bool, default=True
        Leave out the items in the user's row of `X` itself, including those that an
        earlier step sets to zero.
    candidates, exclude, fallback : default=None
        The filters and the fallback, as in `BaseRecommender.recommend`.
    diversity, item_groups, max_per_group, explain : default=0.0, None, None, False
        Diversification and explanations, as in `BaseRecommender.recommend`.

    Returns
    -------
    lists : Recommendations
        The items and their scores.

    See Also
    --------
    BaseRecommender : Write a model that has all of this built in.
    TableRecommender : The same for a table with ids.

    Examples
    --------
    The user disliked film 2, so it is not recommended although the model never sees it.

    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn.preprocessing import Binarizer
    >>> from skbip import TangentRecommender, recommend
    >>> ratings = [[5, 4, 5, 0], [0, 5, 4, 4], [5, 0, 0, 5]]
    >>> model = make_pipeline(Binarizer(threshold=3), TangentRecommender()).fit(ratings)
    >>> recommend(model, [[5, 4, 1, 0]], k=2).items.tolist()
    [[3, None]]
    """
    check_flag(exclude_seen, "exclude_seen")
    check_flag(explain, "explain")
    check_option(fallback, "fallback", FALLBACKS)
    model = ModelAdapter.from_estimator(estimator)
    if hasattr(model.final, "recommend_from"):
        raise TypeError(
            "A TableRecommender answers in ids, through its own `recommend` and "
            "`recommend_from`. After a search, call those on `best_estimator_`."
        )
    seen = check_matrix(X)
    if is_frame(X) and (model.steps or not isinstance(model.final, BaseRecommender)):
        check_column_order(X, model.get_fitted_items())
    items = Axis.from_columns(X, seen.shape[1], "items")
    if not is_frame(X) and (fitted := model.get_fitted_items()):
        items = fitted if fitted.size == items.size else items
    axes = Axis.from_rows(X, seen.shape[0], "queries"), items
    filters = Filters.read(*axes, seen if exclude_seen else None, candidates, exclude)
    reranking = diversity, item_groups, max_per_group
    lists = model.compute_lists(X, k, filters, *reranking, explain)
    if fallback is None:
        return lists
    return fill_with_popular(
        lists,
        model.get_fallback_scores(),
        filters,
        make_reranking(model.final, items, *reranking),
    )


@dataclass(frozen=True)
class ModelAdapter:
    """The steps and the final model inside Pipelines, searches and frozen wrappers."""

    steps: tuple[Any, ...]
    final: Any

    @classmethod
    def from_estimator(cls, estimator: Any) -> Self:
        if isinstance(estimator, FrozenEstimator):
            return cls.from_estimator(estimator.estimator)
        if hasattr(type(estimator), "recommend"):
            return cls((), estimator)
        if isinstance(estimator, Pipeline):
            parts = [
                cls.from_estimator(step)
                for _, step in estimator.steps
                if step not in (None, "passthrough")
            ]
            *steps, final = (
                step for part in parts for step in (*part.steps, part.final)
            )
            return cls(tuple(steps), final)
        if hasattr(estimator, "refit") and hasattr(estimator, "cv"):
            check_is_fitted(estimator)
            if not hasattr(estimator, "best_estimator_"):
                raise ValueError(
                    "The search has no best_estimator_. Fit it with refit=True."
                )
            return cls.from_estimator(estimator.best_estimator_)
        return cls((), estimator)

    def transform(self, X: MatrixLike) -> MatrixLike:
        """Return `X` as it reaches the final model."""
        result = X
        for step in self.steps:
            # Steps such as Binarizer(copy=False) would write to the caller's data.
            result = step.transform(
                result.copy() if hasattr(result, "copy") else result
            )
        if has_events(getattr(self.final, "interactions_", None)):
            return attach_events(result, X)
        return result

    def get_fitted_items(self) -> Axis | None:
        """Return the final model's item axis, unless a step may have renamed it."""
        items = getattr(self.final, "_items_", None)
        is_renamed = hasattr(self.final, "feature_names_in_") and self.steps
        return None if is_renamed else items

    def get_fallback_scores(self) -> Array:
        """Return the scores by which the fallback ranks the items."""
        if isinstance(self.final, BaseRecommender):
            return self.final._get_fallback_scores()
        return get_popularity(self.final)

    def compute_lists(
        self,
        X: MatrixLike,
        k: int,
        filters: Filters,
        diversity: float = 0.0,
        item_groups: Any = None,
        max_per_group: int | None = None,
        explain: bool = False,
    ) -> Recommendations:
        """Return the model's lists. The first of `exclusions` holds the seen items."""
        check_count(k, "k")
        queries, shape = self.transform(X), (filters.queries.size, filters.items.size)
        if not hasattr(self.final, "recommend"):
            if explain:
                raise TypeError(
                    "explain=True needs a model with its own `recommend`; "
                    f"{type(self.final).__name__} has only scores."
                )
            reranking = make_reranking(
                self.final, filters.items, diversity, item_groups, max_per_group
            )
            return compute_top_lists(
                self._make_scoring(queries, shape), k, filters, reranking
            )
        if self.steps and np.shape(queries)[1] != shape[1]:
            raise ValueError(
                f"X has {shape[1]} items, but {np.shape(queries)[1]} reach the "
                "recommender, so its indices would name the wrong items. Use steps "
                "that keep every column, and filter with `candidates`."
            )
        seen, *excluded = filters.exclusions
        if seen is not None and queries is not X:
            excluded.append(_find_removed_links(seen, queries))
        options = self._format_filters(
            candidates=filters.candidates, exclude=_merge_filters(excluded, shape)
        )
        if item_groups is not None:  # the steps may drop the labels of the items
            codes = encode_item_groups(item_groups, filters.items)
            item_groups = np.ma.MaskedArray(codes, codes == NO_GROUP)
        options |= _drop_defaults(
            exclude_seen=seen is not None,
            diversity=diversity,
            item_groups=item_groups,
            max_per_group=max_per_group,
            explain=explain,
        )
        is_inherited = (
            getattr(self.final.recommend, "__func__", None) is BaseRecommender.recommend
        )
        if is_inherited and queries is X:  # the result needs no validation
            return self.final.recommend(queries, k, **options)
        _check_signature(self.final, options)
        lists = _check_recommendations(
            self.final.recommend(queries, k, **options), k, shape
        )
        return replace(
            lists, query_labels=filters.queries.labels, item_labels=filters.items.labels
        )

    def _format_filters(self, **filters: Any) -> dict[str, Any]:
        """Drop unset filters. Indices become masks if they could be read as labels."""
        options = _drop_defaults(**filters)
        items = getattr(self.final, "_items_", None)
        if items is not None and items.labels is not None:
            for name, value in options.items():
                if name in ("candidates", "exclude") and isinstance(value, np.ndarray):
                    options[name] = np.isin(np.arange(items.size), value)
        return options

    def _check_decision_function(self) -> None:
        if not hasattr(self.final, "decision_function"):
            raise TypeError(
                f"{type(self.final).__name__} has no decision_function to score the "
                "items with."
            )

    def _make_scoring(self, queries: Any, shape: tuple[int, int]) -> Scoring:
        """Return the scoring by the final model's `decision_function`."""
        self._check_decision_function()
        function = partial(_score_external_model, self.final, shape[1])
        queries = queries.tocsr() if sp.issparse(queries) else queries
        no_evidence = getattr(self.final, "no_evidence", -np.inf)
        return Scoring(
            function,
            queries,
            shape,
            get_default_block_size(shape[1]),
            n_jobs=1,
            no_evidence=no_evidence,
        )

    def score_pairs(self, X: sp.csr_array, rows: Array, items: Array) -> Array:
        """Return the scores of single items for rows of `X`, a block at a time."""
        self._check_decision_function()
        source = f"{type(self.final).__name__}.decision_function"
        order, scores = np.argsort(rows, kind="stable"), np.empty(len(rows))
        for block in split_rows(X.shape[0], 8 * get_default_block_size(X.shape[1])):
            start, stop = np.searchsorted(rows, [block.start, block.stop], sorter=order)
            pairs, queries = order[start:stop], X[block]
            result = self.final.decision_function(self.transform(queries))
            result = check_scores(result, queries.shape, source)
            scores[pairs] = result[rows[pairs] - block.start, items[pairs]]
        return scores

    def similar_items(
        self, template: MatrixLike, sets: sp.csr_array, k: int, **filters: Any
    ) -> Recommendations:
        """Return a list for each set of items, from a model that takes `template`."""
        filters = self._format_filters(**filters)
        if hasattr(self.final, "similar_items"):
            return _check_recommendations(
                self.final.similar_items(sets, k, **filters), k, sets.shape
            )
        queries = convert_like(self.transform(template), sets.astype(float))
        return recommend(self.final, queries, k, **filters)


def _drop_defaults(**options: Any) -> dict[str, Any]:
    """Omit the options that have their defaults, which a model need not accept."""
    defaults = {"exclude_seen": True, "diversity": 0, "explain": False}
    return {
        name: value
        for name, value in options.items()
        if (value != defaults[name] if name in defaults else value is not None)
    }


def _find_removed_links(seen: sp.csr_array, queries: Any) -> Filter:
    """Return the links of `seen` that Pipeline steps have set to zero in `queries`."""
    retained = sp.csr_array(queries if sp.issparse(queries) else np.asarray(queries))
    removed = seen.astype(bool) > retained.astype(bool)
    return removed if removed.nnz else None


def _merge_filters(filters: list[Filter], shape: tuple[int, int]) -> Filter:
    """Return the union of `filters`."""
    filters = [cells for cells in filters if cells is not None]
    if len(filters) <= 1:
        return filters[0] if filters else None
    union = sp.csr_array(shape, dtype=bool)
    for cells in filters:
        if isinstance(cells, np.ndarray):
            rows = np.arange(shape[0]).repeat(len(cells))
            cells = build_indicator(rows, np.tile(cells, shape[0]), shape)
        union = union + cells
    return union


def _check_signature(model: Any, options: dict[str, Any]) -> None:
    signature, name = inspect.signature(model.recommend), type(model).__name__
    if "user_items" in signature.parameters:
        raise TypeError(
            f"{name}.recommend takes user ids, but skbip calls recommend(X, k) with "
            "rows of items. Wrap the model in a subclass of skbip.BaseRecommender."
        )
    try:
        signature.bind("X", "k", **options)
    except TypeError as error:
        arguments = ", ".join(["X", "k", *(f"{option}=..." for option in options)])
        raise TypeError(
            f"This request needs {name}.recommend({arguments}), but it {error}."
        ) from None


def _check_recommendations(
    result: Any, k: int, shape: tuple[int, int]
) -> Recommendations:
    """Validate the result of a model's `recommend`. Missing scores become NaN."""
    checked = check_lists(result, k, shape[1], shape[0])
    items = np.full((shape[0], k), shape[1], np.intp)
    scores = np.full((shape[0], k), np.nan)
    used = slice(checked.shape[1])
    items[:, used] = np.where(checked == EMPTY_INDEX, shape[1], checked)
    is_fallback = because = None
    if isinstance(result, Recommendations):
        scores[:, used] = np.asarray(result.scores)[:, used]
        if result.is_fallback is not None:
            is_fallback = np.zeros(items.shape, bool)
            is_fallback[:, used] = result.is_fallback[:, used]
        if result.because is not None:
            sources = np.full(items.shape, -1)
            sources[:, used] = result.because[:, used].filled(-1)
            because = mask_sources(sources, shape[1])
    return Recommendations.from_arrays(
        items, scores, shape[1], is_fallback=is_fallback, because=because
    )


def _score_external_model(model: Any, n_items: int, queries: Any) -> Array:
    source = f"{type(model).__name__}.decision_function"
    scores = check_scores(
        model.decision_function(queries), (np.shape(queries)[0], n_items), source
    )
    if hasattr(model, "no_evidence"):
        return scores
    is_scored = scores > -np.inf
    lowest = scores.min(axis=1, where=is_scored, initial=np.inf, keepdims=True)
    is_lowest = scores == lowest
    n_tied = is_lowest.sum(axis=1, keepdims=True)
    are_equal = n_tied == is_scored.sum(axis=1, keepdims=True)
    scores[is_lowest & (n_tied > 1) & (are_equal | (lowest == 0))] = -np.inf
    return scores

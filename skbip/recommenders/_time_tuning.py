"""Selection of the time strengths, by nDCG on the latest events of the training log."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from skbip._kernels import (
    expand_row_indices,
    filter_entries,
    replace_data,
)
from skbip._regression import sort_canonically
from skbip._runtime import Array
from skbip._validation import Axis
from skbip.metrics import ndcg
from skbip.recommenders._direct_constants import TUNED
from skbip.recommenders._direct_fit import ItemModel, RegressionSettings, fit_item_model
from skbip.recommenders._events import EventMatrix
from skbip.recommenders._graph_scores import make_graph_scoring
from skbip.recommenders._popularity import compute_ages
from skbip.recommenders._time_signals import (
    TimeStrengths,
    compute_recency_ranks,
    compute_trend_ratios,
    scale_graph,
    weight_queries,
)
from skbip.recommenders._top_k import Filters, compute_top_lists

# These bound the cost of tuning: the users that are scored, and the neighbours and the
# history length in the models that are compared.
_N_USERS, _N_NEIGHBORS, _MAX_HISTORY = 2500, 16, 50
_LIST_LENGTH = 10


class Holdout(NamedTuple):
    train: EventMatrix  # all users, without the held-out events
    users: Array  # the rows with held-out events, the most recently active first
    new_items: sp.csr_array  # (len(users), n_items): held-out items, without repeats
    all_items: sp.csr_array
    ages: Array  # (len(users),): the age of the held-out events, as a log fraction


def split_latest_events(X: EventMatrix, n_users: int) -> Holdout:
    """Hold out the latest events of each of the most recently active users."""
    last, first, counts = X.get_events()
    rows = expand_row_indices(X)
    end_times, start_times = np.full(X.shape[0], -np.inf), np.full(X.shape[0], np.inf)
    np.maximum.at(end_times, rows, last)
    np.minimum.at(start_times, rows, first)
    users = sort_canonically(replace_data(X, last))[0]
    users = users[start_times[users] < end_times[users]]
    users = users[np.argsort(-end_times[users], kind="stable")[:n_users]]
    is_held_out = np.isin(rows, users) & (last == end_times[rows])
    is_repeat = is_held_out & (first < last)
    is_train = ~is_held_out | is_repeat
    # The time of the previous event is not stored, so assume that events are regular.
    previous = np.maximum(last - (last - first) / np.maximum(counts - 1, 1), first)
    train = EventMatrix.from_pairs(
        filter_entries(X, is_train),
        np.where(is_repeat, previous, last)[is_train],
        first[is_train],
        np.maximum(counts - is_repeat, 1)[is_train],
    )
    ages = np.zeros(X.shape[0])
    ages[rows[is_held_out]] = compute_ages(last)[is_held_out]
    new_items, all_items = (
        filter_entries(X, m)[users] for m in (~is_train, is_held_out)
    )
    return Holdout(train, users, new_items, all_items, ages[users])


class _Validation:
    """Scores candidate strengths for each held-out user, and caches the models."""

    def __init__(self, holdout: Holdout, settings: RegressionSettings) -> None:
        train, self.holdout = holdout.train, holdout
        is_recent = compute_recency_ranks(train) <= _MAX_HISTORY
        self.recent = train.with_weights(filter_entries(train, is_recent))
        self.history = train.take_rows(holdout.users)
        self.recency_ranks = compute_recency_ranks(self.history)
        self.trend_ratios, self.has_drift = compute_trend_ratios(train)
        n_neighbors = min(settings.n_neighbors, _N_NEIGHBORS)
        self.settings = settings._replace(
            n_neighbors=n_neighbors, verbose=0, n_strongest_edges=1
        )
        self.models: dict[tuple[float, float], ItemModel] = {}
        self.scores: dict[tuple[TimeStrengths, bool], Array] = {}

    def score_users(self, strengths: TimeStrengths, with_repeats: bool) -> Array:
        if (key := (strengths, with_repeats)) not in self.scores:
            self.scores[key] = self._compute_ndcg(*key)
        return self.scores[key]

    def _compute_ndcg(self, strengths: TimeStrengths, with_repeats: bool) -> Array:
        if (key := (strengths.order, strengths.direction)) not in self.models:
            self.models[key] = fit_item_model(
                self.recent, strengths, None, self.settings
            )
            self.settings = self.settings._replace(shrinkage=self.models[key].shrinkage)
        model, history = self.models[key], self.history
        trends = self.trend_ratios**strengths.trend
        graph = scale_graph(model.graph, model.scales, trends, strengths.repeat)
        decay = self.recency_ranks**-strengths.recency
        queries = weight_queries(history, history.data, decay, strengths.repeat > 0)
        scoring = make_graph_scoring(graph, queries, self.settings.n_jobs, 0)
        axes = Axis(history.shape[0], "users"), Axis(history.shape[1], "items")
        filters = Filters(*axes, None, (None if with_repeats else history,))
        lists = compute_top_lists(scoring, _LIST_LENGTH, filters)
        relevant = self.holdout.all_items if with_repeats else self.holdout.new_items
        if not relevant.nnz:
            return np.zeros(history.shape[0])
        return np.nan_to_num(ndcg(lists, relevant, average=False))


def select_time_strengths(
    X: EventMatrix, fixed: Mapping[str, float], settings: RegressionSettings
) -> TimeStrengths:
    """Select each strength that is not `fixed`, one after the other.

    A strength stays 0 unless its best candidate raises the users' nDCG significantly.
    """
    strengths = TimeStrengths(**fixed)
    if len(fixed) == len(strengths):
        return strengths
    holdout = split_latest_events(X, _N_USERS)
    if not len(holdout.users):
        return strengths
    validation = _Validation(holdout, settings)

    def select_value(
        name: str,
        values: Iterable[float],
        min_z_score: float = TUNED.min_z_score,
        user_weights: Array | float = 1.0,
    ) -> TimeStrengths:
        if name in fixed:
            return strengths
        baseline = validation.score_users(strengths, name == "repeat")
        candidates = [strengths._replace(**{name: value}) for value in values]
        scores = [validation.score_users(c, name == "repeat") for c in candidates]
        gains = (np.array(scores) - baseline) * user_weights
        best = np.argmax(gains.sum(axis=1))
        z_score = gains[best].sum() / max(np.linalg.norm(gains[best]), 1e-300)
        return candidates[best] if z_score > min_z_score else strengths

    strengths = select_value("recency", TUNED.recency_values)
    if validation.has_drift:
        # The trend describes the end of the log, so older held-out events count less.
        weights = np.exp2(-holdout.ages / TUNED.trend_validation_half_life)
        strengths = select_value("trend", TUNED.trend_values, user_weights=weights)
    # A large gain from recency shows that the order of events carries information.
    # The usual strengths of such logs are then used unless the data reject them.
    scores = [
        validation.score_users(TimeStrengths(recency=value), False).sum()
        for value in (strengths.recency, 0.0)
    ]
    is_sequential = scores[0] > TUNED.sequential_gain * scores[1]
    min_z_score = TUNED.min_z_score
    if is_sequential:
        strengths = strengths._replace(recency=fixed.get("recency", 1.0))
        min_z_score = -TUNED.min_z_score
    strengths = select_value("order", [TUNED.order], min_z_score)
    if strengths.recency or strengths.trend:  # the times are informative
        min_z_score = min(min_z_score, 0)
    strengths = select_value("direction", [TUNED.direction], min_z_score)
    if is_sequential:
        strengths = select_value("recency", TUNED.sequential_recency_values)
    elif strengths.recency:  # the trend explains a part of the recency's gain
        strengths = select_value("recency", [strengths.recency / 2], 0)
    if holdout.all_items.nnz > holdout.new_items.nnz:
        strengths = select_value("repeat", TUNED.repeat_values)
    return strengths

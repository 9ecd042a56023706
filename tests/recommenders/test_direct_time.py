"""DirectRecommender on an EventMatrix: order, recency, trend and repeats."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import rankdata
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Binarizer

from benchmarks import event_logs
from skbip import DirectRecommender, EventMatrix, metrics, recommend
from skbip._regression import Gram, find_neighbors, solve_regressions
from skbip.recommenders._time_signals import TimeStrengths, compute_positions
from skbip.recommenders._time_tuning import split_latest_events

N_USERS, N_ITEMS, LENGTH = 600, 60, 8
USERS = np.arange(N_USERS).repeat(LENGTH)
STEPS = np.tile(np.arange(LENGTH), N_USERS)
DISABLED = TimeStrengths()._asdict()


def make_chains():
    """Each user moves forward through the items, in steps of 1 to 3."""
    rng = np.random.default_rng(0)
    steps = rng.integers(1, 4, (N_USERS, LENGTH)).cumsum(axis=1)
    return ((rng.integers(N_ITEMS, size=(N_USERS, 1)) + steps) % N_ITEMS).ravel()


CHAINS = EventMatrix.from_events(USERS, make_chains(), STEPS)
BASKETS = EventMatrix.from_events(
    *np.random.default_rng(0).integers(0, [80, 15, 5], (600, 3)).T
)


def get_strengths(model):
    return TimeStrengths(*(getattr(model, f"{name}_") for name in DISABLED))


def to_dense(X, values):
    return sp.csr_array((values, X.indices, X.indptr), X.shape).toarray()


def rank_dense(X, times):
    dense = np.where(X.toarray() > 0, to_dense(X, times), np.nan)
    return np.nan_to_num(rankdata(dense, axis=1, nan_policy="omit"))


def test_ordered_regressions_equal_dense_reference():
    X, times = BASKETS, BASKETS.get_events().first_times
    links, ranks = X.toarray(), rank_dense(X, times)
    offsets = ranks[:, :, None] - ranks[:, None, :]  # (user, target, source)
    terms = links[:, :, None] * links[:, None, :] * (1 + abs(offsets)) ** -0.7
    G, targets = terms.sum(axis=0), (terms * (1 + 0.4 * np.sign(offsets))).sum(axis=0)

    gram = Gram.from_matrix(X.T, positions=compute_positions(X, times))
    neighbors = find_neighbors(gram.weight_by_order(0.7, 0.4), np.arange(15), 15, None)
    assert_allclose(neighbors.toarray(), targets * (1 - np.eye(15)), rtol=1e-5)
    neighbors.data = solve_regressions(
        gram.weight_by_order(0.7), neighbors, 3, None, None
    )
    G += np.diag(3 * gram.compute_ridge_scales(links.sum(axis=0)))
    for item, weights in enumerate(neighbors.toarray()):
        N = np.arange(15) != item
        expected = np.linalg.solve(G[np.ix_(N, N)], targets[item, N])
        assert_allclose(weights[N], expected, atol=1e-5)


def test_recency_and_repeat_scores_equal_dense_reference():
    model = DirectRecommender(**DISABLED | {"recency": 0.8, "repeat": 0.3}).fit(BASKETS)
    events = BASKETS.get_events()
    decay = np.maximum(rank_dense(BASKETS, -events.last_times), 1) ** -0.8
    expected = (BASKETS.toarray() * decay) @ model.weights_.toarray()
    expected += 0.3 * to_dense(BASKETS, events.counts) * decay**0.5
    assert_allclose(model.decision_function(BASKETS), expected, atol=1e-6)
    lists = model.recommend(BASKETS, 1, exclude_seen=False)
    assert_allclose(lists.scores[:, 0], expected.max(axis=1), atol=1e-6)
    item = lists.items[0, 0]
    explanation = model.explain(BASKETS[[0]], item)
    assert explanation.score == pytest.approx(expected[0, item], abs=1e-6)
    assert (
        explanation.sources[0]
        == model.find_top_sources(BASKETS, lists.items)[0, 0]
        == item
    )


def test_fit_sequential_log_predicts_successors():
    model = DirectRecommender().fit(CHAINS)
    assert min(model.order_, model.direction_, model.recency_) > 0
    assert model.trend_ == model.repeat_ == 0
    for times, successors in ([1, 2], {41, 42, 43}), ([2, 1], {11, 12, 13}):
        query = EventMatrix.from_events([0, 0], [10, 40], times, (1, N_ITEMS))
        assert set(model.recommend(query, 2).items[0]) < successors


@pytest.mark.parametrize(
    "times", [np.random.default_rng(0).permutation(STEPS), 0 * STEPS]
)
def test_fit_uninformative_times_equals_fit_without_times(times):
    X = EventMatrix.from_events(USERS, make_chains(), times)
    model, plain = DirectRecommender().fit(X), DirectRecommender().fit(sp.csr_array(X))
    assert get_strengths(model) == TimeStrengths()
    assert_array_equal(model.decision_function(X), plain.decision_function(X))


def test_fit_drifting_log_favours_recent_items():
    rng = np.random.default_rng(0)
    times = rng.random(len(USERS))
    items = (times * 40 + rng.integers(0, 20, len(USERS))).astype(int)
    model = DirectRecommender(direction=0, order=0).fit(
        EventMatrix.from_events(USERS, items, times)
    )
    assert model.trend_ > 0
    assert model.recommend(np.eye(model.n_features_in_)[[25]], 5).items.min() >= 35


def test_fit_repeated_purchases_ranks_own_items_first():
    rng = np.random.default_rng(0)
    favourites = rng.integers(N_ITEMS, size=N_USERS)
    is_favourite = rng.random(len(USERS)) < 0.6
    items = np.where(
        is_favourite, favourites[USERS], rng.integers(N_ITEMS, size=len(USERS))
    )
    X = EventMatrix.from_events(USERS, items, STEPS)
    lists = DirectRecommender().fit(X).recommend(X, 1, exclude_seen=False)
    assert np.mean(lists.items[:, 0] == favourites) > 0.95


def test_split_latest_events_holds_out_last_basket_of_latest_users():
    events = [
        (0, 0, 1),
        (0, 0, 5),
        (0, 0, 9),
        (0, 1, 9),
        (1, 1, 20),
        (2, 0, 1),
        (2, 2, 3),
    ]
    holdout = split_latest_events(EventMatrix.from_events(*np.transpose(events)), 1)
    assert holdout.users.tolist() == [0]  # user 1 has no earlier event
    assert holdout.new_items.toarray().tolist() == [[0, 1, 0]]
    assert holdout.all_items.toarray().tolist() == [[1, 1, 0]]
    assert holdout.train.toarray().tolist() == [[1, 0, 0], [0, 1, 0], [1, 0, 1]]
    assert np.transpose(holdout.train.get_events())[0].tolist() == [5, 1, 2]


def test_fit_permuted_ids_and_rescaled_times_gives_same_scores():
    rng = np.random.default_rng(1)
    users, items = rng.permutation(N_USERS), rng.permutation(N_ITEMS)
    X = EventMatrix.from_events(users[USERS], items[make_chains()], STEPS * 3600 - 7)
    actual = DirectRecommender().fit(X).decision_function(X)[users][:, items]
    assert_allclose(
        actual, DirectRecommender().fit(CHAINS).decision_function(CHAINS), atol=1e-6
    )


def test_search_over_pipeline_keeps_times_aligned():
    def score_folds(pipeline, X, y=None):
        lists = recommend(pipeline, X, 3, exclude_seen=True)
        latest = to_dense(X, X.get_events().last_times).argmax(axis=1)
        return np.mean((lists.items - latest[:, None]) % N_ITEMS <= 3)

    model = DirectRecommender(**DISABLED | {"order": 3, "direction": 0.9})
    grid = {"directrecommender__recency": [0, 3]}
    search = GridSearchCV(
        make_pipeline(Binarizer(), model), grid, scoring=score_folds, cv=2
    )
    without_recency, with_recency = search.fit(CHAINS).cv_results_["mean_test_score"]
    assert with_recency > 0.9 > 0.5 > without_recency


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"recency": 1}, "recency=1.0 needs event times"),
        ({"direction": 2}, "direction"),
        ({"trend": "yes"}, "trend must be a number or 'auto'; got 'yes'"),
    ],
)
def test_fit_invalid_strength_raises_value_error(parameters, message):
    with pytest.raises(ValueError, match=message):
        DirectRecommender(**parameters).fit([[1, 0], [1, 1]])


@pytest.mark.parametrize("seed", range(30))
def test_fit_tiny_random_log_gives_finite_scores(seed):
    rng = np.random.default_rng(seed)
    shape, n_events = tuple(rng.integers(1, 7, 2)), rng.integers(0, 25)
    events = rng.integers(0, [*shape, rng.integers(1, 9)], (n_events, 3)).T
    X = EventMatrix.from_events(*events, shape)
    features = rng.integers(-(seed % 2), 2, (shape[1], 2)) if seed % 3 else None
    fixed = {name: 1 for name in DISABLED if rng.random() < 0.4}
    model = DirectRecommender(item_features=features, **fixed).fit(X)
    assert np.isfinite(model.decision_function(X)).all()
    assert not model.weights_.diagonal().any()
    assert 0 not in model.similar_items(0).items.compressed()


def test_defaults_on_movielens_next_item_beat_directed_cooccurrence():
    log = event_logs.load_movielens()
    train, history, test = event_logs.split_last_events(log)
    X, queries, relevant = (
        event_logs.to_matrix(e, log) for e in (train, history, test)
    )
    lists = DirectRecommender().fit(X).recommend(queries)
    baseline = event_logs.recommend_by_cooccurrence(train, queries, log)
    assert metrics.ndcg(lists, relevant) > 1.1 * metrics.ndcg(baseline, relevant)

"""What all scorers share: sample weights, routing, list options and frozen models."""

import pickle
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV, cross_validate

from skbip import (
    EventMatrix,
    PopularRecommender,
    TableRecommender,
    TangentRecommender,
    metrics,
)
from skbip.datasets import make_bipartite
from skbip.model_selection import (
    make_ranking_scorer,
    make_stability_scorer,
    make_surprising_gain_scorer,
)

SHOP = make_bipartite(300, 60, 3000, bridge_fraction=0.3, random_state=0)
TRAIN, TEST = SHOP.data[:200], SHOP.data[200:]
TABLE = pd.DataFrame(dict(zip(("user", "item"), SHOP.data.nonzero(), strict=True)))
COLUMNS = {"user": "user", "item": "item"}
WEIGHTS = np.random.default_rng(0).integers(4, size=300)


@pytest.mark.parametrize("alias", [True, "user_weight"])
def test_ranking_scorer_routed_sample_weight_gives_weighted_mean(alias):
    model = PopularRecommender()
    visible, hidden = metrics.hide_entries(TEST, 0.2, 0)
    scores = metrics.ndcg(model.fit(TRAIN).recommend(visible), hidden, average=False)
    expected = np.ma.average(np.ma.masked_invalid(scores), weights=WEIGHTS[200:])
    scorer, cv = make_ranking_scorer(), [(np.arange(200), np.arange(200, 300))]
    params = {"sample_weight" if alias is True else alias: WEIGHTS}
    with config_context(enable_metadata_routing=True):
        if alias is not True:
            scorer = pickle.loads(
                pickle.dumps(scorer.set_score_request(sample_weight=alias))
            )
        result = cross_validate(model, SHOP.data, scoring=scorer, cv=cv, params=params)
        search = GridSearchCV(model, {}, scoring={"a": scorer}, refit="a", cv=cv)
        search.fit(SHOP.data, **params)
    assert result["test_score"][0] == search.best_score_ == pytest.approx(expected)
    assert expected != pytest.approx(np.nanmean(scores))


def test_scorers_integer_sample_weight_equals_repeated_users():
    train, test = TABLE[TABLE.index % 4 > 0], TABLE[::4]
    model = TableRecommender(TangentRecommender(), **COLUMNS).fit(train)
    weights = WEIGHTS[test.user]
    scorer = make_ranking_scorer(["recall", "tail_hits", "coverage"], 3)
    parts = [test[weights >= weight] for weight in (1, 2, 3)]
    sizes, results = (
        [p.user.nunique() for p in parts],
        [scorer(model, p) for p in parts],
    )
    expected = {
        "recall": np.average([r["recall"] for r in results], weights=sizes),
        "tail_hits": sum(r["tail_hits"] for r in results),
        "coverage": results[0]["coverage"],
    }
    shuffled = pd.Series(weights, test.index)[::-1]
    assert scorer(model, test, sample_weight=shuffled) == pytest.approx(expected)
    labels = pd.DataFrame(SHOP.labels)
    for scorer in (
        make_surprising_gain_scorer(labels),
        make_stability_scorer(adjusted=False),
    ):
        actual = scorer(model, test, sample_weight=weights > 1)
        assert actual == pytest.approx(scorer(model, parts[1]))
        assert actual != pytest.approx(scorer(model, test))


@pytest.mark.parametrize(
    ("scorer", "weights"),
    [
        (make_ranking_scorer(), -np.ones(100)),
        (make_ranking_scorer(), np.ones(99)),
        (make_stability_scorer(scope="global"), np.ones(100)),
        (make_surprising_gain_scorer(SHOP.labels, queries="items"), np.ones(100)),
    ],
)
def test_scorers_unusable_sample_weight_raises_value_error(scorer, weights):
    with pytest.raises(ValueError, match="sample_weight"):
        scorer(PopularRecommender().fit(TRAIN), TEST, sample_weight=weights)


GROUPS = dict(enumerate(SHOP.column_groups.tolist()))
LIST_OPTIONS = [{"diversity": 0.6}, {"item_groups": GROUPS, "max_per_group": 2}]


@pytest.mark.parametrize("options", LIST_OPTIONS)
def test_scorers_list_options_on_matrix_equal_plain_metrics(options):
    model, baseline = (TangentRecommender(bridging=b).fit(TRAIN) for b in (1, 0))
    visible, hidden = metrics.hide_entries(TEST, 0.2, 0)
    lists = model.recommend(visible, **options)
    actual = make_ranking_scorer(**options)(model, TEST)
    assert actual == metrics.ndcg(lists, hidden) != make_ranking_scorer()(model, TEST)
    labels = metrics.core_labels(visible, SHOP.labels), SHOP.labels
    expected = metrics.surprising_gain(
        *labels, lists, baseline.recommend(visible), relevant=hidden
    )
    assert make_surprising_gain_scorer(SHOP.labels, **options)(model, TEST) == expected


@pytest.mark.parametrize("options", [{"fallback": "popular"}, *LIST_OPTIONS])
def test_ranking_scorer_list_options_score_the_served_lists(options):
    is_test = (TABLE.index % 5 == 0) | (TABLE.user < 30)
    train, test = TABLE[~is_test], TABLE[is_test]
    model = TableRecommender(TangentRecommender(), **COLUMNS).fit(train)
    served = model.recommend(test.user.unique(), unknown="skip", **options)
    expected = metrics.evaluate_lists(served, test, **COLUMNS).ndcg.mean()
    assert make_ranking_scorer(**options)(model, test) == pytest.approx(expected)
    assert make_ranking_scorer()(model, test) != pytest.approx(expected)


class EventRecorder(PopularRecommender):
    """Records whether each matrix that it is fitted on or queried with has times."""

    calls: ClassVar = []

    def fit(self, X, y=None):
        self.calls.append(isinstance(X, EventMatrix))
        return super().fit(X)

    def score_block(self, X):
        self.calls.append(bool(X.get_events().last_times.all()))
        return np.ones(X.shape)


@pytest.mark.parametrize("is_table", [False, True])
def test_scorers_keep_event_times_in_queries_and_refits(is_table):
    table = TABLE.assign(time=TABLE.index + 1)
    if is_table:
        model = TableRecommender(EventRecorder(), **COLUMNS, time="time")
        train, test = table[table.index % 4 > 0], table[::4]
    else:
        model, X = EventRecorder(), EventMatrix.from_events(*table.to_numpy().T)
        train, test = X[:200], X[200:]
    model.fit(train)
    surprise_scorer = make_surprising_gain_scorer(pd.DataFrame(SHOP.labels))
    for scorer in make_ranking_scorer(), make_stability_scorer(), surprise_scorer:
        EventRecorder.calls.clear()
        scorer(model, test)
        assert set(EventRecorder.calls) == {True}


def test_ranking_scorer_table_with_time_and_features_scores_the_served_lists():
    table = TABLE.sample(frac=1, random_state=0).assign(time=range(len(TABLE)))
    train, test = table[:2400].query("item > 2"), table[2400:]
    features = {item: [group] for item, group in GROUPS.items()}
    model = TableRecommender(**COLUMNS, time="time", item_features=features).fit(train)
    served = model.recommend(test.user.unique(), 30, fallback="popular")
    assert (served.item <= 2).any()
    expected = metrics.evaluate_lists(served, test, **COLUMNS).ndcg.mean()
    scorer = make_ranking_scorer(k=30, fallback="popular")
    assert scorer(model, test) == pytest.approx(expected)


def test_scorers_frozen_model_scores_like_plain_model():
    model = TangentRecommender().fit(TRAIN)
    frozen = FrozenEstimator(model)
    assert make_stability_scorer()(frozen, TEST) == make_stability_scorer()(model, TEST)
    assert make_surprising_gain_scorer(SHOP.labels, baseline=frozen)(model, TEST) == 0
    served = TableRecommender(frozen, **COLUMNS).fit(TABLE).recommend(0)
    assert list(served.item) == model.recommend(SHOP.data[[0]]).items[0].tolist()

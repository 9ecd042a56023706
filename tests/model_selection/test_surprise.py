import numpy as np
import pandas as pd
import pytest
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Binarizer

from benchmarks import data
from skbip import PopularRecommender, TableRecommender, TangentRecommender, metrics
from skbip.datasets import make_bipartite
from skbip.model_selection import make_surprising_gain_scorer
from tests.model_selection.models import CustomPopular, NoScores

SHOP = make_bipartite(200, 60, bridge_fraction=0.3, ratings=True, random_state=0)
TRAIN, TEST = SHOP.data[:150], SHOP.data[150:]
BASELINE = TangentRecommender(bridging=0).fit(TRAIN)


@pytest.mark.parametrize("queries", ["users", "items"])
@pytest.mark.parametrize("rule", ["new_label", "cross_group", "both_communities"])
def test_surprise_scorer_plain_walk_scores_zero(queries, rule):
    scorer = make_surprising_gain_scorer(SHOP.labels, queries=queries, rule=rule)
    steps = make_pipeline(Binarizer(threshold=3), TangentRecommender(bridging=0))
    assert scorer(BASELINE, TEST) == scorer(steps.fit(TRAIN), TEST) == 0


def test_surprise_scorer_baseline_is_independent_of_candidate():
    model = TangentRecommender(damping=0.9, bridging=0, popularity_penalty=1).fit(TRAIN)
    users = metrics.core_labels(TEST, SHOP.labels)
    expected = metrics.surprising_gain(
        users, SHOP.labels, model.recommend(TEST), BASELINE.recommend(TEST)
    )
    scorer = make_surprising_gain_scorer(SHOP.labels, count="listed")
    assert scorer(model, TEST) == expected != 0


def test_surprise_scorer_item_queries_are_items_of_scored_users():
    model, items = TangentRecommender().fit(TRAIN), np.unique(TEST[:3].indices)
    lists = (each.similar_items(items[:, None]) for each in (model, BASELINE))
    expected = metrics.surprising_gain(SHOP.labels[items], SHOP.labels, *lists)
    scorer = make_surprising_gain_scorer(SHOP.labels, queries="items")
    assert scorer(model, TEST[:3]) == expected != 0


def test_surprise_scorer_labels_align_by_column_name():
    train, test = (pd.DataFrame(X.toarray()).add_prefix("item") for X in (TRAIN, TEST))
    labels = pd.DataFrame(SHOP.labels, index=train.columns)[::-1]
    for queries in "users", "items":
        by_name = make_surprising_gain_scorer(labels, queries=queries)
        by_position = make_surprising_gain_scorer(SHOP.labels, queries=queries)
        assert by_name(TangentRecommender().fit(train), test) == by_position(
            TangentRecommender().fit(TRAIN), TEST
        )


def test_surprise_scorer_model_without_interactions_needs_frozen_baseline():
    with pytest.raises(TypeError, match="interactions_"):
        make_surprising_gain_scorer(SHOP.labels)(CustomPopular().fit(TRAIN), TEST)
    for queries in "users", "items":
        scorer = make_surprising_gain_scorer(
            SHOP.labels, baseline=FrozenEstimator(BASELINE), queries=queries
        )
        assert scorer(NoScores().fit(TRAIN), TEST) == -1


def test_surprise_scorer_table_labels_align_by_id():
    rows, columns = SHOP.data.nonzero()
    table = pd.DataFrame({"u": rows, "i": [f"film {c}" for c in columns]})
    model = TableRecommender(TangentRecommender(), user="u", item="i").fit(table[::2])
    ids = [f"film {column}" for column in range(60)]
    indexed = pd.DataFrame(SHOP.labels, index=ids)
    sets = {id_: set(np.flatnonzero(row)) for id_, row in indexed.iterrows()}
    history = model.interactions_[np.isin(model.users_, table.u[1::2])]
    walk = TangentRecommender(bridging=0).fit(model.interactions_)
    labels = indexed.loc[model.items_]
    expected = metrics.surprising_gain(
        metrics.core_labels(history, labels),
        labels,
        model.recommender_.recommend(history),
        walk.recommend(history),
    )
    for by_id in indexed, sets, pd.Series(sets):
        assert (
            make_surprising_gain_scorer(by_id, count="listed")(model, table[1::2])
            == expected
            != 0
        )
    with pytest.raises(ValueError, match="given by id"):
        make_surprising_gain_scorer(SHOP.labels)(model, table[1::2])
    with pytest.raises(ValueError, match="have no label"):
        make_surprising_gain_scorer({1: {"drama", "war"}})(model, table[1::2])


def test_surprise_scorer_wrong_label_count_raises_value_error():
    with pytest.raises(ValueError, match="60 items, but labels for 59"):
        make_surprising_gain_scorer(SHOP.labels[1:])(BASELINE, TEST)


@pytest.mark.parametrize("labels", [SHOP.column_groups, ["Drama|War", "Drama"] * 30])
def test_surprise_scorer_single_labels_raise_value_error(labels):
    with pytest.raises(ValueError, match="no item could surprise"):
        make_surprising_gain_scorer(labels)


class MostGenres(PopularRecommender):
    def score_block(self, X):
        return np.tile(data.load_movielens("100k").genres.sum(axis=1), (X.shape[0], 1))


def test_surprise_scorer_constant_lists_score_below_baseline():
    films = data.load_movielens("100k")
    train, test = (films.data >= 4)[::2], (films.data >= 4)[1::2]
    scorer = make_surprising_gain_scorer(films.genres)
    for model in PopularRecommender(), MostGenres():
        assert scorer(model.fit(train), test) < 0
    assert make_surprising_gain_scorer(films.genres, count="listed")(model, test) > 0

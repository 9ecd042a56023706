import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Binarizer

from skbip import PopularRecommender, TableRecommender, TangentRecommender, metrics
from skbip.datasets import make_bipartite
from skbip.model_selection import make_ranking_scorer
from tests.model_selection.models import CustomPopular, NoScores

SHOP = make_bipartite(200, 60, ratings=True, random_state=0)
TRAIN, TEST = SHOP.data[:150], SHOP.data[150:]
TABLE = pd.DataFrame(dict(zip(("user", "item"), SHOP.data.nonzero(), strict=True)))
COLUMNS = {"user": "user", "item": "item"}
COUNTS = [
    "n_scored_users",
    "n_unscored_users",
    "n_cold_users",
    "n_cold_items",
    "n_repeats",
]


def test_ranking_scorer_equals_plain_metrics():
    model = TangentRecommender().fit(TRAIN)
    visible, hidden = metrics.hide_entries(TEST, 0.3, 7)
    lists = model.recommend(visible, 5)
    popular = np.argsort(-(TRAIN > 0).sum(axis=0), kind="stable")
    obvious = [
        [item for item in popular if not row[item]][:5] for row in visible.toarray()
    ]
    expected = {
        **metrics.ranking_report(lists, hidden),
        "graded_ndcg": metrics.ndcg(lists, hidden, graded=True),
        "coverage": metrics.coverage(lists, 60),
        "novelty": metrics.novelty(lists, TRAIN),
        "diversity": metrics.intra_list_diversity(lists, SHOP.labels),
        "serendipity": metrics.serendipity(lists, hidden, obvious),
        "tail_hits": metrics.tail_hits(lists, hidden, TRAIN),
    }
    assert min(expected.values()) > 0
    scorer = make_ranking_scorer(
        expected, 5, holdout=0.3, item_labels=SHOP.labels, random_state=7
    )
    assert pickle.loads(pickle.dumps(scorer))(model, TEST) == expected
    assert make_ranking_scorer()(model, TEST) == model.score(TEST)


@pytest.mark.parametrize("random_state", [0, None, np.random.default_rng(0)])
def test_ranking_scorer_hides_same_links_from_every_model(random_state):
    scorer = make_ranking_scorer("recall", 60, random_state=random_state)
    first, second = CustomPopular().fit(TRAIN), CustomPopular().fit(TRAIN[:10])
    second.no_evidence = -np.inf  # so that items with no user are listed too
    # Lists hold all items but the visible ones, so recall is 1 unless one leaked.
    assert scorer(first, TEST) == scorer(second, TEST) == 1
    visible = sp.vstack(first.queries_)
    assert (visible != sp.vstack(second.queries_)).nnz == 0
    assert visible.nnz == metrics.hide_entries(TEST)[0].nnz < TEST.nnz


def test_ranking_scorer_hidden_weights_do_not_change_lists():
    visible, hidden = metrics.hide_entries(TEST, 0.2, 0)
    model = make_pipeline(Binarizer(threshold=3), TangentRecommender()).fit(TRAIN)
    scorer = make_ranking_scorer(["novelty", "coverage"])
    assert scorer(model, TEST) == scorer(model, visible + 100 * hidden)


@pytest.mark.parametrize(
    "container",
    [
        np.array,
        sp.coo_matrix,
        pd.DataFrame,
        pl.DataFrame,
        lambda X: pd.DataFrame(X).add_prefix("item"),
    ],
)
@pytest.mark.parametrize("model", [CustomPopular(), TangentRecommender()])
def test_ranking_scorer_any_container_gives_same_score(container, model):
    scorer = make_ranking_scorer()
    expected = scorer(model.fit(TRAIN), TEST)
    model.fit(container(TRAIN.toarray()))
    assert scorer(model, container(TEST.toarray())) == expected


def test_ranking_scorer_ratings_zeroed_by_pipeline_are_not_hits():
    model = make_pipeline(Binarizer(threshold=3), CustomPopular()).fit(TRAIN)
    _, hidden = metrics.hide_entries(TEST, 0.2, 0)
    n_liked = (hidden > 3).sum(axis=1)
    scores = make_ranking_scorer(["precision", *COUNTS[:2]], 60)(model, TEST)
    assert scores["precision"] == pytest.approx(n_liked[n_liked > 0].mean() / 60)
    assert scores["n_unscored_users"] == (n_liked == 0).sum() > 0


def test_ranking_scorer_empty_lists_or_folds_score_zero():
    scorer = make_ranking_scorer(["ndcg", "novelty", "coverage", "serendipity"])
    with pytest.warns(UndefinedMetricWarning, match="every list is empty"):
        assert set(scorer(NoScores().fit(TRAIN), TEST).values()) == {0}
    with pytest.warns(UndefinedMetricWarning):
        assert make_ranking_scorer()(CustomPopular().fit(TRAIN), np.eye(60)) == 0


def test_ranking_scorer_fitted_rows_in_pipeline_warn():
    model = make_pipeline(Binarizer(threshold=3), TangentRecommender()).fit(TRAIN)
    with pytest.warns(UserWarning, match="were in the fit"):
        make_ranking_scorer()(model, TRAIN)


@pytest.mark.filterwarnings("ignore:.*scored users were not in the fit")
@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_ranking_scorer_table_cold_starts_are_counted_as_misses(frame):
    def make_table(*rows):
        return frame(dict(zip(("u", "i", "w"), zip(*rows, strict=True), strict=True)))

    train = make_table(("a", 1, 5), ("a", 2, 5), ("b", 2, 5), ("b", 3, 5), ("c", 3, 5))
    test = make_table(
        ("a", 3, 5),  # a hit
        ("a", 8, 5),  # a cold item
        ("a", 9, 1),  # a cold item, but disliked
        ("b", 2, 5),  # a repeat
        ("c", 1, 2),  # disliked
        ("d", 2, 5),  # a cold user
    )
    steps = make_pipeline(Binarizer(threshold=3), TangentRecommender())
    model = TableRecommender(steps, user="u", item="i", weight="w").fit(train)
    scores = make_ranking_scorer(["recall", "tail_hits", "serendipity", *COUNTS])(
        model, test
    )
    assert list(scores.values()) == [(1 / 2 + 0) / 2, 1, 0, 2, 2, 1, 1, 1]
    assert make_ranking_scorer()(model, test) == model.score(test)


def test_ranking_scorer_matrix_cold_starts_are_counted():
    model = TangentRecommender().fit([[1, 1, 0, 0], [1, 0, 0, 0]])
    with pytest.warns(UserWarning, match="cold_users='skip'"):
        scores = make_ranking_scorer(COUNTS)(model, [[0, 0, 1, 1], [1, 0, 0, 0]])
    assert list(scores.values()) == [1, 1, 1, 1, 0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "auc"}, "metric must be one of"),
        ({"metric": []}, "metric must be one of"),
        ({"metric": "diversity"}, "Pass item_labels"),
        ({"fallback": "random"}, "fallback"),
        ({"diversity": 1}, "diversity"),
        ({"max_per_group": 1}, "item_groups"),
        ({"k": 0}, "k == 0"),
        ({"holdout": 1.5}, "holdout"),
    ],
)
def test_ranking_scorer_invalid_options_raise_at_construction(options, message):
    with pytest.raises(ValueError, match=message):
        make_ranking_scorer(**options)


def test_ranking_scorer_cold_users_warn_or_are_skipped():
    is_test = (TABLE.index % 5 == 0) | (TABLE.user < 60)
    model, test = TableRecommender(**COLUMNS).fit(TABLE[~is_test]), TABLE[is_test]
    names = ["ndcg", "novelty"]
    with pytest.warns(UserWarning, match="cold_users"):
        all_users = make_ranking_scorer(names)(model, test)
    warm = make_ranking_scorer(names, cold_users="skip")(model, test)
    is_warm = test.user.isin(model.users_)
    assert warm == pytest.approx(make_ranking_scorer(names)(model, test[is_warm]))
    fraction = test.user[is_warm].nunique() / test.user.nunique()
    assert all_users == pytest.approx(
        {"ndcg": warm["ndcg"] * fraction, "novelty": warm["novelty"]}
    )


def test_ranking_scorer_repeats_count_as_hits():
    train = pd.DataFrame({"user": [0, 1, 1], "item": ["milk", "milk", "tea"]})
    model = TableRecommender(PopularRecommender(), **COLUMNS).fit(train)
    assert make_ranking_scorer("hit_rate", 1, repeats=True)(model, train[:1]) == 1


def test_ranking_scorer_pair_disliked_in_fit_is_not_relevant():
    train = pd.DataFrame(
        {"user": [0, 0, 1, 1], "item": list("abbc"), "stars": [5, 1, 5, 5]}
    )
    test = pd.DataFrame({"user": 0, "item": list("bc"), "stars": 5})
    model = TableRecommender(
        PopularRecommender(), **COLUMNS, weight="stars", min_weight=4
    )
    assert make_ranking_scorer("recall", 1)(model.fit(train), test) == 1

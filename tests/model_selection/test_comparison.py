import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.stats import ttest_rel
from sklearn.base import clone
from sklearn.model_selection import KFold, cross_val_score

from benchmarks.evaluation import simulate_coverage
from skbip import DirectRecommender, PopularRecommender, TableRecommender
from skbip.datasets import make_bipartite
from skbip.metrics import evaluate_lists
from skbip.model_selection import (
    UserHoldoutSplit,
    compare_recommenders,
    make_ranking_scorer,
)

X = make_bipartite(200, 60, ratings=True, random_state=0).data
TABLE = pd.DataFrame({"user": X.tocoo().row, "item": X.indices, "rating": X.data})
COLUMNS = {"user": "user", "item": "item"}
MATRIX_MODELS = {"popular": PopularRecommender(), "direct": DirectRecommender()}
MODELS = {name: TableRecommender(m, **COLUMNS) for name, m in MATRIX_MODELS.items()}


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
def test_compare_recommenders_one_split_equals_paired_t_test(convert):
    cv = UserHoldoutSplit("user", n_splits=1, random_state=0)
    train, test = (TABLE.iloc[rows] for rows in next(cv.split(TABLE)))
    popular, direct = (
        evaluate_lists(clone(model).fit(train).recommend(), test, **COLUMNS).ndcg
        for model in MODELS.values()
    )
    result = compare_recommenders(MODELS, convert(TABLE), cv=cv, confidence=0.9)
    assert list(result) == ["model", "score", "difference", "ci_low", "ci_high"]
    assert list(result.iloc[0]) == ["popular", pytest.approx(popular.mean()), 0, 0, 0]
    interval = ttest_rel(direct, popular).confidence_interval(0.9)
    expected = direct.mean(), (direct - popular).mean(), *interval
    assert tuple(result.iloc[1, 1:]) == pytest.approx(expected)
    assert result.attrs["n_users"] == len(direct)


def test_compare_recommenders_repeated_split_does_not_narrow_interval():
    split = next(UserHoldoutSplit("user", random_state=0).split(TABLE))
    pd.testing.assert_frame_equal(
        compare_recommenders(MODELS, TABLE, cv=[split] * 3, n_jobs=2),
        compare_recommenders(MODELS, TABLE, cv=[split]),
    )


def test_compare_recommenders_unseeded_cv_gives_all_models_the_same_splits():
    models = dict.fromkeys("ab", MODELS["popular"])
    result = compare_recommenders(models, TABLE, cv=UserHoldoutSplit("user"))
    assert not result[["difference", "ci_low", "ci_high"]].to_numpy().any()


def test_compare_recommenders_matrix_score_equals_cross_val_score():
    options = {"metric": "recall", "k": 5, "holdout": 0.4}
    result = compare_recommenders(MATRIX_MODELS, X, cv=KFold(3), **options)
    scoring = make_ranking_scorer(**options)
    for model, actual in zip(MATRIX_MODELS.values(), result.score, strict=True):
        expected = cross_val_score(model, X, scoring=scoring, cv=KFold(3)).mean()
        assert actual == pytest.approx(expected)


@pytest.mark.parametrize("n_splits", [1, 4])
def test_compute_paired_intervals_simulated_coverage_is_nominal(n_splits):
    """Most differences are 0, and a user's differences correlate between splits."""
    rng = np.random.default_rng(0)
    effects = rng.normal(0.05, 0.3, (20_000, 1)) * (rng.random((20_000, 1)) < 0.3)
    differences = effects + rng.normal(0, 0.1, (20_000, n_splits)) * (effects != 0)
    differences[rng.random(differences.shape) < 0.2] = np.nan
    assert simulate_coverage(differences, 150, 1500) == pytest.approx(0.95, abs=0.017)


LIKES = TableRecommender(PopularRecommender(), **COLUMNS, weight="rating", min_weight=4)


@pytest.mark.filterwarnings("ignore:.*scored users were not in the fit")
@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        ({}, {}, "non-empty dict"),
        (MODELS, {"metric": "coverage"}, "metric must be one of"),
        (MODELS, {"confidence": 95}, "confidence"),
        (MODELS, {"cv": [(np.arange(1, 500), [0])]}, "two scored users"),
        (MODELS | {"likes": LIKES}, {}, "'popular' and 'likes' count different"),
    ],
)
def test_compare_recommenders_invalid_input_raises_value_error(
    models, options, message
):
    options = {"cv": UserHoldoutSplit("user", n_splits=1, random_state=0)} | options
    with pytest.raises(ValueError, match=message):
        compare_recommenders(models, TABLE, **options)


def test_compare_recommenders_lazy_table_raises_type_error():
    with pytest.raises(TypeError, match="collect it"):
        compare_recommenders(MODELS, pl.from_pandas(TABLE).lazy(), cv=2)

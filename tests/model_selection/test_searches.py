"""scikit-learn's model selection on real data, with no global configuration."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.stats import uniform
from sklearn.model_selection import (
    GridSearchCV,
    KFold,
    LearningCurveDisplay,
    RandomizedSearchCV,
    ValidationCurveDisplay,
    cross_validate,
    learning_curve,
)
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import Binarizer

from benchmarks import data
from skbip import (
    DirectRecommender,
    LeverageProjector,
    TableRecommender,
    TangentRecommender,
    recommend,
)
from skbip.datasets import make_bipartite
from skbip.model_selection import (
    LeaveLastOut,
    TimeSplit,
    UserHoldoutSplit,
    make_ranking_scorer,
    make_stability_scorer,
    make_surprising_gain_scorer,
)
from tests.model_selection.models import CustomPopular

FOLDS = KFold(2, shuffle=True, random_state=0)


@pytest.fixture(scope="module")
def films():
    return data.load_movielens("100k")


def make_likes_pipeline(recommender):
    return Pipeline([("liked", Binarizer(threshold=3)), ("model", recommender)])


def make_scorers(labels):
    return {
        "ndcg": make_ranking_scorer(),
        "stability": make_stability_scorer(adjusted=False),
        "surprise": make_surprising_gain_scorer(labels),
    }


def test_cross_validate_custom_model_scores_below_walk(films):
    scoring = make_ranking_scorer(["ndcg", "coverage"])
    walk, popular = (
        cross_validate(
            make_likes_pipeline(model), films.data, scoring=scoring, cv=FOLDS
        )
        for model in (TangentRecommender(bridging=0), CustomPopular())
    )
    for name in "test_ndcg", "test_coverage":
        assert (walk[name] > popular[name]).all()


def test_grid_search_multi_metric_pipeline_runs_in_parallel(films):
    model = TangentRecommender(bridging=0, projector=LeverageProjector(50))
    search = GridSearchCV(
        make_likes_pipeline(model),
        {"model__projector__min_leverage": [1e9, 0]},
        scoring=make_scorers(films.genres),
        refit="ndcg",
        cv=FOLDS,
        n_jobs=2,
        error_score="raise",
    ).fit(films.data)
    empty, full = (
        [search.cv_results_[f"mean_test_{name}"][candidate] for name in search.scoring]
        for candidate in range(2)
    )
    assert empty == [0, 0, -1]
    assert np.greater(full, [0.2, 0.3, -0.5]).all()
    assert recommend(search, films.data[:2]).items.count() == 20


def test_randomized_search_projector_selects_lowest_threshold(films):
    all_rows = np.arange(films.data.shape[1])
    search = RandomizedSearchCV(
        LeverageProjector(),
        {"min_leverage": uniform(0, 30)},
        n_iter=3,
        scoring=make_stability_scorer(adjusted=False),
        cv=[(all_rows, all_rows)],
        random_state=0,
        error_score="raise",
    ).fit(films.data.T)
    thresholds = search.cv_results_["param_min_leverage"]
    assert search.best_params_["min_leverage"] == thresholds.min()


def test_learning_curve_stability_increases(films):
    _, _, scores = learning_curve(
        make_likes_pipeline(TangentRecommender(bridging=0)),
        films.data,
        None,
        train_sizes=[0.05, 1.0],
        scoring=make_stability_scorer(adjusted=False),
        cv=FOLDS,
        error_score="raise",
    )
    assert (scores[1] > scores[0] + 0.1).all()


def test_learning_curve_training_scores_warn(films):
    with pytest.warns(UserWarning, match="were in the fit"):
        _, inflated, scores = learning_curve(
            TangentRecommender(bridging=0),
            films.data,
            None,
            train_sizes=[0.05, 1.0],
            scoring=make_ranking_scorer(),
            cv=FOLDS,
        )
    assert (inflated > scores).all()
    assert (scores[1] > scores[0]).all()


@pytest.mark.parametrize(
    ("frame", "cv"),
    [
        (pd.DataFrame, UserHoldoutSplit("user", n_splits=1, random_state=0)),
        (pl.DataFrame, LeaveLastOut("user", "timestamp")),
        (pd.DataFrame, TimeSplit("timestamp")),
    ],
)
@pytest.mark.filterwarnings("ignore:.*scored users were not in the fit")
def test_grid_search_table_selects_model_that_recommends_ids(films, frame, cv):
    model = TableRecommender(
        make_likes_pipeline(TangentRecommender(bridging=0)),
        user="user",
        item="item",
        weight="rating",
    )
    search = GridSearchCV(
        model,
        {"recommender__model__popularity_penalty": [3, 0]},
        scoring={
            **make_scorers(pd.DataFrame(films.genres, index=films.columns)),
            "cold": make_ranking_scorer("n_cold_users"),
        },
        refit="ndcg",
        cv=cv,
        error_score="raise",
    ).fit(frame(films.table))
    assert search.best_index_ == 1
    assert search.cv_results_["mean_test_surprise"][1] == 0
    assert (search.cv_results_["mean_test_cold"][1] > 100) == isinstance(cv, TimeSplit)
    assert list(search.best_estimator_.recommend(943, 2)["user"]) == [943, 943]


def test_surprising_gain_scorer_paper_graph_gives_documented_gain(films):
    X = films.data.copy()
    X.data = np.where(X.data >= 4, 4 ** (X.data - 4), 0)
    scorer = make_surprising_gain_scorer(films.genres, queries="items")
    assert scorer(TangentRecommender().fit(X), X) == pytest.approx(0.24, abs=0.02)


@pytest.mark.filterwarnings("ignore:.*in the fit")
def test_curve_displays_label_axis_with_metric():
    options = {"scoring": make_ranking_scorer(), "cv": 2}
    model, X = DirectRecommender(), make_bipartite(300, 60, 3000, random_state=0).data
    for display in (
        LearningCurveDisplay.from_estimator(
            model, X, None, train_sizes=[0.5, 1], **options
        ),
        ValidationCurveDisplay.from_estimator(
            model, X, None, param_name="n_neighbors", param_range=[2, 20], **options
        ),
    ):
        assert "ndcg" in display.ax_.get_ylabel().lower()
        assert (display.test_scores > 0).all()

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn import config_context
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import VarianceThreshold
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Binarizer

from skbip import LeverageProjector, TangentRecommender, recommend
from skbip.datasets import make_bipartite

RATINGS = make_bipartite(200, 30, 2000, ratings=True, random_state=0).data


class ExternalModel:
    def __init__(self, scores):
        self.scores, self.batches = np.array(scores), []

    def decision_function(self, X):
        self.batches.append(len(X))
        return np.broadcast_to(self.scores, (len(X), len(self.scores)))


def test_recommend_nested_pipeline_excludes_removed_links():
    walk = TangentRecommender(projector=LeverageProjector(solver="analytic"))
    grid = {"projector__statistic": ["leverage", "zscore"]}
    search = GridSearchCV(walk, grid, cv=2)
    model = make_pipeline(Binarizer(threshold=3), "passthrough", make_pipeline(search))
    lists = recommend(model.fit(RATINGS), RATINGS)
    best, liked = search.best_estimator_, RATINGS > 3
    assert lists.items.tolist() == best.recommend(liked, exclude=RATINGS).items.tolist()
    assert lists.items.tolist() != best.recommend(liked).items.tolist()


def test_recommend_in_place_step_leaves_input_unchanged():
    model = make_pipeline(Binarizer(threshold=3, copy=False), TangentRecommender())
    matrix = RATINGS.copy()
    recommend(model.fit(RATINGS.copy()), matrix)
    assert (matrix != RATINGS).nnz == 0


def test_recommend_step_that_drops_columns_raises_value_error():
    padded = np.c_[np.zeros(200), RATINGS.toarray()]
    model = make_pipeline(VarianceThreshold(), TangentRecommender()).fit(padded)
    with pytest.raises(ValueError, match="31 items, but 30"):
        recommend(model, padded)


def test_recommend_search_without_refit_raises():
    search = GridSearchCV(TangentRecommender(), {}, cv=2, refit=False)
    with pytest.raises(NotFittedError):
        recommend(search, RATINGS)
    with pytest.raises(ValueError, match="refit"):
        recommend(search.fit(RATINGS), RATINGS)


def test_recommend_calls_decision_function_in_blocks():
    model = ExternalModel([-2, np.nan, 0, -np.inf, 5])
    with config_context(working_memory=0.001):
        lists = recommend(model, np.tile([0, 0, 0, 0, 1], (50, 1)), 3)
    assert lists.items.tolist() == 50 * [[2, 0, None]]
    assert max(model.batches) < 10
    assert_array_equal(model.scores, [-2, np.nan, 0, -np.inf, 5])


def test_recommend_model_without_item_scores_raises():
    with pytest.raises(ValueError, match=r"shape \(1, 3\); got \(1, 2\)"):
        recommend(ExternalModel([1, 2]), [[1, 0, 0]])
    with pytest.raises(TypeError, match="no decision_function"):
        recommend(Binarizer(), [[1, 0, 0]])


def test_recommend_frozen_model_omits_unreachable_items():
    model = TangentRecommender(bridging=0).fit([[1, 1, 0], [0, 0, 1]])
    lists = recommend(FrozenEstimator(model), [[1, 0, 0]], 2)
    assert lists.items.tolist() == [[1, None]]


def test_recommend_pipeline_with_integer_labels_filters_by_label():
    frame = pd.DataFrame(RATINGS.toarray(), columns=np.arange(30) + 1)
    model = make_pipeline("passthrough", TangentRecommender()).fit(frame)
    lists = recommend(model, frame, 30, candidates=frame.columns[[1, 2]])
    assert set(lists.to_frame().item) == {2, 3}

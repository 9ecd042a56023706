"""scikit-learn's callback API, on the estimators and through meta-estimators."""

from collections import Counter
from itertools import islice

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn import config_context
from sklearn.base import clone
from sklearn.callback import (
    AutoPropagatedCallbackMixin,
    FitCallback,
    ProgressBar,
    ScoringMonitor,
)
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skbip import (
    DirectRecommender,
    LeverageProjector,
    PopularRecommender,
    TableRecommender,
)
from skbip._runtime import map_tasks
from tests.estimators import ESTIMATORS, QUERIES, SAMPLING_PROJECTOR, X, run_query


class Recorder(AutoPropagatedCallbackMixin, FitCallback):
    def __init__(self, max_propagation_depth=None):
        self.max_propagation_depth = max_propagation_depth
        self.begun, self.ended, self.n_teardowns = [], [], 0

    def on_fit_task_begin(self, estimator, context):
        assert context.parent is None or context.parent not in self.ended
        self.begun.append(context)

    def on_fit_task_end(self, estimator, context):
        assert context in self.begun
        self.ended.append(context)

    def teardown(self, estimator, context):
        self.n_teardowns += 1

    def check_tree(self):
        assert Counter(self.begun) == Counter(self.ended) == Counter(set(self.begun))
        assert len({context.root_uuid for context in self.begun}) == 1
        assert self.n_teardowns == 1
        return [(context.estimator_name, context.task_name) for context in self.begun]


class CustomRecommender(PopularRecommender):
    def __init__(self, n_tasks=3, n_consumed=None):
        self.n_tasks, self.n_consumed = n_tasks, n_consumed

    def fit(self, X, y=None):
        super().fit(X)
        results = map_tasks(abs, range(self.n_tasks), description="Counting")
        self.results_ = list(islice(results, self.n_consumed))
        return self


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_fit_with_callback_reports_one_tree_and_keeps_result(estimator):
    recorder = Recorder()
    model = clone(estimator).set_callbacks(recorder).fit(X)
    n_tasks = len(recorder.check_tree())
    assert_array_equal(run_query(model), run_query(clone(estimator).fit(X)))
    assert len(recorder.begun) == n_tasks  # queries and other fits report nothing


@pytest.mark.parametrize(
    ("n_tasks", "n_consumed", "n_steps"),
    [(0, None, 0), (1, None, 1), (7, None, 7), (7, 2, 3), (1234, None, 100)],
)
def test_fit_of_subclass_reports_steps_of_each_pass(n_tasks, n_consumed, n_steps):
    recorder = Recorder()
    model = CustomRecommender(n_tasks, n_consumed).set_callbacks(recorder).fit(X)
    names = Counter(name for _, name in recorder.check_tree())
    assert (names["fit"], names["step"]) == (1, n_steps)
    assert model.results_ == list(range(n_tasks))[:n_consumed]


@pytest.mark.parametrize("depth", [0, 1])
def test_fit_propagates_callbacks_to_nested_estimator(depth):
    table, recorder = pd.DataFrame({"u": [1, 1, 2], "i": [5, 6, 5]}), Recorder(depth)
    model = TableRecommender(CustomRecommender(), user="u", item="i")
    model.set_callbacks(recorder).fit(table)
    assert (("CustomRecommender", "Counting") in recorder.check_tree()) == bool(depth)
    model.recommender_.fit(X)
    recorder.check_tree()  # the nested estimator has not kept the callback


def test_fit_failure_tears_down_callbacks():
    recorder = Recorder()
    with pytest.raises(ValueError, match="Negative"):
        CustomRecommender().set_callbacks(recorder).fit(-X)
    n_tasks = len(recorder.begun)
    CustomRecommender().fit(X)
    assert (recorder.n_teardowns, len(recorder.begun)) == (1, n_tasks)


def test_progress_bar_on_pipeline_shows_passes(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    pipeline = make_pipeline(clone(SAMPLING_PROJECTOR), StandardScaler(with_mean=False))
    pipeline.set_callbacks(ProgressBar()).fit(X)
    lines = capsys.readouterr().out.strip().splitlines()
    assert any("LeverageProjector - Sampling" in line for line in lines)
    assert all("100%" in line for line in lines)


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_progress_bar_on_search_shows_every_fit(n_jobs, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    grid = {"n_neighbors": [5, 10]}
    search = GridSearchCV(DirectRecommender(), grid, cv=2, n_jobs=n_jobs)
    search.set_callbacks(ProgressBar()).fit(X)
    assert capsys.readouterr().out.count("| DirectRecommender - fit") == 2 * 2 + 1


def test_scoring_monitor_scores_routed_validation_data():
    def score(model, X, y):
        return model.score(X)

    with config_context(enable_metadata_routing=True):
        monitor = ScoringMonitor(scoring_val=score)
        model = PopularRecommender().set_callbacks(monitor)
        make_pipeline(model).fit(X, X_val=QUERIES)
    (entry,) = monitor.get_logs().val_scores
    assert entry["score"] == model.score(QUERIES)


def test_fit_with_callback_keeps_routed_allowed():
    allowed = (X.toarray() > 0) | (np.random.default_rng(0).random(X.shape) < 0.5)
    with config_context(enable_metadata_routing=True):
        projector = LeverageProjector().set_fit_request(allowed=True)
        make_pipeline(projector).set_callbacks(Recorder()).fit(X, allowed=allowed)
    expected = LeverageProjector().fit(X, allowed=allowed)
    assert (projector.graph_ != expected.graph_).nnz == 0

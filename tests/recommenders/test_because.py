"""`recommend(explain=True)`."""

import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Binarizer

import skbip
from skbip import DirectRecommender, PopularRecommender, TangentRecommender
from skbip.datasets import make_bipartite

X = make_bipartite(120, 70, 900, ratings=True, random_state=0).data


@pytest.mark.parametrize(
    ("model", "working_memory"),
    [
        (DirectRecommender(), 1024),
        (TangentRecommender(history_penalty=0.5), 1024),
        (TangentRecommender(), 0.03),
    ],
)
def test_recommend_because_is_the_top_source_of_explain(model, working_memory):
    with config_context(working_memory=working_memory):
        model = clone(model).fit(X)
        lists = model.recommend(X[:8], 5, explain=True, diversity=0.5)
    expected = [
        [model.explain(X[[row]], item).sources[0] for item in items]
        for row, items in enumerate(lists.items)
    ]
    assert lists.because.tolist() == expected


def test_recommend_because_on_large_graph_has_nearly_the_top_contribution():
    X = make_bipartite(2500, 2500, 20_000, ratings=True, random_state=0).data
    model = TangentRecommender(bridging=0, random_state=0).fit(X)
    lists = model.recommend(X[:8], 3, explain=True)
    assert model.solver_ == "iterative"
    for row, rank in np.ndindex(8, 3):
        explanation = model.explain(X[[row]], lists.items[row, rank])
        is_source = explanation.sources == lists.because[row, rank]
        assert explanation.contributions[is_source] > 0.9 * explanation.contributions[0]


@pytest.mark.parametrize("model", [TangentRecommender(), PopularRecommender()])
def test_recommend_because_is_masked_without_a_contribution(model):
    lists = (
        clone(model)
        .fit(X)
        .recommend(np.zeros((1, 70)), 3, fallback="popular", explain=True)
    )
    assert lists.items.count() == 3
    assert lists.because.tolist() == [[None] * 3]


@pytest.mark.parametrize("labels", [list("abc"), [10, 20, 30]])
def test_to_frame_shows_because_by_label_through_a_pipeline(labels):
    frame = pd.DataFrame([[1, 1, 0], [1, 1, 0], [0, 0, 1]], columns=labels)
    pipeline = make_pipeline(Binarizer(), TangentRecommender()).fit(frame)
    query = pd.DataFrame([[1, 0, 0]], columns=labels)
    table = skbip.recommend(
        pipeline, query, fallback="popular", explain=True
    ).to_frame()
    assert table.item.tolist() == labels[1:]
    assert table.because[0] == labels[0]
    assert table.because.isna().tolist() == [False, True]

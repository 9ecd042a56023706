"""Lists from forward push and estimated bridging scores, against exact ones."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context

from benchmarks import data
from skbip import TangentRecommender, metrics
from skbip._random_walk import COLUMNS, NodeScorer, compute_bridging
from skbip.datasets import make_bipartite
from tests.random_walk.graphs import assign_weights, build_walk


def fit_exact_and_estimated(X, working_memory=4, **parameters):
    exact = TangentRecommender(tol=0, **parameters).fit(X)
    with config_context(working_memory=working_memory):
        estimated = TangentRecommender(random_state=0, **parameters).fit(X)
    assert estimated.solver_ == "iterative"
    return exact, estimated


def compute_overlap(models, X, **filters):
    expected, actual = (model.recommend(X, **filters).items for model in models)
    assert_array_equal(actual.count(axis=1), expected.count(axis=1))
    is_full = expected.count(axis=1) == 10
    return metrics.top_k_overlap(expected[is_full], actual[is_full]).mean()


@pytest.mark.parametrize("distribution", ["equal", "lognormal", "decayed", "extreme"])
def test_recommend_any_weights_and_filters_overlaps_exact_lists(distribution):
    X = make_bipartite(1400, 2100, 4500, row_skew=0.7, column_skew=1, random_state=0)
    X = assign_weights(X.data, distribution)
    models, users = fit_exact_and_estimated(X), X[::10]
    candidates = np.random.default_rng(0).choice(2100, 50, replace=False)
    top_40 = models[0].recommend(users, 40).items
    for filters in {}, {"candidates": candidates}, {"exclude": top_40}:
        assert compute_overlap(models, users, **filters) >= 0.98


@pytest.mark.parametrize("distribution", ["equal", "lognormal", "decayed"])
def test_rank_queries_with_hubs_matches_score_queries(distribution):
    X = make_bipartite(3000, 5000, 30_000, random_state=0).data
    walk = build_walk(assign_weights(X, distribution), tol=0.005)
    weights = compute_bridging(replace(walk, tol=0.05), COLUMNS, 0)[0]
    scorer = NodeScorer.from_weights(walk, COLUMNS, weights, max_hubs=64)
    queries = walk.links[0][::15].astype(float).multiply(walk.scales[COLUMNS]).tocsr()
    allowed = queries.toarray() == 0
    scores, nodes = np.zeros((200, 10)), np.full((200, 10), 5000)
    scorer.rank_queries(queries, allowed, scores, nodes)
    all_scores = np.pad(scorer.score_queries(queries) * allowed, [(0, 0), (0, 1)])
    expected = np.take_along_axis(all_scores, nodes, axis=1)
    assert 0.05 < np.isin(nodes, scorer.hubs).mean() < 0.95
    assert_allclose(scores, expected, rtol=0.1)
    assert_allclose(expected, -np.sort(-all_scores)[:, :10], rtol=0.1, atol=1e-300)


def test_recommend_long_chain_lists_items_by_distance():
    chain = sp.csr_array(sp.eye_array(2500) + sp.eye_array(2500, k=1))
    lists = TangentRecommender(random_state=0).fit(chain).recommend(chain[[0]])
    assert lists.items.tolist() == [list(range(2, 12))]


def test_recommend_movielens_estimated_bridging_overlaps_exact_lists():
    X = data.load_movielens("100k").data
    models = fit_exact_and_estimated(X, working_memory=3)
    assert models[1].bridging_error_.any()
    assert compute_overlap(models, X) > 0.98


def test_recommend_dblp_few_candidates_overlaps_exact_lists():
    X = sp.csr_array(data.load_dblp().data.T)
    candidates = np.random.default_rng(0).choice(X.shape[1], 50, replace=False)
    models = fit_exact_and_estimated(X, working_memory=100, bridging=0)
    assert compute_overlap(models, X[::60], candidates=candidates) >= 0.98


def test_fit_dblp_decayed_weights_bridging_is_within_reported_error():
    X = assign_weights(sp.csr_array(data.load_dblp().data.T)[:2000], "decayed")
    exact, estimated = fit_exact_and_estimated(X, working_memory=10)
    max_errors = (6 * estimated.bridging_error_ + 0.005) * exact.bridging_
    assert np.all(np.abs(estimated.bridging_ - exact.bridging_) <= max_errors)

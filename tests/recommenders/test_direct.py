"""DirectRecommender without times or item features."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from benchmarks import data, quality
from skbip import DirectRecommender, LeverageRecommender, metrics, recommend
from skbip.datasets import make_bipartite
from skbip.recommenders._direct_graph import build_item_graph

X = make_bipartite(800, 120, 9000, n_groups=4, random_state=0).data


def build_dense_item_graph(W, variances, scales):
    reverse = np.where(W == 0, W.T * variances / variances[:, None], 0)
    strongest = np.where(np.sort(W)[:, [-12]] <= W, np.maximum(W, 0), 0)
    graph = (W + 0.5 * reverse + 0.5 * strongest @ strongest) * scales
    return graph * (1 - np.eye(len(W)))


def test_build_item_graph_equals_dense_reference():
    rng = np.random.default_rng(0)
    W = rng.normal(0.1, 0.1, (60, 60)) * (rng.random((60, 60)) < 0.3) * (1 - np.eye(60))
    variances = rng.uniform(1, 9, 60)
    actual = build_item_graph(sp.csr_array(W.T), variances, 0.5, 12, None).toarray()
    assert_allclose(actual, build_dense_item_graph(W, variances, 1), atol=1e-6)


def test_fit_equals_dense_reference():
    links = X.toarray() * np.random.default_rng(0).choice([1e-4, 0.5, 1, 3], X.shape)
    degrees, popularity = (links > 0).sum(axis=1), (links > 0).sum(axis=0)
    strengths = np.where(links > 0, links.clip(0.01, 1), 0)
    user_weights = np.maximum(degrees, 1) ** -0.35
    user_weights /= np.average(user_weights, weights=np.maximum(degrees, 1))
    G = strengths.T * user_weights @ strengths
    ridges = 40 * (popularity * popularity.sum() / (popularity @ popularity)) ** (1 / 3)
    W = np.zeros((120, 120))
    for j in range(120):
        cosines = G[j] / np.sqrt(G.diagonal()) * (np.arange(120) != j)
        N = np.argsort(-cosines)[:20]
        W[N, j] = np.linalg.solve((G + np.diag(ridges))[np.ix_(N, N)], G[N, j])
    scales = (1 + popularity / np.count_nonzero(degrees) / 0.01) ** -0.7
    graph = build_dense_item_graph(W, G.diagonal() + ridges, scales)

    model = DirectRecommender(n_neighbors=20, shrinkage=40, popularity_penalty=0.7)
    actual = model.fit(links).decision_function(links)
    assert_allclose(actual, np.minimum(links, 1) @ graph, atol=1e-6)


@pytest.mark.parametrize("n_links", [1800, 9000])
def test_fit_permuted_users_and_items_gives_same_scores(n_links):
    links = make_bipartite(800, 120, n_links, n_groups=4, random_state=1).data
    rng = np.random.default_rng(0)
    users, items = rng.permutation(800), rng.permutation(120)
    model = DirectRecommender(n_neighbors=10).fit(links)
    permuted = DirectRecommender(n_neighbors=10).fit(links[users][:, items])
    assert permuted.shrinkage_ == pytest.approx(model.shrinkage_)
    expected = model.decision_function(links)[:, items]
    assert_allclose(permuted.decision_function(links[:, items]), expected, atol=1e-7)


def test_fit_counts_in_any_unit_give_same_lists():
    plays = X.copy()
    plays.data = np.ceil(np.random.default_rng(0).lognormal(3, 2, X.nnz))
    expected = DirectRecommender().fit(X).recommend(X).items
    for weights in plays, X * 0.01:
        actual = DirectRecommender().fit(weights).recommend(weights).items
        assert_array_equal(actual, expected)


def test_auto_shrinkage_is_larger_for_noise():
    noise = make_bipartite(800, 120, 9000, n_groups=1, random_state=0).data
    duplicated = noise[:, np.arange(120) // 2 * 2]
    ridges = [DirectRecommender().fit(each).shrinkage_ for each in (duplicated, noise)]
    assert 8 * ridges[0] < ridges[1]


def test_auto_penalty_grows_with_shrinkage():
    small, large = (DirectRecommender(shrinkage=s).fit(X) for s in (1e-3, 1e7))
    assert small.popularity_penalty_ == pytest.approx(0, abs=1e-3)
    assert large.popularity_penalty_ == pytest.approx(0.55, abs=1e-3)


@pytest.mark.parametrize("model", [DirectRecommender(), LeverageRecommender()])
def test_find_top_sources_equals_first_source_of_explain(model):
    items = model.fit(X).recommend(X[:6], 120).items
    sources = model.find_top_sources(X[:6], items)
    assert (sources[items.mask] == -1).all()
    for user, rank in np.ndindex(6, 3):
        assert (
            sources[user, rank]
            == model.explain(X[[user]], items[user, rank]).sources[0]
        )
    with pytest.raises(ValueError, match=r"items must lie in \[0, 120\)"):
        model.find_top_sources(X[:1], [[121]])


def test_defaults_on_movielens_match_ease_with_more_tail_hits():
    train, test = metrics.hide_entries(
        (data.load_movielens("100k").data >= 4) * 1.0, 0.2, 7
    )
    direct = DirectRecommender().fit(train).recommend(train)
    rivals = [recommend(quality.fit_ease(train, l2), train) for l2 in (120, 250, 500)]
    ease = max(rivals, key=lambda lists: metrics.ndcg(lists, test))
    assert metrics.ndcg(direct, test) > 0.97 * metrics.ndcg(ease, test)
    direct_hits, ease_hits = (metrics.tail_hits(x, test, train) for x in (direct, ease))
    assert direct_hits > 2 * ease_hits

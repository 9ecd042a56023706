import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context

from benchmarks import data, onuma
from skbip import LeverageProjector, LeverageRecommender, TangentRecommender, metrics
from skbip.datasets import make_bipartite
from skbip.projection import CorrelationProjector
from tests import naive

X = make_bipartite(80, 30, 400, ratings=True, random_state=0).data.toarray()
PROJECTOR = LeverageProjector(5, solver="analytic")


@pytest.mark.parametrize("working_memory", [1024, 0.005])
@pytest.mark.parametrize("damping", [0.5, 0.99])
@pytest.mark.parametrize("X", [X, X.T, np.where(X > 3, 1e6, X > 0)])
def test_decision_function_both_solvers_match_naive_reference(
    X, damping, working_memory
):
    with config_context(working_memory=working_memory):
        model = TangentRecommender(damping=damping).fit(X)
    assert model.solver_ == ("dense" if working_memory > 1 else "iterative")
    expected = naive.compute_user_item_scores(X, damping)
    assert_allclose(model.decision_function(X), expected, rtol=1e-4)


def test_decision_function_with_exponents_matches_naive_reference():
    model = TangentRecommender(bridging=0.5, popularity_penalty=0.4).fit(X)
    expected = (
        naive.compute_user_item_scores(X, exponent=0.5) / (X > 0).sum(axis=0) ** 0.4
    )
    assert_allclose(model.decision_function(X), expected)
    explanation = model.explain(X[0], 7)
    assert_allclose(
        explanation.relevance, naive.compute_user_item_scores(X, exponent=0)[0, 7]
    )
    assert_allclose(
        explanation.score,
        explanation.relevance * explanation.bridging**0.5 / explanation.popularity**0.4,
    )


def test_predict_item_with_one_link_requires_bridging_zero():
    chain = [[1, 1, 0, 0], [0, 1, 1, 0]]
    model = TangentRecommender().fit(chain)
    assert (model.bridging_ > 0).tolist() == [False, True, False, False]
    assert model.predict(chain).tolist() == [4, 4]
    assert model.set_params(bridging=0).fit(chain).predict(chain).tolist() == [2, 0]


def test_fit_permuted_rows_and_columns_permutes_scores():
    rng = np.random.default_rng(0)
    users, items = rng.permutation(80), rng.permutation(30)
    expected = TangentRecommender().fit(X).decision_function(X)[:, items]
    model = TangentRecommender().fit(X[users][:, items])
    assert_allclose(model.decision_function(X[:, items]), expected)


def test_bridging_attribute_with_bridging_zero_equals_eager_estimate():
    X = make_bipartite(1500, 1500, 15_000, random_state=0).data
    with config_context(working_memory=4):
        lazy, eager = (
            TangentRecommender(bridging=b, random_state=0).fit(X) for b in (0, 1)
        )
    assert eager.bridging_error_.any()
    assert_array_equal(lazy.bridging_, eager.bridging_)


def test_recommend_tied_items_are_in_index_order():
    duplicated = np.repeat(X, 3, axis=1)
    best = TangentRecommender().fit(duplicated).recommend(duplicated, 3).items
    assert_array_equal(best % 3, np.tile([0, 1, 2], (len(X), 1)))


@pytest.mark.parametrize("projector", [None, PROJECTOR])
@pytest.mark.parametrize("query", [[3], [3, 8, 21]])
def test_similar_users_set_matches_equation_5(query, projector):
    expected = naive.compute_tangent(naive.build_adjacency(X), query)[:80]
    expected[query] = 0
    lists = TangentRecommender(projector=projector).fit(X).similar_users(query)
    assert_allclose(lists.scores[0], np.sort(expected)[::-1][:10])
    assert_allclose(lists.scores[0], expected[lists.items[0]])


def test_similar_items_set_larger_than_block_matches_equation_5():
    query = np.arange(0, 30, 2)
    expected = naive.compute_tangent(naive.build_adjacency(X), 80 + query)[80:]
    with config_context(working_memory=0.01):
        lists = TangentRecommender().fit(X).similar_items(query)
    assert_allclose(lists.scores[0], np.sort(expected[1::2])[::-1][:10])


def test_similar_users_exclude_neighbors_omits_co_authors():
    model = TangentRecommender().fit(X)
    all_users = model.similar_users(3, 80).items.compressed()
    expected = [user for user in all_users if not X[user] @ X[3]]
    actual = model.similar_users(3, 80, exclude_neighbors=True).items.compressed()
    assert 0 < len(expected) < len(all_users)
    assert actual.tolist() == expected
    transposed = model.fit(X.T).similar_items(3, 80, exclude_neighbors=True)
    assert transposed.items.compressed().tolist() == expected


@pytest.mark.parametrize("merge", ["max", "mean"])
@pytest.mark.parametrize("projector", [PROJECTOR, CorrelationProjector(5)])
def test_decision_function_with_projector_matches_naive_reference(projector, merge):
    model = TangentRecommender(
        projector=projector, popularity_penalty=0.3, history_penalty=0.2, merge=merge
    ).fit(X)
    G = model.projector_.graph_.toarray()
    K, n_users = getattr(np, merge)([G, G.T], axis=0), (X > 0).sum(axis=0)
    relevance = (X / n_users**0.2) @ naive.compute_relevance(K)
    assert G.shape == (30, 30)
    assert_allclose(
        model.decision_function(X), relevance * naive.compute_bridging(K) / n_users**0.3
    )
    assert not hasattr(projector, "graph_")


def test_decision_function_leverage_recommender_sums_graph_rows():
    model = LeverageRecommender(PROJECTOR).fit(X)
    assert_allclose(model.decision_function(X), X @ model.projector_.graph_)


@pytest.mark.parametrize("make", [TangentRecommender, LeverageRecommender])
def test_fit_passes_seed_only_to_unseeded_projector(make):
    for seed, expected in (None, 7), (1, 1):
        projector = LeverageProjector(solver="analytic", random_state=seed)
        model = make(projector=projector, random_state=7).fit(X)
        assert model.projector_.random_state == expected


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"damping": 1}, "damping"),
        ({"damping": 0}, "damping"),
        ({"bridging": -1}, "bridging"),
        ({"bridging": 500}, "overflow"),
        ({"popularity_penalty": np.nan}, "popularity_penalty"),
        ({"merge": "sum"}, "merge"),
        ({"tol": -1}, "tol"),
        ({"projector": LeverageProjector(mode="distance")}, "similarity"),
        ({"projector": LeverageProjector(alternative="two-sided")}, "negative edges"),
    ],
)
def test_fit_invalid_parameter_raises_value_error(settings, message):
    with pytest.raises(ValueError, match=message):
        TangentRecommender(**settings).fit(X)


def make_genre_fans(*groups, n_films):
    """Four users for each group, who like all of its films."""
    return np.repeat(
        [np.isin(np.arange(n_films), films) for films in groups], 4, axis=0
    )


def test_predict_genre_graph_matches_figure_6():
    """Three genres of five films. Film 15 joins two of them, and film 16 all three."""
    graph = make_genre_fans(range(5), range(5, 10), range(10, 15), n_films=17).astype(
        float
    )
    graph[[2, 3, 6, 7], 15] = graph[[5, 6, 8, 9], 16] = graph[3, 16] = 1
    graph[0, 4] = graph[4, 9] = 0

    def predict_for(user, **settings):
        return TangentRecommender(**settings).fit(graph).predict(graph)[user]

    assert (predict_for(0, bridging=0), predict_for(4, bridging=0)) == (4, 9)
    assert (predict_for(0), predict_for(4)) == (15, 16)
    graph[0, 14] = 1  # one outlier
    assert predict_for(0) == 15


@pytest.mark.parametrize(("fan", "n_shared"), [("Slapstick", 8), ("Horror", 10)])
def test_recommend_movielens_fans_match_figure_8(fan, n_shared):
    liked, by_relevance, by_tangent = onuma.FANS[fan]
    assert onuma.build_rating_graph().nnz == 55_375
    relevant, surprising = (
        onuma.rank_for_fan(liked, 0),
        onuma.rank_for_fan(liked, 1)[:10],
    )
    assert relevant[:10] == by_relevance
    assert surprising[:2] == by_tangent[:2]
    assert len(set(surprising) & set(by_tangent)) == n_shared
    if fan == "Slapstick":  # Star Wars, Toy Story and Men in Black
        assert [relevant.index(film) + 1 for film in (50, 1, 257)] == [32, 42, 53]


def test_recommend_with_projector_keeps_ndcg_and_adds_tail_hits():
    liked = (data.load_movielens("1m").data >= 4).astype(float)
    train, test = metrics.hide_entries(liked, 0.2, 0)
    plain, projected = (
        TangentRecommender(bridging=0, projector=projector).fit(train).recommend(train)
        for projector in (None, LeverageProjector(100))
    )
    assert metrics.ndcg(projected, test) >= metrics.ndcg(plain, test)
    tail = [metrics.tail_hits(lists, test, train) for lists in (plain, projected)]
    assert tail[1] >= 5 * tail[0] > 0

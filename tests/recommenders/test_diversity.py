"""`diversity`, `item_groups` and `max_per_group`."""

import gc
import pickle
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Binarizer, normalize

import skbip
from benchmarks import data
from skbip import DirectRecommender, PopularRecommender, TangentRecommender, metrics
from skbip.datasets import make_bipartite
from skbip.recommenders import _item_embedding
from skbip.recommenders._item_embedding import embed_items, get_item_vectors

X = make_bipartite(300, 120, 4000, n_groups=4, random_state=0).data
USERS = X[:25]
NAMES = [f"item {index}" for index in range(120)]
FRAME = pd.DataFrame(X.toarray(), columns=NAMES)
MODELS = [DirectRecommender(), TangentRecommender(), PopularRecommender()]


@pytest.fixture(scope="module", params=MODELS, ids=lambda model: type(model).__name__)
def model(request):
    return clone(request.param).fit(X)


class ScoresOnly(BaseEstimator):
    def __init__(self, model):
        self.decision_function = model.decision_function


def rerank_naively(items, scores, cosines, diversity, k):
    """The formula of the manual, on the top 50 of one query."""
    pairs = [cosines[a, b] for i, a in enumerate(items[:10]) for b in items[i + 1 :]]
    penalties = np.nan_to_num(
        (cosines - np.nanmean(pairs)) / max(np.nanstd(pairs), 0.05)
    )
    relevance = dict(zip(items, scores / scores.std(), strict=True))
    weight, selected = 0.17 * diversity / (1 - diversity), []
    for _ in range(k):
        objective = {
            item: value - weight * penalties[selected, item].sum()
            for item, value in relevance.items()
            if item not in selected
        }
        selected.append(max(objective, key=objective.get))
    return selected


def apply_caps_naively(ranking, groups, max_per_group, k):
    counts, selected = Counter(), []
    for item in ranking:
        if item is not None and (
            groups[item] is None or counts[groups[item]] < max_per_group
        ):
            counts[groups[item]] += 1
            selected.append(item)
    return (selected + [None] * k)[:k]


def assert_matches_naive_reranking(model, vectors, diversity):
    vectors = np.where(vectors.any(axis=1, keepdims=True), normalize(vectors), np.nan)
    top, actual = (
        model.recommend(USERS, 50),
        model.recommend(USERS, diversity=diversity),
    )
    expected = [
        rerank_naively(
            items.compressed(), scores.compressed(), vectors @ vectors.T, diversity, 10
        )
        for items, scores in zip(top.items, top.scores, strict=True)
    ]
    assert actual.items.tolist() == expected != top.items[:, :10].tolist()
    scores = np.take_along_axis(model.decision_function(USERS), actual.items.data, 1)
    assert_allclose(actual.scores, scores)


def embed_naively(X):
    X = X.toarray() > 0
    rows, columns = X.sum(axis=1), X.sum(axis=0)
    residuals = X - np.outer(rows, columns) / X.sum()
    rows, columns = rows.clip(1), columns + 2 * columns[columns > 0].mean()
    _, values, vectors = np.linalg.svd(residuals / np.sqrt(np.outer(rows, columns)))
    rank = min(32, len(values))
    return (vectors[:rank].T * values[:rank]).round(12)


@pytest.mark.parametrize("diversity", [0.3, 0.9])
def test_recommend_diversity_by_interactions_matches_naive_reference(model, diversity):
    assert_matches_naive_reranking(model, embed_naively(X), diversity)


@pytest.mark.parametrize(("min_value", "power"), [(0, 0.5), (-1, 1)])
def test_recommend_diversity_with_features_matches_naive_reference(min_value, power):
    features = np.random.default_rng(0).normal(size=(120, 6)).clip(min_value)
    features[::7] = 0
    model = TangentRecommender().fit(X)
    model.item_features_ = sp.csr_array(features)
    assert_matches_naive_reranking(model, features**power, 0.6)


@pytest.mark.parametrize(
    "matrix",
    [
        X,
        X[:5],
        np.ones((4, 3)),
        np.eye(2),
        np.ones((3, 1)),
        np.zeros((2, 3)),
        np.kron(np.eye(4), np.ones((3, 3))),
    ],
)
def test_embed_items_permuted_matrix_gives_cosines_of_dense_svd(matrix):
    matrix, rng = sp.csr_array(matrix), np.random.default_rng(0)
    rows, columns = map(rng.permutation, matrix.shape)
    vectors = embed_items(matrix[rows][:, columns].astype(bool)).toarray()
    expected = (
        normalize(embed_naively(matrix))[columns] if matrix.nnz else matrix.T.toarray()
    )
    assert_allclose(vectors @ vectors.T, expected @ expected.T, atol=1e-5)


def test_get_item_vectors_is_cached_outside_the_model_until_refit():
    model = PopularRecommender().fit(X)
    state, vectors = pickle.dumps(model), get_item_vectors(model)
    assert get_item_vectors(model) is vectors
    assert pickle.dumps(model) == state
    assert get_item_vectors(model.fit(X[:, :50])).shape[0] == 50
    gc.collect()
    assert all(v is not vectors for v in _item_embedding._cached_vectors.values())


@pytest.mark.parametrize("max_per_group", [1, 3])
def test_recommend_caps_match_filtering_the_full_ranking(model, max_per_group):
    # The most popular 100 items form one group, so the top 50 cannot fill a list.
    ranks = np.argsort(np.argsort(-model.popularity_))
    groups = [None if r > 117 else "main" if r < 100 else str(r % 4) for r in ranks]
    caps = {"item_groups": groups, "max_per_group": max_per_group}
    users = sp.vstack([USERS, sp.csr_array((1, 120))], format="csr")
    for fallback in None, "popular":
        rankings = model.recommend(users, 120, fallback=fallback).items.tolist()
        expected = [apply_caps_naively(r, groups, max_per_group, 10) for r in rankings]
        options = caps | {"fallback": fallback}
        assert model.recommend(users, **options).items.tolist() == expected
        diversified = model.recommend(users, diversity=0.8, **options).items.tolist()
        for actual, plain in zip(diversified, expected, strict=True):
            assert actual == apply_caps_naively(actual, groups, max_per_group, 10)
            assert len(set(actual)) == len(set(plain))


def test_similar_items_applies_caps_and_diversity(model):
    sets, groups = [[0], [3, 4]], np.arange(120) % 3
    rankings = model.similar_items(sets, 120).items.tolist()
    actual = model.similar_items(sets, item_groups=groups, max_per_group=2)
    assert actual.items.tolist() == [
        apply_caps_naively(r, groups, 2, 10) for r in rankings
    ]
    vectors = get_item_vectors(model)
    plain, diversified = (
        metrics.intra_list_diversity(model.similar_items(sets, diversity=d), vectors)
        for d in (0, 0.8)
    )
    assert diversified > plain


def test_recommend_diversity_is_independent_of_batch_and_threads(model):
    options = {"diversity": 0.5, "item_groups": np.arange(120) % 4, "max_per_group": 2}
    expected = model.recommend(USERS, **options).items.tolist()
    assert [model.recommend(USERS[[3]], **options).items.tolist()[0]] == [expected[3]]
    model = pickle.loads(pickle.dumps(model))
    model.n_jobs = 2
    with config_context(working_memory=0.01):
        assert model.recommend(USERS, **options).items.tolist() == expected


def test_recommend_diversity_respects_filters_and_large_k(model):
    lists = model.recommend(USERS, 200, diversity=0.9, candidates=range(7, 60))
    expected = model.recommend(USERS, 200, candidates=range(7, 60))
    assert_array_equal(np.sort(lists.items.filled()), np.sort(expected.items.filled()))


def test_recommend_item_groups_in_any_form_give_the_same_lists():
    model, users = PopularRecommender().fit(FRAME), FRAME[:5]
    codes = np.ma.masked_equal(np.arange(120) % 4, 0)
    series = pd.Series(codes.astype(float).filled(np.nan), NAMES)
    expected = [
        apply_caps_naively(ranking, codes.tolist(), 1, 10)
        for ranking in model.recommend(users, 120).items.tolist()
    ]
    pipeline = make_pipeline(Binarizer(), PopularRecommender()).fit(FRAME)
    for groups in (
        codes,
        series.to_numpy(),
        series[::-1],
        series.astype("string").astype("category"),
        series.astype("Int64"),
        series.dropna().to_dict() | {"not fitted": 1.0},
    ):
        for estimator in model, pipeline, ScoresOnly(model):
            lists = skbip.recommend(
                estimator, users, item_groups=groups, max_per_group=1
            )
            assert lists.items.tolist() == expected


def test_recommend_function_diversifies_pipelines_and_external_models():
    model = TangentRecommender().fit(X)
    expected = model.recommend(USERS, diversity=0.7).items.tolist()
    external = ScoresOnly(model)
    with pytest.raises(TypeError, match="interactions_"):
        skbip.recommend(external, USERS, diversity=0.7)
    external.interactions_ = X
    for estimator in external, make_pipeline(Binarizer(), clone(model)).fit(X):
        lists = skbip.recommend(estimator, USERS, diversity=0.7, fallback="popular")
        assert lists.items.tolist() == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"diversity": 1.0}, "diversity"),
        ({"diversity": -0.1}, "diversity"),
        ({"diversity": np.nan}, "diversity"),
        ({"item_groups": None}, "item_groups=None"),
        ({"max_per_group": None}, "max_per_group=None"),
        ({"max_per_group": 0}, "max_per_group"),
        ({"item_groups": [0, 1]}, "120"),
        ({"item_groups": {0: "a"}}, "fitted type"),
        ({"item_groups": {"unknown": "a"}}, "unknown"),
        ({"item_groups": {"item 1": ["a", "b"]}}, "one value"),
        ({"item_groups": pd.Series([["a"]], ["item 1"])}, "one (value|hashable)"),
        ({"item_groups": pd.Series(range(120))}, "labels"),
        ({"item_groups": pd.Series([0, 1], ["item 1"] * 2)}, "repeats"),
    ],
)
def test_recommend_invalid_diversity_arguments_raise_value_error(options, message):
    options = {"item_groups": np.zeros(120, int), "max_per_group": 1} | options
    with pytest.raises(ValueError, match=message):
        PopularRecommender().fit(FRAME).recommend(FRAME[:1], **options)


def test_recommend_movielens_diversity_raises_genre_diversity():
    films = data.load_movielens("1m")
    train, test = metrics.hide_entries((films.data >= 4).astype(float), 0.2, 0)
    model = DirectRecommender().fit(train)
    plain, diversified = (model.recommend(train, diversity=d) for d in (0, 0.5))
    assert metrics.ndcg(diversified, test) >= 0.96 * metrics.ndcg(plain, test)
    before, after = (
        metrics.intra_list_diversity(x, films.genres) for x in (plain, diversified)
    )
    assert after >= 1.12 * before

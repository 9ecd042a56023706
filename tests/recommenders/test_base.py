"""Models from outside the library, and how filters and queries are read."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Binarizer

import skbip
from skbip import DirectRecommender, LeverageProjector, TangentRecommender
from skbip.datasets import make_bipartite
from skbip.model_selection import make_ranking_scorer

X = make_bipartite(300, 40, 2400, ratings=True, random_state=0).data
FRAME = pd.DataFrame(X.toarray(), columns=[f"item {j}" for j in range(40)])


class Reversed(DirectRecommender):
    """A re-ranker, whose lists are not those of its scores."""

    def recommend(self, X, k=10, **options):
        lists = super().recommend(X, k, **options)
        return skbip.Recommendations(lists.items[:, ::-1], lists.scores)


class Wrapper(BaseEstimator):
    def fit(self, X, y=None):
        self.model_ = TangentRecommender(bridging=0).fit(X)
        return self

    def decision_function(self, X):
        return self.model_.decision_function(X)


class Negative(skbip.BaseRecommender):
    no_evidence = -np.inf

    def fit(self, X, y=None):
        self.store_interactions(X)
        return self

    def score_block(self, X):
        return np.tile(-np.arange(1.0, X.shape[1] + 1), (X.shape[0], 1))


def test_overridden_recommend_is_used_by_scorers_and_tables():
    plain, model = DirectRecommender().fit(X[:200]), Reversed().fit(X[:200])
    expected = plain.recommend(X[200:], 3).items[:, ::-1]
    assert skbip.recommend(model, X[200:], 3).items.tolist() == expected.tolist()
    scorer = make_ranking_scorer(["mrr", "recall"], k=3)
    before, after = scorer(plain, X[200:]), scorer(model, X[200:])
    assert after["recall"] == before["recall"]
    assert after["mrr"] < before["mrr"]

    table = pd.DataFrame(dict(zip("ui", X.nonzero(), strict=True)))
    forward, backward = (
        list(skbip.TableRecommender(m, user="u", item="i").fit(table).recommend(0, 3).i)
        for m in (DirectRecommender(), Reversed())
    )
    assert backward == forward[::-1]


def test_recommend_external_model_omits_tied_zero_scores():
    components = np.kron(np.eye(2), [[1, 1, 0], [0, 1, 1]])
    lists = skbip.recommend(Wrapper().fit(components), [components[0], [0] * 6], 3)
    assert lists.items.tolist() == [[2, None, None], [None] * 3]


def test_recommend_with_no_evidence_lists_negative_scores():
    lists = Negative().fit(X).recommend(np.eye(40)[:1], 3, exclude=[2])
    assert lists.items.tolist() == [[1, 3, 4]]


def test_candidates_boolean_series_is_aligned_by_label():
    model, mask = (
        DirectRecommender().fit(FRAME),
        pd.Series(np.arange(40) < 9, FRAME.columns),
    )
    actual = model.recommend(FRAME, candidates=mask.iloc[::-1]).items
    assert actual.tolist() == model.recommend(FRAME, candidates=range(9)).items.tolist()


def test_exclude_integer_mask_raises_value_error():
    with pytest.raises(ValueError, match=r"could be a mask.*or name the items"):
        DirectRecommender().fit(X).recommend(X, exclude=np.arange(40) % 2)


def test_similar_items_accepts_generator_of_sets():
    model = TangentRecommender().fit(X)
    actual = model.similar_items([i] for i in range(3)).items
    assert actual.tolist() == model.similar_items([[0], [1], [2]]).items.tolist()


def test_fallback_respects_filters_and_marks_entries():
    links = [[1, 1, 0, 0, 0], [0, 0, 1, 1, 1], [0, 0, 1, 1, 0], [0, 0, 1, 0, 0]]
    model = TangentRecommender(bridging=0).fit(links)
    lists = model.recommend([[1, 0, 0, 0, 0]], 4, exclude=[3], fallback="popular")
    assert lists.items.tolist() == [[1, 2, 4, None]]
    assert lists.is_fallback.tolist() == [[False, True, True, False]]


@pytest.mark.parametrize("seed", range(5))
def test_fallback_equals_naive_reference(seed):
    rng = np.random.default_rng(seed)
    links, excluded = rng.random((2, 40, 50)) < [[[0.03 + seed / 10]], [[0.3]]]
    links[:5] = False
    model, popularity = TangentRecommender().fit(links), links.sum(axis=0)
    plain, filled = (
        model.recommend(links, 12, exclude=sp.csr_array(excluded), fallback=fallback)
        for fallback in (None, "popular")
    )
    assert filled.is_fallback.any()
    for user, is_allowed in enumerate(~links & ~excluded & (popularity > 0)):
        personal = plain.items[user].compressed().tolist()
        remaining = sorted({*np.flatnonzero(is_allowed)} - {*personal})
        remaining.sort(key=lambda item: -popularity[item])
        assert filled.items[user].compressed().tolist() == (personal + remaining)[:12]


def test_min_support_only_removes_rare_items():
    plain, model = (
        TangentRecommender().fit(X),
        TangentRecommender(min_support=40).fit(X),
    )
    expected = plain.recommend(X, candidates=plain.popularity_ >= 40).items
    assert model.recommend(X).items.tolist() == expected.tolist()


def test_similar_users_are_penalised_by_their_own_degree():
    plain, penalised = (
        TangentRecommender(popularity_penalty=p).fit(X).similar_users(0, 299)
        for p in (0, 0.5)
    )
    scores = np.zeros(300)
    scores[plain.items.compressed()] = plain.scores.compressed()
    expected = (scores / np.diff(X.indptr) ** 0.5)[penalised.items.compressed()]
    assert_allclose(penalised.scores.compressed(), expected, rtol=1e-6)


def test_similar_users_equals_cosine():
    links = X.toarray() > 0
    unit = links / np.sqrt(links.sum(axis=1, keepdims=True))
    actual = DirectRecommender().fit(X).similar_users(0, 5).scores[0]
    assert_allclose(actual, np.sort(unit[1:] @ unit[0])[::-1][:5])


def test_set_params_and_queries_leave_fitted_state_unchanged():
    model = TangentRecommender().fit(X)
    size, before = len(pickle.dumps(model)), model.similar_users(0)
    assert len(pickle.dumps(model)) == size
    model.set_params(bridging=0, popularity_penalty=1, damping=0.9)
    assert_array_equal(model.similar_users(0).scores, before.scores)


def test_exclude_neighbors_of_hub_has_bounded_memory():
    hub = sp.hstack(
        [np.ones((4000, 1)), make_bipartite(4000, 30, 8000, random_state=0).data], "csr"
    )
    model = TangentRecommender().fit(hub)
    model.similar_users(0, exclude_neighbors=True)
    tracemalloc.start()
    with config_context(working_memory=4):
        lists = model.similar_users(np.arange(4000)[:, None], exclude_neighbors=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert lists.items.count() == 0
    assert peak < 4000**2 * 2


@pytest.mark.parametrize("model", [TangentRecommender, skbip.LeverageRecommender])
def test_fit_invalid_projector_raises_type_error(model):
    with pytest.raises(TypeError, match="LeverageProjector"):
        model(projector=Binarizer()).fit(X)


def test_fit_frozen_projector_is_not_refitted():
    projector = LeverageProjector(5).fit(X.T)
    model = skbip.LeverageRecommender(FrozenEstimator(projector)).fit(X[:100])
    assert_allclose(model.decision_function(X), (X @ projector.graph_).toarray())


def test_pipeline_score_routes_sample_weight():
    pipeline = make_pipeline(Binarizer(), DirectRecommender()).fit(X[:200])
    expected = pipeline.score(X[200:])
    with config_context(enable_metadata_routing=True):
        assert pipeline.score(X[200:]) == expected
        pipeline[-1].set_score_request(sample_weight=True)
        is_first = np.arange(100) < 50
        first, second = (
            pipeline.score(X[200:], sample_weight=w) for w in (is_first, ~is_first)
        )
    assert min(first, second) < expected < max(first, second)

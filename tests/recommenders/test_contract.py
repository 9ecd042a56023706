"""The contract of every recommender."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_predict
from sklearn.utils.estimator_checks import parametrize_with_checks

from skbip import (
    DirectRecommender,
    LeverageProjector,
    LeverageRecommender,
    PopularRecommender,
    TangentRanker,
    TangentRecommender,
    metrics,
)
from skbip._runtime import memory
from skbip.datasets import make_bipartite

X = make_bipartite(300, 40, 2400, ratings=True, random_state=0).data
N_ITEMS = X.shape[1]
PROJECTOR = LeverageProjector(10, solver="analytic")
RECOMMENDERS = {
    "tangent": TangentRecommender(),
    "iterative": TangentRecommender(popularity_penalty=0.4, history_penalty=0.2),
    "projected": TangentRecommender(projector=PROJECTOR),
    "leverage": LeverageRecommender(PROJECTOR),
    "direct": DirectRecommender(),
}


@pytest.fixture(params=RECOMMENDERS)
def model(request):
    # 0.01 MB is too little for the dense inverse.
    with config_context(working_memory=0.01 if request.param == "iterative" else 1024):
        yield clone(RECOMMENDERS[request.param]).fit(X)


def assert_same_lists(a, b):
    assert a.items.tolist() == b.items.tolist()
    assert a.scores.tolist() == b.scores.tolist()


def sort_into_lists(scores, allowed, k):
    lists = []
    for row, is_allowed in zip(scores, allowed & (scores > 0), strict=True):
        best = [item for item in np.argsort(-row, kind="stable") if is_allowed[item]][
            :k
        ]
        lists.append(best + [None] * (k - len(best)))
    return lists


@parametrize_with_checks(
    [
        TangentRecommender(),
        TangentRecommender(projector=PROJECTOR),
        LeverageRecommender(),
        DirectRecommender(),
        PopularRecommender(),
        TangentRanker(),
    ]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("k", [1, 7, 50])
def test_recommend_equals_sorted_unseen_scores(model, k):
    scores, lists = model.decision_function(X), model.recommend(X, k)
    assert lists.items.tolist() == sort_into_lists(scores, X.toarray() == 0, k)
    rows, ranks = np.nonzero(~lists.items.mask)
    assert_array_equal(
        lists.scores.compressed(), scores[rows, lists.items[rows, ranks]]
    )
    assert_array_equal(model.predict(X), lists.items[:, 0].filled(N_ITEMS))


def test_recommend_with_filters_equals_masked_sort(model):
    scores, all_cells = model.decision_function(X), np.ones(X.shape, bool)
    subset = np.isin(np.arange(N_ITEMS), [3, 9, 20, 31])
    per_query = np.random.default_rng(0).random(X.shape) < 0.3
    for options, allowed in [
        ({}, all_cells),
        ({"candidates": [31, 3, 3, 9, 20]}, all_cells & subset),
        ({"candidates": subset, "exclude": per_query}, subset & ~per_query),
        (
            {"candidates": sp.csr_matrix(per_query), "exclude": {3, 9, 20, 31}},
            per_query & ~subset,
        ),
        ({"candidates": []}, ~all_cells),
    ]:
        lists = model.recommend(X, 5, exclude_seen=False, **options)
        assert lists.items.tolist() == sort_into_lists(scores, allowed, 5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 0}, "k == 0"),
        ({"k": -1}, "k == -1"),
        ({"candidates": [N_ITEMS]}, r"candidates must lie in \[0, 40\); got 40"),
        ({"exclude": [-1]}, "exclude must lie"),
        ({"candidates": [0.5]}, "integer indices"),
        ({"exclude": np.ones((2, 2))}, r"shape \(300, 40\)"),
    ],
)
def test_recommend_invalid_arguments_raise_value_error(model, options, message):
    with pytest.raises(ValueError, match=message):
        model.recommend(X, **options)


def test_recommend_few_candidates_gives_short_lists(model):
    missing = model.predict(X[[0]])[0]
    all_but_one = np.arange(N_ITEMS) != missing
    queries = np.array(
        [all_but_one, np.ones(N_ITEMS), np.zeros(N_ITEMS), X.toarray()[0]]
    )
    lists = model.recommend(queries, 3).items
    assert lists[:3].tolist() == [[missing, None, None], 3 * [None], 3 * [None]]
    assert lists[3:].tolist() == model.recommend(X[[0]], 3).items.tolist()
    assert model.predict(queries).tolist() == [missing, N_ITEMS, N_ITEMS, missing]
    assert cross_val_predict(model, np.vstack([X.toarray(), queries[2]]))[-1] == N_ITEMS


def test_recommend_omits_unreachable_items():
    components = sp.block_diag([X, X, np.zeros((1, 1))], format="csr")
    model = TangentRecommender().fit(components)
    assert model.recommend(components[:300], 100).items.max() < N_ITEMS
    assert np.isfinite(model.decision_function(np.eye(81))).all()


def test_decision_function_batch_equals_single_rows(model):
    rows = [model.decision_function(X[[row]])[0] for row in (0, 150, 299)]
    assert_array_equal(rows, model.decision_function(X)[[0, 150, 299]])


@pytest.mark.parametrize(
    "convert",
    [
        sp.csr_matrix,
        sp.csc_array,
        sp.coo_array,
        lambda X: X.toarray().tolist(),
        lambda X: X.astype(np.float32),
        lambda X: X.astype(np.uint8),
    ],
)
def test_fit_any_container_gives_same_lists(model, convert):
    other = clone(model).fit(convert(X))
    assert_same_lists(other.recommend(convert(X[:20])), model.recommend(X[:20]))


def test_fit_neither_modifies_nor_aliases_input(model):
    matrix = X.copy()
    before = model.fit(matrix).recommend(matrix)
    assert (matrix != X).nnz == 0
    matrix.data[:], matrix.indices[:] = 0, 0
    assert_same_lists(model.recommend(X), before)
    assert (model.interactions_ != X).nnz == 0


def test_recommend_transposed_matrix_raises_value_error(model):
    with pytest.raises(ValueError, match=r"300 features.* 40 features"):
        model.recommend(X.T)


def test_recommend_in_threads_is_bit_identical(model):
    expected = model.recommend(X)
    assert_same_lists(clone(model).set_params(n_jobs=2).fit(X).recommend(X), expected)
    with ThreadPoolExecutor(3) as pool:
        for lists in pool.map(model.recommend, 3 * [X]):
            assert_same_lists(lists, expected)


def test_recommend_is_independent_of_working_memory(model):
    with config_context(working_memory=0):
        one_by_one = model.recommend(X[:5])
    assert_same_lists(one_by_one, model.recommend(X[:5]))


def test_memory_mapped_model_gives_same_lists(model, tmp_path):
    joblib.dump((model, X), tmp_path / "model")
    loaded, mapped = joblib.load(tmp_path / "model", mmap_mode="r")
    assert_same_lists(loaded.recommend(mapped), model.recommend(X))
    assert_same_lists(loaded.similar_items([1, 2]), model.similar_items([1, 2]))
    assert b"skbip._random_walk" not in pickle.dumps(model)


def test_failed_fit_leaves_model_unfitted(model):
    with pytest.raises(ValueError, match="Negative"):
        model.fit(-X)
    for query in model.recommend, model.similar_items:
        with pytest.raises(NotFittedError):
            query([0])


def test_oversized_request_raises_memory_error(model, monkeypatch):
    monkeypatch.setattr(memory, "get_available_bytes", lambda: 10**8)
    with pytest.raises(MemoryError, match=r"0\.32 GB.*top k"):
        model.decision_function(sp.csr_array((10**6, N_ITEMS)))
    with pytest.raises(MemoryError, match="Lower k"):
        model.recommend(X, 10**9)


def test_explain_contributions_sum_to_score(model):
    row = X.toarray()[5]
    item = model.predict([row])[0]
    explanation = model.explain(row, item)
    assert_allclose(explanation.score, model.decision_function([row])[0, item])
    assert sorted(explanation.sources) == list(np.flatnonzero(row))
    assert_allclose(explanation.contributions.sum(), explanation.score)
    assert (np.diff(explanation.contributions) <= 0).all()
    assert explanation.popularity == X[:, [item]].nnz
    assert_array_equal(model.explain(X[[5]], item).sources, explanation.sources)
    with pytest.raises(ValueError, match="one user and one item"):
        model.explain(X, item)


def test_similar_items_batch_equals_single_sets(model):
    together = model.similar_items([[0], [4, 7, 4], []], 5)
    assert together.items[:1].tolist() == model.similar_items(0, 5).items.tolist()
    assert together.items[1:2].tolist() == model.similar_items({7, 4}, 5).items.tolist()
    assert not {4, 7} & set(together.items[1].compressed())
    assert together.items[2].count() == 0
    each = model.similar_items(np.arange(N_ITEMS)[:, None])
    assert_same_lists(each, model.similar_items(sp.eye_array(N_ITEMS)))
    with pytest.raises(ValueError, match="items must lie"):
        model.similar_items([N_ITEMS])


def test_score_is_ndcg_on_hidden_items_and_warns_about_fitted_rows(model):
    with pytest.warns(UserWarning, match="were in the fit"):
        model.score(X)
    model.fit(X[:200])
    visible, hidden = metrics.hide_entries(X[200:], 0.2, 0)
    assert model.score(X[200:]) == metrics.ndcg(model.recommend(visible), hidden) > 0.1


def test_to_frame_shows_fitted_labels(model):
    films = [f"film {item}" for item in range(N_ITEMS)]
    users = pd.DataFrame(X.toarray(), columns=films)
    lists = model.fit(users).recommend(users[:2], 50)
    frame = lists.to_frame(["ann", "bo"], films)
    assert list(frame) == ["user", "item", "rank", "score"]
    assert len(frame) == lists.items.count()
    assert list(frame.iloc[0]) == [
        "ann",
        films[lists.items[0, 0]],
        1,
        lists.scores[0, 0],
    ]
    labelled = model.recommend(users[:2].set_axis(["ann", "bo"]), 50).to_frame()
    assert labelled.equals(frame)
    assert set(model.similar_items("film 3").to_frame().item) <= set(films)
    assert model.explain(users.iloc[0], 0).score == model.explain(users[:1], 0).score
    with pytest.raises(ValueError, match="item_labels needs 40"):
        lists.to_frame(item_labels=films[1:])


def test_verbose_prints_progress_bar(model, capsys):
    model.recommend(X)
    assert not capsys.readouterr().err
    model.set_params(verbose=1).fit(X).recommend(X)
    assert "Scoring: 100%" in capsys.readouterr().err

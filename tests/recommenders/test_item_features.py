"""Item features in DirectRecommender, and items without events."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

from skbip import DirectRecommender
from skbip._regression import Gram
from skbip._validation import Axis
from skbip.recommenders import encode_item_features
from skbip.recommenders._cold_items import connect_cold_items
from skbip.recommenders._item_features import build_pseudo_users

RNG = np.random.default_rng(0)
GROUPS = np.arange(120) % 12
# Each user takes items of one group. The items 0 to 11 have no events.
X = (RNG.integers(12, size=(400, 1)) == GROUPS) & (RNG.random((400, 120)) < 0.4)
X[:, :12] = False
LABELS = np.eye(12)[GROUPS]
EMBEDDINGS = RNG.normal(size=(12, 32))[GROUPS] + RNG.normal(0, 0.2, (120, 32))


def test_encode_item_features_equals_dense_reference():
    labels, numbers = RNG.random((9, 4)) < 0.5, RNG.normal(size=(9, 3))
    labels[:, 0] = True

    def normalize(rows):
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)

    weighted = normalize(labels * np.log(10 / labels.sum(axis=0)))
    actual = encode_item_features(np.c_[labels, numbers], Axis(9, "items"))
    assert_allclose(actual.toarray(), normalize(np.c_[weighted, normalize(numbers)]))


@pytest.mark.parametrize(
    "features",
    [
        LABELS,
        sp.coo_array(LABELS),
        EMBEDDINGS,
        {i: [f"g{g}"] for i, g in enumerate(GROUPS)},
    ],
    ids=["dense", "sparse", "embeddings", "dict"],
)
def test_cold_items_are_recommended_and_have_similar_items(features):
    model = DirectRecommender(item_features=features).fit(X)
    histories = np.arange(120) // 12 == 1
    queries = (np.arange(12)[:, None] == GROUPS) & histories
    assert model.recommend(queries, 1, candidates=range(12)).items[:, 0].tolist() == [
        *range(12)
    ]
    assert (
        (model.recommend(queries, 10).items == np.arange(12)[:, None]).any(axis=1).all()
    )
    similar = model.similar_items(np.arange(12)[:, None], 5).items
    assert (GROUPS[similar] == np.arange(12)[:, None]).all()


def test_cold_items_have_the_weight_norm_of_typical_items():
    weights = DirectRecommender(item_features=LABELS).fit(X).weights_.toarray()
    norms = np.sqrt(X.sum(axis=0) @ weights**2)
    assert np.median(norms[:12]) == pytest.approx(np.median(norms[12:]))


def test_fit_frame_of_features_is_aligned_by_label():
    names = [f"item {j}" for j in range(120)]
    frame, features = pd.DataFrame(X, columns=names), pd.DataFrame(EMBEDDINGS, names)
    actual = DirectRecommender(item_features=features[::-1]).fit(frame)
    expected = DirectRecommender(item_features=EMBEDDINGS).fit(X)
    assert_allclose(actual.decision_function(frame), expected.decision_function(X))


def test_build_pseudo_users_bounds_cost_of_frequent_labels():
    groups = np.arange(4000) % 2
    features = encode_item_features(np.eye(2)[groups], Axis(4000, "items"))
    assert build_pseudo_users(features).shape == (2, 4000)
    users = build_pseudo_users(features, max_cost_per_item=1900)
    assert np.sum(np.diff(users.indptr) ** 2) < 1900 * 4000
    products = (users.T @ users).tocoo()
    assert_allclose(products.diagonal(), 1)
    assert (groups[products.row] == groups[products.col]).all()


@pytest.mark.parametrize(
    ("features", "message"),
    [
        (LABELS[1:], "one row for each of the 120 columns of X; got 119"),
        (LABELS * np.nan, "finite numbers"),
        (np.full((120, 1), "red"), "One-hot encode"),
        ({120: ["red"]}, "item_features"),
        ({}, "item_features"),
    ],
)
def test_fit_invalid_features_raise_value_error(features, message):
    with pytest.raises(ValueError, match=message):
        DirectRecommender(item_features=features).fit(X)


def test_connect_cold_items_inherits_edges_of_nearest_items():
    # The cold item 3 has the feature products 2 and 1 with the items 1 and 2.
    gram = Gram.from_matrix(sp.csr_array([[0.0, 1], [2, 0], [1, 0], [1, 0]]))
    graph = sp.csr_array(([0.5, 1.0], ([0, 0], [1, 2])), (4, 4), dtype=np.float32)
    variances, popularity = np.array([1.0, 9, 1, 4]), np.array([1, 1, 1, 0])
    actual = connect_cold_items(graph, gram, variances, popularity, None).toarray()
    assert_allclose(actual[0], [0, 0.5, 1, (4 * 0.5 + 1 * 1.0) / 5], rtol=1e-6)
    assert_allclose(actual[3], [0, 2 * 3 / 8, 1 / 8, 0])

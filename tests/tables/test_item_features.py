"""Catalogues in each accepted form, and items without events."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

from skbip import DirectRecommender, TableRecommender, TangentRecommender, to_matrix
from skbip.datasets import make_bipartite
from skbip.model_selection import UserHoldoutSplit
from skbip.tables import factorize, read_column
from skbip.tables._id_column import IdColumn
from skbip.tables._item_features import read_item_features

IDS = {"user": "user", "item": "item"}
DATA = make_bipartite(120, 30, 900, n_groups=3, random_state=0).data.tocoo()
# The even ids have events, so the odd ids of a catalogue sort between them.
TABLE = pd.DataFrame({"user": DATA.row, "item": 2 * DATA.col})
LABELS = {item: [f"a{item % 3}", f"b{item % 5}"] for item in [*range(58, -1, -2), 7]}


def compute_gram(item_features, ids=(0, 1, 2)):
    """Return the items' inner products, which do not depend on the feature order."""
    factors = factorize(read_column(pd.DataFrame({"item": ids}), "item"))
    items = IdColumn.from_factors(factors, "item", "items")
    features = read_item_features(item_features, items)[1]
    return (features @ features.T).toarray()


CATALOGUE = {"item": [2, 0, 1], "tags": [["x"], ["x", "y", "x"], None]}


@pytest.mark.parametrize(
    "item_features",
    [
        {2: ["x"], 0: ["x", "y", "x"]},
        {2: {7}, 0: np.array([7, 8]), 1: []},
        {2: "x", 0: ("x", "y"), 1: None},
        pd.DataFrame(CATALOGUE),
        pd.DataFrame(CATALOGUE).set_index("item"),
        pd.DataFrame(CATALOGUE).set_index("item").tags,
        pl.DataFrame(CATALOGUE),
        pl.LazyFrame(CATALOGUE),
        pa.table(CATALOGUE),
        pd.DataFrame({"item": [2, 0, 1], "x": [1, 1, 0], "y": [False, True, False]}),
        [{0: ["x"], 2: ["x"]}, {0: ["x"]}],
    ],
)
def test_read_item_features_label_forms_are_equivalent(item_features):
    assert_allclose(compute_gram(item_features), [[2, 0, 1], [0, 0, 0], [1, 0, 1]])


VECTORS = np.array([[0.5, -1.5], [3.0, 4.0], [0.0, 0.25]])


@pytest.mark.parametrize(
    "item_features",
    [
        ([2, 1, 0], VECTORS[::-1]),
        (pl.Series([0, 1, 2]), sp.csr_matrix(VECTORS)),
        dict(enumerate(VECTORS)),
        pl.DataFrame({"item": [0, 1, 2], "embedding": VECTORS}),
        pd.DataFrame(VECTORS, columns=["pca0", "pca1"]).assign(item=[0, 1, 2]),
        pd.DataFrame(VECTORS).rename_axis("item"),
    ],
)
def test_read_item_features_vector_forms_give_cosines(item_features):
    unit_vectors = VECTORS / np.linalg.norm(VECTORS, axis=1, keepdims=True)
    assert_allclose(compute_gram(item_features), unit_vectors @ unit_vectors.T)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_read_item_features_categories_match_within_their_column(frame):
    catalogue = {
        "item": [0, 1, 2, 3],
        "brand": ["x", "x", None, None],
        "colour": ["y", "x", "x", "y"],
        "title": ["a", "b", "c", "d"],
    }
    expected = [[2, 1, 0, 1], [1, 2, 1, 0], [0, 1, 1, 0], [1, 0, 0, 1]]
    assert_allclose(compute_gram(frame(catalogue)), expected)


@pytest.mark.parametrize(
    "values",
    [
        np.r_[np.nan, 1.5 ** np.arange(30)],
        np.r_[np.nan, np.arange(-10, 20)],
        [None, *pd.date_range("2020", periods=30)],
    ],
)
def test_read_item_features_numbers_match_within_their_decile(values):
    gram = compute_gram(pd.DataFrame({"item": range(31), "price": values}))
    assert not gram[0].any()
    assert_allclose(gram[1:, 1:], np.kron(np.eye(10), np.ones((3, 3))))


def test_read_item_features_tfidf_frame_keeps_its_values():
    vectorizer = TfidfVectorizer()
    vectors = vectorizer.fit_transform(["red mug", "red hat", "blue tin", "old toy"])
    names = vectorizer.get_feature_names_out()
    dense = pd.DataFrame(vectors.toarray(), columns=names)
    for frame in dense, dense.astype(pd.SparseDtype(float, 0)):
        actual = compute_gram(frame.assign(item=range(4)))
        assert_allclose(actual, (vectors @ vectors.T).toarray())


@pytest.mark.parametrize(
    ("item_features", "message"),
    [
        ({"0": ["x"], "2": ["x"]}, "does not hold '0'.*fitted type"),
        ({101: ["x"], 103: ["x"]}, "describes none of the items"),
        ({0: ["x"], None: ["x"]}, "1 missing item ids"),
        (pd.DataFrame({"item": [0, 2, 2], "tag": "x"}), "item 2 more than once"),
        (pd.DataFrame({"sku": [0, 2], "tag": "x"}), "named 'item'"),
        (pd.DataFrame({"item": [0, 2], "title": ["a b", "b c"]}), "TfidfVectorizer"),
        (pd.DataFrame({"item": [0, 2], "price": [1, np.inf]}), "'price'.*infinite"),
        (pd.Series([["x"], ["x"]]), "default index"),
        ({0: [0.5], 2: [0.5, 1.5]}, "vectors of 1 to 2 floats"),
        ({0: [0.5, np.nan], 2: [0.5, np.nan]}, "NaN or infinite"),
        ({0: {"brand": "x"}}, "holds dicts"),
        ({0: [["x"]]}, "needs labels"),
        (([0, 2], np.eye(3)), r"needs the shape \(2, n_features\)"),
        (([0, 2], [[1], [np.nan]]), "NaN or infinite"),
        (np.eye(30), r"tuple \(ids, matrix\)"),
        ([], r"tuple \(ids, matrix\)"),
    ],
)
def test_fit_invalid_item_features_raises(item_features, message):
    with pytest.raises((TypeError, ValueError), match=message):
        TableRecommender(**IDS, item_features=item_features).fit(TABLE)


@pytest.mark.parametrize("recommender", [None, make_pipeline(DirectRecommender())])
def test_fit_item_features_matches_matrix_model(recommender):
    model = TableRecommender(recommender, **IDS, item_features=LABELS).fit(TABLE)
    assert model.items_.tolist() == sorted(LABELS)
    X = np.insert(to_matrix(TABLE, "user", "item")[0].toarray(), 4, 0, axis=1)
    features = {index: LABELS[item] for index, item in enumerate(sorted(LABELS))}
    expected = DirectRecommender(item_features=features).fit(X).decision_function(X[:1])
    pairs = pd.DataFrame({"user": 0, "item": sorted(LABELS)})
    assert_allclose(model.score_pairs(pairs), expected[0], rtol=1e-4, atol=1e-7)


@pytest.mark.parametrize(
    "table",
    [
        TABLE.astype("int32"),
        TABLE.assign(time=np.arange(len(TABLE)) % 50),
        pl.from_pandas(TABLE).cast(pl.UInt8).lazy(),
    ],
)
def test_item_without_events_is_recommended_and_has_similar_items(table):
    time = "time" if isinstance(table, pd.DataFrame) and "time" in table else None
    model = TableRecommender(**IDS, time=time, item_features=LABELS).fit(table)
    model = pickle.loads(pickle.dumps(model))
    assert LABELS[model.similar_items(7, 1)["item"][0]] == LABELS[7]
    lists = model.recommend(candidates=[7])
    assert set(lists["item"]) == {7}
    assert lists["item"].dtype == lists["user"].dtype
    history = pd.DataFrame({"user": [0], "item": 7, "time": 0})
    assert len(model.recommend_from(history))


def test_cross_val_score_with_item_features_scores_each_fold():
    model = TableRecommender(**IDS, item_features=LABELS)
    cv = UserHoldoutSplit("user", n_splits=2)
    assert cross_val_score(model, TABLE, cv=cv, error_score="raise").min() > 0


def test_recommend_diversity_of_tangent_uses_item_features():
    model = TableRecommender(TangentRecommender(), **IDS, item_features=LABELS)
    lists = model.fit(TABLE).recommend(k=3, diversity=0.99)
    n_labels = lists["item"].map(LABELS).explode().groupby(lists.user).nunique()
    assert n_labels.mean() > 5.9


@pytest.mark.parametrize(
    ("recommender", "message"),
    [
        (DirectRecommender(item_features={0: ["x"]}), "set on both"),
        (TruncatedSVD(), "TruncatedSVD cannot use item_features"),
    ],
)
def test_fit_recommender_that_cannot_take_features_raises(recommender, message):
    with pytest.raises((TypeError, ValueError), match=message):
        TableRecommender(recommender, **IDS, item_features=LABELS).fit(TABLE)

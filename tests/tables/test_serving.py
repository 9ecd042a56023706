"""Dislikes, per-user filters, the fallback, pair scores and set queries."""

import datetime as dt
import pickle
import uuid
from zoneinfo import ZoneInfo

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

from skbip import (
    DirectRecommender,
    LeverageRecommender,
    PopularRecommender,
    TableRecommender,
    to_matrix,
)
from skbip.datasets import make_bipartite

X = make_bipartite(200, 40, 2000, ratings=True, random_state=0).data
LINKS = X.tocoo()
TABLE = pd.DataFrame({"user": LINKS.row, "item": LINKS.col, "stars": LINKS.data})
IDS = {"user": "user", "item": "item"}


@pytest.fixture(scope="module")
def model():
    return TableRecommender(**IDS).fit(TABLE)


def get_pairs(frame):
    return list(zip(frame["user"], frame["item"], strict=True))


def test_recommend_default_model_matches_direct_recommender(model):
    expected = DirectRecommender().fit(X).recommend(X).to_frame()
    assert get_pairs(model.recommend()) == get_pairs(expected)


def test_recommend_disliked_items_are_excluded():
    binary = TABLE.assign(stars=(TABLE.stars >= 4) * 1.0)
    by_zero = TableRecommender(**IDS, weight="stars").fit(binary)
    by_threshold = TableRecommender(**IDS, weight="stars", min_weight=4).fit(TABLE)
    for fitted, table in (by_zero, binary), (by_threshold, TABLE):
        assert fitted.interactions_.nnz == binary.stars.sum()
        for lists in fitted.recommend(fallback="popular"), fitted.recommend_from(table):
            assert len(lists)
            assert not set(get_pairs(lists)) & set(get_pairs(TABLE))


@pytest.mark.parametrize("form", [dict, pd.DataFrame, pl.DataFrame])
def test_recommend_per_user_filter_applies_to_that_user(model, form):
    before = model.recommend([1, 2], 2)
    best = int(before.item[0])
    selection = {1: [best]} if form is dict else form({"user": [1], "item": [best]})
    assert (
        get_pairs(model.recommend([1, 2], 1, exclude=selection))
        == get_pairs(before)[1:3]
    )
    assert get_pairs(model.recommend([1, 2], candidates=selection)) == [(1, best)]


def test_recommend_unknown_user_with_fallback_gets_popular_items(model):
    most_popular = TABLE.item.value_counts().index
    lists = model.recommend([999, 1], 2, exclude=[most_popular[0]], fallback="popular")
    assert get_pairs(lists)[:2] == [(999, most_popular[1]), (999, most_popular[2])]
    assert list(lists.fallback) == [True, True, False, False]


def test_score_pairs_preserves_row_order(model):
    requested = TABLE.sample(50, random_state=0).assign(item=np.arange(50) % 40)
    scores = model.recommender_.decision_function(X)
    assert_allclose(
        model.score_pairs(requested), scores[requested.user, requested.item], atol=1e-7
    )
    unknown_pair = pd.DataFrame({"user": [999], "item": [0]})
    assert np.isnan(model.score_pairs(unknown_pair, unknown="skip")).all()


def test_set_and_visitor_queries_match_matrix_model(model):
    inner = model.recommender_
    cart = model.similar_items([3, 7], 4, together=True)
    assert list(cart.item) == inner.similar_items([3, 7], 4).items[0].tolist()
    assert list(model.similar_items({"mine": [3, 7]}, 4).item) == list(cart.item)
    assert (
        list(model.similar_users(5, 3).user)
        == inner.similar_users(5, 3).items[0].tolist()
    )
    visitor = pd.DataFrame({"user": -1, "item": [3, 7]})
    best = model.recommend_from(visitor, 1)
    explanation = model.explain(visitor, best.item[0])
    assert set(explanation.sources) == {3, 7}
    assert explanation.contributions.sum() == pytest.approx(best.score[0])


@pytest.mark.parametrize("users", [TABLE.user == 1, np.array([True, False]), TABLE])
@pytest.mark.parametrize("unknown", ["error", "skip"])
def test_recommend_mask_or_frame_as_users_raises(model, users, unknown):
    with pytest.raises((TypeError, ValueError), match=r"boolean|DataFrame") as error:
        model.recommend(users, unknown=unknown)
    assert "skip" not in str(error.value)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_to_matrix_list_column_raises_with_explode_hint(frame):
    with pytest.raises((TypeError, ValueError), match=r"'item'.*xplode"):
        to_matrix(frame({"user": [1, 2], "item": [[1, 2], [3]]}), "user", "item")


DAYS = [dt.date(2020, 1, day) for day in (1, 2, 2, 3)]
MOMENTS = [dt.datetime.combine(day, dt.time(), ZoneInfo("Asia/Tokyo")) for day in DAYS]


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("items", [DAYS, MOMENTS], ids=["dates", "zoned"])
def test_recommend_temporal_ids_round_trip(frame, items):
    table = frame({"user": [0, 0, 1, 1], "item": items})
    model = pickle.loads(pickle.dumps(TableRecommender(**IDS).fit(table)))
    lists = model.recommend(0)
    assert list(lists["item"]) == items[3:]
    assert lists["item"].dtype == table["item"].dtype
    for same in lists["item"], items[3:]:
        assert len(model.recommend(0, exclude=same)) == 0


def test_fit_arrow_dictionary_ids_matches_plain_ids(model, tmp_path):
    TABLE.astype({"item": str}).astype({"item": "category"}).to_parquet(
        tmp_path / "table"
    )
    table = pd.read_parquet(tmp_path / "table", dtype_backend="pyarrow")
    lists = TableRecommender(**IDS).fit(table).recommend(0, 3)
    assert list(lists.item) == list(model.recommend(0, 3).item.astype(str))


def test_recommend_results_share_no_state(model):
    first = model.recommend(0)
    first.columns.name = "changed"
    first.iloc[0, 1] = 39 - first.iloc[0, 1]
    again = model.recommend(0)
    assert again.columns.name is None
    assert again.iloc[0, 1] == 39 - first.iloc[0, 1]


@pytest.mark.parametrize("frame", ["pandas", "pyarrow"])
@pytest.mark.parametrize(
    ("ids", "arrow_type"),
    [
        ([uuid.UUID(int=n) for n in (3, 2**127, 1)], pa.uuid()),
        (["c", "é", "a"], pa.string_view()),
        ([b"c", b"d", b"a"], pa.binary_view()),
        (["c", "é", "a"], pa.dictionary(pa.int8(), pa.string())),
        (sorted(set(DAYS)), pa.date32()),
    ],
)
def test_recommend_arrow_id_types_round_trip(frame, ids, arrow_type):
    items = pa.array([ids[i] for i in (0, 1, 1, 2)], arrow_type)
    table = pa.table({"user": [0, 0, 1, 1], "item": items})
    if frame == "pandas":
        table = table.to_pandas(types_mapper=pd.ArrowDtype)
    model = pickle.loads(pickle.dumps(TableRecommender(**IDS).fit(table)))
    lists = model.recommend()
    assert pa.chunked_array(lists["item"]).to_pylist() == [ids[2], ids[0]]
    assert len(model.recommend(exclude=ids[0])) == 1
    assert len(model.recommend(exclude=lists["item"])) == 0


@pytest.mark.parametrize("argument", ["exclude", "candidates"])
@pytest.mark.parametrize("ids", [["12"], [11, "12"], {0: ["12"]}, {"0": [12]}])
def test_recommend_skip_with_wrong_id_type_raises_value_error(model, argument, ids):
    with pytest.raises(ValueError, match=r"'\d+'.*int"):
        model.recommend(0, unknown="skip", **{argument: ids})


@pytest.mark.parametrize(
    "table",
    [
        TABLE.astype({"user": "int32"}),
        TABLE.astype({"user": "UInt16"}),
        pl.from_pandas(TABLE).cast({"user": pl.Int32}),
        pl.from_pandas(TABLE).cast({"user": pl.String}).cast({"user": pl.Categorical}),
        pa.table(TABLE.astype({"user": "int32"})),
    ],
)
def test_recommend_fallback_for_unknown_user_preserves_dtype(table):
    model = TableRecommender(PopularRecommender(), **IDS).fit(table)
    id_type = type(model.users_.item(0))
    known, unknown = (
        nw.from_native(model.recommend([id_type(1), id_type(user)], fallback="popular"))
        for user in (2, 999)
    )
    assert unknown.schema == known.schema
    assert unknown["user"][-1] == id_type(999)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.from_pandas, pa.table])
def test_recommend_fallback_for_id_beyond_dtype_widens_column(frame):
    table = frame(TABLE.astype({"user": "int32"}))
    model = TableRecommender(PopularRecommender(), **IDS).fit(table)
    lists = nw.from_native(model.recommend([1, 2**40], 1, fallback="popular"))
    assert lists["user"].to_list() == [1, 2**40]
    with pytest.raises(ValueError, match="'guest'"):
        model.recommend([1, "guest"], fallback="popular")


GROUPS = {item: f"group {item % 4}" for item in range(-5, 30)}


@pytest.mark.parametrize(
    "item_groups",
    [
        GROUPS,
        pd.Series(GROUPS),
        pl.DataFrame({"brand": list(GROUPS.values()), "item": list(GROUPS)}),
    ],
)
def test_queries_with_item_groups_cap_each_group(model, item_groups):
    options = {"k": 12, "item_groups": item_groups, "max_per_group": 2}
    for lists in [
        model.recommend([1, 2, 999], fallback="popular", **options),
        model.recommend_from(TABLE[:30], **options),
        model.similar_items([3, 4], **options),
    ]:
        queries = lists.iloc[:, 0]
        assert lists.groupby([queries, lists["item"].map(GROUPS)]).size().max() == 2
        assert (lists["item"] >= 30).groupby(queries).sum().max() > 2  # not capped


@pytest.mark.parametrize(
    ("item_groups", "message"),
    [
        (40 * ["x"], "must map item ids to groups"),
        ({"1": "x"}, "does not hold '1'"),
        (pd.DataFrame({"item": [1, 1], "brand": ["x", "y"]}), "1 more than once"),
        (pd.DataFrame({"item": [1], "brand": "x", "size": 1}), "one column of groups"),
    ],
)
def test_recommend_invalid_item_groups_raises(model, item_groups, message):
    with pytest.raises((TypeError, ValueError), match=message):
        model.recommend(0, item_groups=item_groups, max_per_group=1)


def test_queries_with_diversity_match_matrix_model(model):
    expected = model.recommender_.recommend(X, diversity=0.8).to_frame()
    assert get_pairs(model.recommend(diversity=0.8)) == get_pairs(expected)
    assert get_pairs(model.recommend_from(TABLE, diversity=0.8)) == get_pairs(expected)
    assert get_pairs(model.recommend()) != get_pairs(expected)
    similar = model.recommender_.similar_items(3, diversity=0.8).items[0].compressed()
    assert list(model.similar_items(3, diversity=0.8)["item"]) == list(similar)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.from_pandas, pa.table])
@pytest.mark.parametrize(
    "make_id", [lambda item: 2**62 + item, str], ids=["int", "str"]
)
def test_recommend_explain_names_top_source_and_null_for_fallback(frame, make_id):
    table = TABLE.assign(item=TABLE["item"].map(make_id))
    model = TableRecommender(**IDS).fit(frame(table))
    lists = pa.table(model.recommend([1, 999], 3, fallback="popular", explain=True))
    items = lists["item"][:3].to_pylist()
    expected = [model.explain(1, item).sources[0] for item in items]
    assert lists["because"].to_pylist() == [*expected, None, None, None]
    assert lists["because"].type == lists["item"].type
    assert "because" in pa.table(model.recommend([], explain=True)).column_names


@pytest.mark.parametrize("recommender", [None, LeverageRecommender(random_state=0)])
def test_item_table_joined_with_history_reproduces_scores(recommender):
    table = TABLE.assign(item=TABLE["item"].map("item {}".format))
    model = TableRecommender(recommender, **IDS).fit(table)
    edges = model.item_table()
    assert list(edges) == ["source", "target", "weight"]
    assert edges.groupby("source").weight.is_monotonic_decreasing.all()
    joined = table.merge(edges, left_on="item", right_on="source")
    scores = joined.groupby(["user", "target"]).weight.sum()
    lists = model.recommend()
    assert_allclose(scores[get_pairs(lists)], lists.score, atol=1e-6)


def test_item_table_model_without_weights_raises_type_error():
    model = TableRecommender(PopularRecommender(), **IDS).fit(TABLE)
    with pytest.raises(TypeError, match="PopularRecommender has no item-to-item"):
        model.item_table()

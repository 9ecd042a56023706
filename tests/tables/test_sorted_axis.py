"""Ids in plain arrays behave like ids in a dict."""

import copy
import datetime as dt
import tracemalloc

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skbip import PopularRecommender, TableRecommender
from skbip._validation import Axis, as_ids
from skbip.tables._sorted_axis import SortedAxis, compact_axis

TEXT = st.text("a\0é\ud800\uffff😀", max_size=3)
INTEGERS = st.integers(-3, 3) | st.sampled_from([2**63 - 1, -(2**63)])
OTHER_IDS = [True, None, 1.0, 1.5, np.nan, 2**64, b"a", dt.date(2020, 1, 1), (1,)]


@given(st.sets(TEXT) | st.sets(INTEGERS, min_size=1), st.lists(TEXT | INTEGERS))
def test_sorted_axis_small_queries_match_plain_axis(ids, queries):
    padding = range(100, 200) if int in map(type, ids) else map(str, range(100))
    labels = as_ids(sorted([*ids, *padding]))
    plain = Axis(len(labels), "items", labels)
    axis = compact_axis(plain, max_plain_size=0)
    assert axis.is_small_query(1)
    for id_ in *ids, *queries, *OTHER_IDS:
        assert axis.get_indexer(as_ids([id_])) == plain.get_indexer(as_ids([id_]))
    assert [axis.take_names([i])[0] for i in range(axis.size)] == labels.tolist()
    assert axis.get_indexer(labels).tolist() == list(range(axis.size))


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("make_id", [int, "é{}".format], ids=["int", "str"])
def test_recommend_memory_mapped_large_model_keeps_ids_in_file(
    frame, make_id, tmp_path
):
    n_users = 40_000
    table = frame(
        {"user": [*map(make_id, range(n_users))], "item": np.arange(n_users) % 3}
    )
    model = TableRecommender(PopularRecommender(), user="user", item="item").fit(table)
    assert isinstance(model._users_.axis, SortedAxis)
    users = [make_id(user) for user in (4, 39_999, n_users)]
    expected = pa.table(model.recommend(users, 1, fallback="popular"))
    assert expected["user"].to_pylist() == users
    assert expected["item"].to_pylist() == [0, 1, 0]
    joblib.dump(copy.deepcopy(model), tmp_path / "model")

    tracemalloc.start()
    loaded = joblib.load(tmp_path / "model", mmap_mode="r")
    lists = loaded.recommend(users, 1, fallback="popular")
    known_lists = loaded.recommend(users[:2], 1)
    with pytest.raises(ValueError, match="does not hold"):
        loaded.recommend(users)
    retained_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert retained_bytes < 10 * n_users
    assert pa.table(lists) == expected
    assert pa.table(known_lists) == expected.drop_columns("fallback")[:2]
    assert loaded.users_.tolist() == sorted(map(make_id, range(n_users)))
    assert len(loaded.recommend(k=1)) == n_users

"""Decay, the order of duplicates, outlier times and durations."""

from datetime import time, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Binarizer, FunctionTransformer

from skbip import (
    DirectRecommender,
    PopularRecommender,
    TableRecommender,
    TangentRecommender,
    to_matrix,
)
from skbip.tables import parse_duration
from skbip.tables._time import find_reference_time
from tests.utils import run_python

COLUMNS = {"user": "user", "item": "item", "time": "time"}


def fit_weights(table, recommender=None, **options):
    model = TableRecommender(recommender, **COLUMNS, **options)
    return model.fit(table).interactions_.toarray()


@pytest.mark.parametrize(
    ("times", "half_life"),
    [([0, 10, 20], 10), (pd.date_range("2020", periods=3, freq="10D"), "10D")],
)
def test_fit_half_life_halves_weights(times, half_life):
    table = pd.DataFrame({"user": 0, "item": [0, 1, 2], "time": times})
    assert_allclose(fit_weights(table, half_life=half_life), [[0.25, 0.5, 1]])


@pytest.mark.parametrize(
    ("recommender", "expected"),
    [
        (None, [0.25, 0.25, 1]),
        (PopularRecommender(), [0.25, 0.25, 1]),
        (make_pipeline(DirectRecommender()), [0.25, 0.25, 1]),
        (TangentRecommender(), [1.25, 250, 4]),
    ],
)
def test_fit_half_life_decays_after_model_scales_weight(recommender, expected):
    table = pd.DataFrame(
        {"user": 0, "item": [0, 1, 2], "time": [0, 0, 20], "plays": [5, 1000, 4]}
    )
    actual = fit_weights(table, recommender, weight="plays", half_life=10)
    assert_allclose(actual, [expected])


@pytest.mark.filterwarnings("ignore")
def test_fit_half_life_in_search_decays_after_clipping():
    users, items = np.divmod(np.arange(40), 5)
    table = pd.DataFrame({"user": users, "item": items, "time": items, "stars": 5})
    search = GridSearchCV(DirectRecommender(), {"shrinkage": [1]}, cv=2)
    actual = fit_weights(table, search, weight="stars", half_life=1)
    assert_allclose(actual[0], 2.0 ** np.arange(-4, 1))


@pytest.mark.parametrize("step", [Binarizer(threshold=3), FunctionTransformer()])
def test_fit_pipeline_that_discards_decay_raises_value_error(step):
    table = pd.DataFrame({"user": 0, "item": [0, 1], "time": [0, 1], "stars": 5})
    pipeline = make_pipeline(step, DirectRecommender())
    with pytest.raises(ValueError, match=r"half_life=9 would be lost.*min_weight"):
        fit_weights(table, pipeline, weight="stars", half_life=9)


@pytest.mark.parametrize("rule", ["max", "min", "sum", "mean"])
@pytest.mark.parametrize("weight", ["plays", None])
def test_fit_half_life_aggregates_decayed_rows(rule, weight):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(1, 5, (60, 4)), columns=[*COLUMNS, "plays"])
    decayed = table.assign(plays=table.get(weight, 1) * 0.5 ** ((4 - table.time) / 3))
    expected = decayed.pivot_table("plays", "user", "item", rule, fill_value=0)
    options = {"weight": weight, "half_life": 3, "duplicates": rule}
    model = TableRecommender(TangentRecommender(), **COLUMNS, **options).fit(table)
    assert_allclose(model.interactions_.toarray(), expected)
    assert_allclose(model.user_row(table[table.user == 1]).toarray(), expected[:1])


@pytest.mark.parametrize(
    "recommender", [None, PopularRecommender(), TangentRecommender()]
)
def test_recommend_fallback_with_half_life_prefers_recent_items(recommender):
    table = pd.DataFrame(
        {
            "user": range(5),
            "item": 3 * ["pager"] + 2 * ["phone"],
            "time": 3 * [0] + 2 * [900],
            "stars": 5,
        }
    )
    model = TableRecommender(recommender, **COLUMNS, weight="stars", half_life=7)
    lists = model.fit(table).recommend(99, 2, fallback="popular")
    assert list(lists.item) == ["phone", "pager"]


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize(("rule", "expected"), [("last", 2), ("first", 5)])
@pytest.mark.parametrize("step", [1, -1])
def test_fit_first_and_last_follow_time(frame, rule, expected, step):
    rows = {"user": [0] * 3, "item": [0] * 3, "time": [25, 25, 21], "stars": [2, 1, 5]}
    table = frame({name: values[::step] for name, values in rows.items()})
    assert fit_weights(table, weight="stars", duplicates=rule) == expected
    assert (
        to_matrix(table, "user", "item", "stars", rule, time="time")[0].data == expected
    )


def test_fit_outlier_time_does_not_move_reference_time():
    times = [*pd.date_range("2025", periods=8, freq="30D"), pd.Timestamp("2099-12-31")]
    table = pd.DataFrame({"user": 0, "item": range(9), "time": times})
    model = TableRecommender(**COLUMNS, half_life="30D").fit(table)
    expected = [[*2.0 ** np.arange(-7, 1), 1]]
    assert_allclose(model.interactions_.toarray(), expected)
    assert_allclose(model.user_row(table).toarray(), expected)
    assert model.interactions_.get_events().last_times.max() == times[7].timestamp()


def test_recommend_fallback_with_half_life_ignores_dislikes():
    table = pd.DataFrame({"user": range(3), "item": [0, 0, 1], "stars": [1, 1, 5]})
    options = {"weight": "stars", "min_weight": 4, "half_life": 7}
    model = TableRecommender(PopularRecommender(), **COLUMNS, **options)
    model.fit(table.assign(time=0))
    assert model._get_fallback_scores().tolist() == [0, 1]


def test_user_row_later_history_moves_that_users_reference_time():
    table = pd.DataFrame({"user": 0, "item": [0, 1], "time": [0, 10]})
    model = TableRecommender(**COLUMNS, half_life=10).fit(table)
    for times, expected in [
        ([0, 5], [0.5, 0.5**0.5]),
        ([10, 30], [0.25, 1]),
        ([1000, 1010], [0.5, 1]),
    ]:
        assert_allclose(model.user_row(table.assign(time=times)).toarray(), [expected])


@pytest.mark.parametrize("half_life", [None, 7, 180])
def test_find_reference_time_ignores_few_times_after_long_gap(half_life):
    times = np.random.default_rng(0).uniform(0, 365, 10_000)
    for outliers in [], [730], [450, 730, 1e6], 100 * [730]:
        assert find_reference_time(np.r_[times, outliers], half_life) == times.max()
    for regular_times in [380], 200 * [730]:
        actual = find_reference_time(np.r_[times, regular_times], half_life)
        assert actual == regular_times[0]


def test_find_reference_time_few_distinct_times_need_eight_half_lives():
    times = np.array(9 * [0.0] + [80.0])
    assert find_reference_time(times, 10) == find_reference_time(times, None) == 80
    assert find_reference_time(times, 9.9) == 0


@pytest.mark.parametrize(
    ("duration", "hours"),
    [
        ("30D", 720),
        ("30d", 720),
        ("1.5 days", 36),
        ("1d 12h", 36),
        ("2W", 336),
        ("90min", 1.5),
        ("P1DT30M", 24.5),
        ("1 days 02:30:00", 26.5),
        (timedelta(hours=5), 5),
        (pd.Timedelta(hours=5), 5),
        (np.timedelta64(1, "W"), 168),
    ],
)
def test_parse_duration_valid_input_returns_seconds(duration, hours):
    assert parse_duration(duration, "half_life") == 3600 * hours


@pytest.mark.parametrize(
    ("half_life", "message"),
    [
        ("6m", "minutes or months.*'6min'.*'180D'"),
        ("6M", "minutes or months"),
        ("P1M", "minutes or months"),
        ("1y", "fixed length"),
        ("30", "fixed length"),
        ("-3D", "fixed length"),
        (np.timedelta64(1, "M"), "fixed length"),
        (30, "holds dates, so half_life must be a duration"),
        ("0D", "half_life"),
    ],
)
def test_fit_invalid_half_life_raises_value_error(half_life, message):
    table = pd.DataFrame({"user": [0], "item": 0, "time": pd.Timestamp("2020")})
    with pytest.raises(ValueError, match=message):
        fit_weights(table, half_life=half_life)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({}, "no column 'time'"),
        ({"time": [1, None]}, "'time' is missing a value in 1 of 2"),
        ({"time": [1, np.inf]}, "'time' holds infinite times"),
        ({"time": ["2020", "2021"]}, "'time' must hold numbers, dates or times"),
        ({"time": [time(1), time(2)]}, "'time' holds times of day"),
    ],
)
def test_fit_invalid_time_column_raises_value_error(columns, message):
    with pytest.raises(ValueError, match=message):
        fit_weights(
            pl.DataFrame({"user": [0, 1], "item": [0, 1]} | columns, strict=False)
        )


def test_to_matrix_unused_time_raises_value_error():
    with pytest.raises(ValueError, match="has no effect with duplicates='max'"):
        to_matrix(pd.DataFrame({"u": [0], "i": 0, "t": 0}), "u", "i", time="t")


def test_fit_polars_table_does_not_need_pandas():
    program = """
import datetime, sys
sys.modules["pandas"] = None
import polars as pl, skbip
table = pl.DataFrame({"u": [0], "i": [0], "t": [datetime.date(2020, 1, 1)]})
options = {"user": "u", "item": "i", "time": "t", "half_life": "180D"}
skbip.TableRecommender(skbip.PopularRecommender(), **options).fit(table).recommend()
"""
    run_python(program)


def make_sequences(n_users=300, n_items=60):
    """Return a log in which each user takes five consecutive items, a day apart."""
    starts = np.random.default_rng(0).integers(n_items, size=n_users)
    users, steps = np.divmod(np.arange(5 * n_users), 5)
    items = (starts[users] + steps) % n_items
    return pd.DataFrame({"user": users, "item": items, "time": users + steps})


def test_recommend_with_time_predicts_next_item_for_any_row_order():
    table = make_sequences()
    next_items = (table.groupby("user")["item"].last() + 1) % 60
    model = TableRecommender(**COLUMNS).fit(table)
    lists = model.recommend(k=1)
    assert np.mean(lists["item"] == next_items) > 0.95
    timeless = TableRecommender(user="user", item="item").fit(table).recommend(k=1)
    assert np.mean(timeless["item"] == next_items) < 0.7
    shuffled = table.sample(frac=1, random_state=0)
    assert_frame_equal(clone(model).fit(shuffled).recommend(k=1), lists)
    assert_frame_equal(model.recommend_from(shuffled, k=1), lists)
    assert_allclose(model.score_pairs(lists), lists.score, rtol=1e-6)
    explanation = model.explain(0, lists["item"][0])
    assert explanation.contributions.sum() == pytest.approx(lists.score[0])


def test_fit_with_time_stores_aggregates_of_liked_pairs():
    table = pd.DataFrame(
        {"user": 0, "item": [2, 1, 2, 0], "time": [9, 5, 3, 4], "stars": [1, 0, 1, 1]}
    )
    model = TableRecommender(PopularRecommender(), **COLUMNS, weight="stars").fit(table)
    expected = [[4, 9], [4, 3], [1, 2]]  # last times, first times and counts
    for row in (
        model.interactions_,
        model.user_row(table),
        model.held_out(table).history,
    ):
        assert_allclose(row.get_events(), expected)


def test_recommend_without_exclude_seen_ranks_most_repeated_item_first():
    rng = np.random.default_rng(0)
    users = np.arange(100).repeat(30)
    items = np.where(rng.random(3000) < 0.5, users % 50, rng.integers(50, size=3000))
    table = pd.DataFrame({"user": users, "item": items, "time": rng.random(3000)})
    lists = TableRecommender(**COLUMNS).fit(table).recommend(k=1, exclude_seen=False)
    assert np.mean(lists["item"] == lists.user % 50) > 0.95


@pytest.mark.parametrize("recommender", [None, TangentRecommender()])
def test_recommend_fallback_with_time_follows_trend(recommender):
    items = 120 * ["pager"] + 80 * ["phone"]
    table = pd.DataFrame({"user": range(200), "item": items, "time": range(200)})
    model = TableRecommender(recommender, **COLUMNS).fit(table)
    assert list(model.recommend(999, fallback="popular")["item"]) == ["phone", "pager"]


def test_recommend_from_invalid_time_column_raises_value_error():
    table = pd.DataFrame({"user": 0, "item": [0, 1], "time": [0, 1]})
    model = TableRecommender(PopularRecommender(), **COLUMNS).fit(table)
    with pytest.raises(ValueError, match="no column 'time'"):
        model.recommend_from(table.drop(columns="time"))
    with pytest.raises(ValueError, match="must hold numbers, as in the fit"):
        model.recommend_from(table.assign(time=pd.Timestamp("2020")))


def test_fit_pipeline_step_that_builds_a_new_matrix_keeps_the_times():
    table = make_ordered_table()
    pipeline = make_pipeline(FunctionTransformer(np.log1p), DirectRecommender())
    actual = TableRecommender(pipeline, weight="plays", **COLUMNS).fit(table)
    expected = TableRecommender(weight="plays", **COLUMNS).fit(
        table.assign(plays=np.log1p(table.plays))
    )
    assert expected.recommender_.recency_ > 0
    assert_frame_equal(actual.recommend(k=3), expected.recommend(k=3))


def make_ordered_table():
    """Return a log in which each user takes eight consecutive items of a cycle."""
    starts = np.random.default_rng(0).integers(60, size=400)
    users, steps = np.divmod(np.arange(3200), 8)
    items = (starts[users] + steps) % 60
    return pd.DataFrame({"user": users, "item": items, "time": steps, "plays": 3.0})

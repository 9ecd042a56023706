"""Tables that a query engine aggregates give the result of the eager table."""

import itertools

import dask.dataframe as dd
import duckdb
import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from distributed import Client
from numpy.testing import assert_allclose, assert_array_equal

from skbip import PopularRecommender, TableRecommender, TangentRecommender, to_matrix
from skbip.tables._group_by import PAIR_KEYS, group_by_pair

#: How each engine receives a pandas frame, and the type of its results.
ENGINES = {
    "polars": (lambda table: pl.from_pandas(table).lazy(), pl.DataFrame),
    "arrow": (lambda table: pa.table(table), pa.Table),
    "duckdb": (lambda table: duckdb.from_arrow(pa.table(table)), pa.Table),
    "dask": (lambda table: dd.from_pandas(table, npartitions=3), pd.DataFrame),
}
COLUMNS = {"user": "user", "item": "item", "time": "time"}


def make_events(n_events=400):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "user": rng.integers(20, size=n_events).astype("int32"),
            "item": rng.choice(list("abcdefghijklmné"), n_events),
            "stars": rng.integers(11, size=n_events) / 2,
            # Few distinct times, so that some events of one pair are simultaneous.
            "time": pd.Timestamp("2025")
            + pd.to_timedelta(rng.integers(9, size=n_events), "D"),
        }
    )


EVENTS = make_events()


@pytest.fixture(params=ENGINES)
def engine(request):
    return request.param


@pytest.fixture
def convert(engine):
    return ENGINES[engine][0]


def assert_same_fit(table, eager_table, recommender, **options):
    actual = TableRecommender(recommender, **options).fit(table)
    expected = TableRecommender(recommender, **options).fit(eager_table)
    assert_array_equal(actual.users_, expected.users_)
    assert_array_equal(actual.items_, expected.items_)
    assert_array_equal(actual.dislikes_.toarray(), expected.dislikes_.toarray())
    assert_allclose(actual.interactions_.toarray(), expected.interactions_.toarray())
    assert_allclose(
        actual.interactions_.get_events(),
        expected.interactions_.get_events(),
        rtol=1e-15,
    )
    return actual, expected


@pytest.mark.parametrize("rule", ["max", "min", "sum", "mean", "first", "last"])
@pytest.mark.parametrize(
    "options",
    [{}, {"half_life": "2D"}, {"weight": "stars", "min_weight": 2, "half_life": "2D"}],
    ids=["plain", "decay", "weights"],
)
def test_fit_each_duplicates_rule_matches_eager_fit(convert, rule, options):
    options = COLUMNS | options | {"duplicates": rule}
    assert_same_fit(convert(EVENTS), EVENTS, PopularRecommender(), **options)


@pytest.mark.parametrize(
    ("times", "half_life"),
    [
        (EVENTS.time.dt.tz_localize("Asia/Tokyo"), "2D"),
        (EVENTS.time.astype("date32[pyarrow]"), "2D"),
        (EVENTS.time.dt.as_unit("ns"), "2D"),
        (EVENTS.time - EVENTS.time.min(), "2D"),
        (EVENTS.time.dt.day, 2),
        (EVENTS.time.mask(EVENTS.index == 7, pd.Timestamp("2099")), "2D"),
    ],
    ids=["zoned", "date", "nanoseconds", "duration", "integer", "outlier"],
)
def test_fit_time_dtypes_match_eager_fit(convert, times, half_life):
    events = EVENTS.assign(time=times)
    options = COLUMNS | {"weight": "stars", "duplicates": "sum", "half_life": half_life}
    assert_same_fit(convert(events), events, TangentRecommender(), **options)


def test_queries_after_lazy_fit_return_engines_eager_frame(engine, convert):
    train, test = EVENTS[:150], EVENTS[150:].reset_index(drop=True)
    actual, expected = assert_same_fit(convert(train), train, None, **COLUMNS)
    for query in [
        lambda model, _: model.recommend([3, 99], fallback="popular"),
        lambda model, _: model.similar_items("é"),
        lambda model, table: model.recommend_from(table),
        lambda model, table: model.recommend(exclude=table),
    ]:
        lists, expected_lists = query(actual, convert(test)), query(expected, test)
        assert isinstance(lists, ENGINES[engine][1])
        pd.testing.assert_frame_equal(
            nw.from_native(lists).to_pandas(), expected_lists, check_dtype=False
        )
    assert actual.score(convert(test)) == pytest.approx(expected.score(test))


@pytest.mark.parametrize(
    "names",
    [
        ['a"; DROP TABLE t; --', "select", "it's"],
        ["^.*$", "a.b", "1 + 1"],
        ["weight", "row", "column"],
    ],
)
def test_to_matrix_column_names_are_taken_literally(convert, names):
    events = EVENTS.set_axis([*names, "time"], axis=1)
    actual = to_matrix(convert(events), *names, "sum")[0]
    assert_allclose(actual.toarray(), to_matrix(events, *names, "sum")[0].toarray())


def test_to_matrix_unused_categories_get_no_column(convert):
    items = pd.Categorical(EVENTS["item"], ["z", *sorted(set(EVENTS["item"]))[::-1]])
    actual, _, ids = to_matrix(convert(EVENTS.assign(item=items)), "user", "item")
    expected, _, expected_ids = to_matrix(EVENTS, "user", "item")
    assert_array_equal(ids, expected_ids)
    assert_array_equal(actual.toarray(), expected.toarray())


@pytest.mark.parametrize(
    ("column", "values", "message"),
    [
        ("item", ["x", None, None], "'item' is missing a value in 2 of 3"),
        ("stars", [1, np.nan, 1], "'stars' is missing a value in 1 of 3"),
        ("stars", [1, -1, 1], "'stars' has weights from -1"),
        ("stars", [1, np.inf, 1], "must be finite"),
        ("stars", ["1", "2", "3"], "'stars' must hold numbers"),
        ("time", [1, np.nan, 1], "'time' is missing a value in 1 of 3"),
        ("time", ["1", "2", "3"], "'time' must hold numbers, dates or times"),
    ],
)
def test_fit_invalid_column_raises_eager_error(convert, column, values, message):
    columns = {"user": 0, "item": "x", "stars": 1, "time": [1, 2, 3], column: values}
    with pytest.raises(ValueError, match=message):
        TableRecommender(**COLUMNS, weight="stars").fit(convert(pd.DataFrame(columns)))


@pytest.mark.parametrize(
    "wrap", [pl.LazyFrame, pa.table, lambda c: duckdb.from_arrow(pa.table(c))]
)
@pytest.mark.parametrize("column", ["stars", "time"])
def test_fit_nan_that_is_not_null_raises_value_error(wrap, column):
    columns = {"user": [0, 0], "item": [0, 0], "stars": [1, 1], "time": [1, 1]}
    table = wrap(columns | {column: [1.0, np.nan]})
    with pytest.raises(ValueError, match=f"'{column}' is missing a value in 1 of 2"):
        TableRecommender(**COLUMNS, weight="stars").fit(table)


@pytest.mark.parametrize("batch_size", [7, 150])
@pytest.mark.parametrize("engine", ["polars", "arrow"])
def test_group_by_pair_many_batches_match_pandas(convert, batch_size):
    events = EVENTS.rename(columns={"user": "row", "item": "column"})
    stars = nw.col("stars")
    aggregates = {name: (stars, name) for name in ("min", "max", "sum")}
    aggregates["size"] = nw.lit(1, nw.Int64), "len"
    actual = group_by_pair(
        nw.from_native(convert(events)).lazy(), aggregates, batch_size
    )
    expected = events.groupby(PAIR_KEYS, as_index=False).stars.agg(list(aggregates))
    pd.testing.assert_frame_equal(actual.sort(PAIR_KEYS).to_pandas(), expected)


def test_to_matrix_changing_lazy_table_raises_value_error():
    n_passes = itertools.count()
    items = pl.col("user").map_batches(lambda ids: ids % (2 + next(n_passes)), pl.Int32)
    table = pl.from_pandas(EVENTS).lazy().with_columns(item=items)
    with pytest.raises(ValueError, match="different rows in two passes"):
        to_matrix(table, "user", "item", "stars", "last", time="time")


def test_to_matrix_invalid_table_raises_value_error(convert):
    with pytest.raises(ValueError, match="no column 'x'"):
        to_matrix(convert(EVENTS), "user", "x")
    with pytest.raises(ValueError, match="no rows"):
        to_matrix(convert(EVENTS[:0]), "user", "item", "stars")
    with pytest.raises(ValueError, match=r"user=0, item='.' occurs more than once"):
        to_matrix(convert(EVENTS), "user", "item", duplicates="error")


def test_to_matrix_last_without_time_needs_row_order(engine, convert):
    arguments = "user", "item", "stars", "last"
    if engine == "arrow":
        actual = to_matrix(convert(EVENTS), *arguments)[0]
        assert_array_equal(actual.toarray(), to_matrix(EVENTS, *arguments)[0].toarray())
    else:
        with pytest.raises(ValueError, match="duplicates='last' needs `time`"):
            to_matrix(convert(EVENTS), *arguments)


def test_fit_parquet_on_distributed_cluster_matches_eager_fit(tmp_path):
    dd.from_pandas(EVENTS, npartitions=4).to_parquet(tmp_path)
    options = COLUMNS | {"weight": "stars", "half_life": "2D"}
    cluster = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "threads_per_worker": 1,
    }
    with Client(n_workers=2, processes=True, **cluster) as client:
        for rule in "sum", "last":
            table = dd.read_parquet(tmp_path)
            model = PopularRecommender()
            assert_same_fit(table, EVENTS, model, **options, duplicates=rule)
        n_tasks = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert all(n_tasks.values())

from datetime import UTC, date, datetime, timedelta
from itertools import pairwise

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skbip.model_selection import LeaveLastOut, TimeSplit, UserHoldoutSplit

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {"user": RNG.geometric(0.1, 300).astype(str), "time": RNG.integers(40, size=300)},
    index=RNG.permutation(300),
)


def list_splits(splitter, table):
    return [(train.tolist(), test.tolist()) for train, test in splitter.split(table)]


def test_user_holdout_split_holds_out_fraction_of_each_user():
    splitter = UserHoldoutSplit("user", n_splits=3, holdout=0.3, random_state=0)
    splits = list_splits(splitter, TABLE)
    assert splits == list_splits(splitter, pl.DataFrame(TABLE.to_dict("list")))
    assert len({tuple(test) for _, test in splits}) == splitter.get_n_splits() == 3
    for train, test in splits:
        assert sorted(train + test) == list(range(300))
        test_counts = TABLE.user.iloc[test].value_counts()
        for user, size in TABLE.user.value_counts().items():
            assert test_counts.get(user, 0) == int(0.3 * size + 0.5)


@given(st.integers(1, 3), st.integers(1, 3))
def test_leave_last_out_matches_pandas(n_last, n_splits):
    splitter = LeaveLastOut("user", "time", n_last=n_last, n_splits=n_splits)
    left = TABLE.reset_index(drop=True).sort_values("time", kind="stable")
    for train, test in reversed(list_splits(splitter, TABLE)):
        users = left.groupby("user")
        expected = users.tail(n_last).index.difference(users.head(1).index)
        left = left.drop(expected)
        assert (train, test) == (sorted(left.index), sorted(expected))


@pytest.mark.parametrize("test_size", [None, 0.1, 40])
def test_time_split_trains_only_on_earlier_rows(test_size):
    splits = list_splits(TimeSplit("time", n_splits=3, test_size=test_size), TABLE)
    times = TABLE.time.to_numpy()
    for train, test in splits:
        assert train == np.flatnonzero(times < times[test].min()).tolist()
        assert abs(len(test) - {None: 60, 0.1: 30, 40: 40}[test_size]) < 12
    assert sum(map(len, splits[-1])) == 300


@pytest.mark.parametrize(
    "times",
    [
        pd.Series(pd.to_datetime([3, 1, 2], utc=True)).dt.tz_convert("Asia/Tokyo"),
        pd.Series([2**62 + 3, 2**62 + 1, 2**62 + 2], dtype="Int64"),
        pd.Series([date(2000, 1, day) for day in (3, 1, 2)]),
        pl.Series([date(2000, 1, day) for day in (3, 1, 2)]),
        pl.Series([datetime(2000, 1, 1) + timedelta(day) for day in (3, 1, 2)]),
    ],
)
def test_splitters_accept_dates(times):
    frame = pd.DataFrame if isinstance(times, pd.Series) else pl.DataFrame
    table = frame({"user": [0, 0, 0], "time": times})
    for splitter in TimeSplit("time"), LeaveLastOut("user", "time"):
        assert list_splits(splitter, table) == [([1, 2], [0])]


@pytest.mark.parametrize(
    ("splitter", "message"),
    [
        (TimeSplit("user"), "Convert it first"),
        (TimeSplit("day"), "no column 'day'"),
        (TimeSplit("time", test_size=300), "0 training rows"),
        (TimeSplit("time", test_size="7D"), "holds no dates"),
        (TimeSplit("time", cutoff="2025-01-01"), "Pass a number"),
        (TimeSplit("time", cutoff=40), "0 test rows"),
        (TimeSplit("time", cutoff=0), "0 training rows"),
        (LeaveLastOut("user", "time", n_splits=100), "0 test rows"),
        (UserHoldoutSplit("user", n_splits=0), "n_splits"),
    ],
)
def test_splitters_impossible_split_raises_value_error(splitter, message):
    with pytest.raises(ValueError, match=message):
        list_splits(splitter, TABLE)


def test_leave_last_out_keep_ties_holds_out_whole_basket():
    table = pd.DataFrame({"user": [0, 0, 0, 1, 1], "day": [1, 2, 2, 5, 5]})
    [(train, test)] = LeaveLastOut("user", "day", keep_ties=True).split(table)
    assert (list(train), list(test)) == ([0, 3, 4], [1, 2])


DAYS = pd.DataFrame(
    {"time": pd.Timestamp("2025-03-01") + pd.to_timedelta(TABLE.time, "D")}
)


@pytest.mark.parametrize(
    "table",
    [
        DAYS,
        pl.from_pandas(DAYS).cast(pl.Date),
        DAYS.assign(time=DAYS.time.dt.tz_localize("Asia/Tokyo")),
        DAYS.assign(time=DAYS.time.dt.tz_localize("-05:00")),
    ],
)
@pytest.mark.parametrize(
    ("options", "bounds"),
    [
        ({"test_size": "7D"}, [33, 40]),
        ({"test_size": timedelta(days=5), "n_splits": 2}, [30, 35, 40]),
        ({"cutoff": "2025-03-11"}, [10, 40]),
        ({"cutoff": np.datetime64("2025-03-11T00:00:01")}, [11, 40]),
        ({"cutoff": date(2025, 3, 11), "test_size": "3D", "n_splits": 2}, [10, 13, 16]),
    ],
)
def test_time_split_duration_or_cutoff_gives_expected_days(table, options, bounds):
    days = TABLE.time.to_numpy()
    expected = [
        (
            list(*np.nonzero(days < start)),
            list(*np.nonzero((days >= start) & (days < stop))),
        )
        for start, stop in pairwise(bounds)
    ]
    assert list_splits(TimeSplit("time", **options), table) == expected


@pytest.mark.parametrize(
    "options", [{"test_size": "0D"}, {"test_size": "6m"}, {"cutoff": 5}]
)
def test_time_split_invalid_duration_or_cutoff_raises_value_error(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        list_splits(TimeSplit("time", **options), DAYS)


def test_time_split_numeric_cutoff_starts_first_window():
    table = pd.DataFrame({"time": range(8)})
    splits = list_splits(TimeSplit("time", cutoff=2, n_splits=2), table)
    assert [test for _, test in splits] == [[2, 3, 4], [5, 6, 7]]
    assert list_splits(TimeSplit("time", cutoff=1.5, test_size=1), table) == [
        ([0, 1], [2])
    ]


def test_time_split_zoned_cutoff_needs_zoned_column():
    splitter = TimeSplit("time", cutoff=datetime(2025, 3, 10, 15, tzinfo=UTC))
    tokyo = DAYS.assign(time=DAYS.time.dt.tz_localize("Asia/Tokyo"))
    assert list_splits(splitter, tokyo) == list_splits(
        TimeSplit("time", cutoff=10), TABLE
    )
    with pytest.raises(ValueError, match="no time zone"):
        list_splits(splitter, DAYS)

"""Wide data frames: what is rejected, and what must not be."""

import tracemalloc
from datetime import date, datetime, time, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

from skbip import DirectRecommender, LeverageProjector, PopularRecommender
from skbip._validation import check_data, check_matrix, convert_like
from skbip._validation.matrices import check_entries

RNG = np.random.default_rng(0)
COUNTS = RNG.poisson(1.0, (30, 12))
NAMES = list("abcdefghijkl")
IDS = RNG.choice(10**6, 30, replace=False)
USERS, ITEMS = np.nonzero(RNG.random((30, 20)) < 0.4)
RATINGS = RNG.integers(1, 6, len(USERS))
libraries = pytest.mark.parametrize(
    "make_frame", [pd.DataFrame, pl.DataFrame, pa.table]
)


def add_counts(**columns):
    return dict(zip(NAMES, COUNTS.T, strict=True)) | columns


@libraries
@pytest.mark.parametrize(
    "table",
    [
        {"user": [1, 1, 2, 2], "item": [5, 5, 5, 6], "rating": [4.5, 3.0, 1.0, 2.0]},
        {"StockCode": [5, 5, 6], "CustomerID": [1, 1, 2]},
        {"u": USERS, "i": ITEMS, "r": RATINGS},
        {"r": RATINGS, "from": USERS * 977, "to": ITEMS + 10**9},
        {"who": np.tile(USERS, 2), "what": np.tile(ITEMS, 2)},
    ],
    ids=["user and item", "camel case", "short names", "large ids", "repeated pairs"],
)
def test_check_data_long_table_raises(make_frame, table):
    with pytest.raises(ValueError, match=r"long table.*to_matrix.*TableRecommender"):
        check_data(make_frame(table))


@pytest.mark.parametrize("estimator", [DirectRecommender(), LeverageProjector()])
def test_fit_long_table_without_header_raises(estimator):
    with pytest.raises(ValueError, match="to_matrix"):
        estimator.fit(pd.DataFrame(np.c_[USERS, ITEMS, RATINGS]))


@libraries
@pytest.mark.parametrize(
    "name",
    ["ID Number", "id_client", "userid", "Account No.", "Patient #", "customer", "Id"],
)
def test_check_data_named_id_column_raises(make_frame, name):
    with pytest.raises(ValueError, match=f"{name!r} of X looks like ids"):
        check_data(make_frame(add_counts(**{name: IDS})))


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame(add_counts(z=np.arange(100, 130))),
        pd.DataFrame(COUNTS > 0).assign(z=IDS),
        pd.DataFrame(COUNTS).assign(z=np.arange(30)).astype(pd.SparseDtype(int, 0)),
    ],
    ids=["consecutive", "beside binary columns", "sparse"],
)
def test_check_data_unnamed_id_column_raises(frame):
    with pytest.raises(ValueError, match="'z' of X looks like ids"):
        check_data(frame)


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame(add_counts(id=[0] * 28 + [2, 3], user=COUNTS[:, 0])),
        pd.DataFrame(add_counts(number=COUNTS[:, 0], id_7=IDS, total=IDS)),
        pd.DataFrame(COUNTS[:, :3], columns=["book", "film", "song"]),
        pd.DataFrame(np.arange(120).reshape(10, 12).T),
    ],
    ids=["word counts", "large counts", "categories", "all consecutive"],
)
def test_check_data_counts_are_accepted(frame):
    assert_array_equal(check_data(frame).toarray(), frame)


@pytest.mark.parametrize("mean", [1, 5, 50, 5000])
@pytest.mark.parametrize("n_rows", [6, 20, 60, 300])
def test_check_data_narrow_random_counts_are_accepted(n_rows, mean):
    for seed in range(5):
        counts = np.random.default_rng(seed).poisson(mean, (n_rows, 4))
        assert_array_equal(check_data(pd.DataFrame(counts)).toarray(), counts)


@libraries
@pytest.mark.parametrize(
    "value", [date(2020, 1, 1), datetime(2020, 1, 1), timedelta(1), time(1), "007"]
)
def test_check_matrix_non_numeric_column_raises(make_frame, value):
    with pytest.raises(ValueError, match=r"numbers.*\['when'\]"):
        check_matrix(make_frame({"x": [1, 0], "when": [value] * 2}))


def test_check_matrix_lazy_frame_raises():
    with pytest.raises(TypeError, match="Collect it first"):
        check_matrix(pl.LazyFrame(add_counts()))


def test_fit_arrow_table_records_column_names():
    table = pa.table(add_counts())
    lists = PopularRecommender().fit(table).recommend(table, candidates=["c"])
    assert set(lists.items.compressed()) == {2}


@pytest.mark.parametrize(
    "convert",
    [
        lambda X: X.astype("Sparse[float]"),
        lambda X: X.astype("Sparse[int]"),
        lambda X: X.astype(pd.SparseDtype(int, 1)),
        lambda X: X.astype({"a": "Sparse[float]", "b": "Int64"}),
        lambda X: X.astype("Sparse[int]") != 2,
        lambda X: X.astype("Sparse[int]") > 1,
    ],
    ids=["NaN fill", "zero fill", "other fill", "mixed", "True fill", "False fill"],
)
def test_check_matrix_sparse_frame_equals_dense_frame(convert):
    frame = convert(pd.DataFrame(add_counts()))
    assert_array_equal(check_matrix(frame).toarray(), frame.to_numpy(float))


def test_check_entries_sparse_frame_keeps_nan():
    frame = pd.DataFrame([[np.nan, 0], [2, 1]]).astype("Sparse[float]")
    assert_array_equal(check_entries(frame, allow_nan=True).toarray(), frame.to_numpy())
    with pytest.raises(ValueError, match="fillna"):
        check_matrix(frame)


def test_sparse_frame_is_never_densified():
    X = sp.random_array((20_000, 200), density=0.002, format="csr", rng=0)
    frame = pd.DataFrame.sparse.from_spmatrix(X)
    tracemalloc.start()
    try:
        actual = check_data(convert_like(frame, check_data(frame)))
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (actual != X).nnz == 0
    assert peak_bytes < 0.1 * 8 * np.prod(X.shape)

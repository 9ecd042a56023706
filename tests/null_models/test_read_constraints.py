import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

from skbip import LeverageProjector
from skbip.null_models import Windows, read_constrained_matrix

RNG = np.random.default_rng(0)
ALLOWED = RNG.random((12, 9)) < 0.7
LINKS = ALLOWED & (RNG.random(ALLOWED.shape) < 0.5)
WITH_NAN = pd.DataFrame(np.where(ALLOWED, LINKS, np.nan), columns=list("abcdefghi"))
CONTAINERS = {
    "numpy": pd.DataFrame.to_numpy,
    "masked": lambda frame: np.ma.masked_invalid(frame.to_numpy()),
    "scipy": lambda frame: sp.csr_array(frame.to_numpy()),
    "pandas": lambda frame: frame,
    "nullable": lambda frame: frame.astype("boolean"),
    "polars": lambda frame: pl.DataFrame(frame.to_dict("list")),
    "nan fill": lambda frame: frame.astype("Sparse[float]"),
    "zero fill": lambda frame: frame.astype(pd.SparseDtype(float, 0)),
    "mixed": lambda frame: frame.astype({"a": "Sparse[float]"}),
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_read_constrained_matrix_accepts_nan_only_in_forbidden_cells(container):
    X = CONTAINERS[container](WITH_NAN)
    data = read_constrained_matrix(X, None, ALLOWED)
    assert_array_equal(data.links.toarray(), LINKS)
    assert_array_equal(data.mask.to_csr().toarray(), ALLOWED)
    row, column = np.argwhere(~ALLOWED)[-1]
    allowed = ALLOWED.copy()
    allowed[row, column] = True
    with pytest.raises(ValueError, match=f"X is NaN .* row {row} and column"):
        read_constrained_matrix(X, None, allowed)


@pytest.mark.parametrize("fill_value", [0, 10, np.nan])
def test_fit_with_sparse_frame_as_allowed_equals_dense_result(fill_value):
    codes = WITH_NAN.fillna(10).astype(pd.SparseDtype(float, fill_value))
    projector = LeverageProjector(solver="curveball", n_resamples=20, random_state=0)
    expected = projector.fit_transform(WITH_NAN, allowed=ALLOWED).toarray()
    X = WITH_NAN.astype("Sparse[float]")
    for allowed in codes != 10, X.notna(), (codes != 10).iloc[::-1, ::-1]:
        actual = projector.fit_transform(X, allowed=allowed)
        assert_array_equal(actual.toarray(), expected)


def test_read_constrained_matrix_keeps_nan_filled_sparse_frame_sparse():
    values = np.where(np.arange(50_000) % 500, np.nan, 1)
    X = pd.DataFrame(dict.fromkeys(range(200), pd.arrays.SparseArray(values)))
    allowed = X.notna()
    read_constrained_matrix(X[:5], None, allowed[:5])  # compiles
    tracemalloc.start()
    data = read_constrained_matrix(X, None, allowed)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert data.links.nnz == data.mask.to_csr().nnz == 20_000
    assert peak_bytes < 2 * X.size  # a dense copy takes 8 bytes a cell


def test_windows_allow_closed_overlapping_spans():
    row_start, column_start = RNG.integers(5, size=12), RNG.integers(5, size=9)
    windows = Windows(
        row_start=row_start,
        row_end=row_start + 1,
        column_start=column_start,
        column_end=column_start + 2.0,
    )
    gap = row_start[:, None] - column_start
    for rows in slice(None), [3, 1]:
        X = np.zeros(gap[rows].shape)
        actual = read_constrained_matrix(X, None, windows[rows]).mask.to_csr()
        assert_array_equal(actual.toarray(), (gap[rows] >= -1) & (gap[rows] <= 2))


@pytest.mark.parametrize(
    ("allowed", "message"),
    [
        (ALLOWED * 5, "only 0 and 1; got 5"),
        (WITH_NAN, "no missing values"),
        (WITH_NAN.astype("Sparse[float]"), "no missing values"),
        (Windows(row_start=[1] * 12, row_end=[1] * 11 + [0]), "after row_end for 11"),
        (Windows(column_end=[1] * 8 + [None]), "column_end is missing for 8"),
        (Windows(column_end=["2020"] * 9), "all numbers or all times"),
    ],
)
def test_read_constrained_matrix_invalid_allowed_raises_value_error(allowed, message):
    with pytest.raises(ValueError, match=message):
        read_constrained_matrix(LINKS, None, allowed)

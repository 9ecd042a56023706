"""EventMatrix keeps each entry's times through the operations of scikit-learn."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import Binarizer

from skbip.recommenders import EventMatrix

ROWS, COLUMNS, TIMES = np.random.default_rng(0).integers(1, [12, 9, 50], (150, 3)).T
X = EventMatrix.from_events(ROWS, COLUMNS, TIMES)


def to_dense_times(matrix):
    entries = matrix.get_events().last_times, matrix.indices, matrix.indptr
    return sp.csr_array(entries, matrix.shape).toarray()


def test_from_events_equals_groupby():
    expected = pd.Series(TIMES).groupby([ROWS, COLUMNS]).agg(["max", "min", "size"])
    assert_array_equal(np.transpose(X.get_events()), expected)
    assert list(zip(*X.nonzero(), strict=True)) == list(expected.index)


@pytest.mark.parametrize(
    "select",
    [
        lambda X: X[[5, 0, 5, 2]],
        lambda X: X[3:8],
        lambda X: X[[-1]],
        lambda X: X[:0],
        lambda X: X[::-2, 2:6],
        lambda X: X[np.ix_([3, 1], [5, 2])],
        lambda X: X[:, [4, 1, 2]],
        lambda X: X[np.arange(12) % 2 == 0][1:],
        lambda X: train_test_split(X, random_state=0)[1],
        lambda X: pickle.loads(pickle.dumps(X)).astype(np.float32).copy(),
        lambda X: clone(X, safe=False),
    ],
)
def test_indexing_and_copying_keep_times_aligned(select):
    assert_array_equal(to_dense_times(select(X)), select(to_dense_times(X)))


def test_take_rows_negative_index_gives_empty_row():
    expected = to_dense_times(X)[[7, 0, 3]]  # row 0 is empty
    assert_array_equal(to_dense_times(X.take_rows(np.array([7, -1, 3]))), expected)


def test_binarizer_keeps_times_of_remaining_entries():
    times = to_dense_times(X)
    binary = Binarizer(threshold=30).fit_transform(X.with_weights(times))
    assert_array_equal(to_dense_times(binary), times * (times > 30))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: EventMatrix.from_events([0], [0], [np.nan]), "times is missing"),
        (
            lambda: EventMatrix.from_events([0], [0], np.array(["NaT"], "M8[D]")),
            "missing",
        ),
        (
            lambda: EventMatrix.from_events([0], [0], ["May"]),
            "times must hold 1 numbers",
        ),
        (lambda: EventMatrix.from_events([0.5], [0], [1]), "rows must hold integer"),
        (
            lambda: EventMatrix.from_pairs(sp.csr_array([[1]]), [1], [2]),
            "first_times <=",
        ),
        (lambda: EventMatrix.from_pairs(sp.csc_array([[1]]), [1]), "must be a CSR"),
        (lambda: X.with_weights(np.ones(X.shape)), "without an event time"),
        (lambda: X.with_weights(X[:2]), "must have the shape"),
        (lambda: EventMatrix([[1]]).get_events(), "has no times"),
    ],
)
def test_invalid_input_raises(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build()

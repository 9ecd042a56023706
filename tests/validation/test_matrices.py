import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from skbip._validation import check_matrix


@settings(max_examples=150)
@example([[1, 1]])
@example([[-1, 2]])
@example([[2, 6]])
@example([[1, 1], [2]])
@given(st.lists(st.lists(st.integers(-1, 6), max_size=3), min_size=1, max_size=4))
def test_check_matrix_any_indices_are_canonicalized_or_rejected(rows):
    indices = np.array([index for row in rows for index in row], np.int32)
    indptr = np.cumsum([0, *map(len, rows)], dtype=np.int32)
    X = sp.csr_array((np.ones(len(indices)), indices.copy(), indptr), (len(rows), 6))
    X.has_canonical_format = True  # a stale flag must not be trusted
    if not set(indices) <= set(range(6)):
        with pytest.raises(ValueError, match="corrupt"):
            check_matrix(X)
        return
    actual = check_matrix(X)
    assert actual.indices.tolist() == [i for row in rows for i in sorted(set(row))]
    assert_array_equal(actual.toarray(), X.toarray())
    assert (actual is X) == all(row == sorted(set(row)) for row in rows)
    assert_array_equal(X.indices, indices)


def test_check_matrix_duplicate_small_integers_do_not_overflow():
    X = sp.coo_array((np.array([200, 56], np.uint8), ([0, 0], [1, 1])), shape=(1, 2))
    assert check_matrix(X).toarray().tolist() == [[0, 256]]


def test_check_matrix_datetime_array_raises():
    with pytest.raises(ValueError, match="must hold numbers"):
        check_matrix(np.ones((2, 2), "M8[D]"))

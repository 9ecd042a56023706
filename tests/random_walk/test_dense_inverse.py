import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skbip._random_walk.dense_inverse import invert_in_place


@pytest.mark.parametrize("n", [1, 64, 65, 256, 257, 700])
def test_invert_in_place_any_n_jobs_matches_numpy(n):
    factor = np.random.default_rng(n).random((n, n))
    matrix = factor @ factor.T / n + np.eye(n)
    serial, threaded = np.triu(matrix), matrix.copy()
    invert_in_place(serial)
    invert_in_place(threaded, n_jobs=2)
    assert_allclose(serial, np.linalg.inv(matrix), atol=1e-11)
    assert_array_equal(serial, threaded)

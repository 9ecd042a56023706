"""The subkernels have no compiled entry point, so these tests run their Python code."""

import json
import os

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq
from scipy.signal import convolve
from scipy.special import gammaln, softmax

from skbip.null_models._distributions import pair_pmf, saddlepoint
from skbip.null_models._distributions.tail_sums import make_table
from tests.utils import run_python

# Two groups of columns, with the same odds of "only a" against "only b" in both.
CELLS = np.array([[0.5, 0.2, 0.1, 0.2, 30], [0.1, 0.3, 0.15, 0.45, 40]]).T
DEGREES = 37, 28  # the expected degrees


@np.errstate(all="ignore")
def run_subkernels():
    log_factorials, (exact, approximate) = gammaln(np.arange(1, 142)), np.zeros((2, 29))
    scratch = np.empty(31 * 67), np.empty((2, 29))
    pair_pmf.fill_exact_log_pmf(CELLS, DEGREES, 28, log_factorials, scratch[0], exact)
    pair_pmf.fill_saddlepoint_log_pmf(
        CELLS, DEGREES, log_factorials, scratch[1], approximate
    )
    centered = exact.copy()
    return {
        "exact": exact.tolist(),
        "saddlepoint": approximate.tolist(),
        "variance": pair_pmf.center_log_pmf(centered, 17.25),
        "centered": centered.tolist(),
        "tails": [
            saddlepoint.compute_log_outer_tail(
                CELLS, make_table(np.float64(count), *DEGREES, 70), count > 19
            )
            for count in range(29)
        ],
    }


@pytest.fixture(scope="module")
def actual():
    code = f"from {__name__} import *; print(json.dumps(run_subkernels()))"
    return json.loads(run_python(code, env=os.environ | {"NUMBA_DISABLE_JIT": "1"}))


@pytest.fixture(scope="module")
def log_pmf():
    """Return the log probability of each count's table, by direct convolution."""
    masses = np.ones((1, 1, 1))
    for both, only_a, only_b, neither, size in CELLS.T:
        column = [[[neither, only_b], [only_a, 0]], [[0, 0], [0, both]]]
        for _ in range(int(size)):
            masses = convolve(masses, column, method="direct")[:29, :38, :29]
    return np.log(masses[:, 37, 28])


def test_fill_exact_log_pmf_equals_convolution(actual, log_pmf):
    assert_allclose(actual["exact"], log_pmf, rtol=1e-12)


def test_fill_saddlepoint_log_pmf_is_near_convolution(actual, log_pmf):
    assert_allclose(actual["saddlepoint"], log_pmf, atol=0.05)


def test_center_log_pmf_tilts_to_requested_mean(actual, log_pmf):
    pmf, count = np.exp(actual["centered"]), np.arange(29)
    assert_allclose([pmf.sum(), pmf @ count], [1, 17.25], rtol=1e-6)
    assert actual["variance"] == pytest.approx(pmf @ (count - 17.25) ** 2)
    assert_allclose(np.diff(actual["centered"] - log_pmf, 2), 0, atol=1e-9)


def test_compute_log_outer_tail_is_near_convolution_with_same_mean(actual, log_pmf):
    count, mean = np.arange(29), CELLS[0] @ CELLS[4]
    slope = brentq(lambda slope: softmax(log_pmf + slope * count) @ count - mean, -1, 1)
    pmf = softmax(log_pmf + slope * count)
    expected = np.where(count > mean, pmf[::-1].cumsum()[::-1], pmf.cumsum())
    assert_allclose(actual["tails"], np.log(expected), atol=0.05)

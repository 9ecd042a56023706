from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from skbip.null_models._weights.anderson import solve_fixed_point
from skbip.null_models._weights.conditional_poisson import (
    TILT_TOLERANCE,
    condition_rows,
    tilt_rows,
)
from skbip.null_models._weights.newton import DegreeCounts, fit_fdsm, fit_sdsm
from tests.utils import seeds


def compute_inclusions(odds, sizes, total):
    totals = np.array([total]), np.array([1]), np.array([0, 1])
    tilted = tilt_rows(odds[None], sizes, totals[0], TILT_TOLERANCE, np.zeros(1))
    return condition_rows(tilted, sizes, *totals)[:, 0]


@given(seed=seeds, total=st.integers(1, 7), log_range=st.sampled_from([0, 1, 10, 40]))
def test_condition_rows_equals_sum_over_all_subsets(seed, total, log_range):
    odds = np.exp(log_range * np.random.default_rng(seed).uniform(-1, 1, 3))
    sizes = np.array([3, 2, 3])
    subsets = np.array([np.isin(range(8), c) for c in combinations(range(8), total)])
    masses = np.where(subsets, odds.repeat(sizes), 1).prod(axis=1)
    joint = subsets.T * masses @ subsets / masses.sum()
    expected = joint[[0, 3, 5], [0, 3, 5]], joint[[0, 3, 5], [1, 4, 6]]
    assert_allclose(compute_inclusions(odds, sizes, total), expected, atol=1e-12)


@pytest.mark.parametrize("total", [3, 400, 2500])
def test_condition_rows_with_many_trials_equals_noncentral_hypergeometric(total):
    count = np.arange(2001)
    log_pmf = stats.hypergeom.logpmf(count, 5000, 2000, total) + count * np.log(3)
    pmf = np.exp(log_pmf - np.logaddexp.reduce(log_pmf))
    expected = pmf @ count / 2000, pmf @ (count * (count - 1)) / (2000 * 1999)
    actual = compute_inclusions(np.array([3.0, 1]), np.array([2000, 3000]), total)
    assert_allclose(actual[:, 0], expected, rtol=1e-9)


@pytest.mark.parametrize("fit", [fit_sdsm, fit_fdsm])
def test_fit_reproduces_degrees_of_both_sides(fit):
    rng = np.random.default_rng(0)
    X = rng.random((300, 500)) < rng.uniform(0.1, 1, (300, 1)) * rng.uniform(
        0.1, 1, 500
    )
    rows, columns = (
        DegreeCounts(*np.unique(X.sum(axis), return_counts=True)) for axis in (1, 0)
    )
    weights = fit(rows, columns)
    assert_allclose(weights.groups.sizes @ weights.inclusion, rows.degrees, rtol=1e-7)
    assert_allclose(weights.inclusion @ rows.sizes, weights.groups.degrees, rtol=1e-7)
    # Pooling the columns keeps the sum of their squared degrees within 0.2%.
    pooled = weights.groups.sizes @ weights.groups.degrees**2
    assert pooled == pytest.approx(columns.sizes @ columns.degrees**2, rel=0.002)


def test_solve_fixed_point_converges_where_plain_iteration_is_slow():
    slopes, solution = np.array([1, 0.1, 0.01]), np.array([5, -20, 3])

    def compute_step(point):  # plain iteration would take over 2,000 steps
        step = slopes * (solution - point)
        return step, np.abs(step).max()

    point, error = solve_fixed_point(compute_step, np.zeros(3), 1e-10)
    assert error <= 1e-10
    assert_allclose(point, solution, atol=1e-7)

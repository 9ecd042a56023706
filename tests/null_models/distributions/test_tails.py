import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from skbip.null_models._distributions.hypergeometric import (
    compute_hypergeometric_log_tail,
)
from skbip.null_models._distributions.tail_sums import (
    compute_log_tail_from_outer,
    fill_moment_matched_tails,
)


@pytest.mark.parametrize(("a", "b", "n"), [(5, 9, 12), (40, 300, 1000), (1, 1, 10**6)])
@pytest.mark.parametrize("upper", [True, False])
def test_compute_hypergeometric_log_tail_equals_scipy(a, b, n, upper):
    count, distribution = np.arange(a + 2), stats.hypergeom(n, a, b)
    degrees, flags = np.full((2, a + 2), [[a], [b]]), np.full(a + 2, upper)
    actual = compute_hypergeometric_log_tail(*degrees, n, count, flags)
    expected = distribution.sf(count - 1) if upper else distribution.cdf(count)
    assert_allclose(np.exp(actual), expected, rtol=1e-7)


def test_compute_log_tail_from_outer_tail_with_the_mean_is_at_least_a_quarter():
    def overestimate(count, upward):
        return np.zeros(len(count))

    upper = np.array([True, False])
    actual = compute_log_tail_from_outer(overestimate, np.array([3, 3]), 3.0, upper)
    assert np.all(np.exp(actual) > 0.25)


@pytest.mark.parametrize("upward", [True, False])
def test_fill_moment_matched_tails_recovers_hypergeometric(upward):
    distribution = stats.hypergeom(1000, 60, 300)
    count = np.arange(20, 61) if upward else np.arange(17)
    degrees = np.full((2, len(count)), [[60], [300]])
    moments = np.full((2, len(count)), np.reshape(distribution.stats(), (2, 1)))
    actual, flags = np.empty(len(count)), np.full(len(count), upward)
    fill_moment_matched_tails(count, flags, *degrees, *moments, 1000, actual)
    expected = distribution.logsf(count - 1) if upward else distribution.logcdf(count)
    assert_allclose(actual, expected, rtol=0.002, atol=0.01)

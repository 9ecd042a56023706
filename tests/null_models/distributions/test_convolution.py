import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from skbip.null_models._distributions.convolution import fill_convolved_tails


def compute_tails(log_pmfs, counts, upper):
    stops = np.cumsum([len(log_pmf) for log_pmf in log_pmfs])
    extents = np.column_stack([np.append(0, stops[:-1]), stops, 0 * stops])
    out = np.empty(len(counts))
    extents, upper = np.tile(extents, (len(counts), 1, 1)), np.full(len(counts), upper)
    fill_convolved_tails(np.concatenate(log_pmfs), extents, counts, upper, out)
    return out


@pytest.mark.parametrize("upper", [True, False])
@pytest.mark.parametrize("seed", range(20))
def test_fill_convolved_tails_with_gaps_and_modes_equals_convolution(seed, upper):
    rng, total, log_pmfs = np.random.default_rng(seed), np.ones(1), []
    for length in rng.integers(1, 8, 6):
        pmf = np.exp(3 * rng.normal(size=length))
        pmf[1:-1] *= rng.random(length)[1:-1] < 0.6
        total = np.convolve(total, pmf := pmf / pmf.sum())
        log_pmfs.append(np.log(pmf, where=pmf > 0, out=np.full(length, -np.inf)))
    expected = total[::-1].cumsum()[::-1] if upper else total.cumsum()
    actual = compute_tails(log_pmfs, np.arange(len(total)), upper)
    assert_allclose(actual, np.log(expected), atol=1e-5)


@pytest.mark.parametrize("upper", [True, False])
def test_fill_convolved_tails_with_5000_strata_equals_binomial(upper):
    counts = np.array([1, 10, 60, 100, 150, 1000, 4999])
    log_pmf = stats.binom.logpmf(np.arange(5001), 5000, 0.02)[:: -1 if upper else 1]
    expected = np.logaddexp.accumulate(log_pmf)[5000 - counts if upper else counts]
    actual = compute_tails([np.log([0.98, 0.02])] * 5000, counts, upper)
    assert_allclose(actual, expected, atol=1e-5)

import numpy as np
import pytest

from skbip.datasets import make_bipartite
from skbip.null_models import sample_fdsm


def test_auto_burn_in_covers_slow_mixing_of_hub():
    rng = np.random.default_rng(0)
    X = rng.random((400, 3000)) < 0.003
    X[0] = np.arange(3000) < 1500
    X[1:, 1500:] |= rng.random((399, 1500)) < 0.0025

    def count_unmoved_hub_links(**lengths):
        samples = sample_fdsm(X, 8, thinning=1, random_state=0, **lengths)
        return np.mean([sample[[0], :1500].sum() for sample in samples])

    stationary = count_unmoved_hub_links(burn_in=4000)
    assert count_unmoved_hub_links(burn_in=32) > stationary + 200
    assert count_unmoved_hub_links() == pytest.approx(stationary, abs=20)


@pytest.mark.parametrize("solver", ["curveball", "swap"])
def test_auto_thinning_gives_link_autocorrelation_below_a_tenth(solver):
    X = make_bipartite(200, 300, 6000, random_state=0).data

    def measure_autocorrelation(thinning):
        first, other_chain, second = sample_fdsm(
            X, 3, solver=solver, n_chains=2, thinning=thinning, random_state=0
        )
        stationary = first.multiply(other_chain).nnz
        return (first.multiply(second).nnz - stationary) / (X.nnz - stationary)

    assert measure_autocorrelation("auto") < 0.1
    assert measure_autocorrelation(1) > 0.2

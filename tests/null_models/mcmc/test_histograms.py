import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skbip import LeverageProjector
from skbip.datasets import make_bipartite
from skbip.null_models import sample_fdsm
from skbip.null_models._mcmc.histograms import count_values
from tests import naive
from tests.null_models.mcmc.matrices import SKEWED, TWO_BLOCKS


@pytest.mark.parametrize("width", [1, 3, 300])
def test_count_values_equals_bincount(width):
    values = np.random.default_rng(0).integers(width, size=(30, 9), dtype=np.int32)
    parts = np.split(values, [1, 5], axis=1)
    expected = [np.bincount(part.ravel(), minlength=width) for part in parts]
    actual = count_values(values, np.array([0, 1, 5, 9]), width)
    assert_array_equal(actual.toarray(), expected)
    assert actual.data.all()


@pytest.mark.parametrize("X", [SKEWED, TWO_BLOCKS])
@pytest.mark.parametrize("solver", ["curveball", "swap"])
def test_sampled_statistics_match_enumeration(X, solver):
    counts, (i, j) = naive.enumerate_counts(X), np.triu_indices(len(X), 1)
    projector = LeverageProjector(solver=solver, n_resamples=10_000, random_state=0)
    pairs = projector.fit(X).pair_statistics(i, j)
    assert_allclose(pairs.expected, counts.mean(axis=0)[i, j], atol=0.025)
    assert_allclose(pairs.std, counts.std(axis=0)[i, j], atol=0.02)
    assert_allclose(pairs.pvalue, (counts >= X @ X.T).mean(axis=0)[i, j], atol=0.02)


def test_sampled_statistics_equal_those_of_same_samples():
    # The degrees are distinct, so no pairs are pooled. Each chain has several batches.
    X = np.random.default_rng(0).random((6, 60)) < np.linspace(0.2, 0.8, 6)[:, None]
    options = {"n_resamples": 301, "n_chains": 2, "random_state": 0}
    samples = np.array([sample.toarray() for sample in sample_fdsm(X, **options)])
    i, j = np.triu_indices(6, 1)
    counts = (samples[:, i] * samples[:, j]).sum(axis=2)
    pairs = (
        LeverageProjector(solver="curveball", **options).fit(X).pair_statistics(i, j)
    )
    assert_allclose(pairs.expected, counts.mean(axis=0))
    assert_allclose(pairs.std, counts.std(axis=0, ddof=1))
    assert_allclose(pairs.pvalue, (1 + (counts >= pairs.count).sum(axis=0)) / 302)


def test_equal_degree_ratio_detects_unmixed_chain():
    X = make_bipartite(200, 600, 20_000, mixing=0, random_state=0).data

    def get_diagnostics(**lengths):
        projector = LeverageProjector(solver="swap", n_resamples=64, random_state=0)
        return projector.set_params(**lengths).fit(X).diagnostics_

    mixed = get_diagnostics()
    assert 0.8 < mixed.equal_degree_ratio < 1.25
    assert get_diagnostics(burn_in=0, thinning=1, n_chains=64).equal_degree_ratio > 1.6
    assert mixed.mixing_overlap[0] == 1
    assert mixed.mixing_overlap[-1] == pytest.approx(mixed.mixing_overlap[-2], abs=0.02)

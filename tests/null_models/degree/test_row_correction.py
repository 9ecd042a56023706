import numpy as np
from numpy.testing import assert_allclose

from skbip import LeverageProjector
from skbip.null_models import sample_fdsm


def compare_with_samples(X):
    """Return the analytic pair statistics, and the sampled counts of the same pairs."""
    i, j = np.triu_indices(len(X), 1)
    samples = np.array([m.toarray() for m in sample_fdsm(X, 2000, random_state=0)])
    counts = (samples @ samples.transpose(0, 2, 1))[:, i, j]
    return LeverageProjector(solver="analytic").fit(X).pair_statistics(i, j), counts


def test_analytic_std_with_dominant_rows_matches_samples():
    # The other rows' degrees lower the variance of one pair here by a fifth.
    X = np.random.default_rng(0).random((4, 300)) < [[0.97], [0.8], [0.3], [0.05]]
    pairs, counts = compare_with_samples(X)
    assert_allclose(pairs.std, counts.std(axis=0), rtol=0.06)


def test_analytic_mean_with_few_uneven_columns_matches_samples():
    X = np.random.default_rng(0).random((40, 8)) < np.linspace(0.05, 0.95, 8)
    pairs, counts = compare_with_samples(X)
    # Equal pairs of degrees have equal means, which removes most sampling noise.
    _, group = np.unique(pairs.expected, return_inverse=True)
    sampled = np.bincount(group, counts.mean(axis=0)) / np.bincount(group)
    assert_allclose(pairs.expected, sampled[group], atol=0.02)

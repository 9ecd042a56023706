"""New rows whose degree no fitted row has."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from benchmarks.accuracy import fit_null
from skbip import LeverageProjector
from skbip.datasets import make_bipartite


@pytest.mark.parametrize("null_model", ["fdsm", "sdsm"])
def test_with_rows_for_omitted_degree_matches_fit_that_includes_it(null_model):
    X = make_bipartite(400, 600, 20_000, random_state=0).data
    degrees, full = np.diff(X.indptr), fit_null(X, null_model=null_model)
    unique_degrees = full.degrees[full.class_sizes == 1]
    for degree in unique_degrees[[0, len(unique_degrees) // 2, -1]]:
        omitted, kept = (
            np.flatnonzero(degrees == degree),
            np.flatnonzero(degrees != degree),
        )
        null = fit_null(X[kept], null_model=null_model)
        null, new_class = null.with_rows(X[omitted].astype(bool), None)
        n_pairs = len(kept[::7])
        new_pairs = new_class.repeat(n_pairs), null.row_class[::7]
        fitted_pairs = (
            full.row_class[omitted].repeat(n_pairs),
            full.row_class[kept[::7]],
        )
        mean, variance = full.compute_moments(*fitted_pairs)
        new_mean, new_variance = null.compute_moments(*new_pairs)
        assert np.abs((new_mean - mean) / np.sqrt(variance)).max() < 0.35
        assert_allclose(np.sqrt(new_variance), np.sqrt(variance), 0.06)
        count = np.ceil(mean + 3 * np.sqrt(variance)).astype(int)
        count = np.minimum(count, full.compute_max_count(*fitted_pairs))
        assert_allclose(
            null.compute_log_pvalue(*new_pairs, count, "greater"),
            full.compute_log_pvalue(*fitted_pairs, count, "greater"),
            rtol=0.25,
        )


@pytest.mark.parametrize(
    ("statistic", "low", "high"),
    [("zscore", 3, 30), ("lift", 5, 100), ("significance", 2, 12)],
)
def test_transform_among_disjoint_rows_gives_moderate_values(statistic, low, high):
    X = np.kron(np.eye(30), np.ones(5))
    new_row = X[:1].copy()
    new_row[0, [4, 5]] = 0, 1
    assert (
        low
        < LeverageProjector(statistic=statistic).fit(X).transform(new_row)[0, 0]
        < high
    )

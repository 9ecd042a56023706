"""Products of sizes and of degrees that exceed 32 bits."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

from skbip import LeverageProjector


def test_fit_transform_pair_count_beyond_int32_does_not_overflow():
    n = 100_000  # n * n and n * (n - 1) / 2 both overflow 32 bits
    # Rows 2i and 2i + 1 share three columns, and no other row has those.
    X = sp.kron(sp.eye_array(n // 2), np.ones((2, 3)), format="csr")
    projector = LeverageProjector(
        1, alpha=0.05, correction="bonferroni", mode="distance"
    )
    assert_array_equal(projector.fit_transform(X).indices[1::2], np.arange(n) | 1)
    assert projector.diagnostics_.pvalue_threshold == pytest.approx(0.1 / (n * (n - 1)))


@pytest.mark.parametrize("null_model", ["fdsm", "sdsm", "independence"])
def test_pair_statistics_degree_product_beyond_int32_does_not_overflow(null_model):
    X = np.random.default_rng(0).random((40, 120_000)) < 0.5
    projector = LeverageProjector(null_model=null_model).fit(X)
    assert np.abs(projector.pair_statistics(0, range(1, 40)).zscore).max() < 7

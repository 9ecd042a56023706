import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy.stats import chisquare

from benchmarks import data
from skbip.datasets import make_bipartite
from skbip.metrics import hide_entries, warn_if_fitted


@given(
    arrays(st.sampled_from([np.uint8, bool]), array_shapes(min_dims=2, max_dims=2)),
    st.sampled_from([0.01, 0.5, 0.99, 1, 3, 10**12]),
)
def test_hide_entries_parts_sum_to_matrix(X, holdout):
    visible, hidden = hide_entries(X, holdout, 0)
    assert np.array_equal((visible + hidden).toarray(), X)
    for length, n_hidden in zip(
        (X > 0).sum(axis=1), np.diff(hidden.indptr), strict=True
    ):
        expected = holdout if holdout >= 1 else int(holdout * length + 0.5)
        assert n_hidden == (min(max(expected, 1), length - 1) if length else 0)


def test_hide_entries_subsets_are_uniform():
    _, hidden = hide_entries(np.ones((5000, 5)), 2, 0)
    _, counts = np.unique(hidden.toarray(), axis=0, return_counts=True)
    assert len(counts) == 10
    assert chisquare(counts).pvalue > 0.01


@pytest.mark.parametrize("holdout", [0, 0.0, 1.0, -1, np.nan])
def test_hide_entries_invalid_holdout_raises_value_error(holdout):
    with pytest.raises(ValueError, match="holdout"):
        hide_entries([[1, 1]], holdout)


@pytest.mark.parametrize("rows", [slice(0, 1), slice(0, 200), slice(150, 300)])
def test_warn_if_fitted_training_rows_warn(rows):
    X = make_bipartite(300, 100, 9000, row_skew=0.2, random_state=0).data
    with pytest.warns(UserWarning, match="were in the fit"):
        warn_if_fitted(X[:200], sp.csc_matrix(X[rows] * 2))


def test_warn_if_fitted_coincidental_repeats_do_not_warn(recwarn):
    baskets = data.load_groceries().data
    for size in 5, 50, 2000:
        for start in range(0, 10 * size, size)[:4]:
            rest = np.delete(np.arange(baskets.shape[0]), slice(start, start + size))
            warn_if_fitted(baskets[rest], baskets[start : start + size])
    assert not recwarn
    with pytest.warns(UserWarning, match="were in the fit"):
        warn_if_fitted(baskets, baskets[:50])

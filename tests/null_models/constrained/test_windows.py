from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

from benchmarks.windows import generate_windows
from skbip import LeverageProjector
from skbip.null_models import Windows, read_constrained_matrix, sample_fdsm


@pytest.mark.parametrize("n_times", [20, 10**6])
def test_coarsen_adds_few_cells_and_keeps_given_periods(n_times):
    rng, duration = np.random.default_rng(0), n_times // 4
    rows, columns = rng.integers(n_times, size=(2, 1700))
    windows = Windows(
        row_start=rows,
        row_end=rows + duration,
        column_start=columns,
        column_end=columns + duration,
        max_periods=48,
    )
    exact = np.abs(rows[:, None] - columns) <= duration
    X = sp.csr_array(exact & (rng.random(exact.shape) < 0.01))
    data = read_constrained_matrix(X, None, windows)
    coarse = data.mask.coarsen(data.links)
    cells = coarse.to_csr().toarray()
    assert_array_equal(coarse.count_per_row(), cells.sum(axis=1))
    assert cells[exact].all()
    assert cells.sum() <= exact.sum() * (1 if n_times == 20 else 1.05)
    assert len(np.unique(coarse.hash_rows())) <= 2 * 48


def test_fit_with_max_periods_is_near_exact_times_and_samples_stay_exact():
    X, windows = generate_windows(700, 2600, 20_000)
    rounded = replace(windows, max_periods=48)
    a, b = np.triu_indices(150, 1)
    coarse, exact = (
        LeverageProjector(1).fit(X, allowed=allowed).pair_statistics(a, b)
        for allowed in (rounded, windows)
    )
    errors = (coarse.expected - exact.expected) / exact.std.clip(1e-9)
    assert 0 < np.sqrt(np.mean(errors[exact.std > 0] ** 2)) < 0.05
    sample = next(sample_fdsm(X, 1, allowed=rounded, burn_in=3, thinning=1))
    rows, columns = sample.nonzero()
    assert np.all(windows.row_start[rows] <= windows.column_end[columns])


def test_invalid_max_periods_raises_value_error():
    with pytest.raises(ValueError, match="max_periods"):
        sample_fdsm(np.eye(2), allowed=Windows(max_periods=1))

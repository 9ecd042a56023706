"""The speed and the accuracy of `Windows` with raw timestamps."""

from dataclasses import replace
from functools import partial

import numpy as np
import scipy.sparse as sp

from benchmarks import data
from benchmarks.harness import run_sections, select_data, start_table, time_call
from skbip import LeverageProjector
from skbip.datasets import make_bipartite
from skbip.null_models import Windows, sample_fdsm

SHAPES = {
    "2,000 x 5,000": (2000, 5000, 100_000),
    "20,000 x 6,000": (20_000, 6000, 300_000),
    "100,000 x 30,000": (100_000, 30_000, 1_500_000),
}


def generate_windows(*shape):
    """Return links and windows in which rows start and columns end at random times."""
    X, rng = make_bipartite(*shape, random_state=0).data, np.random.default_rng(0)
    starts, ends = 0.9 * rng.random(shape[0]), 0.1 + 0.9 * rng.random(shape[1])
    rows, columns = X.nonzero()
    X = sp.csr_array((starts[rows] <= ends[columns], (rows, columns)), X.shape)
    X.eliminate_zeros()
    return X, Windows(row_start=starts, column_end=ends)


def time_windows():
    header = "Links", "20 periods, s", "max_periods=48, s", "Ratio"
    print_row = start_table("Top 10 neighbors", "Data", *header)
    fit = LeverageProjector(10, n_jobs=1).fit
    X, raw = generate_windows(200, 300, 3000)
    fit(X, allowed=raw)  # compiles
    for name in select_data(SHAPES):
        X, raw = generate_windows(*SHAPES[name])
        periods = Windows(
            row_start=raw.row_start // 0.05, column_end=raw.column_end // 0.05
        )
        raw = replace(raw, max_periods=48)
        times = [time_call(partial(fit, X, allowed=w), 1) for w in (periods, raw)]
        print_row(name, X.nnz, *times, times[1] / times[0])


def measure_errors():
    """Compare with exact times, on pairs drawn by degree, and on a null sample."""
    users = data.load_time_windows()
    cases = {
        "MovieLens 100K users": (users.data, users.allowed),
        "1,000 x 2,500": generate_windows(1000, 2500, 100_000),
    }
    header = "Periods", "RMS error, sd", "Largest error, sd", "False edges"
    print_row = start_table("Error of the expected counts", "Data", *header)
    for name in select_data(cases):
        X, windows = cases[name]
        a, b = np.random.default_rng(0).choice(X.nonzero()[0], (2, 10_000))
        sample = next(sample_fdsm(X, 1, allowed=windows, random_state=0))
        for max_periods in None, 48:
            fit = partial(
                LeverageProjector.fit, allowed=replace(windows, max_periods=max_periods)
            )
            pairs = fit(LeverageProjector(1), X).pair_statistics(a[a != b], b[a != b])
            if max_periods is None:
                exact = pairs
            errors = np.abs(pairs.expected - exact.expected) / exact.std.clip(1e-9)
            n_edges = fit(LeverageProjector(alpha=0.05), sample).graph_.nnz // 2
            rms = np.sqrt(np.mean(errors**2))
            print_row(name, max_periods or "Exact", rms, errors.max(), n_edges)


if __name__ == "__main__":
    run_sections(time_windows, measure_errors)

"""The speed and memory of LeverageProjector, and of similaripy, backbone and others."""

import os
import subprocess
import sys
import tempfile
from functools import partial

from benchmarks import data
from benchmarks.harness import (
    compute_speedup,
    run_in_new_process,
    run_sections,
    select_data,
    start_table,
    time_call,
    track_memory,
)
from benchmarks.peers import (
    time_backbone,
    time_bicm,
    time_implicit,
    time_similaripy,
)
from skbip import LeverageProjector, edge_table
from skbip.datasets import make_bipartite


def generate(*shape, **options):
    return make_bipartite(*shape, **options, random_state=0).data


DATA = {
    "MovieLens 1M": lambda: (data.load_movielens("1m").data > 0).astype(float),
    "Gowalla": lambda: data.load_gowalla().data,
    "Baskets, 88,000 x 16,000": lambda: generate(88_000, 16_000, 900_000, row_skew=0.7),
    "Listeners, 2,000 x 17,000": lambda: generate(
        2000, 17_000, 93_000, row_skew=0.1, column_skew=2, max_popularity=0.3
    ),
    "MovieLens 100K": lambda: (data.load_movielens("100k").data > 0).astype(float),
    "DBLP": lambda: data.load_dblp().data,
    "Groceries": lambda: data.load_groceries().data,
}


def time_sampling():
    films, n = data.load_movielens("100k").data.T, 2000
    projector = LeverageProjector(
        solver="curveball", thinning=10, n_resamples=n, random_state=0
    )
    peer = time_backbone(films, "fdsm")
    serial, parallel = (
        time_call(partial(projector.set_params(n_jobs=n_jobs).fit, films)) / n
        for n_jobs in (1, 2)
    )
    print_row = start_table(
        "One FDSM sample with its statistics, MovieLens 100K films",
        *("backbone, ms", "skbip, ms", "Speed-up", "Two threads, ms", "Speed-up"),
    )
    print_row(
        peer and 1e3 * peer,
        1e3 * serial,
        compute_speedup(peer, serial),
        1e3 * parallel,
        serial / parallel,
    )

    print_row = start_table(
        "Ten times the data", "Sampler", "300,000 links, s", "3M, s", "Growth"
    )
    small, large = (generate(n, 2000, 30 * n).T for n in (10_000, 100_000))
    for solver in "curveball", "swap":
        chains = {"n_resamples": 20, "n_chains": 2, "burn_in": 5, "thinning": 2}
        fit = LeverageProjector(solver=solver, **chains, random_state=0).fit
        times = time_call(partial(fit, small)), time_call(partial(fit, large), 2)
        print_row(solver, *times, times[1] / times[0])


def time_neighbors():
    header = "similaripy, s", "implicit, s", "skbip, s", "Speed-up over the faster"
    print_row = start_table("Top 50 neighbors of each item", "Data", *header)
    for name in select_data(DATA):
        X = DATA[name]()
        peers = time_similaripy(X, repeats=5), time_implicit(X, repeats=5)
        elapsed = time_call(
            partial(LeverageProjector(50).fit_transform, X.T), repeats=5
        )
        print_row(
            name,
            *peers,
            elapsed,
            compute_speedup(min(filter(None, peers), default=None), elapsed),
        )


def time_significant_neighbors():
    header = "similaripy's cosine, s", "skbip, s", "Speed-up", "edge_table over the fit"
    print_row = start_table("Top 50 with alpha=0.05", "Data", *header)
    for name in select_data(list(DATA)[:3]):
        X, projector = DATA[name](), LeverageProjector(50, alpha=0.05)
        peer = time_similaripy(X, repeats=5)
        elapsed = time_call(partial(projector.fit_transform, X.T), repeats=5)
        export = time_call(partial(edge_table, projector), repeats=5)
        print_row(name, peer, elapsed, compute_speedup(peer, elapsed), export / elapsed)

    X = generate(50_000, 12)
    fits = LeverageProjector(10).fit, LeverageProjector(10, alpha=0.05).fit
    without_alpha, with_alpha = (time_call(partial(fit, X), 2) for fit in fits)
    print_row = start_table(
        "Rows that repeat, 50,000 x 12", "Top 10, s", "With alpha, s", "Ratio"
    )
    print_row(without_alpha, with_alpha, with_alpha / without_alpha)


def time_significant_pairs():
    films = data.load_movielens("100k").data.T
    peers = {"backbone": partial(time_backbone, model="sdsm"), "bicm": time_bicm}
    elapsed = time_call(partial(LeverageProjector(alpha=0.05).fit, films), repeats=5)
    header = "Peer", "Peer, s", "skbip, s", "Speed-up"
    print_row = start_table("All FDR-significant film pairs, MovieLens 100K", *header)
    for name in select_data(peers):
        peer = peers[name](films)
        print_row(name, peer, elapsed, compute_speedup(peer, elapsed))


def time_threads():
    print_row = start_table(
        "Two threads", "Data", "Fit", "One, s", "Two, s", "Speed-up"
    )
    for name in select_data(list(DATA)[:4]):
        X = DATA[name]()
        for fit, alpha in ("Top 50", None), ("Top 50 with alpha", 0.05):
            serial, parallel = (
                time_call(
                    partial(LeverageProjector(50, alpha=alpha, n_jobs=n).fit, X.T), 7
                )
                for n in (1, 2)
            )
            print_row(name, fit, serial, parallel, serial / parallel)


def measure_peak_megabytes(name, params):
    X = (
        data.load_gowalla().data
        if name == "Gowalla"
        else data.load_movielens("100k").data
    )
    with track_memory() as usage:
        LeverageProjector(50, random_state=0, **params).fit_transform(X.T)
    return usage.peak / 1e6


def measure_memory():
    print_row = start_table(
        "Peak memory of the whole process", "Data", "Solver", "Resamples", "MB"
    )
    cases = [("MovieLens 100K", n) for n in (500, 2000, 8000)] + [("Gowalla", 100)]
    for name, n in cases:
        params = {"solver": "curveball", "n_resamples": n}
        print_row(
            name,
            "curveball",
            n,
            run_in_new_process(measure_peak_megabytes, name, params),
        )
    print_row(
        "Gowalla", "auto", "", run_in_new_process(measure_peak_megabytes, "Gowalla", {})
    )


FIRST_CALL = """
import time
import sklearn.base
start = time.perf_counter()
import skbip
imported = time.perf_counter()
import numpy
X = (numpy.random.default_rng(0).random((60, 80)) < 0.3).astype(float)
skbip.{call}
print(imported - start, time.perf_counter() - imported)
"""


def time_first_call():
    calls = {
        "Projector": "LeverageProjector().fit_transform(X)",
        "Projector, small table": "LeverageProjector().fit_transform(X[:12, :14])",
        "Projector with alpha": "LeverageProjector(alpha=0.05).fit(X)",
        "Correlation": "CorrelationProjector().fit_transform(X)",
        "Direct": "DirectRecommender().fit(X).recommend(X)",
        "TANGENT": "TangentRecommender().fit(X).recommend(X)",
    }
    header = "Import after scikit-learn, s", "Empty cache, s", "Warm cache, s"
    print_row = start_table("First call in a process", "Call", *header)
    for name in select_data(calls):
        command = [sys.executable, "-c", FIRST_CALL.format(call=calls[name])]
        with tempfile.TemporaryDirectory() as cache:
            env = os.environ | {"NUMBA_CACHE_DIR": cache}
            cold, warm = (
                subprocess.check_output(command, env=env).split() for _ in range(2)
            )
        print_row(name, float(warm[0]), float(cold[1]), float(warm[1]))


if __name__ == "__main__":
    run_sections(
        time_neighbors,
        time_significant_neighbors,
        time_significant_pairs,
        time_sampling,
        time_threads,
        measure_memory,
        time_first_call,
    )

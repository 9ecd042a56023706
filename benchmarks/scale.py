"""Generated data of the sizes of MovieLens 20M and Netflix, and a very sparse one.

python -m benchmarks.scale [time_projector] [time_direct] [time_tangent] [--data 100M]
"""

import signal
import time
from functools import partial

import numpy as np

from benchmarks.harness import (
    compute_speedup,
    run_in_new_process,
    run_sections,
    select_data,
    start_table,
    time_call,
    time_single_user,
    track_memory,
)
from benchmarks.peers import time_igraph, time_similaripy
from skbip import DirectRecommender, LeverageProjector, TangentRecommender
from skbip.datasets import make_bipartite

SHAPES = {  # users, items, links, skew of the items, largest item popularity
    "138k x 27k, 20M": (138_000, 27_000, 20_000_000, 2.0, 0.5),
    "480k x 17,770, 100M": (480_000, 17_770, 100_000_000, 2.0, 0.5),
    "1M x 500k, 10M": (1_000_000, 500_000, 10_000_000, 1.8, 0.02),
}
BATCH_SIZE = 300


def generate_matrix(name):
    *shape, skew, popularity = SHAPES[name]
    options = {"row_skew": 1.2, "column_skew": skew, "max_popularity": popularity}
    return make_bipartite(*shape, **options, dtype="float32", random_state=0).data


def profile_call(function):
    """Return seconds, peak gigabytes, and the longest delay of a signal handler."""
    signal_times = [time.perf_counter()]
    signal.signal(signal.SIGALRM, lambda *_: signal_times.append(time.perf_counter()))
    signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
    with track_memory() as memory:
        duration = time_call(function, 1)
    signal.setitimer(signal.ITIMER_REAL, 0)
    return (
        duration,
        memory.peak / 1e9,
        np.diff([*signal_times, time.perf_counter()]).max(),
    )


def profile_projector(name, n_jobs):
    X, projector = generate_matrix(name), LeverageProjector(50, n_jobs=n_jobs)
    projector.fit_transform(X[:2000].T)  # loads the kernels
    return profile_call(partial(projector.fit_transform, X.T))


def time_projector():
    print_row = start_table(
        "Top 50 neighbors of each item",
        *("Data", "similaripy, s", "skbip, s", "Ratio", "Peak, GB"),
        *("Ctrl-C, s", "Two threads, s", "Speed-up"),
    )
    for name in select_data(SHAPES):
        serial, *others = run_in_new_process(profile_projector, name, 1)
        parallel = run_in_new_process(profile_projector, name, 2)[0]
        peer = time_similaripy(generate_matrix(name), repeats=1)
        print_row(
            name,
            peer,
            serial,
            compute_speedup(peer, serial),
            *others,
            parallel,
            serial / parallel,
        )


def profile_recommender(name, model):
    """Return the profile of `fit`, and the milliseconds per user of `recommend`."""
    X = generate_matrix(name)
    model.fit(X[:2000])  # loads the kernels
    fit = profile_call(partial(model.fit, X))
    model.recommend(X[:2])
    in_batch = time_call(partial(model.recommend, X[:BATCH_SIZE]), 1) / BATCH_SIZE
    single = time_single_user(model, X, 20)
    return *fit, 1e3 * in_batch, 1e3 * single


RECOMMENDER_HEADER = (
    "Fit, s",
    "Peak, GB",
    "Ctrl-C, s",
    "A user in a batch, ms",
    "One user, ms",
)


def time_direct():
    print_row = start_table("DirectRecommender", "Data", *RECOMMENDER_HEADER)
    for name in select_data(SHAPES):
        print_row(
            name, *run_in_new_process(profile_recommender, name, DirectRecommender())
        )


def time_tangent():
    print_row = start_table(
        "TANGENT", "Data", *RECOMMENDER_HEADER, "igraph, one user, ms", "Ratio"
    )
    for name in select_data(list(SHAPES)[::2]):  # igraph takes minutes to load 100M
        peer = run_in_new_process(time_igraph_on_generated, name)
        profile = run_in_new_process(
            profile_recommender, name, TangentRecommender(random_state=0)
        )
        print_row(
            name,
            *profile,
            peer and 1e3 * peer,
            compute_speedup(peer, profile[-1] / 1e3),
        )


def time_igraph_on_generated(name):
    return time_igraph(generate_matrix(name), n_users=2, repeats=1)


if __name__ == "__main__":
    run_sections(time_projector, time_direct, time_tangent)

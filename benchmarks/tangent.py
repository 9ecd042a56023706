"""Speed of TANGENT beside igraph and plain NumPy, and the error of its estimate."""

from functools import partial

import numpy as np
import scipy.sparse as sp
from sklearn import config_context

from benchmarks import data
from benchmarks.harness import (
    compute_speedup,
    run_in_new_process,
    run_sections,
    start_table,
    time_call,
    time_single_user,
    track_memory,
)
from benchmarks.peers import time_igraph
from skbip import TangentRanker, TangentRecommender, metrics
from skbip.datasets import make_bipartite

DATA = {
    "MovieLens 1M": lambda: data.load_movielens("1m").data,
    "Gowalla": lambda: data.load_gowalla().data,
}


def recommend_by_closed_form(X, c=0.5):
    """Each user's ten best unseen items by dense algebra, in single precision."""
    X = X.astype(np.float32).toarray()
    B = X / np.sqrt(X.sum(axis=1))[:, None] / np.sqrt(X.sum(axis=0))
    BM = B @ np.linalg.inv(np.eye(X.shape[1], dtype=B.dtype) - c**2 * (B.T @ B))
    S = (X > 0).astype(np.float32)
    pairs = ((S.T @ BM) * (S.T @ B)).sum(axis=1) - (BM * B).sum(axis=1) @ S
    degrees = S.sum(axis=0)
    bridging = degrees * (degrees - 1) / np.where(degrees > 1, pairs, 1)
    return np.argpartition(np.where(X > 0, 0, -BM * bridging), 10)[:, :10]


def time_fit_and_recommend(name):
    X = DATA[name]()
    model = TangentRecommender(random_state=0)
    model.fit(X).recommend(X[:2])  # compiles
    with track_memory() as memory:
        time = time_call(lambda: model.fit(X).recommend(X), 3)
    return model.solver_, time, memory.peak / 1e9


def time_all_users():
    header = "Solver", "skbip (s)", "Peak (GB)", "Peer", "Peer (s)", "Speed-up"
    print_row = start_table(
        "Fit, then the top 10 of every user, one thread", "Data", *header
    )
    for name, load in DATA.items():
        X = load()
        solver, skbip_seconds, peak = run_in_new_process(time_fit_and_recommend, name)
        per_user = time_igraph(X)
        peers = {"igraph, extrapolated": per_user and per_user * X.shape[0]}
        if solver == "dense":
            peers["closed form in NumPy"] = time_call(
                partial(recommend_by_closed_form, X)
            )
        for peer, peer_seconds in peers.items():
            print_row(
                name,
                solver,
                skbip_seconds,
                peak,
                peer,
                peer_seconds,
                compute_speedup(peer_seconds, skbip_seconds),
            )


def time_one_user():
    header = "skbip (ms)", "igraph (ms)", "Speed-up"
    print_row = start_table("One user's top 10, validation included", "Data", *header)
    for name, load in DATA.items():
        X = load()
        model = TangentRecommender(random_state=0).fit(X)
        skbip_seconds = time_single_user(model, X)
        peer_seconds = time_igraph(X)
        print_row(
            name,
            1000 * skbip_seconds,
            peer_seconds and 1000 * peer_seconds,
            compute_speedup(peer_seconds, skbip_seconds),
        )


def time_fits():
    def time_fit(X, model=TangentRecommender, **params):
        return time_call(partial(model(random_state=0, **params).fit, X))

    print_row = start_table(
        "Fits over the default fit", "Fit", "Default, s", "This, s", "Ratio"
    )
    gowalla, listens = (
        DATA["Gowalla"](),
        make_bipartite(30_000, 30_000, random_state=0).data,
    )
    plays, shop = (
        listens.copy(),
        make_bipartite(10_000, 2000, 300_000, random_state=0).data,
    )
    plays.data = np.ceil(np.random.default_rng(0).lognormal(1, 1.5, plays.nnz))

    def to_adjacency(X):
        return sp.block_array([[None, X], [X.T, None]], format="csr")

    for name, default, other in [
        ("bridging=0, Gowalla", time_fit(gowalla), time_fit(gowalla, bridging=0)),
        ("Log-normal play counts, 30,000 x 30,000", time_fit(listens), time_fit(plays)),
        (
            "TangentRanker, Gowalla",
            time_fit(gowalla),
            time_fit(to_adjacency(gowalla), TangentRanker),
        ),
        (
            "TangentRanker, 10,000 x 2,000",
            time_fit(shop),
            time_fit(to_adjacency(shop), TangentRanker),
        ),
    ]:
        print_row(name, default, other, other / default)


def time_sizes():
    print_row = start_table(
        "Fit time at 11 links a row", "Rows and columns", "Solver", "Fit (s)"
    )
    for n in 1000, 2000, 3000, 5000, 10_000, 20_000:
        X = make_bipartite(n, n, 11 * n, random_state=0).data
        model = TangentRecommender(random_state=0)
        fit_seconds = time_call(partial(model.fit, X))
        print_row(n, model.solver_, fit_seconds)


def time_threads():
    print_row = start_table(
        "Two threads", "Data", "Step", "One (s)", "Two (s)", "Speed-up"
    )
    for name, load in DATA.items():
        X = load()
        models = [TangentRecommender(n_jobs=n, random_state=0) for n in (1, 2)]
        for step, rows in ("fit", X), ("recommend", X[:6040]):
            one, two = (time_call(partial(getattr(m, step), rows), 2) for m in models)
            print_row(name, step, one, two, one / two)


def measure_estimate_error():
    """Compare the default with `tol=0`. On Gowalla that would take many minutes."""
    header = "Mean error", "Largest error", "Reported standard error", "Top-10 overlap"
    print_row = start_table("Estimated bridging scores", "Data", *header)
    for name, load in (
        ("MovieLens 1M", DATA["MovieLens 1M"]),
        ("DBLP authors", lambda: data.load_dblp().data),
    ):
        X = load()
        exact = TangentRecommender(tol=0).fit(X)
        with config_context(working_memory=40):  # too little for an inverse
            default = TangentRecommender(random_state=0).fit(X)
        users = X[:: X.shape[0] // 1000]
        lists = exact.recommend(users).items, default.recommend(users).items
        full = lists[0].count(axis=1) == 10
        overlap = metrics.top_k_overlap(lists[0][full], lists[1][full]).mean()
        is_defined = exact.bridging_ > 0
        errors = abs(default.bridging_[is_defined] / exact.bridging_[is_defined] - 1)
        reported = default.bridging_error_[is_defined].mean()
        print_row(name, errors.mean(), errors.max(), reported, overlap)


if __name__ == "__main__":
    run_sections(
        time_all_users,
        time_one_user,
        time_fits,
        time_sizes,
        time_threads,
        measure_estimate_error,
    )

"""Speed of DirectRecommender, beside implicit's ALS and irspack's EASE."""

from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import scipy.sparse as sp

from benchmarks import data
from benchmarks.harness import (
    compute_speedup,
    has_peer,
    run_sections,
    start_table,
    time_call,
    time_single_user,
)
from skbip import DirectRecommender, TableRecommender

HEADER = "Job", "Peer", "Peer, ms", "skbip, ms", "Ratio"


def time_als(X):
    """Time the fit with all users' top ten, and one user's."""
    if not has_peer("implicit"):
        return None, None
    from implicit.als import AlternatingLeastSquares

    X, users = sp.csr_matrix(X, dtype=np.float32), np.arange(X.shape[0])

    def fit_and_serve():
        model = AlternatingLeastSquares(128, num_threads=1, random_state=0)
        model.fit(X, show_progress=False)
        model.recommend(users, X)
        return model

    model, queries = fit_and_serve(), [(user, X[user]) for user in users[::300]]
    one = time_call(lambda: [model.recommend(*query) for query in queries]) / len(
        queries
    )
    return time_call(fit_and_serve, 2), one


def time_gowalla():
    X, model = data.load_gowalla().data, DirectRecommender()
    skbip_seconds = (
        time_call(lambda: model.fit(X).recommend(X)),
        time_single_user(model, X),
    )
    print_row = start_table("Gowalla", *HEADER)
    jobs = "Fit, then every user's top ten", "One user's top ten"
    for job, peer, actual in zip(jobs, time_als(X), skbip_seconds, strict=True):
        print_row(
            job,
            "implicit's ALS",
            peer and 1e3 * peer,
            1e3 * actual,
            compute_speedup(peer, actual),
        )


def time_movielens():
    X, peer = (data.load_movielens("1m").data >= 4).astype(float), None
    if has_peer("irspack"):
        from irspack import DenseSLIMRecommender

        peer = time_call(
            lambda: DenseSLIMRecommender(sp.csr_matrix(X), reg=500).learn()
        )
    skbip_seconds = time_call(partial(DirectRecommender().fit, X))
    print_row = start_table("MovieLens 1M, ratings 4 and 5", *HEADER)
    print_row(
        "Fit",
        "irspack's EASE",
        peer and 1e3 * peer,
        1e3 * skbip_seconds,
        compute_speedup(peer, skbip_seconds),
    )


def time_queries_by_id():
    X = data.load_gowalla().data
    ids = dict(zip(("user", "item"), X.nonzero(), strict=True))
    text = {name: np.char.add(name, ids[name].astype(str)).tolist() for name in ids}
    print_row = start_table(
        "One user, Gowalla", "Table", "By row, ms", "By id, ms", "Ratio"
    )
    for name, frame in {
        "pandas, integers": pd.DataFrame(ids),
        "pandas, strings": pd.DataFrame(text),
        "Polars, integers": pl.DataFrame(ids),
        "Polars, strings": pl.DataFrame(text),
    }.items():
        model = TableRecommender(user="user", item="item").fit(frame)
        users = model.users_[:: X.shape[0] // 100].tolist()
        by_row = time_single_user(model.recommender_, model.interactions_)
        time = time_call(partial(recommend_each, model, users)) / len(users)
        print_row(name, 1e3 * by_row, 1e3 * time, time / by_row)


def recommend_each(model, users):
    for user in users:
        model.recommend(user)


if __name__ == "__main__":
    run_sections(time_gowalla, time_movielens, time_queries_by_id)

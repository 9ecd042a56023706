"""The latency of one query by id, and the private memory of a serving process.

    python -m benchmarks.serving --rows 5e6

Linux only, because it reads the anonymous memory of the process from /proc.
"""

import argparse
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path

import joblib
import numpy as np
import polars as pl

from benchmarks.harness import run_in_new_process
from skbip import TableRecommender


def make_log(n_rows):
    """Return a log with string ids, 5 rows per user and 100 rows per item."""
    rng = np.random.default_rng(0)
    users = rng.integers(n_rows // 5, size=n_rows)
    items = (n_rows // 100 * rng.random(n_rows) ** 2).astype(int)
    log = pl.DataFrame({"user": users, "item": items, "time": np.arange(n_rows)})
    return log.with_columns(
        user=pl.format("customer-{}", "user"), item=pl.format("product-{}", "item")
    )


def print_latency(log):
    print("| Frame | Matrix call, ms | By id | Ratio | recommend_from | Ratio |")
    print("|---|---|---|---|---|---|")
    user = log["user"][0]
    for name, convert in ("pandas", pl.DataFrame.to_pandas), ("Polars", pl.DataFrame):
        model = TableRecommender(user="user", item="item").fit(convert(log))
        calls = [
            partial(model.recommender_.recommend, model.user_row(user)),
            partial(model.recommend, user),
            partial(model.recommend_from, convert(log.filter(user=user))),
        ]
        # Alternating the calls exposes them to the same machine load.
        times = [
            [timeit.timeit(call, timer=time.process_time, number=50) for call in calls]
            for _ in range(20)
        ]
        matrix, by_id, from_history = 1e3 * np.min(times, axis=0) / 50
        print(
            f"| {name} | {matrix:.2f} | {by_id:.2f} | {by_id / matrix:.1f} "
            f"| {from_history:.2f} | {from_history / matrix:.1f} |"
        )


def get_private_megabytes():
    status = Path("/proc/self/status").read_text()
    return int(status.split("RssAnon:")[1].split()[0]) * 1024 / 1e6


def measure_serving_memory(path, warm_up_path, users):
    """Return the private megabytes that loading and querying a model adds."""
    warm_up = joblib.load(warm_up_path, mmap_mode="r")
    warm_up.recommend([*warm_up.users_[:3], "new"], fallback="popular")
    start = get_private_megabytes()
    model = joblib.load(path, mmap_mode="r")
    for user in *users, "new":
        model.recommend(user, fallback="popular")
    return get_private_megabytes() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=float, default=5e6)
    log = make_log(n_rows := int(parser.parse_args().rows))
    print_latency(make_log(n_rows // 10))
    with tempfile.TemporaryDirectory() as directory:
        paths = Path(directory, "model"), Path(directory, "warm-up")
        for path, table in zip(paths, (log, log[:1000]), strict=True):
            model = TableRecommender(user="user", item="item", time="time")
            joblib.dump(model.fit(table.to_pandas()), path)
        users = log["user"][:1000].to_list()
        added = run_in_new_process(measure_serving_memory, *paths, users)
        print(
            f"\n{n_rows:,} rows, a file of {paths[0].stat().st_size / 1e6:.0f} MB: "
            f"{added:.0f} MB of private memory after 1,000 queries"
        )


if __name__ == "__main__":
    main()

"""Speed of the metrics, coverage of paired intervals, and selection by stability."""

from functools import partial
from itertools import product

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.stats import kendalltau

from benchmarks import data, labelled
from benchmarks.graph_quality import compute_purity
from benchmarks.harness import has_peer, run_sections, start_table, time_call
from skbip import (
    DirectRecommender,
    LeverageProjector,
    PopularRecommender,
    metrics,
    to_matrix,
)
from skbip.datasets import make_bipartite
from skbip.model_selection import make_stability_scorer
from skbip.model_selection._comparison import compute_paired_intervals


def _make_nearly_sorted(shape, rng):
    """Rankings in which every object is a few ranks from its sorted position."""
    return np.argsort(np.arange(shape[-1]) + rng.normal(0, 2, shape), axis=-1)


def time_kendall_tau():
    print_row = start_table(
        "Kendall's tau", "Rankings", "skbip, ms", "SciPy, ms", "Speed-up"
    )
    rng = np.random.default_rng(0)
    cases = {
        f"{n:,} nearly equal": _make_nearly_sorted((n,), rng)
        for n in (10**2, 10**4, 10**6)
    }
    cases["1,000,000 reversed"] = np.arange(10**6)[::-1]
    cases["1,000,000 unrelated"] = rng.permutation(10**6)
    cases["2,000 pairs of 50, nearly equal"] = _make_nearly_sorted((2000, 50), rng)
    for name, order in cases.items():
        ids = rng.permutation(order.shape[-1])
        identity = np.broadcast_to(np.arange(len(ids)), order.shape)
        run_skbip = partial(metrics.kendall_tau, ids[identity], ids[order])

        # SciPy takes ranks, and gets them precomputed and with one side sorted.
        def run_peer(identity=identity, order=order):
            pairs = zip(np.atleast_2d(identity), np.atleast_2d(order), strict=True)
            return [kendalltau(*pair).statistic for pair in pairs]

        np.testing.assert_allclose(run_skbip().tau, run_peer(), atol=1e-12)
        skbip_time, peer_time = time_call(run_skbip, 5), time_call(run_peer, 5)
        print_row(name, 1e3 * skbip_time, 1e3 * peer_time, peer_time / skbip_time)


class _PrecomputedLists:
    """Returns precomputed lists to implicit, so that only its metrics are timed."""

    def __init__(self, items):
        self.items = items

    def recommend(self, users, user_items, N):
        return self.items[users], None


def _load_matrices():
    for name, load in (
        ("MovieLens 1M", lambda: data.load_movielens("1m")),
        ("Gowalla", data.load_gowalla),
    ):
        try:
            yield name, load().data
        except data.MissingDataError as missing:
            print(f"{name}: {missing}")
    yield (
        "Generated, 138k x 27k",
        make_bipartite(138_000, 27_000, 5 * 10**6, random_state=0).data,
    )


def time_ranking_metrics():
    peer = has_peer("implicit")
    print_row = start_table(
        "Six ranking metrics at k = 10, beside implicit's four",
        *("Data", "skbip, ms", "implicit, ms", "Speed-up"),
    )
    for name, X in _load_matrices():
        train, test = metrics.hide_entries(X, random_state=0)
        popular = np.argsort(-(train > 0).sum(axis=0))[:200].astype(np.int32)
        starts = np.random.default_rng(0).integers(190, size=(X.shape[0], 1))
        items = popular[starts + np.arange(10)]
        run_skbip = partial(metrics.ranking_report, items, test)
        report, peer_time = run_skbip(), None
        skbip_time = 1e3 * time_call(run_skbip, 7)
        if peer:
            from implicit.evaluation import ranking_metrics_at_k

            # An empty training matrix keeps row slicing out of implicit's time.
            matrices = sp.csr_matrix(test.shape), sp.csr_matrix(test)
            run_peer = partial(
                ranking_metrics_at_k,
                _PrecomputedLists(items),
                *matrices,
                show_progress=False,
            )
            for metric in "ndcg", "map":
                np.testing.assert_allclose(report[metric], run_peer()[metric])
            peer_time = 1e3 * time_call(run_peer, 7)
        print_row(name, skbip_time, peer_time, peer_time and peer_time / skbip_time)


def _factorize_and_construct(frame):
    rows, columns = pd.factorize(frame["user"])[0], pd.factorize(frame["item"])[0]
    return sp.csr_array((frame["rating"].to_numpy(), (rows, columns)))


def time_to_matrix():
    print_row = start_table(
        "to_matrix on 10M rows",
        *("Ids", "Order", "skbip, s", "factorize and SciPy, s", "Speed-up"),
    )
    X = make_bipartite(
        138_000, 27_000, 10**7, ratings=True, random_state=0
    ).data.tocoo()
    rng = np.random.default_rng(0)
    numbers = np.arange(X.shape[0])
    id_types = {
        "consecutive integers": pd.Series(numbers + 1),
        "64-bit integers": pd.Series(rng.integers(2**62, size=len(numbers))),
        "strings": "id" + pd.Series(numbers).astype(str),
    }
    orders = {"by user": slice(None), "shuffled": rng.permutation(X.nnz)}
    for id_type, ids in id_types.items():
        for name, order in orders.items():
            frame = pd.DataFrame(
                {
                    "user": ids.array[X.row[order]],
                    "item": ids.array[X.col[order]],
                    "rating": X.data[order],
                }
            )
            skbip_time = time_call(partial(to_matrix, frame, "user", "item", "rating"))
            peer_time = time_call(partial(_factorize_and_construct, frame))
            print_row(id_type, name, skbip_time, peer_time, peer_time / skbip_time)


def simulate_coverage(differences, n_users, n_trials):
    """Return how often the 95% interval of sampled users holds the population mean.

    `differences` has one row per user and one column per split, NaN if not scored.
    """
    rng, n_covered = np.random.default_rng(0), 0
    expected = np.nanmean(differences, axis=0).mean()
    for _ in range(n_trials):
        splits = differences[rng.integers(len(differences), size=n_users)].T
        scores = [np.outer(split[~np.isnan(split)], [0, 1]) for split in splits]
        users = np.nonzero(~np.isnan(splits))[1]
        means, half_widths = compute_paired_intervals(scores, users, 0.95)
        n_covered += abs(means[1] - expected) <= half_widths[1]
    return n_covered / n_trials


def measure_interval_coverage():
    """Resample users from the real nDCG differences of two pairs of models."""
    sizes = 30, 100, 1000
    print_row = start_table(
        "Coverage of 95% intervals on MovieLens 100K, in 4,000 trials",
        *("Models", "Held out", "Splits", *(f"{size:,} users" for size in sizes)),
    )
    likes = data.load_movielens("100k").data >= 4
    models = (
        DirectRecommender(),
        PopularRecommender(),
        DirectRecommender(n_neighbors=20),
    )
    for holdout in 0.2, 1:
        scores = np.empty((3, likes.shape[0], 5))
        for split in range(5):
            train, test = metrics.hide_entries(likes, holdout, split)
            for index, model in enumerate(models):
                lists = model.fit(train).recommend(train)
                scores[index, :, split] = metrics.ndcg(lists, test, average=False)
        for index, n_splits in product((1, 2), (1, 5)):
            differences = (scores[index] - scores[0])[:, :n_splits]
            coverages = [simulate_coverage(differences, size, 4000) for size in sizes]
            print_row(f"{models[index]} - default", holdout, n_splits, *coverages)


def measure_stability_selection():
    """Select among three statistics and two null models, without the labels."""
    print_row = start_table(
        "Top-10 purity of the selected graph",
        *("Data", "Raw stability", "Random choice", "Adjusted stability", "Best"),
    )
    grid = product(("leverage", "lift", "significance"), ("fdsm", "independence"))
    projectors = [
        LeverageProjector(
            10, statistic=statistic, null_model=null_model, random_state=0
        )
        for statistic, null_model in grid
    ]
    results = []
    for name, load in labelled.DEVELOPMENT.items():
        X, labels = load()
        purity = np.array([compute_purity(p.fit(X).graph_, labels) for p in projectors])
        raw, adjusted = (
            purity[np.argmax([scorer(projector, X) for projector in projectors])]
            for scorer in (
                make_stability_scorer(adjusted=flag) for flag in (False, True)
            )
        )
        results.append([raw, purity.mean(), adjusted, purity.max()])
        print_row(name, *results[-1])
    _, random, _, best = means = np.mean(results, axis=0)
    print_row("Mean", *means)
    print_row(
        "From random to best", *(f"{x:.0%}" for x in (means - random) / (best - random))
    )


if __name__ == "__main__":
    run_sections(
        time_kendall_tau,
        time_ranking_metrics,
        time_to_matrix,
        measure_interval_coverage,
        measure_stability_selection,
    )

"""DirectRecommender on event logs with times and item features, beside baselines.

Every model has its default arguments, and ranks all items.
"""

from functools import cache, partial

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.utils import Bunch

from benchmarks import data
from benchmarks.harness import run_sections, start_table, time_call, time_single_user
from benchmarks.quality import Peer
from skbip import DirectRecommender, EventMatrix, PopularRecommender, metrics, recommend
from skbip.recommenders._time_signals import compute_recency_ranks

STRENGTHS = "order", "direction", "recency", "trend", "repeat"


def build_log(events, features=None):
    """Return the events in time order, with consecutive user and item indices."""
    codes = {
        name: pd.factorize(events[name], sort=True)[0] for name in ("user", "item")
    }
    events = events.assign(**codes).sort_values("time", kind="stable")
    shape = events.user.max() + 1, events.item.max() + 1
    return Bunch(events=events, shape=shape, features=features)


@cache
def load_amazon(name):
    """Reviews with the position in each user's history, and brands and categories."""
    directory = data.get_directory(f"amazon-{name}")
    events = pd.read_csv(directory / "events.csv.gz")
    labels = pd.read_csv(directory / "attributes.csv.gz")
    cells = np.unique(events.item).searchsorted(labels.item), labels.attribute
    features = sp.csr_array((np.ones(len(labels), bool), cells))
    return build_log(events.rename(columns={"position": "time"}), features)


@cache
def load_movielens():
    """All ratings of MovieLens 100K, with genres."""
    films = data.load_movielens("100k")
    events = pd.DataFrame(films.table).rename(columns={"timestamp": "time"})
    return build_log(events, films.genres)


@cache
def load_retail():
    path = data.get_directory("online-retail") / "events.csv.gz"
    events = pd.read_csv(path, dtype={"item": str}, parse_dates=["date"])
    return build_log(events.rename(columns={"date": "time"}))


LOGS = {
    "Amazon Beauty": partial(load_amazon, "beauty"),
    "Amazon Toys": partial(load_amazon, "toys"),
    "MovieLens 100K": load_movielens,
}


def to_matrix(events, log):
    return EventMatrix.from_events(events.user, events.item, events.time, log.shape)


def split_last_events(log):
    """Fit without each user's last two events, query with all but the last."""
    n_later = log.events.groupby("user").cumcount(ascending=False)
    return (log.events[mask] for mask in (n_later >= 2, n_later >= 1, n_later == 0))


def shuffle_times(events):
    return events.assign(time=np.random.default_rng(0).permutation(events.time))


def recommend_by_cooccurrence(train, history, log, **options):
    """Count how often j follows i within ten events, and normalise by the degrees."""
    shape, items = (log.shape[1],) * 2, train.item.to_numpy()
    counts = sp.csr_array(shape)
    for distance in range(1, 11):
        later = train.groupby("user").item.shift(-distance, fill_value=-1).to_numpy()
        cells = items[later >= 0], later[later >= 0]
        weights = np.full(len(cells[0]), (1 + distance) ** -0.5)
        counts += sp.coo_array((weights, cells), shape)
    degrees = np.maximum(np.bincount(items, minlength=shape[0]), 1)
    graph = (counts * degrees[:, None] ** -0.5 * degrees**-0.25).tocsr()
    queries = sp.csr_array(history, copy=True)
    queries.data = np.exp2(-np.minimum(compute_recency_ranks(history), 1000) / 2)
    return recommend(Peer(lambda X: X @ graph), queries, **options)


def compute_lists(train, history, log, users=slice(None), **options):
    """Yield the name and the lists of each model."""
    X, queries = to_matrix(train, log), to_matrix(history, log)[users]
    yield "Recent popularity", PopularRecommender().fit(X).recommend(queries, **options)
    yield (
        "Directed co-occurrence",
        recommend_by_cooccurrence(train, queries, log, **options),
    )
    model = DirectRecommender()
    yield "Without times", model.fit(sp.csr_array(X)).recommend(queries, **options)
    model.fit(to_matrix(shuffle_times(train), log))
    shuffled = to_matrix(shuffle_times(history), log)[users]
    yield "With shuffled times", model.recommend(shuffled, **options)
    yield "With times", model.fit(X).recommend(queries, **options)
    print("Selected:", {name: getattr(model, f"{name}_") for name in STRENGTHS})
    if log.features is not None:
        model.set_params(item_features=log.features).fit(X)
        yield "With times and features", model.recommend(queries, **options)


def print_columns(title, columns):
    frame = pd.DataFrame(columns)
    print_row = start_table(title, "Model", *frame)
    for name, scores in frame.iterrows():
        print_row(name, *(f"{score:.4f}" for score in scores))


def measure_next_item():
    columns = {}
    for name, load in LOGS.items():
        train, history, test = split_last_events(log := load())
        columns[name] = {
            model: metrics.ndcg(lists, to_matrix(test, log))
            for model, lists in compute_lists(train, history, log)
        }
    print_columns("Next item, nDCG@10", columns)


def measure_purchases():
    log = load_retail()
    n_train = len(log.events) * 9 // 10
    train, test = log.events[:n_train], log.events[n_train:]
    users = np.intersect1d(train.user, test.user)
    history, later = to_matrix(train, log)[users], to_matrix(test, log)[users]
    counts = sp.csr_array(history, copy=True)
    counts.data = history.get_events().counts
    columns = {}
    for name, relevant, exclude_seen in (
        ("New to the user", later > history, True),
        ("All purchases", later, False),
    ):
        lists = dict(compute_lists(train, train, log, users, exclude_seen=exclude_seen))
        lists["The user's own counts"] = recommend(
            Peer(lambda X: X), counts, exclude_seen=exclude_seen
        )
        columns[name] = {m: metrics.ndcg(top, relevant) for m, top in lists.items()}
    print_columns("Online Retail, last tenth, nDCG@10", columns)


def measure_cold_items():
    """Remove every event of a random tenth of the items, and predict the next item."""
    columns = {}
    for name, load in LOGS.items():
        train, history, test = split_last_events(log := load())
        is_cold = np.random.default_rng(0).random(log.shape[1]) < 0.1
        X, queries = (to_matrix(e[~is_cold[e.item]], log) for e in (train, history))
        all_items, cold = (to_matrix(e, log) for e in (test, test[is_cold[test.item]]))
        model = DirectRecommender(item_features=log.features).fit(X)
        unit_rows, decayed = model.item_features_, sp.csr_array(queries, copy=True)
        decayed.data = 1 / compute_recency_ranks(queries)
        content = Peer(lambda X, F=unit_rows: (X @ F).toarray() @ F.T)
        among_cold = {
            "Content cosine": recommend(
                content, sp.csr_array(queries), candidates=is_cold
            ),
            "Content cosine with recency": recommend(
                content, decayed, candidates=is_cold
            ),
            "DirectRecommender": model.recommend(queries, candidates=is_cold),
        }
        lists, plain = model.recommend(queries), DirectRecommender().fit(X)
        columns[name] = {
            m: metrics.ndcg(top, cold) for m, top in among_cold.items()
        } | {
            "All items, with features": metrics.ndcg(lists, all_items),
            "All items, without": metrics.ndcg(plain.recommend(queries), all_items),
            "Cold fraction of lists": is_cold[lists.items.compressed()].mean(),
        }
    print_columns("Items without events, nDCG@10", columns)


def time_fits():
    header = (
        "Plain fit, s",
        "With times",
        "And features",
        "Plain query, ms",
        "With times",
    )
    print_row = start_table(
        "Times, and their ratios to the plain model's", "Data", *header
    )
    for name, load in (LOGS | {"Online Retail": load_retail}).items():
        X = to_matrix((log := load()).events, log)
        plain, timed = DirectRecommender(), DirectRecommender()
        fit = time_call(partial(plain.fit, links := sp.csr_array(X)))
        ratios = [time_call(partial(timed.fit, X)) / fit, "-"]
        if log.features is not None:
            timed.set_params(item_features=log.features)
            ratios[1] = time_call(partial(timed.fit, X)) / fit
        query = time_single_user(plain, links)
        print_row(name, fit, *ratios, 1e3 * query, time_single_user(timed, X) / query)


if __name__ == "__main__":
    run_sections(measure_next_item, measure_purchases, measure_cold_items, time_fits)

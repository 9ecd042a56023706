"""The effect of `diversity` and `max_per_group` on MovieLens 1M, and their cost.

Ratings of 4 and 5 are links, and a fifth of each user's links is the test set.
"""

from functools import cache

import numpy as np
import scipy.sparse as sp

from benchmarks import data
from benchmarks.harness import run_sections, start_table, time_call
from skbip import DirectRecommender, TangentRecommender, metrics


@cache
def load_split():
    films = data.load_movielens("1m")
    links = (films.data >= 4).astype(float)
    return *metrics.hide_entries(links, 0.2, 0), sp.csr_array(films.genres, dtype=float)


def fit_models():
    train, _, genres = load_split()
    return {
        "Direct": DirectRecommender().fit(train),
        "Direct with genres": DirectRecommender(item_features=genres).fit(train),
        "TANGENT": TangentRecommender().fit(train),
    }


def make_genre_caps(max_per_group):
    """Return the arguments that cap each combination of genres."""
    groups = np.unique(load_split()[2].toarray(), axis=0, return_inverse=True)[1]
    return {"item_groups": groups, "max_per_group": max_per_group}


def measure_trade_off():
    train, test, genres = load_split()
    user_genres = metrics.core_labels(train, genres)
    settings = {f"diversity={d}": {"diversity": d} for d in (0, 0.5, 0.55, 0.7)}
    settings["max_per_group=1"] = make_genre_caps(1)
    header = "nDCG@10", "Genre diversity", "Tail hits", "Surprising gain", "Among hits"
    print_row = start_table(
        "Gains are over the model's plain lists", "Model", "Setting", *header
    )
    for name, model in fit_models().items():
        plain = model.recommend(train)
        for setting, options in settings.items():
            lists = model.recommend(train, **options)
            gains = (
                metrics.surprising_gain(
                    user_genres, genres, lists, plain, relevant=hits
                )
                for hits in (None, test)
            )
            print_row(
                name,
                setting,
                f"{metrics.ndcg(lists, test):.4f}",
                metrics.intra_list_diversity(lists, genres),
                metrics.tail_hits(lists, test, train),
                *gains,
            )


def time_queries():
    train = load_split()[0]
    users = [train[[user]] for user in range(0, train.shape[0], 30)]
    settings = [{"diversity": 0.5}, make_genre_caps(2), {"explain": True}]

    def time_query(model, options):
        total = time_call(
            lambda: [model.recommend(user, **options) for user in users], 7
        )
        return total / len(users)

    header = "Plain (ms)", "diversity", "max_per_group", "explain", "First call (s)"
    print_row = start_table("One user's query, and its multiples", "Model", *header)
    for name, model in fit_models().items():
        plain = time_query(model, {})
        ratios = [time_query(model, options) / plain for options in settings]
        model.fit(train)
        first_call = time_call(lambda m=model: m.recommend(users[0], diversity=0.5), 1)
        print_row(name, 1000 * plain, *ratios, first_call)


if __name__ == "__main__":
    run_sections(measure_trade_off, time_queries)

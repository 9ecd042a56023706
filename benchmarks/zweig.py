"""Zweig (2010) on MovieLens 1M: stability of the rankings, and finding film series.

python -m benchmarks.zweig [measure_stability] [measure_series_precision]
"""

import re

import numpy as np
import pandas as pd
from sklearn.metrics.pairwise import cosine_similarity

from benchmarks import data
from benchmarks.harness import run_sections, start_table
from skbip import LeverageProjector
from skbip.model_selection import stability_study

N_SAMPLES = 4
LENGTHS = [10, 20, 100, 1000]
SEQUEL = re.compile(r":.*|,? (part |episode )?(\d|i{2,3}|iv|vi{0,3}|ix|x)\b.*")


def count_shared(X):
    return (X @ X.T).toarray()


def compute_jaccard(X):
    shared, degrees = count_shared(X), X.sum(axis=1)
    return shared / np.maximum(degrees[:, None] + degrees - shared, 1)


MEASURES = {
    "FDSM leverage": LeverageProjector(100),
    "FDSM z-score": LeverageProjector(100, statistic="zscore"),
    "FDSM significance": LeverageProjector(100, statistic="significance"),
    "Direct association": LeverageProjector(100, statistic="direct"),
    "Leverage under independence": LeverageProjector(100, null_model="independence"),
    "Cosine": cosine_similarity,
    "Jaccard": compute_jaccard,
    "Raw count": count_shared,
}


def load_films():
    return (data.load_movielens("1m").data.T > 0).tocsr().astype(float)


def run_study(measure, k):
    options = {"n_samples": N_SAMPLES, "k": k, "n_edges": LENGTHS, "random_state": 0}
    return stability_study(measure, load_films(), **options)


def measure_stability():
    studies = {name: run_study(measure, 10) for name, measure in MEASURES.items()}
    leverage = studies["FDSM leverage"].global_list
    header = "Overlap", "Consensus", "Tau", "z"
    print_row = start_table(
        f"Global list by leverage, {N_SAMPLES} samples", "Pairs", *header
    )
    for i, length in enumerate(LENGTHS):
        print_row(length, *(leverage[name.lower()][i] for name in header))

    print_row = start_table(
        "Comparison of measures",
        *("Measure", "Best 1,000 pairs: overlap", "Consensus", "Tau"),
        *("Top 10 of each film: overlap", "Consensus"),
    )
    popular = load_films().sum(axis=1) >= 200
    for name, study in studies.items():
        pairs = [study.global_list[key][-1] for key in ("overlap", "consensus", "tau")]
        lists = [study.local_lists[key][popular] for key in ("overlap", "consensus")]
        print_row(name, *pairs, *map(np.mean, lists))

    print(f"\nLocal lists: the {popular.sum()} films with 200 ratings or more.")

    lists = run_study(LeverageProjector(100, min_leverage=10), 100).local_lists
    print_row = start_table(
        "Local lists of up to 100 with leverage above 10",
        *("Ratings", "Films", "Mean length", "In all samples", "Tau"),
    )
    degrees = load_films().sum(axis=1)
    for low, high in (1, 199), (200, 499), (500, 999), (1000, int(degrees.max())):
        in_range = (degrees >= low) & (degrees <= high)
        n_common = 100 * lists.consensus[in_range]
        tau = lists.tau[in_range][n_common > 2]
        length, tau = lists.length[in_range].mean(), tau.mean() if len(tau) else ""
        print_row(f"{low} to {high}", in_range.sum(), length, n_common.mean(), tau)


def assign_series(titles):
    """Return each film's series, or -1. Its titles are equal up to a SEQUEL suffix."""
    names = pd.Series(titles).str.lower().str.replace(r" \(.*|, the\b", "", regex=True)
    stems = names.str.replace(SEQUEL, "", regex=True)
    is_series = names.groupby(stems).transform("nunique") > 1  # excludes remakes
    return pd.factorize(stems.where(is_series))[0]


def measure_series_precision():
    X, group = load_films(), assign_series(data.load_movielens("1m").titles)
    members = np.flatnonzero(group >= 0)
    print_row = start_table(
        f"Retrieval of {len(members)} films in {group.max() + 1} series",
        *("Measure", "Precision", "Top neighbor is in the series"),
    )
    for name, measure in MEASURES.items():
        scores = measure(X) if callable(measure) else measure.fit(X).graph_.toarray()
        np.fill_diagonal(scores, 0)
        precision, top_hits = [], []
        for film in members:
            n_others = np.sum(group == group[film]) - 1
            neighbors = np.argsort(-scores[film], kind="stable")[:n_others]
            hits = (group[neighbors] == group[film]) & (scores[film, neighbors] > 0)
            precision.append(hits.mean())
            top_hits.append(hits[0])
        print_row(name, np.mean(precision), np.mean(top_hits))


if __name__ == "__main__":
    run_sections(measure_stability, measure_series_precision)

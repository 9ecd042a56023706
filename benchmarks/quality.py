"""Accuracy, long tail and surprise of the recommenders, beside their peers.

A model with several settings is tuned for nDCG@10 on a validation split, refitted with
the validation links put back, and scored once on the test split.
"""

import warnings
from collections import defaultdict
from functools import partial

import numpy as np
import scipy.linalg
import scipy.sparse as sp
from sklearn.model_selection import ParameterGrid

from benchmarks import data
from benchmarks.harness import has_peer, run_sections, save_picture, start_table
from skbip import (
    DirectRecommender,
    LeverageRecommender,
    PopularRecommender,
    TangentRecommender,
    metrics,
    recommend,
)
from skbip._kernels.sparse_product import multiply_dense
from skbip.model_selection import make_surprising_gain_scorer

SEEDS = range(3)
EASE_RIDGES = [30, 60, 120, 250, 500, 1000, 2000, 4000, 8000]
EASE_POWERS = [0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.7]
PENALTIES = [0, 0.2, 0.4, 0.6, 0.8, 1.2]
# EASE takes a solve for each user of Gowalla, so only this sample is scored.
GOWALLA_USERS = 6000


class Peer:
    """A scoring function, in the form that `skbip.recommend` takes."""

    def __init__(self, scores):
        self.decision_function = scores


def fit_item_knn(train, weighting, K):
    from implicit import nearest_neighbours

    model = getattr(nearest_neighbours, f"{weighting}Recommender")(K=K, num_threads=1)
    with warnings.catch_warnings(action="ignore"):  # about its own internal format
        model.fit(sp.csr_matrix(train), show_progress=False)
    return Peer(lambda X: X @ model.similarity)


def fit_als(train, **settings):
    from implicit.als import AlternatingLeastSquares

    model = AlternatingLeastSquares(num_threads=1, random_state=0, **settings)
    model.fit(sp.csr_matrix(train), show_progress=False)

    def scores(X):
        users = model.recalculate_user(np.arange(X.shape[0]), sp.csr_matrix(X))
        return users @ model.item_factors.T

    return Peer(scores)


def fit_ease(train, l2):
    """Steck's EASE: unseen items score -x P / diag(P), with P = (X'X + l2 I)^-1."""
    n_items = train.shape[1]
    if n_items < 10_000:
        gram = (train.T @ train).toarray() + l2 * np.eye(n_items)
        precision = scipy.linalg.inv(gram.astype(np.float32))
        weights = np.ascontiguousarray(-precision / precision.diagonal())
        return Peer(lambda X: X.astype(np.float32) @ weights)

    solve = make_ridge_solver(train, l2)
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (512, n_items))
    diagonal = (signs * solve(signs)).mean(axis=0)
    return Peer(lambda X: -solve(X.toarray()) / diagonal)


def make_ridge_solver(train, l2):
    """Multiply rows by (X'X + l2 I)^-1 with preconditioned conjugate gradients."""
    matrix, transpose = train.astype(np.float32), train.T.tocsr().astype(np.float32)
    jacobi = (1 / (transpose.sum(axis=1) + l2))[:, None].astype(np.float32)

    def dot_columns(a, b):
        return np.einsum("ij,ij->j", a, b) + np.float32(1e-30)

    def solve_block(rows):
        residual = np.array(rows.T, np.float32, order="C")
        solution, direction = np.zeros_like(residual), jacobi * residual
        size = start = dot_columns(residual, direction)
        while (size > 1e-6 * start + 1e-20).any():
            image = (
                multiply_dense(transpose, multiply_dense(matrix, direction))
                + l2 * direction
            )
            length = size / dot_columns(direction, image)
            solution += length * direction
            residual -= length * image
            scaled = jacobi * residual
            size, previous = dot_columns(residual, scaled), size
            direction = scaled + size / previous * direction
        return solution.T

    return lambda rows: np.vstack(
        [solve_block(rows[start : start + 32]) for start in range(0, len(rows), 32)]
    )


def make_fitter(model):
    return lambda train, **settings: model(**settings).fit(train)


def make_random_splits(X):
    """Hide 20% of each user's links for testing and 10% for validation."""
    for seed in SEEDS:
        known, test = metrics.hide_entries(X.astype(float), 0.2, seed)
        yield *metrics.hide_entries(known, 0.125, seed), test


def get_gowalla_split():
    visits = data.load_gowalla()
    return visits.train, visits.valid, visits.test


SPLITS = {
    "MovieLens 100K": lambda: make_random_splits(data.load_movielens("100k").data >= 4),
    "MovieLens 1M": lambda: make_random_splits(data.load_movielens("1m").data >= 4),
    "Groceries": lambda: make_random_splits(data.load_groceries().data),
    "Gowalla": lambda: [get_gowalla_split()],
}


def get_models(is_large):
    """Return each model's fitting function, and the settings to try."""
    models = {
        "DirectRecommender": (make_fitter(DirectRecommender), {}),
        "TANGENT as published": (
            make_fitter(TangentRecommender),
            {"random_state": [0]},
        ),
        "Plain walk": (make_fitter(TangentRecommender), {"bridging": [0]}),
        "LeverageRecommender": (make_fitter(LeverageRecommender), {}),
        "Most popular": (make_fitter(PopularRecommender), {}),
    }
    if has_peer("implicit"):
        knn = {"weighting": ["Cosine", "BM25"], "K": [20, 100, 400]}
        factors = [128] if is_large else [4, 16, 32]
        alphas = [10, 40] if is_large else [2]
        grid = {"factors": factors, "regularization": [10, 50], "alpha": alphas}
        models |= {
            "implicit's kNN": (fit_item_knn, knn),
            "implicit's ALS": (fit_als, grid),
        }
    return models


def select_settings(fit, grid, train, valid, users, k=10):
    def compute_ndcg(settings):
        lists = recommend(fit(train, **settings), train[users], k)
        return metrics.ndcg(lists, valid[users])

    candidates = list(ParameterGrid(grid))
    return max(candidates, key=compute_ndcg) if candidates[1:] else candidates[0]


def compute_rescaled_lists(model, known, users):
    """Return the lists of scores over popularity to each of `EASE_POWERS`."""
    popularity, lists = np.maximum(known.sum(axis=0), 1), defaultdict(list)
    for block in np.array_split(users, -(-len(users) // 500)):
        scores = model.decision_function(known[block])
        scores[known[block].nonzero()] = -np.inf
        for power in EASE_POWERS:
            rescaled = -scores / popularity**power
            best = np.argpartition(rescaled, 10)[:, :10]
            order = np.take_along_axis(rescaled, best, 1).argsort()
            lists[power].append(np.take_along_axis(best, order, 1))
    return {power: np.vstack(blocks) for power, blocks in lists.items()}


def evaluate(splits):
    """Return each model's mean nDCG, tail hits and coverage over the splits."""
    figures = defaultdict(list)
    for train, valid, test in splits:
        is_large, known = train.shape[1] > 10_000, train + valid
        users = np.random.default_rng(0).permutation(train.shape[0])
        users = users[:GOWALLA_USERS] if is_large else users
        tuning = train, valid, users[:2000] if is_large else users
        lists = {}
        for name, (fit, grid) in get_models(is_large).items():
            model = fit(known, **select_settings(fit, grid, *tuning))
            lists[name] = recommend(model, known[users])
        for penalty in PENALTIES:
            model = DirectRecommender(popularity_penalty=penalty).fit(known)
            lists["Direct", penalty] = model.recommend(known[users])
        ridges = {"l2": EASE_RIDGES[:3] if is_large else EASE_RIDGES}
        model = fit_ease(known, **select_settings(fit_ease, ridges, *tuning))
        for power, top in compute_rescaled_lists(model, known, users).items():
            lists["EASE", power] = top
        lists["EASE"] = lists["EASE", 0]
        for name, top in lists.items():
            hits = metrics.tail_hits(top, test[users], known)
            coverage = metrics.coverage(top, known.shape[1])
            figures[name].append([metrics.ndcg(top, test[users]), hits, coverage])
    return {name: np.mean(runs, axis=0) for name, runs in figures.items()}


def get_curves(figures):
    """Return the (nDCG, tail hits) of each setting of the two models."""
    direct = np.array([figures["Direct", penalty][:2] for penalty in PENALTIES])
    return direct, np.array([figures["EASE", power][:2] for power in EASE_POWERS])


def compute_ratio_to_ease(figures):
    """Return the default's nDCG over rescaled EASE's best with as many tail hits."""
    (ndcg, hits, _), rival = figures["DirectRecommender"], get_curves(figures)[1]
    rival = rival[: rival[:, 1].argmax() + 1]
    suffix_maxima = np.maximum.accumulate(rival[::-1, 0])[::-1]
    return ndcg / np.interp(hits, rival[:, 1], suffix_maxima)


def measure_defaults():
    results = {name: evaluate(splits()) for name, splits in SPLITS.items()}
    row = start_table("nDCG@10, and tail hits", "Model", *results)
    for model in results["Gowalla"]:
        cells = ("{:.3f} ({:,.0f})".format(*r[model][:2]) for r in results.values())
        row(model if isinstance(model, str) else "{}, {}".format(*model), *cells)

    header = "nDCG", "Tail hits", "Coverage", "nDCG over rescaled EASE"
    row, ratios = (
        start_table("DirectRecommender() over tuned EASE", "Data", *header),
        [],
    )
    for name, figures in results.items():
        over_ease = figures["DirectRecommender"] / figures["EASE"]
        ratios.append([*over_ease, compute_ratio_to_ease(figures)])
        row(name, *(f"{x:.3f}" for x in ratios[-1]))
    row("Geometric mean", *(f"{x:.3f}" for x in np.exp(np.log(ratios).mean(axis=0))))
    draw_curves(results)


def draw_curves(results):
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(1, 4, figsize=(11, 3.3), layout="constrained")
    for ax, (name, figures) in zip(axes, results.items(), strict=True):
        labels = "DirectRecommender", "Rescaled EASE"
        for curve, label, style in zip(
            get_curves(figures), labels, ("o-", "s--"), strict=True
        ):
            ax.plot(curve[:, 1], curve[:, 0], style, label=label, markersize=4)
        ax.plot(*figures["DirectRecommender"][1::-1], "k*", ms=11, label="The default")
        ax.set(title=name, xlabel="Tail hits")
    axes[0].set_ylabel("nDCG@10")
    entries = axes[0].get_legend_handles_labels()
    figure.legend(*entries, loc="outside lower center", ncols=3, frameon=False)
    save_picture(figure, "curves")


def measure_gowalla():
    train, valid, test = get_gowalla_split()
    known, fit = train + valid, make_fitter(DirectRecommender)
    grid = {
        "n_neighbors": [100, 300],
        "shrinkage": ["auto", 100, 200],
        "popularity_penalty": [0, "auto"],
    }
    tuned = select_settings(fit, grid, train, valid, slice(None), k=20)
    row = start_table(
        "Gowalla's standard split, all users", "Settings", "Recall@20", "nDCG@20"
    )
    for settings in {}, tuned:
        lists = fit(known, **settings).recommend(known, 20)
        scores = metrics.recall(lists, test), metrics.ndcg(lists, test)
        row(settings or "Defaults", *(f"{score:.4f}" for score in scores))


def measure_play_counts():
    known, test = metrics.hide_entries(data.load_movielens("1m").data >= 4, 0.2, 0)
    plays = known.astype(float)
    plays.data = np.ceil(np.random.default_rng(0).lognormal(3, 2, plays.nnz))
    row = start_table("Generated play counts on MovieLens 1M", "Weights", "nDCG@10")
    for name, X in {"0/1": known, "Raw": plays, "log1p": plays.log1p()}.items():
        row(name, metrics.ndcg(DirectRecommender().fit(X).recommend(X), test))


def measure_one_event():
    """Query with one random link of each held-out user of MovieLens 100K."""
    likes = (data.load_movielens("100k").data >= 4).astype(float)
    train, test = likes[::2], likes[1::2]
    random_keys = test.toarray() * np.random.default_rng(0).random(test.shape)
    queries = test.multiply(np.eye(test.shape[1])[random_keys.argmax(axis=1)]).tocsr()
    row = start_table("One event, MovieLens 100K", "Penalty", "nDCG@10", "Tail hits")
    for penalty in "auto", 0:
        lists = (
            DirectRecommender(popularity_penalty=penalty).fit(train).recommend(queries)
        )
        hidden = test - queries
        row(
            penalty,
            metrics.ndcg(lists, hidden),
            metrics.tail_hits(lists, hidden, train),
        )


def measure_surprising_gain():
    films = data.load_movielens("100k")
    likes, n_genres = (films.data >= 4).astype(float), films.genres.sum(axis=1)
    train, test = likes[::2], likes[1::2]
    models = {
        "DirectRecommender": DirectRecommender().fit(train),
        "TANGENT as published": TangentRecommender().fit(train),
        "Most popular": PopularRecommender().fit(train),
        "Most genres": Peer(lambda X: np.tile(n_genres, (X.shape[0], 1))),
    }
    models["Most genres"].interactions_ = train
    scorer = partial(make_surprising_gain_scorer, films.genres)
    row = start_table("Surprising gain, MovieLens 100K", "Model", "Hits", "Listed")
    for name, model in models.items():
        row(name, *(scorer(count=count)(model, test) for count in ("hits", "listed")))


if __name__ == "__main__":
    run_sections(
        measure_defaults,
        measure_gowalla,
        measure_play_counts,
        measure_one_event,
        measure_surprising_gain,
    )

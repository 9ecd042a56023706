"""The stages of the direct model's fit, from link strengths to the item graph."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from skbip._kernels import count_per_column, count_per_row, replace_data
from skbip._regression import Gram, find_neighbors, select_ridge, solve_regressions
from skbip._runtime import Array
from skbip.recommenders._cold_items import calibrate_cold_items, connect_cold_items
from skbip.recommenders._direct_constants import TUNED
from skbip.recommenders._direct_graph import build_item_graph
from skbip.recommenders._time_signals import TimeStrengths, compute_positions


class RegressionSettings(NamedTuple):
    """Validated parameters of `DirectRecommender`, in which None means "auto"."""

    n_neighbors: int
    shrinkage: float | None
    popularity_penalty: float | None
    seed: int
    n_jobs: int | None
    verbose: int
    n_strongest_edges: int = TUNED.n_strongest_edges


class ItemModel(NamedTuple):
    graph: sp.csr_array  # float32 (source, target), without `scales`
    scales: Array  # (n_items,): the popularity penalty and calibration of each target
    variances: Array  # (n_items,): G[i, i] + ridge
    shrinkage: float
    popularity_penalty: float


def fit_item_model(
    X: sp.csr_array,
    strengths: TimeStrengths,
    pseudo_users: sp.csr_array | None,
    settings: RegressionSettings,
) -> ItemModel:
    """Regress each item on its neighbours. `X` holds link strengths in (0, 1]."""
    n_neighbors, shrinkage, penalty, seed, n_jobs, verbose, n_strongest = settings
    popularity = count_per_column(X)
    gram = _build_gram(X, strengths, pseudo_users)
    if shrinkage is None:
        shrinkage = select_ridge(gram, n_neighbors, seed, n_jobs, n_samples=X.shape[0])
        shrinkage *= _compute_ranking_factor(X, popularity)
    targets = gram.weight_by_order(strengths.order, strengths.direction)
    weights = find_neighbors(
        targets, np.arange(X.shape[1]), n_neighbors, n_jobs, verbose
    )
    weights.data = solve_regressions(gram, weights, shrinkage, None, n_jobs, verbose)
    ridges = shrinkage * gram.compute_ridge_scales(count_per_row(gram.matrix))
    variances = (gram.compute_diagonal() + ridges)[gram.ranks]
    reverse_weight = TUNED.reverse_weight * (1 - abs(strengths.direction))
    graph = build_item_graph(weights, variances, reverse_weight, n_strongest, n_jobs)

    if penalty is None:  # it is the ridge that biases the scores to popular items
        ridge_fractions = ridges[gram.ranks] / variances
        penalty = (
            TUNED.max_penalty * float(ridge_fractions @ popularity) / max(X.nnz, 1)
        )
    user_fractions = popularity / max(np.count_nonzero(count_per_row(X)), 1)
    scales = (1 + user_fractions / TUNED.penalty_user_fraction) ** -penalty
    if pseudo_users is not None and not popularity.all():
        graph = connect_cold_items(graph, gram, variances, popularity, n_jobs)
        scales[popularity == 0] = calibrate_cold_items(graph, scales, popularity)
    return ItemModel(graph, scales, variances, shrinkage, penalty)


def _build_gram(
    X: sp.csr_array, strengths: TimeStrengths, pseudo_users: sp.csr_array | None
) -> Gram:
    # Weighting pairs by their distance already limits the influence of long histories.
    damping = TUNED.user_damping * max(1 - strengths.order / TUNED.order, 0)
    degrees = np.maximum(count_per_row(X), 1)
    weights = degrees**-damping / np.average(degrees**-damping, weights=degrees)
    users = replace_data(X, np.maximum(X.data, TUNED.min_strength, dtype=np.float32))
    if pseudo_users is not None:
        users = sp.vstack([users, pseudo_users], format="csr", dtype=np.float32)
        weights = np.r_[weights, np.full(pseudo_users.shape[0], TUNED.feature_weight)]
    positions = None
    if strengths.order or strengths.direction:
        positions = np.zeros(users.nnz, np.int32)
        positions[: X.nnz] = compute_positions(X, X.get_events().first_times)
    gram = Gram.from_matrix(users.T, weights=weights, positions=positions)
    return gram.weight_by_order(strengths.order)


def _compute_ranking_factor(X: sp.csr_array, popularity: Array) -> float:
    """Return the ratio of the ridge that ranks best to the one that predicts best."""
    n_users, n_links = np.count_nonzero(count_per_row(X)), X.nnz
    if not n_links:
        return 1.0
    mean_fraction = popularity @ popularity / (n_links * n_users)
    return float(
        (1 + mean_fraction / TUNED.common_item_fraction)
        * (1 + TUNED.short_history_length * n_users / n_links)
    )

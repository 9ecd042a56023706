"""Slow reference implementations that follow the definitions directly."""

from itertools import combinations
from math import log2

import numpy as np
import scipy.sparse as sp
from scipy import stats

# Null models and projection


def enumerate_matrices(X, strata=None, allowed=None):
    """Return every 0/1 matrix with the margins of `X`, within each stratum."""
    X = np.asarray(X, int)
    allowed = np.ones(X.shape, bool) if allowed is None else np.asarray(allowed)
    strata = np.zeros(X.shape[1]) if strata is None else np.asarray(strata)
    in_stratum = (strata[:, None] == np.unique(strata)).astype(int)

    def extend(rows, capacity):
        if (i := len(rows)) == len(X):
            yield rows
            return
        for columns in combinations(np.flatnonzero(capacity * allowed[i]), X[i].sum()):
            row = np.isin(np.arange(X.shape[1]), columns).astype(int)
            if np.all(capacity - row < len(X) - i) and not np.any(
                (row - X[i]) @ in_stratum
            ):
                yield from extend([*rows, row], capacity - row)

    return np.array(list(extend([], X.sum(axis=0))))


def enumerate_counts(X, **constraints):
    """Return the co-occurrence matrix of every matrix with the margins of `X`."""
    matrices = enumerate_matrices(X, **constraints)
    return matrices @ matrices.transpose(0, 2, 1)


def adjust_pvalues(pvalues, correction):
    """Return the p-values adjusted for multiple testing."""
    n = len(pvalues)
    if correction in ("fdr_bh", "fdr_by"):
        return stats.false_discovery_control(pvalues, method=correction[-2:])
    if correction == "holm":
        ranked = np.sort(pvalues)
        steps = ranked * np.arange(n, 0, -1)
        return np.minimum([steps[ranked <= p].max() for p in pvalues], 1)
    return np.minimum(pvalues * (n if correction else 1), 1)


def compute_hypergeometric_pairs(Q, X, alternative):
    """Return the statistics of all pairs of rows of `Q` and `X` under independence."""
    count, n = Q @ X.T, X.shape[1]
    a, b = np.sort(np.broadcast_arrays(Q.sum(axis=1)[:, None], X.sum(axis=1)), axis=0)
    pmf = stats.hypergeom.pmf(np.arange(n + 1), n, a[..., None], b[..., None])
    upper = np.sum(pmf * (np.arange(n + 1) >= count[..., None]), axis=-1)
    lower = np.sum(pmf * (np.arange(n + 1) <= count[..., None]), axis=-1)
    pvalue = {
        "greater": upper,
        "less": lower,
        "two-sided": 2 * np.minimum(upper, lower),
    }
    expected = a * b / n
    std = np.sqrt(expected * ((n - a) * (n - b) / (n * (n - 1))))
    return count, expected, std, np.minimum(pvalue[alternative], 1)


def compute_edge_weights(pairs, statistic, alternative, min_leverage, min_count):
    """Return each pair's weight, 0 where it fails a filter."""
    count, expected, std, pvalue = pairs
    leverage = count - expected
    with np.errstate(all="ignore"):
        weight = {
            "leverage": leverage,
            "zscore": leverage / std,
            "lift": leverage / expected + (leverage > 0),
            "significance": -np.log10(pvalue) * np.sign(leverage),
        }[statistic]
    excess = {"greater": leverage, "less": -leverage, "two-sided": abs(leverage)}
    passes = excess[alternative] > min_leverage + 1e-9
    return np.where(passes & (np.maximum(count, expected) >= min_count), weight, 0)


def keep_top_k_per_row(weights, k):
    """Keep the k largest magnitudes in each row; ties go to the lower index."""
    kept = np.zeros_like(weights)
    for row, values in enumerate(weights):
        best = sorted(range(len(values)), key=lambda j: (-abs(values[j]), j))[:k]
        kept[row, best] = values[best]
    return kept


# TANGENT, with the equation numbers of Onuma, Tong and Faloutsos (2009)


def build_adjacency(X):
    """The graph of a bipartite matrix: the users first, then the items."""
    X = np.array(X.toarray() if sp.issparse(X) else X, dtype=float)
    n_users, n_items = X.shape
    return np.block([[np.zeros((n_users,) * 2), X], [X.T, np.zeros((n_items,) * 2)]])


def compute_relevance(A, damping=0.5):
    """Equation 3."""
    scale = np.array([degree**-0.5 if degree else 0 for degree in A.sum(axis=1)])
    normalised = scale[:, None] * A * scale
    return (1 - damping) * np.linalg.inv(np.eye(len(A)) - damping * normalised)


def compute_bridging(A, damping=0.5):
    """Algorithm 1."""
    R = compute_relevance(A, damping)
    scores = np.zeros(len(A))
    for node in range(len(A)):
        neighbors = np.flatnonzero(A[node])
        if len(neighbors) > 1:
            submatrix = R[np.ix_(neighbors, neighbors)]
            scores[node] = 1 / submatrix[~np.eye(len(neighbors), dtype=bool)].mean()
    return scores


def compute_tangent(A, nodes, damping=0.5, exponent=1):
    """Equation 5 times the bridging score, for one set of query nodes."""
    log_miss = np.log1p(-compute_relevance(A, damping)[nodes].clip(max=1 - 1e-16)).sum(
        axis=0
    )
    return -np.expm1(log_miss) * compute_bridging(A, damping) ** exponent


def compute_user_item_scores(X, damping=0.5, exponent=1):
    """The score of every item for the node of every user."""
    A, n_users = build_adjacency(X), np.shape(X)[0]
    scores = compute_relevance(A, damping) * compute_bridging(A, damping) ** exponent
    return scores[:n_users, n_users:]


# Metrics, on Python lists and sets


def compute_accuracy(items, relevant, k):
    """All accuracy metrics of one list. None pads a short list."""
    items = items[:k]
    ranks = [
        rank
        for rank, item in enumerate(items, 1)
        if item in relevant and item not in items[: rank - 1]
    ]
    max_hits = min(k, len(relevant))
    return {
        "ndcg": sum(1 / log2(rank + 1) for rank in ranks)
        / sum(1 / log2(rank + 1) for rank in range(1, max_hits + 1)),
        "recall": len(ranks) / len(relevant),
        "precision": len(ranks) / k,
        "map": sum(hits / rank for hits, rank in enumerate(ranks, 1)) / max_hits,
        "mrr": 1 / ranks[0] if ranks else 0,
        "hit_rate": float(bool(ranks)),
    }


def compute_kendall_tau(a, b):
    shared = [item for item in a if item in b]
    signs = [np.sign(b.index(y) - b.index(x)) for x, y in combinations(shared, 2)]
    return np.mean(signs) if signs else np.nan


def compute_overlap(a, b, k):
    return len(set(a[:k]) & set(b[:k])) / k


def compute_rank_biased_overlap(a, b, k, p):
    """Equation 23 of Webber, Moffat and Zobel (2010)."""
    series = sum(compute_overlap(a, b, depth) * p**depth for depth in range(1, k + 1))
    return compute_overlap(a, b, k) * p**k + (1 - p) / p * series


def find_core_labels(counts, fraction):
    """The labels at least as frequent as the last one needed to reach `fraction`."""
    total = 0
    for count in sorted(counts, reverse=True):
        total += count
        if total >= fraction * sum(counts):
            return [other >= count and other > 0 for other in counts]


def find_top_neighbors(similarities, k):
    return [
        sorted(
            (j for j, s in enumerate(row) if s > 0 and j != i), key=lambda j: -row[j]
        )[:k]
        for i, row in enumerate(similarities)
    ]


def find_top_pairs(similarities, k):
    pairs = combinations(range(len(similarities)), 2)
    linked = [pair for pair in pairs if similarities[pair] > 0]
    return sorted(linked, key=lambda pair: -similarities[pair])[:k]

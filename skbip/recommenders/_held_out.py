"""Selection of the held-out links that count as relevant in a score."""

import warnings
from typing import Any

import numpy as np
import scipy.sparse as sp

from skbip._validation import check_matrix
from skbip.recommenders._adapters import ModelAdapter


def select_held_out_links(
    model: ModelAdapter,
    history: sp.csr_array,
    later: sp.csr_array,
    repeats: bool = False,
) -> tuple[sp.csr_array, int]:
    """Return the relevant links of `later`, and the number that repeat `history`.

    A link is relevant if it stays positive through the steps before the recommender
    and, unless `repeats` count, is new. `later` may have extra columns, for items that
    the model was not fitted on.
    """
    n_items = history.shape[1]
    known, cold = later[:, :n_items], later[:, n_items:]
    scored = known - known.multiply(history.astype(bool))
    n_repeats = known.nnz - scored.nnz
    if repeats:
        history, scored = history - history.multiply(known.astype(bool)), known
    elif n_repeats > 0.9 * later.nnz:
        warnings.warn(
            f"{n_repeats} of the {later.nnz} scored pairs were in the fit. They are "
            "never recommended, and so not scored. Pass held-out rows or, for repeat "
            "purchases, use make_ranking_scorer(repeats=True).",
            stacklevel=3,
        )
    if cold.nnz:
        # The steps have no column for these items, so transform each distinct
        # weight as a row with one entry.
        weights, inverse = np.unique(cold.data, return_inverse=True)
        cells = np.arange(len(weights)), np.zeros(len(weights), dtype=int)
        probes = sp.csr_array((weights, cells), shape=(len(weights), n_items))
        cold.data = (
            cold.data * find_retained_links(model, probes)[:, [0]].toarray()[inverse, 0]
        )
    relevant = find_retained_links(model, history + scored).multiply(scored)
    return check_matrix(sp.hstack([relevant, cold]), dtype=bool), n_repeats


def find_retained_links(model: ModelAdapter, X: Any) -> sp.csr_array:
    """Mark the links of `X` that are still positive at the end of a Pipeline."""
    links, transformed = check_matrix(X, dtype=bool), model.transform(X)
    # Features such as embeddings have no column for each link.
    if transformed is X or np.shape(transformed) != links.shape:
        return links
    if not sp.issparse(transformed):
        transformed = np.asarray(transformed)
    return links.multiply(sp.csr_array(transformed > 0))


def warn_if_cold(n_cold: int, n_scored: int) -> None:
    """Warn when a fifth of the scored users or more have no history."""
    if n_cold and 5 * n_cold >= n_scored:
        warnings.warn(
            f"{n_cold} of the {n_scored} scored users were not in the fit, or have no "
            "history that the model knows, so their misses lower the score. Split "
            "each user's rows, as UserHoldoutSplit does, or score the others alone "
            "with make_ranking_scorer(cold_users='skip').",
            stacklevel=3,
        )

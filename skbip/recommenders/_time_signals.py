"""What event times add to the direct model: order, recency, trend and repeats."""

from copy import copy
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from skbip._kernels import (
    count_per_column,
    downcast_indices,
    push_to_heap,
    replace_data,
    sort_heap,
)
from skbip._runtime import Array, kernel
from skbip.recommenders._direct_constants import TUNED
from skbip.recommenders._events import EventMatrix, has_events
from skbip.recommenders._popularity import compute_ages, select_half_life


class TimeStrengths(NamedTuple):
    """The parameters of `DirectRecommender` that need times; 0 turns each one off."""

    order: float = 0.0
    direction: float = 0.0
    recency: float = 0.0
    trend: float = 0.0
    repeat: float = 0.0


def compute_positions(X: sp.csr_array, times: Array) -> Array:
    """Return twice each entry's rank by ascending time in its row, counted from 0.

    Equal times share their mean rank.
    """
    positions = np.empty(X.nnz, np.int32)
    heap = np.empty(X.shape[1]), np.empty(X.shape[1], np.intp)
    _rank_rows(X.indptr, np.ascontiguousarray(times), *heap, positions)
    return positions


def compute_recency_ranks(X: sp.csr_array) -> Array:
    """Return 1 for the latest entry of a row, 2 for the one before it, and so on."""
    times = X.get_events().last_times if has_events(X) else np.zeros(X.nnz)
    return compute_positions(X, -times) / 2 + 1


@kernel(allocates=False)
def _rank_rows(
    indptr: Array, times: Array, all_keys: Array, all_entries: Array, out: Array
) -> None:
    """Fill `out`, int32 (nnz,), with the doubled ranks of `times`, float64 (nnz,).

    all_keys, all_entries : float64 and intp (n_columns,), workspace.
    """
    for row in range(len(indptr) - 1):
        length = np.int64(indptr[row + 1] - indptr[row])
        keys, entries, size = all_keys[:length], all_entries[:length], np.int64(0)
        for entry in range(np.int64(indptr[row]), np.int64(indptr[row + 1])):
            size = push_to_heap(keys, entries, size, -times[entry], entry)
        sort_heap(keys, entries, size)
        start = 0
        for stop in range(1, length + 1):
            if stop == length or keys[stop] != keys[start]:
                for entry in entries[start:stop]:
                    out[entry] = start + stop - 1
                start = stop


def compute_trend_ratios(X: EventMatrix) -> tuple[Array, bool]:
    """Return each item's recent over its all-time popularity, and whether it drifts."""
    ages = compute_ages(X.get_events().last_times)
    half_life = select_half_life(X.indices, ages, X.shape[1])
    decay = np.exp2(-ages / (TUNED.trend_half_life_factor * min(half_life, 1)))
    recent = np.bincount(X.indices, decay / decay.mean(), X.shape[1])
    recent_prior, total_prior = TUNED.trend_prior
    ratios = (recent + recent_prior) / (count_per_column(X) + total_prior)
    return ratios, half_life < np.inf


def scale_graph(
    graph: sp.csr_array, scales: Array, trends: Array, repeat: float
) -> sp.csr_array:
    """Scale the targets of `graph`, and append a row for each item's repeat score."""
    scales = (scales * trends).astype(np.float32)
    graph = replace_data(graph, graph.data * scales[graph.indices])
    if not repeat:
        return graph
    loops = sp.diags_array(repeat * np.sqrt(trends), dtype=np.float32)
    return downcast_indices(sp.vstack([graph, loops.tocsr()], format="csr"))


def weight_queries(
    X: sp.csr_array, link_strengths: Array, decay: Array | float, with_repeats: bool
) -> sp.csr_array:
    """Return the rows that multiply the result of `scale_graph`."""
    if not with_repeats:
        queries = copy(X)  # SciPy's constructor would be a fifth of a one-row query
        queries.data = link_strengths * decay
        return queries
    counts = X.get_events().counts if has_events(X) else 1.0
    data, indices = np.empty(2 * X.nnz), X.indices.repeat(2)
    data[::2], data[1::2] = link_strengths * decay, link_strengths * counts * decay**0.5
    indices[1::2] += X.shape[1]
    return sp.csr_array((data, indices, 2 * X.indptr), (X.shape[0], 2 * X.shape[1]))

"""The TANGENT score: relevance times the bridging score (Section 3.6)."""

from typing import Any

import numpy as np

from skbip._kernels import maximum, minimum
from skbip._runtime import Array, kernel, subkernel

#: The score of a reachable node whose relevance underflows.
MIN_POSITIVE_SCORE = 1e-307
# Veltkamp splitting rounds to 34 bits, so that equal scores tie despite solver noise.
_SPLITTER = 2.0**19 + 1
# Larger weights could overflow when multiplied by the relevance and by _SPLITTER.
_MAX_NODE_WEIGHT = 1e250
# Tiles of this many nodes keep a transposed read in the CPU cache.
_TILE_WIDTH = 64


def compute_node_weights(
    bridging: Any, exponent: float, degrees: Any = 1, penalty: float = 0.0
) -> Array:
    """Return bridging ** exponent / degree ** penalty, which multiplies relevance."""
    with np.errstate(over="ignore", invalid="ignore"):
        weights = bridging**exponent * np.maximum(degrees, 1.0) ** -penalty
    if not (weights < _MAX_NODE_WEIGHT).all():
        raise ValueError(
            f"The scores overflow with bridging={exponent!r}. Use a smaller exponent."
        )
    return weights


@subkernel(inline="always")
def compute_tangent_score(relevance: float, node_weight: float) -> float:
    """Return max(relevance * node_weight, 0), rounded to 34 bits."""
    score = maximum(relevance * node_weight, 0.0)
    return score * _SPLITTER - (score * _SPLITTER - score)


@kernel
def fill_tangent_scores(
    relevance: Array,
    strides: tuple[int, int],
    weights: Array,
    components: Array,
    is_reachable: Array,
    out: Array,
) -> None:
    """Convert a block of relevance to scores, which are positive where reachable.

    relevance : float (n_queries * n_nodes,), with the `strides` of a query and a node
    weights, components : float64 and int32 (n_nodes,)
    is_reachable : bool (n_queries, n_components)
    out : float64 (n_queries, n_nodes)
    """
    for start in range(0, len(weights), _TILE_WIDTH):
        stop = minimum(start + _TILE_WIDTH, len(weights))
        nodes = range(np.uint64(start), np.uint64(stop))
        for row in range(len(out)):
            offset, min_relevance = np.uint64(row * strides[0]), 1.0
            for node in nodes:
                value = relevance[offset + node * np.uint64(strides[1])]
                out[row, node] = compute_tangent_score(value, weights[node])
                min_relevance = minimum(min_relevance, value)
            if min_relevance < 1e-200:
                for node in nodes:
                    if weights[node] > 0 and is_reachable[row, components[node]]:
                        out[row, node] = maximum(out[row, node], MIN_POSITIVE_SCORE)

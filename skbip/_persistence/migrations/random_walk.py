"""Migrations of `TangentRecommender` and `TangentRanker`."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components
from sklearn import get_config

from skbip._persistence.migration import (
    RECORD_TYPE_KEY,
    State,
    register_migration,
    register_renames,
)

register_renames(
    {
        "targets": {"unit": "weight_scale", "local_weights": "push_arrays"},
        "TangentRanker": {"_targets_": "_scorer_"},
        "TangentRecommender": {
            "_targets_": "_scorer_",
            "_is_listed_": "_has_min_support_",
            "_entry_weights_": "_restart_scales_",
        },
    },
    source_format=2,
)


@register_migration("TangentRecommender", source_format=1)
def _migrate_recommender(state: State) -> State:
    state = {"min_support": 0} | state
    if walk := state.pop("_walk_", None):
        weights = state.pop("item_weights_")
        state["_targets_"] = _build_targets(walk, weights)
        state["_bridging_"] = state.pop("bridging_"), state.pop("bridging_error_")
        state["_is_listed_"] = np.ones(len(weights), bool)
        state["_settings_"] = {
            RECORD_TYPE_KEY: "walk_settings",
            "damping": walk["damping"],
            "seed": state.pop("_seed_"),
            "working_memory": get_config()["working_memory"],
        } | {name: state[name] for name in ("bridging", "tol", "popularity_penalty")}
    return state


@register_migration("TangentRanker", source_format=1)
def _migrate_ranker(state: State) -> State:
    if walk := state.pop("_walk_", None):
        state["_targets_"] = _build_targets(walk, state["node_weights_"])
        state["_nodes_"] = {
            RECORD_TYPE_KEY: "axis",
            "size": len(state["node_weights_"]),
            "noun": "nodes",
            "labels": state.get("feature_names_in_"),
        }
    return state


def _build_targets(walk: State, weights: Any) -> State:
    """Return the format-2 record for the columns of a format-1 walk, without hubs."""
    (links, transposed), scales = walk["links"], walk["scales"][1]
    graph = sp.block_array([[None, links], [transposed, None]])
    n_components, labels = connected_components(graph if walk["bipartite"] else links)
    walk = {name: value for name, value in walk.items() if name != "decay"} | {
        RECORD_TYPE_KEY: "walk",
        "components": (labels[: links.shape[0]], labels[-links.shape[1] :]),
        "n_components": n_components,
    }
    unit = float(weights.max()) or 1.0
    scaled = np.maximum(
        weights / unit, np.finfo(links.dtype).tiny * 1e10 * (weights > 0)
    )
    sqrt_degrees = np.divide(1, scales, np.zeros(len(scales)), where=scales > 0)
    return {
        RECORD_TYPE_KEY: "targets",
        "walk": walk,
        "side": 1,
        "weights": weights,
        "hubs": np.zeros(0, np.intp),
        "hub_relevance": np.zeros((len(weights), 0), links.dtype),
        "unit": unit,
        "local_weights": np.array([scaled, sqrt_degrees], links.dtype),
    }

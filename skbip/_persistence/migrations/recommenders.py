"""Migrations of the pickled state that the `recommenders` code defines."""

import numpy as np

from skbip._persistence.migration import (
    RECORD_TYPE_KEY,
    State,
    register_migration,
    register_renames,
)

register_renames(
    {"DirectRecommender": {"_whole_link_": "_unit_weight_", "weights_": "_graph_"}},
    source_format=2,
)


@register_migration("BaseRecommender", source_format=1)
def add_axes_and_popularity(state: State) -> State:
    if "interactions_" not in state:
        return state
    matrix, axis = state["interactions_"], {RECORD_TYPE_KEY: "axis"}
    n_users, n_items = matrix.shape
    labels = state.get("feature_names_in_")
    return state | {
        "popularity_": np.bincount(matrix.indices, minlength=n_items),
        "_items_": axis | {"size": n_items, "noun": "items", "labels": labels},
        "_users_": axis | {"size": n_users, "noun": "users", "labels": None},
    }


@register_migration("BaseRecommender", source_format=2)
def add_popularity_scores(state: State) -> State:
    if "popularity_" not in state:
        return state
    return state | {"popularity_scores_": state["popularity_"].astype(float)}


@register_migration("DirectRecommender", source_format=2)
def add_time_strengths_and_features(state: State) -> State:
    names = "order", "direction", "recency", "trend", "repeat"
    state = state | dict.fromkeys(names, "auto") | {"item_features": None}
    if "interactions_" not in state:
        return state
    return state | {f"{name}_": 0.0 for name in names} | {"item_features_": None}

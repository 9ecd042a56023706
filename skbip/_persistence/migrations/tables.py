"""Migrations of the pickled state that the `tables` code defines."""

from typing import Any

import scipy.sparse as sp

from skbip._persistence.migration import (
    RECORD_TYPE_KEY,
    State,
    register_migration,
    register_renames,
)

register_renames(
    {
        "table_reader": {"latest": "reference_time"},
        "TableRecommender": {"_popularity_": "_fallback_scores_"},
    },
    source_format=2,
)


@register_migration("TableRecommender", source_format=2)
def _migrate_format_2(state: State) -> State:
    state = {k: value for k, value in state.items() if k not in ("users_", "items_")}
    return {"item_features": None} | state


@register_migration("TableRecommender", source_format=1)
def _migrate_format_1(state: State) -> State:
    state = {"min_weight": None, "time": None, "half_life": None} | state
    if "recommender_" not in state:
        return state
    users, items = state.pop("_user_column_"), state.pop("_item_column_")
    return state | {
        "_users_": _convert_id_column(users, state["users_"], "users"),
        "_items_": _convert_id_column(items, state["items_"], "items"),
        "_reader_": {
            RECORD_TYPE_KEY: "table_reader",
            "user": users["name"],
            "item": items["name"],
            "weight": state["weight"],
            "duplicates": state["duplicates"],
        },
        "dislikes_": sp.csr_array(state["interactions_"].shape, dtype=bool),
        "_popularity_": None,
    }


def _convert_id_column(column: State, ids: Any, axis_name: str) -> State:
    noun = f"{axis_name} in {column['name']!r}"
    return {
        RECORD_TYPE_KEY: "id_column",
        "name": column["name"],
        "axis": {
            RECORD_TYPE_KEY: "axis",
            "size": len(ids),
            "noun": noun,
            "labels": ids,
        },
        "backend": column["backend"],
        "dtype": _convert_dtype(
            column["backend"], column["dtype"], column["categories"]
        ),
    }


def _convert_dtype(backend: str, dtype_name: str, categories: list[Any] | None) -> Any:
    """Return the native dtype of a narwhals dtype name, or None if the ids imply it."""
    if backend == "polars":
        import polars as pl

        if dtype_name == "Enum":
            return pl.Enum(categories or [])
        if dtype_name in ("Categorical", "Int128", "UInt128"):
            return getattr(pl, dtype_name)()
    elif dtype_name in ("Categorical", "Enum"):
        import pandas as pd

        return pd.CategoricalDtype(categories, ordered=categories is not None)
    return None

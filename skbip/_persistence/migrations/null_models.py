"""Migrations of the records of null models."""

from skbip._persistence.migration import (
    RECORD_TYPE_KEY,
    State,
    register_migration,
    register_renames,
)

_MARGIN_FIELDS = {"sizes": "class_sizes", "forced": "n_forced"}

register_renames(
    {
        "analytic": _MARGIN_FIELDS
        | {"laws": "distributions", "exact_steps": "max_exact_steps"},
        "columnwise": _MARGIN_FIELDS,
        "sdsm": _MARGIN_FIELDS,
        "sampled": _MARGIN_FIELDS,
        "masked": {
            "takes_one": "has_one_link",
            "leaves_one": "has_one_gap",
            "kept_cells": "cached_cells",
        },
        "moment_tables": {
            "cells": "moments",
            "starts": "offsets",
            "untabled": "other_strata",
        },
        "stratified": {
            "parts": "models",
            "part_classes": "stratum_classes",
            "short_laws": "short_pmfs",
        },
    },
    source_format=2,
)


@register_migration("analytic", source_format=2)
@register_migration("columnwise", source_format=2)
@register_migration("sdsm", source_format=2)
def _gather_columns(state: State) -> State:
    moved = "group_sizes", "group_degrees", "log_weights", "block_rows"
    columns = {name: state.pop(name) for name in moved} | {
        RECORD_TYPE_KEY: "columns",
        "inclusion": state.pop("single"),
        "joint_inclusion": state.pop("twin"),
        "degrees": state["degrees"] - state["n_forced"],
        "class_sizes": state["class_sizes"],
        "block": state["block"],
    }
    return state | {"columns": columns}


@register_migration("independence", source_format=2)
def _drop_new_degrees(state: State) -> State:
    del state["new_degrees"]
    return state


@register_migration("stratified", source_format=2)
def _convert_stratified(state: State) -> State:
    del state["n_fitted_classes"]
    return state | {"tiny_tables": (None,) * len(state["models"])}


@register_migration("masked", source_format=2)
def _keep_coarse_tails(state: State) -> State:
    return state | {"refines_tails": False}

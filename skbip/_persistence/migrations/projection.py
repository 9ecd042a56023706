"""Migrations of `LeverageProjector`."""

import numpy as np

from skbip._persistence.migration import (
    RECORD_TYPE_KEY,
    State,
    register_migration,
    register_renames,
)

register_renames(
    {
        "row_index": {
            "rank_of": "row_ranks",
            "run_of": "rank_runs",
            "tier_starts": "tier_offsets",
            "list_starts": "posting_offsets",
            "lists": "postings",
            "bitset_starts": "bitset_offsets",
        },
        "cutoffs": {
            "min_value": "min_weight",
            "of_lists": "list_cutoffs",
        },
        "projection": {"n_common": "n_full_columns", "self_values": "self_weights"},
    },
    source_format=2,
)


@register_migration("projection", source_format=2)
def _flatten_cutoffs(state: State) -> State:
    # Format 2 did not put duplicate rows at distance 0, and its answers are kept.
    state = state | {"first_copies": np.arange(state["links"].shape[0])}
    state = state.pop("cutoffs") | state
    state.pop("adjusted", None)  # `edge_table` recomputes the adjusted p-values
    return state


@register_migration("LeverageProjector", source_format=1)
def _build_projection(state: State) -> State:
    """Gather the attributes into one record. Its index is rebuilt when it is loaded."""
    state = {"strata": None, "min_degree": 0} | state
    if "links_" not in state:
        return state
    links, learned = state["links_"], state.pop("_learned_")
    (n_rows, n_columns), null = links.shape, dict(state.pop("_null_"))
    solver, (degrees, row_class) = null.pop("kind"), state.pop("_classes_")
    null |= {"row_class": row_class, "degrees": degrees.astype(np.int64)}
    null["new_degrees"] = np.zeros(0, np.int64)
    if solver != "independence":
        null["n_shareable"] = int(np.sum(np.bincount(links.indices) > 1))
    if solver == "sampled":
        null["histograms"] = _pop_histograms(null)

    stored = state.pop("_settings_")
    names = "n_neighbors statistic n_edges min_leverage min_count alpha correction"
    names += " alternative n_resamples mode symmetrize"
    settings = {name: stored[name] for name in names.split()} | {"min_degree": 0}
    settings["null_model"] = "fdsm" if solver in ("analytic", "sampled") else solver
    has_alpha = settings["alpha"] is not None
    if settings["min_count"] is None:
        settings["min_count"] = 0 if has_alpha else 2
    tie_factor = 1.0 if solver == "independence" else 1 - 1e-9
    hashes, first_rows = state.pop("_hashes_")
    names_in = state.get("feature_names_in_")
    del state["_index_"]
    state["_projection_"] = _make_record(
        "projection",
        settings=_make_record("projector_settings", **settings),
        links=links,
        strata=np.zeros(n_columns, np.int64),
        mask=None,
        rows=_make_record("axis", size=n_rows, noun="rows", labels=None),
        columns=_make_record("axis", size=n_columns, noun="columns", labels=names_in),
        null=_make_record("columnwise" if solver == "analytic" else solver, **null),
        index=None,
        n_common=0,
        hashes=hashes,
        first_rows=first_rows,
        cutoffs=_make_record(
            "cutoffs",
            max_log_pvalue=learned["max_log_pvalue"] if has_alpha else None,
            min_value=learned["min_value"] * tie_factor,
            of_lists=learned["list_cutoffs"] * tie_factor,
        ),
        self_values=learned["self_values"],
    )
    return state


def _pop_histograms(null: State) -> State:
    """Format 1 stored the upper triangle of each table among the model's fields."""
    fields = {
        name: null.pop(name) for name in ("n_resamples", "keys", "n_draws_before")
    }
    for name in "means", "variances", "n_draws":
        upper = null.pop(name)
        fields[name] = upper + np.triu(upper, 1).T
    return _make_record("histograms", width=null["n_columns"] + 1, **fields)


def _make_record(record_type: str, /, **fields: object) -> State:
    return {RECORD_TYPE_KEY: record_type, **fields}

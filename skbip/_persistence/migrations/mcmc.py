"""Migrations of the records of masked weights and of pair distributions."""

from skbip._persistence.migration import register_renames

register_renames(
    {
        "laws": {
            "starts": "offsets",
            "lowest": "min_counts",
            "highest": "max_counts",
            "tails": "log_tails",
        },
        "masked_weights": {"frequency_starts": "frequency_offsets"},
        "row_cells": {
            "chances": "probabilities",
            "drawn": "inclusion",
            "twin": "joint_inclusion",
        },
    },
    source_format=2,
)

"""Migrations of the records of `skbip._validation`."""

from skbip._persistence.migration import register_renames

register_renames({"axis": {"noun": "axis_name"}}, source_format=2)

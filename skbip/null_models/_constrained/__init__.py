"""Null models with strata or forbidden cells."""

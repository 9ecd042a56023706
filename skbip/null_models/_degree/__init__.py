"""Null models in which the class of a row is its degree."""

"""Interaction tables with real ids, in memory or in a query engine."""

from skbip.tables._columns import Table, read_column, read_times
from skbip.tables._factorize import factorize
from skbip.tables._feedback import drop_disliked
from skbip.tables._matrix import to_matrix
from skbip.tables._recommender import TableRecommender
from skbip.tables._time import parse_duration

__all__ = ["TableRecommender", "to_matrix"]

"""One-mode projection: a sparse graph of the rows of bipartite data."""

from skbip.projection._base import BaseProjector, check_fitted_projector
from skbip.projection._correlation import CorrelationProjector
from skbip.projection._export import SIGNS, edge_table, pair_table, to_networkx
from skbip.projection._projector import LeverageProjector

__all__ = [
    "CorrelationProjector",
    "LeverageProjector",
    "edge_table",
    "pair_table",
    "to_networkx",
]

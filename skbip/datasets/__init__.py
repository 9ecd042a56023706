"""Bundled, generated and downloadable bipartite data sets."""

from skbip.datasets._movielens import fetch_movielens
from skbip.datasets._southern_women import load_southern_women
from skbip.datasets._synthetic import make_bipartite

__all__ = ["fetch_movielens", "load_southern_women", "make_bipartite"]

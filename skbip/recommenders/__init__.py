"""Recommenders and rankers, on one public base."""

from skbip.recommenders._adapters import ModelAdapter, recommend
from skbip.recommenders._base import BaseRecommender
from skbip.recommenders._direct import DirectRecommender
from skbip.recommenders._diversity import encode_item_groups, make_reranking
from skbip.recommenders._events import EventMatrix, attach_events, has_events
from skbip.recommenders._held_out import (
    find_retained_links,
    select_held_out_links,
    warn_if_cold,
)
from skbip.recommenders._item_features import encode_item_features
from skbip.recommenders._leverage import LeverageRecommender
from skbip.recommenders._lists import Recommendations, get_entries
from skbip.recommenders._popular import PopularRecommender
from skbip.recommenders._ranker import TangentRanker
from skbip.recommenders._tangent import TangentRecommender
from skbip.recommenders._top_k import (
    FALLBACKS,
    Filters,
    compute_top_lists,
    fill_with_popular,
    make_popularity_scoring,
)

__all__ = [
    "BaseRecommender",
    "DirectRecommender",
    "EventMatrix",
    "LeverageRecommender",
    "PopularRecommender",
    "Recommendations",
    "TangentRanker",
    "TangentRecommender",
    "recommend",
]

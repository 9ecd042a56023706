"""Plots that follow scikit-learn's Display API. They require `skbip[plot]`."""

from skbip.plotting._comparison import ComparisonDisplay
from skbip.plotting._graph import ProjectionDisplay
from skbip.plotting._null import MixingDisplay, NullDistributionDisplay
from skbip.plotting._pairs import PairHeatmapDisplay
from skbip.plotting._query import RankShiftDisplay, RelevanceBridgingDisplay
from skbip.plotting._tuning import StabilityDisplay, TradeOffDisplay

__all__ = [
    "ComparisonDisplay",
    "MixingDisplay",
    "NullDistributionDisplay",
    "PairHeatmapDisplay",
    "ProjectionDisplay",
    "RankShiftDisplay",
    "RelevanceBridgingDisplay",
    "StabilityDisplay",
    "TradeOffDisplay",
]

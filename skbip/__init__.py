"""Projections and recommendations for bipartite data, as scikit-learn estimators."""

from skbip import datasets, metrics, model_selection, null_models, plotting
from skbip._validation import ByLabel, ByPosition
from skbip.projection import (
    CorrelationProjector,
    LeverageProjector,
    edge_table,
    pair_table,
    to_networkx,
)
from skbip.recommenders import (
    BaseRecommender,
    DirectRecommender,
    EventMatrix,
    LeverageRecommender,
    PopularRecommender,
    Recommendations,
    TangentRanker,
    TangentRecommender,
    recommend,
)
from skbip.tables import TableRecommender, to_matrix

__version__ = "0.3.0.dev0"

__all__ = [
    "BaseRecommender",
    "ByLabel",
    "ByPosition",
    "CorrelationProjector",
    "DirectRecommender",
    "EventMatrix",
    "LeverageProjector",
    "LeverageRecommender",
    "PopularRecommender",
    "Recommendations",
    "TableRecommender",
    "TangentRanker",
    "TangentRecommender",
    "datasets",
    "edge_table",
    "metrics",
    "model_selection",
    "null_models",
    "pair_table",
    "plotting",
    "recommend",
    "to_matrix",
    "to_networkx",
]

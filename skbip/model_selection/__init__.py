"""Splitters, scorers and model comparison, for scikit-learn's cross-validation."""

from skbip.model_selection._comparison import compare_recommenders
from skbip.model_selection._ranking import make_ranking_scorer
from skbip.model_selection._split import LeaveLastOut, TimeSplit, UserHoldoutSplit
from skbip.model_selection._stability import make_stability_scorer
from skbip.model_selection._study import stability_study
from skbip.model_selection._surprise import make_surprising_gain_scorer

__all__ = [
    "LeaveLastOut",
    "TimeSplit",
    "UserHoldoutSplit",
    "compare_recommenders",
    "make_ranking_scorer",
    "make_stability_scorer",
    "make_surprising_gain_scorer",
    "stability_study",
]

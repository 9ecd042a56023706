"""Fitting of a recommender's `projector` parameter."""

from typing import Any

import scipy.sparse as sp
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

from skbip._validation import draw_seed
from skbip.projection import BaseProjector


def fit_item_projector(recommender: Any, projector: Any, positive_only: bool) -> Any:
    """Fit a clone to the items. Its unset parameters are those of `recommender`.

    A frozen projector is used as it is.
    """
    inner = projector.estimator if isinstance(projector, FrozenEstimator) else projector
    if not isinstance(inner, BaseProjector):
        raise TypeError(
            "projector must be a LeverageProjector, a CorrelationProjector or None; "
            f"got {projector!r}."
        )
    if inner.mode == "distance":
        raise ValueError(
            "A recommender needs similarities, and would favour the least similar "
            'items if given distances. Use a projector with mode="similarity".'
        )
    if positive_only and getattr(inner, "alternative", "greater") != "greater":
        raise ValueError(
            "A walk cannot follow negative edges. Use a projector with "
            f'alternative="greater"; got {inner.alternative!r}.'
        )
    items: sp.csc_array = recommender.interactions_.T
    if inner is not projector:
        if inner.graph_.shape[0] != items.shape[0]:
            raise ValueError(
                f"The frozen projector has {inner.graph_.shape[0]} rows, but there are "
                f"{items.shape[0]} items. Fit it with one row for each item."
            )
        return inner
    projector = clone(projector)
    is_unseeded = getattr(projector, "random_state", 0) is None
    if is_unseeded and recommender.random_state is not None:
        projector.random_state = draw_seed(recommender.random_state)
    if projector.n_jobs is None:
        projector.n_jobs = recommender.n_jobs
    projector.verbose = projector.verbose or recommender.verbose
    # The matrix has no user labels, so labelled strata are aligned here.
    if getattr(projector, "strata", None) is not None:
        projector.strata = recommender._users_.align_values(projector.strata, "strata")
    return projector.fit(items)

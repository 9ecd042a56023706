"""One configuration of each estimator and code path, for tests of shared guarantees."""

import numpy as np

from skbip import (
    CorrelationProjector,
    DirectRecommender,
    LeverageProjector,
    LeverageRecommender,
    PopularRecommender,
    TangentRecommender,
)
from skbip.datasets import make_bipartite

X, QUERIES = (make_bipartite(n, 200, 20 * n, random_state=n).data for n in (300, 20))
SAMPLING_PROJECTOR = LeverageProjector(
    alpha=0.05, solver="curveball", correction=None, random_state=0
)
ESTIMATORS = [
    LeverageProjector(),
    SAMPLING_PROJECTOR,
    LeverageProjector(null_model="sdsm", symmetrize="union"),
    LeverageProjector(statistic="direct"),
    LeverageProjector(strata=np.arange(200) % 3, alpha=0.2, correction="fdr_discrete"),
    CorrelationProjector(diffusion=True),
    TangentRecommender(),
    TangentRecommender(projector=LeverageProjector(20)),
    LeverageRecommender(),
    DirectRecommender(),
    PopularRecommender(),
]


def run_query(estimator, queries=QUERIES):
    if hasattr(estimator, "transform"):
        return estimator.transform(queries).toarray()
    return estimator.recommend(queries, 5).items.filled(-1)

"""Do species on islands attract or avoid each other more than chance allows?"""

import matplotlib.pyplot as plt
import numpy as np

from skbip import LeverageProjector, edge_table
from skbip.datasets import make_bipartite
from skbip.null_models import null_test
from skbip.plotting import MixingDisplay, ProjectionDisplay

# A generated survey with two habitats. With your own: pd.read_csv(path, index_col=0)
survey = make_bipartite(
    16, 60, 300, n_groups=2, mixing=0.2, row_skew=0.3, random_state=0
)
species = [f"species {letter}" for letter in "ABCDEFGHIJKLMNOP"]


def compute_c_score(presence):
    """Return the mean number of checkerboard patterns that a pair of species forms."""
    shared = (presence @ presence.T).toarray()
    exclusive = shared.diagonal()[:, None] - shared
    return (exclusive * exclusive.T)[np.triu_indices(len(shared), 1)].mean()


result = null_test(survey.data, compute_c_score, n_resamples=999, random_state=0)
print(
    f"C-score {result.statistic:.1f}, expected {result.null_distribution.mean():.1f}, "
    f"p = {result.pvalue:.3f}"
)

projector = LeverageProjector(
    None,
    alpha=0.05,
    alternative="two-sided",
    solver="curveball",
    n_resamples=10_000,
    random_state=0,
).fit(survey.data)
edges = edge_table(projector, species)
print(edges[["source", "target", "count", "expected", "adjusted_pvalue"]])

MixingDisplay.from_estimator(projector, title="Mixing of the curveball chain")
ProjectionDisplay.from_estimator(projector, species, title="Dashed: avoidance")
plt.show()

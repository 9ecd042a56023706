"""Three null models on data that has skewed degrees and nothing else."""

import matplotlib.pyplot as plt
import numpy as np

from skbip import LeverageProjector
from skbip.datasets import make_bipartite
from skbip.null_models import sample_fdsm
from skbip.plotting import NullDistributionDisplay

# Shuffling leaves only the degrees, so every edge found is false.
skewed = make_bipartite(1500, 200, 40_000, random_state=0).data.T
films = next(sample_fdsm(skewed, 1, random_state=0))
most_popular = np.argsort(films.sum(axis=1))[-2:]
pairs = np.triu_indices(200, 1)

_, axes = plt.subplots(3, figsize=(7, 8), sharex=True, layout="constrained")
for null_model, ax in zip(["independence", "sdsm", "fdsm"], axes, strict=True):
    projector = LeverageProjector(alpha=0.05, null_model=null_model).fit(films)
    zscores = projector.pair_statistics(*pairs).zscore
    print(
        f"{null_model:>12}: {projector.graph_.nnz // 2:6,} false edges; z-scores have "
        f"mean {zscores.mean():5.2f} (should be 0), SD {zscores.std():.2f} (1)"
    )
    title = f"The two most popular films under {null_model}"
    NullDistributionDisplay.from_estimator(projector, *most_popular, ax=ax, title=title)
plt.show()

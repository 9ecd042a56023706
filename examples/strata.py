"""Pooling groups of columns creates false edges, and `strata` removes them."""

import matplotlib.pyplot as plt
import numpy as np

from skbip import LeverageProjector, edge_table
from skbip.plotting import PairHeatmapDisplay

# Generated mutations of 24 genes in three types of tumour. Each type has 8 frequently
# mutated genes. Beyond that, only genes 0 and 1 are related.
rng = np.random.default_rng(0)
types = np.arange(900) % 3
is_frequent = (np.arange(24) // 8)[:, None] == types
mutated = rng.random(is_frequent.shape) < np.where(is_frequent, 0.3, 0.05)
mutated[1] = np.where(rng.random(900) < 0.4, mutated[0], mutated[1])

_, axes = plt.subplots(1, 2, figsize=(12, 5.5), layout="constrained")
models = {"Pooled": None, "Within types": types}
for ax, (name, strata) in zip(axes, models.items(), strict=True):
    projector = LeverageProjector(alpha=0.01, alternative="two-sided", strata=strata)
    print(f"{name}: {len(edge_table(projector.fit(mutated)))} significant pairs")
    PairHeatmapDisplay.from_estimator(
        projector, range(24), cluster=False, ax=ax, title=name
    )
plt.show()

"""Find communities in a projection with a stock scikit-learn pipeline."""

import matplotlib.pyplot as plt
from sklearn.cluster import SpectralClustering
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline

from skbip import CorrelationProjector
from skbip.datasets import make_bipartite
from skbip.plotting import ProjectionDisplay

# Generated viewers and films, in four planted genres. Rows are samples, so transpose.
dataset = make_bipartite(3000, 120, n_groups=4, bridge_fraction=0.1, random_state=0)
films = dataset.data.T

pipeline = make_pipeline(
    CorrelationProjector(8, symmetrize="union"),
    SpectralClustering(4, affinity="precomputed", random_state=0),
)
clusters = pipeline.fit_predict(films)
score = adjusted_rand_score(dataset.column_groups, clusters)
print(f"Agreement with the planted genres: {score:.2f}")

ProjectionDisplay.from_estimator(
    pipeline[0],
    [f"film {film}" for film in range(120)],
    communities=[f"Cluster {cluster}" for cluster in clusters],
    max_labels=25,
    title="Films that share more viewers than their popularity explains",
)
plt.show()

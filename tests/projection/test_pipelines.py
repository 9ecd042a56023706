"""The projector in front of scikit-learn's graph consumers, without a warning."""

import numpy as np
import pytest
from sklearn.cluster import DBSCAN, KMeans, SpectralClustering
from sklearn.manifold import TSNE, Isomap
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from benchmarks import data
from skbip import CorrelationProjector, LeverageProjector
from skbip.datasets import make_bipartite

pytestmark = pytest.mark.filterwarnings("error")

SHOP = make_bipartite(
    150, 200, 5000, n_groups=3, mixing=0.5, row_skew=0.3, random_state=0
)


def make_spectral(n_clusters, **params):
    return SpectralClustering(n_clusters, random_state=0, **params)


@pytest.mark.parametrize(
    ("projector", "clusterer"),
    [
        (
            CorrelationProjector(60, diffusion=True, symmetrize="union"),
            make_spectral(3, affinity="precomputed"),
        ),
        (
            LeverageProjector(60, symmetrize="union"),
            make_spectral(3, affinity="precomputed"),
        ),
        (
            LeverageProjector(55, mode="distance"),
            make_spectral(3, affinity="precomputed_nearest_neighbors", n_neighbors=55),
        ),
    ],
)
def test_spectral_clustering_recovers_groups(projector, clusterer):
    actual = make_pipeline(projector, clusterer).fit_predict(SHOP.data)
    assert adjusted_rand_score(actual, SHOP.row_groups) > 0.9


def test_dbscan_recovers_separated_groups():
    shop = make_bipartite(
        150,
        300,
        5000,
        n_groups=3,
        mixing=0.1,
        row_skew=0.3,
        bridge_fraction=0,
        random_state=0,
    )
    projector = LeverageProjector(20, statistic="zscore", mode="distance")
    dbscan = DBSCAN(eps=1 / (1 + 3), metric="precomputed")
    actual = make_pipeline(projector, dbscan).fit_predict(shop.data)
    assert adjusted_rand_score(actual, shop.row_groups) > 0.9


@pytest.mark.parametrize(
    ("n_neighbors", "embedding"),
    [
        (31, TSNE(perplexity=10, metric="precomputed", init="random", random_state=0)),
        (55, Isomap(n_neighbors=55, metric="precomputed")),
    ],
)
def test_embedding_separates_groups(n_neighbors, embedding):
    pipeline = make_pipeline(LeverageProjector(n_neighbors, mode="distance"), embedding)
    actual = KMeans(3, n_init=5, random_state=0).fit_predict(
        pipeline.fit_transform(SHOP.data)
    )
    assert adjusted_rand_score(actual, SHOP.row_groups) > 0.9


def test_grid_search_classifies_new_rows():
    pipeline = make_pipeline(
        LeverageProjector(10, mode="distance"),
        KNeighborsClassifier(10, metric="precomputed"),
    )
    grid = {"leverageprojector__statistic": ["leverage", "zscore", "significance"]}
    search = GridSearchCV(pipeline, grid, cv=3, error_score="raise")
    assert (
        search.fit(SHOP.data, SHOP.row_groups).cv_results_["mean_test_score"].min()
        > 0.9
    )


def test_spectral_clustering_of_senate_recovers_parties():
    senate = data.load_senate()
    projector = LeverageProjector(None)
    pipeline = make_pipeline(projector, make_spectral(2, affinity="precomputed"))
    agreement = np.mean(pipeline.fit_predict(senate.data) == (senate.party == "R"))
    assert max(agreement, 1 - agreement) >= 0.93

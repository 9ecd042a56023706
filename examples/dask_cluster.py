"""Run the chains on a Dask cluster, and get the local result."""

from distributed import Client, LocalCluster
from joblib import parallel_config
from sklearn.base import clone

from skbip import LeverageProjector
from skbip.datasets import make_bipartite

if __name__ == "__main__":  # the workers import this file
    films = make_bipartite(2000, 500, random_state=0).data.T
    projector = LeverageProjector(solver="curveball", n_resamples=400, random_state=0)
    local = clone(projector).fit(films)

    # For a real cluster: Client("tcp://scheduler:8786")
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, dashboard_address="127.0.0.1:0"
        ) as cluster,
        Client(cluster),
        parallel_config(backend="dask"),
    ):
        projector.fit(films)

    n_different = (projector.graph_ != local.graph_).nnz
    print(f"{projector.graph_.nnz:,} edges; {n_different} differ from the local run")

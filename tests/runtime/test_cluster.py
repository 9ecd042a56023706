"""Tasks on a real Dask cluster of local processes."""

import os
import time

import numpy as np
import psutil
import pytest
from joblib import parallel_config
from numpy.testing import assert_array_equal
from sklearn import config_context
from sklearn.model_selection import GridSearchCV

from skbip import DirectRecommender, LeverageProjector, TangentRecommender
from skbip._runtime.parallel import map_tasks
from skbip.datasets import make_bipartite
from skbip.model_selection import make_ranking_scorer

distributed = pytest.importorskip("distributed")

X = make_bipartite(600, 400, 20_000, random_state=0).data


@pytest.fixture(scope="module")
def cluster_client():
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            worker_dashboard_address="127.0.0.1:0",
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


@pytest.fixture
def client(cluster_client):
    cluster_client.wait_for_workers(2, timeout=60)
    with config_context(working_memory=0.2):  # many blocks from a small matrix
        yield cluster_client


def count_executed_tasks(client):
    return client.run(lambda dask_worker: dask_worker.state.executed_count)


def fit_sampled_graph():
    projector = LeverageProjector(solver="curveball", n_resamples=400, random_state=0)
    return projector.fit_transform(X).toarray()


def fit_validated_graph():
    return LeverageProjector(None, alpha=0.05).fit_transform(X).toarray()


def fit_direct_weights():
    wide = make_bipartite(600, 4000, 120_000, random_state=0).data
    with config_context(working_memory=1024):  # one batch, of many tasks
        return DirectRecommender().fit(wide).weights_.data


def run_grid_search():
    grid, scorer = {"n_neighbors": [5, 20]}, make_ranking_scorer()
    search = GridSearchCV(DirectRecommender(), grid, scoring=scorer, n_jobs=-1).fit(X)
    return search.cv_results_["mean_test_score"]


def compute_recommendations():
    lists = TangentRecommender(random_state=0).fit(X).recommend(X, 5)
    return np.stack([lists.items.filled(-1), lists.scores.filled(0)])


@pytest.mark.parametrize(
    "job",
    [
        fit_sampled_graph,
        fit_validated_graph,
        compute_recommendations,
        fit_direct_weights,
        run_grid_search,
    ],
)
def test_job_on_cluster_uses_both_workers_and_equals_local_result(client, job):
    local, before = job(), count_executed_tasks(client)
    with parallel_config(backend="dask"):
        assert_array_equal(job(), local)
    assert all(n > before[worker] for worker, n in count_executed_tasks(client).items())


class RandomToken:
    """Shared data that unpickles as new random bytes each time."""

    def __reduce__(self):
        return os.urandom, (8,)


def get_pid_and_token(task, token):
    time.sleep(0.05)
    return os.getpid(), token


def test_map_tasks_sends_shared_data_once_per_worker(client):
    with parallel_config(backend="dask"):
        copies = set(map_tasks(get_pid_and_token, range(40), RandomToken()))
    assert len(copies) == len({pid for pid, _ in copies}) == 2


def kill_once(marker):
    try:
        marker.touch(exist_ok=False)
    except FileExistsError:
        return
    psutil.Process().kill()


class MarkerFile:
    """Shared data whose first worker is killed before another has a copy."""

    def __init__(self, marker):
        self.marker = marker


def square_after_first_kill(task, shared):
    kill_once(shared.marker)
    return task**2


def test_map_tasks_lost_shared_data_is_resent(client, tmp_path):
    with parallel_config(backend="dask"):
        squares = list(
            map_tasks(
                square_after_first_kill, range(30), MarkerFile(tmp_path / "killed")
            )
        )
    assert squares == [task**2 for task in range(30)]
    assert (tmp_path / "killed").exists()


class KillOnFirstTask(distributed.WorkerPlugin):
    """Kill the first worker that starts a task."""

    def __init__(self, marker):
        self.marker = marker

    def transition(self, key, start, finish, **kwargs):
        if finish == "executing":
            kill_once(self.marker)


def test_fit_killed_worker_equals_local_result(client, tmp_path):
    expected = fit_sampled_graph()
    client.register_plugin(KillOnFirstTask(tmp_path / "killed"))
    with parallel_config(backend="dask"):
        assert_array_equal(fit_sampled_graph(), expected)
    assert (tmp_path / "killed").exists()

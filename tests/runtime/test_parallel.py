import multiprocessing
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from joblib import Parallel, cpu_count, delayed, parallel_config
from sklearn.model_selection import cross_validate
from threadpoolctl import threadpool_limits

import skbip
from skbip._runtime import count_workers, map_tasks, raise_if_cancelled
from tests.utils import get_thread_counts, run_python


def test_fit_with_nested_threads_restores_blas_limit():
    def limit_in_other_thread():
        with threadpool_limits(1):
            return get_thread_counts()

    X = skbip.datasets.make_bipartite(300, 200, 6000, random_state=0).data
    with threadpool_limits(2):
        with parallel_config(backend="threading"):
            cross_validate(skbip.TangentRecommender(n_jobs=2), X, n_jobs=2)
        assert get_thread_counts() == {2}
    with threadpool_limits(2):
        skbip.TangentRecommender(n_jobs=2).fit(X)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(limit_in_other_thread).result() == {1}


def test_map_tasks_limits_openmp_in_workers():
    code = """
from skbip._runtime import count_workers, map_tasks
from tests.utils import get_thread_counts
workers = map_tasks(get_thread_counts, ["openmp"] * 2, n_jobs=2)
print(get_thread_counts("openmp"), *workers)
"""
    output = run_python(code, env=os.environ | {"OMP_NUM_THREADS": "3"})
    assert output.split() == ["{3}", "{1}", "{1}"]


def wait_at_barrier_on_two_threads():
    barrier = threading.Barrier(2)
    return sorted(map_tasks(lambda _: barrier.wait(timeout=20), range(2), n_jobs=2))


def test_map_tasks_inside_pool_worker_uses_two_threads():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(wait_at_barrier_on_two_threads) == [0, 1]


@pytest.mark.parametrize(
    ("config", "shared_memory", "is_local"),
    [
        ({}, False, True),
        ({"prefer": "processes"}, False, False),
        ({"prefer": "processes"}, True, True),
    ],
)
def test_map_tasks_honours_backend_preference(config, shared_memory, is_local):
    with parallel_config(n_jobs=2, **config):
        pids = map_tasks(lambda _: os.getpid(), range(2), shared_memory=shared_memory)
        assert (os.getpid() in list(pids)) == is_local


def test_map_tasks_failed_task_raises_and_cancels_running_tasks():
    started, completed = threading.Event(), []

    def run_task(task):
        if task == 0:
            assert started.wait(20)
            raise ZeroDivisionError
        started.set()
        for _ in range(1000):
            time.sleep(0.01)
            raise_if_cancelled()
        completed.append(task)

    with pytest.raises(ZeroDivisionError):
        list(map_tasks(run_task, range(2), n_jobs=2))
    assert not completed


def test_count_workers_none_follows_openmp_limit_and_parallel_config(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    with threadpool_limits(3, "openmp"):
        assert count_workers(None) == 3
        with parallel_config(n_jobs=2):
            assert count_workers(None) == 2
        monkeypatch.delenv("OMP_NUM_THREADS")
        assert count_workers(None) == min(3, cpu_count(only_physical_cores=True))


def test_count_workers_none_inside_parallel_task_is_one(monkeypatch):
    def count_with_three_threads(task):
        with threadpool_limits(3, "openmp"):
            return count_workers(None)

    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    for backend in "threading", "loky":
        calls = map(delayed(count_with_three_threads), range(2))
        assert Parallel(2, backend=backend)(calls) == [1, 1]
    assert list(map_tasks(count_with_three_threads, range(2), n_jobs=2)) == [1, 1]
    calls = map(delayed(count_with_three_threads), range(2))
    assert Parallel(1)(calls) == [3, 3]

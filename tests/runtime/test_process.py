"""Behaviour within a process: interrupts, progress, resource limits and imports."""

import _thread
import os
import shutil
import threading
from pathlib import Path

import pytest
from sklearn import config_context, get_config
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from threadpoolctl import threadpool_limits

import skbip
from skbip import LeverageProjector, TangentRecommender
from skbip._runtime import map_tasks
from tests.estimators import SAMPLING_PROJECTOR, X
from tests.utils import get_thread_counts, linux_only, run_python


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_fit_keyboard_interrupt_stops_all_threads(n_jobs):
    projector = LeverageProjector(solver="curveball", n_resamples=8, n_jobs=n_jobs)
    projector.fit(X)
    initial_threads = set(threading.enumerate())
    threading.Timer(0.5, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        projector.set_params(burn_in=10**12).fit(X)
    with pytest.raises(NotFittedError):
        projector.transform(X)
    for thread in set(threading.enumerate()) - initial_threads:
        thread.join(timeout=60)
        assert not thread.is_alive()


@pytest.mark.parametrize("model", [SAMPLING_PROJECTOR, TangentRecommender()], ids=repr)
def test_fit_verbose_shows_progress_bar(model, capsys):
    clone(model).fit(X)
    assert not capsys.readouterr().err
    clone(model).set_params(verbose=1).fit(X)
    assert "100%" in capsys.readouterr().err


def get_worker_settings(task):
    return get_thread_counts(), get_config()["working_memory"]


def test_map_tasks_workers_get_one_blas_thread_and_caller_configuration():
    with threadpool_limits(2), config_context(working_memory=7):
        actual = list(map_tasks(get_worker_settings, range(2), n_jobs=2))
        assert actual == [({1}, 7)] * 2
        assert get_thread_counts() == {2}


@linux_only
def test_address_space_limit_rejects_only_oversized_jobs():
    code = """
import resource, psutil
from skbip import LeverageProjector, TangentRecommender
from skbip.datasets import make_bipartite
import scipy.sparse as sp

X = make_bipartite(30_000, 300, 900_000, random_state=0).data
recommender = TangentRecommender().fit(X)
recommender.recommend(X[:2])
LeverageProjector(alpha=0.5).fit(X[:500])
queries = sp.vstack([X] * 12)
limit = psutil.Process().memory_info().vms + 600 * 2**20
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
for oversized_job in (
    lambda: LeverageProjector(None).fit(X),
    lambda: LeverageProjector(None, alpha=0.5, correction=None).fit(X),
    lambda: recommender.decision_function(queries),
):
    try:
        oversized_job()
    except MemoryError as error:
        print(error)
graph = LeverageProjector().fit(X).graph_
print(graph.shape, recommender.recommend(queries).items.shape)
"""
    *messages, shapes = run_python(code).splitlines()
    assert len(messages) == 3
    assert all("GB is available" in message for message in messages)
    assert "n_neighbors" in messages[0]
    assert "top k" in messages[2]
    assert shapes == "(30000, 30000) (360000, 10)"


@linux_only
def test_kernel_without_writable_cache_directory_runs(tmp_path):
    package, ignore = tmp_path / "skbip", shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(skbip.__file__).parent, package, ignore=ignore)
    # A file at the path of each cache directory stops even root from writing there.
    for directory in [package, *filter(Path.is_dir, package.rglob("*"))]:
        (directory / "__pycache__").touch()
    env = {k: v for k, v in os.environ.items() if k != "NUMBA_CACHE_DIR"}
    env.update(XDG_CACHE_HOME=os.devnull, HOME=os.devnull, PYTHONPATH=str(tmp_path))
    code = """
import skbip
print(skbip.__file__, next(skbip.null_models.sample_fdsm([[1, 0], [0, 1]])).sum())
"""
    actual = run_python(code, cwd=tmp_path, env=env).split()
    assert actual == [str(package / "__init__.py"), "2"]
    assert not list(tmp_path.rglob("*.nbi"))


def test_import_loads_no_optional_dependency():
    code = """
import sys, sklearn.base
initial_modules = set(sys.modules)
import skbip
optional = {"matplotlib", "networkx", "pandas", "polars", "dask"}
print(*optional & (set(sys.modules) - initial_modules))
"""
    assert not run_python(code).strip()

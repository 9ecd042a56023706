"""The fitted state of every estimator is read-only, picklable, and all or nothing."""

import io
import pickle
from concurrent.futures import ThreadPoolExecutor

import joblib
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import skbip
from tests.estimators import ESTIMATORS, QUERIES, X, run_query
from tests.utils import run_python


@pytest.fixture(scope="module")
def models():
    return [clone(estimator).fit(X) for estimator in ESTIMATORS]


@pytest.fixture(params=range(len(ESTIMATORS)), ids=list(map(repr, ESTIMATORS)))
def model(request, models):
    return models[request.param]


def test_query_concurrent_calls_equal_serial_calls(model):
    batches = [sp.vstack([QUERIES[i:], X[:i]]) for i in range(12)]
    with ThreadPoolExecutor(4) as pool:
        actual = list(pool.map(lambda batch: run_query(model, batch), batches))
    assert_array_equal(actual, [run_query(model, batch) for batch in batches])


def test_query_memory_mapped_model_gives_same_result(model, tmp_path):
    joblib.dump(model, tmp_path / "model")
    loaded = joblib.load(tmp_path / "model", mmap_mode="r")
    assert_array_equal(run_query(loaded), run_query(model))


def test_pickle_names_only_public_classes(model):
    class RecordingPickler(pickle.Pickler):
        def reducer_override(self, value):
            if getattr(value, "__module__", "").startswith("skbip"):
                class_names.add(getattr(value, "__name__", type(value).__name__))
            return NotImplemented

    class_names = set()
    RecordingPickler(io.BytesIO()).dump(model)
    assert class_names
    assert class_names <= set(skbip.__all__)


def test_pickle_in_another_process_gives_same_result(models, tmp_path):
    path = tmp_path / "pickle"
    path.write_bytes(pickle.dumps(models))
    code = """
import pathlib, pickle, sys
from tests.estimators import run_query
path = pathlib.Path(sys.argv[1])
path.write_bytes(pickle.dumps(list(map(run_query, pickle.loads(path.read_bytes())))))
"""
    run_python(code, path)
    for model, actual in zip(models, pickle.loads(path.read_bytes()), strict=True):
        assert_array_equal(actual, run_query(model))


def test_fit_failure_leaves_estimator_unfitted(model):
    model = pickle.loads(pickle.dumps(model))
    with pytest.raises(ValueError, match="Negative"):
        model.fit(-X)
    with pytest.raises(NotFittedError):
        run_query(model)

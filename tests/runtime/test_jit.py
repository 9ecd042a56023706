import errno
import gc
import importlib
import os
import pickle
import sys
import zipfile
from collections import namedtuple
from pathlib import Path

import joblib
import numpy as np
import pytest
from numba.core import caching, event

import skbip
from skbip._runtime import jit, kernel, subkernel
from tests.utils import run_python

Pair = namedtuple("Pair", "left right")


@pytest.fixture
def import_probe(tmp_path, monkeypatch):
    """Return a function that imports a kernel which reads another module's constant."""
    monkeypatch.setattr(skbip, "__path__", [*skbip.__path__, str(tmp_path)])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(caching.config, "CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "probe.py").write_text(
        "from skbip._runtime import kernel\nfrom skbip.constant import N\n"
        "@kernel\ndef read_constant():\n    return N\n"
    )

    def unload_modules():
        for name in "probe", "constant":
            sys.modules.pop(f"skbip.{name}", None)
            vars(skbip).pop(name, None)

    def import_kernel(value=1):
        unload_modules()
        (tmp_path / "constant.py").write_text(f"N = {value}")
        importlib.invalidate_caches()
        jit._compute_checksum.cache_clear()
        jit._scan_module.cache_clear()
        return importlib.import_module("skbip.probe").read_constant

    yield import_kernel
    unload_modules()


def test_kernel_changed_dependency_invalidates_cache(import_probe):
    assert [import_probe(value)() for value in (1, 22)] == [1, 22]


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("content", [b"", b"corrupt"])
def test_kernel_corrupt_cache_file_is_replaced(import_probe, tmp_path, suffix, content):
    import_probe()()
    (path,) = tmp_path.rglob(f"*.{suffix}")
    path.write_bytes(content)
    for expected_hits in 0, 1:
        function = import_probe()
        assert function() == 1
        assert len(function.stats.cache_hits) == expected_hits


def test_kernel_full_disk_is_not_fatal(import_probe, monkeypatch):
    def raise_disk_full(*args):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(caching.IndexDataCacheFile, "_open_for_write", raise_disk_full)
    assert import_probe()() == 1


@kernel
def add_elements(pair, matrix):
    return pair.left[0] + pair.right[1] + matrix[0, 1]


def test_kernel_readonly_arrays_share_one_specialization():
    left, right, matrix = np.ones(2), np.arange(2.0), np.asfortranarray(np.eye(3) + 4)
    for array in left, matrix, right:
        assert add_elements(Pair(left, right), matrix) == 6
        array.flags.writeable = False
    assert len(add_elements.signatures) == 1


@pytest.mark.parametrize(
    "model", [skbip.LeverageProjector(), skbip.TangentRecommender()], ids=repr
)
def test_query_memory_mapped_model_compiles_nothing(model, tmp_path):
    X = skbip.datasets.make_bipartite(300, 200, 6000, random_state=0).data
    method = "transform" if hasattr(model, "transform") else "recommend"
    expected = getattr(model.fit(X), method)(X[:9])
    joblib.dump(model, tmp_path / "model")
    with event.install_recorder("numba:compile") as recorder:
        actual = getattr(joblib.load(tmp_path / "model", "r"), method)(X[:9])
    assert not recorder.buffer
    assert pickle.dumps(actual) == pickle.dumps(expected)


def test_import_from_zip_archive_runs_kernels(tmp_path):
    root = Path(skbip.__file__).parents[1]
    with zipfile.ZipFile(tmp_path / "skbip.zip", "w") as archive:
        for path in root.glob("skbip/**/*.py"):
            archive.write(path, path.relative_to(root))
    code = """
import numpy, skbip
print(skbip.__file__, *skbip._kernels.factorize_integers(numpy.array([7, 3, 7]))[0])
"""
    variables = {"PYTHONPATH": tmp_path / "skbip.zip", "XDG_CACHE_HOME": tmp_path}
    path, *codes = run_python(code, cwd=tmp_path, env=os.environ | variables).split()
    assert "skbip.zip" in path
    assert codes == ["0", "1", "0"]


def test_fit_without_jit_equals_compiled_result():
    code = """
import skbip
X = skbip.datasets.make_bipartite(20, 24, 150, n_groups=2, random_state=0).data
for options in dict(solver="analytic", alpha=0.2), dict(n_resamples=8, solver="swap"):
    projector = skbip.LeverageProjector(3, correction=None, random_state=0, **options)
    print(round(projector.fit_transform(X).sum(), 4))
for model in skbip.TangentRecommender(), skbip.DirectRecommender():
    print(model.fit(X).recommend(X[:3], 2).items.tolist())
"""
    interpreted = run_python(code, env=os.environ | {"NUMBA_DISABLE_JIT": "1"})
    assert interpreted == run_python(code)


def test_subkernel_failed_compilation_reenables_garbage_collection():
    def return_object():
        return object()

    return_object.__module__ = "skbip.test"
    with pytest.raises(Exception, match="nopython"):
        subkernel(return_object).compile(())
    assert gc.isenabled()

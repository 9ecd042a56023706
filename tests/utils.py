"""Helpers that the tests of several packages share."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import strategies as st
from threadpoolctl import threadpool_info

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux limits")
sizes, seeds = st.integers(1, 70), st.integers(0, 2**16)


def make_random_csr(n_rows, n_columns, seed, dtype=np.float64):
    rng, shape = np.random.default_rng(seed), (n_rows, n_columns)
    return sp.csr_array((rng.random(shape) < rng.random()) * rng.random(shape, dtype))


def run_python(code, *arguments, **options):
    """Run `code` in a new interpreter, and return its standard output."""
    options.setdefault("cwd", Path(__file__).parents[1])
    command = [sys.executable, "-c", code, *map(str, arguments)]
    result = subprocess.run(
        command, capture_output=True, text=True, timeout=300, **options
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def get_thread_counts(user_api="blas"):
    pools = threadpool_info()
    return {pool["num_threads"] for pool in pools if pool["user_api"] == user_api}

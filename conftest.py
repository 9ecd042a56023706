"""Settings for the tests and for the examples in docstrings."""

import os
import signal
import sys

import pytest
from hypothesis import settings

from benchmarks.data import MissingDataError

os.environ.setdefault("MPLBACKEND", "Agg")
# A shell starts background jobs with SIGINT ignored, and the Ctrl-C tests would hang.
signal.signal(signal.SIGINT, signal.default_int_handler)

# No deadline: the first example includes the compilation.
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """Skip a test that reads a data set that `SKBIP_DATA` does not hold."""
    try:
        return (yield)
    except MissingDataError as missing:
        pytest.skip(str(missing))


pytest_runtest_setup = pytest_runtest_call

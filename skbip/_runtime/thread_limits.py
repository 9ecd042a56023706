"""The default number of threads, and limits on BLAS and OpenMP while tasks run."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from joblib import cpu_count
from threadpoolctl import ThreadpoolController

_get_controller = cache(ThreadpoolController)
_count_cpus = cache(cpu_count)  # honours CPU affinity and cgroup quotas


def count_default_threads() -> int:
    """Return the number of threads that scikit-learn's OpenMP estimators would use."""
    openmp = _get_controller().select(user_api="openmp").lib_controllers
    limits = [library.num_threads for library in openmp]
    if not (limits and os.environ.get("OMP_NUM_THREADS")):
        limits.append(_count_cpus(only_physical_cores=True))
    return int(min(limits))


class _SingleThreadLimit:
    """A reference-counted limit, which concurrent callers may exit in any order."""

    def __init__(self, *, thread_local: bool) -> None:
        self.thread_local, self.lock = thread_local, threading.Lock()
        self.n_holders = 0
        self.original_counts: list[int] = []

    @contextmanager
    def __call__(self) -> Iterator[None]:
        libraries = [
            library
            for library in _get_controller().lib_controllers
            if self.thread_local == _is_thread_local(library)
        ]
        with self.lock:
            if not self.n_holders:
                self.original_counts = [library.num_threads for library in libraries]
            self.n_holders += 1
            _set_thread_counts(libraries, [1] * len(libraries))
        try:
            yield
        finally:
            with self.lock:
                self.n_holders -= 1
                if not self.n_holders:
                    _set_thread_counts(libraries, self.original_counts)


def _is_thread_local(library: object) -> bool:
    api_names = (
        getattr(library, name, None) for name in ("internal_api", "threading_layer")
    )
    return not {"mkl", "openmp"}.isdisjoint(api_names)


def _set_thread_counts(libraries: list, counts: list[int]) -> None:
    # threadpoolctl locks OpenBLAS to the thread that sets its limit, until that thread
    # exits a limiter. Exiting an empty limiter releases the lock.
    with _get_controller().select(internal_api=[]).limit():
        for library, count in zip(libraries, counts, strict=True):
            library.set_num_threads(count)


#: Entered by the calling thread, for libraries whose limit is process-wide.
limit_process_blas = _SingleThreadLimit(thread_local=False)
#: Entered by each worker thread, for libraries whose limit is thread-local.
limit_thread_blas = _SingleThreadLimit(thread_local=True)

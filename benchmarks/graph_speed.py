"""The time of a top-50 graph beside similaripy, and its serial fraction."""

import sys
import time
from contextlib import ExitStack
from functools import partial
from unittest.mock import patch

import numpy as np
import scipy.sparse as sp
from numba.core.dispatcher import Dispatcher

from benchmarks import data, labelled
from benchmarks.harness import (
    compute_speedup,
    has_peer,
    run_sections,
    select_data,
    start_table,
    time_call,
)
from skbip import CorrelationProjector, LeverageProjector
from skbip._runtime import parallel
from skbip.datasets import make_bipartite

N_WORKERS = 16


def generate_items(*shape, **options):
    return make_bipartite(*shape, **options, random_state=0).data.T


BINARY = {
    "MovieLens 1M": lambda: data.load_movielens("1m").data.T.sign(),
    "Gowalla": lambda: data.load_gowalla().data.T,
    "Generated baskets": partial(generate_items, 88_000, 16_000, 900_000, row_skew=0.7),
    "Generated 20M": partial(generate_items, 138_000, 27_000, 20_000_000),
}
COUNTS = {
    "MovieLens 1M ratings": lambda: data.load_movielens("1m").data.T,
    "BBC counts": lambda: labelled.load_counts("bbc-news")[0],
    "Worm counts": lambda: labelled.load_counts("worm-neurons")[0],
}
PROJECTORS = {
    "Leverage": partial(LeverageProjector, 50),
    "With alpha": partial(LeverageProjector, 50, alpha=0.05),
    "Correlation": partial(CorrelationProjector, 50),
    "Diffusion": partial(CorrelationProjector, 50, diffusion=True),
}


def compare_with_similaripy(title, n_threads):
    """Time both libraries on one CSR matrix. None means each one's default threads."""
    if not has_peer("similaripy"):
        return
    import similaripy

    options = {"k": 50, "verbose": False, "format_output": "csr"}
    options |= {"num_threads": n_threads} if n_threads else {}
    print_row = start_table(
        title, "Data", "similaripy, s", *(f"{p}, s (ratio)" for p in PROJECTORS)
    )
    for name in select_data(BINARY | COUNTS):
        X = sp.csr_array((BINARY | COUNTS)[name](), dtype=np.float32)
        measure = partial(time_call, repeats=5 if X.nnz < 1e7 else 1, threads=n_threads)
        peer, cells = measure(partial(similaripy.cosine, X, **options)), []
        for create in PROJECTORS.values():
            if name in COUNTS and create.func is LeverageProjector:
                cells.append("")
                continue
            elapsed = measure(partial(create(n_jobs=n_threads).fit_transform, X))
            cells.append(f"{elapsed:.3g} ({compute_speedup(peer, elapsed):.1f})")
        print_row(name, peer, *cells)


def time_default_threads():
    compare_with_similaripy("Top 50, wall time with default threads", None)


def time_one_thread():
    compare_with_similaripy("Top 50, wall time on one thread", 1)


class SerialProfile:
    """Runs the tasks of each parallel pass in turn, and measures thread CPU time.

    Only the compiled kernels of a task count as free of the GIL. NumPy and SciPy also
    release it at times, so the serial fraction is an upper bound.
    """

    def __init__(self):
        self.in_kernels = self.shared = 0.0
        self.is_in_task = False

    def call_kernel(self, kernel, *arguments):
        start = time.thread_time()
        result = kernel(*arguments)
        self.in_kernels += time.thread_time() - start
        return result

    def map_tasks(self, function, tasks, shared, n_workers):
        is_nested, durations = self.is_in_task, []
        for task in tasks:
            self.is_in_task, start = True, self.in_kernels
            result = function(task, *shared)
            self.is_in_task = is_nested
            durations.append(self.in_kernels - start)
            if len(durations) == len(tasks) and not is_nested:
                self.shared += sum(durations) - max(durations)
            yield result

    def measure(self, function):
        """Return the CPU seconds of `function`, and those that threads cannot share."""
        patches = [patch.object(parallel, "_map_on_threads", self.map_tasks)]
        for name, module in list(sys.modules.items()):
            for key, value in vars(module).items() if name.startswith("skbip.") else ():
                if isinstance(value, Dispatcher):
                    timed = partial(self.call_kernel, value)
                    patches.append(patch.object(module, key, timed))
        with ExitStack() as stack:
            for replacement in patches:
                stack.enter_context(replacement)
            start = time.thread_time()
            function()
            total = time.thread_time() - start
        return total, total - self.shared


def profile_serial_time():
    header = "CPU, s", "Serial, GIL and longest tasks", "Projected speed-up"
    print_row = start_table(
        f"Work split for {N_WORKERS} workers", "Data", "Graph", *header
    )
    for name in select_data(["Gowalla", "Generated 20M"]):
        X = sp.csr_array(BINARY[name]())
        for graph, create in PROJECTORS.items():
            fit = partial(create(n_jobs=N_WORKERS).fit_transform, X)
            fit()  # compile before the kernels are wrapped
            total, serial = SerialProfile().measure(fit)
            speedup = total / (serial + (total - serial) / N_WORKERS)
            print_row(name, graph, total, f"{serial / total:.1%}", speedup)


if __name__ == "__main__":
    run_sections(time_one_thread, time_default_threads, profile_serial_time)

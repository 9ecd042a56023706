"""Timing, peak memory and reporting, shared by every benchmark."""

import argparse
import importlib.util
import multiprocessing
import os
import platform
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import psutil
from threadpoolctl import threadpool_limits

_options = argparse.Namespace(data="")


def time_call(function, repeats=3, threads=1):
    """Return the best wall time of `function`, with BLAS limited to `threads`.

    Compile kernels first when `repeats` is 1.
    """
    times = []
    with threadpool_limits(threads):
        for _ in range(repeats):
            start = time.perf_counter()
            function()
            times.append(time.perf_counter() - start)
    return min(times)


def time_single_user(model, X, n_users=100):
    """Return the mean time of a `recommend` call for a single row of `X`."""
    users = [X[[user]] for user in range(0, X.shape[0], X.shape[0] // n_users)]
    return time_call(lambda: [model.recommend(user) for user in users]) / len(users)


@contextmanager
def track_memory():
    """Record the resident bytes at the `start` of a block and at its `peak`."""
    process = psutil.Process()
    usage = SimpleNamespace(start=process.memory_info().rss, peak=0)
    finished = threading.Event()

    def poll():
        while True:
            usage.peak = max(usage.peak, process.memory_info().rss)
            if finished.wait(0.005):
                return

    poller = threading.Thread(target=poll)
    poller.start()
    try:
        yield usage
    finally:
        finished.set()
        poller.join()


def run_in_new_process(function, *args):
    """Call a module-level function in a new process, to measure its memory alone."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def has_peer(module):
    """Return whether a peer library is installed, and print its name if it is not."""
    is_installed = importlib.util.find_spec(module) is not None
    if not is_installed:
        print(f"missing peer: {module}")
    return is_installed


def compute_speedup(peer_seconds, skbip_seconds):
    """Return the speed-up of skbip, or None if the peer is missing."""
    return peer_seconds and peer_seconds / skbip_seconds


def start_table(title, *header):
    """Start a Markdown table, and return the function that prints its rows."""

    def print_row(*cells):
        print("|", " | ".join(map(_format_cell, cells)), "|", flush=True)

    print(f"\n### {title}\n")
    print_row(*header)
    print("|---" * len(header) + "|")
    return print_row


def _format_cell(cell):
    if isinstance(cell, float):
        return f"{cell:,.0f}" if abs(cell) >= 1000 else f"{cell:.3g}"
    return "missing" if cell is None else str(cell)


def save_picture(figure, name):
    """Save a figure in docs/pictures, quantized to 128 colors to keep it small."""
    from PIL import Image

    path = Path(__file__).parents[1] / "docs" / "pictures" / f"{name}.png"
    figure.savefig(path, dpi=90)
    Image.open(path).convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE).save(
        path, optimize=True
    )


def select_data(names):
    """Return those of the data set `names` that contain the `--data` argument."""
    return [name for name in names if _options.data in name]


def run_sections(*sections):
    """Run the functions that the command line names, or all of them."""
    by_name = {section.__name__: section for section in sections}
    parser = argparse.ArgumentParser()
    parser.add_argument("sections", nargs="*", choices=by_name)
    parser.add_argument("--data", default="", help="a part of a data set's name")
    parser.parse_args(namespace=_options)
    print(
        platform.machine(), os.cpu_count(), "cores, Python", platform.python_version()
    )
    for name in _options.sections or by_name:
        by_name[name]()

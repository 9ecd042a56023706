"""The task runner: local threads by default, or the backend that joblib is set to."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import nullcontext
from contextvars import ContextVar
from typing import Any

from joblib import Parallel, delayed, parallel_config
from joblib.parallel import ThreadingBackend, get_active_backend
from sklearn import config_context, get_config
from tqdm.auto import tqdm

from skbip._runtime.callbacks import report_steps
from skbip._runtime.thread_limits import (
    count_default_threads,
    limit_process_blas,
    limit_thread_blas,
)

_MAX_RETRIES = 3
# Bounds the memory of results that are finished and not yet consumed.
_BUFFERED_TASKS_PER_THREAD = 4


def map_tasks[Task, Result](
    function: Callable[..., Result],
    tasks: Sequence[Task],
    *shared: Any,
    n_jobs: int | None = None,
    verbose: int = 0,
    description: str | None = None,
    shared_memory: bool = False,
) -> Iterator[Result]:
    """Yield `function(task, *shared)` for every task, in order.

    Parameters
    ----------
    function : callable
        A module-level Python function that returns its result. So that Ctrl-C is
        prompt, it returns or calls `raise_if_cancelled` several times a second.
    tasks : sequence
        Small values. The combined result must not depend on `n_jobs`.
    *shared
        Large arguments, which each worker receives once.
    n_jobs : int or None
        The number of workers, which `count_workers` resolves.
    verbose, description : int, str
        Whether to show a progress bar, and its label.
    shared_memory : bool, default=False
        Use local threads under any backend, so that `function` may be a closure and
        may write to its own part of a shared array.
    """
    if len(tasks) <= 1 or (n_workers := count_workers(n_jobs)) == 1:
        results: Iterator[Result] = (function(task, *shared) for task in tasks)
    elif shared_memory or type(_get_backend()) is ThreadingBackend:
        results = _map_on_threads(function, tasks, shared, n_workers)
    else:
        results = _map_with_joblib(function, tasks, shared, n_workers)
    return show_progress(results, len(tasks), verbose, description)


def count_workers(n_jobs: int | None) -> int:
    """Resolve `n_jobs` to the number of workers of the backend that will run.

    None follows an enclosing `parallel_config`. Without one, it means scikit-learn's
    default number of threads, or one thread inside a task of joblib or of `map_tasks`.
    """
    backend = _get_backend()
    if n_jobs is None:  # with prefer="threads", joblib would ignore parallel_config
        n_jobs = get_active_backend()[1]
    if n_jobs is None:
        is_nested = backend.nesting_level or _current_arguments.get() is not None
        is_default = type(backend) is ThreadingBackend and not is_nested
        n_jobs = count_default_threads() if is_default else 1
    return int(backend.effective_n_jobs(n_jobs))


def _get_backend() -> Any:
    """Return joblib's active backend, with threads unless processes are preferred."""
    with parallel_config() as config:
        prefer = "processes" if config["prefer"] == "processes" else "threads"
    return get_active_backend(prefer=prefer)[0]


def show_progress[Step](
    steps: Iterator[Step], total: int, verbose: int, description: str | None
) -> Iterator[Step]:
    """Return `steps`, reported to callbacks, and with a progress bar if `verbose`."""
    steps = report_steps(steps, total, description)
    return iter(tqdm(steps, desc=description, total=total)) if verbose else steps


def raise_if_cancelled() -> None:
    """Raise InterruptedError in a task whose caller has failed or been interrupted."""
    if (shared := _current_arguments.get()) and shared.is_cancelled:
        raise InterruptedError("The task was cancelled by its caller.")


def split_rows(n_rows: int, block_size: int) -> list[slice]:
    """Split `range(n_rows)` into consecutive slices of at most `block_size`."""
    starts = range(0, n_rows, block_size)
    return [slice(start, min(start + block_size, n_rows)) for start in starts]


class _SharedArguments:
    """The shared arguments as one object, which Dask sends to each worker once."""

    def __init__(self, values: tuple[Any, ...]) -> None:
        self.values = values
        self.config = get_config()  # scikit-learn's configuration is thread-local
        self.is_cancelled = False

    def __sizeof__(self) -> int:
        return 2**20  # joblib scatters only arguments above a size threshold


_current_arguments: ContextVar[_SharedArguments | None] = ContextVar(
    "current_arguments", default=None
)


def _run_task[Result](
    function: Callable[..., Result], task: Any, shared: _SharedArguments
) -> Result:
    with _current_arguments.set(shared), config_context(**shared.config):
        return function(task, *shared.values)


def _map_on_threads[Result](
    function: Callable[..., Result],
    tasks: Sequence[Any],
    values: tuple[Any, ...],
    n_threads: int,
) -> Iterator[Result]:
    """Replace joblib's threading backend, whose polling adds 10 ms to every call."""
    shared = _SharedArguments(values)

    def run_task(task: Any) -> Result:
        with limit_thread_blas():
            return _run_task(function, task, shared)

    with limit_process_blas():
        pool = ThreadPoolExecutor(n_threads)
        try:
            pending: deque[Future[Result]] = deque()
            for task in tasks:
                pending.append(pool.submit(run_task, task))
                if len(pending) > _BUFFERED_TASKS_PER_THREAD * n_threads:
                    yield _wait_for_result(pending.popleft())
            while pending:
                yield _wait_for_result(pending.popleft())
        finally:
            shared.is_cancelled = True
            pool.shutdown(cancel_futures=True)


def _wait_for_result[Result](future: Future[Result]) -> Result:
    """Poll, since `interrupt_main` (Jupyter on Windows) does not end a lock wait."""
    while not future.done():
        wait([future], timeout=0.1)
    return future.result()


def _map_with_joblib[Result](
    function: Callable[..., Result],
    tasks: Sequence[Any],
    values: tuple[Any, ...],
    n_workers: int,
) -> Iterator[Result]:
    """Run on the configured backend, and resubmit tasks that a cluster has lost."""
    backend = _get_backend()
    return_as = "generator" if backend.supports_return_generator else "list"
    uses_threads = getattr(backend, "uses_threads", False)
    n_finished = 0
    for attempt in range(_MAX_RETRIES + 1):
        shared = _SharedArguments(values)
        pending = tasks[n_finished:]
        calls = (delayed(_run_task)(function, task, shared) for task in pending)
        try:
            with limit_process_blas() if uses_threads else nullcontext():
                for result in Parallel(n_workers, return_as=return_as)(calls):
                    n_finished += 1
                    yield result
            return
        except CancelledError:  # the only worker that held `shared` has died
            if attempt == _MAX_RETRIES:
                raise
        finally:
            shared.is_cancelled = True

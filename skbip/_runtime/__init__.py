"""Compilation, parallel tasks, memory budgets and type aliases."""

from skbip._runtime.callbacks import FitCallbackMixin
from skbip._runtime.jit import ZERO, kernel, subkernel
from skbip._runtime.memory import (
    check_memory,
    compute_block_size,
    get_available_bytes,
    get_working_memory_bytes,
)
from skbip._runtime.parallel import (
    count_workers,
    map_tasks,
    raise_if_cancelled,
    show_progress,
    split_rows,
)
from skbip._runtime.thread_limits import limit_process_blas, limit_thread_blas
from skbip._runtime.typing import Array, MatrixLike, RandomStateLike

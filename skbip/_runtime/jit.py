"""Decorators that compile functions with numba, and the on-disk cache of the code."""

import gc
import re
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core import event
from numba.core.caching import FunctionCache
from numba.core.registry import CPUDispatcher

_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}
#: The initial value of a counter that is passed to a subkernel. A literal 0 has a type
#: of its own, so the subkernel would be compiled twice.
ZERO: Any = np.int64(0)
_IMPORT_PATTERN = re.compile(rb"^from (skbip\.[\w.]+) import", re.MULTILINE)


def kernel(
    function: Callable[..., Any] | None = None,
    /,
    *,
    allocates: bool = True,
    **options: Any,
) -> Any:
    """Compile `function` on first use, to serial, cached code that releases the GIL.

    Read-only arrays share the code of writable ones, so numba does not detect a write
    to them. A kernel must write only to arrays that its caller allocated.

    Parameters
    ----------
    allocates : bool, default=True
        False if the function creates no array. numba then omits reference counting,
        which can cost more than the body of a hot loop.
    **options
        Passed to `numba.njit`.
    """
    if function is None:
        return partial(kernel, allocates=allocates, **options)
    if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        return np.errstate(all="ignore")(function)  # kernels rely on integer wraparound
    # numba invalidates the cache only when the kernel's own file changes, although it
    # inlines code from other files. The cache key includes the qualified name.
    function.__qualname__ += f"_{_compute_checksum(function.__module__):x}"
    options["_nrt"] = allocates
    dispatcher: Any = numba.njit(**_OPTIONS, **options)(function)
    dispatcher.__class__ = _KernelDispatcher
    with suppress(RuntimeError):  # no cache directory is writable
        dispatcher._cache = _FaultTolerantCache(function)
    return dispatcher


def subkernel(
    function: Callable[..., Any] | None = None,
    /,
    *,
    allocates: bool = False,
    **options: Any,
) -> Any:
    """Compile a function that only kernels call. It is cached as a part of them."""
    if function is None:
        return partial(subkernel, allocates=allocates, **options)
    options |= {"no_cpython_wrapper": True, "_nrt": allocates}
    return numba.njit(**_OPTIONS, **options)(function)


class _KernelDispatcher(CPUDispatcher):
    """A dispatcher that does not compile again for read-only (memory-mapped) arrays."""

    __slots__ = ()

    def _compile_for_args(self: Any, *args: Any) -> Any:
        writable_args = _replace_readonly_arrays(args)
        entry_point = super()._compile_for_args(*writable_args)  # type: ignore[misc]
        if writable_args is not args:  # let later calls take numba's fast dispatch
            type_codes = [self.typeof_pyval(arg)._code for arg in args]
            self._insert(type_codes, entry_point, False)
        return entry_point


def _replace_readonly_arrays(value: Any) -> Any:
    """Return a value of the same numba type, except that its arrays are writable."""
    if isinstance(value, tuple):
        elements = [_replace_readonly_arrays(element) for element in value]
        if any(new is not old for new, old in zip(elements, value, strict=True)):
            return getattr(value, "_make", tuple)(elements)
    elif isinstance(value, np.ndarray) and value.flags.forc and not value.flags["W"]:
        placeholder = np.empty((2,) * value.ndim, value.dtype)
        return placeholder if value.flags.c_contiguous else placeholder.T
    return value


class _FaultTolerantCache(FunctionCache):
    """A cache in which a corrupt file is a miss, and a failed write is not fatal."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except Exception:  # unpickling a corrupt file can raise any exception
            self._remove_index()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            super().save_overload(sig, data)
        except Exception:  # the index may now name a stale file, or be corrupt itself
            self._remove_index()

    def _remove_index(self) -> None:
        with suppress(OSError):
            Path(self._cache_file._index_path).unlink()


class _GarbageCollectionPauser(event.Listener):
    """Disable garbage collection during compilation, where it takes 20% of the time."""

    def __init__(self) -> None:
        self.outermost_dispatcher: Any = None  # guarded by numba's compiler lock

    def on_start(self, compile_event: Any) -> None:
        dispatcher = compile_event.data["dispatcher"]
        if gc.isenabled() and str(dispatcher.py_func.__module__).startswith("skbip."):
            self.outermost_dispatcher = dispatcher
            gc.disable()

    def on_end(self, compile_event: Any) -> None:
        if compile_event.data["dispatcher"] is self.outermost_dispatcher:
            self.outermost_dispatcher = None
            gc.enable()


event.register("numba:compile", _GarbageCollectionPauser())


@cache
def _compute_checksum(module_name: str) -> int:
    """Return a checksum of a module and of all skbip modules that it depends on."""
    visited, stack = set(), [module_name]
    while stack:
        if (name := stack.pop()) not in visited:
            visited.add(name)
            stack.extend(_scan_module(name)[1])
    return sum(_scan_module(name)[0] for name in visited)


@cache
def _scan_module(module_name: str) -> tuple[int, list[str]]:
    """Return the CRC of a module's source, and the skbip modules that it imports."""
    module: Any = sys.modules[module_name]
    loader = module.__spec__.loader if module.__spec__ else module.__loader__
    source = loader.get_data(module.__file__)  # also reads from a zip archive
    imports = [name.decode() for name in _IMPORT_PATTERN.findall(source)]
    return zlib.crc32(source), imports

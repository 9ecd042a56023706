"""Memory budgets: the size of a block, and the check before a large allocation."""

from collections.abc import Iterator
from pathlib import Path

import psutil
from sklearn import get_config

# Smaller allocations are not checked, since the check costs more than they do.
_MIN_CHECKED_BYTES = 2**24


def get_working_memory_bytes() -> int:
    """Return scikit-learn's `working_memory`, the budget for temporary arrays."""
    return int(get_config()["working_memory"] * 2**20)


def compute_block_size(row_bytes: float, max_size: int) -> int:
    """Return how many rows of `row_bytes` fit in `working_memory`, in [1, max_size]."""
    return int(max(1, min(max_size, get_working_memory_bytes() // max(row_bytes, 1))))


def check_memory(n_bytes: float, what: str, hint: str) -> None:
    """Raise a MemoryError that names `what` if `n_bytes` cannot be allocated."""
    if n_bytes > _MIN_CHECKED_BYTES and n_bytes > (available := get_available_bytes()):
        raise MemoryError(
            f"{what} would need about {n_bytes / 1e9:,.2f} GB, and "
            f"{available / 1e9:,.2f} GB is available. {hint}"
        )


def get_available_bytes(root: Path = Path("/")) -> int:
    """Return the bytes that this process can allocate under all of its limits.

    `root` is the directory in which `proc` and `sys` are mounted.
    """
    process = psutil.Process()
    usage = process.memory_info()
    available = [psutil.virtual_memory().available, *_read_cgroup_headroom(root)]
    if hasattr(process, "rlimit"):
        used_bytes = {psutil.RLIMIT_AS: usage.vms, psutil.RLIMIT_DATA: usage.data}
        for resource, n_bytes in used_bytes.items():
            if (limit := process.rlimit(resource)[0]) != psutil.RLIM_INFINITY:
                available.append(limit - n_bytes)
    return max(0, min(available))


def _read_cgroup_headroom(root: Path) -> Iterator[int]:
    """Yield limit minus usage for the process's cgroup and for each of its ancestors.

    The usage covers all processes of the group, without the reclaimable file cache.
    """
    for line in _read_optional_text(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers:  # cgroup v2
            mount, limit_name, usage_name, prefix = "", "max", "current", ""
        elif "memory" in controllers.split(","):
            mount, prefix = "memory", "total_"
            limit_name, usage_name = "limit_in_bytes", "usage_in_bytes"
        else:
            continue
        leaf = Path(group.lstrip("/"))
        for ancestor in leaf, *leaf.parents:
            directory = root / "sys/fs/cgroup" / mount / ancestor
            limit, usage, stat = (
                _read_optional_text(directory / f"memory.{name}")
                for name in (limit_name, usage_name, "stat")
            )
            if limit.isdigit():
                counters = dict(map(str.split, stat.splitlines()))
                cache_bytes = sum(
                    int(counters.get(prefix + name, 0))
                    for name in ("active_file", "inactive_file")
                )
                yield int(limit) - int(usage or 0) + cache_bytes


def _read_optional_text(path: Path) -> str:
    return path.read_text().strip() if path.exists() else ""

import pytest
from sklearn import config_context

from skbip._runtime import check_memory, compute_block_size, get_available_bytes

CGROUP_V2 = {
    "proc/self/cgroup": "0::/a/b",
    "sys/fs/cgroup/a/b/memory.max": "max",
    "sys/fs/cgroup/a/memory.max": "4000000",
    "sys/fs/cgroup/a/memory.current": "3900000",
    "sys/fs/cgroup/a/memory.stat": "anon 3800000\nactive_file 30000\n"
    "inactive_file 70000",
}
CGROUP_V1 = {
    "proc/self/cgroup": "5:pids:/c\n4:cpu,memory:/a",
    "sys/fs/cgroup/memory/a/memory.limit_in_bytes": "4000000",
    "sys/fs/cgroup/memory/a/memory.usage_in_bytes": "3900000",
    "sys/fs/cgroup/memory/a/memory.stat": "inactive_file 5\ntotal_active_file 30000\n"
    "total_inactive_file 70000",
}


@pytest.mark.parametrize("files", [CGROUP_V2, CGROUP_V1], ids=["v2", "v1"])
def test_get_available_bytes_subtracts_cgroup_usage_without_file_cache(files, tmp_path):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert get_available_bytes(tmp_path) == 200_000


def test_check_memory_oversized_allocation_raises_with_hint():
    with pytest.raises(MemoryError, match=r"The graph .* 1,000,000.00 GB.*Lower k"):
        check_memory(1e15, "The graph", "Lower k.")


def test_compute_block_size_follows_working_memory():
    with config_context(working_memory=1):
        sizes = [compute_block_size(n_bytes, 100) for n_bytes in (1, 2**15, 2**30)]
    assert sizes == [100, 32, 1]

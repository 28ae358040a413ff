import os

import pytest
from support import write

from conformance.run import capacity
from conformance.run.capacity import default_workers, usable_cores, usable_mb

MB = 2**20
SECOND_VERSION = {
    "proc/self/cgroup": "0::/job/step\n",
    "sys/fs/cgroup/job/step/cpu.max": "max 100000",
    "sys/fs/cgroup/job/step/memory.max": "max",
    "sys/fs/cgroup/job/step/memory.stat": "anon 0\nfile 0\n",
    "sys/fs/cgroup/job/cpu.max": "250000 100000",
    "sys/fs/cgroup/job/memory.max": str(300 * MB),
    "sys/fs/cgroup/job/memory.stat": f"anon {100 * MB}\nfile {200 * MB}\n",
}
# As in a container, where the group that the process names is mounted as the root.
FIRST_VERSION = {
    "proc/self/cgroup": "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n",
    "sys/fs/cgroup/cpu,cpuacct/docker/cpu.cfs_quota_us": "-1",
    "sys/fs/cgroup/cpu,cpuacct/docker/cpu.cfs_period_us": "100000",
    "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "300000",
    "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000",
    "sys/fs/cgroup/memory/memory.limit_in_bytes": str(300 * MB),
    "sys/fs/cgroup/memory/memory.stat": f"total_rss {100 * MB}\ntotal_cache {200 * MB}\n",
}


@pytest.fixture(autouse=True)
def _many_cores(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64), raising=False)


@pytest.mark.parametrize("files", [FIRST_VERSION, SECOND_VERSION], ids=["v1", "v2"])
def test_the_tightest_control_group_holds(tmp_path, files):
    for name, text in files.items():
        write(tmp_path / name, text)
    assert (usable_cores(tmp_path), usable_mb(tmp_path)) == (3, 200)


def test_without_control_groups_the_affinity_holds(tmp_path):
    assert usable_cores(tmp_path) == 64


@pytest.mark.parametrize(
    ("device", "host_mb", "gpu_mb", "workers"),
    [
        ("cpu", 100_000, 0, 16),
        ("cpu", 3500, 0, 3),
        ("cpu", 10, 0, 1),
        ("cuda", 100_000, 80_000, 16),
        ("cuda", 100_000, 9000, 4),
        ("cuda", 9000, 80_000, 2),
    ],
)
def test_whatever_is_scarcest_decides(monkeypatch, device, host_mb, gpu_mb, workers):
    monkeypatch.setattr(capacity, "usable_cores", lambda: 16)
    monkeypatch.setattr(capacity, "usable_mb", lambda: host_mb)
    monkeypatch.setattr(capacity, "_free_gpu_mb", lambda: gpu_mb)
    assert default_workers(device) == workers

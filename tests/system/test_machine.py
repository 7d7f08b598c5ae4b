import os

import pytest

import puffer
from puffer.system.machine import cpu_quota, usable_cpus, usable_memory

V2 = "30 25 0:26 {} /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw"
V1 = "31 25 0:27 {} /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct"
QUOTA, PERIOD = "cpu.cfs_quota_us", "cpu.cfs_period_us"


def machine(root, membership, mounts, files):
    texts = {"proc/self/cgroup": membership, "proc/self/mountinfo": mounts}
    for name, text in (texts | {f"sys/fs/cgroup/{k}": v for k, v in files.items()}).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text + "\n")
    return root


CASES = {
    "v2 in a namespace": ("0::/", V2.format("/"), {"cpu.max": "150000 100000"}, 1.5),
    "v2 unlimited": ("0::/", V2.format("/"), {"cpu.max": "max 100000"}, float("inf")),
    "v2 parent is tighter": (
        "0::/pod/box",
        V2.format("/"),
        {
            "pod/cpu.max": "200000 100000",
            "pod/box/cpu.max": "800000 100000",
            "other/cpu.max": "1 9",
        },
        2,
    ),
    "v1 mounted at its own group": (
        "5:cpuset:/\n4:cpu,cpuacct:/docker/a",
        V1.format("/docker/a"),
        {f"cpu,cpuacct/{QUOTA}": "50000", f"cpu,cpuacct/{PERIOD}": "100000"},
        0.5,
    ),
    "v1 unlimited under a limited parent": (
        "4:cpu,cpuacct:/a/b\n0::/",
        V1.format("/") + "\n" + V2.format("/"),
        {
            f"cpu,cpuacct/a/b/{QUOTA}": "-1",
            f"cpu,cpuacct/a/b/{PERIOD}": "100000",
            f"cpu,cpuacct/a/{QUOTA}": "300000",
            f"cpu,cpuacct/a/{PERIOD}": "100000",
        },
        3,
    ),
    "nonsense": ("what", "ever - else", {"cpu.max": "0 0"}, float("inf")),
}


@pytest.mark.parametrize(("membership", "mounts", "files", "quota"), CASES.values(), ids=CASES)
def test_the_quota_is_the_tightest_on_the_path(tmp_path, membership, mounts, files, quota):
    assert cpu_quota(machine(tmp_path, membership, mounts, files)) == quota


@pytest.mark.parametrize(
    ("limit", "usable", "why"), [(250, 2, "quota"), (30, 1, "quota"), (6400, 8, "affinity")]
)
def test_usable_cpus_are_the_smaller_of_quota_and_affinity(
    tmp_path, monkeypatch, limit, usable, why
):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)))
    cpus = usable_cpus(machine(tmp_path, "0::/", V2.format("/"), {"cpu.max": f"{limit} 100"}))
    assert cpus.usable == usable and why in cpus.reason


def test_the_pool_follows_the_affinity_mask(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0})
    with (
        puffer.make("cartpole", 4096) as default,
        puffer.make("cartpole", 4096, num_threads=3) as asked,
    ):
        assert (len(default.buffers), len(asked.buffers)) == (1, 3)


@pytest.mark.parametrize(
    "files",
    [
        {"a/memory.max": "4096", "a/memory.high": "max"},
        {"a/memory.max": "8192", "a/memory.high": "4096"},
        {"a/memory.max": "max", "memory.high": "4096"},
    ],
)
def test_memory_follows_the_cgroup(tmp_path, files):
    assert usable_memory(machine(tmp_path, "0::/a", V2.format("/"), files)) == 4096


def test_an_unknown_isa_is_refused(monkeypatch):
    monkeypatch.setenv("PUFFER_ISA", "avx9")
    with pytest.raises(ValueError, match="PUFFER_ISA"):
        puffer.make("cartpole")

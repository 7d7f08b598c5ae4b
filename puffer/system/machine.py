"""What this process may use of the machine, which in a container is less than the machine has."""

import math
import os
import re
import resource
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from puffer.errors import BadInput


class Cpus(NamedTuple):
    usable: int
    reason: str


def usable_cpus(root: Path = Path("/")) -> Cpus:
    """The smaller of the affinity mask and the cgroup quota. `root` holds proc and sys."""
    if hasattr(os, "sched_getaffinity"):
        allowed = len(os.sched_getaffinity(0))
    else:
        allowed = os.cpu_count() or 1
    quota = cpu_quota(root)
    if quota < allowed:
        return Cpus(max(1, math.floor(quota)), f"a cgroup quota of {quota:g} CPUs")
    return Cpus(allowed, "the affinity mask")


def cpu_quota(root: Path) -> float:
    """In CPUs; infinite where there is none."""
    quotas = [math.inf]
    for folder in _cgroup_folders(root, "cpu"):
        words = _read(folder / "cpu.max").split() or [
            _read(folder / "cpu.cfs_quota_us"),
            _read(folder / "cpu.cfs_period_us"),
        ]
        if len(words) == 2 and all(word.isdecimal() and int(word) > 0 for word in words):
            quotas.append(int(words[0]) / int(words[1]))
    return min(quotas)


def usable_memory(root: Path = Path("/")) -> int:
    return int(min(_resident_limit(root), _address_space_limit()))


def _resident_limit(root: Path) -> int:
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for folder in _cgroup_folders(root, "memory"):
        # Beyond memory.high a process is not killed, but it is throttled almost to a halt.
        given = (_read(folder / f"memory.{name}") for name in ("max", "high", "limit_in_bytes"))
        limits += [int(limit) for limit in given if limit.isdecimal()]
    return min(limits)


def _address_space_limit() -> float:
    limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    return math.inf if limit == resource.RLIM_INFINITY else limit


def _in_use() -> tuple[int, int]:
    """Bytes of address space, and resident bytes that no file backs. 0 where there is no /proc."""
    mapped, resident, shared, *_ = map(int, (_read(Path("/proc/self/statm")) or "0 0 0").split())
    page = os.sysconf("SC_PAGE_SIZE")
    return mapped * page, (resident - shared) * page


def free_address_space() -> float:
    return _address_space_limit() - _in_use()[0]


def free_memory() -> tuple[float, float]:
    """The resident bytes, and the address space, that this process may still take."""
    return _resident_limit(Path("/")) - _in_use()[1], free_address_space()


def check_fits(size: int, what: str) -> None:
    """`size` is in bytes, beyond what this process already has."""
    if size > 1 << 26:
        check_room(size, min(free_memory()), what)


def check_room(size: float, free: float, what: str) -> None:
    if size > free:
        raise BadInput(
            f"{what} would need {size / 2**30:,.1f} GiB of memory, "
            f"and this process may take {max(free, 0) / 2**30:,.1f} GiB more"
        )


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def _cgroup_folders(root: Path, controller: str) -> Iterator[Path]:
    """This process's cgroup and its visible parents, in v1 and v2; see cgroups(7) and proc(5)."""
    memberships: dict[str, Path] = {}
    for line in _read(root / "proc/self/cgroup").splitlines():
        if match := re.fullmatch(r"\d+:([^:]*):(.*)", line):
            memberships |= dict.fromkeys(match[1].split(","), Path(match[2]))
    for line in _read(root / "proc/self/mountinfo").splitlines():
        mount, _, filesystem = (part.split(" ") for part in line.partition(" - "))
        if filesystem[0] == "cgroup2":
            group = memberships.get("")
        elif filesystem[0] == "cgroup" and controller in filesystem[-1].split(","):
            group = memberships.get(controller)
        else:
            continue
        shown, point = (re.sub(r"\\(\d{3})", lambda m: chr(int(m[1], 8)), f) for f in mount[3:5])
        inside = group.relative_to(shown) if group and group.is_relative_to(shown) else Path()
        for part in (inside, *inside.parents):
            yield root / point.lstrip("/") / part


def round_up(size: int, unit: int) -> int:
    """To a whole number of units."""
    return (size + unit - 1) // unit * unit


def peak_memory_mb() -> float:
    try:  # getrusage's peak starts at that of the process that launched this one
        status = Path("/proc/self/status").read_bytes()
        return int(re.findall(rb"VmHWM:\s*(\d+)", status)[0]) * 1024e-6
    except (OSError, IndexError):
        unit = 1e-6 if sys.platform == "darwin" else 1024e-6
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit

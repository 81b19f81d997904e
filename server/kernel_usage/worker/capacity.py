"""How many compilers fit: by cores and free memory, within a container's limits."""

from __future__ import annotations

import math
import os
import re
from pathlib import Path

ASSUMED_UNIT_BYTES = 2 << 30


def default_jobs(unit_bytes: int = ASSUMED_UNIT_BYTES) -> int:
    """How many compilers of this size can run at once; at least one."""
    memory = free_memory()
    fitting = usable_cores() if memory is None else memory // unit_bytes
    return max(1, min(usable_cores(), fitting))


def usable_cores() -> int:
    """The cores that this process may run on, within its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    # Each limit has one name in version 2 of cgroups, and another in version 1.
    quota = _cgroup("cpu.max") or _cgroup("cpu/cpu.cfs_quota_us") + _cgroup("cpu/cpu.cfs_period_us")
    if len(quota) == 2 and quota[0] > 0:
        return min(cores or 1, math.ceil(quota[0] / quota[1]))
    return cores or 1


def free_memory() -> int | None:
    """In bytes; None on a system that does not tell."""
    free = [int(kib) * 1024 for kib in re.findall(r"MemAvailable: +(\d+)", _text("/proc/meminfo"))]
    limit = _cgroup("memory.max") or _cgroup("memory/memory.limit_in_bytes")
    if limit:
        # The page cache gives way, so only anonymous memory counts as used.
        usage = _text("/sys/fs/cgroup/memory.stat") or _text("/sys/fs/cgroup/memory/memory.stat")
        used = re.search(r"^(?:anon|total_rss) (\d+)", usage, re.MULTILINE)
        free.append(limit[0] - (int(used[1]) if used else 0))
    return min(free, default=None)


def _cgroup(name: str) -> list[int]:
    text = _text(f"/sys/fs/cgroup/{name}")
    return [] if text.startswith("max") else [int(word) for word in text.split()]


def _text(path: str) -> str:
    try:
        return Path(path).read_text()
    except OSError:
        return ""

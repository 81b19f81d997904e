"""Times a command, and follows the memory of all its processes."""

import contextlib
import os
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path

PRODUCT = [sys.executable, "-m", "kernel_usage"]


@dataclass(frozen=True)
class Measured:
    seconds: float
    peak_bytes: int
    output: str


class MemoryWatch:
    """Follows the most that a process, its descendants and a container hold at one moment."""

    def __init__(self, process_id, container_id):
        self.peak_bytes = 0
        self._watched, self._ended = (process_id, container_id), threading.Event()

    def __enter__(self):
        threading.Thread(target=self._follow).start()
        return self

    def __exit__(self, *exception):
        self._ended.set()

    def _follow(self):
        pause = 0.05
        while not self._ended.wait(pause):
            self.peak_bytes = max(self.peak_bytes, _resident_bytes(*self._watched))
            pause = min(pause * 1.05, 1)  # looking often would slow a long build down


def measure(command, container_id=None, statuses=(0,)):
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        began = time.monotonic()
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=errors)
        with MemoryWatch(process.pid, container_id) as memory:
            process.wait()
        seconds = time.monotonic() - began
        output.seek(0)
        errors.seek(0)
        if process.returncode not in statuses:
            sys.exit(f"{command} failed:\n{output.read()[-2000:]}{errors.read()[-2000:]}")
        return Measured(seconds, memory.peak_bytes, output.read())


def best_of(count, command):
    return min((measure(command) for _ in range(count)), key=lambda run: run.seconds)


def show(case, seconds, peak_bytes=0, remark=""):
    memory = f"{peak_bytes >> 20:,} MiB" if peak_bytes else ""
    print(f"{case:44}{seconds:9.2f} s{memory:>12}  {remark}", flush=True)


def require_equal(ours, theirs):
    if not ours or ours != theirs:
        sys.exit(f"The figures differ, or there are none: {str(set(ours) ^ set(theirs))[:2000]}")
    print(f"The figures of all {len(ours):,} kernels agree.")


def _resident_bytes(root, container_id):
    parents, sizes, family = {}, {}, {root}
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            fields = (folder / "stat").read_text().rpartition(")")[2].split()
            parents[int(folder.name)], sizes[int(folder.name)] = int(fields[1]), int(fields[21])
            if container_id and container_id in (folder / "cgroup").read_text():
                family.add(int(folder.name))
    while children := {child for child, parent in parents.items() if parent in family} - family:
        family |= children
    return sum(sizes.get(member, 0) for member in family) * os.sysconf("SC_PAGE_SIZE")

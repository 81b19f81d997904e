"""Finds and runs programs, with a time limit where one is given."""

from __future__ import annotations

import contextlib
import importlib.util
import logging
import os
import shlex
import shutil
import signal
import subprocess
import sys
import threading
import time
from typing import Callable, Mapping, NamedTuple, Optional, Sequence, Union

from kernel_usage.model.errors import UsageError
from kernel_usage.parse.text import plain_text
from kernel_usage.worker.watching.tracer import Observer, Tracer

log = logging.getLogger(__name__)

# In seconds. A function is asked again and again, for a limit that is not known at the start.
TimeLimit = Union[float, None, Callable[[], Optional[float]]]

_WATCH_SECONDS = 0.5


class Outcome(NamedTuple):
    """How a program ended."""

    status: int  # negative for a signal
    output: str  # standard output and standard error together, without colours
    seconds: float = 0.0
    peak_bytes: int = 0
    timed_out: bool = False
    processor_seconds: float = 0.0


def find_program(name: str) -> str | None:
    """Looks on the PATH, beside our Python, where pip puts cmake and ninja, and in ROCm."""
    folders = [os.environ.get("PATH", os.defpath), os.path.dirname(sys.executable), "/opt/rocm/bin"]
    return shutil.which(name, path=os.pathsep.join(folders))


def require_program(name: str) -> str:
    """The path of cmake or ninja."""
    path = find_program(name)
    if path is None:
        missing = " ".join(one for one in ("cmake", "ninja") if not find_program(one))
        raise UsageError(f"{name} is not installed where the build runs: `pip install {missing}`.")
    return _behind_pips_script(path, name)


def is_script(path: str) -> bool:
    with open(path, "rb") as file:
        return file.read(2) == b"#!"


def _behind_pips_script(path: str, name: str) -> str:
    """That script takes a fifth of a second to find the program in its package."""
    is_pips = os.path.dirname(path) == os.path.dirname(sys.executable) and is_script(path)
    package = importlib.util.find_spec(name) if is_pips else None
    folder = os.path.dirname(package.origin or "") if package else None
    return (folder and shutil.which(name, path=f"{folder}/data/bin")) or path


def run(
    command: Sequence[str],
    folder: str | None = None,
    *,
    time_limit: TimeLimit = None,
    environment: Mapping[str, str] | None = None,
    on_line: Callable[[str], None] | None = None,
    observer: Observer | None = None,
) -> Outcome:
    """Runs a program to its end. With `on_line`, the output goes there and is not kept."""
    log.debug("running %s", shlex.join(command))
    began = time.monotonic()
    tracer = Tracer(observer) if observer else None
    if tracer:  # the search for leaks needs ptrace itself, and fails a program that is traced
        leaks = f"{os.environ.get('LSAN_OPTIONS', '')}:detect_leaks=0".lstrip(":")
        environment = {**(environment or {}), "LSAN_OPTIONS": leaks}
    with contextlib.closing(tracer) if tracer else contextlib.nullcontext():
        process = subprocess.Popen(
            command,
            cwd=folder,
            env={**os.environ, **environment} if environment else None,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            preexec_fn=tracer.prepare_child if tracer else None,
        )
    ended, timed_out = threading.Event(), threading.Event()

    def stop_at_the_limit() -> None:
        while not ended.wait(_WATCH_SECONDS):
            limit = time_limit() if callable(time_limit) else time_limit
            if limit and time.monotonic() - began >= limit:
                timed_out.set()
                kill_with_descendants(process.pid)

    if time_limit:
        threading.Thread(target=stop_at_the_limit, daemon=True).start()
    with process:
        output = _read_output(process, on_line)
        # Popen.wait would not tell how much memory the program took.
        status, usage = tracer.wait(process.pid) if tracer else os.wait4(process.pid, 0)[1:]
        ended.set()
        has_exited = os.WIFEXITED(status)
        process.returncode = os.WEXITSTATUS(status) if has_exited else -os.WTERMSIG(status)
    seconds, peak_bytes = time.monotonic() - began, usage.ru_maxrss * 1024
    processor_seconds = usage.ru_utime + usage.ru_stime
    cost = f"{processor_seconds:.1f} s of processor time and {peak_bytes >> 20} MiB"
    log.debug("%s ... %s took %s", *map(os.path.basename, (command[0], command[-1])), cost)
    was_stopped = timed_out.is_set() and process.returncode != 0
    return Outcome(process.returncode, output, seconds, peak_bytes, was_stopped, processor_seconds)


def _read_output(process: subprocess.Popen[bytes], on_line: Callable[[str], None] | None) -> str:
    assert process.stdout is not None
    if on_line is None:
        return plain_text(process.stdout.read().decode(errors="replace"))
    for line in process.stdout:
        on_line(plain_text(line.decode(errors="replace")))
    return ""


def kill_with_descendants(root: int) -> None:
    """A compiler's driver, or a script around it, leaves the work to a child process."""
    parents = {}
    for entry in os.listdir("/proc") if os.path.isdir("/proc") else []:
        if entry.isdigit():
            with contextlib.suppress(OSError), open(f"/proc/{entry}/stat", "rb") as file:
                parents[int(entry)] = int(file.read().rpartition(b")")[2].split()[1])
    family = [root]
    for member in family:
        family += [child for child, parent in parents.items() if parent == member]
    for member in family:
        with contextlib.suppress(OSError):
            os.kill(member, signal.SIGKILL)

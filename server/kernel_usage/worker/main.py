"""The worker's loop: it reads a request, does it, and replies, until its pipe closes."""

from __future__ import annotations

import contextlib
import errno
import logging
import os
import queue
import sys
import threading
import traceback
from pathlib import Path

from kernel_usage.model import wire
from kernel_usage.model.errors import BuildError, Failure, FailureKind, UsageError, explain_os_error
from kernel_usage.model.git import GIT_LOCATION_VARIABLES
from kernel_usage.model.protocol import Logged, Reply
from kernel_usage.worker.janitor import Janitor
from kernel_usage.worker.remote.link import ClusterLink
from kernel_usage.worker.service import Service
from kernel_usage.worker.store import Store

# These spare clang some page faults and system calls, and change nothing else.
_MALLOC_SETTINGS = {
    "hugetlb": 1,
    "top_pad": 16 << 20,
    "trim_threshold": 1 << 30,
    "mmap_threshold": 32 << 20,
    "tcache_count": 4096,
}

_output_lock = threading.Lock()


def serve(store: str | None, is_verbose: bool) -> None:
    """Never returns. `store` is the folder for build trees, or None for one in /tmp."""
    store_folder = Path(store or f"/tmp/kernel-usage-{os.getuid()}")
    _prepare_environment()
    if is_verbose:
        logging.basicConfig(level=logging.DEBUG, handlers=[_LogToCaller()], format="%(message)s")
        logging.getLogger("asyncio").setLevel(logging.WARNING)
    requests: queue.Queue[bytes] = queue.Queue()
    service = Service(Store(store_folder), _send)
    reading = (requests, service.cluster, Janitor(store_folder))
    threading.Thread(target=_read_until_closed, args=reading).start()
    while True:
        line = requests.get()
        try:
            _send(Reply(service.handle(wire.decode(line))))
        except Exception as error:
            _send(_failure_of(error))


def _prepare_environment() -> None:
    # A generator must leave no __pycache__ in the checkout, and git must not ask for a password.
    os.environ.update(PYTHONDONTWRITEBYTECODE="1", GIT_TERMINAL_PROMPT="0")
    # Inside a git hook, these would point CMake's own git commands at the user's repository.
    for name in GIT_LOCATION_VARIABLES:
        os.environ.pop(name, None)
    tunables = (f"glibc.malloc.{name}={value}" for name, value in _MALLOC_SETTINGS.items())
    os.environ.setdefault("GLIBC_TUNABLES", ":".join(tunables))


def _failure_of(error: Exception) -> Failure:
    if isinstance(error, BuildError):
        return Failure(error.kind, str(error))
    if isinstance(error, UsageError):
        return Failure(FailureKind.BAD_INPUT, str(error))
    if isinstance(error, OSError):
        kind = FailureKind.DISK_FULL if error.errno == errno.ENOSPC else FailureKind.SYSTEM
        return Failure(kind, explain_os_error(error))
    return Failure(FailureKind.INTERNAL, traceback.format_exc())


def _send(message: object) -> None:
    line = wire.encode(message) + b"\n"
    with _output_lock, contextlib.suppress(BrokenPipeError):
        sys.stdout.buffer.write(line)
        sys.stdout.buffer.flush()


class _LogToCaller(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _send(Logged(self.format(record)))


def _read_until_closed(
    requests: queue.Queue[bytes], cluster: ClusterLink, janitor: Janitor
) -> None:
    """Reads in a thread of its own, so that a closed pipe is noticed during a long request."""
    with contextlib.suppress(OSError):
        for line in sys.stdin.buffer:
            if not line.endswith(b"\n"):
                break
            if line.startswith(wire.NOTICE_START):
                cluster.take(wire.decode(line))
            else:
                requests.put(line)
    # With this lock held, the compilers about to be killed cannot be reported as failures.
    _output_lock.acquire(timeout=0.5)
    janitor.clean_up()
    os._exit(0)

"""Answers calls, one JSON line each. When its pipe closes, it kills all that it started."""

from __future__ import annotations

import contextlib
import json
import os
import queue
import signal
import sys
import threading
import time
import traceback
from typing import Any

from kernel_usage.model.errors import UsageError, explain_os_error
from kernel_usage.worker.service import Service

_output_lock = threading.Lock()


def serve(store: str | None) -> None:
    with contextlib.suppress(OSError):  # it may lead a session already
        os.setsid()
    # A generator must leave no __pycache__ in the checkout, and git must not ask for a password.
    os.environ.update(PYTHONDONTWRITEBYTECODE="1", GIT_TERMINAL_PROMPT="0")
    # Huge pages spare clang some page faults, and change nothing else.
    os.environ.setdefault("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1")
    calls: queue.Queue[bytes] = queue.Queue()
    threading.Thread(target=_read_until_closed, args=(calls,)).start()
    service = Service(store or f"/tmp/kernel-usage-{os.getuid()}", lambda **e: _send({"event": e}))
    while True:
        call = json.loads(calls.get())
        try:
            _send({"result": getattr(service, call["name"])(**call["arguments"])})
        except UsageError as error:
            _send({"error": str(error)})
        except OSError as error:
            _send({"error": explain_os_error(error)})
        except Exception:
            _send({"crash": traceback.format_exc()})


def _send(message: dict[str, Any]) -> None:
    line = json.dumps(message) + "\n"
    with _output_lock, contextlib.suppress(BrokenPipeError):
        sys.stdout.write(line)
        sys.stdout.flush()


def _read_until_closed(calls: queue.Queue[bytes]) -> None:
    with contextlib.suppress(OSError):
        for line in sys.stdin.buffer:
            if line.endswith(b"\n"):
                calls.put(line)
    # With this lock held, the compilers about to be killed cannot be reported as failures.
    _output_lock.acquire(timeout=0.5)
    for _ in range(50):
        others = _others_in_session()
        if not others:
            break
        for process in others:
            with contextlib.suppress(OSError):
                os.kill(process, signal.SIGKILL)
        time.sleep(0.02)
    os.killpg(0, signal.SIGTERM)  # without /proc, Ninja passes this on to its compilers
    os._exit(0)


def _others_in_session() -> list[int]:
    """Ninja gives each compiler a process group of its own, but they stay in our session."""
    found = []
    for entry in os.listdir("/proc") if os.path.isdir("/proc") else []:
        if entry.isdigit() and int(entry) != os.getpid():
            with contextlib.suppress(OSError), open(f"/proc/{entry}/stat", "rb") as file:
                state, _, _, session = file.read().rpartition(b")")[2].split()[:4]
                if int(session) == os.getpid() and state != b"Z":
                    found.append(int(entry))
    return found

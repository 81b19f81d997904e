"""Calls the native demanglers. Run as a script, it does so for another process, within limits.

The script reads one symbol from each line, and answers each with one line. It ends when its input
closes, so it never outlives the process that started it.
"""

import contextlib
import resource
import signal
import sys
from pathlib import Path

import pycxxfilt

MAX_NAME_CHARACTERS = 1_000_000
_SECONDS_FOR_A_NAME = 2
_SPARE_MEMORY_BYTES = 64 << 20


def demangle_unguarded(symbol: str) -> str:
    """LLVM's demangler reads all of CK's names; the C++ runtime's is the fallback."""
    name = _by_llvm(symbol) or _by_runtime(symbol)
    return name if name and len(name) <= MAX_NAME_CHARACTERS else symbol


def _by_llvm(symbol: str) -> str | None:
    try:
        return pycxxfilt.demangle(symbol)
    except ValueError:
        return None


def _by_runtime(symbol: str) -> str | None:
    import cxxfilt  # it looks for libstdc++ when imported, which is slow

    try:
        return str(cxxfilt.demangle(symbol))
    except (cxxfilt.Error, UnicodeError):
        return None


def _limit_resources() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # Without /proc, or where the limit is refused, the alarm alone ends a runaway name.
    with contextlib.suppress(OSError, ValueError):
        pages = int(Path("/proc/self/statm").read_text().split()[0])
        most = pages * resource.getpagesize() + _SPARE_MEMORY_BYTES
        resource.setrlimit(resource.RLIMIT_AS, (most, most))


def _serve() -> None:
    _limit_resources()
    for line in sys.stdin.buffer:
        signal.alarm(_SECONDS_FOR_A_NAME)
        name = demangle_unguarded(line.decode().removesuffix("\n"))
        signal.alarm(0)
        sys.stdout.buffer.write(name.encode() + b"\n")
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve()

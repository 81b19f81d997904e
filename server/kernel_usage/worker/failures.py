"""Tells what kind of failure a program's end was.

A message can quote anything, such as `bad_alloc` in a static_assert. So the status comes first, and
words count only in a diagnostic that has no place in the source, which the compiler itself worded.
"""

from __future__ import annotations

import errno
import os
import re
import shutil
import signal
from typing import Sequence

from kernel_usage.model.errors import Failure, FailureKind
from kernel_usage.parse.logs.diagnostics import errors_in
from kernel_usage.worker.processes import Outcome

_LONGEST_MESSAGE = 400
DISK_FULL = Failure(
    FailureKind.DISK_FULL, "the disk is full. Free some space (`kernel-usage storage --clean`)."
)
_OUT_OF_MEMORY = Failure(
    FailureKind.OUT_OF_MEMORY,
    "the compiler was killed for lack of memory. Give it more, or fewer `jobs`.",
)
# A shell between us and the program reports a signal as 128 plus its number.
_KILLED = (-signal.SIGKILL, 128 + signal.SIGKILL)
_ALLOCATION_FAILED = re.compile(
    r"^(LLVM ERROR: out of memory|terminate called after throwing an instance of 'std::bad_alloc')",
    re.MULTILINE,
)
_NOT_FOUND = re.compile(r"'.*' file not found|no such file or directory: '.*'")
_CHILD_KILLED = "unable to execute command: Killed"
_DRIVER_REJECTION = re.compile(r"unknown argument|unsupported (option|argument)")
# LLVM's own option parser, which reads what follows -mllvm, does not write diagnostics.
_LLVM_REJECTION = re.compile(
    r"^\S+(?: \(LLVM option parsing\))?:(?: error: \S+:)? "
    r"(?:Unknown command line argument|for the -\S+ option:).*",
    re.MULTILINE,
)
_CRASH = re.compile(r"^(LLVM ERROR: .*|PLEASE submit a bug report.*)", re.MULTILINE)


_CMAKE_ERROR = re.compile(r"^CMake Error.*?(?=\nCall Stack|\n-- |\nCMake |\Z)", re.DOTALL | re.M)
_TELLING_LINE = re.compile(r"(?i)error:|\berror\b.*\bfound|cannot|can't|not found|no such|fatal")
_LONGEST_CMAKE_ERROR = 700
_NEARLY_FULL_BYTES = 1 << 20


def cmake_failure(outcome: Outcome, folders: Sequence[str]) -> Failure:
    """Why a configure failed that wrote into these folders.

    On a full disk CMake blames the compiler or a file, so the disk itself is asked.
    """
    full = [folder for folder in folders if shutil.disk_usage(folder).free < _NEARLY_FULL_BYTES]
    if full or reports_full_disk(outcome.output):
        return Failure(
            DISK_FULL.kind, DISK_FULL.message + "".join(f" It holds {f}." for f in full[:1])
        )
    error = _CMAKE_ERROR.search(outcome.output)
    if error is None:
        return Failure(FailureKind.CONFIGURE, last_words(outcome))
    # A script's own complaint stands just before the error by which CMake stops.
    before = outcome.output[: error.start()].rstrip().rpartition("\n")[2]
    is_a_scripts = before and not before.startswith(("--", " ")) and "CMake" not in before
    said = f" Just before: {before[:_LONGEST_MESSAGE]}" if is_a_scripts else ""
    return Failure(FailureKind.CONFIGURE, _gist_of(error.group()) + said)


def _gist_of(error: str) -> str:
    """A long error quotes a whole test build or a script's output, with the cause far down."""
    lines = [" ".join(line.split()) for line in error.splitlines() if line.strip()]
    if len(whole := " ".join(lines)) <= _LONGEST_CMAKE_ERROR:
        return whole
    telling = [line for line in lines[1:] if _TELLING_LINE.search(line[:_LONGEST_MESSAGE])]
    half = _LONGEST_CMAKE_ERROR // 2
    cause = " ".join(telling)[:_LONGEST_CMAKE_ERROR] or whole[-half:]
    return f"{whole[:half].rpartition(' ')[0]} [...] {cause}"


def compiler_failure(outcome: Outcome) -> Failure:
    """Why a compiler, or a tool of its family such as llc or lld, ended with a bad status."""
    if outcome.timed_out:
        return Failure(
            FailureKind.TIMED_OUT,
            f"it was stopped after {outcome.seconds:,.0f} s. `unit_timeout` sets that limit.",
        )
    if outcome.status in _KILLED:
        return _OUT_OF_MEMORY
    error = next(errors_in(outcome.output), None)
    if error and _NOT_FOUND.fullmatch(error.message):
        return Failure(FailureKind.MISSING_FILE, error.line[:_LONGEST_MESSAGE])
    if error and error.location:
        remedy = " (-D BUILD_DEV=OFF lifts CK's -Werror)" if "[-Werror" in error.message else ""
        return Failure(FailureKind.COMPILE_ERROR, error.line[:_LONGEST_MESSAGE] + remedy)
    return _failure_outside_the_source(outcome, error.line if error else "")


def reports_full_disk(text: str) -> bool:
    """Whether a line ends with the system's own words for a full disk."""
    return bool(re.search(rf"{os.strerror(errno.ENOSPC)}\W*$", text, re.MULTILINE))


def last_words(outcome: Outcome) -> str:
    """The last line of a program that writes no diagnostics, such as a script or Ninja."""
    lines = outcome.output.strip().splitlines()
    return lines[-1].strip()[:_LONGEST_MESSAGE] if lines else f"status {outcome.status}"


def _failure_outside_the_source(outcome: Outcome, error: str) -> Failure:
    if _CHILD_KILLED in error or _ALLOCATION_FAILED.search(outcome.output):
        return _OUT_OF_MEMORY
    if reports_full_disk(error or last_words(outcome)):
        return DISK_FULL
    if _DRIVER_REJECTION.search(error):
        return Failure(FailureKind.UNKNOWN_OPTION, error[:_LONGEST_MESSAGE])
    if rejection := _LLVM_REJECTION.search(outcome.output):
        return Failure(FailureKind.UNKNOWN_OPTION, rejection.group()[:_LONGEST_MESSAGE])
    crash = _CRASH.search(outcome.output)
    if crash or outcome.status < 0:
        said = error or (crash.group() if crash else f"signal {-outcome.status}")
        return Failure(
            FailureKind.COMPILER_CRASH,
            f"the compiler crashed ({said[:_LONGEST_MESSAGE]}). Try another `compiler`.",
        )
    return Failure(FailureKind.COMPILE_ERROR, error[:_LONGEST_MESSAGE] or last_words(outcome))

"""The errors that users see, one class for each kind that a caller treats in its own way."""

from __future__ import annotations

import difflib
import errno
from dataclasses import dataclass
from enum import Enum
from typing import Iterable


class UsageError(Exception):
    """A failure whose message names the cause and the remedy. It is shown without a traceback."""


class UnknownArgument(UsageError):
    """A tool has no such argument. To a Python program, that is a TypeError."""


class FailureKind(str, Enum):
    """Decided from exit statuses, signals and the form of a diagnostic, never from its wording."""

    BAD_INPUT = "bad_input"
    SYSTEM = "system"  # the operating system refused, as for a missing file
    DISK_FULL = "disk_full"
    CONFIGURE = "configure"
    MISSING_TARGET = "missing_target"
    GENERATOR = "generator"
    UNSUPPORTED_GPU = "unsupported_gpu"
    UNKNOWN_OPTION = "unknown_option"
    COMPILE_ERROR = "compile_error"
    MISSING_FILE = "missing_file"  # a compile error: the source or an include was not found
    COMPILER_CRASH = "compiler_crash"
    OUT_OF_MEMORY = "out_of_memory"
    TIMED_OUT = "timed_out"
    NEEDS_LINK = "needs_link"  # the code is generated only when the whole program is linked
    WORKER_LOST = "worker_lost"
    INTERNAL = "internal"  # a bug of ours


@dataclass(frozen=True)
class Failure:
    """A failure as a value, for work that goes on without the part that failed."""

    kind: FailureKind
    message: str


class BuildError(UsageError):
    """A failure that ends a request to the worker. It keeps its kind on the way to the caller."""

    def __init__(self, kind: FailureKind, message: str) -> None:
        super().__init__(message)
        self.kind = kind


class MissingTarget(BuildError):
    """The project has no such target. That is in order for one of several GPUs, or a baseline."""

    def __init__(self, message: str) -> None:
        super().__init__(FailureKind.MISSING_TARGET, message)


def error_of(kind: FailureKind, message: str) -> BuildError:
    """The error that a failure was, before it went to another process as a value."""
    is_missing = kind is FailureKind.MISSING_TARGET
    return MissingTarget(message) if is_missing else BuildError(kind, message)


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence with the names nearest to `word`, or nothing."""
    names = sorted(known)
    near = [name for name in names if name in word.split("_")]
    near += difflib.get_close_matches(word, names, n=3)
    near += [name for name in names if word and word in name][:3]
    return f" Did you mean {', '.join(dict.fromkeys(near))}?" if near else ""


def check_format(found: object, newest: int, what: str) -> None:
    """Refuses stored data of a format that only a later release can read."""
    if not isinstance(found, int):
        raise UsageError(f"{what} has {found!r} for its format, which must be a whole number.")
    if found > newest:
        raise UsageError(
            f"{what} has format {found!r}, and this version reads up to {newest}. "
            "Upgrade ck-kernel-resource-usage."
        )


def explain_os_error(error: OSError) -> str:
    """The error with its file, and with the remedy where there is a usual one."""
    remedies = {
        errno.ENOSPC: "The disk is full: free some space (`kernel-usage storage --clean`).",
        errno.EDQUOT: "The disk quota is used up: free some space.",
        errno.EROFS: "It is read-only: use a writable place.",
        errno.EACCES: "Check its owner and permissions.",
        errno.ENOENT: "Check the path.",
    }
    subject = f"{error.filename}: " if error.filename else ""
    return f"{subject}{error.strerror or error}. {remedies.get(error.errno or 0, '')}".strip()

"""Why something failed, as a kind that code can act on and a message that a person can."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

from kernel_usage.model.errors import UsageError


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

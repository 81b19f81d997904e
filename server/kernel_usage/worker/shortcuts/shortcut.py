"""What the shortcuts share: something is made once, checked against a plain compile, and kept."""

from __future__ import annotations

import logging
import os
import shutil
import threading
from abc import ABC, abstractmethod
from typing import Optional, Sequence, cast

from kernel_usage.files import digest_of, read_json, write_json
from kernel_usage.model.compiling import CompileRequest, CompileResult
from kernel_usage.model.kernel import Kernel, kernel_digest
from kernel_usage.worker.store import newest_first
from kernel_usage.worker.workspace import Workspace

log = logging.getLogger(__name__)

FEWEST_INPUTS = 100  # a unit that reads fewer files is too quick to gain
_MOST_KEPT = 6  # each takes over 100 MB for CK


class Shortcut(ABC):
    """Its methods may be called from several threads at once."""

    def __init__(self, workspace: Workspace, kind: str, key: object, base: CompileRequest) -> None:
        self._workspace, self._base, self._roots = workspace, base, workspace.project.roots
        invocation = workspace.toolchain.examine(base, self._roots)
        command = workspace.toolchain.command_for(base, self._roots)
        name = digest_of([kind, key, base.unit.source, command, invocation.fingerprint])
        self._folder = workspace.settings.tree / "shortcuts" / name
        self._making, self._checking = threading.Lock(), threading.Lock()
        self._is_made: bool | None = None
        self._checked: CompileResult | None = None  # of the base, if this call made the check

    def compile(self, request: CompileRequest) -> CompileResult | None:
        """None if the request has to be compiled in the plain way."""
        if not self._ensure_made() or self._verdict() is False:
            return None
        if request == self._base and self.check() and self._checked:
            return self._checked
        result = self._compile(request)
        is_ours = result and result.failure and "static assertion" not in result.failure.message
        return result if result and not is_ours and self.check() else None

    def check(self) -> bool:
        """Whether it gives the code of a plain compile. That takes a compile, the first time."""
        if not self._ensure_made():
            return False
        with self._checking:
            if self._verdict() is None:
                result = self._checked = self._compile(self._base)
                is_same = bool(result and not result.failure and self._is_as_expected(result))
                log.debug("%s %s its check", type(self).__name__, "passed" if is_same else "failed")
                write_json(self._folder / "verdict.json", is_same)
        return bool(self._verdict())

    def is_ready(self) -> bool:
        """Whether an earlier call has made it and checked it."""
        return self._is_usable() and self._verdict() is not None

    @abstractmethod
    def _is_usable(self) -> bool:
        """Whether what lies in the folder fits the sources as they are now."""

    @abstractmethod
    def _make(self) -> bool:
        """Fills the empty folder. False if that fails."""

    @abstractmethod
    def _compile(self, request: CompileRequest) -> CompileResult | None: ...

    @abstractmethod
    def _is_as_expected(self, result: CompileResult) -> bool: ...

    def _verdict(self) -> bool | None:
        return cast(Optional[bool], read_json(self._folder / "verdict.json"))

    def _ensure_made(self) -> bool:
        with self._making:
            if self._is_made is None and self._is_usable():
                os.utime(self._folder)
                self._is_made = True
            elif self._is_made is None:
                for folder in [self._folder, *newest_first(self._folder.parent)[_MOST_KEPT - 1 :]]:
                    shutil.rmtree(folder, ignore_errors=True)
                self._folder.mkdir(parents=True)
                self._is_made = self._make()
        return self._is_made


def digests_by_symbol(kernels: Sequence[Kernel]) -> dict[str, str]:
    """Equal for kernels with the same figures and instructions."""
    return {kernel.kernel: kernel_digest(kernel) for kernel in kernels}

"""Keeps a unit's unoptimised IR, and gives it to the optimiser once for each candidate.

That keeps the result, because an option behind -mllvm is for LLVM's passes, none of which has run
on that IR. The few that clang's front end reads too are about sanitizers and coverage, with which
a compile is never taken apart. Before its first use, the IR must give the plain compile's code.
"""

from __future__ import annotations

import os
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Sequence

from kernel_usage.files import digest_of_file
from kernel_usage.model.compiling import CompileRequest, CompileResult
from kernel_usage.model.kernel import kernel_digest
from kernel_usage.model.spec import Side
from kernel_usage.worker.shortcuts.shortcut import KeptFolders, NotTaken
from kernel_usage.worker.toolchains.stages import StageFailed, Stages
from kernel_usage.worker.workspace import Workspace

_MODULE = "unit.bc"


def differs_only_in_llvm_options(base: Side, side: Side) -> bool:
    """Whether `side` is `base` with nothing but such options added."""
    added = side.flags[len(base.flags) :]
    are_llvms = bool(added) and set(added[::2]) == {"-mllvm"} and len(added) % 2 == 0
    return are_llvms and replace(side, flags=side.flags[: len(base.flags)]) == base


class KeptFrontEnd:
    """A `QuickerWay` for sides that differ from `base` only in LLVM's options."""

    name = "one front end for all -mllvm options"

    def __init__(
        self,
        workspace: Workspace,
        base: CompileRequest,
        plain: CompileResult,
        inputs: Sequence[str],
    ) -> None:
        """`plain` is the unit's result as it is now, and `inputs` are the files that this read."""
        self._toolchain, self._roots = workspace.toolchain, workspace.project.roots
        self._base, self._plain, self._inputs = base, plain, [*map(self._roots.portable, inputs)]
        self._kept = KeptFolders(workspace.settings.tree)
        self._key = [
            [*map(digest_of_file, inputs)],
            base.unit.source,
            self._toolchain.command_for(base, self._roots),
            self._toolchain.examine(base, self._roots).fingerprint,
        ]

    def compile(self, request: CompileRequest) -> CompileResult | str:
        """See `QuickerWay`."""
        try:
            return self._back_end(self._kept.made(self._key, self._make) / _MODULE, request)
        except NotTaken as reason:
            return str(reason)

    def _make(self, folder: Path) -> None:
        stages, limit = self._stages(self._base), self._base.time_limit
        with tempfile.TemporaryDirectory(dir=folder) as temporary:
            try:
                text = stages.preprocess(self._base, Path(temporary))[0].path.read_bytes()
                module = stages.front_end(os.fsdecode(text), Path(temporary), limit)
            except StageFailed:
                raise NotTaken("the front end fails by itself") from None
            module.path.rename(folder / _MODULE)
        if _digests(self._back_end(folder / _MODULE, self._base)) != _digests(self._plain):
            raise NotTaken("the compile gives other code when it is taken apart")

    def _back_end(self, module: Path, request: CompileRequest) -> CompileResult:
        places = {one.kernel: one.source for one in self._plain.kernels}
        with tempfile.TemporaryDirectory() as temporary:
            link = Path(temporary, _MODULE)  # the assembly is written beside it
            link.symlink_to(module)
            try:
                result = self._stages(request).back_end(link, places, request, self._inputs)
            except StageFailed:
                raise NotTaken("the optimiser fails on it") from None
        return replace(result, is_batched=True)

    def _stages(self, request: CompileRequest) -> Stages:
        stages = self._toolchain.stages(request, self._roots, needs_modules=False)
        if isinstance(stages, str):
            raise NotTaken(stages)
        return stages


def _digests(result: CompileResult) -> dict[str, str]:
    return {kernel.kernel: kernel_digest(kernel) for kernel in result.kernels}

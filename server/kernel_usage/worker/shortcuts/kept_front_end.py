"""Keeps a unit's unoptimised IR, since an option behind -mllvm acts only on what follows."""

from __future__ import annotations

import os
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Sequence

from kernel_usage.files import digest_of_file
from kernel_usage.model.compiling import CompileRequest, CompileResult
from kernel_usage.model.spec import Side
from kernel_usage.worker.shortcuts.shortcut import Shortcut, digests_by_symbol
from kernel_usage.worker.toolchains.stages import StageFailed
from kernel_usage.worker.workspace import Workspace


def differs_only_in_llvm_options(base: Side, side: Side) -> bool:
    """Whether `side` is `base` with nothing but such options added."""
    added = side.flags[len(base.flags) :]
    are_llvms = bool(added) and set(added[::2]) == {"-mllvm"} and len(added) % 2 == 0
    return are_llvms and replace(side, flags=side.flags[: len(base.flags)]) == base


class KeptFrontEnd(Shortcut):
    """`plain` is the unit's result as it is now, and `inputs` are the files that this read."""

    def __init__(
        self,
        workspace: Workspace,
        base: CompileRequest,
        plain: CompileResult,
        inputs: Sequence[str],
    ) -> None:
        self._plain, self._inputs = plain, [*map(workspace.project.roots.portable, inputs)]
        super().__init__(workspace, "front end", [*map(digest_of_file, inputs)], base)
        self._module = self._folder / "unit.bc"

    def _is_usable(self) -> bool:
        return self._module.exists()

    def _make(self) -> bool:
        stages = self._workspace.toolchain.stages(self._base, self._roots)
        if isinstance(stages, str):
            return False
        with tempfile.TemporaryDirectory(dir=self._folder) as temporary:
            try:
                text = os.fsdecode(
                    stages.preprocess(self._base, Path(temporary))[0].path.read_bytes()
                )
                stages.front_end(text, Path(temporary), self._base.time_limit).path.rename(
                    self._module
                )
            except StageFailed:
                return False
        return True

    def _compile(self, request: CompileRequest) -> CompileResult | None:
        stages = self._workspace.toolchain.stages(request, self._roots)
        if isinstance(stages, str):
            return None
        places = {one.kernel: one.source for one in self._plain.kernels}
        with tempfile.TemporaryDirectory() as temporary:
            module = Path(temporary, "unit.bc")  # the assembly is written beside it
            module.symlink_to(self._module)
            try:
                result = stages.back_end(module, places, request, self._inputs)
            except StageFailed:
                return None
        return replace(result, is_batched=True)

    def _is_as_expected(self, result: CompileResult) -> bool:
        return digests_by_symbol(result.kernels) == digests_by_symbol(self._plain.kernels)

"""One batch: its units share the front end, and each is then optimised and compiled by itself.

The front end instantiates the templates, which is the work that units have in common. It makes
each function's IR without regard to its callers. Inlining, the layout of LDS and all else that
does depend on the rest of a module comes later, when each unit has a module of its own again.
"""

from __future__ import annotations

import logging
import re
import tempfile
from functools import partial
from pathlib import Path

from kernel_usage.model.compiling import CompileResult
from kernel_usage.model.failures import FailureKind
from kernel_usage.worker.batching.declarations import NotIsolated
from kernel_usage.worker.batching.members import Member, batch_text
from kernel_usage.worker.batching.own_code import PRIVATE_SUFFIX
from kernel_usage.worker.processes import TimeLimit
from kernel_usage.worker.scheduler import Priority, Scheduler
from kernel_usage.worker.task import Task
from kernel_usage.worker.toolchains.stages import Made, StageFailed, Stages

log = logging.getLogger(__name__)

_BACK_END = "back end"
# Clang numbers strings, unnamed types and some lambdas through the whole of a module.
_NUMBERED_NAME = re.compile(r"\$_\d|\.\d+@(?:rel|gotpcrel)")


class Batch:
    """Its members have the same headers. Its files are in `folder`."""

    def __init__(
        self, members: list[Member], stages: Stages, scheduler: Scheduler, folder: Path
    ) -> None:
        self.members, self._stages, self._scheduler = members, stages, scheduler
        self._folder = folder
        self._specialised = {name for member in members for name in member.own_code.specialised}
        self._bound_to_a_unit = {name for member in members for name in member.used_by}
        self._module: Made

    async def run_front_end(self, time_limit: TimeLimit) -> Made:
        """Raises StageFailed."""

        def work() -> Made:
            return self._stages.front_end(batch_text(self.members), self._folder, time_limit)

        first = min((member.task for member in self.members), key=self._scheduler.place_of)
        self._module = await self._scheduler.step(first, Priority.SHARED, work)
        return self._module

    async def result_of(
        self, member: Member, kernels: dict[str, str | None], priority: Priority
    ) -> CompileResult:
        """Raises StageFailed, or NotIsolated if the result might not be that of the unit alone."""
        work = partial(self._compile, member, kernels)
        result = await self._scheduler.compile_step(member.task, priority, work, _BACK_END)
        result.seconds += member.seconds + self._module.seconds / len(self.members)
        result.inputs, result.is_batched = member.inputs, True
        for kernel in result.kernels:
            kernel.unit = member.task.name
        return result

    def _compile(self, member: Member, kernels: dict[str, str | None]) -> CompileResult:
        if any(map(_NUMBERED_NAME.search, kernels)):
            raise NotIsolated("has a kernel whose symbol holds the number of an unnamed type")
        if not kernels:
            return CompileResult()
        with tempfile.TemporaryDirectory() as folder:
            module = self._stages.extract(self._module.path, list(kernels), Path(folder))
            self._check_module(module.path.read_bytes())
            digest = self._stages.digest(module.path)
            result = self._generate(member.task, module.path, digest, kernels)
        if result.failure:
            return result
        result.seconds, result.ir_digest = result.seconds + module.seconds, digest
        _check_result(result, kernels)
        return result

    def _generate(
        self, task: Task, module: Path, digest: str, kernels: dict[str, str | None]
    ) -> CompileResult:
        if digest and (earlier := task.result_for_ir(digest)):
            log.debug("%s has the same IR as before, so its code is not generated again", task.name)
            return self._stages.relocated(earlier, kernels, task.request)
        try:
            return self._stages.back_end(module, kernels, task.request)
        except StageFailed as error:
            if error.failure.kind is not FailureKind.TIMED_OUT:
                raise
            return CompileResult(error.failure)  # alone, the same code would take as long

    def _check_module(self, bitcode: bytes) -> None:
        """Bitcode holds its symbols as plain text."""
        if PRIVATE_SUFFIX.encode() in bitcode:
            raise NotIsolated("has device code with a name that another unit uses too")
        for name in self._specialised:
            if f"{len(name)}{name}I".encode() in bitcode:
                raise NotIsolated(f"calls `{name}` on the GPU, which a unit specialises")
        for name in self._bound_to_a_unit:
            if f"{len(name)}{name}".encode() in bitcode:
                raise NotIsolated(f"has device code from `{name}`, which differs between units")


def _check_result(result: CompileResult, kernels: dict[str, str | None]) -> None:
    if {kernel.kernel for kernel in result.kernels} != set(kernels):
        raise NotIsolated("has kernels whose names differ in a batch")
    if any(kernel.dynamic_stack for kernel in result.kernels):
        raise NotIsolated("makes indirect calls, whose figures depend on all of its functions")
    if _NUMBERED_NAME.search(result.assembly):
        raise NotIsolated("uses a string or an unnamed type, which a batch would number otherwise")

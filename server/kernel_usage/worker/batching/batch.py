"""One batch: its units share the front end, and each is then optimised and compiled by itself.

    a.cpp, b.cpp, c.cpp  ->  front end, once  ->  a's kernels -> optimiser -> a.s
                                                  b's kernels -> optimiser -> b.s ...

The front end instantiates the templates, which is the work that units have in common. It makes
each function's IR without regard to its callers. Inlining, the layout of LDS and all else that
does depend on the rest of a module comes later, when each unit has a module of its own again.

The front end does keep some state from one unit to the next. So the module that it made is held
against what each unit makes by itself, and a unit that might have been changed is compiled alone.
Each batch also compiles one unit twice, as a spot check. `tests/batch_traps.py` has each way in
which one unit could change another: a macro, a specialisation, a device variable, a counter.
"""

from __future__ import annotations

import logging
import re
import tempfile
from functools import partial
from pathlib import Path
from typing import Sequence

from kernel_usage.model.compiling import CompileResult
from kernel_usage.model.errors import FailureKind
from kernel_usage.worker.batching.declarations import NotIsolated
from kernel_usage.worker.batching.friends import MARK
from kernel_usage.worker.batching.members import Member, batch_text
from kernel_usage.worker.batching.own_code import PRIVATE_SUFFIX
from kernel_usage.worker.processes import TimeLimit
from kernel_usage.worker.scheduler import Priority, Scheduler
from kernel_usage.worker.toolchains.stages import Contents, Made, StageFailed, Stages

log = logging.getLogger(__name__)

_BACK_END = "back end"
# Clang numbers strings, unnamed types and some lambdas through the whole of a module.
_NUMBERED_NAME = re.compile(r"\$_\d|\.\d+@(?:rel|gotpcrel)")


class Batch:
    """Units that have the same headers, and share one front end. Its files are in `folder`."""

    def __init__(
        self, members: list[Member], stages: Stages, scheduler: Scheduler, folder: Path
    ) -> None:
        self.members, self._stages, self._scheduler = members, stages, scheduler
        self._folder = folder
        self._specialised = {name for member in members for name in member.own_code.specialised}
        self._bound_to_a_unit = {name for member in members for name in member.used_by}
        self._module: Made
        self._contents: Contents
        self._has_unlisted_kernels = False
        self.seconds = sum(member.seconds for member in members)  # of all its steps so far

    async def run_front_end(self, time_limit: TimeLimit) -> Made:
        """Raises StageFailed."""

        def work() -> tuple[Made, Contents]:
            module = self._stages.front_end(batch_text(self.members), self._folder, time_limit)
            return module, self._stages.list_module(module.path)

        first = min((member.task for member in self.members), key=self._scheduler.place_of)
        self._module, self._contents = await self._scheduler.step(first, Priority.SHARED, work)
        self.seconds += self._module.seconds + self._contents.seconds
        return self._module

    def account_for_kernels(self, listings: Sequence[Contents]) -> None:
        """A kernel's body may instantiate another kernel, which no unit's listing then has."""
        made, listed = self._contents.kernels, [one.kernels for one in listings]
        renamed = sum(symbol not in made for kernels in listed for symbol in kernels)
        self._has_unlisted_kernels = len(set(made).difference(*listed)) > renamed
        self.seconds += sum(one.seconds for one in listings)

    async def result_of(
        self, member: Member, listing: Contents, priority: Priority
    ) -> CompileResult:
        """Raises StageFailed, or NotIsolated if the result might not be that of the unit alone."""
        self._check_front_end(listing)
        work = partial(self._compile, member, listing.kernels)
        result = await self._scheduler.compile_step(member.task, priority, work, _BACK_END)
        self.seconds += result.seconds
        result.seconds += (
            member.seconds + listing.seconds + self._module.seconds / len(self.members)
        )
        result.inputs, result.is_batched = member.inputs, True
        for kernel in result.kernels:
            kernel.unit = member.task.name
        return result

    def _check_front_end(self, listing: Contents) -> None:
        """A listing has no more than the unit alone, and that has no more than the batch.

        So where the listing and the batch agree, the unit alone agrees with both.
        """
        if any(MARK in symbol for symbol in self._contents.kept):
            raise NotIsolated("is in a batch that instantiates a compile-time counter or its like")
        if foreign := sorted(self._contents.kept ^ listing.kept):
            raise NotIsolated(f"is in a batch that keeps `{foreign[0]}`, which it may not do alone")
        if listing.pointers:
            raise NotIsolated(f"has an address in `{min(listing.pointers)}`")
        if self._has_unlisted_kernels:
            raise NotIsolated("is in a batch with a kernel that only another kernel instantiates")

    def _compile(self, member: Member, kernels: dict[str, str | None]) -> CompileResult:
        if any(map(_NUMBERED_NAME.search, kernels)):
            raise NotIsolated("has a kernel whose symbol holds the number of an unnamed type")
        if not kernels:
            return CompileResult()
        with tempfile.TemporaryDirectory() as folder:
            module = self._stages.extract(self._module.path, list(kernels), Path(folder))
            self._check_module(module.path.read_bytes())
            digest = self._stages.digest(module.path)
            result = self._generate(member, module.path, digest, kernels)
        if result.failure:
            return result
        result.seconds, result.ir_digest = result.seconds + module.seconds, digest
        _check_result(result, kernels)
        return result

    def _generate(
        self, member: Member, module: Path, digest: str, kernels: dict[str, str | None]
    ) -> CompileResult:
        task = member.task
        if digest and (earlier := task.result_for_ir(digest)):
            log.debug("%s has the same IR as before, so its code is not generated again", task.name)
            return self._stages.relocated(earlier, kernels, task.request, member.inputs)
        try:
            return self._stages.back_end(module, kernels, task.request, member.inputs)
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

"""The device-only build: reports each chosen unit, from the cache or from the compiler."""

from __future__ import annotations

import logging
from typing import Sequence

from kernel_usage.model.compiling import CompileResult, Unit
from kernel_usage.model.kernel import Kernel
from kernel_usage.worker.cached_compiles import CachedCompiles
from kernel_usage.worker.program_link import CompiledObject, link_programs, require_whole_programs
from kernel_usage.worker.task import Task
from kernel_usage.worker.workspace import Workspace

log = logging.getLogger(__name__)


class DeviceBuild:
    """One build of a workspace's chosen units."""

    def __init__(self, workspace: Workspace, log_path: str) -> None:
        if any(map(workspace.links_whole_program, workspace.units)):
            require_whole_programs(workspace)
        self._workspace = workspace
        self._compiles = CachedCompiles(workspace, workspace.units, self)
        self._roots = workspace.project.roots
        self._progress = workspace.start_progress(log_path)
        self._awaiting_link: list[CompiledObject] = []
        self._next_round: list[Unit] = []

    def run(self) -> Sequence[str]:
        """Reports every unit. Returns the linked files whose kernels no unit gives."""
        self._compile(self._compiles, self._workspace.units)
        while self._next_round:
            units, self._next_round = self._next_round, []
            self._compile(CachedCompiles(self._workspace, units, self), units)
        if self._awaiting_link:
            link_programs(self._workspace, self._awaiting_link, self._progress)
        return self._workspace.steps.prebuilt_files if self._workspace.reads_linked_files else []

    def finished(self, task: Task, result: CompileResult, reused: bool) -> None:
        unit, output = task.request.unit, self._roots.local(result.output)
        if result.failure:
            self._progress.failed(unit, output, result.failure)
        elif result.object_code:
            self._awaiting_link.append(CompiledObject(unit, result, reused))
        elif not result.kernels and (reserve := self._workspace.replace_by_reserve(unit)):
            log.debug("%s holds no kernel, so the sample takes %s", unit.name, reserve.name)
            self._next_round.append(reserve)
        else:
            for kernel in result.kernels:
                kernel.source = kernel.source and self._roots.local(kernel.source)
            self._progress.succeeded(unit, output, result.kernels, result.seconds, reused)

    def withdrawn(self, tasks: Sequence[Task]) -> None:
        self._progress.withdraw([task.name for task in tasks])

    def _compile(self, compiles: CachedCompiles, units: Sequence[Unit]) -> None:
        compiles.run([self._workspace.task(unit) for unit in units])


def cached_kernels(workspace: Workspace) -> list[Kernel]:
    """The kernels of the chosen units that the cache has. It compiles nothing."""
    workspace.generate_sources(workspace.units)
    cache, kernels = workspace.cache(), []
    for unit in workspace.units if workspace.settings.use_cache else ():
        result = cache.find(workspace.task(unit)).current
        for kernel in result.kernels if result else ():
            kernel.unit = unit.name
            kernels.append(kernel)
    return kernels

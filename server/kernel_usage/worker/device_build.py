"""The device-only build: takes what it can from the cache, and compiles the rest."""

from __future__ import annotations

import logging
import os
from dataclasses import replace

from kernel_usage.model.compiling import CompileRequest, CompileResult, CompileSettings, Unit
from kernel_usage.model.protocol import Gap
from kernel_usage.worker.program_link import CompiledObject, link_programs, require_whole_programs
from kernel_usage.worker.scheduler import Task
from kernel_usage.worker.workspace import Workspace

log = logging.getLogger(__name__)


class DeviceBuild:
    """One build of a workspace's chosen units."""

    def __init__(self, workspace: Workspace, settings: CompileSettings, log_path: str) -> None:
        if any(workspace.links_whole_program(unit, settings) for unit in workspace.units):
            require_whole_programs(workspace)
        self._workspace, self._settings = workspace, settings
        self._snapshot = workspace.project.generate_sources(workspace.units)
        self._roots = workspace.project.roots
        self._cache = workspace.cache()
        self._progress = workspace.start_progress(log_path)
        self._awaiting_link: list[CompiledObject] = []

    def run(self) -> None:
        """Reports every unit, as reused, compiled or failed."""
        pending = [task for task in map(self._reuse_or_plan, self._workspace.units) if task]
        for task, result in self._workspace.scheduler(self._settings.jobs).compile_all(pending):
            unit = task.request.unit
            if result.failure:
                self._progress.failed(unit, self._roots.local(result.output), result.failure)
            else:
                self._keep(task.request, result)
                self._report(unit, result, reused=False)
        if self._awaiting_link:
            link_programs(self._workspace, self._awaiting_link, self._progress)

    def _reuse_or_plan(self, unit: Unit) -> Task | None:
        """Reports the unit if the cache has it, and otherwise returns its compile."""
        task = self._workspace.task(unit, self._settings)
        if not self._workspace.settings.use_cache:
            log.debug("%s is not reused: the cache is ignored", unit.name)
            return task
        current, latest = self._cache.find(task.request)
        if current:
            self._report(unit, current, reused=True)
            return None
        if latest:
            return replace(task, last_seconds=latest.seconds, last_peak_bytes=latest.peak_bytes)
        return task

    def _keep(self, request: CompileRequest, result: CompileResult) -> None:
        inputs = [os.path.normpath(self._roots.local(path)) for path in result.inputs]
        changed = self._snapshot.first_changed(inputs)
        if changed:
            self._workspace.emit(Gap(f"{changed} changed during the build. Run it again."))
        elif self._workspace.keeps_to_baseline(inputs):
            self._cache.keep(request, result)

    def _report(self, unit: Unit, result: CompileResult, reused: bool) -> None:
        if result.object_code:
            self._awaiting_link.append(CompiledObject(unit, result, reused))
            return
        for kernel in result.kernels:
            kernel.source = kernel.source and self._roots.local(kernel.source)
        output = self._roots.local(result.output)
        self._progress.succeeded(unit, output, result.kernels, result.seconds, reused)

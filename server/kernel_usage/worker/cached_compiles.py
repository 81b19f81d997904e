"""Takes what it can from the cache, has the scheduler compile the rest, and keeps that."""

from __future__ import annotations

import logging
import os
from dataclasses import replace
from functools import partial
from typing import Protocol, Sequence

from kernel_usage.model.compiling import CompileResult, Unit
from kernel_usage.model.protocol import Gap
from kernel_usage.worker.likely_changes import likelihood_of_change
from kernel_usage.worker.task import Task
from kernel_usage.worker.workspace import Workspace

log = logging.getLogger(__name__)


class Listener(Protocol):
    """Takes each result. The task has the same request as the one that was asked for."""

    def finished(self, task: Task, result: CompileResult, reused: bool) -> None:
        """A reused result has no `assembly`, but its kernels point to the stored one."""

    def withdrawn(self, tasks: Sequence[Task]) -> None:
        """See `scheduler.Receiver`."""


class CachedCompiles:
    """Writes the generated sources of these units, and then sees all files as they are."""

    def __init__(self, workspace: Workspace, units: Sequence[Unit], listener: Listener) -> None:
        self._workspace, self._listener = workspace, listener
        self._snapshot = workspace.generate_sources(units)
        workspace.check_baseline(units)
        self._roots = workspace.project.roots
        self._cache = workspace.cache()

    def run(self, tasks: Sequence[Task]) -> None:
        """The listener hears of all cached tasks before the first compile starts."""
        pending = [task for task in map(self._reuse_or_plan, tasks) if task]
        self._workspace.scheduler(self).compile_all(pending, self._workspace.order.spec.jobs)

    def finished(self, task: Task, result: CompileResult) -> None:
        """A result is not kept if one of its inputs was written while it was compiled."""
        inputs = [os.path.normpath(self._roots.local(path)) for path in result.inputs]
        if changed := self._snapshot.first_changed(inputs):
            self._workspace.emit(Gap(f"{changed} changed during the build. Run it again."))
        elif not result.failure and self._workspace.keeps_to_baseline(inputs):
            self._cache.keep(task.request, result)
        self._listener.finished(task, result, reused=False)

    def withdrawn(self, tasks: Sequence[Task]) -> None:
        """They leave the cache at once, in case the run is stopped before they are done again."""
        for task in tasks:
            self._cache.forget(task.request)
        self._listener.withdrawn(tasks)

    def _reuse_or_plan(self, task: Task) -> Task | None:
        """Reports the task if the cache has it, and otherwise returns it with what is known."""
        if not self._workspace.settings.use_cache:
            log.debug("%s is not reused: the cache is ignored", task.name)
            return task
        current, latest, changed_files = self._cache.find(task)
        if current:
            self._listener.finished(task, current, reused=True)
            return None
        if latest is None:
            return task
        source = self._roots.local(task.request.unit.source)
        urgency = likelihood_of_change(source, latest.kernels, changed_files)
        return replace(
            task,
            earlier=replace(latest, kernels=[], output=""),
            urgency=urgency,
            result_for_ir=partial(self._cache.result_for_ir, task.request),
        )

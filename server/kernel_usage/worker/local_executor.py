"""Runs compiles on the worker's own machine: in batches where that pays, and else one by one."""

from __future__ import annotations

import asyncio
from dataclasses import replace
from functools import partial
from typing import Sequence

from kernel_usage.model.compiling import CompileResult, Roots
from kernel_usage.worker.batching.group import Group
from kernel_usage.worker.batching.grouping import find_groups
from kernel_usage.worker.capacity import ASSUMED_UNIT_BYTES, default_jobs, free_memory
from kernel_usage.worker.scheduler import Priority, Scheduler
from kernel_usage.worker.shared_headers import SharedHeaders
from kernel_usage.worker.task import Task
from kernel_usage.worker.toolchains.stages import Stages
from kernel_usage.worker.toolchains.toolchain import Toolchain


class LocalExecutor:
    """An `Executor`. With `shares_work` off, each compile does all its own work."""

    def __init__(
        self,
        toolchain: Toolchain,
        roots: Roots,
        shares_work: bool = True,
        memory: int | None = None,
    ) -> None:
        """`memory` is what it may use in all, in bytes; by default what the machine has free."""
        self._toolchain, self._roots, self._shares_work = toolchain, roots, shares_work
        self._memory = memory

    def capacity(self, bytes_each: int) -> int:
        """As many compiles as this machine's cores and free memory allow."""
        return default_jobs(bytes_each)

    async def compile_all(self, tasks: Sequence[Task], scheduler: Scheduler) -> None:
        """If every unit can have a core to itself, a batch would only make them wait."""
        toolchain, roots = self._toolchain, self._roots
        sharing = [task for task in tasks if self._shares_work and not task.must_be_plain]
        # What shares work between units reads the real files.
        sharing = [task for task in sharing if not task.shortcut and not task.request.overlay]

        def compile_quickly(task: Task) -> CompileResult:
            if task.shortcut is None:
                return headers.compile(task.request)
            name, quick = task.shortcut.name, task.shortcut.compile(task.request)
            if isinstance(quick, str):
                plain = headers.compile(task.request)
                return replace(plain, shortcut=f"Not taken: {name}, because {quick}.")
            return replace(quick, shortcut=f"Taken: {name}.")

        headers = SharedHeaders(toolchain, roots, [task.request for task in sharing])
        groups = find_groups(sharing, toolchain, roots) if len(tasks) > scheduler.jobs else []
        grouped = {task for _, members in groups for task in members}

        async def compile_alone(task: Task) -> None:
            work = partial(compile_quickly, task)
            scheduler.finish(task, await scheduler.compile_step(task, Priority.ORDINARY, work))

        def group(stages: Stages, members: list[Task]) -> Group:
            plainly = partial(toolchain.compile, roots=roots)
            memory = self._memory or free_memory() or ASSUMED_UNIT_BYTES * scheduler.jobs
            return Group(
                stages, members, scheduler, plainly, headers.compile, memory / scheduler.jobs
            )

        await asyncio.gather(
            *(group(*found).run() for found in groups),
            *(compile_alone(task) for task in tasks if task not in grouped),
        )

"""Runs compiles on the nodes of a cluster.

Each node gets the project's C++ files by content, once. Before its first unit, it must show the
same compiler and the same system headers. Each result is checked again, for what the compiler made
of the command and for every file that it read. A unit that includes a file of another kind is
compiled here, at the end.
"""

from __future__ import annotations

import asyncio
import logging
from pathlib import Path
from typing import Sequence

from kernel_usage.files import digest_of_file
from kernel_usage.model import wire
from kernel_usage.model.cluster import (
    CheckNode,
    CompileParcel,
    LeaveOut,
    ParcelBack,
    ParcelResults,
    RoundStarted,
    SlotsWanted,
)
from kernel_usage.model.compiling import CompileResult, Roots, Unit
from kernel_usage.model.errors import Failure, FailureKind
from kernel_usage.model.protocol import Activity, Emit, Note
from kernel_usage.worker.batching.grouping import similar_tasks
from kernel_usage.worker.capacity import ASSUMED_UNIT_BYTES
from kernel_usage.worker.input_digests import InputDigests
from kernel_usage.worker.local_executor import LocalExecutor
from kernel_usage.worker.remote.link import ClusterLink
from kernel_usage.worker.remote.parcels import MOST_LOSSES, Parcels
from kernel_usage.worker.remote.replies import BadReply, parcel_results
from kernel_usage.worker.remote.shipping import is_of_the_project, parcel_of, shared_files
from kernel_usage.worker.scheduler import Priority, Scheduler
from kernel_usage.worker.task import Task
from kernel_usage.worker.toolchains.toolchain import Toolchain

log = logging.getLogger(__name__)

_WATCH_SECONDS = 0.2
_KILLS_ITS_NODE = Failure(
    FailureKind.WORKER_LOST,
    f"{MOST_LOSSES} of the cluster's workers were lost while they compiled it, so it was given up. "
    "It may need more memory than they have. Try it without `cluster`.",
)


class RemoteExecutor:
    """An `Executor`. What no node can compile as we would is compiled here, at the end."""

    def __init__(
        self,
        link: ClusterLink,
        toolchain: Toolchain,
        roots: Roots,
        store: Path,
        all_units: Sequence[Unit],
        emit: Emit,
    ) -> None:
        self._link, self._toolchain, self._roots, self._emit = link, toolchain, roots, emit
        self._store, self._all_units = store, all_units
        self._inputs = InputDigests(roots)
        self._bytes_for_a_slot = ASSUMED_UNIT_BYTES
        self._for_this_machine: list[Task] = []
        self._has_started = False

    def capacity(self, bytes_each: int) -> int:
        """It changes as nodes come and go, and `compile_all` keeps the scheduler up to date."""
        self._bytes_for_a_slot = max(bytes_each, ASSUMED_UNIT_BYTES)
        return max(1, self._link.slots)

    async def compile_all(self, tasks: Sequence[Task], scheduler: Scheduler) -> None:
        """Keeps as many parcels on their way as the cluster has slots."""
        if not self._has_started:  # it is called again for units that ran out of memory
            self._start_round(tasks)
        groups = similar_tasks(tasks, self._toolchain, self._roots)
        grouped = {task for group in groups for task in group}
        parcels = Parcels(groups, [task for task in tasks if task not in grouped])
        on_their_way: set[asyncio.Future[None]] = set()
        told_slots = told_wish = None
        while parcels or on_their_way:
            self._link.raise_if_lost()
            slots = min(self._link.slots, scheduler.most_jobs or self._link.slots)
            if slots != told_slots:
                told_slots = slots
                scheduler.set_jobs(max(1, slots))
                self._emit(Activity("compiling" if slots else "waiting for the cluster's workers"))
            wish = min(len(parcels) + len(on_their_way), scheduler.most_jobs or len(tasks))
            if wish != told_wish:
                told_wish = wish
                self._emit(SlotsWanted(wish))
            while parcels and len(on_their_way) < slots:
                sending = self._compile(parcels.take(slots), parcels, scheduler)
                on_their_way.add(asyncio.ensure_future(sending))
            on_their_way = await _when_one_ends(on_their_way)
        self._emit(SlotsWanted(0))
        await self._compile_the_rest_here(scheduler)

    def _start_round(self, tasks: Sequence[Task]) -> None:
        self._emit(Activity("packing the sources for the cluster"))
        toolchain, roots, request = self._toolchain, self._roots, tasks[0].request
        read = toolchain.files_read(request, roots) or []
        headers = [path for path in read if not is_of_the_project(path)]
        files = {
            path: digest_of_file(path) for path in [*toolchain.programs(request, roots), *headers]
        }
        check = CheckNode(parcel_of([request], toolchain, roots), toolchain.compiler.version, files)
        manifest, contents = shared_files(roots, self._all_units, self._store)
        self._has_started = True
        self._link.slots = 0  # until a node has this round's files
        self._emit(RoundStarted(manifest, contents, wire.encode(check), self._bytes_for_a_slot))

    async def _compile(self, tasks: list[Task], parcels: Parcels, scheduler: Scheduler) -> None:
        def send() -> ParcelBack:
            parcel = parcel_of([task.request for task in tasks], self._toolchain, self._roots)
            first = tasks[0]
            sharing = first.must_be_plain, first.may_be_batched
            request = CompileParcel(parcel, *sharing, first.needs_assembly, self._bytes_for_a_slot)
            return self._link.send(request, needs_whole_node=parcels.is_suspect(first))

        back = await scheduler.step(tasks[0], Priority.ORDINARY, send)
        if back.reply is None:
            log.debug("%s was lost with %d units, such as %s", back.node, len(tasks), tasks[0].name)
            for task in parcels.lost(tasks):
                scheduler.finish(task, CompileResult(_KILLS_ITS_NODE))
            return
        try:
            found = parcel_results(back.reply, len(tasks))
            differences = self._different_inputs(tasks, found)
        except BadReply as reason:
            self._emit(LeaveOut(back.node, str(reason)))
            parcels.put_back(tasks)
            return
        for note in found.notes:
            self._emit(Note(note))
        for task, result, index, difference in zip(
            tasks, found.results, found.header_list_of, differences
        ):
            if difference or _lacked_a_file(result):
                log.debug(
                    "%s is compiled here, since a node lacked %s", task.name, difference or "a file"
                )
                self._for_this_machine.append(task)
            else:
                result.inputs = [task.request.unit.source, *found.header_lists[index]]
                result.assembly = self._roots.local(result.assembly)
                scheduler.finish(task, result)

    def _different_inputs(self, tasks: list[Task], found: ParcelResults) -> list[str | None]:
        """For each unit, a file of the project that was not there as it is here.

        If a system header differs, nothing that the node compiles can be used.
        """
        theirs = found.digests or {}

        def first_different(paths: Sequence[str], task: Task) -> str | None:
            folders = self._toolchain.examine(task.request, self._roots).include_folders
            others = [
                path for path in paths if theirs.get(path) != self._inputs.digest(path, folders)
            ]
            if (
                others
                and not any(map(is_of_the_project, others))
                and task.request.unit.source not in others
            ):
                raise BadReply(f"it has another {others[0]}, or finds other includes from there")
            return next(iter(others), None)

        of_list: dict[int, str | None] = {}
        differences = []
        for task, index in zip(tasks, found.header_list_of):
            if index not in of_list:
                of_list[index] = first_different(found.header_lists[index], task)
            differences.append(of_list[index] or first_different([task.request.unit.source], task))
        return differences

    async def _compile_the_rest_here(self, scheduler: Scheduler) -> None:
        tasks, self._for_this_machine = self._for_this_machine, []
        if tasks:
            self._emit(
                Note(
                    f"Units that need a file which was not sent were compiled here: {len(tasks):,}."
                )
            )
            executor = LocalExecutor(self._toolchain, self._roots)
            capacity = executor.capacity(self._bytes_for_a_slot)
            scheduler.set_jobs(min(capacity, scheduler.most_jobs or capacity))
            await executor.compile_all(tasks, scheduler)


def _lacked_a_file(result: CompileResult) -> bool:
    return result.failure is not None and result.failure.kind is FailureKind.MISSING_FILE


async def _when_one_ends(running: set[asyncio.Future[None]]) -> set[asyncio.Future[None]]:
    """Returns those that are still running. It does not wait long, since slots may have come."""
    if not running:
        await asyncio.sleep(_WATCH_SECONDS)
        return running
    ended, left = await asyncio.wait(
        running, timeout=_WATCH_SECONDS, return_when=asyncio.FIRST_COMPLETED
    )
    for one in ended:
        one.result()
    return left

"""Decides when each compile runs, and watches it. Every compile goes through here."""

from __future__ import annotations

import asyncio
import contextlib
from dataclasses import replace
from enum import IntEnum
from typing import Callable, Protocol, Sequence

from kernel_usage.model.compiling import CompileResult
from kernel_usage.model.errors import Failure, FailureKind
from kernel_usage.model.protocol import CompilingStarted, Emit, JobsChanged, Note
from kernel_usage.worker.capacity import ASSUMED_UNIT_BYTES
from kernel_usage.worker.overdue import WHOLE_COMPILE, OverdueWatch
from kernel_usage.worker.slots import Slots, Value
from kernel_usage.worker.task import Task

_WATCH_SECONDS = 1


class Priority(IntEnum):
    """Among steps of one priority, that of the task which comes first goes first."""

    CHECK = 0  # a whole batch is held back until it has ended
    SHARED = 1  # other steps follow from it, so the cores would else run out of work
    ORDINARY = 2


class Executor(Protocol):
    """Turns compiles into steps that run somewhere. It knows nothing of their order."""

    def capacity(self, bytes_each: int) -> int:
        """How many compiles of this size it can run at once."""

    async def compile_all(self, tasks: Sequence[Task], scheduler: Scheduler) -> None:
        """Gives its steps to the scheduler, and calls `scheduler.finish` for each task."""


class Receiver(Protocol):
    """Takes the results, always in the thread that called `Scheduler.compile_all`."""

    def finished(self, task: Task, result: CompileResult) -> None:
        """Once for each task, and once more if it was withdrawn."""

    def withdrawn(self, tasks: Sequence[Task]) -> None:
        """Their results can no longer be trusted, and they will be compiled again."""


class Scheduler:
    """Runs as many steps at once as `jobs` or the memory allows.

    The units that an edit has most likely changed start first. Among equals the slowest do, so
    that the last to end are short.
    """

    def __init__(self, executor: Executor, receiver: Receiver, emit: Emit) -> None:
        self._executor, self._receiver, self.emit = executor, receiver, emit
        self._watch = OverdueWatch(emit)
        self._slots = Slots(1)
        self.most_jobs: int | None = None  # if the user has set that
        self._places: dict[Task, int] = {}
        self._starved: list[Task] | None = []  # None while they have their second try

    @property
    def jobs(self) -> int:
        """How many steps run at once."""
        return self._slots.count

    def compile_all(self, tasks: Sequence[Task], jobs: int | None) -> None:
        """A compile that is killed for lack of memory is tried again when all others have ended."""
        capacity = self._executor.capacity(max(map(_bytes, tasks), default=1))
        self.most_jobs, self._slots.count = jobs, jobs or capacity
        self.emit(CompilingStarted(self.jobs))
        self._places = {task: place for place, task in enumerate(sorted(tasks, key=_order))}
        with contextlib.closing(self._slots):
            if tasks:
                asyncio.run(self._compile_watched(list(self._places)))

    def set_jobs(self, jobs: int) -> None:
        """For an executor whose capacity changes while it works."""
        self._slots.count = jobs
        self._slots.fill_soon()
        self.emit(JobsChanged(jobs))

    def place_of(self, task: Task) -> int:
        """Where the task comes in the order."""
        return self._places[task]

    async def step(self, task: Task, priority: Priority, work: Callable[[], Value]) -> Value:
        """Does some work on behalf of the task, when its turn has come."""
        return await self._slots.run((priority, self._places[task]), work)

    async def compile_step(
        self,
        task: Task,
        priority: Priority,
        work: Callable[[], CompileResult],
        stage: str = WHOLE_COMPILE,
    ) -> CompileResult:
        """A step that gives the task's kernels. The user is told if it takes too long."""

        def watched() -> CompileResult:
            if task.is_known_to_hang and self._watch.known_hang_ends is False:
                return _not_tried()
            with self._watch.watching(task, stage):
                result = work()
            self._learn_from(task, result, stage)
            return result

        return await self.step(task, priority, watched)

    def finish(self, task: Task, result: CompileResult) -> None:
        """Hands the task's result on."""
        failure = result.failure
        if failure and failure.kind is FailureKind.OUT_OF_MEMORY and self._starved is not None:
            self._starved.append(task)
            return
        if failure and failure.kind is FailureKind.TIMED_OUT:
            message = f"{failure.message} {task.hang_advice}".strip()
            result = replace(result, failure=replace(failure, message=message))
        self._receiver.finished(task, result)

    def withdraw(self, tasks: Sequence[Task]) -> None:
        """Takes back finished tasks, which the executor will then finish again."""
        self._receiver.withdrawn(tasks)

    async def _compile_watched(self, tasks: list[Task]) -> None:
        work = asyncio.ensure_future(self._compile(tasks))
        while not work.done():
            await asyncio.wait([work], timeout=_WATCH_SECONDS)
            self._watch.look()
        work.result()

    async def _compile(self, tasks: list[Task]) -> None:
        await self._executor.compile_all(tasks, self)
        starved, self._starved = self._starved, None
        if starved:
            count = len(starved)
            self.emit(Note(f"Units killed for lack of memory were tried again alone: {count}."))
            for task in starved:
                await self._executor.compile_all([task], self)

    def _learn_from(self, task: Task, result: CompileResult, stage: str) -> None:
        has_timed_out = result.failure and result.failure.kind is FailureKind.TIMED_OUT
        if task.is_known_to_hang and has_timed_out and self._watch.known_hang_ends is None:
            self._watch.known_hang_ends = False
        if result.kernels:  # a unit without any is quick, and no measure for the others
            if task.is_known_to_hang:
                self._watch.known_hang_ends = True
            if not task.shortcut:  # one of those also waits for what they share
                self._watch.add_peer(stage, result.seconds)


def _order(task: Task) -> tuple[float, float]:
    seconds = task.earlier.seconds if task.earlier else None
    return -task.urgency, -(seconds or float("inf"))


def _bytes(task: Task) -> int:
    is_measured = task.earlier and not task.earlier.is_batched
    return (task.earlier.peak_bytes if task.earlier and is_measured else 0) or ASSUMED_UNIT_BYTES


def _not_tried() -> CompileResult:
    message = "it was not tried, because a unit like it ran out of time."
    return CompileResult(Failure(FailureKind.TIMED_OUT, message))

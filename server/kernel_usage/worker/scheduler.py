"""Decides when each compile runs, and watches it. Every compile goes through here."""

from __future__ import annotations

import time
from collections import deque
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, replace
from statistics import median
from typing import Iterator, Protocol, Sequence

from kernel_usage.model.compiling import CompileRequest, CompileResult
from kernel_usage.model.failures import Failure, FailureKind
from kernel_usage.model.protocol import CompilingStarted, Emit, Note, SlowUnit
from kernel_usage.worker.capacity import ASSUMED_UNIT_BYTES

_TIMES_SLOWER = 5  # than its peers, before a unit is called overdue
_NEVER_OVERDUE_SECONDS = 10
_OVERDUE_WITHOUT_PEERS_SECONDS = 600
_PEERS_CONSIDERED = 100
_WATCH_SECONDS = 1


class Executor(Protocol):
    """Runs compiles somewhere. It knows nothing of their order."""

    def capacity(self, bytes_each: int) -> int:
        """How many compiles of this size it can run at once."""

    def prepare(self, requests: Sequence[CompileRequest]) -> None:
        """Announces the compiles to come, so that it can share work between them."""

    def submit(self, request: CompileRequest) -> Future[CompileResult]:
        """Starts a compile at once."""


@dataclass(frozen=True, eq=False)
class Task:
    """A compile, with what is known of it beforehand."""

    request: CompileRequest
    last_seconds: float | None = None
    last_peak_bytes: int | None = None
    hang_advice: str = ""  # what to try if it does not end
    is_known_to_hang: bool = False


class Scheduler:
    """Starts the slowest compiles first, and as many at once as `jobs` or the memory allows."""

    def __init__(self, executor: Executor, jobs: int | None, emit: Emit) -> None:
        self._executor, self._jobs, self._emit = executor, jobs, emit
        self._peer_seconds: deque[float] = deque(maxlen=_PEERS_CONSIDERED)
        self._known_hang_ends: bool | None = None  # until the first such compile has shown it
        self._told_overdue: Task | None = None

    def compile_all(self, tasks: Sequence[Task]) -> Iterator[tuple[Task, CompileResult]]:
        """Yields each task as it ends. One that is killed for memory is tried again alone."""
        largest = max((task.last_peak_bytes or ASSUMED_UNIT_BYTES for task in tasks), default=1)
        jobs = self._jobs or self._executor.capacity(largest)
        self._emit(CompilingStarted(jobs))
        self._executor.prepare([task.request for task in tasks])
        slowest_first = sorted(tasks, key=lambda task: -(task.last_seconds or float("inf")))
        starved = []
        for task, result in self._run(slowest_first, jobs):
            if result.failure and result.failure.kind is FailureKind.OUT_OF_MEMORY:
                starved.append(task)
            else:
                yield task, result
        if starved:
            count = len(starved)
            self._emit(Note(f"Units killed for lack of memory were tried again alone: {count}."))
            yield from self._run(starved, jobs=1)

    def _run(self, tasks: Sequence[Task], jobs: int) -> Iterator[tuple[Task, CompileResult]]:
        waiting = deque(tasks)
        running: dict[Future[CompileResult], tuple[Task, float]] = {}
        while waiting or running:
            while waiting and len(running) < jobs:
                task = waiting.popleft()
                if task.is_known_to_hang and self._known_hang_ends is False:
                    yield task, _not_tried(task)
                else:
                    running[self._executor.submit(task.request)] = task, time.monotonic()
            self._tell_overdue(list(running.values()))
            for future in wait(running, _WATCH_SECONDS, FIRST_COMPLETED).done:
                task, _ = running.pop(future)
                yield task, self._finish(task, future.result())
        self._tell_overdue([])

    def _finish(self, task: Task, result: CompileResult) -> CompileResult:
        failure = result.failure
        if failure and failure.kind is FailureKind.TIMED_OUT:
            if task.is_known_to_hang and self._known_hang_ends is None:
                self._known_hang_ends = False
            message = f"{failure.message} {task.hang_advice}".strip()
            return replace(result, failure=replace(failure, message=message))
        if result.kernels:  # a unit without any is quick, and no measure for the others
            if task.is_known_to_hang:
                self._known_hang_ends = True
            self._peer_seconds.append(result.seconds)
        return result

    def _tell_overdue(self, running: list[tuple[Task, float]]) -> None:
        now = time.monotonic()
        reasons = ((task, self._why_overdue(task, now - began)) for task, began in running)
        task, reason = next((pair for pair in reasons if pair[1]), (None, None))
        if task is not self._told_overdue:
            self._told_overdue = task
            self._emit(SlowUnit(_overdue_text(task, reason) if task else None))

    def _why_overdue(self, task: Task, seconds: float) -> str | None:
        if task.is_known_to_hang and not self._known_hang_ends:
            return "is not likely to finish"
        if seconds < _NEVER_OVERDUE_SECONDS:
            return None
        if task.last_seconds:
            usual, comparison = task.last_seconds, "it took {} s last time"
        elif self._peer_seconds:
            usual, comparison = median(self._peer_seconds), "the other units take about {} s"
        elif seconds > _OVERDUE_WITHOUT_PEERS_SECONDS:
            return f"has been compiling for over {seconds:,.0f} s"
        else:
            return None
        if seconds < _TIMES_SLOWER * usual:
            return None
        comparison = comparison.format(f"{usual:,.1f}")
        return f"has been compiling for over {seconds:,.0f} s, and {comparison}"


def _overdue_text(task: Task, reason: str | None) -> str:
    limit = task.request.time_limit
    stop = f" It will be stopped after {limit:,.0f} s (`unit_timeout`)." if limit else ""
    return f"{task.request.unit.short_name} {reason}.{stop} {task.hang_advice}".strip()


def _not_tried(task: Task) -> CompileResult:
    message = f"it was not tried, because a unit like it ran out of time. {task.hang_advice}"
    return CompileResult(Failure(FailureKind.TIMED_OUT, message))

"""Watches the running compiles: tells what the longest is doing, and names one that is overdue."""

from __future__ import annotations

import contextlib
import time
from collections import defaultdict, deque
from statistics import median
from typing import Iterator

from kernel_usage.model.protocol import Emit, SlowUnit, Vitals
from kernel_usage.worker.task import Task
from kernel_usage.worker.vital_signs import vital_signs

WHOLE_COMPILE = "whole compile"

_TIMES_SLOWER = 5  # than its peers, before a unit is called overdue
_NEVER_OVERDUE_SECONDS = 10
_OVERDUE_WITHOUT_PEERS_SECONDS = 600
_OVERDUE_WITH_A_CAUSE_SECONDS = 90
_PEERS_CONSIDERED = 100
_SECONDS_BETWEEN_VITALS = 3


class OverdueWatch:
    """A unit's peers are the others at the same stage, since a batch's stages are short."""

    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        self._running: dict[tuple[Task, str], float] = {}
        self._peers: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=_PEERS_CONSIDERED))
        self._told: Task | None = None
        self._vitals_at = time.monotonic()
        self.known_hang_ends: bool | None = None  # until the first such compile has shown it

    @contextlib.contextmanager
    def watching(self, task: Task, stage: str) -> Iterator[None]:
        """May be entered in any thread."""
        self._running[task, stage] = time.monotonic()
        try:
            yield
        finally:
            del self._running[task, stage]

    def add_peer(self, stage: str, seconds: float) -> None:
        """Takes the time in which a unit got through that stage."""
        self._peers[stage].append(seconds)

    def look(self) -> None:
        """Tells the caller if the overdue unit is now another one, or none."""
        now = time.monotonic()
        running = self._running.copy().items()
        reasons = ((task, self._reason(task, stage, now - at)) for (task, stage), at in running)
        task, reason = next((pair for pair in reasons if pair[1]), (None, None))
        self._tell_vitals(now)
        if task is not self._told:
            self._told = task
            self._emit(SlowUnit(_overdue_text(task, reason) if task else None))

    def _tell_vitals(self, now: float) -> None:
        if now < self._vitals_at + _SECONDS_BETWEEN_VITALS:
            return
        running = self._running.copy()
        oldest = min(running, key=running.__getitem__, default=None)
        signs = (
            vital_signs() if oldest and now - running[oldest] >= _SECONDS_BETWEEN_VITALS else None
        )
        self._vitals_at = now
        self._emit(
            Vitals(f"{oldest[0].request.unit.short_name}: {signs}" if oldest and signs else None)
        )

    def _reason(self, task: Task, stage: str, seconds: float) -> str | None:
        if task.is_known_to_hang and not self.known_hang_ends:
            return "is not likely to finish"
        if seconds < _NEVER_OVERDUE_SECONDS:
            return None
        if task.hang_advice and not task.earlier and seconds > _OVERDUE_WITH_A_CAUSE_SECONDS:
            return f"has been compiling for over {seconds:,.0f} s"
        if task.earlier and task.earlier.seconds and not task.earlier.is_batched:
            usual, comparison = task.earlier.seconds, "it took {} s last time"
        elif self._peers[stage]:
            usual, comparison = median(self._peers[stage]), "the other units take about {} s"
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

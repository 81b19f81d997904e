"""Decides which compiles travel together, and what becomes of those on a node that was lost.

Up to 32 neighbouring units make a parcel, and parcels get smaller as the work runs out. A unit that
has been on two lost nodes gets a node to itself, and after two more it has failed.
"""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from typing import Sequence

from kernel_usage.worker.batching.grouping import with_neighbours_alike
from kernel_usage.worker.task import Task

_MOST_IN_A_PARCEL = 32
_LOSSES_BEFORE_SUSPICION = 2  # once may be pre-emption
MOST_LOSSES = 4


class Parcels:
    """Parcels shrink as the work runs out, so that all slots stay busy until the end."""

    def __init__(self, groups: Sequence[Sequence[Task]], singles: Sequence[Task]) -> None:
        """Each group is of units that might share a batch.

        What an edit has most likely changed goes first. Among equals the singles do, being slow.
        """
        neighbours = [part for group in groups for part in _by_urgency(group)]
        parts = [*(deque([task]) for task in singles), *neighbours]
        self._waiting = deque(sorted(parts, key=lambda part: -part[0].urgency))
        self._count = sum(map(len, self._waiting))
        self._losses: Counter[Task] = Counter()

    def __len__(self) -> int:
        return self._count

    def take(self, slots: int) -> list[Task]:
        """The next parcel, for a cluster that takes so many at once."""
        group = self._waiting[0]
        size = max(1, min(self._count // (2 * slots), _MOST_IN_A_PARCEL, len(group)))
        taken = [group.popleft() for _ in range(size)]
        if not group:
            self._waiting.popleft()
        self._count -= size
        return taken

    def put_back(self, tasks: Sequence[Task]) -> None:
        """They go out again before all others."""
        self._waiting.appendleft(deque(tasks))
        self._count += len(tasks)

    def lost(self, tasks: Sequence[Task]) -> list[Task]:
        """Puts back a lost node's parcel. Returns those of its units that are given up."""
        self._losses.update(tasks)
        if innocent := [task for task in tasks if not self.is_suspect(task)]:
            self.put_back(innocent)
        for task in tasks:
            if self.is_suspect(task) and self._losses[task] < MOST_LOSSES:
                self.put_back([task])
        return [task for task in tasks if self._losses[task] >= MOST_LOSSES]

    def is_suspect(self, task: Task) -> bool:
        """A suspect gets a node to itself, so that no other unit takes the blame for it."""
        return self._losses[task] >= _LOSSES_BEFORE_SUSPICION


def _by_urgency(group: Sequence[Task]) -> list[deque[Task]]:
    parts: dict[int, deque[Task]] = defaultdict(deque)
    for task in with_neighbours_alike(group):
        parts[task.urgency].append(task)
    return list(parts.values())

"""Which units go into one batch, by how alike they are and how much memory there is.

Units whose own code has the same numbers have the same tile shapes, and in CK Tile those decide
most of what is instantiated. The constants are rounded from FMHA and layernorm units.
"""

from __future__ import annotations

import math
import os
from itertools import groupby
from typing import Sequence

from kernel_usage.worker.batching.members import Member

FEWEST_IN_A_BATCH = 4
_MOST_AT_FIRST = 32
_MOST = 64

# What a unit saves, as a part of its time alone, and what a batch must save to pay for its witness.
_SAVED_BY_A_NEW_SHAPE, _SAVED_BY_A_REPEAT, _SAVING_WANTED = 0.15, 0.6, 1.9
# A batch's weight is what its front end costs, counted in new shapes.
_WEIGHT_OF_A_REPEAT = 0.12
_ASSUMED_BYTES_FOR_A_SHAPE = 350 << 20
# With this many, the front end is most of the work, and would leave the other core of two idle.
_SHAPES_FOR_TWO_CORES = 4
# HIP's own header is twenty times as long. The tests lower this, to batch their small units.
_SHORTEST_HEADERS, _SHORTEST_HEADERS_VARIABLE = 100_000, "KERNEL_USAGE_SHORTEST_BATCHED_HEADERS"


class Sizer:
    """Batches are as large as the memory allows, but enough of them to keep all cores busy."""

    def __init__(self, units: int, jobs: int, bytes_for_each_job: float) -> None:
        # The front end is less than half of the work, and each batch has a witness beside it.
        self.side_by_side = max(1, min(jobs // 2, units // FEWEST_IN_A_BATCH))
        self._even_share = math.ceil(units / self.side_by_side)
        self._has_spare_core = jobs > 1
        self._bytes_for_each_job = bytes_for_each_job
        self._bytes_for_a_shape: float = _ASSUMED_BYTES_FOR_A_SHAPE
        self._most = _MOST_AT_FIRST

    def next_count(self, waiting: int) -> int:
        """How many units to take up next: an even part, so that no small remainder is left."""
        parts = math.ceil(waiting / min(self._most, self._even_share))
        return min(waiting, max(FEWEST_IN_A_BATCH, math.ceil(waiting / parts)))

    def divide(self, members: list[Member]) -> list[list[Member]]:
        """Makes batches of units with the same headers. Not all of them need be worth running."""
        shapes = [list(same) for _, same in groupby(sorted(members, key=_shape), key=_shape)]
        if self._has_spare_core and len(shapes) >= _SHAPES_FOR_TWO_CORES:
            halves = [_joined(shapes[: len(shapes) // 2]), _joined(shapes[len(shapes) // 2 :])]
            return [batch for half in halves for batch in self._fitting(half)]
        return self._fitting(_joined(shapes))

    def measured(self, members: Sequence[Member], peak_bytes: int) -> None:
        """Takes the memory that a front end has needed."""
        self._bytes_for_a_shape, self._most = peak_bytes / _weight(members), _MOST

    def ran_out_of_memory(self, members: Sequence[Member]) -> None:
        """From now on no batch is more than half as heavy as that one."""
        assumed = 2 * self._bytes_for_each_job / _weight(members)
        self._bytes_for_a_shape = max(self._bytes_for_a_shape, assumed)

    def _fitting(self, members: list[Member]) -> list[list[Member]]:
        fits = _weight(members) * self._bytes_for_a_shape <= self._bytes_for_each_job
        if fits or len(members) < FEWEST_IN_A_BATCH:
            return [members]
        half = len(members) // 2
        return self._fitting(members[:half]) + self._fitting(members[half:])


def has_tiny_headers(member: Member) -> bool:
    """Such a unit compiles in less time than the steps of a batch take to start."""
    shortest = int(os.environ.get(_SHORTEST_HEADERS_VARIABLE, _SHORTEST_HEADERS))
    return len(member.headers.text) < shortest


def is_worth_a_batch(members: Sequence[Member]) -> bool:
    """Whether these would take less time together, with a witness, than one by one."""
    shapes = len(set(map(_shape, members)))
    saved = shapes * _SAVED_BY_A_NEW_SHAPE + (len(members) - shapes) * _SAVED_BY_A_REPEAT
    return saved >= _SAVING_WANTED


def _shape(member: Member) -> tuple[str, ...]:
    return member.own_code.numbers


def _weight(members: Sequence[Member]) -> float:
    shapes = len(set(map(_shape, members)))
    return shapes + (len(members) - shapes) * _WEIGHT_OF_A_REPEAT


def _joined(lists: list[list[Member]]) -> list[Member]:
    return [member for members in lists for member in members]

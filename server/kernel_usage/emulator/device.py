"""A GPU as a program sees it: memory, and launches that change it."""

import contextlib
import math
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kernel_usage.emulator.dispatch import PACKET, Dispatch
from kernel_usage.emulator.faults import Fault, Trapped, Unsupported
from kernel_usage.emulator.formats import U8, Array
from kernel_usage.emulator.launching import Tally, run_launch
from kernel_usage.emulator.listing import Listing
from kernel_usage.emulator.memory import IN_THIS_LAUNCH, NEVER, Allocation, DeviceMemory
from kernel_usage.emulator.observers.unwritten import Probe, Suspect

GPUS = ("gfx90a", "gfx942", "gfx950")
_LAUNCHES_REMEMBERED = 16
_LONGEST_RERUN = 3  # times the first run


class _Runaway(Exception):
    """Garbage has sent a launch into a loop."""


class _Change(NamedTuple):
    """What a launch has done to one allocation."""

    allocation: Allocation
    is_stored: Array  # for each byte
    values: Array
    spoilt: tuple[Array, Fault] | None  # the bytes that depend on what nobody wrote


@dataclass
class _Record:
    """A launch gives the same again as long as all that it has read is the same."""

    digests: dict[Allocation, bytes]
    changes: list[_Change]
    tally: Tally


class Device:
    """`pulse` is called often while a kernel runs, and may raise to stop it."""

    def __init__(self, arch: str, pulse: Callable[[], None] = lambda: None) -> None:
        if arch not in GPUS:
            raise Unsupported(f"code for {arch}, but only for {', '.join(GPUS)}")
        self.arch, self.memory, self._pulse = arch, DeviceMemory(), pulse
        self._records: OrderedDict[tuple[object, ...], _Record] = OrderedDict()

    def load(self, assembly: str) -> Listing:
        return Listing(assembly, self.arch, self.memory)

    def launch(
        self, listing: Listing, dispatch: Dispatch, tally: Tally, seconds_left: float = math.inf
    ) -> Tally:
        """Fills `tally`, or returns that of an earlier launch which was just the same.

        Raises Unsupported, Trapped or TooLarge.
        """
        key = (listing, dispatch.kernel.symbol, *dispatch[1:])
        record = self._records.pop(key, None)
        if record is None or not self._still_holds(record):
            packet = dispatch.packet()
            self.memory.allocate(len(packet), PACKET).put(0, np.frombuffer(packet, U8))
            try:
                with np.errstate(all="ignore"):
                    record = _Trial(self.memory, listing, dispatch, self._pulse).run(
                        tally, seconds_left
                    )
            finally:
                self.memory.free(PACKET)
        self._records[key] = record
        if len(self._records) > _LAUNCHES_REMEMBERED:
            self._records.popitem(last=False)
        for allocation, is_stored, values, spoilt in record.changes:
            allocation.data[is_stored], allocation.written[is_stored] = values, IN_THIS_LAUNCH
            if spoilt:
                allocation.written[spoilt[0]] = NEVER
                allocation.spoilt = [one for one in allocation.spoilt if one is not spoilt] + [
                    spoilt
                ]
            allocation.settle()
        return record.tally

    def _still_holds(self, record: _Record) -> bool:
        touched = {*record.digests, *(change.allocation for change in record.changes)}
        is_same = (one.digest() == digest for one, digest in record.digests.items())
        return touched <= {*self.memory} and all(is_same)


class _Trial:
    """Runs a launch as often as it takes to judge it. Each run leaves the memory as it found it."""

    def __init__(
        self, memory: DeviceMemory, listing: Listing, dispatch: Dispatch, pulse: Callable[[], None]
    ) -> None:
        self._memory, self._listing, self._dispatch, self._pulse = memory, listing, dispatch, pulse
        self._results: dict[Allocation, Array] = {}
        self._most_instructions = 0

    def run(self, tally: Tally, seconds_left: float) -> _Record:
        probe, memory = Probe(), self._memory
        for allocation in memory:
            allocation.was_read = False
        run_launch(
            self._listing,
            self._dispatch,
            memory,
            probe,
            tally,
            lambda _: self._pulse(),
            seconds_left,
        )
        read = (one for one in memory if one.was_read and one.address != PACKET)
        record = _Record({one: one.digest() for one in read}, [], tally)
        stored = {one: one.written == IN_THIS_LAUNCH for one in memory if one.before}
        self._results = {one: one.data for one in stored}
        self._most_instructions = _LONGEST_RERUN * tally.instructions
        for allocation in stored:
            allocation.undo_launch()
        suspects = [*probe.suspects]
        differing = self._differences(Probe({*suspects})) if suspects else {}
        for allocation in {**stored, **differing}:
            is_stored = stored.get(allocation, np.zeros(len(allocation.data), bool))
            is_spoilt = differing.get(allocation)
            spoilt = (
                None
                if is_spoilt is None
                else (is_spoilt, self._blame(allocation, is_spoilt, suspects))
            )
            values = self._results.get(allocation, allocation.data)[is_stored]
            record.changes.append(_Change(allocation, is_stored, values, spoilt))
        return record

    def _differences(self, probe: Probe) -> dict[Allocation, Array]:
        """The bytes that come out otherwise with garbage. A run that it derails stores too few."""
        left = self._most_instructions

        def pulse(issued: int) -> None:
            nonlocal left
            left -= issued
            self._pulse()
            if left < 0:
                raise _Runaway

        with contextlib.suppress(_Runaway, Trapped):
            run_launch(self._listing, self._dispatch, self._memory, probe, Tally(), pulse)
        differing = {}
        for allocation in self._memory:
            if allocation.before or allocation in self._results:
                data = allocation.data
                allocation.undo_launch()
                is_other = data != self._results.get(allocation, allocation.data)
                is_other[allocation.size :] = False
                differing.update({allocation: is_other} if is_other.any() else {})
        return differing

    def _blame(
        self, allocation: Allocation, is_spoilt: Array, suspects: Sequence[Suspect]
    ) -> Fault:
        """Halves the suspects until one is left that spoils the first of those bytes."""
        byte = int(is_spoilt.argmax())
        while suspects[1:]:
            half = suspects[: len(suspects) // 2]
            found = self._differences(Probe({*half})).get(allocation)
            suspects = half if found is not None and found[byte] else suspects[len(half) :]
        store = None
        for garbage_at in (set[Suspect](), {*suspects}):
            probe = Probe(garbage_at, watched=(allocation, byte))
            if store is None:
                self._differences(probe)
                store = probe.store
        detail = (
            f"It reads {suspects[0]} that nobody wrote, and byte {byte:,} of an output of "
            f"{allocation.size:,} B depends on that."
        )
        return Fault("uninitialised", (suspects[0].place, *filter(None, [store])), detail)

"""One run of a launch: all its workgroups, a batch at a time."""

import math
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from kernel_usage.emulator.batch import Batch
from kernel_usage.emulator.dispatch import Dispatch
from kernel_usage.emulator.faults import Faults, Place
from kernel_usage.emulator.listing import Listing, Stretch
from kernel_usage.emulator.memory import DeviceMemory
from kernel_usage.emulator.observers.unwritten import Probe, Unwritten
from kernel_usage.emulator.ports import Ports

# With more waves, a register no longer fits the processor's cache.
_WAVES_IN_A_BATCH = 256
_MOST_BATCHES_AT_ONCE = 16  # about as many waves as a GPU holds


class TooLarge(Exception):
    """A launch would not end in the time that is left."""

    def __init__(self, instructions: int, seconds: float) -> None:
        super().__init__(instructions, seconds)
        self.instructions, self.seconds = instructions, seconds


@dataclass
class Tally:
    """What a run has counted. The cycles are None if the banks' model fails for some access."""

    faults: Faults = field(default_factory=Faults)
    issued: Counter[Stretch] = field(default_factory=Counter)  # by how many waves
    ways: dict[Place, int | None] = field(default_factory=dict)  # the most of each access to LDS
    lds_cycles: int | None = 0
    lds_conflict_cycles: int | None = 0

    @property
    def instructions(self) -> int:
        return sum(len(stretch.places) * count for stretch, count in self.issued.items())

    def add(self, batch: Batch, arch: str) -> None:
        self.issued += batch.issued
        for place, cost, count in batch.ports.patterns.costs(arch):
            most = self.ways.get(place, 1)
            self.ways[place] = max(most, cost.ways) if cost and most else None
            if cost is None or self.lds_cycles is None or self.lds_conflict_cycles is None:
                self.lds_cycles = self.lds_conflict_cycles = None
            else:
                self.lds_cycles += cost.cycles * count
                self.lds_conflict_cycles += cost.conflict_cycles * count


def run_launch(
    listing: Listing,
    dispatch: Dispatch,
    memory: DeviceMemory,
    probe: Probe,
    tally: Tally,
    pulse: Callable[[int], None],
    seconds_left: float = math.inf,
) -> None:
    """Raises TooLarge as soon as the first workgroups show that."""
    total, sizes, began = math.prod(dispatch.grid), dispatch.sizes, time.monotonic()
    step, entry = max(_WAVES_IN_A_BATCH // sizes.waves, 1), listing.entry_of(dispatch.kernel.symbol)
    firsts = deque(range(0, total, step))
    paused: deque[tuple[Batch, Iterator[None]]] = deque()
    while firsts or paused:
        if firsts and len(paused) < _MOST_BATCHES_AT_ONCE:
            first = firsts.popleft()
            waves = dispatch.waves_of(np.arange(first, min(first + step, total)))
            ports = Ports(waves, sizes, memory, tally.faults, Unwritten(waves, probe))
            batch = Batch(listing, entry, waves, sizes.waves, ports, tally.faults)
            paused.appendleft((batch, batch.run(pulse)))
        batch, running = paused.popleft()
        if next(running, True) is None:
            paused.append((batch, running))
            continue
        tally.add(batch, listing.arch)
        done = total - step * (len(firsts) + len(paused))
        # The first batch has also paid for decoding.
        if done > step and (time.monotonic() - began) * total / done > seconds_left:
            share = done / total
            raise TooLarge(round(tally.instructions / share), (time.monotonic() - began) / share)

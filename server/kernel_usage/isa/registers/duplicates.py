"""Finds the spill slots whose value is in a live register too.

A value that a loop only reads is spilled once and reloaded again and again. While it is in both
places it is still one value, and needs one register.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence

from kernel_usage.isa.registers.cells import FIRST_SLOT, Step, cells_in
from kernel_usage.isa.registers.dataflow import facts_before
from kernel_usage.isa.registers.liveness import Liveness


def without_duplicates(liveness: Liveness) -> list[int]:
    """The live cells before each instruction, but for those slots."""
    pairs = _Pairs(liveness.steps)
    if not pairs.slots:
        return liveness.live
    equal = facts_before(liveness.flow, pairs.equal_after, on_every_path=True)
    # Little changes from one instruction to the next, so only the changes are looked at.
    distinct = []
    was_live = was_doubled = with_live_slot = with_live_register = duplicates = 0
    registers_of: Counter[int] = Counter()  # how many live registers equal each live slot
    for live, equal_pairs in zip(liveness.live, equal, strict=False):
        for cell in cells_in(live ^ was_live):
            if cell >= FIRST_SLOT:
                with_live_slot ^= pairs.of_cell[cell]
            else:
                with_live_register ^= pairs.of_cell[cell]
        doubled = equal_pairs & with_live_slot & with_live_register
        for pair in cells_in(doubled ^ was_doubled):
            slot = pairs.slots[pair]
            registers_of[slot] += 1 if doubled >> pair & 1 else -1
            duplicates = duplicates | 1 << slot if registers_of[slot] else duplicates & ~(1 << slot)
        distinct.append(live & ~duplicates)
        was_live, was_doubled = live, doubled
    return distinct


class _Pairs:
    """Each slot with each register that it is spilled from or reloaded into. A bit is a pair."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self._steps = steps
        self.slots: list[int] = []  # of each pair
        self.of_cell: dict[int, int] = defaultdict(int)
        self._made_equal: dict[int, int] = defaultdict(int)  # by the index of an instruction
        numbers: dict[tuple[int, int], int] = {}
        for index, step in enumerate(steps):
            for cells in (step.carries or {}).items():
                register, slot = sorted(cells)
                if slot < FIRST_SLOT:
                    continue
                if (register, slot) not in numbers:
                    numbers[register, slot] = len(self.slots)
                    self.slots.append(slot)
                bit = 1 << numbers[register, slot]
                self.of_cell[register] |= bit
                self.of_cell[slot] |= bit
                self._made_equal[index] |= bit

    def equal_after(self, index: int, equal: int) -> int:
        for cell in self._steps[index].writes:
            equal &= ~self.of_cell[cell]
        return equal | self._made_equal.get(index, 0)

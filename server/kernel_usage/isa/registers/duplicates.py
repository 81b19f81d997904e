"""Finds the spill slots whose value is in a live register too.

A value that a loop only reads is spilled once and reloaded again and again. While it is in both
places it is still one value, and needs one register.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache, reduce
from operator import or_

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
    registers_of = dict.fromkeys(pairs.slots, 0)  # how many live registers equal each live slot
    for live, equal_pairs in zip(liveness.live, equal, strict=False):
        of_slots, of_registers = pairs.with_any_of(live ^ was_live)
        with_live_slot ^= of_slots
        with_live_register ^= of_registers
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
        self.slots: list[int] = []  # of each pair
        self._of_cell: dict[int, int] = defaultdict(int)
        self._numbers: dict[tuple[int, int], int] = {}
        self.with_any_of = cache(self._with_any_of)
        # Instructions with the same text share their step.
        distinct = {id(step): step for step in steps}
        made = {key: self._made_equal(step) for key, step in distinct.items()}
        effects = {
            key: (~reduce(or_, map(self._of_cell.__getitem__, step.writes), 0), made[key])
            for key, step in distinct.items()
        }
        self._effects = [effects[id(step)] for step in steps]

    def equal_after(self, index: int, equal: int) -> int:
        kept, made = self._effects[index]
        return equal & kept | made

    def _made_equal(self, step: Step) -> int:
        made = 0
        for cells in (step.carries or {}).items():
            register, slot = sorted(cells)
            if slot < FIRST_SLOT:
                continue
            if (register, slot) not in self._numbers:
                self._numbers[register, slot] = len(self.slots)
                self.slots.append(slot)
            bit = 1 << self._numbers[register, slot]
            self._of_cell[register] |= bit
            self._of_cell[slot] |= bit
            made |= bit
        return made

    def _with_any_of(self, cells: int) -> tuple[int, int]:
        """The pairs whose slot is among the cells, and those whose register is."""
        of_slots = of_registers = 0
        for cell in cells_in(cells):
            if cell >= FIRST_SLOT:
                of_slots |= self._of_cell[cell]
            else:
                of_registers |= self._of_cell[cell]
        return of_slots, of_registers

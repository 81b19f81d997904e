"""How many registers are live along a kernel, where most are, and which lines hold them there."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property
from operator import add

from kernel_usage.isa.amd import makes_calls
from kernel_usage.isa.registers.cells import (
    AGPRS,
    FIRST_SLOT,
    SGPRS,
    SLOTS,
    VGPRS,
    cells_in,
    whole_registers,
)
from kernel_usage.isa.registers.duplicates import without_duplicates
from kernel_usage.kernels.kernel_code import NO_LINE, FunctionCode
from kernel_usage.model.code import UNDETERMINED
from kernel_usage.parse.amd.inlining import Stack


@dataclass(frozen=True)
class Holding:
    """The values of one line that are live at the peak."""

    location: str
    registers: int
    spilled: int
    idle: int  # of both kinds: those that the loop around the peak never touches
    made_by: dict[str, int]  # by the kind of instruction, which tells sums from loaded operands
    stack: Stack

    @property
    def values(self) -> int:
        """Wherever they are kept."""
        return self.registers + self.spilled


class Curve:
    """The live values before each instruction of one function."""

    def __init__(self, code: FunctionCode) -> None:
        self.code = code
        self._cells = live = without_duplicates(code.liveness)
        self.vgprs = [(mask & VGPRS).bit_count() for mask in live]
        self.agprs = [(mask & AGPRS).bit_count() for mask in live]
        self.sgprs = [(mask & SGPRS).bit_count() for mask in live]
        self.spilled = [(mask >> FIRST_SLOT).bit_count() for mask in live]
        self.registers = [*map(add, self.vgprs, self.agprs)]
        self._values: list[int] = [*map(add, self.registers, self.spilled)]

    def values(self, index: int) -> int:
        """The registers that it would take to spill nothing there."""
        return self._values[index]

    @cached_property
    def peak(self) -> int:
        """The instruction before which most values are live; of equals, one in a loop."""
        return self.highest(range(len(self.registers)))

    def highest(self, indices: range) -> int:
        """The peak of a stretch."""
        instructions, most = self.code.instructions, max(self._values[indices.start : indices.stop])

        def height(index: int) -> tuple[int, int, bool]:
            one = instructions[index]
            return self.registers[index], one.loop_depth, one.kind != "label"

        return max((index for index in indices if self._values[index] == most), key=height)

    @property
    def knows_spills(self) -> bool:
        """Without the compiler's comments, spills may look like any other private memory."""
        return all(one.spill != UNDETERMINED for one in self.code.instructions)

    def holdings(self) -> list[Holding]:
        """Every value at the peak is in one of them. The largest comes first."""
        code, index = self.code, self.peak
        touched = self._touched_by_loop_around(index)
        cells_of: dict[str, list[int]] = defaultdict(list)
        stacks_of: dict[str, Counter[Stack]] = defaultdict(Counter)
        for cell in cells_in(self._cells[index] & (VGPRS | AGPRS | SLOTS)):
            place = code.placed_at(index, cell)
            line = NO_LINE if place is None else code.lines[place] or NO_LINE
            cells_of[line].append(cell)
            stacks_of[line][Stack() if place is None else code.stacks[place]] += 1
        holdings = [
            Holding(
                location,
                registers=sum(cell < FIRST_SLOT for cell in cells),
                spilled=sum(cell >= FIRST_SLOT for cell in cells),
                idle=sum(not touched >> cell & 1 for cell in cells),
                made_by=dict(Counter(code.made_by(index, cell) for cell in cells).most_common()),
                stack=stacks_of[location].most_common(1)[0][0],
            )
            for location, cells in cells_of.items()
        ]
        return sorted(holdings, key=lambda one: (-one.registers, -one.spilled, one.location))

    def _touched_by_loop_around(self, index: int) -> int:
        """The cells that the innermost loop reads or writes. Outside loops, all count as such.

        What a loop around it carries from round to round cannot be made later, and counts too.
        """
        flow, steps = self.code.function.flow, self.code.liveness.steps
        here = next(n for n, block in enumerate(flow.blocks) if block.start <= index < block.end)
        loops = [loop for loop in flow.loops if here in loop.blocks]
        if not loops:
            return -1
        touched = 0
        for loop in sorted(loops, key=lambda loop: -loop.depth):
            used = written = 0
            for block in (flow.blocks[number] for number in loop.blocks):
                for step in steps[block.start : block.end]:
                    used, written = used | step.used, written | step.written
            carried = self._cells[flow.blocks[min(loop.headers)].start] & written & ~SGPRS
            if not touched or carried & ~touched:  # it may be copied on its way, so all count
                touched |= whole_registers(used | written)
        return touched


def highest_curve(functions: list[FunctionCode]) -> Curve:
    """The curve of the kernel, unless a function that it calls has more live values."""
    curves = [Curve(code) for code in functions if code.instructions]
    return max(curves, key=lambda curve: curve.values(curve.peak))


def why_not_countable(functions: list[FunctionCode]) -> str | None:
    """A sentence, if the instructions do not name all the registers that they use."""
    if not functions[0].instructions:
        return "It has no instructions."
    if obstacle := next(filter(None, (code.function.obstacle for code in functions)), None):
        return f"Live registers are not counted, because {obstacle}."
    for text in {one.text for code in functions for one in code.instructions}:
        if text.startswith(("v_movrel", "s_set_gpr_idx_on")):
            return "Live registers are not counted in a kernel that indexes registers at run time."
    return None


def doubts_about(functions: list[FunctionCode]) -> list[str]:
    """What the count leaves out."""
    if not any(makes_calls(code.function) for code in functions):
        return []
    return [
        "Live registers are counted in each function by itself, without what its callers keep."
        if len(functions) > 1
        else "It calls functions whose instructions are not counted here."
    ]

"""Picks the instructions that some addresses depend on, so that only those need be run.

It is a backward slice (Weiser, 1981) over the plans of the lane machine. Every instruction that may
have written what a picked one reads is picked too, so the machine never finds a stale value.
"""

from __future__ import annotations

import re
from collections import defaultdict
from functools import cached_property, lru_cache
from typing import Iterable, Mapping, NamedTuple

from kernel_usage.isa.accesses import MemoryAccess
from kernel_usage.isa.amd import CALLS, Function
from kernel_usage.isa.control_flow import Block
from kernel_usage.isa.effects import effects_of
from kernel_usage.isa.instructions import Instruction
from kernel_usage.isa.lanes.plans import (
    ALL_OF_EXEC,
    ALL_OF_VCC,
    M0,
    SCC,
    Plan,
    Step,
    names_of,
    names_written,
    plan_of,
)

# After these, nothing is known of any register.
_LOSES_TRACK = (*CALLS, "v_movrel", "s_movrel", "s_set_gpr_idx_on")
_WRITING_NOTHING = ("label", "waits", "barriers")
_RESTORES_EXEC = re.compile(r"s_(or|mov)_b\d\d exec")
_TESTED = {"s_cbranch_scc": (SCC,), "s_cbranch_vcc": ALL_OF_VCC}
# A spill's place is the stack's start or pointer, and an offset. Very large frames need more.
_SLOT = re.compile(r" off,(?: \S+,)? (off|0|s3[23])(?: offset:(\d+))?(?: |$)")


class Pick(NamedTuple):
    """An instruction of the slice. Without a `plan`, it is only there for its access."""

    at: int
    plan: Plan | None
    access: MemoryAccess | None
    keeps_other_lanes: bool = False
    loses_track: bool = False


class Slice:
    """The part of a function from which a wanted access can be reached."""

    def __init__(self, function: Function, wanted: Mapping[int, MemoryAccess]) -> None:
        self._instructions, self._blocks = function.instructions, function.flow.blocks
        self._wanted, blocks = wanted, function.flow.blocks
        ends = [n for n, b in enumerate(blocks) if not wanted.keys().isdisjoint(_places(b))]
        order = sorted(_leading_to(blocks, ends), reverse=True)
        self._writes = {number: self._writes_in(blocks[number]) for number in order}
        self.picks: dict[int, list[Pick]] = {}
        self._needed_at: dict[int, set[str]] = {number: set() for number in order}
        self._dying: dict[tuple[int, int], list[str]] = {}
        stale = set(order)
        while stale:
            for number in filter(stale.__contains__, order):
                stale.remove(number)
                after = (self._needed_at.get(one, ()) for one in blocks[number].successors)
                needed = set(ALL_OF_EXEC).union(*after)
                self.picks[number] = self._picks_of(number, needed)
                if needed != self._needed_at[number]:
                    self._needed_at[number] = needed
                    stale.update(blocks[number].predecessors)

    def dying(self, block: int, successor: int) -> list[str]:
        """The registers that a block may leave known, and that matter no more on this edge."""
        if (block, successor) not in self._dying:
            written = (pick.plan.writes for pick in self.picks[block] if pick.plan)
            held = self._needed_at[block].union(*written)
            self._dying[block, successor] = [*(held - self._needed_at[successor])]
        return self._dying[block, successor]

    def _picks_of(self, number: int, needed: set[str]) -> list[Pick]:
        """Goes backwards, and leaves in `needed` what the block's start must know."""
        last = self._instructions[self._blocks[number].end - 1].text
        needed.update(_TESTED.get(last[: len("s_cbranch_scc")], ()))
        picks = []
        for at, writes in self._writes[number]:
            if writes is None:
                picks.append(Pick(at, None, None, loses_track=True))
                needed.intersection_update(ALL_OF_EXEC)
            elif not needed.isdisjoint(writes):
                plan, is_masked = self._plan_at(at, writes), at in self._under_a_mask
                if not (is_masked and plan.steps):
                    needed.difference_update(writes)
                needed.update(plan.reads, ALL_OF_EXEC)
                picks.append(Pick(at, plan, self._wanted.get(at), is_masked))
            elif at in self._wanted:
                picks.append(Pick(at, None, self._wanted[at]))
            if at in self._wanted:
                address = self._wanted[at].address
                needed.update(names_of(address.registers)[:1] if address else [M0])
        return picks[::-1]

    def _writes_in(self, block: Block) -> list[tuple[int, tuple[str, ...] | None]]:
        """The last instruction first. None stands for all registers."""
        found: list[tuple[int, tuple[str, ...] | None]] = []
        lane_slots = self._lane_slots
        for at in reversed(_places(block)):
            one = self._instructions[at]
            if one.kind in _WRITING_NOTHING:
                continue
            if one.text.startswith(_LOSES_TRACK):
                found.append((at, None))
                continue
            if one.spill == "stores":
                writes = _plan_of_spill(one.text, is_store=True).writes
            else:
                writes = names_written(one.text, one.kind)
            if lane_slots and not lane_slots.keys().isdisjoint(writes) and "[" not in writes[-1]:
                writes = (*writes, *(slot for name in writes for slot in lane_slots.get(name, ())))
            found.append((at, writes))
        return found

    def _plan_at(self, at: int, writes: tuple[str, ...]) -> Plan:
        one = self._instructions[at]
        if one.spill in ("stores", "loads"):
            plan = _plan_of_spill(one.text, is_store=one.spill == "stores")
        else:
            plan = plan_of(one.text, one.kind)
        return plan if len(plan.writes) == len(writes) else plan._replace(writes=writes)

    @cached_property
    def _lane_slots(self) -> dict[str, set[str]]:
        """For each VGPR that SGPRs are spilled to, the lanes that any other write to it spoils."""
        slots = defaultdict(set)
        for one in self._instructions:
            if one.spill and one.text.startswith("v_writelane"):
                holder, *lanes = names_written(one.text, one.kind) or ("",)
                slots[holder].update(lanes)
        return dict(slots)

    @cached_property
    def _under_a_mask(self) -> set[int]:
        """There a write keeps the other lanes. A miss makes an address unknown, and never wrong."""
        masked, depth = set(), 0
        for index, one in enumerate(self._instructions):
            if one.kind == "scalar" and "exec" in one.text:
                depth = max(depth - 1, 0) if _RESTORES_EXEC.match(one.text) else depth
                depth += one.text.startswith("s_and_saveexec")
            elif depth and one.kind == "vector":
                masked.add(index)
        return masked


def _places(block: Block) -> range:
    return range(block.start, block.end)


def _leading_to(blocks: list[Block], ends: Iterable[int]) -> set[int]:
    found, waiting = set(ends), list(ends)
    while waiting:
        earlier = set(blocks[waiting.pop()].predecessors) - found
        found |= earlier
        waiting += earlier
    return found


@lru_cache(maxsize=1 << 14)
def _plan_of_spill(text: str, is_store: bool) -> Plan:
    """A slot in scratch is like a register, with a name such as "scratch s32 16"."""
    effects, place = effects_of(Instruction(text, "scratch")), _SLOT.search(text)
    data = [run for run in (effects.reads if is_store else effects.writes) if run.file in "va"]
    if place is None or len(data) != 1 or effects.partial_writes:
        return Plan((), frozenset(), tuple(names_of(effects.writes)))
    names = names_of((data[0],))
    slots = [f"scratch {place[1]} {int(place[2] or 0) + 4 * n}" for n in range(len(names))]
    sources, results = (names, slots) if is_store else (slots, names)
    steps = [Step("copy", "", False, to, (of,)) for of, to in zip(sources, results)]
    return Plan(tuple(steps), frozenset(sources), tuple(results))

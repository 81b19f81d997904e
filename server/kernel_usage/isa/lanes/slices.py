"""Picks the instructions that some addresses depend on, so that only those need be run."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Iterable, Mapping, NamedTuple

from kernel_usage.isa.accesses import MemoryAccess
from kernel_usage.isa.amd import CALLS, Function
from kernel_usage.isa.control_flow import Block
from kernel_usage.isa.effects import effects_of
from kernel_usage.isa.instructions import Instruction
from kernel_usage.isa.lanes.machine import (
    EXEC,
    M0,
    SCC,
    VCC,
    names_of,
    names_written,
    spill_offsets,
)

# After these, nothing is known of any register.
LOSES_TRACK = (*CALLS, "v_movrel", "s_movrel", "s_set_gpr_idx_on")

_SILENT_KINDS = ("label", "waits", "barriers")
# What any other instruction writes follows from its mnemonic and its first operand.
_WRITES_MORE = re.compile(r"_co_|addc|subb|_[iu]64_[iu]32|div_scale|swap|dual|atomic|_rtn|buffer")
_RESTORES_EXEC = re.compile(r"s_(or|mov)_b\d\d exec")
_IMPLIED = {"s_cselect": SCC, "s_cbranch_scc": SCC, "s_cbranch_vcc": VCC}


class Step(NamedTuple):
    """Forget these registers, which skipped instructions have written, and run one instruction."""

    forgotten: set[str]
    at: int | None  # None at the end of a block


def slice_for(function: Function, wanted: Mapping[int, MemoryAccess]) -> dict[int, list[Step]]:
    """The steps of each block from which a wanted access can be reached."""
    blocks, instructions = function.flow.blocks, function.instructions
    starts = [n for n, b in enumerate(blocks) if any(i in wanted for i in range(b.start, b.end))]
    order = sorted(_leading_to(blocks, starts), reverse=True)
    masked = _under_a_mask(instructions[: blocks[order[0]].end]) if order else set()
    needed_at: dict[int, set[str]] = {number: set() for number in order}
    steps: dict[int, list[Step]] = {}
    stale = set(order)
    while stale:
        for number in filter(stale.__contains__, order):
            stale.remove(number)
            block = blocks[number]
            needed = {EXEC}.union(*(needed_at.get(one, ()) for one in block.successors))
            steps[number] = _steps_of(block, instructions, wanted, masked, needed)
            if needed != needed_at[number]:
                needed_at[number] |= needed
                stale.update(block.predecessors)
    return steps


def _leading_to(blocks: list[Block], ends: Iterable[int]) -> set[int]:
    found, waiting = set(ends), list(ends)
    while waiting:
        earlier = set(blocks[waiting.pop()].predecessors) - found
        found |= earlier
        waiting += earlier
    return found


def _under_a_mask(instructions: list[Instruction]) -> set[int]:
    """There a write keeps the other lanes. A miss makes an address unknown, and never wrong."""
    masked, depth = set(), 0
    for index, one in enumerate(instructions):
        if "exec" in one.text and one.kind == "scalar":
            depth = max(depth - 1, 0) if _RESTORES_EXEC.match(one.text) else depth
            depth += one.text.startswith("s_and_saveexec")
        elif depth and one.kind == "vector":
            masked.add(index)
    return masked


def _steps_of(
    block: Block,
    instructions: list[Instruction],
    wanted: Mapping[int, MemoryAccess],
    masked: set[int],
    needed: set[str],
) -> list[Step]:
    """Goes backwards, and leaves in `needed` what the block's start must know."""
    steps = [Step(set(), None)]
    for index in reversed(range(block.start, block.end)):
        one = instructions[index]
        if one.kind in _SILENT_KINDS:
            continue
        written = _slots(one) if one.spill == "stores" else _written(one.text, one.kind)
        is_needed = not needed.isdisjoint(written) or one.text.startswith(LOSES_TRACK)
        if is_needed or one.kind == "branches":
            effects = effects_of(one)
            if not (effects.partial_writes or index in masked or one.spill == "stores"):
                needed.difference_update(written)
            if one.spill or one.kind in ("vector", "scalar"):
                needed.update(names_of(effects.reads), _slots(one) if one.spill == "loads" else ())
            needed.update(name for start, name in _IMPLIED.items() if one.text.startswith(start))
            needed.add(EXEC)
        if access := wanted.get(index):
            needed.update(names_of(access.address.registers) if access.address else [M0])
        if is_needed or access:
            steps.append(Step(set(), index))
        else:
            steps[-1].forgotten.update(written)
    return steps[::-1]


def _slots(spill: Instruction) -> tuple[str, ...]:
    """Each stands for that offset from any base, so a store never settles what it holds."""
    return tuple(f"scratch {offset}" for offset in spill_offsets(spill).values())


def _written(text: str, kind: str) -> tuple[str, ...]:
    start = text.partition(",")[0]
    written = _written_by_start(start, kind)
    return names_written(text, kind) if written is None else written


@lru_cache(maxsize=1 << 15)
def _written_by_start(start: str, kind: str) -> tuple[str, ...] | None:
    return None if _WRITES_MORE.search(start) else names_written(start, kind)

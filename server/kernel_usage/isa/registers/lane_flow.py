"""The control flow as one lane sees it.

A wave runs through code under a mask even if some lanes are switched off. For such a lane that
code does not exist, and what it writes does not replace the lane's old values.
"""

import re
from collections.abc import Sequence

from kernel_usage.isa.control_flow import ControlFlow, Jump, build_control_flow
from kernel_usage.isa.instructions import Instruction

_NARROWS = re.compile(r"s_and_saveexec|v_cmpx_|s_(and|andn2|and_not1)_b\d+ exec\w*, exec")
_TURNS_TO_ELSE = re.compile(r"s_(andn2|and_not1)_saveexec|s_xor_b\d+ exec\w*, exec")
_RESTORES = re.compile(r"s_or_b\d+ exec\w*, exec|s_or_saveexec")
_SETS_MASK = re.compile(r"s_mov_b\d+ exec\w*, (\S+)")
_MASK_DISTANCE = 8  # how many instructions before its use a narrower mask is computed


def lane_flow(instructions: Sequence[Instruction], flow: ControlFlow) -> ControlFlow:
    """The graph with a way round each masked stretch that the wave does not branch round."""
    bypasses = _bypasses(instructions)
    if not bypasses:
        return flow
    jumps = {start: Jump(end, may_go_on=True) for start, end in bypasses.items()}
    for block in flow.blocks:
        starts = [flow.blocks[number].start for number in block.successors]
        if starts != [block.end]:
            target = next((start for start in starts if start != block.end), None)
            jumps[block.end - 1] = Jump(target, may_go_on=block.end in starts)
    return build_control_flow(len(instructions), jumps)


def _bypasses(instructions: Sequence[Instruction]) -> dict[int, int]:
    """From each instruction that switches lanes off to the one that switches them on again."""
    bypasses = {}
    open_masks: list[int] = []
    for index, instruction in enumerate(instructions):
        text = instruction.text
        if text.startswith(("s_cbranch_exec", "s_branch", "s_endpgm")):
            open_masks.clear()  # the wave's own graph has the way round
        elif "exec" in text or text.startswith("v_cmpx_"):
            ends, starts = _change_of_mask(instructions, index)
            if ends and open_masks:
                bypasses[open_masks.pop()] = index
                # A mask that is set outright undoes all the narrowing since it was saved.
                while open_masks and text.startswith("s_mov"):
                    bypasses[open_masks.pop()] = index
            if starts:
                open_masks.append(index)
    return bypasses


def _change_of_mask(instructions: Sequence[Instruction], index: int) -> tuple[bool, bool]:
    """Whether the instruction ends a masked stretch, and whether it starts one."""
    text = instructions[index].text
    if _NARROWS.match(text):
        return False, True
    if _TURNS_TO_ELSE.match(text):
        return not text.startswith("s_xor"), True
    if setting := _SETS_MASK.match(text):
        narrowing = re.compile(rf"s_and_b\d+ {re.escape(setting[1])},")
        before = instructions[max(index - _MASK_DISTANCE, 0) : index]
        is_narrower = any(narrowing.match(one.text) for one in before)
        return not is_narrower, is_narrower
    return bool(_RESTORES.match(text)), False

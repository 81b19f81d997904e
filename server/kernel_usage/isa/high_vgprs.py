"""Gives the VGPRs of gfx1250 their true numbers.

An instruction has 8 bits for a register. `s_set_vgpr_msb` holds two more bits for each of four
operands until it is run again, so `v0` may stand for v256, v512 or v768.
"""

from __future__ import annotations

import re
from typing import Sequence

from kernel_usage.isa.control_flow import ControlFlow
from kernel_usage.isa.effects import result_count
from kernel_usage.isa.instructions import Instruction
from kernel_usage.isa.operands import Operation, number_in

SETS_HIGH_BITS = "s_set_vgpr_msb"
_RESULT = 3  # the fields of the three sources come before it
_DATA_THEN_ADDRESS = re.compile(r"t?buffer_|\w+_async_to_lds|v_swap|v_permlane16_swap")
_VGPR = re.compile(r"(?<![\w.$@])v(?:(\d+)|\[(\d+)(?::(\d+))?\])")


def renumber_high_vgprs(instructions: Sequence[Instruction], flow: ControlFlow) -> bool:
    """Rewrites the instructions. False if some register depends on the path that leads to it."""
    texts: dict[int, str] = {}
    pending = [(0, 0)]
    seen = set(pending)
    while pending:
        number, mode = pending.pop()
        block = flow.blocks[number]
        for index in range(block.start, block.end):
            one = instructions[index]
            if one.text.startswith(SETS_HIGH_BITS):
                setting = number_in(one.text[len(SETS_HIGH_BITS) :])
                if setting is None:
                    return False
                mode = setting & 0xFF  # the byte above repeats the mode before
            text = _with_high_bits(one, mode) if mode else one.text
            if texts.setdefault(index, text) != text:
                return False
        following = {(successor, mode) for successor in block.successors} - seen
        seen |= following
        pending += following
    for index, text in texts.items():
        if text != instructions[index].text:
            instructions[index].respell(text)
    return True


def _with_high_bits(instruction: Instruction, mode: int) -> str:
    fields = iter(
        field
        for operation in instruction.operations
        for field, operand in zip(_fields(operation), operation.operands)
        for run in operand.registers
        if run.file == "v"
    )

    def renumbered(register: re.Match[str]) -> str:
        added = (mode >> 2 * next(fields, _RESULT + 1) & 3) << 8
        numbers = [str(int(one) + added) for one in register.groups() if one]
        return f"v{numbers[0]}" if register[1] else f"v[{':'.join(numbers)}]"

    return _VGPR.sub(renumbered, instruction.text).replace(" ,", ",")


def _fields(operation: Operation) -> list[int]:
    """The field of the mode that extends each operand, as far as any does."""
    mnemonic, results = operation.mnemonic, result_count(operation)
    if _DATA_THEN_ADDRESS.match(mnemonic):
        return [_RESULT, 0]
    if mnemonic.startswith("v_wmma_ld_scale"):
        return []
    if "_addtid_" in mnemonic and not results:
        return [1]  # it has data, but no address
    return [*[_RESULT] * results, 0, 1, 2]

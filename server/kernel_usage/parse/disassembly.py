"""Turns what `llvm-objdump -d` prints for an AMD code object back into assembly."""

from __future__ import annotations

import re
from typing import Mapping

from kernel_usage.parse.constant_data import UNNAMED_DATA

_SYMBOL = re.compile(r"(?:[0-9a-f]{8,16} )?<([^\s<>]+)>:")
_INSTRUCTION = re.compile(r"\s+([a-z][^/]*)// ([0-9A-F]{8,16}):")
_SIGN = re.compile(r"// [0-9A-F]{12}: [0-9A-F]{8}")
_RELATIVE_BRANCH = re.compile(r"(s_c?branch\w*) (-?[0-9]{1,5})")
_ADDS_OFFSET = re.compile(r"s_add(?:_co)?_u32 (s\d+), \1, (0x[0-9a-f]{1,8}|-?[0-9]{1,10})")
_ENDINGS = ("s_endpgm", "s_setpc", "s_set_pc")
_PADDING = ("s_nop 0", "s_code_end")
_WORD = 4


def is_disassembly(text: str) -> bool:
    """Whether the text starts as a disassembly, with an address and encoding on each line."""
    start = text[: 1 << 14]
    return bool(_SIGN.search(start)) and ">:" in start


def disassembly_as_assembly(text: str) -> str:
    """Assembly with a `.type` for each function, and with labels where branches had distances."""
    parts = []
    for listing in text.split("file format "):  # addresses start again in each file
        functions = _functions(listing)
        starts = {function.start: function.name for function in functions}
        parts += [function.as_assembly(starts) for function in functions]
    # With -D, the descriptors are printed too, and already as directives.
    parts += [line for line in text.splitlines() if line.lstrip().startswith((".amdhsa", ".end_"))]
    return "\n".join(parts) + "\n"


def _functions(listing: str) -> list[_Function]:
    lines = listing.splitlines()
    # Hand-written kernels keep their labels as symbols, which look just like functions.
    branch_targets = set(re.findall(r"\bs_c?branch\w* ([A-Za-z_.][\w.$]*)", listing))
    functions: list[_Function] = []
    for line in lines:
        symbol = _SYMBOL.match(line)
        if symbol and not symbol[1].endswith(".kd"):
            if functions and (symbol[1] in branch_targets or not functions[-1].has_ended()):
                functions[-1].add_label(symbol[1])
            else:
                functions.append(_Function(symbol[1]))
        elif functions and (instruction := _INSTRUCTION.match(line)):
            functions[-1].add_instruction(instruction[1].strip(), int(instruction[2], 16))
    return functions


class _Function:
    def __init__(self, name: str) -> None:
        self.name = name
        self._instructions: list[tuple[int, str]] = []  # each with its address
        self._length = 0  # without the padding at the end
        self._labels: dict[int, list[str]] = {}  # by the index of the instruction after them

    @property
    def start(self) -> int | None:
        return self._instructions[0][0] if self._instructions else None

    def add_instruction(self, text: str, address: int) -> None:
        self._instructions.append((address, text))
        if text not in _PADDING:
            self._length = len(self._instructions)

    def add_label(self, name: str) -> None:
        self._labels.setdefault(len(self._instructions), []).append(name)

    def has_ended(self) -> bool:
        """Whether control cannot run on into what follows."""
        last = self._instructions[self._length - 1][1] if self._length else ""
        return last.startswith((*_ENDINGS, "s_branch"))

    def as_assembly(self, functions: Mapping[int | None, str]) -> str:
        """`functions` are the names of those that it may call, by their addresses."""
        instructions = self._instructions[: self._length]
        addresses = {address for address, _ in instructions}
        texts, targets = [], set()
        program_counter = None
        for address, text in instructions:
            if text.startswith(("s_getpc", "s_get_pc")):
                program_counter = address + _WORD
            elif branch := _RELATIVE_BRANCH.fullmatch(text):
                target = address + _WORD + _WORD * _signed(int(branch[2]), 16)
                text = f"{branch[1]} .LBB_{target:x}"
                targets.add(target)
            elif program_counter is not None and (added := _ADDS_OFFSET.fullmatch(text)):
                distance = int(added[2], 16 if "x" in added[2] else 10)
                target, program_counter = program_counter + _signed(distance, 32), None
                if target in functions:
                    text = f"{text[: added.start(2)]}{functions[target]}@rel32@lo+4"
                elif target in addresses:
                    text = f"{text[: added.start(2)]}.LBB_{target:x}"
                    targets.add(target)
                else:
                    text = f"{text[: added.start(2)]}{UNNAMED_DATA}@rel32@lo+4"
            texts.append(text)

        lines = [f".type {self.name},@function", f"{self.name}:"]
        for index, ((address, _), text) in enumerate(zip(instructions, texts)):
            lines += [f"{label}:" for label in self._labels.get(index, ())]
            if address in targets:
                lines.append(f".LBB_{address:x}:")
            lines.append(f"\t{text}")
        return "\n".join(lines)


def _signed(value: int, bits: int) -> int:
    return value - (1 << bits) if value >= 1 << (bits - 1) else value

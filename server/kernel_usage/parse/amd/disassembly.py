"""Turns what `llvm-objdump -d` prints for an AMD code object back into assembly."""

from __future__ import annotations

import re
from typing import Mapping

from kernel_usage.parse.amd.constant_data import UNNAMED_DATA

_SYMBOL = re.compile(r"(?:[0-9a-f]{8,16} )?<([^\s<>]+)>:")
# Words that could not be decoded stand among the instructions, as `.long` or `<unknown>`.
_INSTRUCTION = re.compile(r"\s+([a-z.<].*?)\s*// ([0-9A-F]{8,16}):((?: [0-9A-F]{8})*)")
# gfx1250 notes the true number of a VGPR above 255. We work that out ourselves, as for assembly.
_COMMENT = re.compile(r" ?/\*.*?\*/")
_SIGN = re.compile(r"// [0-9A-F]{12}: [0-9A-F]{8}")
_NUMBER = r"(?:lit(?:64)?\()?(?:0x[0-9a-f]{1,16}|-?[0-9]{1,10})\)?"
_RELATIVE_BRANCH = re.compile(r"s_c?branch\w* (-?[0-9]{1,5})")
_ADDS_TO_PC = re.compile(rf"s_add_pc_i64 ({_NUMBER})")
# LLVM adds a distance to the program counter. TensileLite first makes it, as a sum of two numbers.
_ADDS_OFFSET = re.compile(rf"s_add\w*_[iu](?:32|64) \S+ (?:s\S+ )?((?:{_NUMBER}, )?{_NUMBER})")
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
    # A new llvm-objdump names the GPU. With -D, the descriptors are printed too, as directives.
    directives = (".amdgcn_target", ".amdhsa", ".end_")
    parts += [line for line in text.splitlines() if line.lstrip().startswith(directives)]
    return "\n".join(parts) + "\n"


def _functions(listing: str) -> list[_Function]:
    lines = listing.splitlines()
    # Hand-written kernels keep their labels as symbols, which look just like functions.
    branch_targets = set(re.findall(r"\bs_c?branch\w* ([A-Za-z_.][\w.$]*)", listing))
    functions: list[_Function] = []
    for line in lines:
        symbol = _SYMBOL.match(line)
        if symbol and not symbol[1].endswith(".kd"):
            is_target = symbol[1] in branch_targets or (functions and functions[-1].jumps_on())
            if functions and (is_target or not functions[-1].has_ended()):
                functions[-1].add_label(symbol[1])
            else:
                functions.append(_Function(symbol[1]))
        elif functions and (instruction := _INSTRUCTION.match(line)):
            text = _COMMENT.sub("", instruction[1]).replace("<unknown>", ".long")
            size = _WORD * len(instruction[3].split())
            functions[-1].add_instruction(text, int(instruction[2], 16), size)
    return functions


class _Function:
    def __init__(self, name: str) -> None:
        self.name = name
        self._instructions: list[tuple[int, str]] = []  # each with its address
        self._ends: list[int] = []  # the address after each
        self._length = 0  # without the padding at the end
        self._labels: dict[int, list[str]] = {}  # by the index of the instruction after them

    @property
    def start(self) -> int | None:
        return self._instructions[0][0] if self._instructions else None

    def add_instruction(self, text: str, address: int, size: int) -> None:
        self._instructions.append((address, text))
        self._ends.append(address + size)
        if text not in _PADDING:
            self._length = len(self._instructions)

    def add_label(self, name: str) -> None:
        self._labels.setdefault(len(self._instructions), []).append(name)

    def has_ended(self) -> bool:
        """Whether control cannot run on into what follows."""
        last = self._instructions[self._length - 1][1] if self._length else ""
        return last.startswith((*_ENDINGS, "s_branch"))

    def jumps_on(self) -> bool:
        """Whether it ends in a long branch, after which a kernel has more code."""
        last = [text for _, text in self._instructions[max(self._length - 8, 0) : self._length]]
        is_far_jump = last and last[-1].startswith(("s_setpc", "s_set_pc"))
        return (
            bool(is_far_jump)
            and any(text.startswith("s_add_i32") for text in last)
            and any(text.startswith(("s_getpc", "s_get_pc")) for text in last)
        )

    def as_assembly(self, functions: Mapping[int | None, str]) -> str:
        """`functions` are the names of those that it may call, by their addresses."""
        instructions = self._instructions[: self._length]
        addresses = {address for address, _ in instructions}
        texts, targets = [], set()
        program_counter = None
        for (_, text), following in zip(instructions, self._ends):
            target = found = None
            if text.startswith(("s_getpc", "s_get_pc")):
                program_counter = following
            elif found := _RELATIVE_BRANCH.fullmatch(text):
                target = following + _WORD * _signed(int(found[1]), 16)
            elif found := _ADDS_TO_PC.fullmatch(text):
                target = following + _distance(found[1])
            elif program_counter is not None and (found := _ADDS_OFFSET.fullmatch(text)):
                target = program_counter + sum(map(_distance, found[1].split(", ")))
                program_counter = None
                if target in functions or target not in addresses:
                    name, target = functions.get(target, UNNAMED_DATA), None
                    text = f"{text[: found.start(1)]}{name}@rel32@lo+4"
            if found and target is not None:
                text = f"{text[: found.start(1)]}.LBB_{target:x}"
                targets.add(target)
            texts.append(text)

        lines = [f".type {self.name},@function", f"{self.name}:"]
        for index, ((address, _), text) in enumerate(zip(instructions, texts)):
            lines += [f"{label}:" for label in self._labels.get(index, ())]
            if address in targets:
                lines.append(f".LBB_{address:x}:")
            lines.append(f"\t{text}")
        if instructions:
            lines.append(f"; codeLenInByte = {self._ends[self._length - 1] - instructions[0][0]}")
        return "\n".join(lines)


def _distance(number: str) -> int:
    digits = number.rstrip(")").rpartition("(")[2]
    return _signed(int(digits, 16 if "x" in digits else 10) & 0xFFFF_FFFF, 32)


def _signed(value: int, bits: int) -> int:
    return value - (1 << bits) if value >= 1 << (bits - 1) else value

"""A unit's assembly as the emulator needs it: its kernels, its code and its variables."""

import base64
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from kernel_usage.emulator.decoding import Step, decode
from kernel_usage.emulator.faults import Place, Unsupported
from kernel_usage.emulator.formats import U8
from kernel_usage.emulator.memory import Allocation, DeviceMemory
from kernel_usage.isa.amd import Function
from kernel_usage.isa.instructions import Instruction, numbers_of
from kernel_usage.isa.operands import number_in
from kernel_usage.model.symbols import stable_symbol
from kernel_usage.parse.amd.assembly import amd_function, function_texts
from kernel_usage.parse.amd.descriptors import directives_in_assembly
from kernel_usage.parse.amd.metadata import Argument, arguments_of_kernels, metadata_entries

# The address of a stretch of code is this plus its number.
CODE_START = 0x7000_0000

Ending = Literal["on", "branch", "barrier", "call", "return", "end", "trap"]
_ENDINGS: dict[str, Ending] = {
    "s_cbranch": "branch",
    "s_branch": "on",
    "s_barrier": "barrier",
    "s_swappc": "call",
    "s_setpc": "return",
    "s_endpgm": "end",
    "s_trap": "trap",
}
_FAILED_ASSERTIONS = ("__assert_fail", "__assertfail")
_POLLS = re.compile(r"s_sleep|\w+_(load|atomic)_.* (glc|sc0|sc1)\b")
_VARIABLE = r"\.type[ \t]+{0},[ \t]*@object\b(.*?)(?:\n[ \t]*\.size\s|\.l?comm[ \t]+{0},(\d+))"
_DATA = re.compile(
    r"(?m)^[ \t]*\.(byte|short|long|quad|ascii|asciz|base64|zero)[ \t]+(\".*\"|[^;\n]*)"
)
_WIDTHS = {"byte": 1, "short": 2, "long": 4, "quad": 8}
_ADDRESS = re.compile(r"([A-Za-z_.$][\w.$]*)([-+]\d+)?")


class KernelCode(NamedTuple):
    """What a launch needs to know of a kernel."""

    symbol: str
    settings: dict[str, int | None]  # of its descriptor, without `.amdhsa_`
    arguments: list[Argument]
    most_threads: int


@dataclass(eq=False)
class Stretch:
    """Instructions that run one after the other. Only the last can lead elsewhere, or wait."""

    listing: "Listing"
    instructions: list[Instruction]
    places: list[Place]
    ending: Ending
    following: int  # the number of the stretch that comes next, if no branch is taken
    target: int | None = None

    @cached_property
    def steps(self) -> list[Step]:
        """The decoded instructions, but for the branch or barrier that ends the stretch."""
        steps, indexing = [], None
        for one, place in zip(self.instructions, self.places, strict=True):
            if _ending_of(one) is None:
                listing = self.listing
                steps.append(decode(one, place, listing.arch, listing.address_of, indexing))
            if one.text.startswith("s_set_gpr_idx_o"):
                indexing = (
                    "".join(re.findall(r"gpr_idx\((.*)\)", one.text.replace(" ", ""))) or None
                )
        return [step for step in steps if step]

    @cached_property
    def polls(self) -> bool:
        """Whether it may be waiting for another workgroup."""
        return any(_POLLS.match(one.text) for one in self.instructions)


class Listing:
    """Functions are read, and variables allocated, when they are first needed."""

    def __init__(self, text: str, arch: str, memory: DeviceMemory) -> None:
        self.arch, self._text, self._memory = arch, text, memory
        self._functions = function_texts(text)
        self.stretches: list[Stretch] = []
        self._entries: dict[str, int] = {}
        self._variables: dict[str, Allocation] = {}
        self._pointers: dict[str, int] = {}

    @cached_property
    def kernels(self) -> dict[str, KernelCode]:
        """By `stable_symbol`, since the host and the device may add different hashes."""
        arguments = arguments_of_kernels(self._text)
        fields = {one.fields[".name"]: one.fields for one in metadata_entries(self._text)}
        return {
            stable_symbol(symbol): KernelCode(
                symbol, settings, arguments[symbol], fields[symbol][".max_flat_workgroup_size"]
            )
            for symbol, settings in directives_in_assembly(self._text).items()
            if symbol in fields
        }

    def entry_of(self, symbol: str) -> int:
        """The number of a function's first stretch."""
        if symbol not in self._entries:
            self._entries[symbol] = len(self.stretches)
            function = amd_function(self._functions[symbol])
            self.stretches += self._stretches_of(symbol, function, len(self.stretches))
        return self._entries[symbol]

    def address_of(self, symbol: str, is_of_a_pointer: bool = False) -> int:
        """The address of a function or a variable, or of a pointer to it."""
        if is_of_a_pointer:
            if symbol not in self._pointers:
                address = self.address_of(symbol).to_bytes(8, "little")
                self._pointers[symbol] = self._filled(self._memory.allocate(8), address).address
            return self._pointers[symbol]
        if symbol in self._functions:
            return CODE_START + self.entry_of(symbol)
        return self.variable(symbol).address

    def variable(self, symbol: str) -> Allocation:
        """With its first value. The host may know it without the hash at the end of its name."""
        name = rf"{re.escape(stable_symbol(symbol))}(?:\.(?:static|intern)\.\w+)?"
        if name not in self._variables:
            found = re.search(_VARIABLE.format(name), self._text, re.DOTALL)
            if found is None:
                raise Unsupported(f"a use of `{symbol}`, which its unit does not define")
            values = _DATA.findall(found[1])
            size = int(found[2] or 0) + sum([len(self._bytes_of(d, v, False)) for d, v in values])
            variable = self._variables[name] = self._memory.allocate(size)  # it may point to itself
            data = b"".join(self._bytes_of(directive, value, True) for directive, value in values)
            self._filled(variable, data.ljust(size, b"\0"))
        return self._variables[name]

    @staticmethod
    def _filled(allocation: Allocation, data: bytes) -> Allocation:
        allocation.put(0, np.frombuffer(data, U8))
        return allocation

    def _bytes_of(self, directive: str, value: str, resolves: bool) -> bytes:
        if directive == "base64":
            return base64.b64decode(value)
        if directive.startswith("asci"):
            text = value[1:-1].encode("latin-1").decode("unicode_escape").encode("latin-1")
            return text + b"\0" if directive == "asciz" else text
        if directive == "zero":
            count, _, filler = value.partition(",")
            return bytes([int(filler or 0)]) * int(count)
        number, width = number_in(value.strip()), _WIDTHS[directive]
        if number is None:
            address = _ADDRESS.fullmatch(value.strip())
            if address is None:
                raise Unsupported(f"the value `{value}` of a variable")
            number = self.address_of(address[1]) + int(address[2] or 0) if resolves else 0
        return (number % (1 << 8 * width)).to_bytes(width, "little")

    def _stretches_of(self, symbol: str, function: Function, first: int) -> list[Stretch]:
        instructions, blocks = function.instructions, function.flow.blocks
        numbers, written = numbers_of(instructions), function.marks.as_written
        after_endings = (at + 1 for at, one in enumerate(instructions) if _ending_of(one))
        starts = sorted(
            {block.start for block in blocks}.union(after_endings) - {len(instructions)}
        )
        number_at = {start: first + count for count, start in enumerate(starts)}
        block_ending_at = {block.end: block for block in blocks}
        stretches = []
        for start, end in zip(starts, [*starts[1:], len(instructions)], strict=True):
            own = [at for at in range(start, end) if instructions[at].kind != "label"]
            texts = [_text_of(instructions[at], written.get(at, "")) for at in own]
            places = [Place(symbol, numbers[at], text) for at, text in zip(own, texts, strict=True)]
            last = instructions[end - 1]
            ending, following = _ending_of(last) or "on", number_at.get(end, -1)
            stretch = Stretch(self, [instructions[at] for at in own], places, ending, following)
            block = block_ending_at.get(end)
            targets = [number_at[blocks[n].start] for n in block.successors] if block else []
            if ending == "branch":
                stretch.target = targets[-1] if targets else None
            elif targets and last.text.startswith(("s_branch", "s_setpc")):
                stretch.ending, stretch.following = "on", targets[0]
            stretches.append(stretch)
        if symbol in _FAILED_ASSERTIONS:
            stretches[0] = Stretch(self, [], [Place(symbol, 0, "an assertion failed")], "trap", -1)
        return stretches


def _text_of(instruction: Instruction, as_written: str) -> str:
    """Its plain spelling has lost the names of symbols and labels."""
    return as_written if "@" in as_written or ".Lpost" in as_written else instruction.text


def _ending_of(instruction: Instruction) -> Ending | None:
    if instruction.kind not in ("branches", "barriers", "scalar"):
        return None
    return _ENDINGS.get("_".join(instruction.text.partition(" ")[0].split("_")[:2]))

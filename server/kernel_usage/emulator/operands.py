"""Makes the functions that read and write an instruction's operands.

A reader gives a row of 64 lanes for each running wave; for an SGPR a column, and for a constant one
cell. numpy's broadcasting then lets one rule serve every mix of them.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from kernel_usage.emulator.faults import Place, Unsupported
from kernel_usage.emulator.formats import F64, TYPES, U32, U64, Array, Type
from kernel_usage.emulator.waves import EXEC, FIRST_AGPR, FLAT_SCRATCH, M0, SCC, VCC, Waves
from kernel_usage.isa.operands import Operand, number_in

Reader = Callable[[Waves], Array]
Writer = Callable[[Waves, Array, Array | None], None]  # the bits, and the lanes that get them

# The upper halves of the flat addresses that lead to LDS and to scratch.
SHARED_BASE, PRIVATE_BASE = 0x0001_0000, 0x0002_0000
_APERTURES = {"src_shared_base": SHARED_BASE, "src_private_base": PRIVATE_BASE}
_SCALAR_FILES = {
    "s": 0,
    "vcc": VCC,
    "exec": EXEC,
    "m0": M0,
    "flat_scratch": FLAT_SCRATCH,
    "scc": SCC,
}
_VECTOR_FILES = {"v": 0, "a": FIRST_AGPR}
_FLOAT = re.compile(r"-?\d+\.\d*(e[-+]?\d+)?")
_RELOCATION = re.compile(r"([\w.$]+)@(rel32|gotpcrel32|abs32)@(lo|hi)([-+]\d+)?")
# `s_getpc` gives 0 here, so an address needs none of the bytes that the assembler adds for it.
_PAST_THE_PC = {"lo": 4, "hi": 12}
_DISTANCE_OF_LABELS = re.compile(r"\(\.L\w+-\.L\w+\)(&\d+|>>32)")


@dataclass(frozen=True)
class Context:
    """What decoding one instruction needs besides its operands."""

    arch: str
    place: Place
    address_of: Callable[[str, bool], int]  # of a symbol, or else of a pointer to it
    modifiers: dict[str, str]  # decoding takes out those that it knows

    def take_bits(self, name: str, default: int, count: int) -> list[int]:
        """A modifier such as op_sel:[0,1], with `default` for the places that it leaves out."""
        given = [int(bit) for bit in re.findall(r"\d", self.modifiers.pop(name, ""))]
        return [*given, *[default] * count][: max(count, len(given))]

    def take_number(self, name: str) -> int:
        """A modifier such as offset:16, or 0."""
        number = number_in(self.modifiers.pop(name, "0"))
        if number is None:
            raise Unsupported(f"a symbol as its {name}")
        return number

    def take_flag(self, *names: str) -> bool:
        return [self.modifiers.pop(name, None) for name in names] != [None] * len(names)


def vector_row(operand: Operand) -> int | None:
    """The row of its first register in `Waves.v`, if it is a VGPR or an AGPR."""
    run = operand.registers[0] if len(operand.registers) == 1 else None
    return _VECTOR_FILES[run.file] + run.first if run and run.file in _VECTOR_FILES else None


def vector_rows(operand: Operand) -> slice:
    row = vector_row(operand)
    if row is None:
        raise Unsupported(f"`{operand.text}` in place of a VGPR")
    return slice(row, row + operand.registers[0].size)


def scalar_column(operand: Operand) -> int:
    """The column of its first register in `Waves.s`."""
    run = operand.registers[0] if len(operand.registers) == 1 else None
    if run is None or run.file not in _SCALAR_FILES:
        raise Unsupported(f"the operand `{operand.text}`")
    return _SCALAR_FILES[run.file] + run.first


def bits_reader(operand: Operand, kind: Type, context: Context) -> Reader:
    """Its bits, without any modifier. `kind` tells their number, and what a constant means."""
    if not operand.registers:
        cell = np.full((1, 1), constant_bits(operand.text, kind, context), _holder(kind))
        return lambda _: cell
    row = vector_row(operand)
    if row is not None:
        if kind.bits == 64:
            return lambda w: w.v[row + 1, w.on].astype(U64) << 32 | w.v[row, w.on]
        return lambda w: w.v[row, w.on]
    column = scalar_column(operand)
    if kind.bits < 64:
        return lambda w: w.s[w.on, column : column + 1]
    return lambda w: w.pairs[w.on, column // 2 : column // 2 + 1]


def bits_writer(operand: Operand, bits: int) -> Writer:
    """An SGPR is written whatever the lanes are."""
    row = vector_row(operand)
    if row is not None:

        def write_pair(w: Waves, values: Array, lanes: Array | None) -> None:
            w.write(row, values.astype(U32), lanes)
            w.write(row + 1, (values >> 32).astype(U32), lanes)

        return write_pair if bits == 64 else lambda w, values, lanes: w.write(row, values, lanes)
    return scalar_writer(scalar_column(operand), bits)


def scalar_writer(column: int, bits: int) -> Writer:
    """A function that writes one scalar register, which is a column of `Waves.s`."""
    place = slice(column // 2, column // 2 + 1) if bits == 64 else slice(column, column + 1)

    def write(w: Waves, values: Array, _: Array | None) -> None:
        (w.pairs if bits == 64 else w.s)[w.on, place] = values
        if column >= EXEC:
            w.note_exec()

    return write


def constant_bits(text: str, kind: Type, context: Context) -> int:
    """The bits that the assembler makes of a constant, for an operand of this type."""
    if _FLOAT.fullmatch(text):
        as_float = kind if kind.is_float else TYPES[f"f{max(kind.bits, 32)}"]
        value = 1 / (2 * np.pi) if text.startswith("0.159154") else float(text)
        return int(as_float.to_bits(np.array([value], F64))[0])
    if text in _APERTURES:
        return _APERTURES[text] << (32 if kind.bits == 64 else 0)
    if found := _RELOCATION.fullmatch(text):
        symbol, how, half, added = found.groups()
        offset = int(added or 0) - (0 if how == "abs32" else _PAST_THE_PC[half])
        address = context.address_of(symbol, how == "gotpcrel32") + offset
        return address & 0xFFFF_FFFF if half == "lo" else address >> 32
    # The jump that such a distance is for is known from the control flow.
    number = 0 if text == "off" or _DISTANCE_OF_LABELS.fullmatch(text) else number_in(text)
    if number is None:
        raise Unsupported(f"the operand `{text}`")
    is_literal = 64 < number < 1 << 32
    if is_literal and kind is TYPES["f64"]:
        return number << 32
    if is_literal and kind is TYPES["i64"]:
        number -= number >> 31 << 32
    return number & (1 << max(kind.bits, 32)) - 1


def _holder(kind: Type) -> type[np.generic]:
    return U64 if kind.bits == 64 else U32

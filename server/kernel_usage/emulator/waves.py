"""The registers of many waves, and which of those waves are running."""

import numpy as np

from kernel_usage.emulator.faults import Unsupported
from kernel_usage.emulator.formats import U8, U32, U64, Array

LANES = 64
FIRST_AGPR = 256
ALL_LANES = U64(0xFFFF_FFFF_FFFF_FFFF)
# The columns of `Waves.s` beyond the numbered SGPRs.
FLAT_SCRATCH, VCC, MODE, INDEX, M0, SCC, EXEC = 102, 106, 120, 122, 124, 125, 126
# Fields of MODE. Rounding other than to the nearest, and FP16_OVFL, are not emulated.
F32_DENORMALS, _OTHER_MODES, _OTHER_DENORMALS = 0x30, 0xF | 1 << 23, 0xC0


class Waves:
    """`v[register, on]` and `s[on, register]` are those of the running waves."""

    def __init__(self, count: int) -> None:
        self.count = count
        self.v = np.zeros((2 * FIRST_AGPR, count, LANES), U32)  # only used pages take memory
        self.s = np.zeros((count, 128), U32)
        self.pairs = self.s.view(U64)
        self.numbers: Array = np.arange(count)  # of the running waves, in rising order
        self.on: slice | Array = slice(None)  # the same, as an index
        self.lanes: Array | None = None  # `exec` as booleans; None if all are switched on
        self.flushes = False  # denormal F32 count as zero
        self.ticks = 0  # of the clock that kernels can read

    def select(self, numbers: Array) -> None:
        """Makes these the running waves. A slice spares numpy a copy of every operand."""
        first, last = int(numbers[0]), int(numbers[-1])
        step = int(numbers[1]) - first if len(numbers) > 1 else 1
        is_even = last - first == step * (len(numbers) - 1)
        is_even = is_even and (step == 1 or bool((np.diff(numbers) == step).all()))
        self.numbers, self.on = numbers, slice(first, last + 1, step) if is_even else numbers
        self.note_exec()
        self.note_mode()

    @property
    def exec(self) -> Array:
        """One U64 for each running wave."""
        return self.pairs[self.on, EXEC // 2]

    def note_exec(self) -> None:
        """Call this after any write to `exec`."""
        bits = self.exec
        self.lanes = None if bits.min() == ALL_LANES else lanes_of(bits)

    def note_mode(self) -> None:
        """Call this after any write to MODE."""
        modes = self.s[self.on, MODE]
        mode = int(modes[0])
        is_usual = not mode & _OTHER_MODES and mode & _OTHER_DENORMALS == _OTHER_DENORMALS
        if not is_usual or mode & F32_DENORMALS not in (0, F32_DENORMALS) or (modes != mode).any():
            raise Unsupported(f"floats in MODE {mode:#x}")
        self.flushes = not mode & F32_DENORMALS

    def write(self, row: int | slice, bits: Array, lanes: Array | None) -> None:
        """Writes one VGPR or several, in these lanes of the running waves."""
        if lanes is None:
            self.v[row, self.on] = bits
        else:
            self.v[row, self.on] = np.where(lanes, bits, self.v[row, self.on])


def lanes_of(bits: Array) -> Array:
    """A row of 64 booleans for each U64."""
    octets = np.ascontiguousarray(bits).reshape(-1, 1).view(U8)
    return np.unpackbits(octets, axis=1, bitorder="little").view(bool)


def bits_of(lanes: Array) -> Array:
    """A column with one U64 for each row of 64 booleans."""
    return np.packbits(np.ascontiguousarray(lanes), axis=1, bitorder="little").view(U64)

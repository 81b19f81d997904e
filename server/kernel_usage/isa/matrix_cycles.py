"""For how long a matrix instruction holds its unit.

The figures are those of AMD's amd_matrix_instruction_calculator and LLVM's SISchedule.td.
"""

from __future__ import annotations

import re

from kernel_usage.model.gpus import chip

_SHAPE = re.compile(r"(4|16|32)x\d+x(\d+)")
_FORMATS = re.compile(r"\b(?:cbsz|blgp):(\d)")
_FIRST_NARROW_FORMAT = 2  # 0 and 1 are the formats of 8 bits


def matrix_cycles(text: str, arch: str | None) -> int | None:
    """None where nothing is published."""
    mnemonic, gpu = text.partition(" ")[0], chip(arch or "")
    if not (shape := _SHAPE.search(mnemonic)):
        return None
    side, depth, is_double = int(shape[1]), int(shape[2]), "f64" in mnemonic
    if re.match(r"gfx11[05-]", gpu):
        return 16 if "iu4" in mnemonic else 32
    if re.match(r"gfx12(0|-generic)", gpu):
        return 16 if mnemonic.endswith("f16") else 8
    if not re.match(r"gfx9(0[8a]|4\d|50)", gpu):
        return None
    if side == 4:
        return 16 if is_double else 8
    if is_double:
        return 64 if gpu == "gfx950" else 32
    if "f8f6f4" in mnemonic:
        narrow = [found for found in _FORMATS.findall(text) if int(found) >= _FIRST_NARROW_FORMAT]
        return side if len(narrow) == 2 else 2 * side
    is_at_half_rate = gpu.startswith("gfx90") or (depth <= 4 and "xf32" not in mnemonic)
    return 2 * side if is_at_half_rate else side


def matrix_flops(text: str) -> int:
    """The FLOPs of a whole wave. A small shape may stand for several blocks of results."""
    shape = re.match(r"\w*?_(\d+)x(\d+)x(\d+)\S* [va]\[(\d+):(\d+)\]", text)
    if shape is None:
        return 0
    rows, columns, depth, first, last = map(int, shape.groups())
    results = (last - first + 1) * 64 if "mfma" in text and "f64" not in text else rows * columns
    return 2 * results * depth

"""The summary of a kernel's instructions. A run keeps it, so runs compare without assembly."""

from __future__ import annotations

from typing import Any, TypedDict

# The `data` of a kernel that reads constants which we cannot see.
UNKNOWN_DATA = "unknown"


class _Counts(TypedDict):
    digest: str  # of the instructions, with those of its callees
    mix: dict[str, int]  # instructions by kind
    matrix: dict[str, int]  # matrix instructions by shape
    spills: dict[str, int]  # instructions by `Instruction.spill`
    spills_in_loops: dict[str, int]


class Code(_Counts, total=False):
    """It is stored and sent as it is, so it holds only what JSON can."""

    bytes: int | None
    data: str  # a digest of the constants that it reads, or UNKNOWN_DATA
    form: str  # "disassembly", "ptx" or "sass", which spell instructions in their own ways
    file: str  # the kept listing
    hazards: list[dict[str, Any]]  # a few examples, as `Hazard.as_record` gives them
    hazards_unknown: str  # why there may be more, in words that can follow "because"
    needs_assembler: bool  # macros or encoded words hide some instructions
    virtual_registers: int  # in PTX


NO_CODE: Code = {"digest": "", "mix": {}, "matrix": {}, "spills": {}, "spills_in_loops": {}}


def code_identity(code: Code | None) -> tuple[str, str | None] | None:
    """Equal for two kernels whose instructions and constants cannot be told apart."""
    return (code["digest"], code.get("data")) if code else None


def is_same_code(old: Code | None, new: Code | None) -> bool | None:
    """None if one side does not show its instructions in that form, or the data that they read."""
    if not old or not new or old.get("form") != new.get("form"):
        return None
    if old["digest"] != new["digest"]:
        return False
    data = old.get("data"), new.get("data")
    return None if data.count(None) == 1 or UNKNOWN_DATA in data else data[0] == data[1]

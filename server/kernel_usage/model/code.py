"""The summary of a kernel's instructions. A run keeps it, so runs compare without assembly."""

from __future__ import annotations

import operator
from typing import Any, Literal, TypedDict

CodeChange = Literal["identical", "renumbered", "reordered", "different"]

# The `data` of a kernel that reads constants which we cannot see.
UNKNOWN_DATA = "unknown"
# The `spill` of an access to private memory that may be a spill, or may be a variable's.
UNDETERMINED = "undetermined"
# The kinds of hazard.
LOAD, LDS_LOAD, EARLY_CLOBBER = "load", "lds_load", "early_clobber"
LDS_RACE, WAIT_STATES = "lds_race", "wait_states"
OUR_FAULT = "of a fault in our model"  # starts a reason why a figure is unknown


class LoopCost(TypedDict):
    """One iteration of one wave. See `isa/loop_cost.py`."""

    flops: int  # of its matrix instructions, or without any of its vector ones
    matrix_cycles: int | None
    vector_cycles: int
    lds_cycles: int | None
    memory_bytes: int
    memory_cycles: int
    wave_cycles: int  # if no other wave runs while it waits
    stalls: dict[str, int]  # the parts of those in which it waits for "memory" and for the "lds"
    instructions: int
    bunches: dict[str, int]  # the most accesses of each kind between two matrix instructions


class _Counts(TypedDict):
    digest: str  # of the instructions, with those of its callees
    mix: dict[str, int]  # instructions by kind
    matrix: dict[str, int]  # matrix instructions by shape
    spills: dict[str, int]  # instructions by `Instruction.spill`
    spills_in_loops: dict[str, int]


class Code(_Counts, total=False):
    """The summary of a kernel's instructions. It is stored and sent as JSON."""

    bytes: int | None
    only_traps: bool  # no path gets to its end without one
    stores: int  # instructions that write global memory
    data: str  # a digest of the constants that it reads, or UNKNOWN_DATA
    form: str  # "disassembly", "ptx" or "sass", which spell instructions in their own ways
    file: str  # the kept listing
    hazards: list[dict[str, Any]]  # a few examples, as `Hazard.as_record` gives them
    hazards_unknown: str  # why there may be more, in words that can follow "because"
    races_unknown: str  # why `races_searched` is false, likewise
    spills_in_main_loop: dict[str, int]  # if it has one
    main_loop: LoopCost  # likewise
    unknown_ways: int  # among the LDS accesses that `bank_conflict` is about
    why_ways_unknown: str  # for most of those, in words that can follow "because"
    # From a launch on the emulator: its `dynamic_lds` and `occupancy`, and by the number of each
    # instruction that touched LDS, the most ways that it had.
    launch: dict[str, int]
    measured_ways: dict[str, int]
    has_arrays_in_lds: bool  # the compiler has moved private arrays there
    # Digests without register numbers: of all; without the waits; and without their order too.
    likeness: list[str]
    needs_assembler: bool  # macros or encoded words hide some instructions
    virtual_registers: int  # in PTX


NO_CODE: Code = {"digest": "", "mix": {}, "matrix": {}, "spills": {}, "spills_in_loops": {}}


def hazard_kinds(code: Code | None) -> set[str]:
    """Each kind that it has is among its examples."""
    return {one.get("kind", LOAD) for one in (code or NO_CODE).get("hazards", ())}


def code_identity(code: Code | None) -> tuple[str, str | None] | None:
    """Equal for two kernels whose instructions and constants cannot be told apart."""
    return (code["digest"], code.get("data")) if code else None


def code_change(old: Code | None, new: Code | None) -> CodeChange | None:
    """None if a side does not show enough, as a run of an earlier release may not."""
    is_same = is_same_code(old, new)
    if is_same is None or not old or not new:
        return None
    if is_same or old.get("data") != new.get("data"):
        return "identical" if is_same else "different"
    if "likeness" not in old or "likeness" not in new:
        work = [{**code["mix"], "waits": 0} for code in (old, new)]
        return None if work[0] == work[1] else "different"
    same_sequence, same_order, same_work = map(operator.eq, old["likeness"], new["likeness"])
    if same_sequence:
        return "renumbered"
    return "reordered" if same_work and not same_order else "different"


def is_same_code(old: Code | None, new: Code | None) -> bool | None:
    """None if one side does not show its instructions in that form, or the data that they read."""
    if not old or not new or old.get("form") != new.get("form"):
        return None
    if old["digest"] != new["digest"]:
        return False
    data = old.get("data"), new.get("data")
    return None if data.count(None) == 1 or UNKNOWN_DATA in data else data[0] == data[1]

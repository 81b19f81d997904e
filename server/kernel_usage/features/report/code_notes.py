"""What the instructions of one kernel say about it."""

from kernel_usage.model.code import UNDETERMINED, Code

_GLOBAL_HEAVY = 0.25  # the share of the instructions from which global memory is worth a note


def code_notes(code: Code, vendor: str) -> list[str]:
    """Sentences on a kernel's `code`: its kind of work, and its use of private memory."""
    notes = [*_notes_on_the_mix(code, vendor), *_notes_on_private_memory(code, vendor)]
    if "virtual_registers" in code:
        notes.append(
            f"Its PTX declares {code['virtual_registers']} virtual registers, not real ones."
        )
    return notes


def spill_accesses(counts: dict[str, int]) -> int:
    """The loads and stores among a kernel's `spills` or `spills_in_loops`."""
    return counts.get("stores", 0) + counts.get("loads", 0)


def _notes_on_the_mix(code: Code, vendor: str) -> list[str]:
    notes, mix = [], code["mix"]
    if vendor == "amd" and mix.get("other"):
        notes.append(
            f"{mix['other']} of its instructions are of no known kind. If they are assembler "
            "macros, what they expand to is not counted."
        )
    elif not code["matrix"]:
        notes.append(f"It has no {'matrix' if vendor == 'amd' else 'tensor core'} instructions.")
    working = sum(mix.values()) - mix.get("waits", 0)
    share = mix.get("global", 0) / working if working else 0
    if share >= _GLOBAL_HEAVY:
        notes.append(f"Global memory dominates: {share:.0%} of its instructions, as written.")
    return notes


def _notes_on_private_memory(code: Code, vendor: str) -> list[str]:
    notes = []
    if spills := spill_accesses(code["spills"]):
        notes.append(_spill_cost(code, "spill" if vendor == "amd" else "local memory"))
    undetermined = code["spills"].get(UNDETERMINED, 0)
    if undetermined:
        perhaps_in_loops = code["spills_in_loops"].get(UNDETERMINED, 0)
        notes.append(
            f"Whether {undetermined} scratch accesses are spills is unknown, as the compiler left "
            f"no comments on them. {perhaps_in_loops} of them lie in loops."
        )
    variables = code["mix"].get("scratch", 0) - spills - undetermined
    if variables > 0:
        notes.append(
            f"{variables} scratch accesses are no spills: private variables live in memory."
        )
    return notes


def _spill_cost(code: Code, what: str) -> str:
    """Where a kernel's spill loads and stores lie, and so how often they are paid."""
    spills, in_loops = spill_accesses(code["spills"]), spill_accesses(code["spills_in_loops"])
    if not in_loops:
        return f"None of its {spills} {what} loads and stores is in a loop, so each is paid once."
    if "spills_in_main_loop" not in code:
        return f"{in_loops} of its {spills} {what} loads and stores lie in loops."
    in_main = spill_accesses(code["spills_in_main_loop"])
    text = f"{in_main or 'None'} of its {spills} {what} loads and stores lie in the main loop"
    if others := in_loops - in_main:
        text += f", and {others} in other loops"
    return f"{text}." + (" Those of the main loop are paid in every iteration." if in_main else "")

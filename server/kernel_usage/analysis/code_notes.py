"""What the instructions of one kernel say about it."""

from typing import Any

_GLOBAL_HEAVY = 0.25


def code_notes(code: dict[str, Any], vendor: str) -> list[str]:
    notes, mix = [], code["mix"]
    if not code["matrix"]:
        notes.append(f"It has no {'matrix' if vendor == 'amd' else 'tensor core'} instructions.")
    working = sum(mix.values()) - mix.get("waits", 0)
    if working and (share := mix.get("global", 0) / working) >= _GLOBAL_HEAVY:
        notes.append(f"Global memory dominates: {share:.0%} of its instructions, as written.")
    total, looped = (
        code[counts].get("stores", 0) + code[counts].get("loads", 0)
        for counts in ("spills", "spills_in_loops")
    )
    if total:
        what = "spill" if vendor == "amd" else "local memory"
        cost = "where they are paid again and again" if looped else "so each is paid only once"
        notes.append(f"{looped} of its {total} {what} loads and stores lie in loops, {cost}.")
    if (others := mix.get("scratch", 0) - total) > 0:
        notes.append(f"{others} scratch accesses are no spills: private variables live in memory.")
    if "virtual_registers" in code:
        notes.append(
            f"Its PTX declares {code['virtual_registers']} virtual registers, not real ones."
        )
    return notes

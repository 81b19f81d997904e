"""What bounds a loop, from the costs of one wave and from how many waves share a SIMD.

    matrix 512   vector 130   LDS 380   memory 256   one wave alone 1,400, of them 700 for memory

With one wave it is bound by memory, and the matrix unit is busy for 512 / 1,400 of the time at
most. Three waves can fill each other's waits, and then the matrix unit is the bound.
"""

from typing import Literal, NamedTuple

from kernel_usage.model.code import LoopCost
from kernel_usage.model.kernel import Kernel

Unit = Literal["matrix", "vector", "lds", "memory"]

UNIT_NAMES = {
    "matrix": "the matrix unit",
    "vector": "the vector unit",
    "lds": "the LDS",
    "memory": "memory",
}
_NEGLIGIBLE = 1.25  # a wave that needs at most so much more than its busiest unit is bound by that
_BUNCH = 4  # accesses in a row, from which on they count as bunched
_ACCESSES = {"global_loads": "loads", "lds_reads": "LDS reads", "lds_writes": "LDS writes"}


class Bound(NamedTuple):
    """`cycles` are those of a SIMD, for one iteration of one of its waves."""

    cycles: int
    by: Unit
    matrix_busy: float | None


def unit_cycles(cost: LoopCost) -> dict[Unit, int]:
    """A figure that is not published for the GPU counts as 0."""
    return {
        "matrix": cost["matrix_cycles"] or 0,
        "lds": cost["lds_cycles"] or 0,
        "vector": cost["vector_cycles"],
        "memory": cost["memory_cycles"],
    }


def bound_of(cost: LoopCost, waves: int | None) -> Bound | None:
    """None if a unit's cycles are unknown."""
    if cost["matrix_cycles"] is None or cost["lds_cycles"] is None or not waves:
        return None
    units = unit_cycles(cost)
    by = max(units, key=units.__getitem__)
    cycles = max(units[by], cost["wave_cycles"] // waves, 1)
    if cycles > units[by] * _NEGLIGIBLE:
        stalls = cost["stalls"]
        causes: dict[Unit, int] = {"memory": stalls["memory"], "lds": stalls["lds"]}
        causes["vector"] = max(cost["wave_cycles"] - units["matrix"] - sum(stalls.values()), 0)
        by = max(causes, key=causes.__getitem__)
    return Bound(cycles, by, round(units["matrix"] / cycles, 2) if units["matrix"] else None)


def main_loop_of(kernel: Kernel) -> LoopCost | None:
    """A run of an earlier release has none."""
    return kernel.code.get("main_loop") if kernel.code else None


def loop_figures(kernel: Kernel, flops: int) -> dict[str, int | float | str | None]:
    """Its main loop's, for as much work as `flops`, so that two tiles can be compared."""
    cost = main_loop_of(kernel)
    if cost is None:
        return {}
    bound = bound_of(cost, kernel.occupancy)
    scale = flops / cost["flops"] if flops and cost["flops"] else 1
    amounts = {
        "cycles": bound and bound.cycles,
        "matrix_cycles": cost["matrix_cycles"],
        "lds_cycles": cost["lds_cycles"],
        "vector_cycles": cost["vector_cycles"],
        "memory_bytes": cost["memory_bytes"],
    }
    return {
        **{name: value and round(value * scale) for name, value in amounts.items()},
        "bound_by": bound and bound.by,
        "matrix_busy": bound and bound.matrix_busy,
    }


def loop_changes(old: Kernel, new: Kernel) -> dict[str, list[int | float | str | None]]:
    """[before, after] where they differ, both for the work of one of the earlier iterations."""
    then, now = main_loop_of(old), main_loop_of(new)
    if then is None or now is None:
        return {}
    before, after = (loop_figures(kernel, then["flops"]) for kernel in (old, new))
    return {name: [before[name], after[name]] for name in before if before[name] != after[name]}


def bunching(old: Kernel, new: Kernel) -> str | None:
    """A sentence, if accesses that were spread between matrix instructions no longer are."""
    then, now = main_loop_of(old), main_loop_of(new)
    if then is None or now is None or then["flops"] != now["flops"]:
        return None
    parts = [
        f"{now['bunches'][kind]} {_ACCESSES[kind]} in a row, from {most}"
        for kind, most in then["bunches"].items()
        if now["bunches"].get(kind, 0) >= max(2 * most, _BUNCH) and most
    ]
    start = "accesses that were spread between its matrix instructions are now bunched"
    return f"{start}: {', and '.join(parts)}" if parts else None

"""Gives a kernel the figures of its main loop: `bank_conflict` and `loop_spills`."""

from __future__ import annotations

from collections import Counter
from typing import Iterable, Sequence

from kernel_usage.isa.amd import Function, makes_calls
from kernel_usage.isa.amd_spills import sgpr_spill_places
from kernel_usage.isa.lanes.banks import banked_accesses, serve_all
from kernel_usage.isa.lanes.walk import Launch
from kernel_usage.isa.loops import loops_of, main_loop_among
from kernel_usage.model.code import UNDETERMINED
from kernel_usage.model.kernel import Kernel


def add_loop_figures(kernel: Kernel, functions: Sequence[Function]) -> None:
    """The kernel's own function comes first, and then those of its callees that are at hand."""
    assert kernel.code is not None
    if any(function.obstacle for function in functions):
        return
    sees_all = len(functions) > 1 or not makes_calls(functions[0])
    main = main_loop_among(loops_of(functions), functions)
    if main:
        spills = spills_in(main.function, main.places, kernel, main.function is functions[0])
        kernel.code["spills_in_main_loop"] = spills
        kernel.loop_spills = None if UNDETERMINED in spills else sum(spills.values())
    elif sees_all:
        kernel.loop_spills = 0

    ways: list[int | None] = []
    for function in [main.function] if main else functions:
        places = main.places if main else range(len(function.instructions))
        launch = Launch.of(kernel, function is functions[0])
        served = serve_all(function, launch, banked_accesses(function, places))
        ways += [one.ways for one in served.values()]
    may_have_more = makes_calls(main.function, main.places) if main else not sees_all
    if may_have_more:
        ways.append(None)
    most = max(filter(None, ways), default=None)
    kernel.bank_conflict = None if most == 1 and None in ways else most
    kernel.code["unknown_ways"] = ways.count(None)


def spills_in(
    function: Function, places: Iterable[int], kernel: Kernel, is_kernel: bool
) -> dict[str, int]:
    """The spill instructions among them, by kind. The kernel's figures leave out its callees."""
    marks = {at: mark for at in places if (mark := function.instructions[at].spill)}
    may_spill_sgprs = "lane_moves" in marks.values() and (kernel.sgpr_spill != 0 or not is_kernel)
    of_sgprs = sgpr_spill_places(function.instructions) if may_spill_sgprs else set()
    return dict(Counter(m for at, m in marks.items() if m != "lane_moves" or at in of_sgprs))

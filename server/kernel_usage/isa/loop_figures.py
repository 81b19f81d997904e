"""Gives a kernel the figures of its main loop: `bank_conflict`, `loop_spills` and its costs."""

from __future__ import annotations

from collections import Counter
from functools import partial
from typing import Iterable, Sequence

from kernel_usage.isa.amd import Function, makes_calls
from kernel_usage.isa.amd_spills import sgpr_spill_places
from kernel_usage.isa.failing import failing_alone
from kernel_usage.isa.lanes.banks import Served, banked_accesses, serve_all
from kernel_usage.isa.lanes.launch import Launch
from kernel_usage.isa.loop_cost import Costs
from kernel_usage.isa.loops import loops_of, main_loop_among
from kernel_usage.model.code import UNDETERMINED, Code
from kernel_usage.model.kernel import Kernel


def add_loop_figures(kernel: Kernel, functions: Sequence[Function]) -> None:
    """The kernel's own function comes first, and then those of its callees that are at hand."""
    code = kernel.code
    assert code is not None
    kernel.bank_conflict = kernel.loop_spills = None
    code.pop("why_ways_unknown", None)
    code.pop("main_loop", None)
    if not any(function.obstacle for function in functions):
        with failing_alone(partial(code.__setitem__, "why_ways_unknown")):
            _add_figures(kernel, code, functions)


def _add_figures(kernel: Kernel, code: Code, functions: Sequence[Function]) -> None:
    sees_all = len(functions) > 1 or not makes_calls(functions[0])
    main = main_loop_among(loops_of(functions), functions)
    if main:
        spills = spills_in(main.function, main.places, kernel, main.function is functions[0])
        code["spills_in_main_loop"] = spills
        kernel.loop_spills = None if UNDETERMINED in spills else sum(spills.values())
    elif sees_all:
        kernel.loop_spills = 0

    served: list[Served] = []
    for function in [main.function] if main else functions:
        places = main.places if main else range(len(function.instructions))
        launch = Launch.of(kernel, function is functions[0])
        own = serve_all(function, launch, banked_accesses(function, places))
        served += own.values()
        if main:
            code["main_loop"] = Costs(main, launch, own).summary()
    reasons = [one.why_unknown for one in served if one.why_unknown]
    may_have_more = makes_calls(main.function, main.places) if main else not sees_all
    if may_have_more:
        reasons.append("it calls a function, which may use LDS")
    most = max((one.ways for one in served if one.ways), default=None)
    kernel.bank_conflict = None if most == 1 and reasons else most
    code["unknown_ways"] = len(reasons)
    if reasons:
        code["why_ways_unknown"] = Counter(reasons).most_common(1)[0][0]


def spills_in(
    function: Function, places: Iterable[int], kernel: Kernel, is_kernel: bool
) -> dict[str, int]:
    """The spill instructions among them, by kind. The kernel's figures leave out its callees."""
    marks = {at: mark for at in places if (mark := function.instructions[at].spill)}
    may_spill_sgprs = "lane_moves" in marks.values() and (kernel.sgpr_spill != 0 or not is_kernel)
    of_sgprs = sgpr_spill_places(function.instructions) if may_spill_sgprs else set()
    return dict(Counter(m for at, m in marks.items() if m != "lane_moves" or at in of_sgprs))

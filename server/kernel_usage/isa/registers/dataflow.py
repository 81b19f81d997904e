"""Carries a set of facts, as the bits of one integer, forwards through a control-flow graph."""

from collections.abc import Callable
from functools import reduce
from operator import and_, or_

from kernel_usage.isa.control_flow import ControlFlow


def facts_before(
    flow: ControlFlow, after: Callable[[int, int], int], on_every_path: bool = False
) -> list[int]:
    """For each instruction, the facts that hold on some path to it, or else on every path.

    `after(index, facts)` gives the facts after an instruction. None hold at the entry.
    """
    facts = [0] * (flow.blocks[-1].end if flow.blocks else 0)
    at_end: dict[int, int] = {}
    is_settled = False
    while not is_settled:
        is_settled = True
        for number, block in enumerate(flow.blocks):
            arriving = [at_end[source] for source in block.predecessors if source in at_end]
            if number == 0:
                arriving.append(0)
            if not arriving:
                continue
            known = reduce(and_ if on_every_path else or_, arriving)
            if number in at_end and known == facts[block.start]:
                continue
            for index in range(block.start, block.end):
                facts[index] = known
                known = after(index, known)
            at_end[number], is_settled = known, False
    return facts

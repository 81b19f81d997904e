"""Finds registers that are used while a load into them may still be in flight.

The compiler waits for its own loads, but it does not see those in inline assembly. If it spills,
copies or reuses the destination of one before the author's wait, the kernel computes garbage.
"""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, field
from typing import Any, Iterator, NamedTuple

from kernel_usage.isa.amd import Function
from kernel_usage.isa.effects import effects_of
from kernel_usage.isa.hazard_counters import (
    Access,
    generation_of,
    register_count,
    register_names,
    register_set,
    wait_text,
)
from kernel_usage.isa.hazard_paths import (
    ADDRESS_SPACE,
    CALLER,
    SOME_PATHS,
    Outcome,
    OutOfSteps,
    Paths,
)
from kernel_usage.isa.instructions import Instruction
from kernel_usage.model.kernel import Kernel

EXAMPLES_KEPT = 3
_MEMORY_KINDS = ("global", "scratch", "lds", "other")
_SCALAR_LOADS = ("s_load", "s_buffer_load", "s_scratch_load")
_COPIES = ("v_mov_b", "v_pk_mov_b", "v_dual_mov_b", "v_accvgpr_", "s_mov_b")
_LONGEST_TEXT = 120


class Hazard(NamedTuple):
    """One instruction that uses a load's registers too early. Places are indices in a function."""

    load: Instruction
    load_at: int
    use: Instruction
    use_at: int
    registers: int  # as a set
    doubt: str | None  # None if it is certain
    missing_wait: str  # just before the use, it would remove the hazard
    callee: str | None = None

    @property
    def is_spill(self) -> bool:
        """Whether the use is a spill, to scratch or to an AGPR."""
        return self.use.spill in ("stores", "agpr_moves")

    @property
    def action(self) -> str:
        """What the use does to the registers, as in "v4 is spilled"."""
        if self.doubt == CALLER:
            return "returned"
        if not register_set(effects_of(self.use).reads) & self.registers:
            return "overwritten"
        if self.is_spill:
            return "spilled"
        return "copied" if self.use.text.startswith(_COPIES) else "read"

    def as_record(self) -> dict[str, Any]:
        """As a run stores it, and as an answer shows it."""
        record = {
            "registers": register_names(self.registers),
            "action": self.action,
            "certain": self.doubt is None,
            "doubt": self.doubt,
            "load": self.load.text[:_LONGEST_TEXT],
            "load_at": self.load_at,
            "use": self.use.text[:_LONGEST_TEXT],
            "use_at": self.use_at,
            "missing_wait": self.missing_wait,
            "callee": self.callee,
        }
        return {name: value for name, value in record.items() if value is not None}


@dataclass
class HazardSearch:
    """The hazards of a kernel and of the functions that it calls."""

    hazards: list[Hazard] = field(default_factory=list)
    is_complete: bool = True  # every load was followed to its end

    def add_function(
        self, function: Function, arch: str | None, every_load: bool, callee: str | None = None
    ) -> None:
        """Follows the loads in inline assembly, or `every_load` where these are not marked."""
        candidates = _possible_loads(function, every_load)
        if not candidates:
            return
        generation = generation_of(arch)
        if generation is None:
            self.is_complete = False
            return
        paths = Paths(function, generation)
        try:
            for index in candidates:
                step = paths.step(index)
                self.is_complete &= step.is_understood
                if step.access and step.access.loads:
                    found = self._hazards_of(paths, index, step.access)
                    self.hazards += [hazard._replace(callee=callee) for hazard in found]
        except OutOfSteps:
            self.is_complete = False

    def count(self, only_certain: bool = False) -> int | None:
        """How many registers have a hazard. None if it found none but could not look everywhere."""
        registers = 0
        for hazard in self.hazards:
            if hazard.doubt is None or not only_certain:
                registers |= hazard.registers
        return register_count(registers) if registers or self.is_complete else None

    def examples(self) -> list[dict[str, Any]]:
        """The few that are most worth reading: the certain ones first, and of those the spills."""
        ranked = sorted(self.hazards, key=lambda h: (bool(h.doubt), not h.is_spill, h.use_at))
        return [hazard.as_record() for hazard in ranked[:EXAMPLES_KEPT]]

    def record_in(self, kernel: Kernel) -> None:
        """Sets its counts, and adds the examples to the summary of its code."""
        kernel.hazards, kernel.certain_hazards = self.count(), self.count(only_certain=True)
        if self.hazards and kernel.code is not None:
            kernel.code["hazards"] = self.examples()

    def _hazards_of(self, paths: Paths, load: int, access: Access) -> Iterator[Hazard]:
        outcomes = [_follow(paths, load, access, counter) for counter in access.counters]
        self.is_complete &= all(outcome.is_understood for outcome in outcomes)
        for use in sorted({use for outcome in outcomes for use in outcome.uses}):
            registers, counts = 0, {}
            for counter, outcome in zip(access.counters, outcomes):
                if use in outcome.uses:
                    registers |= outcome.uses[use].registers
                    counts[counter] = outcome.uses[use].later
            doubt = next(filter(None, (_doubt(paths, load, use, one) for one in outcomes)), None)
            wait = wait_text(counts, paths.generation)
            loading, using = paths.step(load).instruction, paths.step(use).instruction
            yield Hazard(loading, load, using, use, registers, doubt, wait)


def _possible_loads(function: Function, every_load: bool) -> list[int]:
    return [
        index
        for index, one in enumerate(function.instructions)
        if (every_load or one.is_inline_assembly)
        and (one.kind in _MEMORY_KINDS or one.text.startswith(_SCALAR_LOADS))
    ]


def _follow(paths: Paths, load: int, access: Access, counter: str) -> Outcome:
    """Only a use that depends on branches is worth the time to ask which paths can run."""
    outcome = paths.follow(load, access, counter, only_feasible=False)
    if any(use.registers & outcome.spared for use in outcome.uses.values()):
        with contextlib.suppress(OutOfSteps):
            return paths.follow(load, access, counter, only_feasible=True)
    return outcome


def _doubt(paths: Paths, load: int, use: int, outcome: Outcome) -> str | None:
    """A hazard is certain if no path from the load escapes it, or if no path to the use does."""
    if use not in outcome.uses:
        return ADDRESS_SPACE  # a flat load, for which one of its two counters was waited
    registers, doubt, _ = outcome.uses[use]
    if doubt or not registers & outcome.spared:
        return doubt
    return None if paths.is_always_in_flight(load, use, outcome) else SOME_PATHS

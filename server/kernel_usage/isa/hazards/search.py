"""Runs all the searches for hazards on one kernel.

A hazard is a value that may be wrong for want of a wait, a barrier or a constraint:

    ;;#ASMSTART
    global_load_dword v5, v[2:3], off     the compiler does not know that this is a load
    ;;#ASMEND
    scratch_store_dword off, v5, off      so it spills v5 before the data are there
    s_waitcnt vmcnt(0)                    the author's wait comes too late

`paths.py` finds that, by following each such load on every path until a wait covers it. The rules
for waits are those of LLVM's SIInsertWaitcnts pass; see `counters.py`. `lds.py`, `races.py`,
`wait_states.py` and `clobbers.py` find the other kinds.
"""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, field
from typing import Any, Iterator, NamedTuple, Sequence

from kernel_usage.isa.accesses import lds_access
from kernel_usage.isa.amd import Function, makes_calls
from kernel_usage.isa.control_flow import OutOfSteps
from kernel_usage.isa.effects import effects_of
from kernel_usage.isa.failing import failing_alone
from kernel_usage.isa.hazards.clobbers import NO_SOURCE, AsmSources, clobbers_in
from kernel_usage.isa.hazards.counters import (
    SCALAR_LOADS,
    Access,
    generation_of,
    register_count,
    register_names,
    register_set,
    wait_text,
)
from kernel_usage.isa.hazards.footprints import Footprints
from kernel_usage.isa.hazards.lds import LdsSearch
from kernel_usage.isa.hazards.paths import ADDRESS_SPACE, CALLER, SOME_PATHS, Outcome, Paths
from kernel_usage.isa.hazards.races import RaceSearch
from kernel_usage.isa.hazards.wait_states import early_results
from kernel_usage.isa.instructions import Instruction, numbers_of
from kernel_usage.isa.lanes.launch import Launch
from kernel_usage.model.code import EARLY_CLOBBER, LDS_LOAD, LDS_RACE, LOAD, WAIT_STATES
from kernel_usage.model.kernel import Kernel

EXAMPLES_KEPT = 3  # of each kind
_MEMORY_KINDS = ("global", "scratch", "lds", "other")
_COPIES = ("v_mov_b", "v_pk_mov_b", "v_dual_mov_b", "v_accvgpr_", "s_mov_b")
_LONGEST_TEXT = 120
_KINDS = (LOAD, LDS_LOAD, LDS_RACE, WAIT_STATES, EARLY_CLOBBER)
_NO_GPU = "the GPU is not known. Give `arch`"
_TOO_MANY_PATHS = "it has too many paths to follow"


class Hazard(NamedTuple):
    """One instruction that finds a wrong value. Places are indices in a function."""

    kind: str
    load: Instruction  # or whatever else comes first: a write, an access, a matrix instruction
    load_at: int
    use: Instruction
    use_at: int
    registers: int  # as a set
    doubt: str | None  # None if it is certain
    missing: str  # the wait just before the use, the barrier or the constraint that would mend it
    line: str | None = None  # of the statement of inline assembly
    callee: str | None = None

    @property
    def is_spill(self) -> bool:
        """Whether the use is a spill, to scratch or to an AGPR."""
        return self.use.spill in ("stores", "agpr_moves")

    @property
    def action(self) -> str:
        """What the use does to the registers, as in "v4 is spilled"."""
        if self.kind == LDS_RACE:
            return "raced for in LDS"
        if self.kind in (LDS_LOAD, EARLY_CLOBBER):
            return "clobbered" if self.kind == EARLY_CLOBBER else "read from LDS"
        if self.doubt == CALLER:
            return "returned"
        if not register_set(effects_of(self.use).reads) & self.registers:
            return "overwritten"
        if self.is_spill:
            return "spilled"
        return "copied" if self.use.text.startswith(_COPIES) else "read"

    def as_record(self) -> dict[str, Any]:
        """The hazard as a run stores it, and as an answer shows it."""
        record = {
            "kind": self.kind,
            "registers": register_names(self.registers),
            "action": self.action,
            "certain": self.doubt is None,
            "doubt": self.doubt,
            "load": self.load.text[:_LONGEST_TEXT],
            "load_at": self.load_at,
            "use": self.use.text[:_LONGEST_TEXT],
            "use_at": self.use_at,
            "missing_constraint" if self.kind == EARLY_CLOBBER else "missing_wait": self.missing,
            "load_line": self.line,
            "callee": self.callee,
        }
        return {name: value for name, value in record.items() if value is not None}


@dataclass
class HazardSearch:
    """The hazards of a kernel and of the functions that it calls."""

    kernel: Kernel
    sources: AsmSources | None = field(default_factory=AsmSources)  # None: leave out clobbers
    hazards: list[Hazard] = field(default_factory=list)
    obstacle: str | None = None  # why there may be more, in words that can follow "because"
    race_obstacle: str | None = None  # the same for races between waves

    def add_functions(self, functions: Sequence[tuple[str, Function]]) -> None:
        """The kernel's own comes first. Each has its symbol."""
        for number, (symbol, function) in enumerate(functions):
            is_alone = not number and not makes_calls(function)
            generation = generation_of(self.kernel.arch)
            flat_is_global = is_alone and (generation or 0) >= 9 and not _points_into_lds(function)
            paths = Paths(function, generation, flat_is_global) if generation else None
            footprints = Footprints(function, Launch.of(self.kernel, is_kernel=not number))
            found: list[Hazard] = []
            with failing_alone(self._stop):
                self._search(footprints, paths, found)
            if not number:
                with failing_alone(self._stop_races):
                    found += self._races(footprints, paths, [one for _, one in functions[1:]])
            numbers, callee = (
                numbers_of(function.instructions if found else ()),
                symbol if number else None,
            )
            self.hazards += [
                one._replace(
                    callee=callee, load_at=numbers[one.load_at], use_at=numbers[one.use_at]
                )
                for one in found
            ]

    def _search(self, footprints: Footprints, paths: Paths | None, found: list[Hazard]) -> None:
        """Follows the loads in inline assembly, or every load where those are not marked."""
        function = footprints.function
        instructions = function.instructions
        loads = [
            index
            for index, one in enumerate(instructions)
            if (one.statement or not function.marks_inline_assembly)
            and (one.kind in _MEMORY_KINDS or one.text.startswith(SCALAR_LOADS))
        ]
        fills_lds = any(instructions[at].kind != "lds" for at in footprints.accesses)
        self._stop(function.obstacle)
        if paths is None and (loads or fills_lds):
            self._stop(_NO_GPU)
        elif paths:
            try:
                for index in loads:
                    found += self._early_uses(paths, index)
                if fills_lds and not function.obstacle:
                    found += self._early_reads(footprints, paths)
            except OutOfSteps:
                self._stop(_TOO_MANY_PATHS)
        if not function.obstacle:
            found += self._clobbers(function)
            for first, use, registers, lacking, doubt in early_results(function, self.kernel.arch):
                pair = instructions[first], first, instructions[use], use
                found.append(Hazard(WAIT_STATES, *pair, registers, doubt, f"s_nop {lacking - 1}"))

    def _races(
        self, footprints: Footprints, paths: Paths | None, callees: Sequence[Function]
    ) -> Iterator[Hazard]:
        function = footprints.function
        uses_lds = footprints.accesses or self.kernel.lds_size != 0 or self.kernel.dynamic_lds
        if footprints.launch.waves == 1 or not (uses_lds or function.obstacle):
            return
        is_all_here = callees or not makes_calls(function)
        if not is_all_here or any(map(_uses_lds, callees)):
            self._stop_races("it calls a function, which may use LDS")
            return
        if any(map(_has_flat_accesses, [function, *callees])) and _points_into_lds(function):
            self._stop_races("it reaches LDS through flat addresses")
        if function.obstacle or (footprints.accesses and paths is None):
            self._stop_races(function.obstacle or _NO_GPU)
        elif footprints.accesses and paths:
            try:
                search = RaceSearch(footprints, paths)
            except OutOfSteps:
                self._stop_races(_TOO_MANY_PATHS)
                return
            self._stop_races(search.obstacle)
            for first_at, second_at, doubt, missing in search.races:
                first, second = function.instructions[first_at], function.instructions[second_at]
                registers = _data_of(second) or _data_of(first)
                registers = registers or register_set(effects_of(second).reads[:1])
                yield Hazard(
                    LDS_RACE, first, first_at, second, second_at, registers, doubt, missing
                )

    def count(self, only_certain: bool = False) -> int | None:
        """How many registers have a hazard. None if it found none but could not look everywhere."""
        registers = 0
        for hazard in self.hazards:
            if hazard.doubt is None or not only_certain:
                registers |= hazard.registers
        return register_count(registers) if registers or not self.obstacle else None

    def examples(self) -> list[dict[str, Any]]:
        """The few that are most worth reading: the certain ones first, and of those the spills."""
        ranked = sorted(self.hazards, key=lambda h: (bool(h.doubt), not h.is_spill, h.use_at))
        of_each_kind = [[one for one in ranked if one.kind == kind] for kind in _KINDS]
        kept = [hazard for some in of_each_kind for hazard in some[:EXAMPLES_KEPT]]
        return [hazard.as_record() for hazard in sorted(kept, key=lambda h: bool(h.doubt))]

    def record(self) -> None:
        """Sets the kernel's counts, and adds the examples to the summary of its code."""
        kernel = self.kernel
        kernel.hazards, kernel.certain_hazards = self.count(), self.count(only_certain=True)
        race_obstacle = self.race_obstacle or self.obstacle
        kernel.races_searched = not race_obstacle
        assert kernel.code is not None
        for name in ("hazards", "hazards_unknown", "races_unknown"):
            kernel.code.pop(name, None)  # type: ignore[misc]
        if self.hazards:
            kernel.code["hazards"] = self.examples()
        if self.obstacle:
            kernel.code["hazards_unknown"] = self.obstacle
        if race_obstacle:
            kernel.code["races_unknown"] = race_obstacle

    def _stop_races(self, obstacle: str | None) -> None:
        self.race_obstacle = self.race_obstacle or obstacle

    def _stop(self, obstacle: str | None) -> None:
        self.obstacle = self.obstacle or obstacle

    def _early_uses(self, paths: Paths, load: int) -> Iterator[Hazard]:
        loading, _, access, _, _ = paths.step(load)
        if not access or not access.loads:
            return
        outcomes = [_follow(paths, load, access, counter) for counter in access.counters]
        for outcome in outcomes:
            self._stop(outcome.obstacle)
        for use in sorted({use for outcome in outcomes for use in outcome.uses}):
            registers, counts = 0, {}
            for counter, outcome in zip(access.counters, outcomes):
                if use in outcome.uses:
                    registers |= outcome.uses[use].registers
                    counts[counter] = outcome.uses[use].later
            doubt = next(filter(None, (_doubt(paths, load, use, one) for one in outcomes)), None)
            wait, using = wait_text(counts, paths.generation), paths.step(use).instruction
            yield Hazard(LOAD, loading, load, using, use, registers, doubt, wait)

    def _early_reads(self, footprints: Footprints, paths: Paths) -> Iterator[Hazard]:
        search, instructions = LdsSearch(footprints, paths), footprints.function.instructions
        self._stop(search.obstacle)
        for load_at, use_at, counter, later, doubt in search.reads:
            load, use = instructions[load_at], instructions[use_at]
            registers = _data_of(use)
            wait = wait_text({counter: later}, paths.generation)
            yield Hazard(LDS_LOAD, load, load_at, use, use_at, registers, doubt, wait)

    def _clobbers(self, function: Function) -> Iterator[Hazard]:
        clobbers = clobbers_in(function, self.sources) if self.sources else ()
        for write_at, use_at, registers, cure, line in clobbers:
            write, use = function.instructions[write_at], function.instructions[use_at]
            doubt = None if line else NO_SOURCE
            yield Hazard(EARLY_CLOBBER, write, write_at, use, use_at, registers, doubt, cure, line)


def _data_of(access: Instruction) -> int:
    """The registers that an access to LDS fills or stores. A load straight into LDS has none."""
    effects = effects_of(access)
    return register_set(effects.writes or effects.reads[-1:]) if access.kind == "lds" else 0


def _uses_lds(function: Function) -> bool:
    return any(one.kind == "barriers" or lds_access(one) for one in function.instructions)


def _has_flat_accesses(function: Function) -> bool:
    return any(one.text.startswith("flat_") for one in function.instructions)


def _points_into_lds(function: Function) -> bool:
    """Whether it makes a flat address of LDS. No argument of a kernel can be one."""
    return any("shared_base" in one.text or "s_getreg" in one.text for one in function.instructions)


def _follow(paths: Paths, load: int, access: Access, counter: str) -> Outcome:
    """Each search is slower than the one before, and is made only if that leaves a question."""
    outcome = paths.follow(load, access, counter, "longest")
    if not outcome.uses:
        return outcome
    try:
        outcome = paths.follow(load, access, counter, "all")
    except OutOfSteps:
        outcome.uses = {at: use._replace(doubt=SOME_PATHS) for at, use in outcome.uses.items()}
        return outcome
    if any(use.registers & outcome.spared for use in outcome.uses.values()):
        with contextlib.suppress(OutOfSteps):
            return paths.follow(load, access, counter, "feasible")
    return outcome


def _doubt(paths: Paths, load: int, use: int, outcome: Outcome) -> str | None:
    """A hazard is certain if no path from the load escapes it, or if no path to the use does."""
    if use not in outcome.uses:
        return ADDRESS_SPACE  # a flat load, for which one of its two counters was waited
    registers, doubt, _ = outcome.uses[use]
    if doubt or not registers & outcome.spared:
        return doubt
    with contextlib.suppress(OutOfSteps):
        if paths.is_always_in_flight(load, use, outcome):
            return None
    return SOME_PATHS

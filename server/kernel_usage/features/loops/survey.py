"""Goes through a kernel's loops and memory accesses, and makes the rows of an answer."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property

from kernel_usage.features.loops.coalescing import contiguous_bytes
from kernel_usage.features.loops.conflicts import collision_of
from kernel_usage.features.loops.layouts import Layouts
from kernel_usage.features.loops.rows import (
    AwaitedRow,
    ConstantAddresses,
    GlobalRow,
    LdsRow,
    LoopRow,
    Strip,
    WaitRow,
)
from kernel_usage.features.loops.schedule import constant_address_arithmetic
from kernel_usage.isa.accesses import MemoryAccess, global_access, lds_access
from kernel_usage.isa.hazards.counters import generation_of
from kernel_usage.isa.iteration import Wait, counts_of, kind_of
from kernel_usage.isa.lanes.banks import Served, banked_accesses, bankings_of, serve_all
from kernel_usage.isa.lanes.launch import Launch
from kernel_usage.isa.loop_cost import Costs
from kernel_usage.isa.loop_figures import spills_in
from kernel_usage.isa.loops import CodeLoop, loops_of, main_loop_among
from kernel_usage.kernels.demangler import demangle
from kernel_usage.kernels.kernel_code import FunctionCode
from kernel_usage.kernels.loop_bounds import bound_of
from kernel_usage.model.gpus import chip
from kernel_usage.model.kernel import Kernel

_LONGEST_STRIP = 6000
_LONGEST_NAME = 200
_NARROW = 4  # bytes a lane, where a load can have 16
_SCATTERED = 64  # bytes in a row: half a cache line


class LoopSurvey:
    """The loops and accesses of an AMD kernel and its callees, perhaps with source lines."""

    def __init__(self, kernel: Kernel, functions: list[FunctionCode], with_lines: bool) -> None:
        plain = [code.function for code in functions]
        self._loops = loops_of(plain)
        self.main = main_loop_among(self._loops, plain)
        self._parts = {
            id(code.function): _FunctionSurvey(kernel, code, self.main, with_lines)
            for code in functions
        }

    @cached_property
    def loops(self) -> list[LoopRow]:
        """In the order of the text."""
        return [self._parts[id(loop.function)].loop_row(loop) for loop in self._loops]

    @cached_property
    def lds_accesses(self) -> list[LdsRow]:
        """The accesses of the main loop first, and then the worst."""
        rows = [row for part in self._parts.values() for row in part.lds_rows()]
        return sorted(rows, key=lambda row: (not row.in_main_loop, -(row.ways or 1.5), -row.count))

    @cached_property
    def global_accesses(self) -> list[GlobalRow]:
        """The accesses of the main loop first, and then the flagged."""
        rows = [row for part in self._parts.values() for row in part.global_rows()]
        return sorted(rows, key=lambda row: (not row.in_main_loop, not row.flags, -row.count))


class _FunctionSurvey:
    def __init__(
        self, kernel: Kernel, code: FunctionCode, main: CodeLoop | None, with_lines: bool
    ) -> None:
        self._kernel, self._code, self._main, self._with_lines = kernel, code, main, with_lines
        self._instructions, self._launch = code.instructions, Launch.of(kernel, code.is_kernel)
        self._in_main = set(main.places) if main and main.function is code.function else set()
        self._banked = banked_accesses(code.function, range(len(code.instructions)))
        self._served: dict[int, Served] = {}
        for is_in_main in (True, False):  # apart, so that the first are as in `bank_conflict`
            some = {at: a for at, a in self._banked.items() if (at in self._in_main) == is_in_main}
            self._served |= serve_all(code.function, self._launch, some)

    def loop_row(self, loop: CodeLoop) -> LoopRow:
        costs, code = Costs(loop, self._launch, self._served), self._code
        iteration, cost = costs.iteration, costs.summary()
        bound = bound_of(cost, self._kernel.occupancy)
        generation = generation_of(self._kernel.arch)
        waits = iteration.waits(generation) if generation else []
        divergent = loop.divergent_branches()
        is_drawn = loop is self._main and len(iteration.longest) <= _LONGEST_STRIP
        return LoopRow(
            depth=loop.loop.depth,
            is_main=loop is self._main,
            is_waterfall=loop.is_waterfall,
            start=code.numbers[loop.places[0]],
            counts=counts_of(loop),
            matrix_cycles=cost["matrix_cycles"],
            lds_cycles=cost["lds_cycles"],
            vector_cycles=cost["vector_cycles"],
            memory_bytes=cost["memory_bytes"],
            flops=cost["flops"],
            cycles=bound and bound.cycles,
            bound_by=bound and bound.by,
            matrix_busy=bound and bound.matrix_busy,
            constant_addresses=self._constant_addresses(loop, iteration.longest),
            waits=[*map(self._wait_row, waits)],
            widths=self._widths(loop) or None,
            spills=spills_in(code.function, loop.own, self._kernel, code.is_kernel) or None,
            divergent_branches=len(divergent) or None,
            divergent_lines=[*dict.fromkeys(filter(None, map(self._line, divergent)))] or None,
            location=self._line_of_loop(loop),
            function=None if code.is_kernel else demangle(code.symbol)[:_LONGEST_NAME],
            strip=self._strip(iteration.longest, waits) if is_drawn else None,
        )

    def lds_rows(self) -> Iterator[LdsRow]:
        groups: dict[tuple[object, ...], list[int]] = defaultdict(list)
        for at, served in sorted(self._served.items()):
            groups[*self._likeness(at), served.ways, served.why_unknown].append(at)
        for at, *others in groups.values():
            served, access, launch = self._served[at], self._banked[at], self._launch
            bankings = bankings_of(launch.arch, self._instructions[at].text, access)
            opcode, is_in_main, line = self._likeness(at)
            row = LdsRow(
                opcode=opcode,
                count=len(others) + 1,
                in_main_loop=is_in_main,
                location=line,
                ways=served.ways,
                why_unknown=served.why_unknown,
            )
            if (served.ways or 0) > 1 and served.address:
                row.padding, row.swizzle = self._layouts[is_in_main].cures_for(at)
                row.collision = collision_of(served.address, access, bankings[0])
            yield row

    def global_rows(self) -> Iterator[GlobalRow]:
        found = enumerate(map(global_access, self._instructions))
        accesses = {at: access for at, access in found if access}
        rows = contiguous_bytes(self._code.function, self._launch, accesses)
        groups = Counter(
            (*self._likeness(at), rows[at], self._is_narrow(at, one))
            for at, one in accesses.items()
        )
        for (opcode, is_in_main, line, row, is_narrow), count in groups.items():
            flags = {
                "narrow": is_narrow,
                "scattered": row is not None and row.lanes > 1 and row.bytes < _SCATTERED,
                "flat": opcode.startswith("flat_"),
            }
            yield GlobalRow(
                opcode=opcode,
                count=count,
                in_main_loop=is_in_main,
                location=line,
                contiguous_bytes=row and row.bytes,
                flags=[name for name, applies in flags.items() if applies and is_in_main] or None,
            )

    @cached_property
    def _layouts(self) -> dict[bool, Layouts]:
        """What comes after the main loop often uses the same bytes in another layout."""
        return {
            is_in_main: Layouts(
                self._kernel,
                self._launch,
                self._instructions,
                {
                    at: one
                    for at, one in self._served.items()
                    if (at in self._in_main) == is_in_main
                },
            )
            for is_in_main in (True, False)
        }

    def _is_narrow(self, at: int, access: MemoryAccess) -> bool:
        """An atomic cannot be wider, nor before gfx950 a load straight into LDS."""
        one, gpu = self._instructions[at], chip(self._kernel.arch or "")
        is_at_its_limit = "_atomic" in one.text or (lds_access(one) and gpu != "gfx950")
        return access.size <= _NARROW and not is_at_its_limit

    def _likeness(self, at: int) -> tuple[str, bool, str | None]:
        return self._opcode(at), at in self._in_main, self._line(at)

    def _opcode(self, at: int) -> str:
        return self._instructions[at].text.partition(" ")[0]

    def _line(self, at: int) -> str | None:
        return self._code.line_near(at) if self._with_lines else None

    def _line_of_loop(self, loop: CodeLoop) -> str | None:
        """The line of its closing branch; for a waterfall, that of the access inside it."""
        kinds = ("global", "lds", "scratch") if loop.is_waterfall else ("branches",)
        places = [at for at, one in loop.own.items() if one.kind in kinds] or loop.places
        return self._line(places[-1])

    def _constant_addresses(self, loop: CodeLoop, path: list[int]) -> ConstantAddresses | None:
        places = constant_address_arithmetic(loop, path) if loop is self._main else []
        if not places:
            return None
        text, line = self._instructions[places[0]].text, self._line(places[0])
        return ConstantAddresses(count=len(places), example=text, location=line)

    def _widths(self, loop: CodeLoop) -> dict[str, dict[str, int]]:
        widths: dict[str, Counter[str]] = defaultdict(Counter)
        for one in loop.own.values():
            if access := global_access(one) or lds_access(one):
                widths[kind_of(one)][str(access.size * len(access.offsets))] += 1
        return {kind: dict(sizes) for kind, sizes in widths.items()}

    def _wait_row(self, wait: Wait) -> WaitRow:
        groups = defaultdict(list)
        for one in wait.awaited:
            groups[self._opcode(one.place), one.iterations_ago].append(one.matrix_between)
        return WaitRow(
            at=self._code.numbers[wait.place],
            instruction=self._instructions[wait.place].text,
            loads=[
                AwaitedRow(
                    opcode=opcode,
                    count=len(between),
                    iterations_ago=ago,
                    matrix_between=min(between),
                )
                for (opcode, ago), between in groups.items()
            ],
            matrix_between=min((one.matrix_between for one in wait.awaited), default=None),
            problem=wait.problem,
            location=self._line(wait.place),
        )

    def _strip(self, path: list[int], waits: list[Wait]) -> Strip:
        position = {at: number for number, at in enumerate(path)}
        links = [
            (position[one.place], position[wait.place], one.iterations_ago)
            for wait in waits
            for one in wait.awaited
            if wait.place in position and one.place in position
        ]
        shown = [self._instructions[at] for at in path]
        return Strip(
            kinds=[*map(kind_of, shown)], instructions=[one.text for one in shown], links=links
        )

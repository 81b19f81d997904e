"""Finds the source line of each spill, and of each other access to private memory."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from kernel_usage.isa.amd_spills import sgpr_spill_places
from kernel_usage.isa.registers.private_pointers import makes_private_pointer, private_flat_accesses
from kernel_usage.isa.registers.scratch import POINTER, Address, address_of, scratch_accesses
from kernel_usage.kernels.kernel_code import NO_LINE, FunctionCode
from kernel_usage.model.code import NO_CODE, UNDETERMINED, Code
from kernel_usage.model.kernel import Kernel

# VGPRs go to scratch or to AGPRs, and SGPRs to the lanes of a VGPR. A variable is no spill.
Kind = Literal["vgpr", "sgpr", "agpr", "variable", "undetermined"]
SPILL_KINDS: tuple[Kind, ...] = ("vgpr", "sgpr", "agpr")
SCRATCH_KINDS: tuple[Kind, ...] = ("variable", "undetermined")

_KIND_OF_MARK: dict[str | None, Kind] = {
    "stores": "vgpr",
    "loads": "vgpr",
    "agpr_moves": "agpr",
    UNDETERMINED: "undetermined",
}


class Access(NamedTuple):
    """One instruction that spills, reloads, or reaches a variable in scratch."""

    kernel: str  # its label
    kind: Kind
    line: str
    innermost: str
    is_in_loop: bool
    is_load: bool
    address: Address | None  # of a variable
    value_from: str | None  # for a VGPR spill, the line that made the value
    callee: str | None  # the symbol, if it is not in the kernel itself


@dataclass(frozen=True)
class Site:
    """The accesses of one kind that have one cause."""

    kind: Kind
    line: str
    innermost: str
    accesses: int
    in_loops: int
    kernels: int
    loaded: frozenset[Address]  # the addresses of variables
    stored: frozenset[Address]
    other_lines: int  # how many more lines reach a variable through the same innermost line
    value_from: str | None
    callee: str | None

    @property
    def is_indexed(self) -> bool:
        """Whether it reaches a variable at an address that is computed at run time."""
        return not all(one.is_fixed for one in (self.loaded | self.stored) - {POINTER})

    @property
    def uses_a_pointer(self) -> bool:
        """Whether it reaches a variable through a pointer that could point to any memory."""
        return POINTER in self.loaded | self.stored


def uses_private_memory(kernel: Kernel) -> bool:
    """Whether its figures or instructions show anything that source lines could explain."""
    code: Code = kernel.code or NO_CODE
    figures = (kernel.vgpr_spill, kernel.sgpr_spill, kernel.scratch_size)
    return any(figures) or bool(code["mix"].get("scratch"))


def accesses_of(kernel: Kernel, functions: list[FunctionCode]) -> Iterator[Access]:
    for code in functions:
        kinds = _kinds_of_accesses(kernel, code)
        line = innermost = NO_LINE
        for index, instruction in enumerate(code.instructions):
            # Code without a line is placed at the last line before it.
            if found := code.lines[index]:
                line, innermost = found, code.stacks[index].line or NO_LINE
            if kind := kinds.get(index):
                yield Access(
                    kernel.label,
                    kind,
                    line,
                    innermost,
                    is_in_loop=instruction.loop_depth > 0,
                    is_load="_load" in instruction.text,
                    address=address_of(code.instructions, index) if kind == "variable" else None,
                    value_from=_line_of_value(code, index) if kind in ("vgpr", "agpr") else None,
                    callee=None if code.is_kernel else code.symbol,
                )


def sites_of(accesses: Iterable[Access], kinds: tuple[Kind, ...]) -> list[Site]:
    """In the order of `kinds`, and then the most widespread and costly first.

    A spill belongs to the kernel's line where registers ran out. A variable belongs to the
    innermost line, which touches it, however many lines have that one inlined.
    """
    groups: dict[tuple[Kind, str], list[Access]] = defaultdict(list)
    for access in accesses:
        if access.kind in kinds:
            cause = access.line if access.kind in SPILL_KINDS else access.innermost
            groups[access.kind, cause].append(access)
    sites = map(_site, groups.values())
    return sorted(sites, key=lambda s: (kinds.index(s.kind), -s.kernels, -s.in_loops, -s.accesses))


def cause_of_variables(sites: Iterable[Site]) -> list[Site]:
    """The line that keeps a variable out of registers; or two, that write it and read it back.

    An index that is computed at run time is the cause, however many other lines touch the array.
    """
    variables = [site for site in sites if site.kind == "variable" and site.innermost != NO_LINE]
    if not variables:
        return []
    worst = max(variables, key=lambda s: (s.is_indexed, s.kernels, s.in_loops, s.accesses))
    if worst.is_indexed or (worst.loaded and worst.stored):
        return [worst]
    partners = [s for s in variables if s.loaded & worst.stored or s.stored & worst.loaded]
    partner = max(partners, key=lambda site: site.accesses, default=None)
    return sorted(filter(None, [worst, partner]), key=lambda site: not site.stored)


def _site(group: list[Access]) -> Site:
    lines = Counter(access.line for access in group)
    line = lines.most_common(1)[0][0]
    at_line = [access for access in group if access.line == line]
    values = Counter(access.value_from for access in group if access.value_from)
    return Site(
        kind=group[0].kind,
        line=line,
        innermost=Counter(access.innermost for access in at_line).most_common(1)[0][0],
        accesses=len(group),
        in_loops=sum(access.is_in_loop for access in group),
        kernels=len({access.kernel for access in group}),
        loaded=frozenset(one.address for one in group if one.address and one.is_load),
        stored=frozenset(one.address for one in group if one.address and not one.is_load),
        other_lines=len(lines) - 1,
        value_from=values.most_common(1)[0][0] if values else None,
        callee=at_line[0].callee,
    )


def _kinds_of_accesses(kernel: Kernel, code: FunctionCode) -> dict[int, Kind]:
    """By the index of the instruction. The kernel's spill figures leave out its callees."""
    instructions = code.instructions
    kinds: dict[int, Kind] = {}
    if kernel.scratch_size != 0 or kernel.dynamic_stack:
        kinds = dict.fromkeys(scratch_accesses(instructions, code.is_kernel), "variable")
        if makes_private_pointer(instructions):
            kinds |= dict.fromkeys(private_flat_accesses(instructions, code.liveness), "variable")
    may_spill_sgprs = kernel.sgpr_spill != 0 or not code.is_kernel
    of_sgprs = sgpr_spill_places(instructions) if may_spill_sgprs else set()
    for index, instruction in enumerate(instructions):
        if instruction.spill in _KIND_OF_MARK:
            kinds[index] = _KIND_OF_MARK[instruction.spill]
        elif index in of_sgprs:
            kinds[index] = "sgpr"
    return kinds


def _line_of_value(code: FunctionCode, index: int) -> str | None:
    reads = code.liveness.steps[index].reads
    place = code.placed_at(index, reads[0]) if reads else None
    return None if place is None else code.lines[place]

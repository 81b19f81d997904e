"""An iteration as one short strip, and the arithmetic in it that need not be there.

    r2 . (M r)x4 | w2 L2 M4

That is two LDS reads, a wait, four matrix instructions with a read after each, a barrier, two LDS
writes, two loads and four matrix instructions.
"""

import re
import textwrap
from collections.abc import Iterable, Sequence
from itertools import groupby

from kernel_usage.isa.accesses import global_access, lds_access
from kernel_usage.isa.effects import effects_of
from kernel_usage.isa.hazards.counters import register_set
from kernel_usage.isa.iteration import Iteration, kind_of
from kernel_usage.isa.loops import CodeLoop

LEGEND = (
    "M matrix, r LDS read, w LDS write, L load, S store, s scratch, v vector, . wait, | barrier"
)
_LETTERS = {
    "matrix": "M",
    "lds_reads": "r",
    "lds_writes": "w",
    "global_loads": "L",
    "global_stores": "S",
    "scratch": "s",
    "waits": ".",
    "barriers": "|",
    **dict.fromkeys(("vector", "agpr_moves", "lane_moves"), "v"),
}
_LONGEST_STRIP, _WIDTH = 360, 90
_LONGEST_PERIOD = 8
_LONG_RUN = 16  # of vector instructions, which even a shortened strip shows
_INTEGER_ARITHMETIC = re.compile(r"v_(add|sub|mul|mad|lshl|lshr|ashr|and|x?or|bfe)\w*_[uib]\d")


def kinds_in(loop: CodeLoop | None) -> list[str]:
    """The kind of each instruction on the loop's longest path, but for the scalar ones."""
    path = Iteration(loop).longest if loop else []
    kinds = (kind_of(loop.function.instructions[at]) for at in path if loop)
    return [kind for kind in kinds if kind in _LETTERS]


def schedule_text(schedules: dict[str, list[str]]) -> str:
    """A strip under each name. If one is long, all lose their waits and short vector runs."""
    strips = {name: _strip(map(_LETTERS.__getitem__, kinds)) for name, kinds in schedules.items()}
    legend = LEGEND
    if max(map(len, strips.values())) > _LONGEST_STRIP:
        strips = {name: _strip(_essential(kinds)) for name, kinds in schedules.items()}
        legend += f". Waits, and under {_LONG_RUN} vector instructions in a row, are left out"
    lines = [
        textwrap.fill(
            strip or "(no main loop)", _WIDTH, initial_indent=f"{name:8}", subsequent_indent=" " * 8
        )
        for name, strip in strips.items()
    ]
    return "\n".join([*lines, f"({legend})"])


def _essential(kinds: Sequence[str]) -> str:
    letters = "".join(_LETTERS[kind] for kind in kinds if kind != "waits")
    return re.sub(rf"(?<!v)v{{1,{_LONG_RUN - 1}}}(?!v)", "", letters)


def _strip(letters: Iterable[str]) -> str:
    counted = ((letter, len([*run])) for letter, run in groupby(letters))
    runs = [letter if n == 1 or letter == "." else f"{letter}{n}" for letter, n in counted]
    parts, at = [], 0
    while at < len(runs):
        repeats = {size: _repeats(runs, at, size) for size in range(2, _LONGEST_PERIOD + 1)}
        size = max(repeats, key=lambda size: size * (repeats[size] - 1))
        if repeats[size] > 1:
            parts.append(f"({' '.join(runs[at : at + size])})x{repeats[size]}")
            at += size * repeats[size]
        else:
            parts.append(runs[at])
            at += 1
    return " ".join(parts)


def _repeats(runs: Sequence[str], start: int, size: int) -> int:
    count, first = 1, runs[start : start + size]
    while runs[start + count * size : start + (count + 1) * size] == first:
        count += 1
    return count


def constant_address_arithmetic(loop: CodeLoop, path: Sequence[int]) -> list[int]:
    """The instructions that give an address from nothing that the loop changes."""
    instructions = loop.function.instructions
    writes = {at: register_set(effects_of(instructions[at]).writes) for at in loop.places}
    changing, found = 0, set[int]()
    for written in writes.values():
        changing |= written
    makers: list[tuple[int, set[int]]] = []  # registers that are constant here, and what made them
    for at in path:
        one = instructions[at]
        reads = register_set(effects_of(one).reads)
        if (access := lds_access(one) or global_access(one)) and access.address:
            address = register_set(access.address.registers)
            found.update(place for held, places in makers if held & address for place in places)
        is_constant = (
            _INTEGER_ARITHMETIC.match(one.text) and not reads & changing and "vcc" not in one.text
        )
        sources = {place for held, places in makers if held & reads for place in places}
        makers = [(held, places) for held, places in makers if not held & writes[at]]
        makers += [(writes[at], {at, *sources})] if is_constant else []
        changing = changing & ~writes[at] if is_constant else changing | writes[at]
    return sorted(found)

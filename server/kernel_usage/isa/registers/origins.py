"""Finds the instruction that made the value in a cell.

A value stays the same one when it is copied, spilled and reloaded, when a product is added to it,
and when a loop computes it anew from itself. So an accumulator has one origin throughout: what
first gave it a value, or, if that was only a constant, the instruction that accumulates.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from functools import cache, reduce
from operator import or_

from kernel_usage.isa.instructions import Instruction
from kernel_usage.isa.registers.cells import cells_in
from kernel_usage.isa.registers.liveness import Liveness

Write = tuple[int, int]  # the index of an instruction, and one of the cells that it writes


class Origins:
    """Answers for one function, and remembers what it has traced."""

    def __init__(
        self, instructions: Sequence[Instruction], liveness: Liveness, has_line: Sequence[bool]
    ) -> None:
        """Among several origins of a value, one for which `has_line` is true is preferred."""
        self._instructions, self._steps, self._has_line = instructions, liveness.steps, has_line
        self._reaching = _ReachingWrites(liveness)
        self._cycle_of: dict[Write, int] = {}
        self._origin_of: dict[Write, int] = {}
        self._carried_from = cache(self._find_carried_from)

    def of(self, index: int, cell: int) -> int | None:
        """The origin of what `cell` holds before that instruction; None if the caller gave it."""
        writes = self._reaching.before(index, cell)
        if len(writes) == 1 and writes[0] in self._origin_of:
            return self._origin_of[writes[0]]
        for group in _components(writes, self._carried_from, self._origin_of):
            self._origin_of.update(dict.fromkeys(group, self._origin_of_group(group)))
        return min((self._origin_of[write] for write in writes), key=self._rank, default=None)

    def _origin_of_group(self, group: list[Write]) -> int:
        """The writes of a group hand one value round. All that feeds them has its origin."""
        sources = (source for write in group for source in self._carried_from(write))
        fed_by = {self._origin_of[source] for source in sources if source in self._origin_of}
        first = min(fed_by, key=self._rank, default=None)
        if first is not None and not self._steps[first].is_copy and self._has_line[first]:
            return first
        own = min((index for index, _ in group), key=self._rank_in_cycle)
        return own if first is None or self._rank(own)[:2] < self._rank(first)[:2] else first

    def _rank(self, index: int) -> tuple[bool, bool, int]:
        """A constant is a poor origin, because one zero often starts all the accumulators."""
        return self._steps[index].is_copy, not self._has_line[index], index

    def _rank_in_cycle(self, index: int) -> tuple[bool, bool, bool, int]:
        is_copy, lacks_line, _ = self._rank(index)
        return is_copy, lacks_line, self._instructions[index].kind != "matrix", index

    def _find_carried_from(self, write: Write) -> list[Write]:
        """The earlier writes of the same value."""
        index, cell = write
        step = self._steps[index]
        carried = step.carries.get(cell) if step.carries else None
        if self._instructions[index].loop_depth and self._computes(index):
            recurring = self._recurring_operands(write)
            if recurring and carried not in recurring:
                carried = cell if cell in recurring else recurring[0]
        return [] if carried is None else self._reaching.before(index, carried)

    def _computes(self, index: int) -> bool:
        return self._instructions[index].kind == "vector" and not self._steps[index].is_copy

    def _recurring_operands(self, write: Write) -> list[int]:
        """The cells that it reads, and whose values a loop computes from this very result."""
        for group in _components([write], self._computed_from, self._cycle_of):
            self._cycle_of.update(dict.fromkeys(group, len(self._cycle_of)))
        index, cycle = write[0], self._cycle_of[write]
        return [
            cell
            for cell in self._steps[index].reads
            if cycle in map(self._cycle_of.get, self._reaching.before(index, cell))
        ]

    def _computed_from(self, write: Write) -> list[Write]:
        """The writes in loops that it depends on. A load makes a new value from any address."""
        index, cell = write
        step = self._steps[index]
        if self._computes(index):
            cells = step.reads
        else:
            cells = [step.carries[cell]] if step.carries and cell in step.carries else []
        before, instructions = self._reaching.before, self._instructions
        return [
            source
            for read in cells
            for source in before(index, read)
            if instructions[source[0]].loop_depth
        ]


class _ReachingWrites:
    """Which writes can be the last to a cell before an instruction."""

    def __init__(self, liveness: Liveness) -> None:
        self._blocks = blocks = liveness.flow.blocks
        self._block_of = [n for n, one in enumerate(blocks) for _ in range(one.start, one.end)]
        self._writers: dict[int, list[int]] = defaultdict(list)
        self._last_writes: list[Write] = []  # of each cell in each block; a bit stands for each
        self._bits_of_cell: dict[int, int] = defaultdict(int)
        self._known: dict[tuple[int, int], list[Write]] = {}
        made, overwritten = [], []
        for block in blocks:
            last = {}
            for index in range(block.start, block.end):
                for cell in liveness.steps[index].writes:
                    self._writers[cell].append(index)
                    last[cell] = index
            made.append(((1 << len(last)) - 1) << len(self._last_writes))
            overwritten.append(frozenset(last))
            for cell, index in last.items():
                self._bits_of_cell[cell] |= 1 << len(self._last_writes)
                self._last_writes.append((index, cell))
        bits_of = cache(lambda cells: reduce(or_, map(self._bits_of_cell.__getitem__, cells), 0))
        kept = [~bits_of(cells) for cells in overwritten]
        self._at_start = self._propagate(made, kept)

    def _propagate(self, made: list[int], kept: list[int]) -> list[int]:
        at_start, at_end = [0] * len(made), list(made)
        is_settled = False
        while not is_settled:
            is_settled = True
            for number, block in enumerate(self._blocks):
                arriving = 0
                for predecessor in block.predecessors:
                    arriving |= at_end[predecessor]
                if arriving != at_start[number]:
                    at_start[number], is_settled = arriving, False
                    at_end[number] = arriving & kept[number] | made[number]
        return at_start

    def before(self, index: int, cell: int) -> list[Write]:
        number, writers = self._block_of[index], self._writers[cell]
        position = bisect_left(writers, index)
        if position and writers[position - 1] >= self._blocks[number].start:
            return [(writers[position - 1], cell)]
        if (number, cell) not in self._known:
            bits = cells_in(self._at_start[number] & self._bits_of_cell[cell])
            self._known[number, cell] = [self._last_writes[bit] for bit in bits]
        return self._known[number, cell]


def _components(
    roots: Iterable[Write], sources_of: Callable[[Write], list[Write]], done: Container[Write]
) -> Iterator[list[Write]]:
    """The strongly connected components, each after those that feed it (Tarjan's method).

    The caller puts each component's writes into `done` before it asks for the next.
    """
    for root in roots:
        if root in done:
            continue
        path = [root]
        position = {root: 0}  # in `path`
        lowest = {root: 0}
        stack = [(root, iter(sources_of(root)))]
        while stack:
            write, sources = stack[-1]
            source = next(sources, None)
            if source is None:
                stack.pop()
                if lowest[write] == position[write]:
                    yield path[position[write] :]
                    del path[position[write] :]
                else:
                    parent = stack[-1][0]
                    lowest[parent] = min(lowest[parent], lowest[write])
            elif source in done:
                continue
            elif source in position:
                lowest[write] = min(lowest[write], position[source])
            else:
                position[source] = lowest[source] = len(path)
                path.append(source)
                stack.append((source, iter(sources_of(source))))

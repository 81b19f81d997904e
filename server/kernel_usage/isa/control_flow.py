"""A function's control-flow graph: its blocks, the edges between them, and its loops.

It knows no instruction set. A caller says where the jumps are and where they lead.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Iterable, Iterator, Mapping, NamedTuple

# Each level of nesting costs one pass over its blocks. Real code stays far below this.
MAX_LOOP_DEPTH = 32


class OutOfSteps(Exception):
    """An analysis has found more paths than it may follow."""


class Jump(NamedTuple):
    """Where control can go from one instruction. A return has no target and does not go on."""

    target: int | None = None  # the index of an instruction
    may_go_on: bool = False  # to the next instruction, as after a conditional branch
    is_indirect: bool = False  # through a table, to a place that the instruction does not name


@dataclass
class Block:
    """The instructions from `start` up to, but without, `end`. Blocks are named by their index."""

    start: int
    end: int
    successors: list[int] = field(default_factory=list)
    predecessors: list[int] = field(default_factory=list)
    loop_depth: int = 0


class Loop(NamedTuple):
    """Blocks that can all reach one another. An outermost loop has depth 1."""

    headers: frozenset[int]  # where it is entered: one block, unless the loop is irreducible
    blocks: frozenset[int]  # with those of its inner loops
    depth: int


class ControlFlow(NamedTuple):
    """The blocks in the order of the text, so the first is the entry, and loops outer first."""

    blocks: list[Block]
    loops: list[Loop]

    def loop_depths(self) -> list[int]:
        depths: list[int] = []
        for block in self.blocks:
            depths += [block.loop_depth] * (block.end - block.start)
        return depths


def build_control_flow(size: int, jumps: Mapping[int, Jump]) -> ControlFlow:
    """The graph of `size` instructions, of which those at the indices in `jumps` are jumps."""
    blocks = _split_into_blocks(size, jumps)
    _connect(blocks, jumps)
    loops = _find_loops(blocks)
    for loop in loops:
        for number in loop.blocks:
            blocks[number].loop_depth = loop.depth
    return ControlFlow(blocks, loops)


def _split_into_blocks(size: int, jumps: Mapping[int, Jump]) -> list[Block]:
    targets = {jump.target for jump in jumps.values() if jump.target is not None}
    after_jumps = {index + 1 for index in jumps}
    starts = sorted(start for start in {0} | targets | after_jumps if start < size)
    return [Block(start, end) for start, end in zip(starts, [*starts[1:], size])]


def _connect(blocks: list[Block], jumps: Mapping[int, Jump]) -> None:
    block_at = {block.start: number for number, block in enumerate(blocks)}

    def add_edge(source: int, target: int) -> None:
        blocks[source].successors.append(target)
        blocks[target].predecessors.append(source)

    latest_indirect = None
    indirect_before: list[int | None] = []
    for number, block in enumerate(blocks):
        indirect_before.append(latest_indirect)
        jump = jumps.get(block.end - 1, Jump(may_go_on=True))
        for start in dict.fromkeys([block.end if jump.may_go_on else None, jump.target]):
            if start in block_at:
                add_edge(number, block_at[start])
        if jump.is_indirect:
            latest_indirect = number
    # The cases of a jump table are the blocks after it that nothing else leads to.
    for number, source in enumerate(indirect_before):
        if source is not None and not blocks[number].predecessors:
            add_edge(source, number)


def _find_loops(blocks: list[Block]) -> list[Loop]:
    """A loop is a cycle. Its inner loops are the cycles that remain without its headers."""
    loops = []
    regions = [(frozenset(range(len(blocks))), 1)]
    while regions:
        region, depth = regions.pop()
        for cycle in _cycles(blocks, region):
            entered = [n for n in cycle if n == 0 or not cycle.issuperset(blocks[n].predecessors)]
            headers = frozenset(entered or [min(cycle)])  # dead code is entered nowhere
            loops.append(Loop(headers, cycle, depth))
            if depth < MAX_LOOP_DEPTH:
                regions.append((cycle - headers, depth + 1))
    return loops


def _cycles(blocks: list[Block], region: frozenset[int]) -> Iterator[frozenset[int]]:
    """The strongly connected components of the region that hold a cycle (Kosaraju's method)."""
    unassigned = set(region)
    for root in reversed(_postorder(blocks, region)):
        if root not in unassigned:
            continue
        unassigned.remove(root)
        component = [root]
        for member in component:
            reaching = unassigned.intersection(blocks[member].predecessors)
            unassigned -= reaching
            component += reaching
        if len(component) > 1 or root in blocks[root].successors:
            yield frozenset(component)


def reverse_postorder(blocks: list[Block]) -> list[int]:
    """Each block after all that lead to it, but for the edges that close a loop."""
    return _postorder(blocks, range(len(blocks)))[::-1]


def _postorder(blocks: list[Block], region: Iterable[int]) -> list[int]:
    """A depth-first search with its own stack, because kernels outgrow Python's recursion limit."""
    order = []
    unvisited = set(region)
    for root in sorted(region):
        if root not in unvisited:
            continue
        unvisited.remove(root)
        stack = [(root, iter(blocks[root].successors))]
        while stack:
            number, successors = stack[-1]
            following = next((n for n in successors if n in unvisited), None)
            if following is None:
                order.append(number)
                stack.pop()
            else:
                unvisited.remove(following)
                stack.append((following, iter(blocks[following].successors)))
    return order

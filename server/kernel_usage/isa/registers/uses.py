"""Finds the instruction that a value in a cell is waiting for."""

from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Callable

from kernel_usage.isa.registers.liveness import Liveness

_MOST_HANDOVERS = 32


class Uses:
    """Answers for one function."""

    def __init__(self, liveness: Liveness) -> None:
        self._steps, self._live, self._blocks = liveness.steps, liveness.live, liveness.flow.blocks
        self._starts = [block.start for block in self._blocks]
        self._readers: dict[int, list[int]] = defaultdict(list)
        for index, step in enumerate(self._steps):
            for cell in step.reads:
                self._readers[cell].append(index)

    def next_use(self, index: int, cell: int, tells_enough: Callable[[int], bool]) -> int | None:
        """From that instruction on. A reader that does not tell enough hands over to its result."""
        for _ in range(_MOST_HANDOVERS):
            reader = self._next_reader(index, cell)
            if reader is None or tells_enough(reader):
                return reader
            step = self._steps[reader]
            carried_into = [into for into, source in (step.carries or {}).items() if source == cell]
            if step.writes:
                cell = (carried_into or step.writes)[0]
            index = reader + 1
        return None

    def _next_reader(self, index: int, cell: int) -> int | None:
        """The nearest one, through the blocks at whose start the cell is still live."""
        readers = self._readers[cell]
        waiting = deque([(bisect_left(self._starts, index + 1) - 1, index)])
        seen = set()
        while waiting:
            number, start = waiting.popleft()
            if start >= len(self._live) or not self._live[start] >> cell & 1:
                continue
            block, position = self._blocks[number], bisect_left(readers, start)
            if position < len(readers) and readers[position] < block.end:
                return readers[position]
            if self._live[block.end - 1] >> cell & 1:
                following = [successor for successor in block.successors if successor not in seen]
                seen.update(following)
                waiting += [(successor, self._starts[successor]) for successor in following]
        return None

"""One iteration of a loop: what it issues, the ways through it, and what each wait is for."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, repeat
from typing import Callable, Iterator, Literal, Mapping, Tuple

from kernel_usage.isa.control_flow import reverse_postorder
from kernel_usage.isa.hazards.counters import LDS, SCALAR, Step, step_of_text
from kernel_usage.isa.instructions import Instruction
from kernel_usage.isa.loops import CodeLoop

KINDS = (
    *("matrix", "vector", "scalar", "lds_reads", "lds_writes", "global_loads", "global_stores"),
    *("scratch", "agpr_moves", "lane_moves", "waits", "nops", "barriers", "branches"),
)
# Within a kind of the instruction mix, the first pattern that matches decides.
_FINER_KINDS = {
    "vector": [("v_accvgpr", "agpr_moves"), ("v_(read|write)lane", "lane_moves")],
    "lds": [
        (r"ds_(write|store)|ds_(?!\w*(read|load|rtn|permute|swizzle))", "lds_writes"),
        ("", "lds_reads"),
    ],
    "global": [
        (r"\w*(_load|_sample|_gather)", "global_loads"),
        (r"\w*_(wb|inv|gl\d)", "waits"),
        ("", "global_stores"),
    ],
    "waits": [("s_(nop|delay|sleep|wait_alu|waitcnt_depctr)", "nops")],
}
_EARLIER_ROUNDS = 3
_MOST_PATHS = 8
_ENOUGH_TO_HIDE = 16  # vector instructions, in a loop without matrix work

Problem = Literal["defeats_prefetch", "waited_at_once"]
_END = -1
_Way = Tuple[int, int]  # from a block on: its cost, and the block that comes next


def counts_of(loop: CodeLoop) -> dict[str, int]:
    """How many instructions of each kind it has, without those of inner loops."""
    counts = Counter(map(kind_of, loop.own.values()))
    return {kind: counts[kind] for kind in KINDS}


def kind_of(one: Instruction) -> str:
    """One of `KINDS`."""
    return _finer_kind(one.kind, one.text.partition(" ")[0])


@lru_cache(maxsize=1 << 12)
def _finer_kind(kind: str, mnemonic: str) -> str:
    finer = _FINER_KINDS.get(kind, ())
    return next((name for start, name in finer if re.match(start, mnemonic)), kind)


@dataclass(frozen=True)
class Awaited:
    """A memory instruction that is sure to be done only after one wait."""

    place: int
    iterations_ago: int
    matrix_between: int


@dataclass(frozen=True)
class Wait:
    """One wait, once the loop is in its stride."""

    place: int
    awaited: list[Awaited]
    problem: Problem | None


class Iteration:
    """The ways from a loop's start back to it. An inner loop counts as one round."""

    def __init__(self, loop: CodeLoop) -> None:
        self._loop, self._blocks = loop, loop.function.flow.blocks
        self._instructions = loop.function.instructions
        self._order = [n for n in reverse_postorder(self._blocks) if n in loop.loop.blocks]
        self._places = {number: self._places_in(number) for number in self._order}
        self._sizes = {number: len(places) for number, places in self._places.items()}
        self._to, self._from = self._best_ways(self._sizes, max)
        self.longest = self._through(self._order[0])

    def least(self, costs: Mapping[int, int]) -> int:
        """The sum over the cheapest way round. An instruction that is not listed costs nothing."""
        by_block = {n: sum(map(costs.get, at, repeat(0))) for n, at in self._places.items()}
        return self._best_ways(by_block, min)[1][self._order[0]][0]

    def shortest(self) -> list[int]:
        """The way round with the fewest instructions."""
        blocks = _blocks_of(self._best_ways(self._sizes, min)[1], self._order[0])
        return [at for number in blocks for at in self._places[number]]

    def waits(self, generation: int) -> list[Wait]:
        """Each is followed on the longest way that leads through it."""
        instructions = self._instructions
        steps = {at: step_of_text(instructions[at].text, generation) for at in self._loop.places}
        left = {at for at in self._loop.own if steps[at].waits}
        found: list[Wait] = []
        path = self.longest
        for _ in range(_MOST_PATHS):
            run = _Run(instructions, steps, self.longest, path)
            found += [one for one in run.waits() if one.place in left]
            left -= set(path)
            if not left:
                break
            holder = (
                n for n in self._order if self._blocks[n].start <= min(left) < self._blocks[n].end
            )
            path = self._through(next(holder))
        return sorted(found, key=lambda wait: wait.place)

    def _through(self, block: int) -> list[int]:
        blocks = [*_blocks_of(self._to, block)[::-1], *_blocks_of(self._from, block)[1:]]
        return [at for number in blocks for at in self._places[number]]

    def _places_in(self, number: int) -> list[int]:
        block = self._blocks[number]
        return [
            at for at in range(block.start, block.end) if self._instructions[at].kind != "label"
        ]

    def _best_ways(
        self, costs: Mapping[int, int], best: Callable[..., _Way]
    ) -> list[dict[int, _Way]]:
        """For each block: the best way back to the loop's start, and the best way on to it."""
        back: dict[int, _Way] = {}
        on: dict[int, _Way] = {}
        for ways, order in ((back, self._order), (on, self._order[::-1])):
            for number in order:
                block = self._blocks[number]
                beside = block.predecessors if ways is back else block.successors
                options = [(ways[other][0], other) for other in beside if other in ways]
                if ways is on and self._order[0] in beside:
                    options.append((0, _END))
                if options or ways is back:  # the end of an inner loop may lead only to its start
                    total, following = best(options, default=(0, _END))
                    ways[number] = total + costs[number], following
        return [back, on]


def _blocks_of(ways: dict[int, _Way], first: int) -> list[int]:
    blocks = [first]
    while blocks[-1] in ways and ways[blocks[-1]][1] != _END:
        blocks.append(ways[blocks[-1]][1])
    return blocks


class _Run:
    """Some rounds of the usual way, then the way in question, and the usual one again."""

    def __init__(
        self,
        instructions: list[Instruction],
        steps: dict[int, Step],
        usual: list[int],
        path: list[int],
    ) -> None:
        self._places = [*usual * _EARLIER_ROUNDS, *path, *usual]
        self._steps = [*map(steps.__getitem__, self._places)]
        self._length, self._start = len(usual), len(usual) * _EARLIER_ROUNDS
        self._end = self._start + len(path)
        kinds = [instructions[at].kind for at in self._places]
        self._matrix = [0, *accumulate(map("matrix".__eq__, kinds))]
        self._has_matrix = self._matrix[-1] > 0
        self._work = (
            self._matrix if self._has_matrix else [0, *accumulate(map("vector".__eq__, kinds))]
        )

    def waits(self) -> Iterator[Wait]:
        in_flight: dict[str, list[int]] = defaultdict(list)
        for time, step in enumerate(self._steps[: self._end]):
            for counter in step.access.counters if step.access else ():
                in_flight[counter].append(time)
            if not step.waits:
                continue
            done: set[int] = set()
            for counter, count in step.waits.items():
                if counter != SCALAR or not count:  # scalar loads finish in any order
                    surplus = max(len(in_flight[counter]) - count, 0)
                    done.update(in_flight[counter][:surplus])
                    del in_flight[counter][:surplus]
            if time >= self._start:
                awaited = [self._awaited(issue, time) for issue in sorted(done)]
                yield Wait(self._places[time], awaited, self._problem(done, time))

    def _awaited(self, issue: int, time: int) -> Awaited:
        ago = max(-((issue - self._start) // self._length), 0)
        return Awaited(self._places[issue], ago, self._matrix[time] - self._matrix[issue])

    def _problem(self, done: set[int], time: int) -> Problem | None:
        """Judges the wait by its youngest load from memory, for which it waits longest."""
        accesses = {issue: access for issue in done if (access := self._steps[issue].access)}
        loads = [
            issue
            for issue, access in accesses.items()
            if (access.loads or access.fills_lds) and access.counters[0] not in (LDS, SCALAR)
        ]
        if not loads:
            return None
        issue, work = max(loads), self._work
        hidden_by, per_round = work[time] - work[issue], work[self._end] - work[self._start]
        if (self._steps[time].waits or {}).get(accesses[issue].counters[0]) == 0:
            later, loaded = range(time, len(self._steps)), accesses[issue].loads
            use = next((t for t in later if self._steps[t].registers & loaded), time)
            could_be_hidden_by = work[use] - work[time]
            if could_be_hidden_by > hidden_by and 2 * could_be_hidden_by >= per_round:
                return "defeats_prefetch"
        return (
            "waited_at_once" if hidden_by < (1 if self._has_matrix else _ENOUGH_TO_HIDE) else None
        )

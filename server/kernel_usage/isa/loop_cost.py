"""What one iteration of a loop costs one wave, in each unit of the GPU and in all.

    global_load_dword v1, ...     4 cycles to issue, and its data come 320 later
    s_waitcnt vmcnt(0)            so the wave stands still for those
    v_mfma_f32_32x32x8_f16 ...    32 cycles of the matrix unit

The matrix unit needs 32 cycles for this iteration, but a wave that is alone needs over 320. That
second figure comes from issuing the instructions in order, each once its unit is free.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from functools import lru_cache
from itertools import groupby
from typing import Mapping, NamedTuple

from kernel_usage.isa.accesses import global_access, lds_access, size_of
from kernel_usage.isa.hazards.counters import LDS, SCALAR, Step, generation_of, step_of_text
from kernel_usage.isa.instructions import Instruction
from kernel_usage.isa.iteration import Iteration, kind_of
from kernel_usage.isa.lanes.banks import BANK_BYTES, Served
from kernel_usage.isa.lanes.launch import Launch
from kernel_usage.isa.loops import CodeLoop
from kernel_usage.isa.matrix_cycles import matrix_cycles, matrix_flops
from kernel_usage.model.code import LoopCost
from kernel_usage.model.gpus import chip

# LLVM's SISchedule.td: WriteVMEM and WriteLDS. It gives those of gfx9 in steps of four cycles.
_LATENCY = {"memory": 320, "lds": 20}
# There too: WriteTrans32 and WriteQuarterRate32, and WriteDouble but for CDNA 2 and later.
_QUARTER_RATE = re.compile(r"v_(exp|log|rcp|rsq|sqrt|sin|cos|mul_(lo|hi)_[ui]32|mad_[ui]64)")
_FULL_RATE_DOUBLES = re.compile(r"gfx9(0a|4|50)")
# AMD's CDNA 2 and 3 white papers: a compute unit gets 64 B a cycle from its L2 cache.
_BYTES_A_CYCLE = 64

_VECTOR_FLOPS = re.compile(
    r"v_(?:dual_)?(pk_|dot2c?_)?(?:(fma|mad|mac)\w*?|add|sub\w*?|mul|)_?b?f\d"
)
_HAS_LDS_FIGURES = re.compile(r"gfx(9(0a|4|50)|11|120)")
_ROUNDS = 3  # the last one starts with the loads that a steady loop has in flight


class _Work(NamedTuple):
    """What one instruction asks of the GPU for one wave, as far as its text tells."""

    cycles_to_issue: int
    flops: int = 0
    matrix_cycles: int | None = 0  # None for a shape that we have no figure for
    vector_cycles: int = 0
    memory_bytes: int = 0


@lru_cache(maxsize=1 << 15)
def _work_of(text: str, kind: str, gpu: str, wave_size: int) -> _Work:
    issue = wave_size // (32 if gpu.startswith("gfx1") else 16)  # the lanes of a SIMD
    if kind == "matrix":
        return _Work(issue, matrix_flops(text), matrix_cycles(text, gpu))
    if kind == "vector":
        is_slow_double = "_f64" in text and not _FULL_RATE_DOUBLES.match(gpu)
        cycles = issue * (4 if is_slow_double or _QUARTER_RATE.match(text) else 1)
        return _Work(cycles, wave_size * _flops_of_a_lane(text), vector_cycles=cycles)
    if kind == "scratch":
        return _Work(issue, memory_bytes=wave_size * size_of(text.partition(" ")[0]))
    if access := global_access(Instruction(text, kind)):
        return _Work(issue, memory_bytes=wave_size * access.size)
    pause = re.fullmatch(r"s_nop (\d+)", text)
    return _Work(issue * (int(pause[1]) + 1 if pause else 1))


def _flops_of_a_lane(text: str) -> int:
    """A packed instruction has two values, and a fused one does two things to each."""
    found = _VECTOR_FLOPS.finditer(text)
    return sum((2 if one[1] else 1) * (2 if one[2] or "dot" in one[0] else 1) for one in found)


class Costs:
    """Of one loop, without those inside it. `served` has its accesses to the banks of the LDS."""

    def __init__(self, loop: CodeLoop, launch: Launch, served: Mapping[int, Served]) -> None:
        self.iteration, self._own = Iteration(loop), loop.own
        self._launch, self._gpu = launch, chip(launch.arch or "")
        self._work = {
            at: _work_of(one.text, one.kind, self._gpu, launch.wave_size)
            for at, one in loop.own.items()
        }
        # So many SIMDs have one LDS and one cache, which serve a wave of each in turn.
        sharing = min(launch.waves, 2 if self._gpu.startswith("gfx1") else 4)
        works = self._work.items()
        self._bytes = {at: work.memory_bytes for at, work in works if work.memory_bytes}
        self._cycles = {  # by unit, and by instruction
            "matrix": {at: work.matrix_cycles for at, work in works if work.matrix_cycles},
            "lds": {
                at: sharing * self._lds_cycles(at, served[at]) for at in loop.own if at in served
            },
            "memory": {at: sharing * size // _BYTES_A_CYCLE for at, size in self._bytes.items()},
        }

    def summary(self) -> LoopCost:
        """Each unit's figure is that of the way round that is cheapest for it."""
        least, works = self.iteration.least, self._work.items()
        matrix = {at: work for at, work in works if self._own[at].kind == "matrix"}
        is_matrix_known = all(work.matrix_cycles is not None for work in matrix.values())
        is_lds_known = _HAS_LDS_FIGURES.match(self._gpu) or not self._cycles["lds"]
        alone, stalls = self._alone()
        return {
            "flops": least({at: work.flops for at, work in (matrix or self._work).items()}),
            "matrix_cycles": least(self._cycles["matrix"]) if is_matrix_known else None,
            "vector_cycles": least({at: work.vector_cycles for at, work in works}),
            "lds_cycles": least(self._cycles["lds"]) if is_lds_known else None,
            "memory_bytes": least(self._bytes),
            "memory_cycles": least(self._cycles["memory"]),
            "wave_cycles": alone,
            "stalls": stalls,
            "instructions": len(self._own),
            "bunches": self._bunches() if matrix else {},
        }

    def _lds_cycles(self, at: int, served: Served) -> int:
        """An access of unknown ways counts as one way."""
        access = lds_access(self._own[at])
        if access is None:
            return 0
        width = BANK_BYTES * (64 if self._gpu == "gfx950" else 32)
        by_width = -(-access.size * self._launch.wave_size // width)
        return len(access.offsets) * (by_width if served.cycles is None else served.cycles)

    def _alone(self) -> tuple[int, dict[str, int]]:
        """The cycles with one wave on each SIMD, and for how many of them it waits for what."""
        generation, path = generation_of(self._gpu) or 9, self.iteration.shortest()
        needs: dict[int, list[tuple[str, int]]] = defaultdict(list)
        for unit, costs in self._cycles.items():
            for at in filter(costs.get, costs):
                needs[at].append((unit, costs[at]))
        events, issuing = [], 0  # those that may have to wait, with the cycles since the last one
        for at in filter(self._own.__contains__, path):
            step = step_of_text(self._own[at].text, generation)
            if step.waits or step.access or at in needs:
                events.append((issuing, step, needs[at]))
                issuing = 0
            issuing += self._work[at].cycles_to_issue
        wave = _LoneWave()
        for _ in range(_ROUNDS):
            start, wave.stalls = wave.time, dict.fromkeys(wave.stalls, 0)
            for cycles, step, needed in events:
                wave.time += cycles
                wave.start(step, needed)
            wave.time += issuing
        return wave.time - start, {unit: wave.stalls[unit] for unit in ("memory", "lds")}

    def _bunches(self) -> dict[str, int]:
        """The most accesses of each kind with no matrix instruction between them."""
        kinds = [kind_of(self._own[at]) for at in self.iteration.longest if at in self._own]
        stretches = [Counter(some) for _, some in groupby(kinds, key="matrix".__eq__)]
        names = ("global_loads", "lds_reads", "lds_writes")
        return {name: max((one[name] for one in stretches), default=0) for name in names}


class _LoneWave:
    """The clock of a wave that shares its SIMD with no other."""

    def __init__(self) -> None:
        self.time = 0
        self.stalls = {"matrix": 0, "lds": 0, "memory": 0}
        self._free = dict.fromkeys(self.stalls, 0)  # when each unit has done its work so far
        self._in_flight: dict[str, list[int]] = defaultdict(list)  # by counter: when each is done

    def start(self, step: Step, needed: list[tuple[str, int]]) -> None:
        """Stands still until the instruction's units are free, and what it waits for is done."""
        ready = [(self._free[unit], unit) for unit, _ in needed]
        for counter, count in (step.waits or {}).items():
            queue = self._in_flight[counter]
            surplus = max(len(queue) - count, 0)
            ready += [(done, _unit_of(counter)) for done in queue[:surplus]]
            del queue[:surplus]
        until, cause = max(ready, default=(0, ""))
        if until > self.time:
            self.stalls[cause] += until - self.time
            self.time = until
        for unit, cycles in needed:
            self._free[unit] = self.time + cycles
        for counter in step.access.counters if step.access else ():
            unit = _unit_of(counter)
            self._in_flight[counter].append(max(self._free[unit], self.time) + _LATENCY[unit])


def _unit_of(counter: str) -> str:
    return "lds" if counter in (LDS, SCALAR) else "memory"

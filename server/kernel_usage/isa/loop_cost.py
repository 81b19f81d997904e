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
from itertools import groupby
from typing import Callable, Mapping

from kernel_usage.isa.accesses import global_access, lds_access, size_of
from kernel_usage.isa.hazards.counters import LDS, SCALAR, generation_of, step_of
from kernel_usage.isa.instructions import Instruction
from kernel_usage.isa.iteration import Iteration, kind_of
from kernel_usage.isa.lanes.banks import BANK_BYTES, Served
from kernel_usage.isa.lanes.launch import Launch
from kernel_usage.isa.loops import CodeLoop
from kernel_usage.isa.matrix_cycles import matrix_cycles, matrix_flops
from kernel_usage.model.code import LoopCost
from kernel_usage.model.gpus import chip

# LLVM's SISchedule.td: WriteVMEM and WriteLDS. It gives those of gfx9 in steps of four cycles.
_MEMORY_LATENCY, _LDS_LATENCY = 320, 20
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


class Costs:
    """Of one loop, without those inside it. `served` has its accesses to the banks of the LDS."""

    def __init__(self, loop: CodeLoop, launch: Launch, served: Mapping[int, Served]) -> None:
        self.iteration, self._own = Iteration(loop), loop.own
        self._launch, self._served, self._gpu = launch, served, chip(launch.arch or "")
        is_rdna = self._gpu.startswith("gfx1")
        self._issue = launch.wave_size // (32 if is_rdna else 16)  # the lanes of a SIMD
        self._sharing = min(launch.waves, 2 if is_rdna else 4)  # SIMDs with one LDS and one cache

    def summary(self) -> LoopCost:
        """Each unit's figure is that of the way round that is cheapest for it."""
        own = self._own.values()
        work = [matrix_cycles(one.text, self._gpu) for one in own if one.kind == "matrix"]
        is_lds_known = _HAS_LDS_FIGURES.match(self._gpu) or self._served.keys().isdisjoint(
            self._own
        )
        alone, stalls = self._alone()
        return {
            "flops": self._least(self._matrix_flops if work else self._vector_flops),
            "matrix_cycles": None if None in work else self._least(self._matrix),
            "vector_cycles": self._least(self._vector),
            "lds_cycles": self._least(self._lds) if is_lds_known else None,
            "memory_bytes": self._least(self._bytes),
            "memory_cycles": self._least(self._memory),
            "wave_cycles": alone,
            "stalls": stalls,
            "instructions": len(self._own),
            "bunches": self._bunches() if work else {},
        }

    def _least(self, cost: Callable[[int, Instruction], int]) -> int:
        return self.iteration.least(lambda at: cost(at, self._own[at]))

    def _matrix(self, at: int, one: Instruction) -> int:
        return (matrix_cycles(one.text, self._gpu) or 0) if one.kind == "matrix" else 0

    def _matrix_flops(self, at: int, one: Instruction) -> int:
        return matrix_flops(one.text) if one.kind == "matrix" else 0

    def _vector_flops(self, at: int, one: Instruction) -> int:
        found = _VECTOR_FLOPS.finditer(one.text) if one.kind == "vector" else ()
        each = ((2 if f[1] else 1) * (2 if f[2] or "dot" in f[0] else 1) for f in found)
        return self._launch.wave_size * sum(each)

    def _vector(self, at: int, one: Instruction) -> int:
        if one.kind != "vector":
            return 0
        is_slow_double = "_f64" in one.text and not _FULL_RATE_DOUBLES.match(self._gpu)
        return self._issue * (4 if is_slow_double or _QUARTER_RATE.match(one.text) else 1)

    def _lds(self, at: int, one: Instruction) -> int:
        """The LDS serves a wave of each SIMD. An access of unknown ways counts as one way."""
        access = lds_access(one) if at in self._served else None
        if access is None:
            return 0
        width = BANK_BYTES * (64 if self._gpu == "gfx950" else 32)
        cycles = self._served[at].cycles
        by_width = -(-access.size * self._launch.wave_size // width)
        return self._sharing * len(access.offsets) * (by_width if cycles is None else cycles)

    def _bytes(self, at: int, one: Instruction) -> int:
        if one.kind == "scratch":
            return size_of(one.text.partition(" ")[0]) * self._launch.wave_size
        access = global_access(one)
        return access.size * self._launch.wave_size if access else 0

    def _memory(self, at: int, one: Instruction) -> int:
        return self._sharing * self._bytes(at, one) // _BYTES_A_CYCLE

    def _alone(self) -> tuple[int, dict[str, int]]:
        """The cycles with one wave on each SIMD, and for how many of them it waits for what."""
        generation, path = generation_of(self._gpu) or 9, self.iteration.shortest()
        steps = [(at, step_of(self._own[at], generation)) for at in path if at in self._own]
        units = {"matrix": self._matrix, "lds": self._lds, "memory": self._memory}
        needs = [[(u, n) for u in units if (n := units[u](at, s.instruction))] for at, s in steps]
        free: Counter[str] = Counter()
        stalls: Counter[str] = Counter()
        in_flight: dict[str, list[int]] = defaultdict(list)
        time = start = 0
        for _ in range(_ROUNDS):
            start, stalls = time, Counter()
            for (at, step), needed in zip(steps, needs):
                ready = [(free[unit], unit) for unit, _ in needed]
                for counter, count in (step.waits or {}).items():
                    surplus = max(len(in_flight[counter]) - count, 0)
                    unit = "lds" if counter in (LDS, SCALAR) else "memory"
                    ready += [(done, unit) for done in in_flight[counter][:surplus]]
                    del in_flight[counter][:surplus]
                until, cause = max([(time, ""), *ready])
                stalls[cause] += until - time
                for unit, cycles in needed:
                    free[unit] = until + cycles
                for counter in step.access.counters if step.access else ():
                    is_near = counter in (LDS, SCALAR)
                    served = max(free["lds" if is_near else "memory"], until)
                    in_flight[counter].append(
                        served + (_LDS_LATENCY if is_near else _MEMORY_LATENCY)
                    )
                time = until + self._cycles_to_issue(at, step.instruction)
        return time - start, {unit: stalls[unit] for unit in ("memory", "lds")}

    def _cycles_to_issue(self, at: int, one: Instruction) -> int:
        pause = re.fullmatch(r"s_nop (\d+)", one.text)
        return self._vector(at, one) or self._issue * (int(pause[1]) + 1 if pause else 1)

    def _bunches(self) -> dict[str, int]:
        """The most accesses of each kind with no matrix instruction between them."""
        kinds = [kind_of(self._own[at]) for at in self.iteration.longest if at in self._own]
        stretches = [Counter(some) for _, some in groupby(kinds, key="matrix".__eq__)]
        names = ("global_loads", "lds_reads", "lds_writes")
        return {name: max((one[name] for one in stretches), default=0) for name in names}

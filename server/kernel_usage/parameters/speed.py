"""Which of two matrix kernels is likely to be faster on a problem, and why.

    M=512 N=4096 K=4096 on 304 compute units      tile 256x256: 32 tiles, so 272 units stand idle
                                                  tile 128x64: 256 tiles, and one round

A workgroup needs its main loop for each step along K, and its other instructions once. The waves of
a SIMD fill each other's waits, but not perfectly: if one alone keeps its busiest pipe (matrix,
vector, LDS or memory) busy for a share p of the time, w of them do so for 1 - (1 - p)^w. A compute
unit takes its tiles in rounds, and all share the memory's bandwidth. It is good only for ratios.
"""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from kernel_usage.kernels.loop_bounds import UNIT_NAMES, bound_of, main_loop_of, unit_cycles
from kernel_usage.model.code import LoopCost
from kernel_usage.model.errors import UsageError
from kernel_usage.model.gpus import COMPUTE_UNITS, amd_gpu, chip
from kernel_usage.model.kernel import Kernel
from kernel_usage.model.words import plural
from kernel_usage.parameters.names import SHAPE, parameters_of, values_named

LEAST_GAIN = 1.02  # a smaller ratio is within the model's error

# Of the whole GPU, from AMD's data sheets: 1.6 TB/s at 1.7 GHz, 5.3 at 2.1, and 8 at 2.4.
_MEMORY_BYTES_PER_CYCLE = {"gfx90a": 960, "gfx942": 2520, "gfx950": 3330}
_START_CYCLES = 1000  # of a workgroup: its first loads and its last stores wait for memory
_CYCLES_TO_ISSUE = 4
_TILE_NAMES = ("BlockTile", "Tile")


class Problem(NamedTuple):
    """`batch` products of an M x K matrix with a K x N one."""

    m: int
    n: int
    k: int
    batch: int = 1

    def __str__(self) -> str:
        return f"M={self.m} N={self.n} K={self.k}" + (
            f" batch={self.batch}" if self.batch > 1 else ""
        )


class Tiling(NamedTuple):
    """A problem as one kernel's tiles cover it."""

    tiles: int
    rounds: int
    useful: float  # the share of the work that is no padding
    filled: float  # the share of the compute units that have a tile, over all rounds
    cycles: float


class Speed(NamedTuple):
    """`ratio` is the old time over the new, so above 1 is faster. None if it cannot be told."""

    ratio: float | None
    reason: str | None


def parse_problem(text: str) -> Problem:
    """Reads such as `M=4096 N=4096 K=4096 batch=8`."""
    words = re.split(r"[\s,]+", re.sub(r"\s*=\s*", "=", text.strip().lower()))
    sizes = dict(word.partition("=")[::2] for word in words)
    is_sound = all(re.fullmatch(r"[1-9][0-9]{0,11}", size) for size in sizes.values())
    if not is_sound or len(sizes) < len(words) or sizes.keys() - {"batch"} != {"m", "n", "k"}:
        raise UsageError(
            f"{text!r} is no `problem`. Give M, N and K, and perhaps batch, each once and above 0: "
            "'M=4096 N=4096 K=4096'."
        )
    return Problem(**{name: int(size) for name, size in sizes.items()})


def likely_speed(pairs: Sequence[tuple[Kernel, Kernel]], problem: Problem | None) -> Speed:
    """The speed of the kernel that gains least, among those whose main loop multiplies matrices."""
    speeds = [_speed(old, new, problem) for old, new in pairs if _can_be_estimated(old)]
    if not speeds or any(speed.ratio is None for speed in speeds):
        return next((speed for speed in speeds if speed.ratio is None), Speed(None, None))
    return min(speeds, key=lambda speed: speed.ratio or 0)


def tiling_of(kernel: Kernel, problem: Problem) -> Tiling | None:
    """None unless it has a GEMM's tile, on a GPU whose size we know."""
    tile, cost, gpu = tile_of(kernel), main_loop_of(kernel), amd_gpu(kernel.arch)
    name = chip(kernel.arch or "")
    if (
        not (tile and cost and gpu and kernel.code and _can_be_estimated(kernel))
        or name not in COMPUTE_UNITS
    ):
        return None
    rows, columns, steps = (
        math.ceil(size / side) for size, side in zip(problem, tile, strict=False)
    )
    tiles, waves = (
        problem.batch * rows * columns,
        max((kernel.workgroup_size or 1) // gpu.wave_size, 1),
    )
    resident = max((kernel.occupancy or 1) * gpu.simds // waves, 1)
    iterations = 2 * math.prod(tile) * steps / (cost["flops"] * waves)
    # CK writes the last iteration out after the loop, and `iterations` counts that one already.
    others = sum(kernel.code["mix"].values()) - 2 * cost["instructions"]
    outside = _CYCLES_TO_ISSUE * max(others, 0)

    def duration(workgroups: int) -> float:
        """The cycles of one round with `workgroups` on a compute unit."""
        sharing = max(workgroups * waves / gpu.simds, 1)
        return _cycles_for_waves(cost, sharing, iterations, outside) if workgroups else 0

    tiles_each = math.ceil(tiles / COMPUTE_UNITS[name])
    full, rest = divmod(tiles_each, resident)
    computing = full * duration(resident) + duration(rest)
    loaded = cost["memory_bytes"] * waves * iterations
    element_bytes = 2 ** round(math.log2(loaded / (steps * tile[2] * (tile[0] + tile[1])) or 1))
    operand_bytes = problem.batch * problem.k * (problem.m + problem.n) * element_bytes
    loading = operand_bytes / _MEMORY_BYTES_PER_CYCLE[name]
    return Tiling(
        tiles=tiles,
        rounds=math.ceil(tiles_each / resident),
        useful=math.prod(problem) / (tiles * steps * math.prod(tile)),
        filled=tiles / (tiles_each * COMPUTE_UNITS[name]),
        cycles=math.hypot(computing, loading),  # a smooth maximum, as the two partly overlap
    )


def tile_of(kernel: Kernel) -> tuple[int, int, int] | None:
    """M, N and K of a workgroup. Attention's tile has more sides, and gives None."""
    parameters = parameters_of(kernel)

    def value(name: str) -> str:
        return next(iter(values_named(parameters, name).values()), "")

    depth = value("KPerBlock")
    if not depth and value("K0PerBlock").isdecimal() and value("K1Value").isdecimal():
        depth = str(int(value("K0PerBlock")) * int(value("K1Value")))
    shapes = [f"{value('MPerBlock')}x{value('NPerBlock')}x{depth}", *map(value, _TILE_NAMES)]
    sides = next((shape.split("x") for shape in shapes if SHAPE.fullmatch(shape)), [])
    return (int(sides[0]), int(sides[1]), int(sides[2])) if len(sides) == 3 else None


def _can_be_estimated(kernel: Kernel) -> bool:
    cost = main_loop_of(kernel)
    return bool(
        cost and cost["flops"] and cost["matrix_cycles"] and bound_of(cost, kernel.occupancy)
    )


def _cycles_for_waves(
    cost: LoopCost, waves: float, iterations: float = 1, outside: int = 0
) -> float:
    """The cycles for `waves` on one SIMD to each run the loop, and `outside` cycles more."""
    units = {unit: cycles * iterations for unit, cycles in unit_cycles(cost).items()}
    busiest = max(*units.values(), units["vector"] + outside)
    alone = max(
        cost["wave_cycles"] * iterations + outside + (_START_CYCLES if outside else 0), busiest
    )
    return float(waves * busiest / (1 - (1 - busiest / alone) ** waves))


def _speed(old: Kernel, new: Kernel, problem: Problem | None) -> Speed:
    then, now = main_loop_of(old), main_loop_of(new)
    if then is None or now is None or not _can_be_estimated(new):
        return Speed(None, "Its speed cannot be told, as it has no main loop of matrix work.")
    first, second = (
        _cycles_for_waves(cost, kernel.occupancy or 1) / (kernel.occupancy or 1) / cost["flops"]
        for kernel, cost in ((old, then), (new, now))
    )
    bound = bound_of(now, new.occupancy)
    assert bound is not None
    loop = (
        f"its main loop needs {second / first:.2f} times the cycles for each FLOP, with "
        f"{plural(new.occupancy or 1, 'wave')}, and is bound by {UNIT_NAMES[bound.by]}"
    )
    if problem is None:
        return Speed(round(first / second, 2), f"For a large problem: {loop}.")
    before, after = tiling_of(old, problem), tiling_of(new, problem)
    if before is None or after is None:
        cause = "Its tiles cannot be counted, as it is no GEMM or the GPU's size is unknown"
        return Speed(None, f"{cause}. Leave `problem` out to rank for a large one.")
    return Speed(
        round(before.cycles / after.cycles, 2),
        f"For {problem}: {_in_words(after)}, against {_in_words(before)}; {loop}.",
    )


def _in_words(tiling: Tiling) -> str:
    text = f"{plural(tiling.tiles, 'tile')} in {plural(tiling.rounds, 'round')}"
    shares = {"of the compute units idle": 1 - tiling.filled, "padding": 1 - tiling.useful}
    told = [f"{share:.0%} {what}" for what, share in shares.items() if share >= 0.01]
    return f"{text} ({', '.join(told)})" if told else text

"""Other values of template parameters that may cure a kernel, and what each of them costs."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from kernel_usage.model.kernel import Kernel
from kernel_usage.parameters.locating import value_named
from kernel_usage.parameters.names import (
    LAUNCH_BOUNDS,
    SHAPE,
    parameters_of,
    path_ends,
    short_names,
    wave_bound_of,
)

MOST_REMEDIES = 12
Settings = dict[str, str]

_WAVE_TILES = ("XdlPerWave", "Repeat", "WmmaPerWave", "WmmaRepeat")  # classic CK's, after M or N
# Only a name that says so shows that a size is the tuner's to choose. `K` may be that of top-K.
_FOR_TUNING = re.compile(r"(?i)tile|perblock|unroll|prefetch|stages")
# These belong to the hardware, or to the problem: with another head size, it is another kernel.
_NOT_FOR_TUNING = re.compile(r"(?i)warp|wave|blocksize|cluster|vector|xdl|wmma|order|head|hdim")
_FOR_ANY_KERNEL = re.compile(r"(?i)unroll|prefetch|stages")
_PLAINER = {"PipelineVer": "v1", "BlkGemmPipelineVer": "v1"}
_SCHEDULERS = ("Default", "Intrawave", "Interwave")
_LDS_PADDING = re.compile(r"BlockLds(Add)?Extra[MN]\w*$")


def remedies_for(kernel: Kernel, holders: Sequence[str]) -> list[Settings]:
    """The cheapest first. `holders` are the texts of the lines that hold most registers."""
    values = short_names(parameters_of(kernel), fewest_steps=1)
    fewer_waves = []
    if (name := wave_bound_of(kernel)) != LAUNCH_BOUNDS:
        waves = range((kernel.occupancy or 1) - 1, 0, -1)
        fewer_waves = [{name: str(count)} for count in dict.fromkeys([*waves[:2], *waves[-1:]])]
    plainer = [{n: plain} for n, plain in _PLAINER.items() if values.get(n, plain) != plain]
    smaller = [*_classic_tiles(values), *plainer] or list(_halved_sizes(kernel))
    smaller += _other_schedulers(values)
    words = set(re.findall(r"\w+", " ".join(holders)))
    smaller.sort(
        key=lambda settings: not any(path_ends(n)[0].partition("[")[0] in words for n in settings)
    )
    return [*fewer_waves, *smaller]


def faster_candidates(kernel: Kernel) -> list[Settings]:
    """For a matrix kernel that does not spill: the tiles beside its own, and other pipelines."""
    values = short_names(parameters_of(kernel), fewest_steps=1)
    larger = [double for axis in "MN" if (double := _double_of_axis(values, axis))]
    smaller = [*_classic_tiles(values)]
    if not smaller and not larger:
        smaller = [*_halved_sizes(kernel)]
        larger = [{name: str(int(half) * 4)} for one in smaller for name, half in one.items()]
    if (name := wave_bound_of(kernel)) != LAUNCH_BOUNDS and kernel.occupancy:
        larger.append({name: str(kernel.occupancy + 1)})
    return [*larger, *smaller, *_other_schedulers(values), *lds_paddings(kernel)]


def lds_paddings(kernel: Kernel) -> list[Settings]:
    """Classic CK has a switch for that of each matrix."""
    values = short_names(parameters_of(kernel), fewest_steps=1)
    off = [n for n, value in values.items() if _LDS_PADDING.search(n) and value in ("0", "false")]
    if not off or (kernel.bank_conflict or 0) <= 1:
        return []
    return [{name: "true" if values[name] == "false" else "1" for name in off}]


def _other_schedulers(values: Mapping[str, str]) -> list[Settings]:
    named = ((n, value) for n, value in values.items() if "sched" in path_ends(n)[0].lower())
    return [{name: _other_scheduler(name, value)} for name, value in named if value in _SCHEDULERS][
        :1
    ]


def _other_scheduler(name: str, value: str) -> str:
    """The older pipelines call theirs LoopSched, and know no Intrawave."""
    if value != "Interwave":
        return "Interwave"
    return "Default" if name.endswith("LoopSched") else "Intrawave"


def _double_of_axis(values: Mapping[str, str], axis: str) -> Settings | None:
    names = [f"{axis}PerBlock", *[axis + end for end in _WAVE_TILES if axis + end in values][:1]]
    is_classic = names[1:] and all(values.get(name, "").isdecimal() for name in names)
    return {name: str(int(values[name]) * 2) for name in names} if is_classic else None


def cost_in_words(before: Kernel, after: Kernel, settings: Settings) -> str:
    """What a remedy costs in waves, LDS and tile size."""
    figures = {"waves": "occupancy", "LDS": "lds_size"}
    pairs = {word: (getattr(before, name), getattr(after, name)) for word, name in figures.items()}
    parts = [f"{word} {old} -> {new}" for word, (old, new) in pairs.items() if old != new]
    bound = wave_bound_of(before)
    sizes = (
        (n, value_named(before, n)[1], new) for n, new in settings.items() if not n.endswith(bound)
    )
    parts += [f"{name} {old} -> {new}" for name, old, new in islice(sizes, 1)]
    return ", ".join(parts) or "nothing in waves, LDS or tile size"


def _classic_tiles(values: Mapping[str, str]) -> Iterator[Settings]:
    """A row has to shrink its block, each wave's part of it and its transfers together."""
    halves = [half for axis in "MN" if (half := _half_of_axis(values, axis))]
    yield from halves
    if halves[1:]:
        yield halves[0] | halves[1]
    depth = next((name for name in ("KPerBlock", "K0PerBlock") if _is_even(values.get(name))), None)
    if depth and halves:
        settings = {depth: str(int(values[depth]) // 2)}
        for name, shape in _clusters(values, "[AB]").items():
            settings[name] = f"{max(shape[0] // 2, 1)}x{shape[1] * min(shape[0], 2)}x{shape[2]}"
        yield settings
    if values.get("NumGemmKPrefetchStage", "1") != "1":
        yield {"NumGemmKPrefetchStage": "1"}


def _half_of_axis(values: Mapping[str, str], axis: str) -> Settings | None:
    block = f"{axis}PerBlock"
    wave = next((axis + end for end in _WAVE_TILES if _is_even(values.get(axis + end))), None)
    if wave is None or not _is_even(values.get(block)):
        return None
    size, repeat = int(values[block]) // 2, int(values[wave]) // 2
    settings = {block: str(size), wave: str(repeat)}
    if int(values.get(shuffled := f"CShuffle{wave}PerShuffle", "1")) > repeat:
        settings[shuffled] = str(repeat)
    for name, shape in _clusters(values, "A" if axis == "M" else "B").items():
        if shape[1] > size:
            settings[name] = f"{shape[0] * 2}x{shape[1] // 2}x{shape[2]}"
    return settings


def _clusters(values: Mapping[str, str], matrix: str) -> dict[str, list[int]]:
    """How a block's threads are spread over K0, M or N, and K1 when they load a matrix."""
    names = (n for n in values if re.fullmatch(rf"{matrix}BlockTransferThreadClusterLengths\w*", n))
    return {n: list(map(int, values[n].split("x"))) for n in names if values[n].count("x") == 2}


def _halved_sizes(kernel: Kernel) -> Iterator[Settings]:
    """A matrix kernel covers any problem with any tile. In a reduction, a tile may be the row."""
    multiplies = bool(kernel.code and kernel.code["matrix"])
    for name, value in short_names(parameters_of(kernel), fewest_steps=1).items():
        own = path_ends(name)[0]
        is_tunable = (_FOR_TUNING if multiplies else _FOR_ANY_KERNEL).search(own)
        if is_tunable and not _NOT_FOR_TUNING.search(own):
            if SHAPE.fullmatch(value):
                halves = enumerate(_tunable_sizes(value.split("x")))
                yield from (
                    {f"{name}[{n}]": str(int(one) // 2)} for n, one in halves if _is_even(one)
                )
            elif _is_even(value):
                yield {name: str(int(value) // 2)}


def _tunable_sizes(tile: list[str]) -> list[str]:
    """M, N and K. Attention's tiles go on to the head size, which K may have to equal."""
    return tile[:2] if tile[3:] and tile[2] == tile[-1] else tile[:3]


def _is_even(value: str | None) -> bool:
    return bool(value and value.isdecimal() and int(value) > 1 and int(value) % 2 == 0)

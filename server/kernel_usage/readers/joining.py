"""Makes one source of several, and tells whether the shards among them add up to a whole."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

from kernel_usage.kernels.copies import identity, units_of
from kernel_usage.model.errors import UsageError
from kernel_usage.model.kernel import Evidence, Kernel, Origin
from kernel_usage.model.shards import Shard
from kernel_usage.readers.times import Total, with_times

_Value = TypeVar("_Value")
_MOST_NUMBERS_SHOWN = 10


def _compiler(evidence: Evidence) -> str:
    """The compiler's version without its path, which may differ from machine to machine."""
    return (evidence.compiler or "").partition(" (")[0]


# What the shards of one build have in common.
_SHARED: dict[str, Callable[[Evidence], object]] = {
    "number of shards": lambda one: one.shard and one.shard.count,
    "compiler": _compiler,
    "revision": lambda one: one.origin.revision,
    "uncommitted edits": lambda one: one.shard and one.shard.edits,
    "options": lambda one: one.origin.options,
    "list of units": lambda one: one.shard and one.shard.division,
}


def join(parts: Mapping[str, Evidence]) -> Evidence:
    """The parts are given by the names of their files."""
    sources = list(parts.values())
    joined = Evidence(_each_once(sources), target=_listed(one.target for one in sources))
    if len({kernel.vendor for kernel in joined.kernels}) > 1:
        raise UsageError("They have AMD and NVIDIA kernels. Read each kind by itself.")
    joined.gaps = _missing_shards(parts)
    joined.gaps += [f"{name}: {gap}" for name, one in parts.items() for gap in one.gaps]
    joined.subset = any(one.shard.is_of_subset if one.shard else one.subset for one in sources)
    joined.is_sample = any(one.is_sample for one in sources)
    joined.is_unvouched = any(one.is_unvouched for one in sources)
    notes = [note for one in sources if not one.shard for note in one.notes]
    if any(one.shard and one.shard.is_of_subset for one in sources):
        notes.append("The shards cover only a sample or selection of units.")
    compilers = {_compiler(one): one.compiler for one in sources if one.compiler}
    if len(compilers) > 1:
        notes.insert(0, f"The figures are from different compilers: {', '.join(compilers)}.")
    joined.notes, joined.compiler = list(dict.fromkeys(notes)), _listed(compilers.values())
    joined.origin = _common_origin([one.origin for one in sources])
    return joined


def _each_once(sources: list[Evidence]) -> list[Kernel]:
    """A kernel that two sources have alike, and in the same units, is listed once."""
    every = [kernel for source in sources for kernel in source.kernels]
    if all(kernel.calls and not kernel.unit for kernel in every):  # such as each rank's profile
        return with_times((one, Total(one.time_us, one.calls or 0)) for one in every)
    kernels, seen = [], set[object]()
    for source in sources:
        keyed = [((identity(kernel), *units_of(kernel)), kernel) for kernel in source.kernels]
        kernels += [kernel for key, kernel in keyed if key not in seen]
        seen.update(key for key, _ in keyed)
    return kernels


def _missing_shards(parts: Mapping[str, Evidence]) -> list[str]:
    builds: dict[tuple[str | None, str | None], dict[str, Evidence]] = defaultdict(dict)
    for name, one in parts.items():
        if one.shard:
            builds[one.target, one.shard.arch][name] = one
    gaps = []
    for (target, arch), members in builds.items():
        _check_alike(members)
        if any(one.origin.dirty and one.shard and not one.shard.edits for one in members.values()):
            gaps.append(
                f"The shards of {target} are from edited checkouts, and do not tell whether the "
                "edits were the same. Make them again."
            )
        missing, count = _missing_numbers({n: one.shard for n, one in members.items() if one.shard})
        if missing:
            shown = ", ".join(map(str, missing[:_MOST_NUMBERS_SHOWN]))
            shown += ", ..." if len(missing) > _MOST_NUMBERS_SHOWN else ""
            gaps.append(
                f"{target} for {arch} lacks {len(missing):,} of its {count:,} shards: {shown}."
            )
    return gaps


def _check_alike(members: Mapping[str, Evidence]) -> None:
    (first_name, first), *others = members.items()
    for name, other in others:
        for what, value_of in _SHARED.items():
            if value_of(first) != value_of(other):
                raise UsageError(
                    f"{first_name} and {name} are no shards of one build: they differ in their "
                    f"{what}. Leave out the reports of the other build, or make them again."
                )


def _missing_numbers(shards: Mapping[str, Shard]) -> tuple[list[int], int]:
    """The numbers that none of the shards has, and how many shards there should be."""
    present = Counter(shard.number for shard in shards.values())
    if repeated := [name for name, shard in shards.items() if present[shard.number] > 1]:
        first = shards[repeated[0]]
        same = [name for name in repeated if shards[name].number == first.number]
        raise UsageError(f"{same[0]} and {same[1]} are both shard {first}. Leave one out.")
    count = next(iter(shards.values())).count
    return [number for number in range(1, count + 1) if number not in present], count


def _common_origin(origins: list[Origin]) -> Origin:
    """What the sources do not agree on is unknown. The date is the earliest."""
    dirty = [origin.dirty for origin in origins]
    return Origin(
        revision=_agreed([origin.revision for origin in origins]),
        dirty=True if any(dirty) else _agreed(dirty),
        options=_agreed([origin.options for origin in origins]),
        date=min(filter(None, (origin.date for origin in origins)), default=None),
    )


def _agreed(values: list[_Value]) -> _Value | None:
    return values[0] if all(value == values[0] for value in values) else None


def _listed(texts: Iterable[str | None]) -> str | None:
    return ", ".join(dict.fromkeys(filter(None, texts))) or None

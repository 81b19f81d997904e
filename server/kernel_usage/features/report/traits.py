"""Which parts of unit names, and which template arguments, go with the kernels in trouble.

A set of kernels is an integer here, with one bit for each kernel, so that intersecting and counting
stay fast among 100,000 kernels.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from math import sqrt

from kernel_usage.kernels.cpp_names import title
from kernel_usage.kernels.demangler import demangle
from kernel_usage.kernels.unit_labels import unit_parts
from kernel_usage.model.kernel import Kernel
from kernel_usage.model.symbols import without_unit_suffix
from kernel_usage.parameters.names import parameters_of, short_names

FEWEST_KERNELS = 20
MOST_NAMES_PARSED = 5_000
_FEWEST_BEARERS = 3
_MOST_TRAITS_TOGETHER = 3
_LEAST_CORRELATION = 0.3
_LEAST_CHI_SQUARE = 10  # among few kernels, chance alone gives strong correlations
_GAIN_FOR_ANOTHER_TRAIT = 0.05  # a longer pattern has to be clearly better
_BEAM_WIDTH = 12
_ALL_KERNELS = -1  # every bit is set


@dataclass(frozen=True)
class Pattern:
    """Of the `kernels` that bear all these traits, how many are `affected`; and of the others."""

    traits: list[str]
    affected: int
    kernels: int
    others_affected: int
    others: int


def shared_traits(kernels: list[Kernel], affected: list[Kernel], most: int = 3) -> list[Pattern]:
    """Up to three traits together, ranked by their correlation (phi) with being affected.

    Each further pattern is about affected kernels that the earlier ones do not cover.
    """
    if len(kernels) < FEWEST_KERNELS or not _FEWEST_BEARERS <= len(affected) < len(kernels):
        return []
    affected_ids = set(map(id, affected))
    bad = _bits([index for index, kernel in enumerate(kernels) if id(kernel) in affected_ids])
    traits = _traits_by_bearers(kernels)
    patterns: list[Pattern] = []
    uncovered = everyone = (1 << len(kernels)) - 1
    while len(patterns) < most and (best := _best_combination(traits, bad, uncovered)):
        names, bearers = best
        others = everyone & ~bearers
        patterns.append(
            Pattern(
                traits=list(names),
                affected=(bearers & bad).bit_count(),
                kernels=bearers.bit_count(),
                others_affected=(others & bad).bit_count(),
                others=others.bit_count(),
            )
        )
        uncovered &= ~bearers
    return patterns


def _best_combination(
    traits: dict[int, str], bad: int, among: int
) -> tuple[tuple[str, ...], int] | None:
    """The names and bearers of the best combination that a beam search finds, if it is strong."""
    correlation = _correlation_with(bad, among)
    promising = sorted(traits, key=correlation, reverse=True)[: 4 * _BEAM_WIDTH]
    to_beat = max(_LEAST_CORRELATION, sqrt(_LEAST_CHI_SQUARE / (among.bit_count() or 1)))
    best = None
    beam: dict[int, tuple[str, ...]] = {_ALL_KERNELS: ()}
    for _ in range(_MOST_TRAITS_TOGETHER):
        grown: dict[int, tuple[str, ...]] = {}
        for bearers, names in beam.items():
            for trait in promising:
                grown.setdefault(bearers & trait, (*names, traits[trait]))
        leaders = sorted(grown, key=correlation, reverse=True)[:_BEAM_WIDTH]
        beam = {bearers: grown[bearers] for bearers in leaders}
        if leaders and correlation(leaders[0]) > to_beat:
            best = beam[leaders[0]], leaders[0]
            to_beat = correlation(leaders[0]) + _GAIN_FOR_ANOTHER_TRAIT
    return best


def _correlation_with(bad: int, among: int) -> Callable[[int], float]:
    """A function from a set of kernels to its phi coefficient with `bad`, within `among`."""
    total, total_bad = among.bit_count(), (bad & among).bit_count()

    def correlation(bearers: int) -> float:
        size, hits = (bearers & among).bit_count(), (bearers & among & bad).bit_count()
        spread = size * (total - size) * total_bad * (total - total_bad)
        if not spread or hits < _FEWEST_BEARERS:
            return 0.0
        return (hits * total - size * total_bad) / sqrt(spread)

    return correlation


def _traits_by_bearers(kernels: list[Kernel]) -> dict[int, str]:
    """Of traits that the same kernels bear, the first is kept: unit names read best."""
    bearers = defaultdict(list)
    for index, kernel in enumerate(kernels):
        for part in _unit_traits(kernel):
            bearers[part].append(index)
    if len(kernels) <= MOST_NAMES_PARSED:
        for index, kernel in enumerate(kernels):
            for argument in dict.fromkeys(_name_traits(kernel)):
                bearers[argument].append(index)
    traits: dict[int, str] = {}
    for trait, indices in bearers.items():
        if _FEWEST_BEARERS <= len(indices) < len(kernels):
            traits.setdefault(_bits(indices), trait)
    return traits


def _unit_traits(kernel: Kernel) -> Iterable[str]:
    """A kernel that several units hold bears only the parts that all of them have."""
    parts = dict.fromkeys(unit_parts(kernel.unit) if kernel.unit else ())
    if not kernel.copy_units:
        return parts
    common = set(parts).intersection(*map(unit_parts, kernel.copy_units))
    return [part for part in parts if part in common]


def _name_traits(kernel: Kernel) -> Iterator[str]:
    """The function, and each parameter as `name=value`, or else as `Template[index]=value`."""
    yield title(demangle(without_unit_suffix(kernel.kernel)))
    for name, value in short_names(parameters_of(kernel), fewest_steps=1).items():
        yield f"{name}={value}"


def _bits(indices: list[int]) -> int:
    """The set of these ascending indices. Setting bits in an integer would copy it each time."""
    flags = bytearray(indices[-1] // 8 + 1)
    for index in indices:
        flags[index // 8] |= 1 << index % 8
    return int.from_bytes(flags, "little")

"""Which parts of unit names, and which template arguments, go with the kernels in trouble."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from math import sqrt

from kernel_usage.analysis.labels import unit_parts
from kernel_usage.analysis.names import demangle, parse_name
from kernel_usage.model.kernel import Kernel

FEWEST_KERNELS = 20
MOST_NAMES_PARSED = 5_000
_LEAST_CORRELATION = 0.3
_LEAST_CHI_SQUARE = 10  # among few kernels, chance alone gives strong correlations
_BEAM = 12


@dataclass(frozen=True)
class Pattern:
    traits: list[str]
    affected: int
    kernels: int
    others_affected: int
    others: int


def shared_traits(kernels: list[Kernel], affected: list[Kernel], most: int = 3) -> list[Pattern]:
    """Up to three traits together, ranked by their correlation (phi) with being affected.

    Each further pattern is about affected kernels that the earlier ones do not cover.
    """
    if len(kernels) < FEWEST_KERNELS or not 3 <= len(affected) < len(kernels):
        return []
    # Sets of kernels are bits of an integer.
    chosen = set(map(id, affected))
    bad = _bits([index for index, kernel in enumerate(kernels) if id(kernel) in chosen])
    traits = _traits_by_bearers(kernels)
    patterns: list[Pattern] = []
    in_play = everyone = (1 << len(kernels)) - 1
    while len(patterns) < most and (best := _best(traits, bad, in_play)):
        names, bearers = best
        others = everyone & ~bearers
        counts = (bearers & bad, bearers, others & bad, others)
        patterns.append(Pattern(list(names), *(bits.bit_count() for bits in counts)))
        in_play &= ~bearers
    return patterns


def _best(traits: dict[int, str], bad: int, in_play: int) -> tuple[tuple[str, ...], int] | None:
    total, total_bad = in_play.bit_count(), (bad & in_play).bit_count()

    def correlation(bearers: int) -> float:
        size, hits = (bearers & in_play).bit_count(), (bearers & in_play & bad).bit_count()
        spread = size * (total - size) * total_bad * (total - total_bad)
        return (hits * total - size * total_bad) / sqrt(spread) if spread and hits >= 3 else 0.0

    useful = sorted(traits, key=correlation, reverse=True)[: 4 * _BEAM]
    beam: dict[int, tuple[str, ...]] = {-1: ()}
    best, to_beat = None, max(_LEAST_CORRELATION, sqrt(_LEAST_CHI_SQUARE / (total or 1)))
    for _ in range(3):
        grown: dict[int, tuple[str, ...]] = {}
        for bearers, names in beam.items():
            for more in useful:
                grown.setdefault(bearers & more, (*names, traits[more]))
        beam = {bits: grown[bits] for bits in sorted(grown, key=correlation, reverse=True)[:_BEAM]}
        leader = next(iter(beam), 0)
        if correlation(leader) > to_beat:
            # A longer pattern has to be clearly better.
            best, to_beat = (beam[leader], leader), correlation(leader) + 0.05
    return best


def _traits_by_bearers(kernels: list[Kernel]) -> dict[int, str]:
    """Of traits that the same kernels bear, the first is kept: unit names read best."""
    bearers = defaultdict(list)
    for index, kernel in enumerate(kernels):
        for part in dict.fromkeys(unit_parts(kernel.unit) if kernel.unit else ()):
            bearers[part].append(index)
    for index, kernel in enumerate(kernels if len(kernels) <= MOST_NAMES_PARSED else ()):
        for argument in dict.fromkeys(_arguments(kernel.kernel)):
            bearers[argument].append(index)
    traits: dict[int, str] = {}
    for trait, indices in bearers.items():
        if 3 <= len(indices) < len(kernels):
            traits.setdefault(_bits(indices), trait)
    return traits


def _arguments(symbol: str) -> Iterator[str]:
    pending = [parse_name(demangle(symbol))]
    yield pending[0].text
    for term in pending:
        for position, argument in enumerate(term.arguments):
            yield f"{term.text}[{position}]={argument.text}"
        pending += [argument for argument in term.arguments if argument.arguments]


def _bits(indices: list[int]) -> int:
    flags = bytearray(indices[-1] // 8 + 1)
    for index in indices:
        flags[index // 8] |= 1 << index % 8
    return int.from_bytes(flags, "little")

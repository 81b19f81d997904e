"""A search over values: its candidates, and what each gives its kernels."""

import math
import re
import shlex
from collections.abc import Callable, Sequence
from itertools import product

from kernel_usage.features.report.conditions import Condition
from kernel_usage.kernels.copies import identity
from kernel_usage.model.errors import UsageError
from kernel_usage.model.kernel import LOOP_FIGURES, Kernel

MOST_COMBINATIONS = 64

_WORSE_WHEN_HIGHER = ("effective_vgprs", "vgpr_spill", "sgpr_spill", "scratch_size", "lds_size")


def parse_axes(vary: Sequence[str], names: str = r"[A-Za-z_]\w*") -> dict[str, list[str]]:
    """Each macro's values, from such as `TILE_M=64,128,256`."""
    axes: dict[str, list[str]] = {}
    for text in vary:
        axis = re.fullmatch(rf"(?:-D)?({names})=(.*)", text.strip(), re.ASCII)
        values = [value.strip() for value in axis[2].split(",")] if axis else []
        if axis is None or not all(values) or "=" in axis[2]:
            raise UsageError(
                f"{text!r} in `vary` is not one name with its values. Give such as "
                "'TILE_M=64,128,256', and repeat `vary` for another."
            )
        if axis[1] in axes:
            raise UsageError(f"`vary` has {axis[1]} twice. Give all its values in one.")
        axes[axis[1]] = list(dict.fromkeys(values))
    return axes


def combinations(
    candidates: Sequence[str],
    axes: dict[str, list[str]],
    spelt: Callable[[str, str], str] = lambda name, value: shlex.quote(f"-D{name}={value}"),
) -> list[tuple[str, dict[str, str]]]:
    """(flags, values) for each candidate with each combination. The last macro changes fastest."""
    count = max(len(candidates), 1) * math.prod(map(len, axes.values()))
    if axes and count > MOST_COMBINATIONS:
        raise UsageError(
            f"That is {count:,} combinations, and the most is {MOST_COMBINATIONS}, since each is a "
            "compile. Give `vary` fewer values, and then search around the best."
        )
    found = []
    for flags, *chosen in product(candidates or [""], *axes.values()):
        values = dict(zip(axes, chosen, strict=True))
        macros = [spelt(name, value) for name, value in values.items()]
        found.append((" ".join([flags, *macros]).strip() if macros else flags, values))
    return found


def reached_kernels(baseline: list[Kernel], variants: list[list[Kernel]]) -> list[list[Kernel]]:
    """Each variant's kernels, without those that no candidate changes, unless it changes none.

    A helper kernel that spills in any case would otherwise fail every candidate.
    """
    untouched = set(map(identity, baseline))
    for kernels in filter(None, variants):
        untouched.intersection_update(map(identity, kernels))
    reached = [[k for k in kernels if identity(k) not in untouched] for kernels in variants]
    return reached if any(reached) else variants


def worst_figures(kernels: Sequence[Kernel]) -> dict[str, int | None]:
    """The least occupancy, and the most of the others. None if any kernel's figure is unknown."""
    worst = {}
    for name in ("occupancy", *_WORSE_WHEN_HIGHER, *LOOP_FIGURES):
        values = [getattr(kernel, name) for kernel in kernels]
        pick = min if name == "occupancy" else max
        worst[name] = None if not values or None in values else pick(values)
    return worst


def all_meet(condition: Condition, kernels: Sequence[Kernel]) -> bool | None:
    """None if none fails the condition, but it is unknown for one."""
    results = set(map(condition.test, kernels))
    return False if False in results else True if results == {True} else None

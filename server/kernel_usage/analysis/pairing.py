"""Finds each kernel's counterpart in another build."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass

from kernel_usage.analysis.labels import title
from kernel_usage.analysis.names import demangle
from kernel_usage.analysis.overview import badness
from kernel_usage.isa.instructions import UNSTABLE
from kernel_usage.model.gpus import chip
from kernel_usage.model.kernel import Kernel


@dataclass(frozen=True)
class Pair:
    before: Kernel | None
    after: Kernel | None
    is_renamed: bool = False


def _symbol(kernel: Kernel) -> str:
    return UNSTABLE.sub("", kernel.kernel)


def _file(kernel: Kernel) -> str | None:
    """Logs and runs spell a unit's folder differently."""
    return kernel.unit and kernel.unit.replace("\\", "/").rpartition("/")[2]


def _title(kernel: Kernel) -> str:
    return title(demangle(kernel.kernel))


def _arguments(kernel: Kernel) -> str | None:
    return demangle(kernel.kernel).partition("<")[2] or None


Key = Callable[[Kernel], tuple[Hashable, ...]]

_SAME: tuple[Key, ...] = (
    lambda k: (_symbol(k), k.unit),
    lambda k: (_symbol(k), _file(k)),
    lambda k: (_symbol(k),),
)
_RENAMED: tuple[Key, ...] = (
    lambda k: (k.code["digest"] if k.code else None,),
    lambda k: (_file(k), _arguments(k)),
    lambda k: (_file(k), _title(k)),
    lambda k: (_arguments(k),),
    lambda k: (_title(k),),
)


def pair_kernels(before: list[Kernel], after: list[Kernel]) -> list[Pair]:
    """By symbol; the rest by any key that exactly one kernel on each side has."""
    pairs: list[Pair] = []
    use_arch = all(kernel.arch for kernel in (*before, *after))
    for key in (*_SAME, *_RENAMED):
        if not before or not after:
            break
        old, new = _grouped(before, key, use_arch), _grouped(after, key, use_arch)
        found = [
            Pair(one, other, key in _RENAMED)
            for value, group in old.items()
            if len(group) == len(new.get(value, ())) and (len(group) == 1 or key is _SAME[-1])
            # Copies of one symbol that nothing tells apart are compared best with best.
            for one, other in zip(
                sorted(group, key=badness), sorted(new[value], key=badness), strict=True
            )
        ]
        taken = {id(kernel) for pair in found for kernel in (pair.before, pair.after)}
        before, after = ([k for k in side if id(k) not in taken] for side in (before, after))
        pairs += found
    return [*pairs, *(Pair(k, None) for k in before), *(Pair(None, k) for k in after)]


def unpaired_kin(pairs: list[Pair]) -> list[tuple[list[Kernel], list[Kernel]]]:
    """Removed and added kernels of one function or one unit: some may be the same, renamed."""
    removed = [pair.before for pair in pairs if pair.before and not pair.after]
    added = [pair.after for pair in pairs if pair.after and not pair.before]
    kin = []
    for key in (lambda k: (_title(k),), lambda k: (_file(k),)) if removed and added else ():
        old, new = _grouped(removed, key, False), _grouped(added, key, False)
        kin += [(old[value], new[value]) for value in old.keys() & new.keys()]
    return kin


def _grouped(kernels: list[Kernel], key: Key, use_arch: bool) -> dict[Hashable, list[Kernel]]:
    groups: dict[Hashable, list[Kernel]] = defaultdict(list)
    for kernel in kernels:
        value = key(kernel)
        if None not in value:
            groups[value, chip(kernel.arch) if use_arch and kernel.arch else None].append(kernel)
    return groups

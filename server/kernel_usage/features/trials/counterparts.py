"""Finds what an edit has made of a kernel, whose symbol changes with any template argument."""

from collections.abc import Sequence

from kernel_usage.features.trials.edit_candidates import missed_settings
from kernel_usage.kernels.stubs import is_empty
from kernel_usage.model.kernel import Kernel
from kernel_usage.model.symbols import stable_symbol
from kernel_usage.parameters.instance_rows import row_numbers
from kernel_usage.parameters.names import own_arguments, parameters_of
from kernel_usage.parameters.pairing import title_of
from kernel_usage.parameters.remedies import Settings


def counterpart_of(
    old: Kernel, before: Sequence[Kernel], after: Sequence[Kernel], settings: Settings
) -> Kernel | None:
    """`before` and `after` are all that was compiled on each side. None if gone or ambiguous.

    It is the kernel of the same symbol, or else the most alike of the same row of an instance
    list, or else the most alike of those that are new in the unit.
    """
    symbol, known = stable_symbol(old.kernel), {stable_symbol(one.kernel) for one in before}
    in_unit = [one for one in after if one.unit == old.unit]
    same = [one for one in in_unit if stable_symbol(one.kernel) == symbol]
    if same and not settings:
        return same[0]
    new = [one for one in in_unit if stable_symbol(one.kernel) not in known]
    own_rows = row_numbers(old)

    def is_rival(kernel: Kernel) -> bool:
        rows = row_numbers(kernel) if own_rows else set()
        if rows and {count for _, count in rows} == {count for _, count in own_rows}:
            return bool(rows & own_rows)
        return kernel in new and (title_of(kernel) == title_of(old) or len(new) == 1)

    rivals = [one for one in in_unit if one in same or is_rival(one)]
    scores = [_likeness(old, one, settings) for one in rivals]
    return rivals[scores.index(max(scores))] if scores and scores.count(max(scores)) == 1 else None


def _likeness(old: Kernel, new: Kernel, settings: Settings) -> tuple[int, ...]:
    """A row has a kernel for each kind of launch, and beside each a stub for another wave size."""
    set_names = {name.rpartition(".")[2] for name in settings}
    launch = {item for item in own_arguments(old).items() if item[0] not in set_names}
    return (
        title_of(new) == title_of(old),
        len(launch.intersection(own_arguments(new).items())),
        is_empty(new) == is_empty(old),
        not any(missed_settings(old, new, settings)),
        len(parameters_of(old).items() & parameters_of(new).items()),
    )

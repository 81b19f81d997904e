"""Compares two sources."""

from dataclasses import asdict
from typing import Annotated

from kernel_usage.runs.caller import Caller
from kernel_usage.tools.inspecting.earlier_build import counterpart_in, holders_at_hand
from kernel_usage.tools.inspecting.holder_changes import (
    HolderChange,
    describe_change,
    holder_changes,
)
from kernel_usage.tools.inspecting.line_tables import can_recompile
from kernel_usage.tools.shared import arguments as arg
from kernel_usage.tools.shared.answers import Omittable
from kernel_usage.tools.shared.comparisons import ComparisonAnswer, make_comparison
from kernel_usage.tools.shared.declaring import Group, tool
from kernel_usage.tools.shared.paging import Call
from kernel_usage.tools.shared.saving import answer_and_save, checked_paths
from kernel_usage.tools.shared.sources import Loaded, load_source


class KernelComparison(ComparisonAnswer):
    """If it lists just one kernel, it also says which lines hold more of its registers."""

    holder_changes: Omittable[list[HolderChange]] = None
    holders_from: Omittable[str] = None  # the call that tells, where that takes a compile


@tool(
    "Tell whether a kernel got worse between two sources",
    Group.USUAL,
    rank=5,
    positional=2,
    gives_verdict=True,
)
def compare(
    caller: Caller,
    before: arg.Source,
    after: Annotated[str, "The later source"],
    view: arg.View,
    reading: arg.SourceOptions,
    save: arg.Save = None,
) -> KernelComparison:
    """Did a change, flag or compiler make any kernel worse? Compares two existing sources, and
    says if the instructions are identical. For a git revision, use analyze with `against`."""
    paths = checked_paths(save)
    earlier, later = load_source(caller, before, reading), load_source(caller, after, reading)
    sources = Call("compare", {"before": before, "after": after}, asdict(reading))

    def comparison(reader: Caller, shown: arg.View) -> KernelComparison:
        answer = KernelComparison(
            **make_comparison(reader, earlier, later, shown, sources).given_fields()
        )
        if len(answer.changes) == 1 and not answer.left_out:
            _add_holders(reader, answer, (before, earlier), (after, later), reading)
        return answer

    return answer_and_save(caller, paths, view, comparison)


def _add_holders(
    caller: Caller,
    answer: KernelComparison,
    before: tuple[str, Loaded],
    after: tuple[str, Loaded],
    reading: arg.SourceOptions,
) -> None:
    """For the one kernel that is listed: which lines hold more, or else the call that tells."""
    (row,) = answer.changes
    if row.status in ("added", "removed") or after[1].evidence.vendor != "amd":
        return
    kernel = next(one for one in after[1].evidence.kernels if one.label == row.label)
    old = counterpart_in(before[1], kernel, after[1])
    now = holders_at_hand(kernel, *after, reading) if old else None
    then = holders_at_hand(old, *before, reading) if old and now is not None else None
    if then is not None and now is not None:
        answer.holder_changes = changes = holder_changes(then, now)
        answer.summary += f" {describe_change(then, now, changes)}"
    elif old and can_recompile(before[1].run, old) and can_recompile(after[1].run, kernel):
        options = {"match": row.label, "against": before[0]}
        call = Call("inspect_kernel", {"source": after[0]}, options)
        answer.holders_from = call.spelt_for(caller)

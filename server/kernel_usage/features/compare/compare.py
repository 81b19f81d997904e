"""Compares two sources."""

from dataclasses import asdict
from typing import Annotated

from kernel_usage.answers.answer import Call, Omittable
from kernel_usage.answers.document import Document
from kernel_usage.features import arguments as arg
from kernel_usage.features.compare.answer import ComparisonAnswer, make_comparison
from kernel_usage.features.compare.causes import add_causes
from kernel_usage.features.declaring import Group, tool
from kernel_usage.features.inspect.answer import holder_changes_section
from kernel_usage.features.inspect.earlier_build import counterpart_in, holders_at_hand
from kernel_usage.features.inspect.holder_changes import (
    HolderChange,
    describe_holders,
    holder_changes,
)
from kernel_usage.features.inspect.line_tables import can_recompile
from kernel_usage.features.report.view import View
from kernel_usage.features.saving import answer_and_save, checked_paths
from kernel_usage.features.sources import Loaded, load_source
from kernel_usage.runs.caller import Caller


class KernelComparison(ComparisonAnswer):
    """If it lists just one kernel, it also says which lines hold more of its registers."""

    holder_changes: Omittable[list[HolderChange]] = None
    holders_from: Omittable[str] = None  # the call that tells, where that takes a compile

    def sections(self) -> Document:
        """The holders come before the change."""
        return holder_changes_section(self.holder_changes) + super().sections()

    def facts(self, in_detail: bool) -> list[str]:
        """How to get the holders."""
        return self.named_values("holders_from")


@tool(
    "Tell whether a kernel got worse between two sources",
    Group.USUAL,
    positional=2,
    gives_verdict=True,
)
def compare(
    caller: Caller,
    before: arg.Source,
    after: Annotated[str, "The later source"],
    view: View,
    reading: arg.SourceOptions,
    save: arg.Save = None,
) -> KernelComparison:
    """Is any kernel worse in the later of two sources? For a git revision, use analyze."""
    paths = checked_paths(save)
    earlier, later = load_source(caller, before, reading), load_source(caller, after, reading)
    sources = Call("compare", {"before": before, "after": after}, asdict(reading))

    def comparison(reader: Caller) -> KernelComparison:
        answer = KernelComparison(
            **make_comparison(reader, earlier, later, view, sources).given_fields()
        )
        if not reader.is_file:
            add_causes(reader, answer, before, later.run)
        if len(answer.changes) == 1 and not answer.more:
            _add_holders(reader, answer, (before, earlier), (after, later), reading)
        return answer

    return answer_and_save(caller, paths, comparison)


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
        answer.summary += f" {describe_holders(then, now, changes)}"
    elif old and can_recompile(before[1].run, old) and can_recompile(after[1].run, kernel):
        options = {"match": row.label, "against": before[0]}
        call = Call("inspect_kernel", {"source": after[0]}, options)
        answer.holders_from = call.spelt_for(caller)

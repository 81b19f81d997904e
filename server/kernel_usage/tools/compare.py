"""Compares two sources."""

from dataclasses import asdict
from typing import Annotated

from kernel_usage.runs.caller import Caller
from kernel_usage.tools.shared import arguments as arg
from kernel_usage.tools.shared.comparisons import ComparisonAnswer, make_comparison
from kernel_usage.tools.shared.declaring import Group, tool
from kernel_usage.tools.shared.paging import Call
from kernel_usage.tools.shared.saving import answer_and_save, checked_paths
from kernel_usage.tools.shared.sources import load_source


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
) -> ComparisonAnswer:
    """Did a change, flag or compiler make any kernel worse? Compares two existing sources, and
    says if the instructions are identical. For a git revision, use analyze with `against`."""
    paths = checked_paths(save)
    earlier, later = load_source(caller, before, reading), load_source(caller, after, reading)
    sources = Call("compare", {"before": before, "after": after}, asdict(reading))
    return answer_and_save(
        caller,
        paths,
        view,
        lambda reader, shown: make_comparison(reader, earlier, later, shown, sources),
    )

"""The comparison of two sources."""

from collections import Counter
from typing import Annotated

from kernel_usage.analysis import comparison as analysis
from kernel_usage.analysis.overview import plural
from kernel_usage.analysis.selection import select
from kernel_usage.model.kernel import Evidence
from kernel_usage.tools import arguments as arg
from kernel_usage.tools.answers import ChangeRow, ComparisonAnswer
from kernel_usage.tools.paging import few, page
from kernel_usage.tools.reporting import View
from kernel_usage.tools.sources import load_source


def compare(
    caller: arg.Caller,
    before: arg.Source,
    after: Annotated[str, "The later source"],
    arch: arg.Arch = None,
    match: arg.Match = None,
    limit: arg.Limit = None,
    offset: arg.Offset = 0,
    names: arg.Names = False,
    container: arg.SourceContainer = None,
    compiler: arg.IrCompiler = None,
) -> ComparisonAnswer:
    """Did a change, flag or compiler make any kernel worse? Compares two existing sources, and
    says if the instructions are identical. For a git revision, use analyze with `against`."""
    old, new = (load_source(caller, s, arch, container, compiler).evidence for s in (before, after))
    return make_comparison(caller, old, new, View(None, None, match, limit, offset, names))


def make_comparison(
    caller: arg.Caller, before: Evidence, after: Evidence, view: View
) -> ComparisonAnswer:
    """The verdict covers all kernels; `view` only picks the rows."""
    result = analysis.compare(before, after)
    counts: dict[str, int] = dict(Counter(change.status for change in result.changes))
    words = {"same": "unchanged", "regression": "worse"}
    parts = [f"{count:,} {words.get(status, status)}" for status, count in counts.items()]
    summary = f"{result.verdict.capitalize()}: {', '.join(parts) or 'nothing to compare'}."
    known = [change.same_code for change in result.changes if change.same_code is not None]
    if known:
        summary += f" Instructions: {sum(known):,} of {plural(len(known), 'kernel')} identical."

    listed = [change for change in result.changes if change.status != "same"]
    if view.match:
        chosen = set(map(id, select([change.kernel for change in result.changes], view.match)))
        listed = [change for change in listed if id(change.kernel) in chosen]
    with_symbol = view.names or caller.lists_everything
    rows, paged = page(
        caller, listed, lambda c: change_row(c, with_symbol), view.limit, view.offset
    )
    answer = ComparisonAnswer(
        summary=summary,
        warnings=few(caller, result.doubts + result.notes),
        verdict=result.verdict,
        counts=counts,
        changes=rows,
        left_out=paged["left_out"],
    )
    if "more" in paged:
        answer["more"] = paged["more"]
    if known:
        answer["code"] = {"identical": sum(known), "compared": len(known)}
    return answer


def change_row(change: analysis.Change, with_symbol: bool = False) -> ChangeRow:
    figures = {name: list(values) for name, values in change.figures.items()}
    row = ChangeRow(label=change.kernel.label, status=change.status, figures=figures)
    if change.worse:
        row["worse"] = change.worse
    if change.pair.is_renamed and change.pair.before:
        row["renamed_from"] = change.pair.before.label
    if change.same_code is not None:
        row["same_code"] = change.same_code
    if change.mix:
        row["mix"] = change.mix
    if change.attributes:
        row["attributes"] = {name: list(values) for name, values in change.attributes.items()}
    if with_symbol:
        row["kernel"] = change.kernel.kernel
    return row

"""The gate for CI: kernels against a budget file."""

from typing import Annotated

from typing_extensions import TypedDict

from kernel_usage.analysis.budget import Breach, audit, first_budget, parse_budget
from kernel_usage.analysis.comparison import Verdict
from kernel_usage.analysis.overview import NO_KERNELS, plural
from kernel_usage.model.errors import UsageError
from kernel_usage.parse.text import read_text
from kernel_usage.state.folders import host_path
from kernel_usage.tools import arguments as arg
from kernel_usage.tools.answers import Answer, Paged
from kernel_usage.tools.paging import few, page
from kernel_usage.tools.sources import load_source


class Violation(TypedDict):
    label: str
    key: str
    limit: int | bool
    value: int | bool
    rule: str


class BudgetAnswer(Answer, Paged):
    verdict: Verdict
    violations: list[Violation]


def check_budget(
    caller: arg.Caller,
    source: arg.Source,
    budget: Annotated[str, "Path of the TOML file of limits"],
    write: Annotated[bool, "First create that file from today's figures"] = False,
    arch: arg.Arch = None,
    limit: arg.Limit = None,
    offset: arg.Offset = 0,
    container: arg.SourceContainer = None,
) -> BudgetAnswer:
    """A gate for CI: check kernels against limits on spills, scratch, occupancy, LDS and VGPRs."""
    evidence = load_source(caller, source, arch, container).evidence
    doubts = evidence.gaps if evidence.kernels else [*evidence.gaps, NO_KERNELS]
    path = host_path(budget)
    if write and (doubts or path.exists()):
        why = doubts[0] if doubts else f"{path} exists. Remove it, or give another path."
        raise UsageError(f"No budget was written. {why}")
    if write:
        path.write_text(first_budget(evidence.kernels), encoding="utf-8")
    if not path.exists():
        raise UsageError(f"There is no budget {path}. `write` makes a first one.")
    result = audit(parse_budget(read_text(path), budget), evidence.kernels)
    doubts += result.doubts
    over = len({id(breach.kernel) for breach in result.breaches})
    verdict: Verdict = "regression" if over else "inconclusive" if doubts else "ok"
    summary = f"{verdict.capitalize()}: {over:,} of {plural(result.checked, 'kernel')} over budget"
    summary += f", {result.excepted:,} with an exception" if result.excepted else ""
    summary += ", in a selection of the target's units." if evidence.subset else "."
    rows, paged = page(caller, result.breaches, _violation, limit, offset)
    return BudgetAnswer(
        summary=f"Wrote {path}. {summary}" if write else summary,
        warnings=few(caller, doubts + evidence.notes + result.notes),
        verdict=verdict,
        violations=rows,
        **paged,
    )


def _violation(breach: Breach) -> Violation:
    return Violation(
        label=breach.kernel.label,
        key=breach.key,
        limit=breach.limit,
        value=breach.value,
        rule=breach.entry.title,
    )

"""The gate for CI: checks kernels against a budget file."""

from pathlib import Path
from typing import Annotated

from kernel_usage.analysis.budget import (
    Audit,
    Breach,
    audit,
    budget_text,
    coverage_doubts,
    first_budget,
    parse_budget,
)
from kernel_usage.analysis.comparison import Verdict
from kernel_usage.analysis.overview import plural
from kernel_usage.model.errors import UsageError
from kernel_usage.model.kernel import Evidence
from kernel_usage.parse.text import text_pieces
from kernel_usage.runs.caller import Caller
from kernel_usage.state.folders import host_path
from kernel_usage.tools.shared import arguments as arg
from kernel_usage.tools.shared.answers import Answer, Model, Paged
from kernel_usage.tools.shared.declaring import Group, tool
from kernel_usage.tools.shared.paging import limited_warnings, page
from kernel_usage.tools.shared.sources import load_source


class Violation(Model):
    """One figure of one kernel that is beyond its limit."""

    label: str
    key: str
    limit: int | bool
    value: int | bool
    rule: str


class BudgetAnswer(Paged, Answer):
    """The verdict is `regression` if there is any violation."""

    verdict: Verdict
    violations: list[Violation]


@tool("Check kernels against a budget file, for CI", Group.CHECKS, rank=1, gives_verdict=True)
def check_budget(
    caller: Caller,
    source: arg.Source,
    budget: Annotated[str, "Path of the TOML file of limits"],
    write: Annotated[bool, "First create that file from today's figures"] = False,
    partial: Annotated[bool, "A sample or selection of units is meant"] = False,
    arch: arg.SourceArch = None,
    limit: arg.Limit = None,
    offset: arg.Offset = 0,
    container: arg.SourceContainer = None,
) -> BudgetAnswer:
    """A gate for CI: check kernels against limits on spills, scratch, occupancy, LDS and VGPRs."""
    reading = arg.SourceOptions(arch=arch, container=container)
    evidence = load_source(caller, source, reading).evidence
    doubts = coverage_doubts(evidence, partial)
    path = host_path(budget)
    if write:
        _write_first_budget(path, evidence, doubts)
    if not path.exists():
        raise UsageError(f"There is no budget {path}. `write` makes a first one.")
    with path.open("rb") as stream:
        limits = parse_budget(budget_text(text_pieces(stream), budget), budget)
    result = audit(limits, evidence.kernels, partial=partial and evidence.subset)
    doubts = [*doubts, *result.doubts]
    verdict: Verdict = "regression" if result.breaches else "inconclusive" if doubts else "ok"
    summary = _summary(verdict, result, evidence)
    shown = page(caller, result.breaches, _violation, limit, offset)
    return BudgetAnswer(
        summary=f"Wrote {path}. {summary}" if write else summary,
        warnings=limited_warnings(caller, doubts + evidence.notes + result.notes),
        verdict=verdict,
        violations=shown.rows,
        left_out=shown.left_out,
        more=shown.more(caller),
    )


def _write_first_budget(path: Path, evidence: Evidence, doubts: list[str]) -> None:
    if doubts:
        raise UsageError(f"No budget was written. {doubts[0]}")
    if path.exists():
        raise UsageError(f"No budget was written. {path} exists. Remove it, or give another path.")
    path.write_text(first_budget(evidence.kernels), encoding="utf-8")


def _summary(verdict: Verdict, result: Audit, evidence: Evidence) -> str:
    over = len({id(breach.kernel) for breach in result.breaches})
    summary = f"{verdict.capitalize()}: {over:,} of {plural(result.checked, 'kernel')} over budget"
    if result.excepted:
        summary += f", {result.excepted:,} with an exception"
    return summary + (", in a selection of the target's units." if evidence.subset else ".")


def _violation(breach: Breach) -> Violation:
    return Violation(
        label=breach.kernel.label,
        key=breach.key,
        limit=breach.limit,
        value=breach.value,
        rule=breach.entry.title,
    )

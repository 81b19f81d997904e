"""The gate for CI: checks kernels against a budget file."""

from pathlib import Path
from typing import Annotated

from kernel_usage.answers.answer import (
    Annotation,
    Model,
    Omittable,
    Paged,
    Provenance,
    Shareable,
    Verdict,
    table_of,
    tables_of,
)
from kernel_usage.answers.document import Document, Table, cell_text
from kernel_usage.answers.paging import limited_warnings, page
from kernel_usage.answers.provenance import provenance_of
from kernel_usage.building.checkout import checkout_holding
from kernel_usage.features import arguments as arg
from kernel_usage.features.budget.audit import (
    Audit,
    Breach,
    audit,
    coverage_doubts,
    doubts_about_removals,
)
from kernel_usage.features.budget.file import (
    LIMITS,
    MAX_BUDGET_CHARACTERS,
    budget_text,
    check_size,
    parse_budget,
)
from kernel_usage.features.budget.lines import BudgetLines
from kernel_usage.features.budget.update import update_budget
from kernel_usage.features.budget.writing import first_budget
from kernel_usage.features.declaring import Group, tool
from kernel_usage.features.saving import answer_and_save, checked_paths
from kernel_usage.features.sources import load_source
from kernel_usage.files import write_atomically
from kernel_usage.model.errors import UsageError
from kernel_usage.model.kernel import HAZARD_FIGURES, Evidence
from kernel_usage.model.words import plural
from kernel_usage.parse.text import text_pieces
from kernel_usage.runs.caller import Caller
from kernel_usage.state.folders import host_path


class Violation(Model):
    """One figure of one kernel that is beyond its limit."""

    label: str
    key: str
    limit: int | bool
    value: int | bool
    rule: str
    line: Omittable[int] = None  # of the limit, in the budget file

    def sentence(self) -> str:
        value, limit = cell_text(self.value), cell_text(self.limit)
        return f"{self.label} has {value}, and {self.key} is {limit}, in {self.rule}."


class BudgetAnswer(Paged, Shareable):
    """The verdict is `regression` if there is any violation."""

    verdict: Verdict
    violations: list[Violation]
    budget: Omittable[str] = None
    updated: Omittable[dict[str, int]] = None

    def sections(self) -> Document:
        return tables_of(self.violations)

    def sheet(self) -> Table:
        return table_of(
            self.violations, first=("label", "key", "limit", "value", "rule"), without=("line",)
        )

    def annotations(self) -> list[Annotation]:
        """Nearly all of CK's kernels are at one line of a header, so each stands at its limit."""
        return [
            Annotation("error", one.sentence(), one.key, self.budget, one.line)
            for one in self.violations
        ]

    def judgement(self) -> Verdict:
        return self.verdict


@tool(
    "Check kernels against a budget file, for CI",
    Group.CHECKS,
    gives_verdict=True,
    reads_several=True,
)
def check_budget(
    caller: Caller,
    source: arg.Source,
    budget: Annotated[str, "Path of the TOML file of limits"],
    write: Annotated[bool, "First create that file from today's figures"] = False,
    update: Annotated[bool, "First tighten that file to today's figures"] = False,
    partial: Annotated[bool, "A sample or selection of units is meant"] = False,
    arch: arg.SourceArch = None,
    limit: arg.Limit = None,
    offset: arg.Offset = 0,
    container: arg.SourceContainer = None,
    save: arg.Save = None,
) -> BudgetAnswer:
    """A gate for CI: hold each kernel to the limits in a file."""
    if write and update:
        raise UsageError("Give `write` for a new budget, or `update` for one that exists.")
    paths = checked_paths(save)
    reading = arg.SourceOptions(arch=arch, container=container)
    loaded = load_source(caller, source, reading)
    evidence = loaded.evidence
    doubts = coverage_doubts(evidence, partial)
    path = host_path(budget)
    if write:
        _write_first_budget(path, evidence, doubts)
    if not path.exists():
        raise UsageError(f"There is no budget {path}. `write` makes a first one.")
    is_subset = partial  # a source need not know that it is only a part
    text, result = _audit(path, budget, evidence, is_subset)
    updated = None
    if update:
        spec = loaded.run.arguments.spec if loaded.run else None
        root = Path(spec.repo) if spec and spec.repo else checkout_holding(path)
        removals = doubts_about_removals(result.own, evidence.kernels, root)
        updated = _update(path, evidence, [*doubts, *removals, *result.doubts], is_subset)
        text, result = _audit(path, budget, evidence, is_subset)
    doubts = [*doubts, *result.doubts]
    verdict: Verdict = "regression" if result.breaches else "inconclusive" if doubts else "ok"
    summary = _summary(verdict, result, evidence)
    if write or updated:
        summary = f"{_what_was_written(path, updated)} {summary}"
    lines = BudgetLines(text if result.breaches else "")
    breaches = sorted(result.breaches, key=lambda breach: LIMITS[breach.key] not in HAZARD_FIGURES)

    def answer_for(reader: Caller) -> BudgetAnswer:
        shown = page(reader, breaches, lambda one: _violation(one, lines), limit, offset)
        return BudgetAnswer(
            summary=summary,
            warnings=limited_warnings(reader, doubts + evidence.notes + result.notes),
            verdict=verdict,
            violations=shown.rows,
            budget=budget,
            updated=updated,
            left_out=shown.left_out,
            more=shown.more(reader),
            provenance=Provenance(**provenance_of(evidence)),
        )

    return answer_and_save(caller, paths, answer_for)


def _audit(path: Path, name: str, evidence: Evidence, is_subset: bool) -> tuple[str, Audit]:
    with path.open("rb") as stream:
        text = budget_text(text_pieces(stream), name)
    return text, audit(parse_budget(text, name), evidence.kernels, is_subset, evidence.is_unvouched)


def _write_first_budget(path: Path, evidence: Evidence, doubts: list[str]) -> None:
    if doubts:
        raise UsageError(f"No budget was written. {doubts[0]}")
    if path.exists():
        raise UsageError(f"No budget was written. {path} exists. `update` tightens it.")
    write_atomically(path, first_budget(evidence.kernels).encode(), durable=True)


def _update(path: Path, evidence: Evidence, doubts: list[str], is_subset: bool) -> dict[str, int]:
    if doubts:
        raise UsageError(f"The budget was not updated. {doubts[0]}")
    try:
        # Read as it is, so that its line ends stay.
        with path.open(encoding="utf-8", newline="") as file:
            text = file.read(MAX_BUDGET_CHARACTERS + 1)
    except UnicodeDecodeError:
        raise UsageError(f"{path} cannot be updated. Save it as UTF-8 text first.") from None
    update = update_budget(text, str(path), evidence.kernels, is_subset)
    if update.text != text:
        check_size(update.text, "A budget with an entry for each of these kernels")
        after = audit(parse_budget(update.text, str(path)), evidence.kernels, is_subset)
        if after.doubts:
            raise UsageError(f"The budget was not updated, since then: {after.doubts[0]}")
        mode = path.stat().st_mode
        write_atomically(path.resolve(), update.text.encode(), durable=True)
        path.chmod(mode)
    return update.counts


def _what_was_written(path: Path, updated: dict[str, int] | None) -> str:
    if updated is None:
        return f"Wrote {path}."
    changes = [
        f"{plural(count, 'limit' if how == 'tightened' else 'kernel')} {how}"
        for how, count in updated.items()
        if count
    ]
    return f"Updated {path}: {', '.join(changes)}." if changes else f"{path} is as tight as can be."


def _summary(verdict: Verdict, result: Audit, evidence: Evidence) -> str:
    over = len({id(breach.kernel) for breach in result.breaches})
    summary = f"{verdict.capitalize()}: {over:,} of {plural(result.checked, 'kernel')} over budget"
    if result.excepted:
        summary += f", {result.excepted:,} with an exception"
    summary += ", in a selection of the target's units." if evidence.subset else "."
    if result.idle_exceptions and not evidence.subset:
        summary += f" No kernel matches {plural(len(result.idle_exceptions), 'exception')}."
    return summary


def _violation(breach: Breach, lines: BudgetLines) -> Violation:
    return Violation(
        label=breach.kernel.label,
        key=breach.key,
        limit=breach.limit,
        value=breach.value,
        rule=breach.entry.title,
        line=lines.line_of(breach.entry.id, breach.key),
    )

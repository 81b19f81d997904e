"""The answer of a trial: what each candidate did, and how that is shown."""

from collections import Counter
from typing import Literal

from kernel_usage.answers.answer import Model, Omittable, RunAnswer, Verdict, table_of
from kernel_usage.answers.document import Document, Heading, Listing, Paragraph, Table
from kernel_usage.answers.paging import is_too_large
from kernel_usage.features.compare.answer import ChangeRow, changes_section
from kernel_usage.features.emulate.answer import CheckVerdict, FaultRow, faults_section
from kernel_usage.model.kernel import HEADINGS, LOOP_FIGURES
from kernel_usage.model.words import plural
from kernel_usage.runs.caller import Caller

_RESULTS_TOLD = 3
_LEFT_OUT_IN_TURN = (
    ("changes", "left_out", "more", "generated_patch", "others", "speed_reason", "values"),
    ("patch", "unchecked", "check_detail", "faults", "detail"),
)
_SHORTENED = (
    "Later candidates are shortened. For one's changes, compare its `run_id` with the baseline; "
    "for its patch, give that id to try_edit with no edit."
)
_FIGURES = ("effective_vgprs", "occupancy", "vgpr_spill", "sgpr_spill", "scratch_size", "lds_size")
_CHECKS = {
    "passed": "passes its check",
    "failed": "fails its check",
    "inconclusive": "its check is inconclusive",
    None: "not checked",
}
_COLUMNS = ("candidate", "outcome", "no_effect", "detail", "verdict", "changes")


class OtherKernels(Model):
    """The kernels that were compiled with a candidate, besides the ones that it was tried on."""

    compiled: int
    changed: int
    worse: int
    units: Omittable[list[str]] = None  # the other units among them
    changes: Omittable[list[ChangeRow]] = None  # the worst first


class GeneratedUnits(Model):
    """What a generator's patch does to the target's other units."""

    changed: int | None
    appear: int
    vanish: int


class CandidateRow(Model):
    """What one candidate did. Its figures are the worst of the kernels that candidates change."""

    candidate: str
    values: Omittable[dict[str, str]] = None  # of the parameters or macros that it sets
    meets: bool | None = None  # whether it meets `where`
    rank: int | None = None  # 1 is the best
    likely_speedup: float | None = None  # against the kernel without the edit
    speed_reason: Omittable[str] = None
    outcome: Literal["unknown_option", "identical", "changed", "failed"]
    no_effect: bool  # no instruction changed
    detail: str
    effect: Omittable[str] = None  # on its kernel, or on the one that fares worst
    verdict: Omittable[Verdict] = None
    check: CheckVerdict | None = None  # null if it was not run on the emulator
    check_detail: Omittable[str] = None
    faults: Omittable[list[FaultRow]] = None
    run_id: Omittable[str] = None  # a run with its kernels, to inspect or to go on from
    occupancy: int | None = None
    effective_vgprs: int | None = None
    vgpr_spill: int | None = None
    sgpr_spill: int | None = None
    scratch_size: int | None = None
    lds_size: int | None = None
    bank_conflict: int | None = None
    loop_spills: int | None = None
    cost: Omittable[str] = None  # of a remedy
    error: Omittable[str] = None  # why an edit gave no figures
    patch: str | None = None  # null if its generator was not patched
    generator: Omittable[str] = None  # of a generated unit
    generated_patch: Omittable[str] = None  # what that must write
    generated_units: Omittable[GeneratedUnits] = None
    not_generated: Omittable[str] = None  # why the generator cannot make it
    changes: Omittable[list[ChangeRow]] = None
    left_out: Omittable[int] = None  # of `changes`
    more: Omittable[str] = None
    others: Omittable[OtherKernels] = None
    unchecked: Omittable[list[str]] = None  # what else it reaches, but was not compiled


class TrialAnswer(RunAnswer):
    """`controls` has those that were needed, and whether each held."""

    candidates: Omittable[list[CandidateRow]] = None
    controls: Omittable[dict[str, bool]] = None
    shortcuts: Omittable[list[str]] = None  # those that were taken, and why others were not
    baseline_run_id: Omittable[str] = None  # the run without any candidate
    saved: Omittable[list[str]] = None
    left_out: Omittable[int] = None  # the last candidates, for lack of room

    def sections(self) -> Document:
        """The candidates side by side, and then each with its changes."""
        document: Document = [_side_by_side(self.candidates)] if self.candidates else []
        for one in self.candidates or ():
            patch = one.patch or one.generated_patch
            is_offered = (patch and one.meets is not False) or one.not_generated
            if one.values and one.outcome == "changed" and not is_offered and not one.check:
                continue  # in a search, the table says it all
            outcome = ", ".join(filter(None, [one.outcome.replace("_", " "), one.verdict]))
            text = " ".join(filter(None, [one.detail, one.speed_reason, one.check_detail]))
            document += [Heading(f"{one.candidate}: {outcome}"), Paragraph(text)]
            document += [*faults_section(one.faults or []), *changes_section(one.changes)]
            document += [Listing(patch.rstrip("\n"))] if patch and not one.error else []
        return document

    def facts(self, in_detail: bool) -> list[str]:
        """How it was compiled."""
        return [*super().facts(in_detail), *self.named_values("saved"), *(self.shortcuts or ())]

    def sheet(self) -> Table:
        return table_of(
            self.candidates or [], first=_COLUMNS, without=("left_out", "more", "others", "faults")
        )

    def run_in_words(self) -> str | None:
        return (
            f"{self.run_id}, against {self.baseline_run_id}"
            if self.baseline_run_id
            else self.run_id
        )


def _side_by_side(candidates: list[CandidateRow]) -> Table:
    """A row for each candidate. One that failed has no figures."""
    columns = {"candidate": "Candidate", **{name: HEADINGS[name] for name in _FIGURES}}
    if any((one.bank_conflict or 0) > 1 or one.loop_spills for one in candidates):
        columns |= LOOP_FIGURES
    if any(one.likely_speedup for one in candidates):
        columns["likely_speedup"] = "Likely speed-up"
    if any("meets" in one.model_fields_set for one in candidates):
        columns["meets"] = "Meets"
    if any(one.check for one in candidates):
        columns["check"] = "Check"
    columns["run_id"] = "Run"
    rows = [
        [record.get(name, "-") for name in columns] for record in map(Model.as_data, candidates)
    ]
    return Table(list(columns.values()), rows)


def shortened(caller: Caller, answer: TrialAnswer) -> TrialAnswer:
    """Leaves out details, from the last candidate on, until the answer fits an agent."""
    rows = answer.candidates or []
    for names in _LEFT_OUT_IN_TURN:
        for number in reversed(range(1, len(rows))):
            if not is_too_large(caller, answer):
                return answer
            kept = {n: value for n, value in rows[number].given_fields().items() if n not in names}
            rows[number] = CandidateRow(**{"detail": "", **kept})
            answer.candidates, answer.warnings = rows, [*{*answer.warnings, _SHORTENED}]
    while rows[1:] and is_too_large(caller, answer):
        answer.left_out, answer.candidates = (answer.left_out or 0) + 1, (rows := rows[:-1])
    return answer


def summary_of(rows: list[CandidateRow], where: str | None, kernels: int, arch: str | None) -> str:
    """What the few that matter do: those that meet the condition, or else the first."""
    named = [row for row in rows if row.meets] if where else rows
    parts = [_meeting_in_words(rows, where)] if where else []
    parts += map(_result_in_words, (named or rows)[:_RESULTS_TOLD])
    if rows[1:]:
        outcomes = Counter(map(_outcome_in_words, rows))
        parts.append(f"In all: {', '.join(f'{n} {one}' for one, n in outcomes.items())}.")
    return " ".join([*parts, f"Tried on {plural(kernels, 'kernel')} for {arch}."])


def _meeting_in_words(rows: list[CandidateRow], where: str) -> str:
    meeting = [row.candidate for row in rows if row.meets]
    verb = "meets" if len(meeting) == 1 or len(rows) == 1 else "meet"
    text = f"{len(meeting)} of {plural(len(rows), 'candidate')} {verb} {' '.join(where.split())}"
    if undecided := sum(row.meets is None for row in rows):
        text += f", and for {undecided} it is unknown"
    if meeting[_RESULTS_TOLD:]:
        text += f", among them also {'; '.join(meeting[_RESULTS_TOLD:][-_RESULTS_TOLD:])}"
    return f"{text}."


def _result_in_words(row: CandidateRow) -> str:
    if row.outcome in ("failed", "unknown_option"):
        return f"{row.candidate}: {row.outcome.replace('_', ' ')}."
    text = row.effect or ("no effect" if row.no_effect else "the same instructions")
    if row.likely_speedup and row.outcome == "changed":
        ratio = "" if row.likely_speedup == 1 else f"{row.likely_speedup:.2f} times "
        text += f"; likely {ratio}as fast"
    if row.not_generated:
        return f"{row.candidate}: {text}, but its generator cannot make it."
    if row.others and row.others.worse:
        text += f"; {plural(row.others.worse, 'other kernel')} got worse"
    remark = "not confirmed" if row.verdict == "inconclusive" and row.unchecked else row.verdict
    remarks = ", ".join(filter(None, [remark, row.check_detail and _CHECKS[row.check]]))
    return f"{row.candidate}: {text}{f' ({remarks})' if remarks else ''}."


def _outcome_in_words(row: CandidateRow) -> str:
    return row.outcome.replace("_", " ") + (f" ({row.verdict})" if row.verdict else "")

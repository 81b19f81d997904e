"""Judges one candidate of `try_edit` or `try_flags` by all that it is known to do."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from kernel_usage.features.compare.answer import change_row, effect_in_words
from kernel_usage.features.compare.changes import Change, worst_first
from kernel_usage.features.compare.verdict import doubts_about_changes
from kernel_usage.features.emulate.answer import CheckVerdict, FaultRow
from kernel_usage.features.report.conditions import Condition
from kernel_usage.features.trials.answer import CandidateRow, OtherKernels
from kernel_usage.features.trials.grid import all_meet, worst_figures
from kernel_usage.model.kernel import Kernel
from kernel_usage.model.words import plural
from kernel_usage.parameters.speed import Problem, likely_speed

# Other kernels may pay for a cure as its own kernel does, in waves or conflicts, but not in these.
_HARMS = {"hazards", "certain_hazards", "vgpr_spill", "scratch_size", "dynamic_stack"}
_FAULTS_SHOWN = 1


@dataclass(frozen=True)
class Check:
    """How a candidate has fared on the emulator. `verdict` is None if it was not run."""

    verdict: CheckVerdict | None
    text: str
    faults: Sequence[FaultRow] = ()


@dataclass
class Effects:
    """What a candidate does."""

    error: str | None = None  # why it gave no kernels to judge
    changes: list[Change] = field(default_factory=list)  # of the kernels that it is tried on
    kernels: Sequence[Kernel] = ()  # those whose figures stand for it
    others: list[Change] = field(default_factory=list)  # of all else that was compiled
    other_units: Sequence[str] = ()
    doubts: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)  # what it reaches, but was not compiled

    @property
    def failure(self) -> str | None:
        """A kernel that no longer does its work has good figures, and has failed all the same."""
        idle = next((one for one in (*self.changes, *self.others) if one.lost_work), None)
        if self.error or idle is None:
            return self.error
        return (
            f"{idle.kernel.label} {idle.lost_work}, so its figures mean nothing. CK compiles an "
            "empty body where a tile does not suit the workgroup."
        )

    @property
    def harmed(self) -> list[Change]:
        """The other kernels that it makes spill, or gives a hazard."""
        return [change for change in self.others if _HARMS.intersection(change.worse)]


def judged(
    text: str,
    effects: Effects,
    condition: Condition | None,
    changes_shown: int | None,
    problem: Problem | None = None,
) -> CandidateRow:
    """The verdict is ok only if nothing is in doubt, and nothing that it reaches was left out."""
    row = CandidateRow(candidate=text, outcome="failed", no_effect=False, detail="")
    if failure := effects.failure:
        row.error = row.detail = failure
        row.likely_speedup = None
        if condition:
            row.meets = False
        return row
    for name, value in worst_figures(effects.kernels).items():
        setattr(row, name, value)
    if condition:
        row.meets = not effects.harmed and all_meet(condition, effects.kernels)
    own, others = _changed(effects.changes), _changed(effects.others)
    row.outcome, row.no_effect = "changed" if own else "identical", not own and not others
    row.effect = effect_in_words(own[0]) if own else None
    pairs = [(c.pair.before, c.pair.after) for c in own or effects.changes]
    speed = likely_speed([(old, new) for old, new in pairs if old and new], problem)
    row.likely_speedup, row.speed_reason = speed
    is_worse = bool(own) and own[0].status == "regression"
    shown = None if changes_shown is None else max(changes_shown, is_worse)
    row.changes = [*map(change_row, own[:shown])] or None
    row.left_out = len(own) - len(row.changes or ()) or None
    row.unchecked = effects.unchecked or None
    if effects.others:
        row.others = OtherKernels(
            compiled=len(effects.others),
            changed=len(others),
            worse=sum(one.status == "regression" for one in others),
            units=[*effects.other_units] or None,
            changes=[*map(change_row, others[: None if changes_shown is None else 1])] or None,
        )
    doubts = [*effects.doubts, *doubts_about_changes([*own, *others])]
    if any(change.status == "regression" for change in (*own, *others)):
        row.verdict = "regression"
    elif own or others or effects.unchecked:
        row.verdict = "inconclusive" if doubts or effects.unchecked else "ok"
    row.detail = " ".join([*_sentences(effects, own, others), *dict.fromkeys(doubts)])
    return row


def add_check(row: CandidateRow, check: Check) -> None:
    """A candidate that fails its check does not meet, whatever its figures are."""
    row.check, row.check_detail = check.verdict, check.text
    row.faults = [*check.faults[:_FAULTS_SHOWN]] or None
    if check.verdict == "failed":
        row.meets, row.verdict = False, "regression"
    elif check.verdict == "inconclusive" and row.verdict == "ok":
        row.verdict = "inconclusive"


def _changed(changes: list[Change]) -> list[Change]:
    return sorted((one for one in changes if not one.same_code or one.figures), key=worst_first)


def _sentences(effects: Effects, own: list[Change], others: list[Change]) -> list[str]:
    tried = plural(len(effects.changes), "kernel")
    if own:
        said = [f"The code changed in {len(own)} of {tried}."]
    else:
        said = [f"No instruction changed in the {tried} that it was tried on."]
    if others:
        first = next(iter(effects.harmed), others[0])
        said.append(
            f"It also changes {plural(len(others), 'other kernel')}, such as "
            f"{first.kernel.label}: {effect_in_words(first)}."
        )
    return [*said, *effects.unchecked]

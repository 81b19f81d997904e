"""The work of `try_edit`: makes its candidates, compiles them, and finds out what each does."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from kernel_usage.building.engine import store_variant
from kernel_usage.building.kernel_compiler import Compiled, KernelCompiler, kernel_compiler
from kernel_usage.building.other_units import OtherUnits, WholeProject
from kernel_usage.building.revisions import checkout_state
from kernel_usage.building.setup import Setup
from kernel_usage.features.compare.changes import Change, describe_change
from kernel_usage.features.compare.pairing import Pair
from kernel_usage.features.compare.verdict import compare
from kernel_usage.features.emulate.known_programs import recipe_for
from kernel_usage.features.report.conditions import Condition
from kernel_usage.features.sources import labelled
from kernel_usage.features.trials.answer import CandidateRow, TrialAnswer, summary_of
from kernel_usage.features.trials.counterparts import counterpart_of
from kernel_usage.features.trials.edit_candidates import (
    EditCandidate,
    Request,
    candidates_for,
    missed_settings,
)
from kernel_usage.features.trials.edits import keep_originals, patch_for
from kernel_usage.features.trials.judging import Check, Effects, add_check, judged
from kernel_usage.features.trials.remedies import cost_in_words
from kernel_usage.model.errors import Failure, UsageError
from kernel_usage.model.kernel import Evidence, Kernel, kernel_digest
from kernel_usage.model.protocol import Activity, Note, Variant
from kernel_usage.model.spec import Side
from kernel_usage.model.words import plural
from kernel_usage.runs.caller import Caller
from kernel_usage.runs.jobs import Job
from kernel_usage.runs.run import Run

if TYPE_CHECKING:
    from kernel_usage.features.trials.checking import Checker

_CHANGES_SHOWN = 4
_MOST_CURES = 3  # each is confirmed, which takes whole units
_UNITS_NAMED = 3
_STATIC_ASSERTION = re.compile(r"([^/\s]+:\d+):\d+: error: (static.assert.*)")
_OTHER_ROWS = "The other rows of its list were not compiled; `confirm` compiles them."
_NOT_SEARCHED = "Other units may depend on {}; `confirm` finds and compiles them."


@dataclass(frozen=True, kw_only=True)
class EditTrial:
    """The checked arguments of one call."""

    caller: Caller
    origin: Run
    setup: Setup  # its side has the edits of the run, on the checkout as it is now
    kernels: list[Kernel]  # those of the run that are tried
    request: Request
    where: str | None
    confirms: bool
    check: list[str] | None  # a program and its arguments; empty for those of a recipe

    def perform(self, job: Job) -> TrialAnswer:
        """Remedies are first tried quickly, and those that meet `where` are then confirmed."""
        with kernel_compiler(job, self.setup, self.setup.side, self.kernels) as compiler:
            candidates = candidates_for(self.request, self.kernels, compiler)
            job.on_event(Activity(f"trying {plural(len(candidates), 'candidate')}"))
            job.run.subset, job.run.is_sample = True, False
            job.run.dirty = checkout_state(self.setup.checkout.root)[1]
            checker = self._checker(job, compiler)
            stage = _Round(self, job, compiler, candidates, self.confirms)
            rows = stage.rows
            if self.request.are_remedies:
                stage, rows = self._with_cures_confirmed(job, compiler, stage, checker)
            else:
                for number in range(len(rows)):
                    stage.check(number, checker)
            shortcuts = [*compiler.shortcuts]
        shown = rows
        if self.request.are_remedies and any(row.meets for row in rows):
            shown = [row for row in rows if row.meets]
            if short := [_with_its_check(row) for row in rows if not row.meets]:
                job.on_event(Note(f"Tried too, but no cure: {'; '.join(short)}."))
        return TrialAnswer(
            summary=summary_of(rows, self.where, len(self.kernels), job.run.arch),
            warnings=[],
            candidates=shown,
            shortcuts=shortcuts or None,
            baseline_run_id=stage.baseline_id,
        )

    def _checker(self, job: Job, compiler: KernelCompiler) -> "Checker | None":
        if self.check is None:
            return None
        from kernel_usage.features.trials.checking import Checker  # numpy is slow to load

        return Checker(job, compiler, self.check)

    def _with_cures_confirmed(
        self, job: Job, compiler: KernelCompiler, quick: "_Round", checker: "Checker | None"
    ) -> tuple["_Round", list[CandidateRow]]:
        """A few at a time, until some have stood up. The others that meet are not offered."""
        waiting = [number for number, row in enumerate(quick.rows) if row.meets]
        stage, rows, has_cure = quick, list(quick.rows), False
        while waiting and (self.confirms or not has_cure):
            numbers: list[int] = []
            while waiting and len(numbers) < _MOST_CURES:
                number = waiting.pop(0)
                quick.check(number, checker)
                numbers += [number] if rows[number].meets else []
            if numbers and not self.confirms:
                job.on_event(Activity(f"confirming {plural(len(numbers), 'cure')}"))
                stage = _Round(self, job, compiler, [quick.candidates[n] for n in numbers], True)
                for place, number in enumerate(numbers):
                    stage.check(place, checker if stage.rows[place].meets else None)
                    rows[number] = stage.rows[place]
                has_cure = any(row.meets for row in stage.rows)
        if waiting:
            names = "; ".join(rows[number].candidate for number in waiting)
            job.on_event(Note(f"These may be cures too, but were not confirmed: {names}."))
        return stage, [row for number, row in enumerate(rows) if number not in waiting]


class _Round:
    """One compile of some candidates, quick or confirming, and of the baseline that fits it."""

    def __init__(
        self,
        trial: EditTrial,
        job: Job,
        compiler: KernelCompiler,
        candidates: list[EditCandidate],
        confirms: bool,
    ) -> None:
        self._trial, self._job, self._compiler = trial, job, compiler
        self.candidates, self._confirms = candidates, confirms
        sides = [self._side_of(one) for one in candidates]
        self._base, *self._compiled = (
            compiler.compile_whole([compiler.side, *sides]) if confirms else compiler.compile(sides)
        )
        self._project = WholeProject(job, compiler.at(replace(compiler.side, edits={})))
        self._baseline, self.baseline_id = self._settled_baseline()
        self._effects = list(map(self._own_effects, candidates, self._compiled))
        self.rows = list(map(self._row, candidates, self._compiled, self._effects))

    def check(self, number: int, checker: "Checker | None") -> None:
        """Adds to a row how its kernels fare on the emulator, or that they were not run."""
        row, changes = self.rows[number], self._effects[number].changes
        if row.error or (row.no_effect and not checker):
            return
        changed = [one for one in changes if not one.same_code] or changes
        if checker:
            pairs = [(one.pair.before or one.kernel, one.kernel) for one in changed]
            add_check(row, checker.check(self._base, self._compiled[number], pairs))
        else:
            how = "'auto'" if recipe_for(changed[0].kernel) else "a program and its arguments"
            add_check(row, Check(None, f"Its results were not checked; give `check` {how}."))

    def _side_of(self, candidate: EditCandidate) -> Side:
        return replace(self._compiler.side, edits=candidate.edits)

    def _settled_baseline(self) -> tuple[list[Kernel], str]:
        """The checkout as it is now. If that itself is the candidate, the baseline is the run."""
        trial, base = self._trial, self._base
        now = [counterpart_of(one, trial.kernels, base.kernels, {}) for one in trial.kernels]
        is_as_run = [one and kernel_digest(one) for one in now] == [
            *map(kernel_digest, trial.kernels)
        ]
        if not is_as_run and trial.request.is_of_the_checkout:
            kernels = [replace(one) for one in trial.kernels]
            run = Compiled(Variant(kernels), trial.kernels[0].declarations)
            return kernels, self._stored(trial.origin.arguments.side, kernels, run, None)
        if base.variant.failure or None in now:
            cause = base.variant.failure.message if base.variant.failure else "a kernel is gone."
            raise UsageError(
                f"The checkout has changed since {trial.origin.id}: {cause} Run analyze again."
            )
        if not is_as_run:
            note = f"The baseline is the checkout, which differs from {trial.origin.id}."
            self._job.on_event(Note(note))
        kernels = [
            replace(new, label=old.label)
            for old, new in zip(trial.kernels, now, strict=True)
            if new
        ]
        return kernels, self._stored(self._compiler.side, kernels, base, None)

    def _row(self, candidate: EditCandidate, compiled: Compiled, effects: Effects) -> CandidateRow:
        trial = self._trial
        if not effects.failure:
            self._add_other_kernels(effects, candidate, compiled)
        condition = trial.where and Condition(trial.where, [*self._baseline, *effects.kernels])
        shown = None if trial.caller.lists_everything else _CHANGES_SHOWN
        row = judged(candidate.text, effects, condition or None, shown)
        row.values, row.generator = candidate.settings or None, candidate.generator
        row.patch = (
            None if candidate.generator else patch_for(trial.setup.checkout.root, candidate.edits)
        )
        row.generated_patch = candidate.generated_patch or None
        if not row.error:
            note = f"It was compiled with {candidate.text}."
            row.run_id = self._stored(self._side_of(candidate), effects.kernels, compiled, note)
            if trial.request.are_remedies:
                row.cost = cost_in_words(self._baseline[0], effects.kernels[0], candidate.settings)
        return row

    def _own_effects(self, candidate: EditCandidate, compiled: Compiled) -> Effects:
        if failure := compiled.variant.failure:
            return Effects(_in_short(failure))
        before, changes = [*self._base.kernels, *self._baseline], list[Change]()
        if self._trial.request.is_of_the_checkout:
            before = self._baseline
        for old in self._baseline:
            new = counterpart_of(old, before, compiled.kernels, candidate.settings)
            if new is None:
                return Effects(
                    f"With this edit, {old.label} is gone or ambiguous. Apply it, and use analyze."
                )
            new = replace(new, label=old.label)
            changes.append(describe_change(Pair(old, new, new.kernel != old.kernel)))
            missed = next(missed_settings(old, new, candidate.settings), None)
            if missed and not changes[-1].lost_work:
                return Effects(
                    f"The edit did not arrive: {missed}. The code may compute that value and "
                    "ignore the one given; if not, edit the right text with `replace`."
                )
        return Effects(changes=changes, kernels=[change.kernel for change in changes])

    def _add_other_kernels(
        self, effects: Effects, candidate: EditCandidate, compiled: Compiled
    ) -> None:
        """They are held against the checkout, since the patch has the run's earlier edits too."""
        side, before = self._side_of(candidate), self._base
        if self._compiler.side.edits and not compiled.is_cut:
            (before,) = self._compiler.compile_whole([replace(side, edits={})])
        own = {(one.unit, one.kernel) for one in effects.kernels}
        _add_comparison(effects, before, compiled, own)
        if compiled.is_cut:
            effects.unchecked.append(_OTHER_ROWS)
        if candidate.generator:
            effects.unchecked.append(
                f"The unit is generated: make this change in {candidate.generator}, which may "
                "change other kernels too."
            )
        if self._trial.request.is_of_the_checkout and effects.changes[0].same_code is False:
            effects.unchecked.append(
                "analyze with `changed` checks all else that your edits reach."
            )
        reached = None if compiled.is_cut else self._project.reached_by(side, self._confirms)
        if reached is None:
            effects.unchecked += [_NOT_SEARCHED.format(name) for name in candidate.files[:1]]
        else:
            self._add_other_units(effects, reached, side)

    def _add_other_units(self, effects: Effects, reached: OtherUnits, side: Side) -> None:
        if self._confirms:
            reached = self._project.compile(reached, side)
        effects.unchecked += reached.unchecked
        effects.other_units = reached.compiled
        if left := len(reached.keys) - len(reached.compiled):
            names = [os.path.basename(key) for key in reached.keys[len(reached.compiled) :]]
            remedy = "a larger `sample` takes more" if self._confirms else "`confirm` compiles them"
            effects.unchecked.append(
                f"It reaches {plural(left, 'other unit')}, such as "
                f"{', '.join(names[:_UNITS_NAMED])}, not compiled here; {remedy}."
            )
        if reached.before and reached.after:
            _add_comparison(effects, reached.before, reached.after, set())

    def _stored(
        self, side: Side, kernels: Sequence[Kernel], compiled: Compiled, note: str | None
    ) -> str:
        setup = self._trial.setup
        variant = Variant([*kernels], assembly=compiled.variant.assembly)
        run = store_variant(
            self._job, setup.new_run("build", side), variant, compiled.declarations, note
        )
        keep_originals(run, setup.checkout.root)
        return run.id


def _add_comparison(
    effects: Effects, before: Compiled, after: Compiled, own: set[tuple[str | None, str]]
) -> None:
    """A unit that is broken without the edit too is not the candidate's fault."""
    already = before.variant.failed_units
    broken = {unit: one for unit, one in after.variant.failed_units.items() if unit not in already}
    if after.variant.failure and not after.variant.failed_units:
        effects.error = f"It breaks the project: {_in_short(after.variant.failure)}"
    for unit, failure in [*broken.items()][:1]:
        effects.error = f"It breaks {unit}: {_in_short(failure)}"
    if already:
        effects.unchecked.append(f"{min(already)} does not compile without the edit either.")
    old, new = (
        labelled(Evidence([*map(replace, one.kernels)], declarations=one.declarations))
        for one in (before, after)
    )
    if old.kernels or new.kernels:
        comparison = compare(old, new)
        others = [c for c in comparison.changes if (c.kernel.unit, c.kernel.kernel) not in own]
        effects.others += others
        effects.doubts += comparison.doubts if others else []


def _with_its_check(row: CandidateRow) -> str:
    return f"{row.candidate}, which fails its check" if row.check == "failed" else row.candidate


def _in_short(failure: Failure) -> str:
    assertion = _STATIC_ASSERTION.search(failure.message)
    return " ".join((f"{assertion[1]}: {assertion[2]}" if assertion else failure.message).split())

"""One compile of some candidates of `try_edit`, and all that each of them is found to do."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from kernel_usage.building.engine import store_variant
from kernel_usage.building.kernel_compiler import Compiled, KernelCompiler
from kernel_usage.building.other_units import OtherUnits, WholeProject
from kernel_usage.features.compare.changes import Change, describe_change
from kernel_usage.features.compare.verdict import compare
from kernel_usage.features.emulate.known_programs import recipe_for
from kernel_usage.features.report.conditions import Condition
from kernel_usage.features.sources import labelled
from kernel_usage.features.trials.answer import CandidateRow
from kernel_usage.features.trials.counterparts import counterpart_of
from kernel_usage.features.trials.edit_candidates import (
    EditCandidate,
    missed_settings,
)
from kernel_usage.features.trials.generators import CannotMake, Generators, Made, joined
from kernel_usage.features.trials.judging import Check, Effects, add_check, judged
from kernel_usage.features.trials.remedies import why_no_cure
from kernel_usage.model.errors import Failure, UsageError
from kernel_usage.model.kernel import Evidence, Kernel, kernel_digest
from kernel_usage.model.protocol import Activity, Note, Variant
from kernel_usage.model.spec import Side
from kernel_usage.model.words import plural
from kernel_usage.parameters.pairing import Pair
from kernel_usage.parameters.remedies import cost_in_words
from kernel_usage.parameters.speed import LEAST_GAIN
from kernel_usage.runs.jobs import Job

if TYPE_CHECKING:
    from kernel_usage.features.trials.checking import Checker
    from kernel_usage.features.trials.edit_trial import EditTrial

_CHANGES_SHOWN = 4
_UNITS_NAMED = 3
_GENERATED_SAMPLE = 2  # of the other units that a generator's patch changes, without `sample`
_STATIC_ASSERTION = re.compile(r"([^/\s]+:\d+):\d+: error: (static.assert.*)")
_TOO_MUCH_LDS = re.compile(r"local memory \((\d+)\) exceeds limit \((\d+)\)")
_OTHER_ROWS = "The other rows of its list were not compiled; `confirm` compiles them."
_NOT_SEARCHED = "Other units may depend on {}; `confirm` finds and compiles them."
_NOT_IN_GENERATOR = (
    "The unit is generated, and {} was not tried with this. Give this candidate alone."
)


class Round:
    """One compile of some candidates, quick or confirming, and of the baseline that fits it."""

    def __init__(
        self,
        trial: "EditTrial",
        job: Job,
        compiler: KernelCompiler,
        generators: Generators,
        candidates: list[EditCandidate],
        confirms: bool,
    ) -> None:
        self._trial, self._job, self._compiler = trial, job, compiler
        self.candidates, self._confirms = [*candidates], confirms
        for candidate in candidates:
            trial.originals.remember(candidate.edits)
        sides = [self._side_of(one) for one in candidates]
        self._base, *self._compiled = (
            compiler.compile_whole([compiler.side, *sides]) if confirms else compiler.compile(sides)
        )
        self._project = WholeProject(job, compiler.at(replace(compiler.side, edits={})))
        self._baseline, self.baseline_id = self._settled_baseline()
        self._generators = generators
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

    def patch_generator(self, number: int, confirms: bool) -> None:
        """Puts the generator's patch in the place of an edit of its output, and judges that."""
        candidate, quick = self.candidates[number], self.rows[number]
        try:
            made = self._generators.make(candidate.edits)
        except CannotMake as reason:
            quick.meets, quick.unchecked = False, None
            quick.verdict = "regression" if quick.verdict == "regression" else "inconclusive"
            quick.detail = quick.not_generated = (
                f"{quick.generator} cannot make this kernel: {reason}. The figures are those of "
                "the generated file, edited by hand."
            )
            return
        (
            self.candidates[number],
            self._compiled[number],
            self._effects[number],
            self.rows[number],
        ) = self._judged_as_made(candidate, made, self._effects[number], confirms)

    def add_as_made(self, candidate: EditCandidate, made: Made) -> None:
        """Adds a candidate that edits only generated files, without compiling it as it is."""
        patched, compiled, effects, row = self._judged_as_made(
            candidate, made, Effects(), self._confirms
        )
        self.candidates.append(patched)
        self._compiled.append(compiled)
        self._effects.append(effects)
        self.rows.append(row)

    def _judged_as_made(
        self, candidate: EditCandidate, made: Made, by_hand: Effects, confirms: bool
    ) -> tuple[EditCandidate, Compiled, Effects, CandidateRow]:
        """`by_hand` is what the candidate does as an edit of the generated files."""
        self._job.on_event(Activity("compiling what the generator makes"))
        compiled = made.compile()
        effects = self._own_effects(candidate, made.as_counterparts(compiled))
        generator = made.line.rpartition(":")[0] if made.line else None
        generator = generator or self._generators.likeliest(candidate.edits)
        if made.line is None and made.edits:  # all that the user's own patch reaches still counts
            effects.others, effects.other_units = by_hand.others, by_hand.other_units
            effects.doubts, settled = by_hand.doubts, _NOT_IN_GENERATOR.format(generator)
            effects.unchecked = [one for one in by_hand.unchecked if one != settled]
        if not effects.failure:
            self._add_generated_units(effects, made, compiled, confirms)
            for kernel in effects.kernels:
                kernel.unit = made.units[kernel.unit or ""] if made.has_own_units else kernel.unit
        patched, whole = replace(candidate, edits=made.edits), joined(compiled)
        row = self._judged(patched, whole, effects, made.after.target)
        row.generator, row.generated_units = generator, made.counts()
        row.detail = f"{made.in_words()} {row.detail}"
        return patched, whole, effects, row

    def _add_generated_units(
        self, effects: Effects, made: Made, compiled: list[Compiled], confirms: bool
    ) -> None:
        own = {(one.unit, one.kernel) for one in effects.kernels}
        if made.line is None:
            return
        if not self._base.is_cut:
            _add_comparison(effects, self._base, made.as_counterparts(compiled), own)
        size = (self._trial.setup.spec.sample or _GENERATED_SAMPLE) if confirms else 0
        for unit, before, after in made.sample(size):
            _add_comparison(effects, before, after, set())
            effects.other_units = [*effects.other_units, unit]
        if made.other_count != len(effects.other_units):
            remedy = "a larger `sample` takes more" if confirms else "`confirm` compiles a sample"
            effects.unchecked.append(f"Not all of those other units were compiled; {remedy}.")
        if not self._trial.confirms:
            effects.unchecked.append(_NOT_SEARCHED.format(made.line.rpartition(":")[0]))
        elif reached := self._project.reached_by(compiled[0].side, may_take_long=True):
            others = self._project.outside(made.before.target, reached)
            self._add_other_units(effects, others, compiled[0].side)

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
        is_generated = candidate.is_of_generated_files
        generator = self._generators.likeliest(candidate.edits) if is_generated else None
        if not effects.failure:
            self._add_other_kernels(effects, candidate, compiled)
            effects.unchecked += [_NOT_IN_GENERATOR.format(generator)] if generator else []
        row = self._judged(candidate, compiled, effects, self._trial.setup.spec.target)
        row.generator = generator
        return row

    def _judged(
        self, candidate: EditCandidate, compiled: Compiled, effects: Effects, target: str
    ) -> CandidateRow:
        trial, request = self._trial, self._trial.request
        effects.unchecked += filter(None, [candidate.condition])
        condition = trial.where and Condition(trial.where, [*self._baseline, *effects.kernels])
        shown = None if trial.caller.lists_everything else _CHANGES_SHOWN
        row = judged(candidate.text, effects, condition or None, shown, trial.problem)
        row.values, row.generated_patch = (
            candidate.settings or None,
            candidate.generated_patch or None,
        )
        is_generated = candidate.is_of_generated_files
        row.patch = None if is_generated else trial.originals.patch_for(candidate.edits)
        if row.error:
            return row
        side, note = replace(compiled.side, cuts={}), f"It was compiled with {candidate.text}."
        row.run_id = self._stored(side, effects.kernels, compiled, note, target)
        if request.aim:
            before, after = self._baseline[0], effects.kernels[0]
            row.cost = cost_in_words(before, after, candidate.settings)
            if reason := why_no_cure(before, after):
                row.meets, row.detail = False, f"{reason} {row.detail}"
            if request.aim == "speed" and (row.likely_speedup or 0) < LEAST_GAIN:
                row.meets = False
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
        """They are compared with the checkout, since the patch has the run's earlier edits too."""
        side, before = self._side_of(candidate), self._base
        if self._compiler.side.edits and not compiled.is_cut:
            (before,) = self._compiler.compile_whole([replace(side, edits={})])
        own = {(one.unit, one.kernel) for one in effects.kernels}
        is_by_hand = self._trial.request.is_of_the_checkout
        if side.edits or not is_by_hand:  # else they would be compared with themselves
            _add_comparison(effects, before, compiled, own)
        if compiled.is_cut:
            effects.unchecked.append(_OTHER_ROWS)
        if is_by_hand:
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
        effects.other_units = [*effects.other_units, *reached.compiled]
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
        self,
        side: Side,
        kernels: Sequence[Kernel],
        compiled: Compiled,
        note: str | None,
        target: str | None = None,
    ) -> str:
        setup = self._trial.setup
        setup = replace(setup, spec=replace(setup.spec, target=target or setup.spec.target))
        variant = Variant([*kernels], assembly=compiled.variant.assembly)
        run = store_variant(
            self._job, setup.new_run("build", side), variant, compiled.declarations, note
        )
        self._trial.originals.keep_with(run)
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


def _in_short(failure: Failure) -> str:
    if lds := _TOO_MUCH_LDS.search(failure.message):
        return f"It needs {int(lds[1]):,} B of LDS, and a workgroup can have {int(lds[2]):,} B."
    assertion = _STATIC_ASSERTION.search(failure.message)
    return " ".join((f"{assertion[1]}: {assertion[2]}" if assertion else failure.message).split())

"""The work of `try_edit`: makes its candidates, compiles them, and judges each."""

import re
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

from kernel_usage.building.engine import declarations_of_build, store_variant
from kernel_usage.building.open_side import OpenSide, open_side
from kernel_usage.building.revisions import checkout_state
from kernel_usage.building.setup import Setup
from kernel_usage.features.compare.answer import change_row, trade_in_words
from kernel_usage.features.compare.changes import describe_change, has_unknowns, worst_first
from kernel_usage.features.compare.pairing import Pair, pair_kernels, title_of
from kernel_usage.features.parameters.names import changed_parameters, parameters_of, path_ends
from kernel_usage.features.report.conditions import Condition
from kernel_usage.features.trials.answer import (
    CandidateRow,
    TrialAnswer,
    meeting_in_words,
    outcomes_in_words,
)
from kernel_usage.features.trials.edit_candidates import (
    EditCandidate,
    candidate_for,
    missed_settings,
)
from kernel_usage.features.trials.edits import Editor
from kernel_usage.features.trials.few_kernels import FewKernels
from kernel_usage.features.trials.grid import all_meet, worst_figures
from kernel_usage.features.trials.remedies import MOST_REMEDIES, Settings, cost_in_words
from kernel_usage.model.declarations import Declarations
from kernel_usage.model.errors import BuildError, Failure, UsageError
from kernel_usage.model.kernel import Kernel, kernel_digest
from kernel_usage.model.patterns import split_unit_name
from kernel_usage.model.protocol import Activity, CompileVariants, FindGenerator, Note, Variant
from kernel_usage.model.spec import GENERATED, Edits, Side
from kernel_usage.model.words import plural
from kernel_usage.runs.caller import Caller
from kernel_usage.runs.jobs import Job
from kernel_usage.runs.run import Run

_CHANGES_SHOWN = 4
_STATIC_ASSERTION = re.compile(r"([^/\s]+:\d+):\d+: error: (static.assert.*)")


NO_REMEDY = (
    "No remedy could be made: the kernel has no parameter for waves or tile size whose text can be "
    "found. See inspect_kernel with `source_lines`, and try an edit with `replace`."
)


@dataclass(frozen=True, kw_only=True)
class EditTrial:
    """The checked arguments of one call."""

    caller: Caller
    origin: Run
    setup: Setup
    kernels: list[Kernel]  # those of the run that are tried
    editor: Editor
    settings: list[Settings]  # one for each candidate
    are_remedies: bool
    where: str | None

    @property
    def _has_edit(self) -> bool:
        return self.editor.edits != self.setup.side.edits

    def perform(self, job: Job) -> TrialAnswer:
        """An edit that CMake or a generator must see takes a copy of the checkout, and a turn."""
        base, common = self.setup.side, self.editor.edits
        with self._open(job, base) as opened:
            few = FewKernels(job, opened, self.kernels)
            own = {name: text for name, text in common.items() if base.edits.get(name, 0) != text}
            candidates = self._candidates(few) if opened.can_lay_over(own) else []
            quick = [one for one in candidates if opened.can_lay_over(self._beyond_base(one))]
            job.on_event(
                Activity(f"trying {plural(len(candidates) or len(self.settings), 'candidate')}")
            )
            sides = [
                replace(opened.order.side, edits=opened.order.side.edits | self._beyond_base(one))
                for one in quick
            ]
            now, *compiled = few.compile(sides)
            variants = dict(zip(map(id, quick), compiled, strict=True))
            declarations = declarations_of_build(
                opened, [*self.kernels, *(k for one in compiled for k in one.kernels)]
            )
            generators = {one.text: _generator_of(opened, one) for one in candidates}
        if not candidates:
            with self._open(job, replace(base, edits=common)) as opened:
                candidates = self._candidates(
                    FewKernels(job, opened, self.kernels) if any(self.settings) else few
                )
                generators = {one.text: _generator_of(opened, one) for one in candidates}
        for one in candidates:
            variants[id(one)] = variants.get(id(one)) or self._in_a_copy(job, one)
        job.run.dirty = checkout_state(self.setup.checkout.root)[1]
        judge = _Judge(self, job, declarations, now)
        rows = [judge.row(one, variants[id(one)], generators[one.text]) for one in candidates]
        return self._answer(job, rows, judge.baseline_id)

    def _open(self, job: Job, side: Side) -> AbstractContextManager[OpenSide]:
        units = sorted({kernel.unit for kernel in self.kernels if kernel.unit})
        return open_side(job, self.setup, side, units=units)

    def _beyond_base(self, candidate: EditCandidate) -> Edits:
        base = self.setup.side.edits
        return {n: text for n, text in candidate.edits.items() if n not in base or base[n] != text}

    def _candidates(self, few: FewKernels) -> list[EditCandidate]:
        candidates: list[EditCandidate] = []
        for settings in self.settings:
            try:
                one = candidate_for(settings, self.editor.edits, self.kernels, few, self._has_edit)
            except UsageError:
                if not self.are_remedies:
                    raise
            else:
                if not self.are_remedies or all(one.edits != other.edits for other in candidates):
                    candidates.append(one)
        if not candidates:
            raise UsageError(NO_REMEDY)
        return candidates[:MOST_REMEDIES] if self.are_remedies else candidates

    def _in_a_copy(self, job: Job, candidate: EditCandidate) -> Variant:
        try:
            with self._open(job, replace(self.setup.side, edits=candidate.edits)) as opened:
                order = opened.order
                return opened.worker.call(CompileVariants(order, [order.side], True))[0]
        except BuildError as error:
            job.stop_if_cancelled()
            return Variant(failure=Failure(error.kind, str(error)))

    def _answer(self, job: Job, rows: list[CandidateRow], baseline_id: str) -> TrialAnswer:
        summary = meeting_in_words(rows) if self.where else ""
        kernels = plural(len(self.kernels), "kernel")
        summary += f"{outcomes_in_words(rows)}, on {kernels} for {job.run.arch}."
        if self.are_remedies and (cures := [row for row in rows if row.meets]):
            costs = "; ".join(f"{row.candidate} ({row.cost})" for row in cures[:3])
            summary = f"{len(cures)} of the {len(rows)} tried meet {self.where}: {costs}."
            if others := [row.candidate for row in rows if not row.meets]:
                job.on_event(Note(f"Tried too, but short of {self.where}: {'; '.join(others)}."))
            rows = cures
        return TrialAnswer(
            summary=summary, warnings=[], candidates=rows, baseline_run_id=baseline_id
        )


class _Judge:
    """Compares each variant with the baseline, and stores both."""

    def __init__(
        self, trial: EditTrial, job: Job, declarations: Declarations, now: Variant
    ) -> None:
        self._trial, self._job, self._declarations = trial, job, declarations
        job.run.subset, job.run.is_sample = True, False
        self._baseline, self._others = [replace(one) for one in trial.kernels], list[Kernel]()
        is_of_checkout = not trial._has_edit and not any(trial.settings)
        counterparts = [] if now.failure else self._counterparts(now, {})[0]
        digests = [after and kernel_digest(after) for _, after in counterparts]
        is_as_run = digests == list(map(kernel_digest, self._baseline))
        if is_as_run or not is_of_checkout:
            if now.failure or None in digests:
                cause = now.failure.message if now.failure else "it no longer has these kernels."
                raise UsageError(
                    f"The checkout has changed since {trial.origin.id}: {cause} Run analyze again."
                )
            self._baseline = [after for _, after in counterparts if after]
            self._others = [
                one for one in now.kernels if all(one is not own for own in self._baseline)
            ]
            if not is_as_run:
                job.on_event(
                    Note(f"The baseline is the checkout, which differs from {trial.origin.id}.")
                )
        listing = now.assembly if is_as_run or not is_of_checkout else ""
        self.baseline_id = self._stored(trial.setup.side, self._baseline, listing, None)

    def row(
        self, candidate: EditCandidate, variant: Variant, generator: str | None
    ) -> CandidateRow:
        trial = self._trial
        row = CandidateRow(candidate=candidate.text, outcome="failed", no_effect=False, detail="")
        row.values, row.generator = candidate.settings or None, generator
        row.patch = None if generator else trial.editor.patch_for(candidate.edits)
        row.generated_patch = candidate.generated_patch or None
        pairs, changed_others = (
            ([], 0) if variant.failure else self._counterparts(variant, candidate.settings)
        )
        if error := _error_of(candidate, variant, pairs):
            row.error = row.detail = error
            if trial.where:
                row.meets = False
            return row
        after = [kernel for _, kernel in pairs if kernel]
        side = replace(trial.setup.side, edits=candidate.edits)
        row.run_id = self._stored(
            side, after, variant.assembly, f"It was compiled with {candidate.text}."
        )
        for name, value in worst_figures(after).items():
            setattr(row, name, value)
        if trial.where:
            row.meets = all_meet(Condition(trial.where, [*self._baseline, *after]), after)
        if trial.are_remedies:
            row.cost = cost_in_words(self._baseline[0], after[0], candidate.settings)
        self._add_changes(row, pairs)
        if changed_others:
            row.detail += (
                f" It also changes {plural(changed_others, 'other kernel')} of the same units."
            )
        if generator:
            row.detail += f" The unit is generated: make this change in {generator}."
        elif shared := self._shared_files(candidate):
            row.detail += (
                f" Other units may depend on {shared[0]} too. Once the patch is applied, analyze "
                "with `changed` checks them."
            )
        return row

    def _shared_files(self, candidate: EditCandidate) -> list[str]:
        sources = {split_unit_name(kernel.unit or "")[0] for kernel in self._baseline}
        return sorted(candidate.edits.keys() - sources)

    def _add_changes(self, row: CandidateRow, pairs: list[tuple[Kernel, Kernel | None]]) -> None:
        changes = [
            describe_change(Pair(old, new, bool(new) and new.kernel != old.kernel))
            for old, new in pairs
            if new
        ]
        changed = sorted((c for c in changes if not c.same_code or c.figures), key=worst_first)
        row.outcome, row.no_effect = ("changed", False) if changed else ("identical", True)
        row.detail = (
            f"The code changed in {len(changed)} of {plural(len(changes), 'kernel')}."
            if changed
            else "No instruction changed."
        )
        if changed:
            row.detail = " ".join(filter(None, [trade_in_words(changed), row.detail]))
            is_unknown = any(map(has_unknowns, changed))
            row.verdict = (
                "regression" if changed[0].worse else "inconclusive" if is_unknown else "ok"
            )
            shown = changed[: None if self._trial.caller.lists_everything else _CHANGES_SHOWN]
            row.changes, row.left_out = (
                list(map(change_row, shown)),
                len(changed) - len(shown) or None,
            )

    def _counterparts(
        self, variant: Variant, settings: Settings
    ) -> tuple[list[tuple[Kernel, Kernel | None]], int]:
        """What has become of each tried kernel, and how many of the others have changed."""
        for kernel in (*variant.kernels, *self._others):
            kernel.declarations = self._declarations
        pairs = pair_kernels([*self._baseline, *self._others], variant.kernels)
        found = {id(pair.before): pair.after for pair in pairs}
        added = [pair.after for pair in pairs if pair.after and not pair.before]
        own = [
            (
                old,
                _with_just(settings, old, variant.kernels)
                or found[id(old)]
                or _nearest(old, added),
            )
            for old in self._baseline
        ]
        for old, new in own:
            if new:
                new.label = old.label
        others = ((old, found.get(id(old))) for old in self._others)
        return own, sum(
            new is None or kernel_digest(new) != kernel_digest(old) for old, new in others
        )

    def _stored(self, side: Side, kernels: list[Kernel], listing: str, note: str | None) -> str:
        run, variant = self._trial.setup.new_run("build", side), Variant(kernels, assembly=listing)
        return store_variant(self._job, run, variant, self._declarations, note).id


def _with_just(settings: Settings, old: Kernel, kernels: list[Kernel]) -> Kernel | None:
    """The one that differs in nothing but the settings. Another row may have given it before."""
    names = {path_ends(name)[0].partition("[")[0] for name in settings}
    found = [
        one
        for one in (kernels if settings and old.declarations else ())
        if one.unit == old.unit and title_of(one) == title_of(old)
        if not any(missed_settings(old, one, settings))
        if {path_ends(name)[0] for name in changed_parameters(old, one)} <= names
    ]
    return found[0] if len(found) == 1 else None


def _nearest(old: Kernel, added: list[Kernel]) -> Kernel | None:
    """The one added kernel of its unit that has the most of its parameters."""
    own = parameters_of(old).items()
    rivals = [one for one in added if one.unit == old.unit and title_of(one) == title_of(old)]
    scores = [len(own & parameters_of(one).items()) for one in rivals]
    return rivals[scores.index(max(scores))] if scores and scores.count(max(scores)) == 1 else None


def _error_of(
    candidate: EditCandidate, variant: Variant, pairs: list[tuple[Kernel, Kernel | None]]
) -> str | None:
    if variant.failure:
        assertion = _STATIC_ASSERTION.search(variant.failure.message)
        return " ".join(
            (f"{assertion[1]}: {assertion[2]}" if assertion else variant.failure.message).split()
        )
    for old, new in pairs:
        if new is None:
            return f"With this edit, {old.label} is gone or ambiguous. Apply it, and use analyze."
        if missed := next(missed_settings(old, new, candidate.settings), None):
            return f"The edit did not arrive: {missed}. Edit the right text with `replace`."
    return None


def _generator_of(opened: OpenSide, candidate: EditCandidate) -> str | None:
    if not any(name.startswith(GENERATED) for name in candidate.edits):
        return None
    texts = [text or "" for name, text in candidate.edits.items() if name.startswith(GENERATED)]
    found = opened.worker.call(FindGenerator(opened.order, "".join(texts)))
    return found or "the project's generator"

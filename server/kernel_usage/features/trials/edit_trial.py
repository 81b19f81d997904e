"""The work of `try_edit`: makes its candidates, compiles them, and finds out what each does."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from kernel_usage.building.kernel_compiler import KernelCompiler, kernel_compiler
from kernel_usage.building.revisions import checkout_state
from kernel_usage.building.setup import Setup
from kernel_usage.features.saving import write_ours
from kernel_usage.features.trials.answer import CandidateRow, TrialAnswer, shortened, summary_of
from kernel_usage.features.trials.edit_candidates import (
    EditCandidate,
    Request,
    candidates_for,
)
from kernel_usage.features.trials.edits import Originals
from kernel_usage.features.trials.generators import CannotMake, Generators, Made
from kernel_usage.features.trials.ranking import by_rank, in_rank_order
from kernel_usage.features.trials.rounds import Round
from kernel_usage.model.kernel import Kernel
from kernel_usage.model.protocol import Activity, Note
from kernel_usage.model.words import plural
from kernel_usage.parameters.speed import Problem
from kernel_usage.runs.caller import Caller
from kernel_usage.runs.jobs import Job
from kernel_usage.runs.run import Run

if TYPE_CHECKING:
    from kernel_usage.features.trials.checking import Checker

_NewRound = Callable[[list[EditCandidate], bool], Round]  # of candidates, and whether it confirms

_MOST_CURES = 3  # each is confirmed, which takes whole units
_MOST_GENERATOR_PATCHES = 4  # each takes a copy of the checkout, a configure and a compile


@dataclass(frozen=True, kw_only=True)
class EditTrial:
    """The checked arguments of one call."""

    caller: Caller
    origin: Run
    setup: Setup  # its side has the edits of the run, on the checkout as it is now
    kernels: list[Kernel]  # those of the run that are tried
    request: Request
    where: str | None
    problem: Problem | None
    confirms: bool
    check: list[str] | None  # a program and its arguments; empty for those of a recipe
    save: Path | None
    originals: Originals

    def perform(self, job: Job) -> TrialAnswer:
        """Remedies are first tried quickly, and those that meet `where` are then confirmed."""
        with kernel_compiler(job, self.setup, self.setup.side, self.kernels) as compiler:
            candidates = candidates_for(job, self.request, self.kernels, compiler)
            job.on_event(Activity(f"trying {plural(len(candidates), 'candidate')}"))
            job.run.subset, job.run.is_sample = True, False
            job.run.dirty = checkout_state(self.setup.checkout.root)[1]
            checker = self._checker(job, compiler)
            generators = Generators(job, compiler, self.originals)
            new_round = partial(Round, self, job, compiler, generators)
            if self.request.aim:
                stage = new_round(candidates, self.confirms)
                stage, rows = self._with_cures_confirmed(job, new_round, stage, checker)
            else:
                made = _made_at_once(candidates, generators)
                stage = new_round([] if made else candidates, self.confirms)
                if made:
                    stage.add_as_made(candidates[0], made)
                rows = self._finished(stage, checker)
            shortcuts = [*compiler.shortcuts]
        shown = rows = in_rank_order(rows)
        if self.request.aim and any(row.meets for row in rows):
            shown = [row for row in rows if row.meets or row.not_generated]
            if short := [_with_its_check(row) for row in rows if row not in shown]:
                job.on_event(Note(f"Tried too, but no cure: {'; '.join(short)}."))
        aim = f"{self.where} and are likely faster" if self.request.aim == "speed" else self.where
        answer = TrialAnswer(
            summary=summary_of(rows, aim, len(self.kernels), job.run.arch),
            warnings=[],
            candidates=shown,
            shortcuts=shortcuts or None,
            baseline_run_id=stage.baseline_id,
            saved=self._saved(job, rows),
        )
        return shortened(self.caller, answer)

    def _checker(self, job: Job, compiler: KernelCompiler) -> "Checker | None":
        if self.check is None:
            return None
        from kernel_usage.features.trials.checking import Checker  # numpy is slow to load

        return Checker(job, compiler, self.check)

    def _finished(self, stage: Round, checker: "Checker | None") -> list[CandidateRow]:
        """A generator gets the best few. Of the others, it is unknown whether they can be had."""
        best = [n for n in by_rank(stage.rows) if stage.candidates[n].is_of_generated_files]
        best = [
            n
            for n in best
            if stage.rows[n].outcome == "changed" and stage.rows[n].meets is not False
        ]
        for number in best[:_MOST_GENERATOR_PATCHES]:
            stage.patch_generator(number, self.confirms)
        for number in best[_MOST_GENERATOR_PATCHES:] if self.where else ():
            stage.rows[number].meets = None
        for number in range(len(stage.rows)):
            stage.check(number, checker)
        return stage.rows

    def _with_cures_confirmed(
        self, job: Job, new_round: _NewRound, quick: Round, checker: "Checker | None"
    ) -> tuple[Round, list[CandidateRow]]:
        """The best few at a time, until some have stood up. Others that meet are not offered."""
        waiting = [number for number in by_rank(quick.rows) if quick.rows[number].meets]
        stage, confirmed, has_cure = quick, dict[int, CandidateRow](), False
        while waiting and (self.confirms or not has_cure):
            numbers: list[int] = []
            while waiting and len(numbers) < (1 if self.request.aim == "speed" else _MOST_CURES):
                number = waiting.pop(0)
                is_generated = quick.candidates[number].is_of_generated_files
                if is_generated:
                    quick.patch_generator(number, confirms=True)
                quick.check(number, checker if quick.rows[number].meets else None)
                has_cure |= is_generated and bool(quick.rows[number].meets)
                if has_cure and not self.confirms:
                    break  # each further one would compile its sample again
                numbers += [number] if quick.rows[number].meets and not is_generated else []
            if numbers and not self.confirms:
                job.on_event(Activity(f"confirming {plural(len(numbers), 'cure')}"))
                stage = new_round([quick.candidates[n] for n in numbers], True)
                for place, number in enumerate(numbers):
                    stage.check(place, checker if stage.rows[place].meets else None)
                    confirmed[number] = stage.rows[place]
                has_cure |= any(row.meets for row in stage.rows)
        if waiting:
            names = "; ".join(quick.rows[number].candidate for number in waiting)
            job.on_event(Note(f"These may be cures too, but were not confirmed: {names}."))
        rows = (confirmed.get(n, row) for n, row in enumerate(quick.rows) if n not in waiting)
        return stage, [*rows]

    def _saved(self, job: Job, rows: list[CandidateRow]) -> list[str] | None:
        """The patch of the first that meets; without a condition, of the first that works."""
        if self.save is None:
            return None
        fit = (row for row in rows if (row.meets if self.where else row.meets is not False))
        best = next((row for row in fit if not row.error), None)
        if best is None or not best.patch:
            cause = f"{best.candidate} has no patch" if best else "no candidate is a cure"
            job.on_event(Note(f"Nothing was saved, because {cause}."))
            return None
        write_ours(self.save, best.patch.encode())
        return [str(self.save)]


def _made_at_once(candidates: list[EditCandidate], generators: Generators) -> Made | None:
    """Edits of generated files are compiled as they are only to choose among several."""
    if len(candidates) == 1 and candidates[0].edits and not candidates[0].files:
        with contextlib.suppress(CannotMake):
            return generators.make(candidates[0].edits)
    return None


def _with_its_check(row: CandidateRow) -> str:
    return f"{row.candidate}, which fails its check" if row.check == "failed" else row.candidate

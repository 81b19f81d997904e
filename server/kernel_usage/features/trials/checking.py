"""Runs the candidates of a trial on the emulator, after the kernel without the edit."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace

from kernel_usage.building.kernel_compiler import Compiled, KernelCompiler
from kernel_usage.features.emulate.answer import CheckVerdict, FaultRow
from kernel_usage.features.emulate.emulate import RUN_TIMEOUT
from kernel_usage.features.emulate.judging import fault_rows, verdict_of
from kernel_usage.features.emulate.known_programs import recipe_for
from kernel_usage.features.emulate.program_units import ProgramUnits
from kernel_usage.features.emulate.reaching import arguments_reaching
from kernel_usage.features.emulate.running import Program
from kernel_usage.features.trials.judging import Check
from kernel_usage.model.errors import BuildError, UsageError
from kernel_usage.model.kernel import Kernel, kernel_digest
from kernel_usage.model.protocol import Activity
from kernel_usage.model.symbols import stable_symbol
from kernel_usage.model.words import plural
from kernel_usage.parameters.pairing import title_of
from kernel_usage.runs.jobs import Job

_MOST_RUNS = 4  # for one candidate, each for another of its kernels
_END_OF_OUTPUT = 240


@dataclass(frozen=True)
class _Run:
    """One run of the program on one side."""

    words: Sequence[str]
    verdict: CheckVerdict
    reason: str
    faults: Sequence[FaultRow] = ()
    launched: frozenset[str] = frozenset()
    has_wrong_result: bool = False  # by the program's own word, whatever faults were seen


class Checker:
    """`words` are a program and its arguments. Without them, a recipe gives those."""

    def __init__(self, job: Job, compiler: KernelCompiler, words: Sequence[str]) -> None:
        self._job, self._compiler, self._words = job, compiler, words
        self._controls: dict[tuple[str, ...], _Run] = {}
        self._checks: dict[object, Check] = {}
        self._units: dict[str, ProgramUnits] = {}

    def check(
        self, base: Compiled, compiled: Compiled, pairs: Sequence[tuple[Kernel, Kernel]]
    ) -> Check:
        """`pairs` are the kernels before and after. The same code is not checked twice."""
        key = repr(compiled.side.edits), *(kernel_digest(new) for _, new in pairs)
        if key not in self._checks:
            try:
                self._checks[key] = self._check(base, compiled, pairs)
            except BuildError as error:
                self._job.stop_if_cancelled()
                self._checks[key] = Check("inconclusive", f"It could not be checked. {error}")
        return self._checks[key]

    def _check(
        self, base: Compiled, compiled: Compiled, pairs: Sequence[tuple[Kernel, Kernel]]
    ) -> Check:
        olds, news = zip(*pairs, strict=True)
        runs: list[_Run] = []
        has_control = compiled.side.edits != base.side.edits  # else both are the same program
        for kernel in news[:_MOST_RUNS]:
            has_run = any(stable_symbol(kernel.kernel) in run.launched for run in runs)
            words = None if has_run else self._words_for(kernel, compiled, news)
            if words and all(words != run.words for run in runs):
                if has_control and (*words,) not in self._controls:
                    self._job.on_event(Activity("running the control"))
                    self._controls[*words,] = self._run(base, olds, words)
                runs.append(self._run(compiled, news, words))
                if runs[-1].verdict != "passed":
                    break
        if not runs:
            return Check(
                "inconclusive",
                "No small problem was found that launches it. Give `check` a program and its "
                "arguments.",
            )
        return _judged(runs, self._controls[*runs[-1].words,] if has_control else None, news)

    def _words_for(
        self, kernel: Kernel, compiled: Compiled, kernels: Sequence[Kernel]
    ) -> Sequence[str] | None:
        recipe = recipe_for(kernel)
        if self._words and not (recipe and self._words == [recipe.target]):
            return self._words
        if recipe is None:
            return None
        first = recipe.line.split()[:1]
        program = self._program(compiled, kernels, [recipe.target, *first])
        arguments = arguments_reaching(program, recipe, kernel.kernel)
        return None if arguments is None else [recipe.target, *arguments]

    def _run(self, compiled: Compiled, kernels: Sequence[Kernel], words: Sequence[str]) -> _Run:
        program = self._program(compiled, kernels, words)
        outcome = program.run(words[1:], RUN_TIMEOUT)
        labels = {stable_symbol(kernel.kernel): kernel.label for kernel in kernels}

        def label(kernel: Kernel) -> str:
            return labels.get(stable_symbol(kernel.kernel)) or title_of(kernel)

        faults = fault_rows(self._job, program, outcome.faults, label)
        verdict, reason = verdict_of(outcome, faults)
        ending = " ".join(outcome.output.split())[-_END_OF_OUTPUT:]
        reason = reason.replace("See its output.", f"It printed: {ending}" if ending else "")
        launched = frozenset(stable_symbol(one.kernel.kernel) for one in outcome.launches)
        is_wrong = bool(outcome.exit_code or outcome.failure)
        return _Run(words, verdict, reason.strip(), faults, launched, is_wrong)

    def _program(
        self, compiled: Compiled, kernels: Sequence[Kernel], words: Sequence[str]
    ) -> Program:
        """Its host side has the same cuts, so that it knows of no kernel that was left out."""
        side = replace(compiled.side, edits=compiled.side.edits | compiled.side.cuts, cuts={})
        opened, units = self._compiler.at(self._compiler.side), {k.unit or "" for k in kernels}
        is_own = os.path.basename(words[0]) == os.path.basename(opened.order.spec.target)
        target = opened.order.spec.target if is_own or opened.order.kind == "file" else words[0]
        opened = opened.of_target(target).with_side(side)
        is_in_a_copy = opened.order.root != opened.plain.root
        if target not in self._units or is_in_a_copy:
            chosen = ProgramUnits(opened, words[1:], units)
            if not units <= chosen.chosen:
                raise UsageError(
                    f"{words[0]} is not built from {min(units - chosen.chosen)}, so it cannot "
                    "check that. Give `check` another program."
                )
            if not is_in_a_copy:
                self._units[target] = chosen
        else:
            chosen = self._units[target]
        at_hand = (
            {min(units): compiled.variant}
            if len({one.unit for one in compiled.kernels}) == 1
            else {}
        )
        return Program(self._job, opened, chosen, side, at_hand)


def _judged(runs: Sequence[_Run], control: _Run | None, kernels: Sequence[Kernel]) -> Check:
    """A fault is the candidate's in any case. A wrong result is not, if the control has one too."""
    last, line = runs[-1], f"`{shlex.join(runs[-1].words)}`"
    launched = frozenset[str]().union(*(run.launched for run in runs))
    idle = [kernel for kernel in kernels if stable_symbol(kernel.kernel) not in launched]
    failed_before = control if control and control.verdict == "failed" else None
    if last.verdict == "failed" and not last.faults and control and control.has_wrong_result:
        return Check("inconclusive", f"{line} fails without the edit too. {control.reason}")
    if last.verdict == "failed":
        also = " It fails without the edit too." if failed_before and last.faults else ""
        return Check("failed", f"It fails {line}. {last.reason}{also}", last.faults)
    if last.verdict == "inconclusive":
        return Check("inconclusive", f"{line} was inconclusive. {last.reason}")
    if len(idle) == len(kernels):
        return Check("inconclusive", f"{line} does not launch it. Give other arguments.")
    others = f" and {plural(len(runs) - 1, 'other problem')}" if runs[1:] else ""
    rest = f" {plural(len(idle), 'kernel')} did not run, such as {idle[0].label}." if idle else ""
    cure = f" Without the edit it fails. {failed_before.reason}" if failed_before else ""
    return Check("passed", f"It passes {line}{others}.{rest}{cure}")

"""Tries candidate flags, and claims "no effect" only when controls back that.

Identical instructions could also mean that a flag never reached the code generator. So an option
that must change the code has to change it, the compiler has to reject the candidate with a misspelt
name or value, and a macro has to occur in a file that is compiled.
"""

from dataclasses import fields, replace
from functools import cached_property, partial
from typing import Annotated

from kernel_usage.answers.answer import Call
from kernel_usage.building.engine import store_variant
from kernel_usage.building.listed_projects import NINJA_SUFFIX
from kernel_usage.building.open_side import open_side
from kernel_usage.building.setup import Setup, check_spec
from kernel_usage.features import arguments as arg
from kernel_usage.features.compare.verdict import compare
from kernel_usage.features.declaring import Group, Just, tool
from kernel_usage.features.report.condition_syntax import parse_condition
from kernel_usage.features.report.conditions import Condition
from kernel_usage.features.run_answers import run_answer
from kernel_usage.features.sources import labelled
from kernel_usage.features.trials import flags, grid
from kernel_usage.features.trials.answer import TrialAnswer, shortened, summary_of
from kernel_usage.features.trials.flags import Candidate, parse_candidate
from kernel_usage.features.trials.judging import Effects, judged
from kernel_usage.features.trials.ranking import in_rank_order
from kernel_usage.features.trials.subjects import IrSubject, TargetSubject, TrialSubject
from kernel_usage.kernels.stubs import without_stubs
from kernel_usage.machines.place import machine_for
from kernel_usage.model.errors import FailureKind, UsageError
from kernel_usage.model.gpus import check_arch
from kernel_usage.model.kernel import Evidence, Kernel
from kernel_usage.model.protocol import Activity, Counted, Note, Variant
from kernel_usage.model.spec import BuildSpec
from kernel_usage.model.words import plural
from kernel_usage.parse.logs.build_output import IR_SUFFIXES, SOURCE_SUFFIXES
from kernel_usage.readers.remote_files import local_copy
from kernel_usage.readers.request import ReadOptions
from kernel_usage.runs.caller import Caller
from kernel_usage.runs.jobs import Job
from kernel_usage.runs.run import Run
from kernel_usage.runs.waiting import run_job

_CHANGES_SHOWN = 4
_MOST_CANDIDATES_WITH_CHANGES = 8  # more would not fit an agent's context
_TAKEN = {one.name for one in fields(BuildSpec)} - {"mode"}


@tool("Try compiler options, or search the values of macros", Group.CHECKS)
def try_flags(
    caller: Caller,
    target: Annotated[str, "CMake target, or path of LLVM IR"],
    candidates: Annotated[
        list[str] | None, "Each such as '-mllvm -opt=1', '-DN=2', or on IR 'amdgpu-waves-per-eu=2'"
    ] = None,
    vary: Annotated[list[str] | None, "Each a macro's values, as 'TILE_M=64,128'"] = None,
    where: Annotated[str | None, "What to meet, as 'occupancy >= 2'"] = None,
    *,
    spec: Annotated[BuildSpec, Just(_TAKEN)],
    wait_seconds: arg.WaitSeconds = arg.WAIT_SECONDS,
) -> TrialAnswer:
    """Does a compiler option or macro help? Compiles once per candidate, so give `only`."""
    is_built = target.endswith((*SOURCE_SUFFIXES, ".json", NINJA_SUFFIX))
    is_ir = ("/" in target and not is_built) or target.endswith(IR_SUFFIXES)
    if not candidates and not vary:
        raise UsageError("Give at least one of `candidates`, such as '-DNAME=1', or `vary`.")
    if vary and is_ir:
        raise UsageError("`vary` is for macros, and IR has none. Give `candidates`.")
    if where:
        parse_condition(where)  # a slip should show before anything compiles
    parsed = [
        replace(parse_candidate(text, is_ir), values=values or None)
        for text, values in grid.combinations(candidates or [], grid.parse_axes(vary or []))
    ]
    changes_shown = _CHANGES_SHOWN if len(parsed) <= _MOST_CANDIDATES_WITH_CHANGES else 0
    trial = _Trial(caller, parsed, where, None if caller.lists_everything else changes_shown)
    if is_ir:
        if spec.extra_flags:
            raise UsageError("`extra_flags` are for a target. On IR, add them to each candidate.")
        arch = check_arch(spec.arch) if spec.arch else None
        reading = ReadOptions(arch, spec.compiler, machine_for(spec.container))
        work = partial(trial.on_ir, path=target, reading=reading)
    else:
        work = partial(trial.on_target, setup=check_spec(spec, target))
    run = run_job(caller, Run(tool="try_flags", target=target), work, wait_seconds)
    return run_answer(caller, run, TrialAnswer)


class _Trial:
    def __init__(
        self,
        caller: Caller,
        candidates: list[Candidate],
        where: str | None,
        changes_shown: int | None,
    ) -> None:
        self._caller = caller
        self._candidates, self._where, self._changes_shown = candidates, where, changes_shown

    def on_ir(self, job: Job, path: str, reading: ReadOptions) -> TrialAnswer:
        with job.worker(reading.machine) as worker, local_copy(path, reading.machine) as copy:
            return self._try_all(job, IrSubject(job, worker, copy, reading))

    def on_target(self, job: Job, setup: Setup) -> TrialAnswer:
        with open_side(job, setup, setup.side) as opened:
            return self._try_all(job, TargetSubject(job, opened))

    def _try_all(self, job: Job, subject: TrialSubject) -> TrialAnswer:
        run, candidates = job.run, self._candidates
        if run.errors or not subject.baseline:
            raise UsageError(
                "Without any candidate, the units fail or have no kernels. Pick others, or give "
                "a macro that they need a first value in `extra_flags`."
            )
        baseline = _labelled(subject.baseline, subject)
        baseline.is_sample = bool(run.is_sample)
        condition = Condition(self._where, baseline.kernels) if self._where else None
        if condition:
            condition.sift()  # a condition that does not suit these kernels is refused here
        for macro in candidates[0].values or ():
            if not subject.reads_macro(macro):
                job.on_event(Note(f"No file that is compiled mentions {macro}. Is it misspelt?"))
        job.on_event(Activity(f"trying {plural(len(candidates), 'candidate')}"))
        job.on_event(Counted(0, None))
        nothing = Candidate("", [], {})
        plain, *variants = subject.compile([nothing, *candidates])
        baseline_id = _stored(job, subject, nothing, plain)
        controls = _Controls(subject, baseline)
        reached = _reached_kernels(job, subject, variants)
        rows = []
        for candidate, variant, kernels in zip(candidates, variants, reached, strict=True):
            effects = _effects_of(variant, kernels, baseline, subject)
            rows.append(row := judged(candidate.text, effects, condition, self._changes_shown))
            row.values = candidate.values
            if variant.failure and variant.failure.kind is FailureKind.UNKNOWN_OPTION:
                row.outcome = "unknown_option"
            elif row.no_effect:
                doubt = controls.doubt(candidate)
                row.no_effect = doubt is None
                row.detail = (
                    f"The code is identical, but {doubt}." if doubt else "No effect on this code."
                )
            if not row.error:
                row.run_id = _stored(job, subject, candidate, variant)
            if row.left_out and row.run_id:
                call = Call("compare", {"before": baseline_id, "after": row.run_id}, {})
                row.more = call.spelt_for(self._caller)
        for candidate in candidates:
            for caution in flags.cautions(candidate, run.arch or ""):
                job.on_event(Note(f"{candidate.text}: {caution}"))
        in_rank_order(rows)  # they stay in the order given, which is that of a table of values
        summary = summary_of(rows, self._where, len(subject.baseline), run.arch)
        answer = TrialAnswer(
            summary=f"{summary[:-1]}, with {run.compiler}.",
            warnings=[],
            candidates=rows,
            controls=controls.held,
            shortcuts=[*subject.shortcuts] or None,
            baseline_run_id=baseline_id,
        )
        return shortened(self._caller, answer)


class _Controls:
    """Runs those that a claim of "no effect" needs. `held` tells how each came out."""

    def __init__(self, subject: TrialSubject, baseline: Evidence) -> None:
        self._subject, self._baseline = subject, baseline
        self.held: dict[str, bool] = {}

    def doubt(self, candidate: Candidate) -> str | None:
        """Why identical code may not mean that the candidate has no effect."""
        if not self._sees_changes:
            return "a control that must change the code did not, so nothing is proved"
        for name in candidate.attributes.keys() - flags.KNOWN_ATTRIBUTES:
            return f"LLVM ignores attributes that it does not know, and {name} may be one"
        for macro in candidate.macros:
            if not self._subject.reads_macro(macro):
                return f"no file that is compiled mentions {macro}"
        for option in [flags.CHANGING_CONTROL, *candidate.options]:
            if not self._rejects_misspelling(option):
                return f"the compiler accepts a misspelt {option[-1]} too"
            wrong_value = flags.misspelt_value(option)
            if wrong_value and self._subject.accepts(wrong_value):
                return f"the compiler accepts any value for {option[-1]}, so check its spelling"
        return None

    def _rejects_misspelling(self, option: list[str]) -> bool:
        rejects = not self._subject.accepts(flags.misspelt_name(option))
        held_so_far = self.held.get("misspelling_is_rejected", True)
        self.held["misspelling_is_rejected"] = held_so_far and rejects
        return rejects

    @cached_property
    def _sees_changes(self) -> bool:
        control = self._subject.control(flags.CHANGING_CONTROL).kernels
        is_seen = bool(control) and not _digests(control) <= _digests(self._baseline.kernels)
        self.held["change_is_seen"] = is_seen
        return is_seen


def _stored(job: Job, subject: TrialSubject, candidate: Candidate, variant: Variant) -> str:
    note = f"It was compiled with {candidate.text}." if candidate.text else None
    return store_variant(job, subject.new_run(candidate), variant, subject.declarations, note).id


def _labelled(kernels: list[Kernel], subject: TrialSubject) -> Evidence:
    return labelled(Evidence(kernels, declarations=subject.declarations))


def _effects_of(
    variant: Variant, kernels: list[Kernel], baseline: Evidence, subject: TrialSubject
) -> Effects:
    if variant.failure:
        return Effects(variant.failure.message)
    result = compare(baseline, _labelled(variant.kernels, subject))
    return Effects(changes=result.changes, kernels=kernels, doubts=result.doubts)


def _reached_kernels(
    job: Job, subject: TrialSubject, variants: list[Variant]
) -> list[list[Kernel]]:
    """For each candidate, the kernels whose figures stand for it."""
    compiled = [[] if one.failure else without_stubs(one.kernels) for one in variants]
    reached = grid.reached_kernels(subject.baseline, compiled)
    if left_out := max(
        len(every) - len(some) for every, some in zip(compiled, reached, strict=True)
    ):
        untouched = plural(left_out, "kernel")
        job.on_event(Note(f"The candidates' figures leave out {untouched} that none changes."))
    return reached


def _digests(kernels: list[Kernel]) -> set[str]:
    return {kernel.code["digest"] for kernel in kernels if kernel.code}

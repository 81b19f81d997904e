"""Tries candidate flags, and claims "no effect" only when controls back it."""

from collections import Counter
from functools import cached_property
from typing import Annotated, cast

from kernel_usage.analysis import candidates as options
from kernel_usage.analysis.candidates import Candidate, parse_candidate
from kernel_usage.analysis.comparison import compare
from kernel_usage.analysis.overview import plural
from kernel_usage.analysis.preparing import labelled
from kernel_usage.building.session import Variant, check_setup
from kernel_usage.building.settings import check_target
from kernel_usage.machines.place import machine_for
from kernel_usage.model.errors import UsageError
from kernel_usage.model.gpus import check_arch
from kernel_usage.model.kernel import Evidence, Kernel
from kernel_usage.readers.ir import IR_SUFFIXES
from kernel_usage.readers.request import Request
from kernel_usage.runs.jobs import Job, run_answer, run_job
from kernel_usage.runs.store import Run
from kernel_usage.tools import arguments as arg
from kernel_usage.tools.answers import CandidateRow, FlagsAnswer
from kernel_usage.tools.benches import Bench, IrBench, TargetBench
from kernel_usage.tools.comparing import change_row
from kernel_usage.tools.sources import local_copy

_CHANGES_SHOWN = 4


def try_flags(
    caller: arg.Caller,
    target: Annotated[str, "CMake target, or path of LLVM IR"],
    candidates: Annotated[
        list[str], "Each such as '-mllvm -opt=1', '-DN=2', or on IR 'amdgpu-waves-per-eu=2'"
    ],
    repo: arg.Repo = None,
    container: arg.Container = None,
    local: arg.Local = False,
    compiler: arg.Compiler = None,
    arch: arg.Arch = None,
    any_project: arg.AnyProject = False,
    only: arg.Only = None,
    sample: arg.Sample = None,
    jobs: arg.Jobs = None,
    cmake_options: arg.CmakeOptions = None,
    wait_seconds: arg.WaitSeconds = arg.WAIT_SECONDS,
) -> FlagsAnswer:
    """Does a compiler option help? Compiles the units once per candidate, and tells unknown,
    identical and changed apart. Pick few units with `only`."""
    is_ir = "/" in target or target.endswith(IR_SUFFIXES)
    parsed = [parse_candidate(text, is_ir) for text in candidates]
    if not parsed:
        raise UsageError("Give at least one of `candidates`, such as '-DNAME=1'.")
    if is_ir:
        request = Request(check_arch(arch) if arch else None, compiler, machine_for(container))
    else:
        check_target(target)
        setup = check_setup(repo, container, local, compiler, arch, cmake_options, any_project)

    def on_ir(job: Job) -> None:
        with job.worker(request.machine) as worker, local_copy(target, request.machine) as path:
            _try(job, IrBench(job, worker, path, request), parsed, caller)

    def on_target(job: Job) -> None:
        with job.session(setup) as session:
            session.choose(target, only or [], sample)
            _try(job, TargetBench(job, session, jobs), parsed, caller)

    run = run_job(caller, Run("try_flags", target), on_ir if is_ir else on_target, wait_seconds)
    return cast(FlagsAnswer, run_answer(caller, run))


def _try(job: Job, bench: Bench, candidates: list[Candidate], caller: arg.Caller) -> None:
    run = job.run
    if run.errors or not bench.baseline:
        raise UsageError("Without any candidate, the units fail or have no kernels. Pick others.")
    job.hear({"phase": f"trying {plural(len(candidates), 'candidate')}", "total": None})
    judge = _Judge(bench, None if caller.lists_everything else _CHANGES_SHOWN)
    rows = list(map(judge.row, candidates, bench.compile(candidates)))
    for candidate in candidates:
        run.notes += [f"{candidate.text}: {c}" for c in options.cautions(candidate, run.arch or "")]
    outcomes = Counter(
        row["outcome"].replace("_", " ") + (f" ({row['verdict']})" if "verdict" in row else "")
        for row in rows
    )
    counted = ", ".join(f"{count} {outcome}" for outcome, count in outcomes.items())
    kernels = plural(len(bench.baseline), "kernel")
    summary = f"{counted}, on {kernels} for {run.arch}, with {run.compiler}."
    run.result = {"summary": summary, "candidates": rows, "controls": judge.controls}


class _Judge:
    def __init__(self, bench: Bench, most_changes: int | None) -> None:
        self._bench, self._most_changes = bench, most_changes
        self._baseline = labelled(Evidence(bench.baseline))
        self.controls: dict[str, bool] = {}

    def row(self, candidate: Candidate, variant: Variant) -> CandidateRow:
        row = CandidateRow(candidate=candidate.text, outcome="failed", no_effect=False, detail="")
        if variant.error:
            is_unknown = options.is_rejection(variant.error)
            return {
                **row,
                "outcome": "unknown_option" if is_unknown else "failed",
                "detail": variant.error,
            }
        result = compare(self._baseline, labelled(Evidence(variant.kernels)))
        changed = [c for c in result.changes if not c.same_code or c.figures]
        if changed:
            row["outcome"], row["verdict"] = "changed", result.verdict
            row["detail"] = f"The code changed in {len(changed)} of {len(result.changes)} kernels."
            row["changes"] = [change_row(change) for change in changed[: self._most_changes]]
            return row
        doubt = self._doubt(candidate)
        row["outcome"], row["no_effect"] = "identical", doubt is None
        row["detail"] = (
            f"The code is identical, but {doubt}." if doubt else "No effect on this code."
        )
        return row

    def _doubt(self, candidate: Candidate) -> str | None:
        if not self._sees_changes:
            return "a control that must change the code did not, so nothing is proved"
        for name in candidate.attributes.keys() - options.KNOWN_ATTRIBUTES:
            return f"LLVM ignores attributes that it does not know, and {name} may be one"
        for macro in candidate.macros:
            if not self._bench.reads_macro(macro):
                return f"no file that is compiled mentions {macro}"
        for option in [options.CHANGING_CONTROL, *candidate.options]:
            rejects = not self._bench.accepts(options.misspelt_name(option))
            self.controls["misspelling_is_rejected"] = rejects and self.controls.get(
                "misspelling_is_rejected", True
            )
            if not rejects:
                return f"the compiler accepts a misspelt {option[-1]} too"
            wrong_value = options.misspelt_value(option)
            if wrong_value and self._bench.accepts(wrong_value):
                return f"the compiler accepts any value for {option[-1]}, so check its spelling"
        return None

    @cached_property
    def _sees_changes(self) -> bool:
        control = self._bench.control(options.CHANGING_CONTROL).kernels
        is_seen = bool(control) and not _digests(control) <= _digests(self._baseline.kernels)
        self.controls["change_is_seen"] = is_seen
        return is_seen


def _digests(kernels: list[Kernel]) -> set[str]:
    return {kernel.code["digest"] for kernel in kernels if kernel.code}

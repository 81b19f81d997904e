"""Builds for each of several GPUs in a run of its own, and gathers all into the caller's run."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from kernel_usage.analysis.preparing import labelled
from kernel_usage.machines.place import FoundArch
from kernel_usage.model.declarations import merged
from kernel_usage.model.failures import BuildError, FailureKind
from kernel_usage.model.protocol import Activity, Counted, Gap, Note, RegressionFound, SlowUnit
from kernel_usage.runs.jobs import POLL_SECONDS, Job
from kernel_usage.runs.run import Run
from kernel_usage.runs.store import load_run
from kernel_usage.tools.shared.builds import BuildRequest, log_path
from kernel_usage.tools.shared.report_files import write_reports

Build = Callable[[Job, BuildRequest], dict[str, Any]]
Found = TypeVar("Found")

_SAME_FOR_ALL_GPUS = ("place", "container", "compiler", "revision", "dirty")


def for_each_gpu(job: Job, request: BuildRequest, build: Build) -> dict[str, Any]:
    """With one GPU, that is just `build`. Returns the fields that it adds to the run's answer."""
    if len(request.archs) < 2:
        return build(job, request)
    job.run.arch = ",".join(request.archs)
    parts: list[Run] = []
    for arch in request.archs:
        job.stop_if_cancelled()
        setup = replace(request.setup, arch=FoundArch(arch, "argument"))
        parts.append(_perform_part(job, replace(request, setup=setup, archs=()), arch, build))
        _gather(job, parts)
        _count_units(job, parts)
    job.stop_if_cancelled()
    built = [part for part in parts if not part.refusal]
    if not built:
        refusals = dict.fromkeys(part.refusal or "" for part in parts)
        raise BuildError(parts[0].refusal_kind, " ".join(refusals))
    baselines = [load_run(part.arguments.baseline) for part in built if part.arguments.baseline]
    _tell_of_refusals(job, parts, is_compared=bool(baselines))
    if baselines:
        whole = Run(tool="build", target=job.run.target, arguments=baselines[0].arguments)
        job.perform_baseline(whole, partial(_gather_baselines, parts=baselines))
    has_reports = any("markdown" in part.result for part in built)
    return {"gpu_runs": _ids(built), **(_write_reports(job, request) if has_reports else {})}


def ask_each_gpu(
    job: Job, request: BuildRequest, ask: Callable[[BuildRequest], Found]
) -> dict[str | None, Found]:
    """For work that stores no kernels, in the job itself. The key is None if there is one GPU."""
    if len(request.archs) < 2:
        return {None: ask(request)}
    found: dict[str | None, Found] = {}
    for arch in request.archs:
        setup = replace(request.setup, arch=FoundArch(arch, "argument"))
        try:
            found[arch] = ask(replace(request, setup=setup, archs=()))
        except BuildError as error:
            is_last_hope = not found and arch == request.archs[-1]
            if error.kind != FailureKind.MISSING_TARGET or is_last_hope:
                raise
            job.on_event(Note(f"There is nothing to build for {arch}. {error}"))
    job.run.arch = ",".join(request.archs)
    return found


def _perform_part(job: Job, request: BuildRequest, arch: str, build: Build) -> Run:
    """Waits for the part, shows its progress as the job's own, and passes a cancel on."""
    run = request.new_run(job.run.tool)
    run.arch, run.arguments.choices, run.part_of = arch, job.run.arguments.choices, job.run.id
    part, shown = Job(run), None
    part.start(lambda own_job: build(own_job, request))
    while not part.finished.wait(POLL_SECONDS):
        if job.is_cancelled:
            part.cancel()
        if (progress := part.progress()) != shown:
            shown = progress
            job.run.progress.seconds_left = progress.seconds_left
            job.run.progress.regression = progress.regression or job.run.progress.regression
            job.on_event(Activity(f"{arch}: {progress.phase}", progress.detail))
            job.on_event(Counted(progress.done, progress.total))
            job.on_event(SlowUnit(progress.overdue))
            if progress.regression:
                job.on_event(RegressionFound(f"{arch}: {progress.regression}"))
    return run


def _gather(job: Job, parts: Sequence[Run]) -> None:
    """Adds the last of the parts to the job's run, which has the others already."""
    run, part = job.run, parts[-1]
    if part.refusal:
        return
    built = [one for one in parts if not one.refusal]
    evidence = part.evidence()
    run.add_kernels(evidence.kernels)
    if evidence.declarations:
        run.save_declarations(merged(run.evidence().declarations, evidence.declarations))
    for name in _SAME_FOR_ALL_GPUS:
        setattr(run, name, getattr(run, name) or getattr(part, name))
    run.subset, run.tests_off = run.subset or part.subset, run.tests_off or part.tests_off
    run.is_sample = run.is_sample or part.is_sample
    run.reused, run.failed = run.reused + part.reused, run.failed + part.failed
    # The least, so that a target which has lost its kernels on one GPU is noticed.
    run.own_kernels = min(one.own_kernels or 0 for one in built)
    run.errors += [f"{part.arch}: {error}" for error in part.errors]
    run.unit_seconds = run.unit_seconds | {
        f"{unit} [{part.arch}]": seconds for unit, seconds in part.unit_seconds.items()
    }
    run.seconds = run.seconds | {
        name: round(run.seconds.get(name, 0) + seconds, 1) for name, seconds in part.seconds.items()
    }
    for gap in evidence.gaps if part.status == "cancelled" else part.gaps:
        job.on_event(Gap(f"{part.arch}: {gap}"))
    run.notes = _notes(built)
    job.on_event(Activity("compiling"))


def _notes(parts: Sequence[Run]) -> list[str]:
    """A note names its GPU, unless it holds for all."""
    notes = (
        note if all(note in other.notes for other in parts) else f"{part.arch}: {note}"
        for part in parts
        for note in part.notes
    )
    return list(dict.fromkeys(notes))


def _tell_of_refusals(job: Job, parts: Sequence[Run], is_compared: bool) -> None:
    """A target need not exist for every GPU. But in a comparison, a change may have removed it."""
    for part in (part for part in parts if part.refusal):
        is_expected = part.refusal_kind == FailureKind.MISSING_TARGET and not is_compared
        text = f"Nothing was built for {part.arch}. {part.refusal}"
        job.on_event(Note(text) if is_expected else Gap(text))


def _count_units(job: Job, parts: Sequence[Run]) -> None:
    counts = [part.progress for part in parts if not part.refusal]
    job.on_event(Counted(sum(one.done for one in counts), sum(one.total or 0 for one in counts)))


def _gather_baselines(job: Job, parts: list[Run]) -> dict[str, Any]:
    job.run.arch = ",".join(part.arch or "" for part in parts)
    for count in range(1, len(parts) + 1):
        _gather(job, parts[:count])
    _count_units(job, parts)
    _tell_of_refusals(job, parts, is_compared=True)
    return {"gpu_runs": _ids(parts)}


def _ids(parts: Sequence[Run]) -> dict[str | None, str]:
    return {part.arch: part.id for part in parts}


def _write_reports(job: Job, request: BuildRequest) -> dict[str, Any]:
    finished = job.run.model_copy(update={"status": "failed" if job.run.errors else "succeeded"})
    with job.worker(request.setup.place.machine) as worker:
        log = log_path(job.run, "ck_build")
        files = write_reports(worker, log, labelled(finished.evidence()))
    return files.as_data() if files else {}

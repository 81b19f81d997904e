"""Builds for each of several GPUs in a run of its own, and gathers all into the caller's run."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from kernel_usage.building.setup import Setup
from kernel_usage.model.declarations import merged
from kernel_usage.model.errors import FailureKind, MissingTarget, error_of
from kernel_usage.model.protocol import Activity, Counted, Gap, Note
from kernel_usage.model.spec import Side
from kernel_usage.runs.jobs import BASELINE, Job
from kernel_usage.runs.run import Run
from kernel_usage.runs.store import load_run

Found = TypeVar("Found")

_SAME_FOR_ALL_GPUS = ("place", "container", "compiler", "revision", "dirty")


def for_each_gpu(job: Job, setup: Setup, build: Callable[[Job, Side], None]) -> list[Run]:
    """With one GPU, that is just `build`. With several, it returns the run of each that built."""
    if len(setup.sides) == 1:
        build(job, setup.side)
        return []
    job.run.arch = _archs_of(setup)
    parts: list[Run] = []
    for side in setup.sides:
        run = setup.new_run(job.run.tool, side)
        run.arch, run.arguments.is_of_change = side.arch, job.run.arguments.is_of_change
        parts.append(job.perform_part(run, side.arch or "", partial(_build_part, build, side)))
        _gather(job, parts)
        _count_units(job, parts)
    job.stop_if_cancelled()
    built = [part for part in parts if not part.refusal]
    if not built:
        refusals = dict.fromkeys(part.refusal or "" for part in parts)
        raise error_of(parts[0].refusal_kind, " ".join(refusals))
    baselines = [load_run(part.arguments.baseline) for part in built if part.arguments.baseline]
    _tell_of_refusals(job, parts, is_compared=bool(baselines))
    if baselines:
        whole = Run(tool="build", target=job.run.target, arguments=baselines[0].arguments)
        job.run.arguments.baseline = whole.id
        job.perform_part(whole, BASELINE, partial(_gather_baselines, parts=baselines))
    job.run.gpu_runs = _ids(built)
    return built


def ask_each_gpu(job: Job, setup: Setup, ask: Callable[[Side], Found]) -> dict[str | None, Found]:
    """For work that stores no kernels, in the job itself. The key is None if there is one GPU."""
    if len(setup.sides) == 1:
        return {None: ask(setup.side)}
    found: dict[str | None, Found] = {}
    for side in setup.sides:
        try:
            found[side.arch] = ask(side)
        except MissingTarget as error:
            if not found and side == setup.sides[-1]:
                raise
            job.on_event(Note(f"There is nothing to build for {side.arch}. {error}"))
    job.run.arch = _archs_of(setup)
    return found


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


def _ids(parts: Sequence[Run]) -> dict[str, str]:
    return {part.arch or "": part.id for part in parts}


def _archs_of(setup: Setup) -> str:
    return ",".join(side.arch or "" for side in setup.sides)


def _build_part(build: Callable[[Job, Side], None], side: Side, job: Job) -> None:
    build(job, side)


def _gather_baselines(job: Job, parts: list[Run]) -> None:
    job.run.arch, job.run.gpu_runs = ",".join(part.arch or "" for part in parts), _ids(parts)
    for count in range(1, len(parts) + 1):
        _gather(job, parts[:count])
    _count_units(job, parts)
    _tell_of_refusals(job, parts, is_compared=True)

"""What a change costs to compile, in paired trials against a git revision."""

from statistics import median
from typing import Annotated, Any

from kernel_usage.analysis.significance import signed_rank_p_value
from kernel_usage.building.options import BuildOptions
from kernel_usage.building.revisions import resolve_revision
from kernel_usage.machines.worker_client import Worker
from kernel_usage.model.compiling import CompileSettings
from kernel_usage.model.errors import UsageError
from kernel_usage.model.protocol import Activity, CompileVariants, Counted, CountFunctions, Note
from kernel_usage.model.words import plural
from kernel_usage.runs.caller import Caller
from kernel_usage.runs.jobs import Job
from kernel_usage.runs.run import Run
from kernel_usage.runs.waiting import run_job
from kernel_usage.tools.shared import arguments as arg
from kernel_usage.tools.shared.answers import Omittable, RunAnswer
from kernel_usage.tools.shared.builds import BuildRequest
from kernel_usage.tools.shared.declaring import AtLeast, Group, tool
from kernel_usage.tools.shared.run_answers import run_answer

_SIGNIFICANCE_LEVEL = 0.05
_FEWEST_TRIALS = 6  # with fewer, no outcome reaches that level


class CompileTimeAnswer(RunAnswer):
    """Each entry of `functions` is [before, after]."""

    before_seconds: Omittable[list[float]] = None
    after_seconds: Omittable[list[float]] = None
    median_change_percent: Omittable[float] = None
    p_value: float | None = None
    significant: Omittable[bool] = None
    functions: Omittable[dict[str, list[int | None]]] = None


@tool("Tell whether a change made compiles slower", Group.CHECKS, rank=3)
def compare_compile_time(
    caller: Caller,
    target: arg.Target,
    options: BuildOptions,
    against: Annotated[str, "Git revision"] = "HEAD",
    trials: Annotated[int, "Pairs of compiles", AtLeast(1)] = 7,
    only: arg.Only = None,
    extra_flags: arg.ExtraFlags = None,
    unit_timeout: arg.UnitTimeout = None,
    wait_seconds: arg.WaitSeconds = arg.WAIT_SECONDS,
) -> CompileTimeAnswer:
    """Did a change make device compiles slower? Times the working tree and a revision in turn,
    uncached. Slow: pick few units with `only`."""
    compiling = arg.CompileOptions(
        only=only, jobs=1, extra_flags=extra_flags, unit_timeout=unit_timeout
    )
    request = BuildRequest.checked(target, options, compiling)
    commit = resolve_revision(request.setup.checkout.root, against)

    def work(job: Job) -> dict[str, Any]:
        # The working tree's lock comes first everywhere, so two such runs cannot block each other.
        with job.project(request.setup) as after:
            units = after.worker.call(request.units)
            setup = request.setup.with_tests_off() if job.tests_were_turned_off else request.setup
            with job.project(setup, commit) as before:
                if before.worker.call(request.units) != units:
                    job.on_event(Note("The two revisions have different units."))
                sides = before.worker, after.worker
                return _measure(job, sides, request.settings, trials).as_data()

    run = run_job(caller, Run(tool="compare_compile_time", target=target), work, wait_seconds)
    return run_answer(caller, run, CompileTimeAnswer)


def _measure(
    job: Job, sides: tuple[Worker, Worker], settings: CompileSettings, trials: int
) -> CompileTimeAnswer:
    # This comes first so that it also warms the file cache.
    job.on_event(Activity("counting functions"))
    functions_before, functions_after = (side.call(CountFunctions(settings)) for side in sides)
    seconds: dict[Worker, list[float]] = {side: [] for side in sides}
    job.on_event(Activity("timing"))
    for trial in range(trials):
        job.on_event(Counted(trial, trials))
        # The order alternates, so that a machine that warms up or slows down favours neither.
        for side in reversed(sides) if trial % 2 else sides:
            seconds[side].append(_time_one_compile(side, settings))

    before, after = seconds.values()
    changes = [100 * (now / then - 1) for then, now in zip(before, after, strict=True)]
    p_value = signed_rank_p_value(changes) if trials > 1 else None
    is_significant = p_value is not None and p_value < _SIGNIFICANCE_LEVEL
    verdict = f"{'' if is_significant else 'not '}significant (p = {p_value or 1:.3f})"
    if trials < _FEWEST_TRIALS:
        verdict = f"it takes {_FEWEST_TRIALS} trials to be significant"
    return CompileTimeAnswer(
        summary=f"Median change {median(changes):+.1f}% in {plural(trials, 'trial')}: {verdict}.",
        warnings=[],
        before_seconds=[round(one, 3) for one in before],
        after_seconds=[round(one, 3) for one in after],
        median_change_percent=round(median(changes), 2),
        p_value=p_value,
        significant=is_significant,
        functions={
            name: [count, functions_after[name]] for name, count in functions_before.items()
        },
    )


def _time_one_compile(worker: Worker, settings: CompileSettings) -> float:
    (compiled,) = worker.call(CompileVariants([[]], settings, is_timed=True))
    if compiled.failure:
        cause = compiled.failure.message
        raise UsageError(f"A unit does not compile, so nothing was timed: {cause}")
    return compiled.seconds

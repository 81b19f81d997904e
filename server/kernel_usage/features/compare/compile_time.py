"""What a change costs to compile, in paired trials against a git revision."""

from dataclasses import replace
from statistics import median
from typing import Annotated

from kernel_usage.answers.answer import Omittable, RunAnswer
from kernel_usage.answers.document import Document, Table
from kernel_usage.building.open_side import OpenSide, open_side
from kernel_usage.building.revisions import resolve_revision
from kernel_usage.building.setup import check_spec
from kernel_usage.features import arguments as arg
from kernel_usage.features.compare.significance import signed_rank_p_value
from kernel_usage.features.declaring import AtLeast, Group, Just, tool
from kernel_usage.features.run_answers import run_answer
from kernel_usage.machines.worker_client import Worker
from kernel_usage.model.errors import UsageError
from kernel_usage.model.protocol import (
    Activity,
    CompileVariants,
    Counted,
    CountFunctions,
    ListUnits,
    Note,
)
from kernel_usage.model.spec import PROJECT_FIELDS, BuildSpec
from kernel_usage.model.words import plural
from kernel_usage.runs.caller import Caller
from kernel_usage.runs.jobs import Job
from kernel_usage.runs.run import Run
from kernel_usage.runs.waiting import run_job

_TAKEN = (*PROJECT_FIELDS, "only", "extra_flags", "unit_timeout")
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

    def sections(self) -> Document:
        """Each trial, and the counts of functions."""
        times = zip(self.before_seconds or (), self.after_seconds or (), strict=True)
        rows = [[f"trial {number}, seconds", *pair] for number, pair in enumerate(times, 1)]
        rows += [[name.replace("_", " "), *pair] for name, pair in (self.functions or {}).items()]
        return [Table(["", "Before", "After"], rows)] if rows else []


@tool("Tell whether a change made compiles slower", Group.CHECKS)
def compare_compile_time(
    caller: Caller,
    target: arg.Target,
    spec: Annotated[BuildSpec, Just(_TAKEN)],
    against: Annotated[str, "Git revision"] = "HEAD",
    trials: Annotated[int, "Pairs of compiles", AtLeast(1)] = 7,
    wait_seconds: arg.WaitSeconds = arg.WAIT_SECONDS,
) -> CompileTimeAnswer:
    """Did a change make compiles slower? Slow, so give `only`."""
    setup = check_spec(spec, target, takes_gpus=True)
    revision = resolve_revision(setup.checkout.root, against)

    def work(job: Job) -> CompileTimeAnswer:
        # The working tree's lock comes first everywhere, so two such runs cannot block each other.
        with open_side(job, setup, setup.side) as after:
            units = after.worker.call(ListUnits(after.order)).chosen
            earlier = replace(after.order.side, revision=revision)
            with open_side(job, setup.to_match(job.run), earlier) as before:
                if before.worker.call(ListUnits(before.order)).chosen != units:
                    job.on_event(Note("The two revisions have different units."))
                return _measure(job, (before, after), trials)

    run = run_job(caller, Run(tool="compare_compile_time", target=target), work, wait_seconds)
    return run_answer(caller, run, CompileTimeAnswer)


def _measure(job: Job, sides: tuple[OpenSide, OpenSide], trials: int) -> CompileTimeAnswer:
    # This comes first so that it also warms the file cache.
    job.on_event(Activity("counting functions"))
    functions_before, functions_after = (
        one.worker.call(CountFunctions(one.order)) for one in sides
    )
    seconds: dict[Worker, list[float]] = {side.worker: [] for side in sides}
    job.on_event(Activity("timing"))
    for trial in range(trials):
        job.on_event(Counted(trial, trials))
        # The order alternates, so that a machine that warms up or slows down favours neither.
        for side in reversed(sides) if trial % 2 else sides:
            seconds[side.worker].append(_time_one_compile(side))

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


def _time_one_compile(side: OpenSide) -> float:
    (compiled,) = side.worker.call(CompileVariants(side.order, [side.order.side], is_timed=True))
    if compiled.failure:
        cause = compiled.failure.message
        raise UsageError(f"A unit does not compile, so nothing was timed: {cause}")
    return compiled.seconds

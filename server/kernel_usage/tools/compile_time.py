"""What a change costs to compile, in paired trials against a git revision."""

from functools import partial
from statistics import median
from typing import Annotated, cast

from kernel_usage.analysis.overview import plural
from kernel_usage.analysis.significance import signed_rank_p_value
from kernel_usage.building.revisions import baseline_checkout, resolve_revision
from kernel_usage.building.session import Session, check_setup
from kernel_usage.building.settings import check_target
from kernel_usage.model.errors import UsageError
from kernel_usage.runs.jobs import Job, run_answer, run_job
from kernel_usage.runs.store import Run
from kernel_usage.tools import arguments as arg
from kernel_usage.tools.answers import CompileTimeAnswer

_LEVEL = 0.05
_FEWEST_TRIALS = 6  # with fewer, no outcome reaches that level


def compare_compile_time(
    caller: arg.Caller,
    target: arg.Target,
    against: Annotated[str, "Git revision"] = "HEAD",
    trials: Annotated[int, "Pairs of compiles", arg.AtLeast(1)] = 7,
    repo: arg.Repo = None,
    container: arg.Container = None,
    local: arg.Local = False,
    compiler: arg.Compiler = None,
    arch: arg.Arch = None,
    any_project: arg.AnyProject = False,
    only: arg.Only = None,
    cmake_options: arg.CmakeOptions = None,
    wait_seconds: arg.WaitSeconds = arg.WAIT_SECONDS,
) -> CompileTimeAnswer:
    """Did a change make device compiles slower? Times the working tree and a revision in turn,
    uncached. Slow: pick few units with `only`."""
    check_target(target)
    setup = check_setup(repo, container, local, compiler, arch, cmake_options, any_project)
    root = setup.checkout.root
    find_root = partial(baseline_checkout, root=root, commit=resolve_revision(root, against))

    def work(job: Job) -> None:
        # The working tree's lock comes first everywhere, so two such runs cannot block each other.
        with job.session(setup) as after, job.session(setup, find_root) as before:
            if before.choose(target, only or []) != after.choose(target, only or []):
                job.hear({"note": "The two revisions have different units."})
            _measure(job, [before, after], trials)

    run = run_job(caller, Run("compare_compile_time", target), work, wait_seconds)
    return cast(CompileTimeAnswer, run_answer(caller, run))


def _measure(job: Job, sides: list[Session], trials: int) -> None:
    before: list[float] = []
    after: list[float] = []
    # This comes first so that it also warms the file cache.
    job.hear({"phase": "counting functions"})
    old, new = (session.worker.call("count_functions") for session in sides)
    for trial in range(trials):
        job.hear({"phase": "timing", "total": trials, "done": trial})
        turns = list(zip(sides, (before, after), strict=True))
        for session, seconds in turns[:: -1 if trial % 2 else 1]:
            seconds.append(_seconds(session))

    changes = [100 * (now / then - 1) for then, now in zip(before, after, strict=True)]
    change = median(changes)
    p_value = signed_rank_p_value(changes) if trials > 1 else None
    is_significant = p_value is not None and p_value < _LEVEL
    verdict = f"{'' if is_significant else 'not '}significant (p = {p_value or 1:.3f})"
    if trials < _FEWEST_TRIALS:
        verdict = f"it takes {_FEWEST_TRIALS} trials to be significant"
    job.run.result = {
        "summary": f"Median change {change:+.1f}% in {plural(trials, 'trial')}: {verdict}.",
        "before_seconds": [round(seconds, 3) for seconds in before],
        "after_seconds": [round(seconds, 3) for seconds in after],
        "median_change_percent": round(change, 2),
        "p_value": p_value,
        "significant": is_significant,
        "functions": {name: [old[name], new[name]] for name in old},
    }


def _seconds(session: Session) -> float:
    (compiled,) = session.compile_variants([[]], jobs=1)
    if compiled.error:
        raise UsageError(f"A unit does not compile, so nothing was timed: {compiled.error}")
    return compiled.seconds

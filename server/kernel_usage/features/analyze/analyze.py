"""The main tool, `analyze`, and `build`, which compiles in the same way but reports nothing."""

from dataclasses import asdict, dataclass, replace
from typing import Annotated

from kernel_usage.building.revisions import resolve_revision
from kernel_usage.building.setup import check_spec
from kernel_usage.features import arguments as arg
from kernel_usage.features.analyze.answer import (
    BuildAnswer,
    analysis_answer,
    build_answer,
    save_analysis,
)
from kernel_usage.features.analyze.by_name import Names, names_asked_for
from kernel_usage.features.analyze.outcome import Outcome
from kernel_usage.features.analyze.work import BuildWork
from kernel_usage.features.declaring import AtLeast, Group, tool
from kernel_usage.features.report.view import View
from kernel_usage.features.saving import checked_paths
from kernel_usage.model.errors import UsageError
from kernel_usage.model.gpus import archs_named_in, check_archs, chip
from kernel_usage.model.spec import BuildSpec, argument
from kernel_usage.runs.caller import Caller
from kernel_usage.runs.jobs import Job
from kernel_usage.runs.resume import keep_call
from kernel_usage.runs.waiting import run_job

_NO_TARGET = "Give a `target`, or set `changed` to compare all that your edits reach."
_Target = Annotated[str | None, arg.TARGET_HELP]
_Changed = Annotated[bool, "Compare all that the edits reach; needs no target"]
_DryRun = Annotated[bool, "Only list the units and the likely time"]
_Detach = Annotated[bool, "Answer at once, and run on"]


@dataclass(frozen=True, kw_only=True)
class _OtherSide:
    against: str | None = argument("Compare with this git revision")
    against_compiler: str | None = argument("Compare with this compiler")
    against_flags: list[str] | None = argument("Compare with these as `extra_flags`")
    find_commit: bool = argument("Bisect for the first bad commit", False)


@tool(
    "Compile a target, and report or compare its kernels",
    Group.USUAL,
    gives_verdict=True,
    takes_up_runs=True,
    answer_of_run=analysis_answer,
)
def analyze(
    caller: Caller,
    target: _Target = None,
    *,
    kernel: Annotated[str | None, "Find this one, as a profiler names it"] = None,
    hottest: Annotated[int | None, "Of a profile as target, so many", AtLeast(1)] = None,
    spec: BuildSpec,
    view: View,
    other: _OtherSide,
    changed: _Changed = False,
    dry_run: _DryRun = False,
    save: arg.Save = None,
    detach: _Detach = False,
    wait_seconds: arg.WaitSeconds = arg.WAIT_SECONDS,
) -> BuildAnswer:
    """Start here: compile a target, or a profile's hottest kernels, for registers, spills, LDS and
    occupancy. With `against`, says if any got worse."""
    spec = _for_the_gpus_of(view.request or "", spec)
    names = names_asked_for(caller, target, kernel, hottest)
    if names:
        spec = _for_names(names, spec, changed)
    target = None if names and names.profile else target
    if target is None and not changed and not names:
        raise UsageError(_NO_TARGET)
    work = _checked_work(target, spec, other, changed, dry_run)
    work = replace(work, match=view.match, names=names)
    paths = checked_paths(save)
    run = work.new_run("analyze")
    run.arguments.view = asdict(view)
    resolved: dict[str, object] = {
        "target": str(names.profile) if names and names.profile else work.setup.lasting_target,
        "against": work.earlier and work.earlier.revision,
    }
    resolved["against_compiler"] = other.against_compiler and work.earlier and work.earlier.compiler
    keep_call(run, caller.arguments, **resolved, save=list(map(str, paths)) or None)

    def perform(job: Job) -> Outcome | None:
        work.perform(job)
        return save_analysis(caller, job, paths) if paths else None

    return analysis_answer(caller, run_job(caller, run, perform, wait_seconds, detach))


@tool(
    "Compile a target, for a run to report on",
    Group.STEPS,
    takes_up_runs=True,
    answer_of_run=build_answer,
)
def build(
    caller: Caller,
    target: _Target = None,
    *,
    spec: BuildSpec,
    changed: _Changed = False,
    dry_run: _DryRun = False,
    detach: _Detach = False,
    wait_seconds: arg.WaitSeconds = arg.WAIT_SECONDS,
) -> BuildAnswer:
    """Step by step: compile a target. Needs no inject_flag."""
    if target is None and not changed:
        raise UsageError(_NO_TARGET)
    work = replace(
        _checked_work(target, spec, _OtherSide(), changed, dry_run), writes_reports=changed
    )
    run = work.new_run("build")
    keep_call(run, caller.arguments, target=work.setup.lasting_target)
    return build_answer(caller, run_job(caller, run, work.perform, wait_seconds, detach))


def _for_the_gpus_of(request: str, spec: BuildSpec) -> BuildSpec:
    """A request "on MI250" means that GPU."""
    named = archs_named_in(request)
    if spec.arch is None:
        return replace(spec, arch=",".join(named) or None)
    if others := set(named) - set(map(chip, check_archs(spec.arch))):
        raise UsageError(
            f"`request` is about {', '.join(sorted(others))}, but `arch` is {spec.arch}. Make "
            "them agree, or leave `arch` out."
        )
    return spec


def _for_names(names: Names, spec: BuildSpec, changed: bool) -> BuildSpec:
    """A profile's kernels are compiled for the GPU that it names."""
    if changed or spec.sample or spec.shard or spec.mode == "full":
        raise UsageError(
            "`kernel` and a profile choose the units. Leave `changed`, `sample`, `shard` and "
            "`mode` out."
        )
    return replace(spec, arch=spec.arch or names.arch)


def _checked_work(
    target: str | None, spec: BuildSpec, other: _OtherSide, changed: bool, dry_run: bool
) -> BuildWork:
    """Refuses bad arguments before a run is made for them."""
    if spec.mode == "full" and (changed or dry_run or other.against_flags):
        raise UsageError(
            "`changed`, `dry_run` and `against_flags` need `mode` device. Leave `mode` out."
        )
    has_other_tools = other.against_compiler is not None or other.against_flags is not None
    if has_other_tools and (changed or other.find_commit):
        raise UsageError(
            "`changed` and `find_commit` compare sources. Leave `against_compiler` and "
            "`against_flags` out."
        )
    if other.find_commit and other.against is None:
        raise UsageError("`find_commit` needs `against`, a revision without the regression.")
    setup = check_spec(spec, target, takes_gpus=True)
    earlier, against = setup.side, "HEAD" if changed and other.against is None else other.against
    if against is not None:
        earlier = replace(earlier, revision=resolve_revision(setup.checkout.root, against))
    if other.against_compiler is not None:
        earlier = replace(earlier, compiler=setup.checked_compiler(other.against_compiler))
    if other.against_flags is not None:
        earlier = replace(earlier, flags=setup.checked_flags([*filter(None, other.against_flags)]))
    return BuildWork(
        setup=setup,
        earlier=earlier if against is not None or has_other_tools else None,
        is_of_change=changed,
        is_dry=dry_run,
        finds_commit=other.find_commit,
    )

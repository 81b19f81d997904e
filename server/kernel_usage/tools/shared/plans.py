"""The work and the answer of `dry_run`."""

import math
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, NamedTuple

from kernel_usage.building.remote_project import RemoteProject
from kernel_usage.model.protocol import Note, PlannedUnit, PlanUnits, UnitPlan
from kernel_usage.model.words import plural
from kernel_usage.runs.caller import Caller
from kernel_usage.runs.jobs import Job
from kernel_usage.tools.shared.answers import Model, Omittable
from kernel_usage.tools.shared.builds import BuildRequest, choose_units
from kernel_usage.tools.shared.changes import Changed, both_sides, narrow_to_change
from kernel_usage.tools.shared.paging import page
from kernel_usage.tools.shared.several_gpus import ask_each_gpu

_NOTHING = UnitPlan([], 0, 1)


class TargetRow(Model):
    """A target's own units in a plan."""

    name: str
    units: int
    cached: int


class UnitRow(Model):
    """`seconds` is what its compile took last time, or is likely to take."""

    unit: str
    target: str
    cached: bool
    seconds: float


class Plan(Model):
    """What a run would do. The counts cover all, though the lists may be cut."""

    target_count: int
    unit_count: int
    cached: int
    to_compile: int
    baseline_to_compile: Omittable[int] = None
    jobs: int
    estimated_seconds: int
    guessed_units: int  # those of whose target nothing has been timed here
    targets: list[TargetRow]
    units: list[UnitRow]


class _Planned(NamedTuple):
    """For one GPU."""

    now: UnitPlan
    then: UnitPlan | None
    changed: Changed | None


def plan_build(
    job: Job, request: BuildRequest, commit: str | None, changed: bool
) -> dict[str, Any]:
    """Returns the fields that it adds to the run's answer, with the whole plan."""
    parts = ask_each_gpu(job, request, lambda one: _plan_for_gpu(job, one, commit, changed))
    now = _joined({arch: part.now for arch, part in parts.items()})
    then = (
        _joined({arch: part.then or _NOTHING for arch, part in parts.items()}) if commit else None
    )
    result: dict[str, Any] = {"plan": _plan_of(now, then).as_data()}
    if found := [part.changed for part in parts.values() if part.changed]:
        result["changed"] = Changed.total(found).as_data()
    if len(now.units) < now.available:
        job.on_event(
            Note(f"This is a sample or selection: {len(now.units):,} of {now.available:,} units.")
        )
    return result


def describe_plan(plan: Plan) -> str:
    """For a summary."""
    text = f"Dry run: {plural(plan.unit_count, 'unit')} of {plural(plan.target_count, 'target')}"
    text += f", {plan.cached:,} cached and {plan.to_compile:,} to compile"
    if plan.baseline_to_compile is not None:
        text += f", and {plan.baseline_to_compile:,} for the baseline"
    if not plan.to_compile and not plan.baseline_to_compile:
        return f"{text}."
    text += (
        f". That takes about {_duration(plan.estimated_seconds)} with {plural(plan.jobs, 'job')}"
    )
    if plan.guessed_units:
        text += f", by a guess for {plan.guessed_units:,} whose target has not been timed here"
    return f"{text}."


def paged_plan(caller: Caller, plan: Plan, limit: int | None, offset: int) -> dict[str, Any]:
    """The fields of an answer that show the plan. `limit` and `offset` apply to both lists."""
    units = page(caller, plan.units, lambda row: row, limit, offset)
    targets = page(caller, plan.targets, lambda row: row, limit, offset)
    shown = plan.model_copy(update={"units": units.rows, "targets": targets.rows})
    return {"plan": shown, "left_out": units.left_out or None, "more": units.more(caller)}


def _plan_for_gpu(job: Job, request: BuildRequest, commit: str | None, changed: bool) -> _Planned:
    if commit is None:
        with job.project(request.setup) as project:
            return _Planned(_plan_side(project, request), None, None)
    with ThreadPoolExecutor(1) as pool, both_sides(job, request, commit) as sides:
        found = None
        if changed:
            units, found = narrow_to_change(job, sides, request, commit)
            request = replace(request, units=units)
        planning = pool.submit(_plan_side, sides.then, request)
        return _Planned(_plan_side(sides.now, request), planning.result(), found)


def _joined(plans: dict[str | None, UnitPlan]) -> UnitPlan:
    """With several GPUs, each name gets that of its GPU."""
    units = [
        replace(unit, name=f"{unit.name} [{arch}]", target=f"{unit.target} [{arch}]")
        if arch
        else unit
        for arch, plan in plans.items()
        for unit in plan.units
    ]
    available = sum(plan.available for plan in plans.values())
    return UnitPlan(units, available, max(plan.jobs for plan in plans.values()))


def _plan_side(project: RemoteProject, request: BuildRequest) -> UnitPlan:
    if request.units.reach and not request.units.reach.chosen:
        return _NOTHING
    choose_units(project.worker, request.units, request.shard)
    return project.worker.call(PlanUnits(request.settings))


def _plan_of(now: UnitPlan, then: UnitPlan | None) -> Plan:
    pending = [unit for unit in now.units if not unit.is_cached]
    of_baseline = [unit for unit in then.units if not unit.is_cached] if then else []
    sizes = Counter(unit.target for unit in now.units)
    cached = Counter(unit.target for unit in now.units if unit.is_cached)
    return Plan(
        target_count=len(sizes),
        unit_count=len(now.units),
        cached=cached.total(),
        to_compile=len(pending),
        baseline_to_compile=len(of_baseline) if then else None,
        jobs=now.jobs,
        estimated_seconds=math.ceil(_seconds(pending, now.jobs) + _seconds(of_baseline, now.jobs)),
        guessed_units=sum(unit.is_guess for unit in (*pending, *of_baseline)),
        targets=[
            TargetRow(name=name, units=n, cached=cached[name]) for name, n in sizes.most_common()
        ],
        units=[
            UnitRow(unit=u.name, target=u.target, cached=u.is_cached, seconds=round(u.seconds, 1))
            for u in now.units
        ],
    )


def _seconds(units: list[PlannedUnit], jobs: int) -> float:
    """No number of jobs makes a run shorter than its slowest unit."""
    times = [unit.seconds for unit in units]
    return max([sum(times) / jobs, *times])


def _duration(seconds: int) -> str:
    if seconds < 120:
        return f"{seconds} s"
    return f"{round(seconds / 60)} min" if seconds < 7200 else f"{round(seconds / 3600):,} h"

"""The work and the answer of `dry_run`."""

import math
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

from kernel_usage.answers.answer import Model, Omittable, tables_of
from kernel_usage.answers.document import Document, Paragraph, Table
from kernel_usage.answers.paging import Page, page
from kernel_usage.building.open_side import OpenSide, open_side
from kernel_usage.building.setup import Setup
from kernel_usage.building.several_gpus import ask_each_gpu
from kernel_usage.features.analyze.changed import Changed, both_sides, find_reach
from kernel_usage.model.protocol import Note, PlannedUnit, PlanUnits, Reach, UnitPlan
from kernel_usage.model.spec import Side
from kernel_usage.model.words import plural
from kernel_usage.runs.caller import Caller
from kernel_usage.runs.jobs import Job

PLAN_COLUMNS = ("unit", "target", "cached", "seconds")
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

    def sections(self) -> Document:
        """A table of its targets, and one of its units."""
        document = tables_of(self.targets)
        if self.targets and (hidden := self.target_count - len(self.targets)):
            document.append(Paragraph(f"And {hidden:,} more."))
        units = [[row.unit, row.cached, row.seconds] for row in self.units]
        return [*document, Table(["Unit", "Cached", "Seconds"], units)] if units else document


class _ForOneGpu(NamedTuple):
    now: UnitPlan
    then: UnitPlan | None
    changed: Changed | None


def plan_build(
    job: Job, setup: Setup, earlier: Side | None, changed: bool
) -> tuple[Plan, Changed | None]:
    """Plans the build in full. An answer may show only a part of that."""
    parts = ask_each_gpu(job, setup, lambda side: _plan_for_gpu(job, setup, side, earlier, changed))
    now = _joined({arch: part.now for arch, part in parts.items()})
    then = _joined({arch: part.then or _NOTHING for arch, part in parts.items()})
    if len(now.units) < now.available:
        job.on_event(
            Note(f"This is a sample or selection: {len(now.units):,} of {now.available:,} units.")
        )
    found = [part.changed for part in parts.values() if part.changed]
    plan = _plan_of(now, then if earlier else None)
    return plan, Changed.total(found) if found else None


def describe_plan(plan: Plan) -> str:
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


def paged_plan(
    caller: Caller, plan: Plan, limit: int | None, offset: int
) -> tuple[Plan, Page[UnitRow]]:
    """`limit` and `offset` apply to both of its lists."""
    units = page(caller, plan.units, lambda row: row, limit, offset)
    targets = page(caller, plan.targets, lambda row: row, limit, offset)
    return plan.model_copy(update={"units": units.rows, "targets": targets.rows}), units


def _plan_for_gpu(
    job: Job, setup: Setup, side: Side, earlier: Side | None, changed: bool
) -> _ForOneGpu:
    if earlier is None:
        with open_side(job, setup, side) as opened:
            return _ForOneGpu(_plan_side(opened, None), None, None)
    with ThreadPoolExecutor(1) as pool, both_sides(job, setup, side, earlier) as (now, then):
        reach, found = find_reach(job, now, then) if changed else (None, None)
        planning = pool.submit(_plan_side, then, reach)
        return _ForOneGpu(_plan_side(now, reach), planning.result(), found)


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


def _plan_side(opened: OpenSide, reach: Reach | None) -> UnitPlan:
    if reach and not reach.chosen:
        return _NOTHING
    return opened.worker.call(PlanUnits(replace(opened.order, reach=reach)))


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

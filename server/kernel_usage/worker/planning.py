"""What a build of the chosen units would do, found out without compiling any."""

from __future__ import annotations

from collections import defaultdict
from statistics import median

from kernel_usage.model.compiling import CompileResult
from kernel_usage.model.protocol import Activity, Note, PlannedUnit, UnitPlan
from kernel_usage.worker.capacity import default_jobs
from kernel_usage.worker.workspace import Workspace


def plan_units(workspace: Workspace) -> UnitPlan:
    """It runs the generators, because the cache goes by the content of a source."""
    units, jobs = workspace.units, workspace.order.spec.jobs or default_jobs()
    if not units:
        return UnitPlan([], len(workspace.all_units), jobs)
    workspace.generate_sources(units)
    workspace.emit(Activity("looking in the cache"))
    cache, cached = workspace.cache(), set()
    earlier: dict[str, CompileResult] = {}
    times: dict[str, list[float]] = defaultdict(list)
    for unit in units:
        task = workspace.task(unit)
        found = cache.find(task)
        if found.current and workspace.settings.use_cache:
            cached.add(unit.key)
        elif task.hang_advice:
            workspace.emit(Note(task.hang_advice))
        if found.latest:
            earlier[unit.key] = found.latest
            times[unit.target].append(found.latest.seconds)
    typical = {target: median(seconds) for target, seconds in times.items()}
    planned = []
    for unit in units:
        seconds = earlier[unit.key].seconds if unit.key in earlier else typical.get(unit.target)
        is_guess = seconds is None
        seconds = workspace.project.rules.guess_seconds(unit) if seconds is None else seconds
        is_cached = unit.key in cached
        planned.append(PlannedUnit(unit.name, unit.target, is_cached, seconds, is_guess, unit.key))
    return UnitPlan(planned, len(workspace.all_units), jobs)

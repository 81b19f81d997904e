"""Lets `match` with a pattern of parameters compile just the rows of an instance list that fit."""

from dataclasses import replace

from kernel_usage.building.open_side import open_side
from kernel_usage.building.setup import Setup
from kernel_usage.features.parameters.cutting import cut, lists_in, rows_with_settings, shares_state
from kernel_usage.features.parameters.unit_sources import UnitSources
from kernel_usage.features.report.selection import settings_in
from kernel_usage.model.protocol import Activity, CompileVariants, PlanUnits, ReadSources
from kernel_usage.model.spec import Edits, Side
from kernel_usage.runs.jobs import Job

_MOST_UNITS = 16  # each is preprocessed to find its lists


def cuts_for_match(job: Job, setup: Setup, side: Side, match: str) -> Edits:
    """Empty unless a compile has shown that the kernels of those rows need no others."""
    settings, spec = settings_in(match), setup.spec
    if not settings or spec.mode == "full" or spec.no_batches or spec.no_cache or spec.sample:
        return {}
    with open_side(job, setup, side) as opened:
        worker, order = opened.worker, opened.order
        units = worker.call(PlanUnits(order)).units
        if len(units) > _MOST_UNITS or all(unit.is_cached for unit in units):
            return {}
        cuts: Edits = {}
        for sources in map(UnitSources, worker.call(ReadSources(order)).values()):
            files = [name for name in sources.files_with("tuple") if _has_instances(sources, name)]
            files = files or [name for name in sources.texts if _has_instances(sources, name)]
            if not shares_state(sources):
                cuts |= cut(sources, files, rows_with_settings(sources, files, settings))
        if not cuts:
            return {}
        job.on_event(Activity("compiling the rows that match"))
        (variant,) = worker.call(CompileVariants(order, [replace(order.side, cuts=cuts)], True))
    return cuts if variant.independence == "shown" and not variant.failure else {}


def _has_instances(sources: UnitSources, file: str) -> bool:
    """Lists of plain sequences are none, and neither are those inside a class or a function."""
    return any(
        sources.parsed(file).is_outside_bodies(rows[0].whole.start) and rows[1:]
        for rows in lists_in(sources, file)
        if not any(one.is_pack for one in sources.parameters_of(rows[0].template))
    )

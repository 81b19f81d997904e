"""Lets `match` with a pattern of parameters compile just the rows of an instance list that fit."""

from dataclasses import replace

from kernel_usage.building.open_side import open_side
from kernel_usage.building.setup import Setup
from kernel_usage.features.parameters.cutting import (
    RowKey,
    cut,
    lists_in,
    rows_with_settings,
    shares_state,
)
from kernel_usage.features.parameters.unit_sources import UnitSources
from kernel_usage.features.report.selection import settings_in
from kernel_usage.model.kernel import kernel_digest
from kernel_usage.model.protocol import Activity, CompileVariants, PlanUnits, ReadSources
from kernel_usage.model.spec import Edits, Side
from kernel_usage.runs.jobs import Job

_MOST_UNITS = 16  # each is preprocessed to find its lists


def cuts_for_match(job: Job, setup: Setup, side: Side, match: str) -> Edits:
    """Empty unless the kernels of those rows come out the same beside a row that does not match."""
    settings, spec = settings_in(match), setup.spec
    if not settings or spec.mode == "full" or spec.no_batches or spec.no_cache or spec.sample:
        return {}
    with open_side(job, setup, side) as opened:
        worker, order = opened.worker, opened.order
        units = worker.call(PlanUnits(order)).units
        if len(units) > _MOST_UNITS or all(unit.is_cached for unit in units):
            return {}
        cuts: Edits = {}
        wider: Edits = {}
        for sources in map(UnitSources, worker.call(ReadSources(order)).values()):
            files = [name for name in sources.files_with("tuple") if _has_instances(sources, name)]
            files = files or [name for name in sources.texts if _has_instances(sources, name)]
            kept = rows_with_settings(sources, files, settings)
            with_others = cut(sources, files, kept, _neighbours(sources, files, kept))
            if with_others and not shares_state(sources):
                cuts, wider = cuts | cut(sources, files, kept), wider | with_others
        if not cuts:
            return {}
        job.on_event(Activity("compiling the rows that match"))
        sides = [replace(order.side, cuts=one) for one in (cuts, wider)]
        alone, control = worker.call(CompileVariants(order, sides, True))
    found = [{(k.kernel, kernel_digest(k)) for k in one.kernels} for one in (alone, control)]
    is_sound = alone.independence == "shown" and not alone.failure and found[0] <= found[1]
    return cuts if is_sound else {}


def _has_instances(sources: UnitSources, file: str) -> bool:
    """Lists of plain sequences are none, and neither are those inside a class or a function."""
    return any(
        sources.parsed(file).is_outside_bodies(rows[0].whole.start) and rows[1:]
        for rows in lists_in(sources, file)
        if not any(one.is_pack for one in sources.parameters_of(rows[0].template))
    )


def _neighbours(sources: UnitSources, files: list[str], kept: set[RowKey]) -> set[RowKey]:
    """The first other row of each list that has a kept one."""
    lists = ([*map(sources.key_of, rows)] for file in files for rows in lists_in(sources, file))
    others = ([key for key in keys if key not in kept] for keys in lists if kept.intersection(keys))
    return {keys[0] for keys in others if keys}

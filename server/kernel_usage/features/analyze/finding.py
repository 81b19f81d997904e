"""Finds the kernels of some names in a checkout, with no earlier run.

The text of the project only suggests units (`parameters/finding`). The compiler then lists their
kernels, which takes seconds since their bodies are left out, and only that list decides.
"""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from kernel_usage.building.engine import declarations_of_build
from kernel_usage.building.kernel_compiler import KernelCompiler
from kernel_usage.building.open_side import OpenSide
from kernel_usage.features.analyze.found import FoundRow, Status
from kernel_usage.kernels.printed_names import PrintedName
from kernel_usage.model.kernel import Kernel
from kernel_usage.model.patterns import split_unit_name
from kernel_usage.model.protocol import Activity, ListKernels, ListUnits, ReadProject
from kernel_usage.parameters.cutting import cut, rows_at
from kernel_usage.parameters.finding.aligning import Differences, differences
from kernel_usage.parameters.finding.definitions import Project
from kernel_usage.parameters.finding.expanding import Expander
from kernel_usage.parameters.finding.ranking import Likely, Search
from kernel_usage.parameters.instance_rows import instance_rows
from kernel_usage.parameters.names import against_settings
from kernel_usage.parameters.unit_sources import UnitSources
from kernel_usage.runs.jobs import Job

log = logging.getLogger(__name__)

OWN_KERNELS_TAKEN = 5  # of a profile, without `hottest`
_OTHERS_LISTED = 10
_UNITS_ASKED_IN_TURN, _UNITS_ASKED_IF_CLOSE = (1, 2, 4), (2, 2, 4)
_CLEAR_LEAD, _FAR_BEHIND = 2, 8  # in score
_MOST_CANDIDATES_COMPILED = 4
_ROWS_SHOWN = 8
_LONGEST_NAME = 60


@dataclass
class Finding:
    """`kernels` have their symbols and units, but no figures yet."""

    row: FoundRow
    kernels: list[Kernel] = field(default_factory=list)
    target: str | None = None


def find_kernels(
    job: Job, opened: OpenSide, named: Sequence[Kernel], hottest: int | None
) -> list[Finding]:
    """`named` come the hottest first. Without `hottest`, it goes on to the checkout's own."""
    names = [PrintedName(kernel.kernel) for kernel in named]
    finder, found = _Finder(job, opened, names[:hottest]), list[Finding]()
    for name, kernel in zip(names[:hottest], named, strict=False):
        one = finder.find(name)
        one.row.time_us, one.row.calls = kernel.time_us, kernel.calls
        one.row.time_share = kernel.time_share
        if hottest or one.row.status != "not_in_checkout" or len(found) < _OTHERS_LISTED:
            found.append(one)
        own = sum(one.row.status != "not_in_checkout" for one in found)
        if not hottest and own == OWN_KERNELS_TAKEN:
            break
    return found


class _Finder:
    def __init__(self, job: Job, opened: OpenSide, names: Sequence[PrintedName]) -> None:
        self._job, self._opened = job, opened
        units = opened.worker.call(ListUnits(opened.order)).chosen
        order = opened.with_units(_worth_generating(units, names)).order
        self._project = Project(opened.worker.call(ReadProject(order)))
        self._expander = Expander(self._project)

    def find(self, name: PrintedName) -> Finding:
        self._job.stop_if_cancelled()
        search = Search(name, self._project, self._expander)
        if not search.is_of_the_project:
            return Finding(_row(name, "not_in_checkout"))
        self._job.on_event(Activity("finding kernels", name.title))
        ranked = search.likeliest_first()
        log.debug("%s is likeliest in %s", name.title, ranked[:4])
        equals = [one for one in ranked if one.score == ranked[0].score]
        if ranked and (name.is_cut_short or name.is_type_string):
            return self._among_equals(name, equals, search.settings)
        if ranked and name.is_bare:
            return self._without_arguments(name, ranked)
        nearest: list[tuple[Differences, Kernel, Likely]] = []
        for asked in _in_turn(
            [one for one in ranked if one.score >= ranked[0].score - _FAR_BEHIND]
        ):
            listed = self._list(asked)
            for kernel, likely in listed:
                if name.fits(kernel.kernel):
                    return self._finding(name, "same", [kernel], likely)
            self._give_names([kernel for kernel, _ in listed])
            nearest += [
                (differences(name.tree, kernel), kernel, likely) for kernel, likely in listed
            ]
            nearest.sort(key=lambda one: ("function" in one[0], len(one[0])))
            if nearest and search.is_of_another_version:
                break
        if not nearest or ("function" in nearest[0][0] and not name.namespace):
            return Finding(_row(name, "not_found"))
        differing, kernel, likely = nearest[0]
        return self._finding(name, "nearest", [kernel], likely, differing)

    def _without_arguments(self, name: PrintedName, ranked: Sequence[Likely]) -> Finding:
        """A plain kernel has no others. Of a template, any instance may be meant."""
        for asked in _in_turn(ranked):
            fitting = [pair for pair in self._list(asked) if name.fits(pair[0].kernel)]
            if any(PrintedName(kernel.kernel).tree.arguments for kernel, _ in fitting):
                return self._among_equals(name, ranked, {})
            if len({kernel.kernel for kernel, _ in fitting}) > 1:  # overloads
                homes = {likely.unit.name: likely for _, likely in fitting}
                return self._among_equals(name, [*homes.values()], {})
            if fitting:
                return self._finding(name, "same", [fitting[0][0]], fitting[0][1])
        return Finding(_row(name, "not_found"))

    def _among_equals(
        self, name: PrintedName, equals: Sequence[Likely], settings: dict[str, str]
    ) -> Finding:
        """Finds a name that leaves something out, and so may fit several units."""
        row = _row(name, "candidates")
        row.candidates = [one.unit.name for one in equals[:_ROWS_SHOWN]]
        row.more_candidates = len(equals[_ROWS_SHOWN:]) or None
        if equals[1:]:
            return Finding(row)
        kernels = [kernel for kernel, _ in self._list(equals)]
        self._give_names(kernels)
        if name.is_type_string and kernels:
            against = [against_settings(kernel, settings) for kernel in kernels]
            least = min(against, key=len)
            kernels = [kernel for kernel, own in zip(kernels, against, strict=True) if own == least]
            return self._finding(name, "nearest" if least else "same", kernels, equals[0], least)
        fitting = [kernel for kernel in kernels if name.fits(kernel.kernel)]
        if not fitting or fitting[_MOST_CANDIDATES_COMPILED:]:
            return Finding(row if fitting else _row(name, "not_found"))
        return Finding(row, fitting, equals[0].unit.target)

    def _finding(
        self,
        name: PrintedName,
        status: Status,
        kernels: list[Kernel],
        likely: Likely,
        differing: Differences | None = None,
    ) -> Finding:
        self._give_names(kernels)
        row, pairs = _row(name, status), [*(differing or {}).items()]
        row.unit = likely.unit.name
        row.made_at = [*(instance_rows(kernels[0]) or likely.places)][:_ROWS_SHOWN] or None
        row.differences = {key: [*values] for key, values in pairs[:_ROWS_SHOWN]} or None
        row.more_differences = len(pairs[_ROWS_SHOWN:]) or None
        return Finding(row, kernels, likely.unit.target)

    def _list(self, asked: Sequence[Likely]) -> list[tuple[Kernel, Likely]]:
        """The kernels of the likely rows. A cut cannot give a name that the whole unit lacks."""
        by_unit = {one.unit.name: one for one in asked}
        places = [place for one in asked for place in one.places]
        files = {place.rpartition(":")[0] for place in places}
        sources = UnitSources({name: self._project.files[name].text for name in files})
        opened = self._opened.with_units(by_unit)
        side = opened.order.side
        cuts = cut(sources, files, rows_at(places, sources))
        kernels = opened.worker.call(ListKernels(opened.with_side(replace(side, cuts=cuts)).order))
        if kernels is None:  # such as with a compiler that cannot be run in stages
            kernels = KernelCompiler(self._job, opened, side).variants([side])[0].kernels
        return [(kernel, by_unit[kernel.unit or ""]) for kernel in kernels]

    def _give_names(self, kernels: Sequence[Kernel]) -> None:
        if unnamed := [kernel for kernel in kernels if kernel.declarations is None]:
            declarations = declarations_of_build(self._opened, unnamed)
            for kernel in unnamed:
                kernel.declarations = declarations


def _row(name: PrintedName, status: Status) -> FoundRow:
    return FoundRow(name=name.title[:_LONGEST_NAME], status=status)


def _in_turn(ranked: Sequence[Likely]) -> Iterator[Sequence[Likely]]:
    """A clear first is mostly right. The others are asked side by side."""
    is_close = len(ranked) > 1 and ranked[0].score - ranked[1].score < _CLEAR_LEAD
    for count in _UNITS_ASKED_IF_CLOSE if is_close else _UNITS_ASKED_IN_TURN:
        asked, ranked = ranked[:count], ranked[count:]
        yield from [asked] if asked else []


def _worth_generating(units: Sequence[str], names: Sequence[PrintedName]) -> Sequence[str]:
    """tile_engine runs a generator for each of its thousands of units, and names them by tiles."""
    if len({split_unit_name(unit)[0] for unit in units}) > 1:
        return units
    shapes = [set(re.findall(r"\d+(?:x\d+)+", str(name.tree))) for name in names]
    own = {unit: set(os.path.basename(unit).split("_")) for unit in units}
    most = [max(len(words & some) for words in own.values()) for some in shapes]
    pairs = [(some, count) for some, count in zip(shapes, most, strict=True) if count]
    return [u for u in units if any(len(own[u] & some) == n for some, n in pairs)] or units

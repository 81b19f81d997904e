"""What a target's generators make of their units, as they are or with an edit."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Protocol

from kernel_usage.building.kernel_compiler import Compiled, KernelCompiler
from kernel_usage.building.open_side import OpenSide
from kernel_usage.files import digest_of
from kernel_usage.model.errors import MissingTarget
from kernel_usage.model.protocol import GenerateModule, ListUnits, ProjectText, ReadProject
from kernel_usage.model.spec import GENERATED, Side
from kernel_usage.parse.logs.build_output import SOURCE_SUFFIXES
from kernel_usage.runs.jobs import Job

_MOST_GENERATOR_CALLS = 100  # tile_engine has one for each of its thousands of targets
_INCLUDE = re.compile(r'#include "([^"]+)"')

# A digest of each unit's generated text, by its name. None if that would take too long.
Units = dict[str, str | None]


class Generated(Protocol):
    """The units that the generators write, with one side's edits applied to the generators."""

    units: Units
    target: str

    def compile(self, units: Mapping[str, str]) -> list[Compiled]:
        """One for each value. Its key is that unit's counterpart in the checkout."""


@dataclass
class CMakeGenerated:
    """An edited generator is run in a copy of the checkout."""

    job: Job
    opened: OpenSide
    side: Side
    target: str

    def __post_init__(self) -> None:
        self.units: Units = {}
        opened = self._open()
        try:
            listed = opened.worker.call(ListUnits(opened.order))
        except MissingTarget:
            return
        self.units = dict.fromkeys(listed.chosen)
        if len({key.partition("\t")[0] for key in listed.keys}) <= _MOST_GENERATOR_CALLS:
            self.units |= _digests(opened.worker.call(ReadProject(opened.order)))

    def compile(self, units: Mapping[str, str]) -> list[Compiled]:
        """Side by side. The first has the assembly of all."""
        opened = self.opened.of_target(self.target).with_units(units.values())
        (whole,) = KernelCompiler(self.job, opened, self.side).compile_whole([self.side])
        return [_part_of(whole, unit, is_first=not n) for n, unit in enumerate(units.values())]

    def _open(self) -> OpenSide:
        every = self.opened.of_target(self.target)
        return every.in_a_copy(self.side) if self.side.edits else every


@dataclass
class AiterGenerated:
    """Its build.ninja knows only the old units, so a new one is compiled in the place of one."""

    job: Job
    opened: OpenSide
    side: Side
    target: str

    def __post_init__(self) -> None:
        opened = self.opened.in_a_copy(self.side) if self.side.edits else self.opened
        order = replace(opened.order, units=self.opened.order.units)
        self._files = opened.worker.call(GenerateModule(order))
        sources = (name for name in self._files if name.endswith(SOURCE_SUFFIXES))
        self.units: Units = {name: digest_of([*self._read_by(name).values()]) for name in sources}

    def compile(self, units: Mapping[str, str]) -> list[Compiled]:
        return [self._compile(new, in_place_of=old) for old, new in units.items()]

    def _compile(self, unit: str, in_place_of: str) -> Compiled:
        files = self._read_by(unit)
        files[in_place_of] = files.pop(unit)
        side = replace(self.side, edits=self.side.edits | files)
        opened = self.opened.with_units([in_place_of])
        return KernelCompiler(self.job, opened, side).compile_whole([side])[0]

    def _read_by(self, unit: str) -> dict[str, str]:
        names, blob = [unit], unit.partition("/blob/")[0] + "/blob/"
        for name in names:
            included = (blob + one for one in _INCLUDE.findall(self._files[name]))
            names += [one for one in included if one in self._files and one not in names]
        return {name: self._files[name] for name in names}


def _part_of(whole: Compiled, unit: str, is_first: bool) -> Compiled:
    variant = whole.variant
    failure = variant.failed_units.get(unit) if variant.failed_units else variant.failure
    part = replace(
        variant,
        kernels=[kernel for kernel in variant.kernels if kernel.unit == unit],
        failure=failure,
        failed_units={unit: failure} if failure else {},
        assembly=variant.assembly if is_first else "",
    )
    return replace(whole, variant=part)


def _digests(project: ProjectText) -> Units:
    """Of the generated files alone: the edit changes no others that a compiler reads."""
    digests: Units = {}
    for unit in project.units:
        names = [*unit.files]
        for name in names:
            names += [
                n for n in project.includes[name] if n.startswith(GENERATED) and n not in names
            ]
        digests[unit.name] = digest_of([project.texts[n] for n in names if n.startswith(GENERATED)])
    return digests

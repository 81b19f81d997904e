"""Our own list of a configuration's targets, in two files however many targets there are.

`targets` has a short row for each, and is read whole. `details` has each target's units and
generators, and is read only where a row points.
"""

from __future__ import annotations

import json
import os
import shlex
from collections import Counter
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Iterable, NamedTuple

from kernel_usage.files import digest_of, read_checked, write_checked
from kernel_usage.model.compiling import Roots, Unit
from kernel_usage.worker.projects.cmake.build_graph import Compile, Generator, Link


class DamagedIndex(Exception):
    """The configuration has to be made again."""


class Target(NamedTuple):
    """One row of the index."""

    name: str
    kind: str
    folder: str  # whose CMakeLists.txt creates it
    dependencies: list[str]
    unit_count: int
    flagged_by: str | None  # who put the remark flag on all its units: "user" or "edit"
    missing_folders: list[str]  # left-out folders that may add to it, or make what it links


class Details(NamedTuple):
    """What it takes to build one target."""

    compiles: list[Compile]
    generators: list[Generator]
    link: Link | None
    host_compiles: list[Compile]  # of sources without GPU code


class _Place(NamedTuple):
    offset: int
    size: int
    digest: str


class TargetIndex:
    """Raises DamagedIndex where its files are not as they were written."""

    def __init__(self, folder: Path, roots: Roots) -> None:
        self._details_path, self._roots = folder / "details", roots
        data = read_checked(folder / "targets")
        if data is None:
            raise DamagedIndex
        rows = json.loads(data)
        self.targets = {row[0]: Target(*row) for row, _ in rows}
        self._places = {row[0]: _Place(*place) for row, place in rows}
        self._words = lru_cache(maxsize=None)(self._portable_words)

    def built_with(self, name: str) -> list[Target]:
        """The target, and the libraries that it links. A custom target brings all it depends on."""
        top = self.targets[name]
        reached, found = {name}, [top]
        for target in found:
            gathers = target.kind == top.kind == "UTILITY"
            for dependency in map(self.targets.__getitem__, target.dependencies):
                is_wanted = gathers or dependency.kind.endswith("LIBRARY")
                if is_wanted and dependency.name not in reached:
                    reached.add(dependency.name)
                    found.append(dependency)
        return found

    def unit_count(self, name: str) -> int:
        """How many units the target compiles, with its libraries."""
        return sum(target.unit_count for target in self.built_with(name))

    def missing_folders(self, names: Iterable[str]) -> set[str]:
        """The left-out folders without which these targets may not be what they really are."""
        built = (target for name in names for target in self.built_with(name))
        return {folder for target in built for folder in target.missing_folders}

    def details(self, names: Iterable[str]) -> dict[str, Details]:
        found = {}
        try:
            with self._details_path.open("rb") as file:
                for name in names:
                    place = self._places[name]
                    file.seek(place.offset)
                    data = file.read(place.size)
                    if digest_of(data) != place.digest:
                        raise DamagedIndex
                    found[name] = _decode(json.loads(data))
        except FileNotFoundError:
            raise DamagedIndex from None
        return found

    def units(self, details: dict[str, Details]) -> list[Unit]:
        """Their units, sorted by name."""
        units = [
            self._unit(target, compile)
            for target, own in details.items()
            for compile in own.compiles
        ]
        uses = Counter(unit.name for unit in units)
        named = (
            replace(unit, name=f"{unit.name}@{unit.target}")
            if uses[unit.name] > 1 or _is_made_by_a_forced_header(unit)
            else unit
            for unit in units
        )
        return sorted(named, key=lambda unit: unit.name)

    def host_units(self, details: dict[str, Details]) -> list[Unit]:
        """The units that make no GPU code, which only a program that is run needs."""
        return [self._unit(name, one) for name, own in details.items() for one in own.host_compiles]

    def _unit(self, target: str, compile: Compile) -> Unit:
        source = self._roots.portable(os.path.join(self._roots.build, compile.source))
        name = source.partition(">/")[2] if source.startswith("<") else source
        return Unit(name, target, source, "<build>", compile.object, self._words(compile.command))

    def _portable_words(self, command: str) -> tuple[str, ...]:
        return tuple(map(self._roots.portable, split_command(command)))


def write_index(folder: Path, entries: Iterable[tuple[Target, Details]]) -> None:
    """Writes what `TargetIndex` reads."""
    rows = []
    with (folder / "details").open("wb") as file:
        for target, details in entries:
            data = json.dumps(_encode(details)).encode()
            rows.append([target, _Place(file.tell(), len(data), digest_of(data))])
            file.write(data)
    write_checked(folder / "targets", json.dumps(rows).encode())


def split_command(command: str) -> list[str]:
    """As a shell would. shlex is slow, so it gets only the stretch that has quotes or escapes."""
    marks = [position for mark in "\"'\\" for position in (command.find(mark), command.rfind(mark))]
    if max(marks) < 0:
        return command.split()
    start = command.rfind(" ", 0, min(mark for mark in marks if mark >= 0)) + 1
    end = command.find(" ", max(marks) + 1 + (command[max(marks)] == "\\"))
    end = len(command) if end < 0 else end
    return [*command[:start].split(), *shlex.split(command[start:end]), *command[end:].split()]


def _is_made_by_a_forced_header(unit: Unit) -> bool:
    """Then the source's name says nothing of the kernel, as in CK's tile_engine."""
    if "-include" not in unit.command:
        return False
    return unit.command[unit.command.index("-include") + 1].startswith("<build>")


def _encode(details: Details) -> dict[str, Any]:
    """The thousands of units of a target mostly share one command, which is stored once."""
    numbers: dict[str, int] = {}
    compiles = [
        (one.source, one.object, numbers.setdefault(one.command, len(numbers)))
        for one in details.compiles
    ]
    return {**details._asdict(), "compiles": compiles, "commands": list(numbers)}


def _decode(saved: dict[str, Any]) -> Details:
    commands = saved["commands"]
    return Details(
        [Compile(source, output, commands[number]) for source, output, number in saved["compiles"]],
        [Generator(*generator) for generator in saved["generators"]],
        Link(*saved["link"]) if saved["link"] else None,
        [Compile(*one) for one in saved["host_compiles"]],
    )

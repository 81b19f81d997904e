"""Reads the rows of instance lists, in which classic CK spells out each kernel's parameters.

A row is a template with several numbers among its arguments, such as
`DeviceGemmXdl<F16, ..., 256, 128, S<4, 64, 1>, ...>`. A list is a `using` that holds rows.
"""

from __future__ import annotations

import re
from typing import Mapping, NamedTuple, Sequence

from kernel_usage.model.declarations import InstanceRow, Template
from kernel_usage.parse.cpp.source import SourceText

_FEWEST_NUMBERS = 2
_DEEPEST_ALIAS = 8
_USE = re.compile(r"\b(\w+)\s*<")
_ALIAS = re.compile(r"(?:using|constexpr\s+[\w:]+)\s+(\w+)\s*=([^;]*);")
_NUMBER = re.compile(r"(-?\d+)[uUlL]*")
_SHAPE = re.compile(r"[\w:]+ ?< ?(-?\d+(?: ?, ?-?\d+)*) ?>")
_QUALIFIED_NAME = re.compile(r"(?:\w*::)*(\w+)")
_BARE_ARGUMENT = re.compile(r"(?:,|<(?<!<<))[\s\\]*(\w+)[\s\\]*(?=[,>]|$)", re.MULTILINE)
_WORD = re.compile(r"\w+")


class WrittenRow(NamedTuple):
    """A row as its file has it."""

    template: str
    arguments: Sequence[str]
    line: int


class InstanceFile:
    """The aliases, the constants and the rows of one file."""

    def __init__(self, source: SourceText) -> None:
        self._source = source
        found = _ALIAS.finditer(source.code)
        self._aliases = {one[1]: one for one in found if source.is_outside_bodies(one.start())}
        self._rows: dict[str | None, list[WrittenRow]] = {}

    def meanings(self) -> dict[str, str]:
        """What each alias and constant outside classes and functions stands for."""
        return {name: alias[2].strip() for name, alias in self._aliases.items()}

    def words(self) -> set[str]:
        """Every word of the code."""
        return set(_WORD.findall(self._source.code))

    def rows(self, alias: str | None) -> list[WrittenRow]:
        """The rows of one list, or with None those of the whole file."""
        if alias not in self._rows:
            span = self._aliases[alias].span(2) if alias else (0, len(self._source.code))
            self._rows[alias] = self._rows_between(*span)
        return self._rows[alias]

    def _rows_between(self, position: int, end: int) -> list[WrittenRow]:
        rows = []
        while use := _USE.search(self._source.code, position, end):
            position = use.end()
            arguments, after = self._source.list_at(position - 1) or ([], position)
            if sum(map(bool, map(_NUMBER.fullmatch, arguments))) >= _FEWEST_NUMBERS:
                rows.append(WrittenRow(use[1], arguments, self._source.line_at(position)))
                position = after
        return rows


def lists_in_use(words: set[str], meanings: Mapping[str, str]) -> set[str]:
    """The aliases that these words name, directly or through other aliases."""
    used: set[str] = set()
    while fresh := (words & meanings.keys()) - used:
        used |= fresh
        words = {word for alias in fresh for word in _WORD.findall(meanings[alias])}
    return used


def passed_on(source: SourceText) -> set[str]:
    """The names that a file gives to some template as they are, with no arithmetic on them."""
    return set(_BARE_ARGUMENT.findall(source.without_comments))


def named_row(
    row: WrittenRow, path: str, template: Template, meanings: Mapping[str, str]
) -> InstanceRow | None:
    """The row's values by parameter, with the defaults. None if it does not fit the template."""
    parameters = template.parameters
    defaults = [parameter.default for parameter in parameters[len(row.arguments) :]]
    has_pack = any(parameter.is_pack for parameter in parameters)
    if has_pack or len(row.arguments) > len(parameters) or None in defaults:
        return None
    values, types = {}, {}
    for parameter, written in zip(parameters, [*row.arguments, *filter(None, defaults)]):
        meaning = _followed(written, meanings)
        number, shape = _NUMBER.fullmatch(meaning), _SHAPE.fullmatch(meaning)
        name = _QUALIFIED_NAME.fullmatch(meaning)
        if parameter.name is None:
            continue
        if number or meaning in ("true", "false"):
            values[parameter.name] = number[1] if number else meaning
        elif shape:
            values[parameter.name] = shape[1].replace(" ", "").replace(",", "x")
        elif name and parameter.kind == "any" and "::" in meaning:
            values[parameter.name] = name[1]
        elif name and parameter.kind == "type":
            types[parameter.name] = name[1]
    return InstanceRow(f"{path}:{row.line}", values, types)


def _followed(written: str, meanings: Mapping[str, str]) -> str:
    """`GemmSpecialization::Default` for `GemmDefault`."""
    for _ in range(_DEEPEST_ALIAS):
        written = meanings.get(written, written)
    return written

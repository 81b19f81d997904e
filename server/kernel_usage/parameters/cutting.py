"""Cuts the other rows out of a unit's instance lists, so that one kernel costs one kernel."""

import os
import re
from collections.abc import Collection, Iterable
from collections.abc import Set as AbstractSet
from itertools import pairwise

from kernel_usage.model.declarations import Declarations
from kernel_usage.model.kernel import Kernel
from kernel_usage.model.spec import Edits
from kernel_usage.parameters.instance_rows import instance_rows
from kernel_usage.parameters.unit_sources import Span, UnitSources, Use

RowKey = tuple[str, ...]

_BETWEEN_ROWS = re.compile(r"[\s,#]*")
# A friend that a template defines can be tested for by any later one: a compile-time counter.
_DEFINED_FRIEND = re.compile(
    r"\bfriend\s+(?:const\w+\s+[\w: ]+|auto)\s+(?!operator)\w+\s*\([^;]*\{"
)
_ALIAS_HEAD = re.compile(r"\busing\s+(\w+)\s*=")
_NOT_FOR_THE_HOST_ALONE = re.compile(
    r"\b(?:__\w+__|\w*DEVICE\w*|const(?:expr|eval)|auto|decltype|operator|struct|class)\b"
)
_FEWEST_ROWS = 3  # with fewer, the check would cost what the cut saves


def lists_in(sources: UnitSources, file: str) -> list[list[Use]]:
    """The lists that hold nothing but rows, of which an #if may hide some."""
    code, lists = sources.parsed(file).code, list[list[Use]]()
    for row in sources.rows_in(file):
        follows = lists and _BETWEEN_ROWS.fullmatch(code, lists[-1][-1].whole.end, row.whole.start)
        lists += [] if follows else [[]]
        lists[-1].append(row)
    return [
        rows
        for rows in lists
        if code[: rows[0].whole.start].rstrip(" \t\r\n#").endswith("<")
        and code[rows[-1].whole.end :].lstrip(" \t\r\n#").startswith(">")
        and (rows[1:] or len(sources.rows_in(file)) >= _FEWEST_ROWS)
    ]


def cut(sources: UnitSources, files: Iterable[str], kept: AbstractSet[RowKey]) -> Edits:
    """The files without the other rows. Empty if `kept` is none, or most."""
    rows = {file: lists_in(sources, file) for file in files if file in sources.texts}
    keys = [sources.key_of(row) for lists in rows.values() for some in lists for row in some]
    if len(keys) < _FEWEST_ROWS or not 0 < sum(key in kept for key in keys) <= len(keys) // 2:
        return {}
    return {
        file: _without_others(sources, file, lists, kept) for file, lists in rows.items() if lists
    }


def tie_between_rows(sources: UnitSources, files: Iterable[str]) -> str | None:
    """How the front end could make one row's code depend on the others, to follow "because".

    A row's instantiations depend on its own arguments and on the templates. The other rows can get
    into those only through a counter, or through code that looks at the list as a whole.
    """
    for file in sources.files_with("friend"):
        if _DEFINED_FRIEND.search(sources.parsed(file).without_comments):
            return f"{os.path.basename(file)} has a compile-time counter or its like"
    for file in files:
        if "__COUNTER__" in sources.texts[file]:
            return f"{os.path.basename(file)} counts with __COUNTER__"
        for rows in lists_in(sources, file):
            if place := _use_beyond_the_host(sources, rows[0].whole, set()):
                return f"its list is used outside a function for the host, at {place}"
    return None


def _use_beyond_the_host(sources: UnitSources, span: Span, followed: set[str]) -> str | None:
    """Where the text at `span`, or an alias of it, is used by other than a plain host function."""
    head = sources.parsed(span.file).declaration_around(span.start)
    alias = _ALIAS_HEAD.search(head)
    if alias is None:
        signature = re.sub(r"\btemplate\s*<[^(]*>", "", head.partition("(")[0])
        is_for_the_host = "(" in head and not _NOT_FOR_THE_HOST_ALONE.search(signature)
        return None if is_for_the_host else sources.location_of(span)
    if alias[1] in followed:
        return None
    followed.add(alias[1])
    uses = (
        Span(file, *use.span())
        for file in sources.files_with(alias[1])
        for use in re.finditer(rf"\b{alias[1]}\b(?!\s*=)", sources.parsed(file).without_comments)
    )
    return next(filter(None, (_use_beyond_the_host(sources, use, followed) for use in uses)), None)


def rows_of_kernel(kernel: Kernel, sources: UnitSources) -> set[RowKey]:
    """The rows that may make it, going by its declarations, which must be of these sources."""
    return rows_at(instance_rows(kernel), sources)


def rows_at(locations: Collection[str], sources: UnitSources) -> set[RowKey]:
    """The rows that start at these lines."""
    files = {location.rpartition(":")[0] for location in locations} & sources.texts.keys()
    rows = (row for file in files for row in sources.rows_in(file))
    return {sources.key_of(row) for row in rows if sources.location_of(row.whole) in locations}


def files_with_rows(declarations: Declarations | None, unit: str) -> set[str]:
    """The files of the unit's instance lists."""
    if declarations is None:
        return set()
    numbers = declarations.rows_of_unit.get(unit, ())
    return {declarations.rows[number].location.rpartition(":")[0] for number in numbers}


def _without_others(
    sources: UnitSources, file: str, lists: list[list[Use]], kept: Collection[RowKey]
) -> str:
    """Every line keeps its number. A comma goes before its row, so that both are in one #if."""
    text, code = list(sources.texts[file]), sources.parsed(file).code
    for rows in lists:
        for before, row in pairwise(rows):
            for comma in re.compile(",").finditer(code, before.whole.end, row.whole.start):
                text[comma.start()] = " "
        staying = [row for row in rows if sources.key_of(row) in kept]
        for _, start, end in (row.whole for row in rows if row not in staying):
            text[start:end] = re.sub(r"[^\r\n]", " ", sources.texts[file][start:end])
        for row in staying[1:]:
            text[row.whole.start] = f",{text[row.whole.start]}"
    return "".join(text)

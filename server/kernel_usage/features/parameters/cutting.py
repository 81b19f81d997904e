"""Cuts the other rows out of a unit's instance lists, so that one kernel costs one kernel."""

import re
from collections.abc import Collection, Iterable, Sequence
from collections.abc import Set as AbstractSet
from fnmatch import fnmatchcase
from functools import cache
from itertools import pairwise

from kernel_usage.features.parameters.instance_rows import instance_rows
from kernel_usage.features.parameters.locating import is_same_value, plain_value
from kernel_usage.features.parameters.unit_sources import UnitSources, Use
from kernel_usage.model.declarations import Declarations
from kernel_usage.model.kernel import Kernel
from kernel_usage.model.patterns import is_glob
from kernel_usage.model.spec import Edits
from kernel_usage.parse.cpp.instance_lists import passed_on

RowKey = tuple[str, ...]

_BETWEEN_ROWS = re.compile(r"[\s,#]*")
# A compile-time counter, or a variable that another kernel or the host may write.
_SHARED_STATE = re.compile(
    r"\bfriend\s+(?:const\w+\s+)*auto\s+(?!operator)[^;]*\{"
    r"|(?<!constexpr )(?<!const )\b__(?:constant|device|managed)__\s+(?!const)"
    r"[\w:<>* \t]+(?:\[[^;]*\])?\s*[;=]"
)
_FEWEST_ROWS = 3  # with fewer, the check would cost what the cut saves


def lists_in(sources: UnitSources, file: str) -> list[list[Use]]:
    """Those that hold nothing but rows, of which an #if may hide some."""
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


def cut(
    sources: UnitSources,
    files: Iterable[str],
    kept: AbstractSet[RowKey],
    company: AbstractSet[RowKey] = frozenset(),
) -> Edits:
    """The files without the other rows, but for `company`. Empty if `kept` is none, or most."""
    rows = {file: lists_in(sources, file) for file in files if file in sources.texts}
    keys = [sources.key_of(row) for lists in rows.values() for some in lists for row in some]
    if len(keys) < _FEWEST_ROWS or not 0 < sum(key in kept for key in keys) <= len(keys) // 2:
        return {}
    return {
        file: _without_others(sources, file, lists, kept | company)
        for file, lists in rows.items()
        if lists
    }


def shares_state(sources: UnitSources) -> bool:
    """Whether one row could change the code of another, other than by how calls are inlined."""
    suspects = {
        file
        for word in ("friend", "__constant__", "__device__", "__managed__")
        for file in sources.files_with(word)
    }
    texts = (file for file in suspects if _SHARED_STATE.search(sources.texts[file]))
    return any(_SHARED_STATE.search(sources.parsed(file).without_comments) for file in texts)


def rows_of_kernel(kernel: Kernel, sources: UnitSources) -> set[RowKey]:
    """By its declarations, which must be those of these very sources."""
    return rows_at(instance_rows(kernel), sources)


def rows_at(locations: Collection[str], sources: UnitSources) -> set[RowKey]:
    """Those that start at these lines."""
    files = {location.rpartition(":")[0] for location in locations} & sources.texts.keys()
    rows = (row for file in files for row in sources.rows_in(file))
    return {sources.key_of(row) for row in rows if sources.location_of(row.whole) in locations}


def files_with_rows(declarations: Declarations | None, unit: str) -> set[str]:
    """Those of the unit's instance lists."""
    if declarations is None:
        return set()
    numbers = declarations.rows_of_unit.get(unit, ())
    return {declarations.rows[number].location.rpartition(":")[0] for number in numbers}


def rows_with_settings(
    sources: UnitSources, files: Iterable[str], settings: Sequence[tuple[str, str]]
) -> set[RowKey]:
    """The rows whose text does not rule out that a kernel has these values."""
    kept, parameters_of = set(), cache(sources.parameters_of)
    for row in (row for file in files for rows in lists_in(sources, file) for row in rows):
        names = [one.name for one in parameters_of(row.template)]
        written = dict(
            zip(names, map(plain_value, map(sources.text_of, row.arguments)), strict=False)
        )
        values = [(name, written.get(name), wanted) for name, wanted in settings]
        differing = (n for n, own, wanted in values if own and not _may_be(own, wanted))
        if not any(_arrives_unchanged(sources, row.template, name) for name in differing):
            kept.add(sources.key_of(row))
    return kept


def _may_be(written: str, pattern: str) -> bool:
    return (
        is_same_value(written, pattern)
        or fnmatchcase(written, pattern)
        or (written in "01" and is_glob(pattern))
    )


def _arrives_unchanged(sources: UnitSources, template: str, name: str) -> bool:
    """The kernel is another template, which could get a value of that name after arithmetic."""
    homes = [
        f
        for f in sources.files_with(template)
        if any(n == template for n, _ in sources.templates_with(name, [f]))
    ]
    return any({name, f"{name}_"} & passed_on(sources.parsed(file)) for file in homes)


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

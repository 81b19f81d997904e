"""What tells kernels apart by their named parameters, such as `BlockSize=128 MPerBlock=64`."""

from collections import defaultdict
from typing import NamedTuple

from kernel_usage.kernels.cpp_names import is_entry, split_instance, title
from kernel_usage.kernels.name_labels import NameLabel, label_names
from kernel_usage.model.declarations import Declarations
from kernel_usage.parameters.names import SHAPE, Parameters, parameters_in, path_ends

# Classic kernels begin with their block size and their tile, by which people know them.
_LEADING_NUMBERS = 3


class _Column(NamedTuple):
    """A parameter in which some kernels differ, and each kernel's value."""

    path: str
    values: tuple[str | None, ...]


def label_by_parameters(names: list[str], declarations: Declarations) -> dict[str, NameLabel]:
    """As `label_names`, which still serves for the kernels whose parameters have no names."""
    by_title: dict[str, list[str]] = defaultdict(list)
    for name in dict.fromkeys(names):
        by_title[title(name)].append(name)
    labels: dict[str, NameLabel] = {}
    for shared_title, namesakes in by_title.items():
        function = split_instance(namesakes[0]) if len(namesakes) > 1 else None
        if function is None or function.template not in declarations.templates:
            labels.update(label_names(namesakes))
            continue
        tables = [parameters_in(name, declarations) for name in namesakes]
        alike: dict[str, list[str]] = defaultdict(list)
        for name, words in zip(namesakes, _words(tables, is_entry(namesakes[0])), strict=True):
            alike[words].append(name)
        for words, same in alike.items():
            # These may differ only deep inside a long pack, where there are no names.
            rest = label_names(same) if len(same) > 1 else {same[0]: NameLabel("", "")}
            for name in same:
                labels[name] = NameLabel(shared_title, words + rest[name].arguments, is_named=True)
    return labels


def _words(tables: list[Parameters], are_entries: bool) -> list[str]:
    """For each kernel, `name=value` for the parameters that it takes to single it out."""
    columns = _differing_columns(tables)
    leading: list[int] = []
    if are_entries:
        # The entry's own arguments are launch bounds and tags, which say little about a kernel.
        columns.sort(key=lambda column: column.path.count(".") == 1)
    else:
        numeric = [number for number, column in enumerate(columns) if _holds_numbers(column)]
        leading = numeric[:_LEADING_NUMBERS]
    forks = _forks(columns, len(tables))
    names = _column_names(columns, set(leading).union(*forks))
    return [
        "".join(
            f" {names[number]}={value}"
            for number in sorted({*leading, *own_forks})
            if (value := columns[number].values[kernel]) is not None
        )
        for kernel, own_forks in enumerate(forks)
    ]


def _differing_columns(tables: list[Parameters]) -> list[_Column]:
    """A type that is passed to two templates gives each of its parameters once."""
    paths: Parameters = {}
    for table in tables:
        paths.update(table)
    columns: dict[object, _Column] = {}
    for path in paths:
        outer, _, name = path.rpartition(".")
        values = tuple([table.get(path) for table in tables])
        if len(set(values)) > 1 and not SHAPE.fullmatch(paths.get(outer, "")):
            columns.setdefault((name, values), _Column(path, values))
    return list(columns.values())


def _holds_numbers(column: _Column) -> bool:
    return all(value and value.isdecimal() for value in set(column.values))


def _forks(columns: list[_Column], count: int) -> list[list[int]]:
    """For each kernel, the columns in which it parts from others that were like it so far."""
    forks: list[list[int]] = [[] for _ in range(count)]
    groups = [list(range(count))]
    for number, column in enumerate(columns):
        still_alike = []
        for group in groups:
            branches = defaultdict(list)
            for kernel in group:
                branches[column.values[kernel]].append(kernel)
            for kernel in group if len(branches) > 1 else ():
                forks[kernel].append(number)
            still_alike += [branch for branch in branches.values() if len(branch) > 1]
        groups = still_alike
    return forks


def _column_names(columns: list[_Column], shown: set[int]) -> dict[int, str]:
    """The shortest end of each path that no other column of the same kernels has."""
    names = {}
    for number in shown:
        column = columns[number]
        rivals = [other for other in columns if other is not column and _overlap(column, other)]
        taken = {end for rival in rivals for end in path_ends(rival.path)}
        names[number] = next((e for e in path_ends(column.path) if e not in taken), column.path)
    return names


def _overlap(one: _Column, other: _Column) -> bool:
    if path_ends(one.path)[0] != path_ends(other.path)[0]:
        return False
    return any(a and b and a != b for a, b in zip(one.values, other.values, strict=True))

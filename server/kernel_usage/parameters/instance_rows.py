"""Which row of an instance list a classic kernel comes from.

The row's template is not in the kernel's symbol: it passes its arguments on to another one, under
the same names for the most part. So a row is known by its values.
"""

from collections import defaultdict

from kernel_usage.model.declarations import InstanceRow
from kernel_usage.model.kernel import Kernel
from kernel_usage.parameters.names import parameters_of, path_ends

_FEWEST_AGREEING = 2
_MOST_ROWS = 3
_LONG_ROW = 12
_TRUTH_AS_NUMBER = {"true": "1", "false": "0"}  # the lists write either for both kinds


def instance_rows(kernel: Kernel) -> list[str]:
    """`file:line` of its row. There are several if rows repeat, or differ in nothing that shows."""
    return [row.location for _, row in _rows_of(kernel)]


def row_numbers(kernel: Kernel) -> set[tuple[int, int]]:
    """Its rows as (place, count) among its unit's rows, which an edit of a row leaves alone."""
    rows = _rows_of(kernel)
    count = (
        len(kernel.declarations.rows_of_unit[kernel.unit or ""])
        if rows and kernel.declarations
        else 0
    )
    return {(place, count) for place, _ in rows}


def _rows_of(kernel: Kernel) -> list[tuple[int, InstanceRow]]:
    declarations = kernel.declarations
    numbers = declarations.rows_of_unit.get(kernel.unit or "") if declarations else None
    if not declarations or not numbers:
        return []
    values: dict[str, set[str]] = defaultdict(set)
    for path, value in parameters_of(kernel).items():
        values[path_ends(path)[0].lower()].add(_TRUTH_AS_NUMBER.get(value, value))
    rows = [declarations.rows[number] for number in numbers]
    scores = [_agreement(row, values) for row in rows]
    best = max(scores)
    found = [(place, rows[place]) for place, score in enumerate(scores) if score == best]
    return found if best and len(found) <= _MOST_ROWS else []


def _agreement(row: InstanceRow, values: dict[str, set[str]]) -> int:
    """How much of the row the kernel bears out; 0 if it contradicts it, or shows too little."""
    agreeing = differing = 0
    for name, value in row.values.items():
        own = values.get(name.lower(), set())
        value = _TRUTH_AS_NUMBER.get(value, value)
        if value in own:
            agreeing += 1
        elif any(one.isidentifier() == value.isidentifier() for one in own):
            differing += 1  # a word and a number may be an enumerator and its value
    # CK works out NXdlPerWave by itself, so one value of a long row may well be ignored.
    if differing > (agreeing >= _LONG_ROW):
        return 0
    if agreeing < max(_FEWEST_AGREEING, len(row.values) / 2):
        return 0
    return agreeing + sum(one in values.get(name.lower(), ()) for name, one in row.types.items())

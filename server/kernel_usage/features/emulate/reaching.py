"""Finds the arguments with which a program launches one kernel, by asking the program.

It is run with launches that do nothing. One argument at a time takes each of its values, and keeps
the one for which the launched kernel is most like the wanted one.
"""

import re
from functools import cache
from itertools import pairwise

from kernel_usage.features.emulate.known_programs import Recipe, Values
from kernel_usage.features.emulate.running import Program
from kernel_usage.kernels.demangler import demangle
from kernel_usage.model.symbols import stable_symbol

_ROUNDS = 2
_SAME = 1.0


def arguments_reaching(program: Program, recipe: Recipe, symbol: str) -> list[str] | None:
    """None if no values of the recipe do."""

    @cache
    def likeness_with(line: str) -> float:
        return max((_likeness(one, symbol) for one in program.launched(line.split())), default=0)

    def likeness(values: Values) -> float:
        return likeness_with(recipe.line.format(**values, verify=0))

    values = {name: some[0] for name, some in recipe.choices.items()}
    for name, some in [*recipe.choices.items()] * _ROUNDS:
        for value in some:
            if likeness(values) < _SAME and likeness(values | {name: value}) > likeness(values):
                values[name] = value
    if likeness(values) < _SAME:
        return None
    for change in recipe.harder:
        if likeness({**values, **change}) == _SAME:
            values.update(change)
    return recipe.line.format(**values, verify=1).split()


def _likeness(one: str, other: str) -> float:
    if stable_symbol(one) == stable_symbol(other):
        return _SAME
    first, second = _pairs_of_words(one), _pairs_of_words(other)
    return len(first & second) / (len(first | second) + 1)


def _pairs_of_words(symbol: str) -> set[tuple[str, str, int]]:
    """Each is numbered among its like, so that it counts as often as it occurs."""
    found: dict[tuple[str, str], int] = {}
    for pair in pairwise(re.findall(r"\w+", demangle(symbol))):
        found[pair] = found.get(pair, 0) + 1
    return {(*pair, number) for pair, count in found.items() for number in range(count)}

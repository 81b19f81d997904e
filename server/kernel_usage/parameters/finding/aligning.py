"""Holds a kernel's name against one of another version, which may have other parameters."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from kernel_usage.kernels.cpp_names import Term
from kernel_usage.kernels.printed_names import PrintedName
from kernel_usage.model.declarations import Declarations
from kernel_usage.model.kernel import Kernel
from kernel_usage.parameters.names import parameters_of, path_ends

First = TypeVar("First")
Second = TypeVar("Second")
Differences = dict[str, tuple[str | None, str | None]]  # None: that one has no such parameter

_NUMBER = re.compile(r"(\(\w+\))?(-?\d+)[ul]*")
_TRUTH = {"true": "1", "false": "0"}
_LONGEST_VALUE = 40


def plain(term: Term) -> str:
    """`2` for `2u` and for `(Padding)2`, 1 for `true`, and a template without its arguments."""
    number = _NUMBER.fullmatch(term.text)
    return number[2] if number else _TRUTH.get(term.text, term.text)


def kind_of(term: Term) -> str:
    """An argument's kind, as in `TemplateParameter`. That of an enumerator is `any`."""
    if number := _NUMBER.fullmatch(term.text):
        return "any" if number[1] else "number"
    return "bool" if term.text in _TRUTH else "type"


def aligned(
    firsts: Sequence[First], seconds: Sequence[Second], likeness: Callable[[First, Second], int]
) -> list[tuple[int | None, int | None]]:
    """The indices that belong together, by Needleman and Wunsch. Gaps come as late as they can."""
    best = [[0] * (len(seconds) + 1) for _ in range(len(firsts) + 1)]
    for i in reversed(range(len(firsts))):
        for j in reversed(range(len(seconds))):
            together = best[i + 1][j + 1] + likeness(firsts[i], seconds[j])
            best[i][j] = max(together, best[i + 1][j], best[i][j + 1])
    pairs: list[tuple[int | None, int | None]] = []
    i = j = 0
    while i < len(firsts) or j < len(seconds):
        has_both = i < len(firsts) and j < len(seconds)
        gain = likeness(firsts[i], seconds[j]) if has_both else 0
        if gain and best[i][j] == best[i + 1][j + 1] + gain:
            pairs.append((i, j))
        else:
            skips_first = j == len(seconds) or (has_both and best[i][j] == best[i + 1][j])
            pairs.append((i, None) if skips_first else (None, j))
        i, j = i + (pairs[-1][0] is not None), j + (pairs[-1][1] is not None)
    return pairs


def differences(theirs: Term, kernel: Kernel) -> Differences:
    """By the names of the kernel's parameters, or by position where there is none."""
    ours, found = PrintedName(kernel.kernel).tree, Differences()
    if theirs.text != ours.text:
        found["function"] = theirs.text, ours.text
    known = {path_ends(path)[0] for path in parameters_of(kernel)}
    for name, values in _differing(theirs, ours, kernel.declarations or Declarations(), known):
        found.setdefault(name, values)
    return found


def _differing(
    theirs: Term, ours: Term, declarations: Declarations, known: set[str]
) -> Iterator[tuple[str, tuple[str | None, str | None]]]:
    count = len(ours.arguments)
    namesakes = (
        [p.name for p in one.parameters] for one in declarations.templates.get(ours.text, ())
    )
    fitting = [names for names in namesakes if len(names) == count]
    names = max(fitting, key=lambda names: len(known.intersection(names)), default=[None] * count)
    if len(theirs.arguments) == count and all(map(_likeness, theirs.arguments, ours.arguments)):
        pairs: Sequence[tuple[int | None, int | None]] = [(n, n) for n in range(count)]
    else:
        pairs = aligned(theirs.arguments, ours.arguments, _likeness)
    for i, j in pairs:
        one, other = (None if n is None else t.arguments[n] for t, n in ((theirs, i), (ours, j)))
        name = (j is not None and names[j]) or f"{ours.text}[{i if j is None else j}]"
        if one is None or other is None or plain(one) != plain(other):
            yield name, (_in_words(one, declarations), _in_words(other, declarations))
        if one and other and one.arguments and other.arguments and str(one) != str(other):
            yield from _differing(one, other, declarations, known)


def _likeness(one: Term, other: Term) -> int:
    if one.text == other.text:
        return 3
    if kind_of(one) != kind_of(other):
        return 0
    is_alike = one.text[:1].isdigit() == other.text[:1].isdigit()
    return 1 + (is_alike and one.text.partition(")")[0] == other.text.partition(")")[0])


def _in_words(term: Term | None, declarations: Declarations) -> str | None:
    if term is None:
        return None
    number = _NUMBER.fullmatch(term.text)
    if number and number[1]:
        enumerations = declarations.enumerations.get(number[1][1:-1], ())
        return next(filter(None, (one.names.get(number[2]) for one in enumerations)), term.text)
    return term.text[:_LONGEST_VALUE]

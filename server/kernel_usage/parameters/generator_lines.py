"""Guesses which number in a generator becomes a number of a file that it has generated.

    generated:  sequence<128, [128], 32>, sequence<4, 1, 1>
    generator:  TileSize(128,  64, 32, 4, 1, 1)
                TileSize(128, [128], 32, 4, 1, 1)

A generator keeps its choices in records, and writes each record's numbers in a few runs. So the
likeliest record is the one whose numbers the file has in the fewest runs, and the likeliest number
in it is the one with the same neighbours. Only generating again can confirm the guess.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from operator import eq
from typing import NamedTuple

from kernel_usage.parameters.locating import Rewrite
from kernel_usage.parameters.unit_sources import Span

_VALUE = re.compile(r"(?<![\w.])(?:-?\d+(?:x\d+)*|[Tt]rue|[Ff]alse)(?![\w.])")
_PART = re.compile(r"-?\d+|[TtFf]\w+")
_CPP_COMMENT = re.compile(r"//[^\n]*")
_SCRIPT_COMMENT = re.compile(r"(?<!\S)#(?: [^\n]*|$)", re.MULTILINE)
_SHAPE_IN_A_NAME = re.compile(r"\d+(?:x\d+)+")
_NAME_BEFORE = re.compile(r"([A-Za-z]\w*)\W*(?:values\W*)?[-\d,\s]*$")
_COST_OF_A_RUN, _COST_OF_A_STRANGER, _WORTH_OF_A_NAME = 1, 6, 6


class _Value(NamedTuple):
    text: str  # in lower case
    start: int


class Edited:
    """A generated file before and after an edit."""

    def __init__(self, before: str, after: str) -> None:
        self._before, self._values = before, _values_in(before, _CPP_COMMENT)
        self._old = [one.text for one in self._values]
        self._new = [one.text for one in _values_in(after, _CPP_COMMENT)]
        has_just_other_values = _VALUE.sub("", before) == _VALUE.sub("", after)
        pairs = enumerate(zip(self._old, self._new, strict=False))
        self.changed = [at for at, (old, new) in pairs if old != new and has_just_other_values]
        self._all = f" {' '.join(self._old)} "

    def places_in(self, generators: Mapping[str, str], at: int) -> list[Rewrite]:
        """For one of the changed values, the likeliest first. Equals keep the files' order."""
        scored = []
        for file, text in generators.items():
            for record in _records_in(text):
                texts = [one.text for one in record]
                for index in (n for n, one in enumerate(texts) if one == self._old[at]):
                    start, new = record[index].start, self._new[at]
                    score = self._fit(texts) + 2 * self._shared_neighbours(texts, index, at)
                    score += self._shared_strings(text[record[0].start : record[-1].start])
                    is_namesake = _name_at(text, start) == _name_at(
                        self._before, self._values[at].start
                    )
                    new = new.capitalize() if text[start].isupper() else new
                    rewrite = Rewrite(Span(file, start, start + len(texts[index])), new)
                    scored.append((score + _WORTH_OF_A_NAME * is_namesake, rewrite))
        return [rewrite for _, rewrite in sorted(scored, key=lambda one: -one[0])]

    def renamed(self, name: str) -> str:
        """What a unit or a target would be called afterwards, if its name spells out its tile."""

        def with_new_sizes(shape: re.Match[str]) -> str:
            sizes = shape[0].split("x")
            starts = (n for at in self.changed for n in range(max(at - len(sizes) + 1, 0), at + 1))
            start = next((n for n in starts if self._old[n : n + len(sizes)] == sizes), None)
            return shape[0] if start is None else "x".join(self._new[start : start + len(sizes)])

        return _SHAPE_IN_A_NAME.sub(with_new_sizes, name)

    def _fit(self, record: Sequence[str]) -> int:
        score, start = len(record), 0
        while start < len(record):
            end = start
            while end < len(record) and f" {' '.join(record[start : end + 1])} " in self._all:
                end += 1
            score -= _COST_OF_A_RUN if end > start else _COST_OF_A_STRANGER
            start = max(end, start + 1)
        return score

    def _shared_strings(self, record: str) -> int:
        """Counts strings such as "Intrawave", which tell apart records with the same numbers."""
        return sum(word in self._before for word in re.findall(r'"(\w+)"', record))

    def _shared_neighbours(self, record: Sequence[str], index: int, at: int) -> int:
        after = zip(record[index + 1 :], self._old[at + 1 :], strict=False)
        before = zip(record[:index][::-1], self._old[:at][::-1], strict=False)
        return sum(len([*takewhile(lambda pair: eq(*pair), side)]) for side in (after, before))


def _values_in(text: str, comment: re.Pattern[str]) -> list[_Value]:
    code = comment.sub(lambda found: " " * len(found[0]), text)
    parts = (part for one in _VALUE.finditer(code) for part in _PART.finditer(code, *one.span()))
    return [_Value(part[0].lower(), part.start()) for part in parts]


def _records_in(text: str) -> Iterator[list[_Value]]:
    """The values between one pair of round brackets; outside all, those of one line."""
    code = _SCRIPT_COMMENT.sub(lambda found: " " * len(found[0]), text)
    marks = [_Value(one[0], one.start()) for one in re.finditer(r"[()\n]", code)]
    records: dict[int, list[_Value]] = defaultdict(list)
    opened = [-1]
    for one in sorted([*marks, *_values_in(text, _SCRIPT_COMMENT)], key=lambda one: one.start):
        if one.text == "(":
            opened.append(one.start)
        elif one.text == ")":
            opened = opened[:-1] or opened
        elif one.text == "\n":
            opened[0] = one.start
        else:
            records[opened[-1]].append(one)
    return iter(records.values())


def _name_at(text: str, position: int) -> str | None:
    """`tilem` before either 64 in `TileM = 64` and `"tile_m": {"values": [32, 64]}`."""
    found = _NAME_BEFORE.search(text[max(position - 120, 0) : position])
    return found and found[1].lower().replace("_", "")

"""All the values that a CMake argument can have, found without running CMake.

It ignores order and conditions: a variable has every value that is assigned to it anywhere. What
cannot be known, such as the output of a program, becomes `ANY`.
"""

from __future__ import annotations

import re
from collections import defaultdict
from typing import Iterable, Mapping, Sequence

from kernel_usage.worker.projects.cmake.listfiles import Command

ANY = "\0"
_MOST_VALUES = 2000
_REFERENCE = re.compile(r"\$\{([\w./+-]+)\}")
_UNRESOLVED = re.compile(r"\$\w*\{[^{}]*\}")
# These commands may write to any variable that they are given.
_WRITES = re.compile(
    r"string|math|file|list|execute_process|separate_arguments|(get|find|cmake)_\w+"
)
_LIST_ADDS = ("APPEND", "PREPEND")
_LIST_KEEPS = ("REMOVE_ITEM", "REMOVE_AT", "REMOVE_DUPLICATES", "FILTER", "SORT", "REVERSE")
_GLOB_OPTIONS = ("LIST_DIRECTORIES", "RELATIVE", "CONFIGURE_DEPENDS", "FOLLOW_SYMLINKS")


class Variables:
    """The variables of one file or function. Those that it does not assign are the outer one's."""

    def __init__(
        self,
        commands: Iterable[Command],
        given: Mapping[str, Sequence[str]],
        outer: Variables | None = None,
    ) -> None:
        self._outer = outer
        self._assigned: dict[str, list[str]] = defaultdict(list)
        self._given = given
        self._values: dict[str, list[str] | None] = {}
        for command in commands:
            if command.arguments:
                self._note_assignments(command)

    def assigns(self, name: str) -> bool:
        """Whether this file or function sets the variable."""
        return name in self._assigned

    def expand(self, text: str) -> list[str]:
        """Each item that the argument may stand for. Unknown references stay as they are."""
        for reference in _REFERENCE.finditer(text):
            values = self._lookup(reference[1])
            if values is not None:
                before, after = text[: reference.start()], text[reference.end() :]
                return self._joined(before, values, after)
        return [item for item in text.split(";") if item]

    def _joined(self, before: str, values: list[str], after: str) -> list[str]:
        if before.count("${") > before.count("}"):  # the value completes the name of a variable
            nested = (before + finished(value) + after for value in values)
            return [item for text in nested for item in self.expand(text)]
        endings = self.expand(after) or [""]
        if len(values) * len(endings) > _MOST_VALUES:
            values = [ANY]
        texts = (before + value + ending for value in values or [""] for ending in endings)
        return [item for text in dict.fromkeys(texts) for item in text.split(";") if item]

    def _lookup(self, name: str) -> list[str] | None:
        if name in self._given and name not in self._assigned:
            return list(self._given[name])
        if name not in self._assigned:
            return self._outer._lookup(name) if self._outer else None
        if name not in self._values:
            # While it is being worked out, a reference to itself means what it was before.
            self._values[name] = self._outer._lookup(name) if self._outer else None
            values = [value for text in self._assigned[name] for value in self.expand(text)]
            self._values[name] = list(dict.fromkeys([*self._given.get(name, ()), *values]))
        return self._values[name]

    def _note_assignments(self, command: Command) -> None:
        first, *rest = command.arguments
        if command.name == "set":
            # The user can give a cached variable any value.
            values = [ANY] if "CACHE" in rest else [w for w in rest if w != "PARENT_SCOPE"]
            self._assigned[first] += values
        elif command.name == "foreach":
            self._assigned[first] += _loop_items(rest)
        elif command.name == "list" and first in _LIST_ADDS and rest:
            self._assigned[rest[0]] += rest[1:]
        elif command.name == "file" and first == "GLOB" and rest and "RELATIVE" not in rest:
            self._assigned[rest[0]] += glob_patterns(command)
        elif _WRITES.fullmatch(command.name) and first not in _LIST_KEEPS:
            is_list_query = command.name == "list" and first in ("GET", "LENGTH", "JOIN", "FIND")
            for word in rest[-1:] if is_list_query else command.arguments:
                if word.isidentifier():
                    self._assigned[word].append(ANY)


def finished(text: str) -> str:
    """The text with `ANY` in place of each reference that no scope could resolve."""
    while _UNRESOLVED.search(text):
        text = _UNRESOLVED.sub(ANY, text)
    return text


def glob_patterns(command: Command) -> list[str]:
    """The patterns of a `file(GLOB ...)`, without its variable and its options."""
    words = command.arguments[2:]
    return [
        word
        for before, word in zip(("", *words), words)
        if word not in _GLOB_OPTIONS and before not in ("LIST_DIRECTORIES", "RELATIVE")
    ]


def _loop_items(words: list[str]) -> list[str]:
    if words[:1] == ["RANGE"] or "ZIP_LISTS" in words:
        return [ANY]
    if words[:1] != ["IN"]:
        return words
    items, are_names = [], False
    for word in words[1:]:
        if word in ("LISTS", "ITEMS"):
            are_names = word == "LISTS"
        else:
            items.append(f"${{{word}}}" if are_names else word)
    return items

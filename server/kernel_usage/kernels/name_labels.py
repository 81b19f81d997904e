"""What tells kernels apart by name: a title, and the template arguments in which they differ."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections import defaultdict
from functools import lru_cache
from typing import NamedTuple

from kernel_usage.kernels.cpp_names import (
    Token,
    enclosing_template,
    is_literal,
    title,
    token_at,
    token_start,
    without_entry_attribute,
)

# Finding a literal's template means reading backwards. Among many names that is kept short.
_MANY_NAMES = 1000
_REACH_AMONG_FEW = 100_000
_REACH_AMONG_MANY = 300
_LAST_CHARACTER = "\U0010ffff"
_LONGEST_WORD = 20
_LAST_WORD = re.compile(r"[A-Z]?[a-z\d]*$")
_ENUMERATOR = re.compile(r"^\((\w+)\)")


class NameLabel(NamedTuple):
    """The two halves of a label such as `GemmKernel 128x64 Traits[1]=true`."""

    title: str
    arguments: str  # each one after a space
    is_named: bool = False  # the arguments have their parameters' names


def label_names(names: list[str]) -> dict[str, NameLabel]:
    """Each name's title, and the arguments that set it apart from the others with that title."""
    by_title: dict[str, list[str]] = defaultdict(list)
    for name in dict.fromkeys(names):
        by_title[title(name)].append(name)
    return {
        name: NameLabel(shared_title, arguments)
        for shared_title, namesakes in by_title.items()
        for name, arguments in _telling_arguments(namesakes).items()
    }


def _telling_arguments(names: list[str]) -> dict[str, str]:
    """The entry's attribute says little about a kernel, so it is used only as a last resort."""
    variants: dict[str, list[str]] = defaultdict(list)
    for name in names:
        variants[without_entry_attribute(name)].append(name)
    telling = {}
    for bare_name, arguments in _arguments_at_forks(sorted(variants)).items():
        alike = variants[bare_name]
        attributes = _arguments_at_forks(sorted(alike)) if len(alike) > 1 else {}
        for name in alike:
            telling[name] = arguments + attributes.get(name, "")
    return telling


def _arguments_at_forks(names: list[str]) -> dict[str, str]:
    """Walks the sorted names as a trie, and gives each the arguments that it takes at the forks.

    Only the forks are parsed, so names of 10,000 characters cost little more than short ones.
    """
    reach = _REACH_AMONG_FEW if len(names) < _MANY_NAMES else _REACH_AMONG_MANY
    taken = {}
    # A branch is names[low:high], the length up to which these agree, and the arguments so far.
    branches = [(0, len(names), 0, "")]
    while branches:
        low, high, agreed, path = branches.pop()
        first = names[low]
        if high - low == 1:
            taken[first] = path
            continue
        fork = token_start(first, _common_length(first, names[high - 1], agreed), agreed)
        owner = None
        while low < high:
            token = token_at(names[low], fork)
            stop = _end_of_branch(names, low, high, token)
            text = token.text.strip(" :")
            if text.startswith("("):
                text = _ENUMERATOR.sub(r"\1=", text)  # `(Layout)2` becomes `Layout=2`
            elif is_literal(text):
                owner = _owner_of_literal(first, fork, reach) if owner is None else owner
                text = owner + text
            branches.append((low, stop, token.end, f"{path} {text}".rstrip()))
            low = stop
    return taken


def _common_length(first: str, last: str, at_least: int) -> int:
    """The length of the common start, by bisection, which leaves the comparing to `startswith`."""
    at_most = min(len(first), len(last))
    while at_least < at_most:
        middle = (at_least + at_most + 1) // 2
        if first.startswith(last[at_least:middle], at_least):
            at_least = middle
        else:
            at_most = middle - 1
    return at_least


def _end_of_branch(names: list[str], low: int, high: int, token: Token) -> int:
    """The index after the last name that begins as `names[low]` does, up to the token's end."""
    if not token.mark:
        return low + 1
    return bisect_left(names, names[low][: token.end] + _LAST_CHARACTER, low + 1, high)


def _owner_of_literal(name: str, start: int, reach: int) -> str:
    """`Traits[3]=` for the fourth argument of a template whose name ends in `Traits`."""
    enclosing = enclosing_template(name, start, reach)
    if enclosing is None:
        return ""
    template, index = enclosing
    return f"{_last_word(template)}[{index}]="


@lru_cache(maxsize=1024)
def _last_word(template: str) -> str:
    word = _LAST_WORD.search(template[-_LONGEST_WORD:])
    return word.group() if word else ""

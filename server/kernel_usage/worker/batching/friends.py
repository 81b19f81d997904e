"""Makes a compile show whether it has instantiated a template that keeps state.

A class template can define, as a friend, a function that is declared elsewhere. From its
instantiation on, that function can be evaluated, which any later template can test. Compile-time
counters such as `ck_tile::static_counter` work so, and in a batch they would count on from one unit
to the next. Each such class gets a member that the compiler emits when it instantiates the class.
"""

from __future__ import annotations

import re
from typing import Iterator, NamedTuple

from kernel_usage.worker.batching.tokens import LITERAL, tokens_of

MARK = "defines_a_friend_for_kernel_usage"

_MEMBER = f" __attribute__((device, used)) static void {MARK}() {{}} "
_STRUCTURE = re.compile(
    rf'^\# \d+ "(?P<file>[^\n]*)|{LITERAL}|(?P<sign>[{{}};])|\b(?P<friend>friend)\b',
    re.MULTILINE | re.DOTALL,
)
_STANDARD_LIBRARY = "/include/c++/"
_CLASS_NAME = re.compile(r"\b(?:struct|class|union)\s+(\w+)\s*(?:$|final\b|<|:(?!:))")
# Without one of these, no template can tell whether the function has been defined.
_SEEN_AT_COMPILE_TIME = {"constexpr", "consteval", "auto"}


class _Scope(NamedTuple):
    head: str  # what stands between the last `;` and its `{`
    body_start: int


def with_marked_friends(text: str) -> str:
    """The same preprocessed code on the same lines, with `MARK` in each class that keeps state."""
    pieces, copied_to = [], 0
    for position in sorted(set(_bodies_that_keep_state(text))):
        pieces += [text[copied_to:position], _MEMBER]
        copied_to = position
    return "".join([*pieces, text[copied_to:]])


def _bodies_that_keep_state(text: str) -> Iterator[int]:
    scopes: list[_Scope] = []
    heads = [""]  # for each open scope, its present declaration without the inner braces
    position, is_standard = 0, False
    for found in _STRUCTURE.finditer(text):
        if found["file"]:
            is_standard = _STANDARD_LIBRARY in found["file"]
        elif found["sign"] or found["friend"]:
            heads[-1] += text[position : found.start()]
            position = found.end()
        if found["sign"] == "{":
            scopes.append(_Scope(heads[-1], found.end()))
            heads.append("")
        elif found["sign"] == "}" and scopes:
            scopes.pop()
            heads[-2:] = [heads[-2] + "}"]
        elif found["sign"]:
            heads[-1] = ""
        elif found["friend"] and not is_standard:
            is_template = any(re.search(r"\btemplate\b", scope.head) for scope in scopes)
            before = heads[-1].rpartition("}")[2]
            if is_template and _keeps_state(before, text, position, scopes[-1].head):
                yield scopes[-1].body_start


def _keeps_state(before: str, text: str, position: int, class_head: str) -> bool:
    """Whether the friend that is declared at `position` can carry state between units."""
    words, depth = [], 0
    for token in tokens_of(text, position):
        depth += (token.text == "(") - (token.text == ")")
        if not depth and token.text in ("{", ";"):
            break
        words.append(token.text)
    else:
        return False
    is_definition = token.text == "{" or "=" in words[-2:]
    if not is_definition or _SEEN_AT_COMPILE_TIME.isdisjoint([*re.findall(r"\w+", before), *words]):
        return False
    return not _takes_its_own_class(words, _CLASS_NAME.findall(class_head)[-1:])


def _takes_its_own_class(words: list[str], names: list[str]) -> bool:
    """Most operators do. Such a friend is defined as soon as there is a value to call it on."""
    parameter = (
        rf"[(,] (?:const )?{re.escape(names[0])} (?:const )?(?:& )*(?:\w+ )?[,)]" if names else ""
    )
    return bool(parameter and re.search(parameter, " ".join(words)))

"""Decides whether a unit's own code can stand beside that of others without changing them.

It may do three things: declare names that the headers do not use, instantiate templates, and
specialise a function template for the host. Anything else might reach the templates that all the
units share, so a unit that does anything else is compiled alone. Macros cannot leak, because each
unit has been preprocessed by itself.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import AbstractSet

from kernel_usage.worker.batching.declarations import (
    CLASS_KEYS,
    NotIsolated,
    declarations_in,
    function_name,
    is_for_the_host,
    not_understood,
)
from kernel_usage.worker.batching.tokens import Token, tokens_of

PRIVATE_SUFFIX = "__of_unit_"

_HARMLESS_PRAGMA = re.compile(r"\s*#\s*pragma\s+(?:(?:clang|GCC)\s+diagnostic|unroll)\b")
_WORDS_THAT_REACH_OUT = {
    "friend": "declares a friend",
    "used": "has the attribute `used`",
    "__used__": "has the attribute `used`",
}


@dataclass
class OwnCode:
    """What a unit has after its leading includes."""

    text: str
    tokens: list[Token]
    aliases: set[str] = field(default_factory=set)
    other_names: set[str] = field(default_factory=set)  # its classes, functions and constants
    constants: set[str] = field(default_factory=set)
    specialised: set[str] = field(default_factory=set)  # function templates of the headers
    has_classes: bool = False

    @property
    def names(self) -> set[str]:
        return self.aliases | self.other_names

    @property
    def words(self) -> set[str]:
        """Every identifier and keyword in it."""
        return {token.text for token in self.tokens if token.kind == "word"}

    @cached_property
    def numbers(self) -> tuple[str, ...]:
        """Its numeric literals, in their order."""
        return tuple(token.text for token in self.tokens if token.text[0].isdigit())

    def made_private(
        self, number: int, of_headers: AbstractSet[str], shared: AbstractSet[str]
    ) -> str:
        """The text, with a suffix on each of its names that the headers or another unit use too."""
        clashing = {name for name in self.names if name in of_headers or name in shared}
        pieces, copied_to, previous = [], 0, ""
        for token in self.tokens:
            is_member_of_headers = token.text in of_headers and previous in ("::", ".", "->")
            if token.text in clashing and not is_member_of_headers:
                pieces += [self.text[copied_to : token.end], f"{PRIVATE_SUFFIX}{number}"]
                copied_to = token.end
            previous = token.text
        return "".join([*pieces, self.text[copied_to:]])


def declared_in(text: str) -> OwnCode:
    """Raises NotIsolated unless each declaration is of one of the three kinds."""
    code = OwnCode(
        text, [token for token in tokens_of(text) if not _HARMLESS_PRAGMA.match(token.text)]
    )
    for token in code.tokens:
        if token.kind == "directive":
            raise NotIsolated(f"has `{token.text.strip()[:60]}`")
        if token.text in _WORDS_THAT_REACH_OUT:
            raise NotIsolated(_WORDS_THAT_REACH_OUT[token.text])
    for declaration in declarations_in(code.tokens):
        _record(declaration, code)
    return code


def read_own_code(text: str, of_headers: AbstractSet[str]) -> OwnCode:
    """Raises NotIsolated unless the code is safe. `of_headers` are the headers' identifiers."""
    code = declared_in(text)
    # Templates can find a function or a class that is declared after them, but never an alias.
    # A member, though, is found by its name, and would get the suffix along with the alias.
    exposed = code.other_names | (code.aliases if code.has_classes else set())
    if reused := sorted(exposed & of_headers):
        raise NotIsolated(f"declares `{reused[0]}`, a name that its headers use too")
    return code


def _record(declaration: list[str], code: OwnCode) -> None:
    if declaration[:2] == ["template", "<>"]:
        code.specialised.add(_specialised_function(declaration))
    elif declaration[:2] == ["template", "<...>"]:
        _record_new_name(declaration[2:], code)
    elif declaration[0] not in ("template", "static_assert"):  # those two declare nothing
        _record_new_name(declaration, code)


def _specialised_function(declaration: list[str]) -> str:
    name = function_name(declaration)
    if name is None or declaration[-1] != "{}" or not is_for_the_host(declaration):
        raise NotIsolated("specialises a template that is not a function for the host")
    return name


def _record_new_name(declaration: list[str], code: OwnCode) -> None:
    first, second, third = [*declaration, "", "", ""][:3]
    function = function_name(declaration)
    if first == "using" and third == "=":
        code.aliases.add(second)
    elif first in CLASS_KEYS and third in ("", ":", "{}") and declaration[-1] in ("{}", second):
        code.other_names.add(second)
        code.has_classes = True
    elif function and first not in ("extern", "typedef", "using"):
        following = declaration[declaration.index(function) + 1]
        if following != "()" or "," in declaration or _is_qualified(function, declaration):
            raise not_understood(declaration)
        code.other_names.add(function)
    else:
        code.constants.add(_constant_name(declaration))
        code.other_names |= code.constants


def _constant_name(declaration: list[str]) -> str:
    ends = [index for index, word in enumerate(declaration) if word in ("=", "{}")]
    start = declaration[: ends[0]] if ends else []
    is_plain = "constexpr" in start and not set(start) & {"__attribute__", "enum", *CLASS_KEYS}
    if not is_plain or not start[-1].isidentifier() or _is_qualified(start[-1], start):
        raise not_understood(declaration)
    for word, after_next in zip(declaration, declaration[2:]):
        if word == "," and after_next in ("=", "{}", "()", "[]"):  # it may declare a second name
            raise not_understood(declaration)
    return start[-1]


def _is_qualified(name: str, declaration: list[str]) -> bool:
    return declaration[max(declaration.index(name) - 1, 0)] == "::"

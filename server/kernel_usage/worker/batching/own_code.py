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
from typing import AbstractSet, Iterator, Sequence

from kernel_usage.worker.batching.tokens import Token, tokens_of

PRIVATE_SUFFIX = "__of_unit_"

_HARMLESS_PRAGMA = re.compile(r"\s*#\s*pragma\s+(?:(?:clang|GCC)\s+diagnostic|unroll)\b")
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_CLASS_KEYS = ("struct", "class", "union")
_TAKE_PARENTHESES = ("__attribute__", "alignas", "decltype")
_WORDS_THAT_REACH_OUT = {
    "friend": "declares a friend",
    "used": "has the attribute `used`",
    "__used__": "has the attribute `used`",
}
# With one of these, a specialisation could run on the GPU or in the compiler, or lend out a type.
_NOT_FOR_THE_HOST_ALONE = ("__attribute__", "constexpr", "consteval", "auto", "decltype")


class NotIsolated(Exception):
    """Says what the unit does that could change another, in words that follow "it"."""


@dataclass
class OwnCode:
    """What a unit has after its leading includes."""

    text: str
    tokens: list[Token]
    aliases: set[str] = field(default_factory=set)
    other_names: set[str] = field(default_factory=set)  # its classes, functions and constants
    specialised: set[str] = field(default_factory=set)  # function templates of the headers
    has_classes: bool = False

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
        names = self.aliases | self.other_names
        clashing = {name for name in names if name in of_headers or name in shared}
        pieces, copied_to, previous = [], 0, ""
        for token in self.tokens:
            is_member_of_headers = token.text in of_headers and previous in ("::", ".", "->")
            if token.text in clashing and not is_member_of_headers:
                pieces += [self.text[copied_to : token.end], f"{PRIVATE_SUFFIX}{number}"]
                copied_to = token.end
            previous = token.text
        return "".join([*pieces, self.text[copied_to:]])


def read_own_code(text: str, of_headers: AbstractSet[str]) -> OwnCode:
    """Raises NotIsolated unless the code is safe. `of_headers` are the headers' identifiers."""
    code = OwnCode(
        text, [token for token in tokens_of(text) if not _HARMLESS_PRAGMA.match(token.text)]
    )
    for token in code.tokens:
        if token.kind == "directive":
            raise NotIsolated(f"has `{token.text.strip()[:60]}`")
        if token.text in _WORDS_THAT_REACH_OUT:
            raise NotIsolated(_WORDS_THAT_REACH_OUT[token.text])
    for declaration in _declarations(_outermost(code.tokens)):
        _record(declaration, code)
    # Templates can find a function or a class that is declared after them, but never an alias.
    # A member, though, is found by its name, and would get the suffix along with the alias.
    exposed = code.other_names | (code.aliases if code.has_classes else set())
    if reused := sorted(exposed & of_headers):
        raise NotIsolated(f"declares `{reused[0]}`, a name that its headers use too")
    return code


def _outermost(tokens: Sequence[Token]) -> Iterator[str]:
    """The tokens at namespace scope. A pair of brackets with all that is in it becomes "()"."""
    unclosed: list[str] = []
    is_opening_a_namespace, namespaces = False, 0
    previous = ""
    for _, text, _ in tokens:
        if unclosed:
            if text in _CLOSERS:
                unclosed.append(_CLOSERS[text])
            elif text == unclosed[-1]:
                unclosed.pop()
        elif is_opening_a_namespace:
            if text == "=":
                raise NotIsolated("declares a namespace alias")
            is_opening_a_namespace = text != "{"
        elif text == "namespace" and previous not in ("using", "inline"):
            is_opening_a_namespace, namespaces = True, namespaces + 1
        elif text == "}" and namespaces:
            namespaces -= 1
        elif text in _CLOSERS:
            unclosed.append(_CLOSERS[text])
            yield text + _CLOSERS[text]
        else:
            yield text
        previous = text


def _declarations(words: Iterator[str]) -> Iterator[list[str]]:
    """Each without its semicolon, and with "<>" or "<...>" for a list of template arguments."""
    declaration: list[str] = []
    open_angles, previous = 0, ""
    for word in words:
        if word == "<" and "=" not in declaration:
            open_angles += 1
        elif word == ">" and open_angles:
            open_angles -= 1
            if not open_angles:
                declaration.append("<>" if previous == "<" else "<...>")
        elif not open_angles:
            if word != ";":
                declaration.append(word)
            is_body = word == "{}" and _function_name(declaration) is not None
            if declaration and (word == ";" or is_body):
                yield declaration
                declaration = []
        previous = word
    if declaration or open_angles:
        raise _not_understood(declaration)


def _record(declaration: list[str], code: OwnCode) -> None:
    if declaration[:2] == ["template", "<>"]:
        code.specialised.add(_specialised_function(declaration))
    elif declaration[:2] == ["template", "<...>"]:
        _record_new_name(declaration[2:], code)
    elif declaration[0] not in ("template", "static_assert"):  # those two declare nothing
        _record_new_name(declaration, code)


def _specialised_function(declaration: list[str]) -> str:
    name = _function_name(declaration)
    if name is None or declaration[-1] != "{}" or set(declaration) & set(_NOT_FOR_THE_HOST_ALONE):
        raise NotIsolated("specialises a template that is not a function for the host")
    return name


def _record_new_name(declaration: list[str], code: OwnCode) -> None:
    first, second, third = [*declaration, "", "", ""][:3]
    function = _function_name(declaration)
    if first == "using" and third == "=":
        code.aliases.add(second)
    elif first in _CLASS_KEYS and third in ("", ":", "{}") and declaration[-1] in ("{}", second):
        code.other_names.add(second)
        code.has_classes = True
    elif function and first not in ("extern", "typedef", "using"):
        following = declaration[declaration.index(function) + 1]
        if following != "()" or "," in declaration or _is_qualified(function, declaration):
            raise _not_understood(declaration)
        code.other_names.add(function)
    else:
        code.other_names.add(_constant_name(declaration))


def _constant_name(declaration: list[str]) -> str:
    ends = [index for index, word in enumerate(declaration) if word in ("=", "{}")]
    start = declaration[: ends[0]] if ends else []
    is_plain = "constexpr" in start and not set(start) & {"__attribute__", "enum", *_CLASS_KEYS}
    if not is_plain or not start[-1].isidentifier() or _is_qualified(start[-1], start):
        raise _not_understood(declaration)
    for word, after_next in zip(declaration, declaration[2:]):
        if word == "," and after_next in ("=", "{}", "()", "[]"):  # it may declare a second name
            raise _not_understood(declaration)
    return start[-1]


def _function_name(declaration: Sequence[str]) -> str | None:
    """None if it declares no function, or an operator."""
    name = None
    for word in declaration:
        if word in ("=", "{}", ":", "operator"):
            break
        if word == "()" and name not in _TAKE_PARENTHESES:
            return name
        if word not in ("<>", "<...>"):
            name = word if word.isidentifier() else None
    return None


def _is_qualified(name: str, declaration: list[str]) -> bool:
    return declaration[max(declaration.index(name) - 1, 0)] == "::"


def _not_understood(declaration: Sequence[str]) -> NotIsolated:
    return NotIsolated(f"has a declaration that may reach others: `{' '.join(declaration[:8])}`")

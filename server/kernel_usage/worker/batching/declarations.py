"""Tells the declarations of preprocessed C++ apart, without looking into any brackets."""

from __future__ import annotations

from typing import Iterator, Sequence

from kernel_usage.worker.batching.tokens import Token

_CLOSERS = {"(": ")", "[": "]", "{": "}"}
CLASS_KEYS = ("struct", "class", "union")
_AFTER_A_CLASS = ("{}", ":", "final", "<...>")  # what may follow its name
_TAKE_PARENTHESES = ("__attribute__", "alignas", "decltype")
_NOT_FOR_THE_HOST_ALONE = ("__attribute__", "constexpr", "consteval", "auto", "decltype")


class NotIsolated(Exception):
    """Says what the unit does that could change another, in words that follow "it"."""


def declarations_in(tokens: Sequence[Token]) -> Iterator[list[str]]:
    """The declarations at namespace scope. A pair of brackets is one word: "()" or "<...>"."""
    return _declarations(_outermost(tokens))


def is_scope(head: Sequence[Token]) -> bool:
    """Whether a `{` after these tokens opens a namespace or a class."""
    words = [token.text for token in head]
    if "namespace" in words[:2] or words == ["extern", '"C"'] or words == ["extern", '"C++"']:
        return True
    declaration = _with_a_body(head)
    if declaration[:1] == ["template"]:
        declaration = declaration[2:]
    key, _name, following = [*declaration, "", "", ""][:3]
    return key in CLASS_KEYS and following in _AFTER_A_CLASS and not function_name(declaration)


def host_function_of(head: Sequence[Token]) -> str | None:
    """The name of the function that these tokens begin, if it is for the host alone."""
    declaration = _with_a_body(head)
    is_whole = declaration and declaration[0].isidentifier()  # else braces came in between
    return function_name(declaration) if is_whole and is_for_the_host(declaration) else None


def is_for_the_host(declaration: Sequence[str]) -> bool:
    """Whether a function can neither run on the GPU or in the compiler, nor lend out a type."""
    return not set(declaration) & set(_NOT_FOR_THE_HOST_ALONE)


def function_name(declaration: Sequence[str]) -> str | None:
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


def not_understood(declaration: Sequence[str]) -> NotIsolated:
    """The refusal of a declaration that is of none of the kinds known to be safe."""
    return NotIsolated(f"has a declaration that may reach others: `{' '.join(declaration[:8])}`")


def _with_a_body(head: Sequence[Token]) -> list[str]:
    """The declaration of the head and an empty body; empty if the two make none."""
    end = [Token("sign", sign, 0) for sign in "{};"]
    try:
        declaration = next(declarations_in([*head, *end]), [])
    except NotIsolated:
        return []
    return declaration if declaration[-1:] == ["{}"] else []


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
            is_body = word == "{}" and function_name(declaration) is not None
            if declaration and (word == ";" or is_body):
                yield declaration
                declaration = []
        previous = word
    if declaration or open_angles:
        raise not_understood(declaration)

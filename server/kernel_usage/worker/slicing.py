"""Cuts a preprocessed unit down to what one kernel needs, for a ticket.

A declaration stays if one that stays mentions a name that it declares. Functions for the host lose
their bodies, since only device code is compiled. The system's headers stay as they are. This goes
by names alone, so the result has to be compiled to show that it is still the same kernel.
"""

from __future__ import annotations

import re
from typing import Iterator, NamedTuple, Sequence

from kernel_usage.worker.batching.declarations import CLASS_KEYS
from kernel_usage.worker.batching.tokens import Token, tokens_of

_MARKER = re.compile(r'(?m)^# \d+ ".*"([ \d]*)\n')
_SYSTEM_HEADERS = "#system_headers"
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_BEFORE_OTHER_PARENTHESES = ("__attribute__", "alignas", "decltype", "__declspec", "noexcept")
_ACCESS = ("public", "private", "protected")
_KEYWORDS = {"template", "typedef", "enum", "int", "unsigned", "void", "const", "char", *CLASS_KEYS}
_NOT_FOR_THE_HOST = {"device", "global", "constexpr", "consteval", "auto"}


class _Declaration(NamedTuple):
    text: str  # as it is to be kept
    names: set[str] | None  # None if it has to stay in any case


def sliced(preprocessed: str, wanted: str) -> str:
    """The declarations that the C++ in `wanted` needs, and then that code."""
    own, system = _without_system_headers(preprocessed)
    declarations = list(_declarations(own, list(tokens_of(own)), is_in_a_class=False))
    by_name: dict[str, list[int]] = {}
    for number, one in enumerate(declarations):
        for name in one.names or ():
            by_name.setdefault(name, []).append(number)
    kept = {number for number, one in enumerate(declarations) if one.names is None}
    texts = [wanted, *(declarations[number].text for number in kept)]
    for text in texts:
        for word in set(re.findall(r"\w+", text)):
            fresh = set(by_name.pop(word, ())) - kept
            kept |= fresh
            texts += [declarations[number].text for number in fresh]
    headers = iter(system)
    text = "\n".join(declarations[number].text for number in sorted(kept))
    text = re.sub(_SYSTEM_HEADERS, lambda _: next(headers), text)
    return re.sub(r"\n\s*\n", "\n", f"{text}\n{wanted}\n")


def _without_system_headers(text: str) -> tuple[str, list[str]]:
    """Each run of whole system headers becomes one directive. A system macro's tokens stay."""
    pieces, system, inside, start = [], [], 0, 0
    for marker in _MARKER.finditer(text):
        flags = marker[1].split()
        was_inside = inside
        if "1" in flags and (inside or "3" in flags):
            inside += 1
        elif "2" in flags and inside:
            inside -= 1
        if not was_inside:
            pieces.append(text[start : marker.start()])
            start = marker.end()
        elif not inside:
            pieces.append(f"\n{_SYSTEM_HEADERS}\n")
            system.append(_MARKER.sub("", text[start : marker.start()]))
            start = marker.end()
    return "".join([*pieces, text[start:]]), system


def _declarations(
    text: str, tokens: Sequence[Token], is_in_a_class: bool
) -> Iterator[_Declaration]:
    start = 0
    while start < len(tokens):
        words = [token.text for token in tokens[start : start + 3]]
        opens_scope = "namespace" in words[:2] and words[0] != "using"
        if opens_scope or (words[0] == "extern" and words[2:] == ["{"]):
            end = next(n for n in range(start, len(tokens)) if tokens[n].text in "{;") + 1
        elif tokens[start].kind == "directive" or words[0] in ("}", ";"):
            end = start + 1
        else:
            end = _end_of(tokens, start)
            yield _declaration(text, tokens[start:end], is_in_a_class)
            start = end
            continue
        yield _Declaration(text[tokens[start].start : tokens[end - 1].end], None)
        start = end


def _end_of(tokens: Sequence[Token], start: int) -> int:
    """Where a declaration ends: after its semicolon, or after the body of a function."""
    head: list[str] = []
    for at, after in _outermost(tokens, start):
        word = tokens[at].text
        if word == ";" or (word == "{" and _function_name(head) and _opens_a_body(head)):
            return after
        head.append(word)
    return len(tokens)


def _opens_a_body(head: Sequence[str]) -> bool:
    """For a brace after a function's name, which may also be a member's initialiser."""
    follows_a_member = _start_of_initialisers(head) is not None and head[-1] not in ("(", "{", ".")
    return not follows_a_member and head[-1] != "requires"


def _declaration(text: str, tokens: Sequence[Token], is_in_a_class: bool) -> _Declaration:
    parts = list(_outermost(tokens, 0))
    head = [tokens[at].text for at, _ in parts]
    whole = _text_of(text, tokens)
    is_an_instantiation = head[:2] == ["extern", "template"] or (
        head[0] == "template" and head[1:2] != ["<"]
    )
    if head[0] == "static_assert" or is_an_instantiation:
        return _Declaration(whole, set())
    if head[:2] == ["using", "namespace"]:
        return _Declaration(whole, None)
    if function := _function_name(head):
        signature = tokens[: parts[_start_of_initialisers(head) or -1][0]]
        is_for_the_host = _NOT_FOR_THE_HOST.isdisjoint(token.text for token in signature)
        if is_for_the_host and head[-1] == "{":
            is_declared_already = not is_in_a_class and _is_qualified(function, head)
            whole = "" if is_declared_already else f"{_text_of(text, signature)};"
        if function == "operator":  # its uses do not name it
            return _Declaration(whole, set() if is_for_the_host else None)
        return _Declaration(whole, {function})
    if set(head).intersection(CLASS_KEYS) and "{" in head and not {"=", "enum"}.intersection(head):
        first, last = parts[head.index("{")]
        members = _declarations(text, tokens[first + 1 : last - 1], is_in_a_class=True)
        pieces = [_text_of(text, tokens[: first + 1]), *(one.text for one in members)]
        whole = "\n".join([*pieces, _text_of(text, tokens[last - 1 :])])
    return _Declaration(whole, _names_in(head, tokens))


def _names_in(head: Sequence[str], tokens: Sequence[Token]) -> set[str]:
    """The names that a declaration of no function declares, and perhaps a few more."""
    words = [word for word in head if word not in _BEFORE_OTHER_PARENTHESES]
    start = words[: words.index("=") + 1] if "=" in words else words
    names = {word for word, after in zip(start, start[1:]) if after in "=,;[{(<"}
    for key, *following in (words[at:] for at in range(len(start))):
        if key in (*CLASS_KEYS, "enum"):
            names.update([word for word in following if word.isidentifier()][:1])
    if "enum" in head or ("typedef" in head and "(" in head):
        names.update(token.text for token in tokens)
    return {name for name in names - _KEYWORDS if name.isidentifier()}


def _text_of(text: str, tokens: Sequence[Token]) -> str:
    return text[tokens[0].start : tokens[-1].end]


def _outermost(tokens: Sequence[Token], at: int) -> Iterator[tuple[int, int]]:
    """Where each token starts and ends, with all up to its closing bracket if it opens one."""
    is_in_a_value = False
    while at < len(tokens):
        word, follows_a_name = tokens[at].text, at > 0 and _is_a_name(tokens[at - 1])
        opens_arguments = word == "<" and follows_a_name and not is_in_a_value
        end = _after_closer(tokens, at) if word in _CLOSERS or opens_arguments else at + 1
        is_in_a_value = is_in_a_value or (word == "=" and follows_a_name)
        yield at, end
        at = end


def _after_closer(tokens: Sequence[Token], at: int) -> int:
    """A `<` that is never closed was a comparison, and stands for itself."""
    unclosed = [_CLOSERS.get(tokens[at].text, ">")]
    for place in range(at + 1, len(tokens)):
        word, is_in_arguments = tokens[place].text, unclosed[-1] == ">"
        if is_in_arguments and word == ";":
            break
        if word in _CLOSERS:
            unclosed.append(_CLOSERS[word])
        elif word == "<" and is_in_arguments and _is_a_name(tokens[place - 1]):
            unclosed += [] if tokens[place + 1].text in "<=" else [">"]
        elif word == unclosed[-1]:
            unclosed.pop()
            if not unclosed:
                return place + 1
    return at + 1


def _is_a_name(token: Token) -> bool:
    return token.kind == "word" and token.text != "operator"


def _function_name(head: Sequence[str]) -> str | None:
    """`head` has a bracket's opening for all that is in it. None if it declares no function."""
    name = None
    for word in head:
        if word == "operator":
            return word
        if word in ("=", "{", "typedef", "using") or (word == ":" and name not in _ACCESS):
            return None
        if word == "(" and name not in (*_BEFORE_OTHER_PARENTHESES, None):
            return name
        name = name if word == "<" else word if word.isidentifier() else None
    return None


def _start_of_initialisers(head: Sequence[str]) -> int | None:
    """The place of a constructor's colon."""
    colons = (n for n, word in enumerate(head) if word == ":" and "(" in head[:n])
    return next(colons, None) if _function_name(head) else None


def _is_qualified(name: str, head: Sequence[str]) -> bool:
    return any(pair in (("::", name), ("::", "~")) for pair in zip(head, head[1:]))

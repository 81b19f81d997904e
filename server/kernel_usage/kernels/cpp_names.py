"""The parser of demangled C++ names, for labels, traits, pairing and the name tree.

A name is read as a row of tokens. A token is some text and the `<`, `>` or `,` that ends it.
`parse_name` builds a tree from all of them. CK's names reach 10,000 characters, so the other
functions read only the few tokens that their question needs.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from itertools import islice
from typing import Iterator, NamedTuple

MAX_SYMBOL_CHARACTERS = 100_000  # a longer symbol is not demangled
MAX_NAME_DEPTH = 100  # deeper template arguments are left out of the tree

_ENTRY = "kentry"  # the one function template through which CK Tile launches every kernel
_HEAD_CHARACTERS = 400  # the function's own name lies within these
_TITLE_CHARACTERS = 44  # of a name in which no function can be found
_LONGEST_SEQUENCE = 80
_NAMESPACE = re.compile(r"(?:\b\w+|\(anonymous namespace\))::")
_TOKEN = re.compile(
    r"""
    (?P<text> [^<>,]* )
    # A sequence of numbers is a tile's shape. It is one value, not a template with arguments.
    (?: (?<=[sS]equence) < (?P<numbers> [-\d,\ ]+ ) > (?P<after_numbers> [^<>,]* ) )?
    (?P<mark> [<>,] | \Z )
    """,
    re.VERBOSE,
)
_OPEN_SEQUENCE = re.compile(r"[sS]equence<[-\d, ]*$")
_LITERAL = re.compile(r"true|false|-?\d+[ul]*")
_LITERALS = re.compile(rf"(?: ?(?:{_LITERAL.pattern}),)+")
_ENTRY_ATTRIBUTE = re.compile(r"kernel_attr\w*|gfx\w+_t")
_NO_ATTRIBUTE = "_,"  # holds its place, so that the later arguments keep their indices
_MARK = re.compile("[<>,]")
_WORD = re.compile(r"\w+")
_BRACKET_OR_COMMA = re.compile(r"[<>(){},]")
_TEMPLATE_HEAD = re.compile(r"(?:void )?(?:(\w+|\(anonymous namespace\))::)*(\w+)<")


class Token(NamedTuple):
    """A piece of a name, up to and with the next `<`, `>` or `,`."""

    text: str  # without namespaces and the mark; `sequence<2, 64>` is `2x64`
    mark: str  # empty at the end of the name
    start: int
    end: int
    is_sequence: bool


@dataclass
class Term:
    """A function, type or value, with its template arguments."""

    text: str
    arguments: list[Term] = field(default_factory=list)
    suffix: str = ""  # what follows the arguments, such as `::Kargs` or `*`

    def __str__(self) -> str:
        inner = f"<{', '.join(map(str, self.arguments))}>" if self.arguments else ""
        return f"{self.text}{inner}{self.suffix}"


class Instance(NamedTuple):
    """One level of a name: a template with its arguments as they are written."""

    scope: str  # the innermost namespace or class around it
    template: str
    arguments: list[str]
    rest: str  # such as `::Kargs`, or a function's parameters


def split_instance(text: str) -> Instance | None:
    """None if the function or type does not begin with a template."""
    head = _TEMPLATE_HEAD.match(text)
    if head is None:
        return None
    arguments, start, depth = [], head.end(), 1
    for found in _BRACKET_OR_COMMA.finditer(text, start):
        mark = found[0]
        if mark != ",":
            depth += 1 if mark in "<({" else -1
        if depth == 0 or (depth == 1 and mark == ","):
            arguments.append(text[start : found.start()].strip())
            start = found.end()
            if depth == 0:
                return Instance(head[1] or "", head[2], list(filter(None, arguments)), text[start:])
    return None


def token_at(name: str, start: int) -> Token:
    found = _TOKEN.match(name, start)
    assert found is not None  # every part of the pattern can be empty
    text, numbers, after_numbers, mark = found.groups()
    text = _shape(numbers, after_numbers) if numbers else text
    return Token(without_namespaces(text).strip(), mark, start, found.end(), bool(numbers))


def token_start(name: str, position: int, earliest: int) -> int:
    """Where the token that holds `position` begins, given that one begins at `earliest`."""
    sequence = _OPEN_SEQUENCE.search(name, max(earliest, position - _LONGEST_SEQUENCE), position)
    if sequence and token_at(name, sequence.start()).is_sequence:
        return sequence.start()
    return max(earliest, *(name.rfind(mark, earliest, position) + 1 for mark in "<>,"))


def tokens(name: str, start: int = 0) -> Iterator[Token]:
    while True:
        token = token_at(name, start)
        yield token
        if not token.mark:
            return
        start = token.end


def without_namespaces(text: str) -> str:
    """`Kernel<half>` for `ck_tile::Kernel<ck_tile::half>`."""
    return _NAMESPACE.sub("", text) if "::" in text else text


def is_literal(text: str) -> bool:
    """Whether an argument is a bare number or truth value, which alone tells a reader nothing."""
    return _LITERAL.fullmatch(text) is not None


def parse_name(name: str) -> Term:
    """The function and its template arguments, without namespaces, result or parameters."""
    # Every token is needed, and finding all at once is twice as fast as `tokens`.
    (head, _, _, mark), *row = _TOKEN.findall(without_namespaces(name))
    function = Term(_without_result(head).partition("(")[0].strip())
    if "(" in head or mark != "<":
        return function

    open_templates, depth = [function], 1
    current = function
    for text, numbers, after_numbers, next_mark in row:
        if depth > MAX_NAME_DEPTH:
            current.arguments = [Term("…")]
        elif mark == ">":
            current.suffix += text.strip()
        else:
            current = Term((_shape(numbers, after_numbers) if numbers else text).strip())
            open_templates[-1].arguments.append(current)

        mark = next_mark
        if mark == "<":
            depth += 1
            if depth <= MAX_NAME_DEPTH:
                open_templates.append(current)
        elif mark == ">":
            if depth <= MAX_NAME_DEPTH:
                current = open_templates.pop()
            depth -= 1
            if depth == 0:
                break
    return function


def title(name: str) -> str:
    """What a person calls the kernel: its function, or the class that CK Tile's entry runs."""
    function = _function_name(name)
    if function == _ENTRY:
        return _entry_class(name) or function
    return function or name[:_TITLE_CHARACTERS]


def name_without_signature(name: str) -> str:
    """The function with its template arguments, but without namespaces, result or parameters."""
    return re.sub(r"(?<=[\w>])\(.*\)$", "", without_namespaces(name).replace("void ", "", 1))


def qualified_name(name: str) -> str:
    """The name of the function, with its namespaces."""
    depth, end = 0, len(name)
    while name.endswith(")") and end and (depth or end == len(name)):
        end -= 1
        depth += (name[end] == ")") - (name[end] == "(")
    return name[:end].replace("void ", "", 1) if name.startswith("void ") else name[:end]


def as_in_cpp(name: str) -> str:
    """LLVM's demangler has other words than C++ for two types, and names unnamed namespaces."""
    name = name.replace("std::bfloat16_t", "__bf16").replace("(anonymous namespace)::", "")
    return re.sub(r"(?<!::)\bhalf\b(?!::|<)", "_Float16", name)


def text_after_function(name: str) -> str | None:
    """The template arguments and parameters as written; None if the function is no template."""
    return name.partition("<")[2] or None


def is_entry(name: str) -> bool:
    """Whether this is CK Tile's `kentry`, whose own name says nothing about the kernel."""
    return _function_name(name) == _ENTRY


def without_entry_attribute(name: str) -> str:
    """The name with `_` for the `kernel_attr<...>` or `gfx9_t` that `kentry` may have first."""
    start = name.find("<") + 1
    if not start or _LITERALS.match(name, start) or not is_entry(name):
        return name
    arguments = list(islice(_arguments_from(name, start), 2))
    if len(arguments) < 2 or not _is_entry_attribute(*arguments):
        return name
    return f"{name[:start]}{_NO_ATTRIBUTE}{name[arguments[1].start :]}"


def enclosing_template(name: str, start: int, reach: int) -> tuple[str, int] | None:
    """The template that has an argument at `start`, and that argument's index.

    It reads backwards, and gives None if the template is more than `reach` characters away.
    """
    backwards = name[max(0, start - reach) : start][::-1]
    depth = index = 0
    for found in _MARK.finditer(backwards):
        mark = found.group()
        if mark == ">":
            depth += 1
        elif mark == ",":
            index += depth == 0
        elif depth > 0:
            depth -= 1
        else:
            word = _WORD.match(backwards, found.end())
            return (word.group()[::-1] if word else ""), index
    return None


def _shape(numbers: str, after_numbers: str) -> str:
    return numbers.replace(", ", "x") + after_numbers


def _without_result(text: str) -> str:
    return text[len("void ") :] if text.startswith("void ") else text


def _function_name(name: str) -> str:
    head = name[:_HEAD_CHARACTERS].partition("<")[0].replace("(anonymous namespace)", "")
    qualified = head.partition("(")[0].strip()
    return qualified.rpartition("::")[2].rpartition(" ")[2]


def _arguments_from(name: str, start: int) -> Iterator[Token]:
    """The first token of each argument of one template, from the argument at `start` on."""
    depth, mark = 1, ","
    for token in tokens(name, start):
        if depth == 1 and mark == ",":
            yield token
        mark = token.mark
        depth += (mark == "<") - (mark == ">")
        if depth == 0:
            return


def _is_entry_attribute(first: Token, second: Token) -> bool:
    """Launch bounds come before the kernel's class, so a type before them is an attribute."""
    return is_literal(second.text) or _ENTRY_ATTRIBUTE.fullmatch(first.text) is not None


def _entry_class(name: str) -> str | None:
    """`Kernel` in `kentry<[attribute,] bounds..., Kernel, arguments...>`."""
    name = without_entry_attribute(name)
    start = name.find("<") + 1
    if not start:
        return None
    if name.startswith(_NO_ATTRIBUTE, start):
        start += len(_NO_ATTRIBUTE)
    bounds = _LITERALS.match(name, start)
    kernel = token_at(name, bounds.end() if bounds else start).text
    return None if is_literal(kernel) else kernel

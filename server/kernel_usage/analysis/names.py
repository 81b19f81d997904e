"""Demangled names, and their template arguments as a tree."""

import contextlib
import re
from dataclasses import dataclass, field
from functools import lru_cache

import pycxxfilt

_NAMESPACE = re.compile(r"(?:(?<![\w>])\w+|\(anonymous namespace\))::")
_SEQUENCE = re.compile(r"[sS]equence<([-\d, ]+)>")


@lru_cache(maxsize=1 << 14)
def demangle(symbol: str) -> str:
    """LLVM's demangler reads all of CK's names; the C++ runtime's is the fallback."""
    if not symbol.startswith(("_Z", "?")):
        return symbol
    with contextlib.suppress(ValueError):
        if name := pycxxfilt.demangle(symbol):
            return name
    import cxxfilt  # it looks for libstdc++ when imported

    with contextlib.suppress(cxxfilt.Error, UnicodeError):
        return str(cxxfilt.demangle(symbol))
    return symbol


@dataclass
class Term:
    text: str
    arguments: list["Term"] = field(default_factory=list)
    suffix: str = ""

    def __str__(self) -> str:
        inner = f"<{', '.join(map(str, self.arguments))}>" if self.arguments else ""
        return f"{self.text}{inner}{self.suffix}"


def parse_name(name: str) -> Term:
    """The function and its template arguments, without namespaces, result or parameters."""
    text = _NAMESPACE.sub("", name).removeprefix("void ")
    text = _SEQUENCE.sub(lambda numbers: numbers[1].replace(", ", "x"), text)
    first, *pieces = re.split(r"([<>,])", text)
    if "(" in first:
        return Term(first.partition("(")[0])
    path = [Term(first)]
    for mark, word in zip(pieces[::2], pieces[1::2], strict=True):
        if mark != "<" and len(path) > 1:
            path.pop()
        if mark != ">":
            path[-1].arguments.append(Term(word.strip()))
            path.append(path[-1].arguments[-1])
        elif len(path) > 1:
            path[-1].suffix += word.strip()
        else:
            break
    return path[0]


def name_tree(name: str, width: int = 96, most_lines: int = 120) -> str:
    """Arguments that do not fit on a line go below it. A long term is spelt out only once."""
    lines: list[str] = []
    seen: set[str] = set()
    pending = [(parse_name(name), "")]
    while pending and len(lines) < most_lines:
        term, indent = pending.pop()
        flat = str(term)
        if len(indent + flat) <= width or not term.arguments:
            lines.append(indent + flat)
        elif flat in seen:
            lines.append(f"{indent}{term.text}<as above>{term.suffix}")
        else:
            seen.add(flat)
            lines.append(
                f"{indent}{term.text}<>{term.suffix}" if term.suffix else indent + term.text
            )
            inner = indent + "  "
            pending += [
                (one, inner) for one in reversed(_packed(term.arguments, width - len(inner)))
            ]
    return "\n".join([*lines, "…"] if pending else lines)


def _packed(arguments: list[Term], width: int) -> list[Term]:
    """Joins neighbours that are plain values, as far as a line holds them."""
    lines: list[Term] = []
    for argument in arguments:
        joined = f"{lines[-1].text}, {argument.text}" if lines else ""
        if lines and not lines[-1].arguments and not argument.arguments and len(joined) <= width:
            lines[-1] = Term(joined)
        else:
            lines.append(argument)
    return lines

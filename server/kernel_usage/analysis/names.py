"""A kernel's name for people to read: demangled, and with its template arguments as a tree."""

from kernel_usage.analysis.demangler import demangle
from kernel_usage.parse.cpp_names import Term, parse_name

__all__ = ["demangle", "name_tree"]

_LONGEST_LINE = 1000  # only a symbol that could not be demangled comes near this


def name_tree(name: str, width: int = 96, most_lines: int = 120) -> str:
    """Arguments that do not fit on a line go below it. A long term is spelt out only once."""
    lines: list[str] = []
    spelt_out: set[str] = set()
    pending = [(parse_name(name), "")]
    while pending and len(lines) < most_lines:
        term, indent = pending.pop()
        flat = str(term)
        if len(indent + flat) <= width or not term.arguments:
            lines.append(indent + flat)
        elif flat in spelt_out:
            lines.append(f"{indent}{term.text}<as above>{term.suffix}")
        else:
            spelt_out.add(flat)
            lines.append(indent + (f"{term.text}<>{term.suffix}" if term.suffix else term.text))
            deeper = indent + "  "
            below = _packed(term.arguments, width - len(deeper))
            pending += [(argument, deeper) for argument in reversed(below)]
    if pending:
        lines.append("…")
    return "\n".join(map(_cut, lines))


def _packed(arguments: list[Term], width: int) -> list[Term]:
    """Joins neighbours that are plain values, as far as a line holds them."""
    lines: list[Term] = []
    for argument in arguments:
        both_are_plain = bool(lines) and not lines[-1].arguments and not argument.arguments
        if both_are_plain and len(joined := f"{lines[-1].text}, {argument.text}") <= width:
            lines[-1] = Term(joined)
        else:
            lines.append(argument)
    return lines


def _cut(line: str) -> str:
    return line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]}…"

"""Demangles symbols, so that no symbol can crash this process or use up its memory.

The native demanglers recurse, so a name nested 30,000 deep overflows their stack. A symbol may also
refer back to its own parts, so 300 characters can spell a name of many gigabytes. Symbols that
could do either go to a child process, and stay mangled if they end it.
"""

import atexit
import contextlib
import os
import re
import subprocess
import sys
import threading
from functools import lru_cache

from kernel_usage.kernels import demangler_process
from kernel_usage.kernels.cpp_names import MAX_SYMBOL_CHARACTERS, Term, parse_name

_HARMLESS_LENGTH = 2048  # each level of nesting takes at least one character
_HARMLESS_REFERENCES = 10  # each one can at most double the name
# `S_` is left out: it is the symbol's first word, mostly a namespace, so it cannot compound.
_BACK_REFERENCE = re.compile(r"S[0-9A-Z]{1,3}_|T[0-9]{0,4}_")
_PACK_EXPANSIONS = ("Dp", "sp")  # one inside another multiplies the name by a pack's length


@lru_cache(maxsize=1 << 14)
def demangle(symbol: str) -> str:
    """The C++ name, or the symbol itself if it is not mangled or is past the limits."""
    if not symbol.startswith(("_Z", "?")) or len(symbol) > MAX_SYMBOL_CHARACTERS:
        return symbol
    if _is_harmless(symbol):
        return demangler_process.demangle_unguarded(symbol)
    # A line end would put the child's answers out of step, and no compiler writes one.
    return _child.demangle(symbol) if symbol.isprintable() else symbol


def _is_harmless(symbol: str) -> bool:
    return (
        symbol.startswith("_Z")  # Microsoft's scheme has other references
        and len(symbol) <= _HARMLESS_LENGTH
        and sum(map(symbol.count, _PACK_EXPANSIONS)) <= 1
        and len(_BACK_REFERENCE.findall(symbol)) <= _HARMLESS_REFERENCES
    )


class _ChildDemangler:
    """One child process, started when first needed and again after a symbol has ended it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def demangle(self, symbol: str) -> str:
        """The child's answer, or the symbol itself if the child died of it."""
        with self._lock:
            try:
                answer = self._ask(symbol)
            except BaseException:
                self.stop()  # an answer that is left unread would be taken for the next symbol's
                raise
            if answer.endswith(b"\n"):
                return answer[:-1].decode()
            self.stop()
            return symbol

    def stop(self) -> None:
        """Ends the child, if there is one."""
        process, self._process = self._process, None
        if process is not None:
            process.kill()
            with contextlib.suppress(BrokenPipeError), process:
                pass  # leaving the block closes the pipes and waits

    def forget(self) -> None:
        """After a fork, the child process and its pipes still belong to the parent."""
        self._lock, self._process = threading.Lock(), None

    def _ask(self, symbol: str) -> bytes:
        if self._process is None or self._process.poll() is not None:
            self.stop()
            self._process = subprocess.Popen(
                [sys.executable, "-P", demangler_process.__file__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            )
        requests, answers = self._process.stdin, self._process.stdout
        assert requests is not None
        assert answers is not None
        try:
            requests.write(symbol.encode() + b"\n")
            requests.flush()
        except BrokenPipeError:
            return b""
        return answers.readline()


_child = _ChildDemangler()
atexit.register(_child.stop)
os.register_at_fork(after_in_child=_child.forget)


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

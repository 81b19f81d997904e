"""Has LLVM print a module before and after its optimiser, to see what it started from."""

from __future__ import annotations

import re
from typing import NamedTuple

# The first pass that looks at all users of anything, and one of the last passes of all.
DUMP_FLAGS = ("-mllvm", "-print-before=ipsccp,constmerge")

_START = re.compile(r"(?m)^(?:; )?\*\*\* IR Dump Before (\w+) .*\n")
_LAST_LINE = re.compile(r"(?m)^!\d+ = .*\n(?!!\d)")  # a module ends with its numbered metadata
_VARIABLE = re.compile(r'(?m)^@"?([^\s"]+)"? = (?:[\w()]+ )*?global (\[[^\]]*\]|\S+)')
_NOINLINE = re.compile(r"(?m)^; Function Attrs: .*\bnoinline\b.*\ndefine [^@]*(@[^(]+\()")


class Dumps(NamedTuple):
    """What they show. `altered_variables` is None without the module at the start and the end."""

    altered_variables: list[str] | None = None  # those that were removed, split or made constant
    calls_noinline: bool = False


def split_off_dumps(output: str) -> tuple[str, Dumps]:
    """The rest of a compiler's output, and what the dumps show."""
    rest, passes, modules, position = [], [], [], 0
    while "IR Dump" in output and (start := _START.search(output, position)):
        last = _LAST_LINE.search(output, start.end())
        rest.append(output[position : start.start()])
        position = last.end() if last else len(output)
        passes.append(start[1])
        modules.append(output[start.end() : position])
    text = "".join([*rest, output[position:]])
    if not passes or (passes[0], passes[-1]) != ("IPSCCPPass", "ConstantMergePass"):
        return text, Dumps()
    first, last_module = modules[0], modules[-1]
    altered = set(_VARIABLE.findall(first)) - set(_VARIABLE.findall(last_module))
    is_called = (first.count(function) > 1 for function in _NOINLINE.findall(first))
    return text, Dumps(sorted(name for name, _ in altered), any(is_called))

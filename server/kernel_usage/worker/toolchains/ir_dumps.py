"""Has LLVM print a module before and after its optimiser, to see what became of the variables."""

from __future__ import annotations

import re

# The first pass that looks at all users of anything, and one of the last passes of all.
DUMP_FLAGS = ("-mllvm", "-print-before=ipsccp,constmerge")

_START = re.compile(r"(?m)^(?:; )?\*\*\* IR Dump Before (\w+) .*\n")
_LAST_LINE = re.compile(r"(?m)^!\d+ = .*\n(?!!\d)")  # a module ends with its numbered metadata
_VARIABLE = re.compile(r'(?m)^@"?([^\s"]+)"? = (?:[\w()]+ )*?global (\[[^\]]*\]|\S+)')


def split_off_dumps(output: str) -> tuple[str, list[str] | None]:
    """The rest of a compiler's output, and the variables that were removed, split or made constant.

    Those are None unless the output shows the module at the start and at the end.
    """
    rest, passes, variables, position = [], [], [], 0
    while "IR Dump" in output and (start := _START.search(output, position)):
        last = _LAST_LINE.search(output, start.end())
        rest.append(output[position : start.start()])
        position = last.end() if last else len(output)
        passes.append(start[1])
        variables.append(set(_VARIABLE.findall(output, start.end(), position)))
    text = "".join([*rest, output[position:]])
    if not passes or (passes[0], passes[-1]) != ("IPSCCPPass", "ConstantMergePass"):
        return text, None
    return text, sorted(name for name, _ in variables[0] - variables[-1])

"""Compares what a batch made of a unit with what a plain compile made of it."""

from __future__ import annotations

import re

from kernel_usage.model.code import NO_CODE
from kernel_usage.model.compiling import CompileResult
from kernel_usage.parse.logs.remark_blocks import REMARK_ORDER

_FUNCTION = re.compile(r"^([\w$.]+):[ \t]*;\s*@\1\n(.*?)^\.Lfunc_end\d+:", re.MULTILINE | re.DOTALL)
_COMMENT = re.compile(r"[ \t]*;.*")
# A label has the number of its function in the module, or a count of the labels before it.
_NUMBERED_LABEL = re.compile(r"\.L(?:BB|JTI)\d+_|\.L(?:tmp|post_getpc|func_begin)\d+")
_ONLY_FOR_DEBUGGERS = re.compile(r"\s*(?:\.(?:loc|file|cfi_\w+)\b|\.L:|$)")


def is_same_code(batched: CompileResult, plain: CompileResult) -> bool:
    """Whether they have the same kernels with the same figures and instructions."""
    if _figures(batched) != _figures(plain):
        return False
    ours, theirs = (
        instructions_by_function(batched.assembly),
        instructions_by_function(plain.assembly),
    )
    has_every_kernel = all(kernel.kernel in ours for kernel in batched.kernels)
    return has_every_kernel and all(theirs.get(name) == lines for name, lines in ours.items())


def instructions_by_function(assembly: str) -> dict[str, list[str]]:
    """Without comments, and without the numbers that depend on a function's place in the file."""
    functions = {}
    for name, body in _FUNCTION.findall(assembly):
        lines = _NUMBERED_LABEL.sub(".L", _COMMENT.sub("", body)).splitlines()
        functions[name] = [line for line in lines if not _ONLY_FOR_DEBUGGERS.match(line)]
    return functions


def _figures(result: CompileResult) -> dict[str, list[object]]:
    return {
        one.kernel: [
            *(getattr(one, name) for name in REMARK_ORDER),
            (one.code or NO_CODE).get("data"),
        ]
        for one in result.kernels
    }

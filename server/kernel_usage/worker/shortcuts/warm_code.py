"""Writes C++ that instantiates all that a kernel needs, but not the kernel itself.

Clang generates code for every kernel that is instantiated. So the kernel's template is written out
again as a plain device function, which nothing calls:

    template <class Gemm> __global__ void run(Arguments a) { Gemm::run(a); }    // in the headers
    template <class Gemm> __device__ inline void own(Arguments a) { Gemm::run(a); }
    __device__ inline auto own_use() { return &own<Tile<128, 64>>; }
"""

from __future__ import annotations

import os
import re
from typing import Sequence

from kernel_usage.model.protocol import Instantiation
from kernel_usage.worker.batching.preprocessed import KERNEL_ATTRIBUTE, body_after, place_of
from kernel_usage.worker.shortcuts.shortcut import NotTaken

_DEVICE = "__attribute__((device)) inline"
_MARKER = re.compile(r"(?m)^# \d.*")
_TEMPLATE_HEAD = re.compile(r"\btemplate\s*<[^;]*>")


def instantiating_code(kernels: Sequence[Instantiation], head: str) -> str:
    """For kernels whose templates are defined in the preprocessed `head`. Raises NotTaken."""
    return "".join(
        _code_for(kernel, f"kernel_usage_{number}", head) for number, kernel in enumerate(kernels)
    )


def _code_for(kernel: Instantiation, own_name: str, head: str) -> str:
    template_head, rest = _definition_of(kernel, head)
    code = (
        f"{template_head}\n{_DEVICE} void {own_name}{rest}\n"
        f"{_DEVICE} auto {own_name}_use() {{ return &{own_name}<{kernel.arguments}>; }}\n"
    )
    return f"namespace {kernel.scope} {{\n{code}}}\n" if kernel.scope else code


def _definition_of(kernel: Instantiation, head: str) -> tuple[str, str]:
    """Its `template <...>`, and all that follows its name. The line tells overloads apart."""
    name, found = re.compile(rf"\b{re.escape(kernel.template)}\s*(?=\()"), []
    for attribute in KERNEL_ATTRIBUTE.finditer(head):
        body = body_after(head, attribute.end())
        if body and (named := name.search(head, attribute.end(), body[0])):
            start = max(head.rfind(end, 0, attribute.start()) for end in ";{}") + 1
            before = _TEMPLATE_HEAD.search(_MARKER.sub("", head[start : attribute.start()]))
            file, line = place_of(head, attribute.start())
            if before and os.path.basename(file) == kernel.file_name and line <= kernel.line:
                found.append((line, before[0], _MARKER.sub("", head[named.end() : body[1] + 1])))
    if not found:
        raise NotTaken("the kernel is defined after the first edited line")
    return max(found)[1:]

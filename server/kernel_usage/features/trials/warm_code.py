"""Writes C++ that instantiates all that a kernel needs, but not the kernel itself.

Clang generates code for every kernel that is instantiated. So the kernel's template is written out
again as a plain device function, which nothing calls.
"""

import re

from kernel_usage.features.parameters.unit_sources import UnitSources
from kernel_usage.files import digest_of
from kernel_usage.kernels.cpp_names import split_instance
from kernel_usage.kernels.demangler import demangle
from kernel_usage.model.kernel import Kernel

_PAIRS = {"(": ")", "{": "}"}


def warming_code(kernel: Kernel, sources: UnitSources) -> str:
    """Empty if the kernel is no template, or its definition is not found."""
    instance = split_instance(demangle(kernel.kernel))
    path, _, position = (kernel.source or "").partition(":")
    file = next((name for name in sources.texts if f"/{path}".endswith(f"/{name}")), None)
    if instance is None or file is None or not position.partition(":")[0].isdecimal():
        return ""
    source, line = sources.parsed(file), int(position.partition(":")[0])
    names = re.finditer(rf"\b{re.escape(instance.template)}\s*\(", source.code)
    name = max(
        (one for one in names if source.line_at(one.start()) <= line),
        key=re.Match.start,
        default=None,
    )
    heads = list(re.finditer(r"\btemplate\s*<", source.code[: name.start()])) if name else []
    head = source.spans_at(heads[-1].end() - 1) if heads else None
    if name is None or head is None:
        return ""
    body = source.code.find("{", _end_of(source.code, name.end() - 1))
    text, own = sources.texts[file], f"kernel_usage_{digest_of(kernel.kernel)}"
    scope = demangle(kernel.kernel).removeprefix("void ").partition("<")[0].rpartition("::")[0]
    # LLVM's demangler has other words than C++ for these types.
    arguments = re.sub(r"\bhalf\b", "_Float16", ", ".join(instance.arguments)).replace(
        "std::bfloat16_t", "__bf16"
    )
    code = (
        f"{text[heads[-1].start() : head[1]]}\n__attribute__((device)) inline void {own}"
        f"{text[name.end() - 1 : _end_of(source.code, body)]}\n"
        f"__attribute__((device)) inline auto {own}_use() {{ return &{own}<{arguments}>; }}\n"
    )
    return f"namespace {scope} {{\n{code}}}\n" if scope else code


def _end_of(code: str, opening: int) -> int:
    """After the bracket that closes the one at `opening`."""
    bracket, depth = code[opening], 0
    for found in re.compile(
        re.escape(bracket) + "|" + re.escape(_PAIRS.get(bracket, bracket))
    ).finditer(code, opening):
        depth += 1 if found[0] == bracket else -1
        if depth == 0:
            return found.end()
    return len(code)

"""Reads PTX, and what cuobjdump and nvdisasm print: SASS and resource usage."""

import re
from collections.abc import Iterator
from math import prod

from kernel_usage.isa.instructions import UNSTABLE, Instruction, LabelNumbers, summarise
from kernel_usage.model.kernel import Kernel

_ARCH = re.compile(r"(?:^arch = |code for |\.target\s+)(sm_\d+[af]?)", re.MULTILINE)
_PTX_ENTRY = re.compile(r"\.entry\s+([\w$]+)(.*?)^\{(.*?)^\}", re.MULTILINE | re.DOTALL)
_PTX_STATEMENT = re.compile(r"^\s*\{?\s*([$\w]+:|[@a-z][^;]*;)", re.MULTILINE)
_SASS_FUNCTION = re.compile(r'Function : (\S+)|\.other\s+([^\s,]+),@"STO_CUDA_ENTRY')
_SASS_STATEMENT = re.compile(
    r"^(\.L_\w+:)|/\*([0-9a-f]{4,})\*/\s+([@A-Z][^;\n]*?)\s*;", re.MULTILINE
)
_RESOURCES = re.compile(r"Function (\S+):\s+REG:(\d+) STACK:(\w+) SHARED:(\d+)")
_LABEL = re.compile(r"\$L__\w+|\bL?BB\d+_\d+|\.L_\w+")
_KINDS = {
    "ptx": {
        "tensor_core": r"(wg|w)?mma\.(?!load|store|fence|commit|wait)|tcgen05\.mma",
        "shared": r"(ld|st|atom|red)\S*\.shared|(ld|st)matrix",
        "local": r"(ld|st)\S*\.local",
        "other": r"(ld|st)\.(param|const)",
        "global": r"(ld|ldu|st|atom|red|tex)\.|cp\.async\.(?!commit|wait)",
        "fma": r"fma\.",
        "barriers": r"bar\.|barrier\.|mbarrier\.",
        "branches": r"(bra|brx|call|ret|exit)\b",
    },
    "sass": {
        "tensor_core": r"(UTC)?[HIDBQO]G?MMA",
        "global": r"(LDG|STG|LDGSTS|ATOMG|REDG?|LD|ST|UTMALDG|UTMASTG)\b",
        "shared": r"(LDS|STS|LDSM|STSM|ATOMS)\b",
        "local": r"(LDL|STL)\b",
        "fma": r"[FDH]FMA",
        "barriers": r"(BAR|SYNCS)\b",
        "branches": r"(BRA|BRX|JMP|CALL|RET|EXIT)\b",
    },
}


def is_ptx(start: str) -> bool:
    return bool(re.search(r"^\.version \d.*\n+(//.*\n+)*\.target\s+sm_", start, re.MULTILINE))


def is_cuda_dump(start: str) -> bool:
    marks = r"^Fatbin \w+ code:|^Resource usage:|code for sm_\d|\.elftype\s+@|EF_CUDA_SM"
    return bool(re.search(marks, start, re.MULTILINE) or _RESOURCES.search(start))


def parse_ptx(text: str) -> list[Kernel]:
    """PTX registers are virtual, so they go with the code and never into the figures."""
    arch = _ARCH.search(text)
    kernels = []
    for symbol, directives, body in _PTX_ENTRY.findall(text):
        kernel = Kernel(symbol, arch=arch[1] if arch else None, vendor="nvidia")
        if size := re.search(r"\.(?:max|req)ntid ([\d, ]+)", directives):
            kernel.workgroup_size = prod(map(int, re.findall(r"\d+", size[1])))
        virtual = sum(map(int, re.findall(r"\.reg\s[^;<]*<(\d+)>", body)))
        kernel.code = {**summarise(_ptx_instructions(body)), "form": "ptx"}
        kernel.code["virtual_registers"] = virtual
        kernels.append(kernel)
    return kernels


def parse_cuda_dump(text: str, assumed_arch: str | None) -> list[Kernel]:
    """A kernel's resource line and its SASS become one record, where the dump has both."""
    kernels: list[Kernel] = []
    for part in re.split(r"^Fatbin \w+ code:", text, flags=re.MULTILINE):
        named = _ARCH.search(part)
        arch = named[1] if named else assumed_arch
        found: dict[str, Kernel] = {}
        for symbol, registers, stack, shared in _RESOURCES.findall(part):
            found[symbol] = _kernel_with_resources(symbol, arch, int(registers), stack, int(shared))
        for symbol, body in _sass_functions(part):
            kernel = found.setdefault(symbol, Kernel(symbol, arch=arch, vendor="nvidia"))
            kernel.code = {**summarise(_sass_instructions(body)), "form": "sass"}
        kernels += found.values()
    return kernels


def cuda_instructions(text: str, kernel: Kernel) -> list[Instruction]:
    """Empty if the listing no longer has this very code."""
    listings = [_ptx_instructions(b) for s, _, b in _PTX_ENTRY.findall(text) if s == kernel.kernel]
    listings += [_sass_instructions(b) for s, b in _sass_functions(text) if s == kernel.kernel]
    digest = (kernel.code or {}).get("digest")
    return next((listing for listing in listings if summarise(listing)["digest"] == digest), [])


def _kernel_with_resources(
    symbol: str, arch: str | None, registers: int, stack: str, shared: int
) -> Kernel:
    kernel = Kernel(symbol, arch=arch, vendor="nvidia", registers=registers, shared_memory=shared)
    kernel.dynamic_stack = not stack.isdigit()
    kernel.stack_frame = int(stack) if stack.isdigit() else None
    if kernel.stack_frame == 0:
        kernel.spill_stores = kernel.spill_loads = 0  # they would need a stack
    if arch is None and shared >= 1024:
        kernel.approximate = ("shared_memory",)
    elif arch and int(re.sub(r"\D", "", arch)) >= 90 and shared >= 1024:
        kernel.shared_memory = shared - 1024  # from sm_90, it counts the system's own kilobyte
    return kernel


def _sass_functions(text: str) -> Iterator[tuple[str, str]]:
    starts = list(_SASS_FUNCTION.finditer(text))
    for start, following in zip(starts, [*starts[1:], None], strict=False):
        yield start[1] or start[2], text[start.end() : following.start() if following else None]


def _ptx_instructions(body: str) -> list[Instruction]:
    statements = _PTX_STATEMENT.findall(re.sub(r"//.*", "", body))
    return _instructions([(None, " ".join(text.rstrip(";").split())) for text in statements], "ptx")


def _sass_instructions(body: str) -> list[Instruction]:
    statements = [
        (hex(int(address, 16)) if address else None, label or " ".join(text.split()))
        for label, address, text in _SASS_STATEMENT.findall(body)
        if text != "NOP"
    ]
    return _instructions(statements, "sass")


def _instructions(statements: list[tuple[str | None, str]], form: str) -> list[Instruction]:
    """Statements come with their address, if any. A loop is what a backward branch spans."""
    seen: dict[str | None, int] = {}
    loop_ends: dict[int, int] = {}
    for index, (address, text) in enumerate(statements):
        branch = re.search(r"\b(?:bra|BRA)\b.*?([$.\w]+)\)?$", text)
        if branch and branch[1] in seen:
            loop_ends[seen[branch[1]]] = index
        seen[text[:-1] if text.endswith(":") else address] = index
    labels, instructions = LabelNumbers(), []
    for index, (_, text) in enumerate(statements):
        operation = re.sub(r"^@\S+ ", "", text).partition(" ")[0]
        kinds = (kind for kind, start in _KINDS[form].items() if re.match(start, operation))
        kind = "label" if text.endswith(":") else next(kinds, "other")
        depth = sum(start <= index <= end for start, end in loop_ends.items())
        local = ("stores" if operation[0] in "sS" else "loads") if kind == "local" else None
        shape = operation if kind == "tensor_core" else None
        text = UNSTABLE.sub("", _LABEL.sub(labels, text))
        instructions.append(Instruction(text, kind, depth, local, shape))
    return instructions

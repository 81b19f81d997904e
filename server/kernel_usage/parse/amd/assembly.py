"""Reads the kernels of an AMDGPU assembly file, whether a compiler or a person wrote it.

Up to three parts of the file describe a kernel: its metadata, its descriptor, and LLVM's comment
after it. Any one of them is enough to list the kernel.
"""

from __future__ import annotations

import re
from functools import lru_cache

from kernel_usage.isa.accesses import lds_access, writes_memory
from kernel_usage.isa.amd import Function, only_traps, read_function
from kernel_usage.isa.hazards.clobbers import AsmSources
from kernel_usage.isa.hazards.search import HazardSearch
from kernel_usage.isa.instructions import summarise
from kernel_usage.isa.likeness import likeness_of
from kernel_usage.isa.loop_figures import add_loop_figures
from kernel_usage.isa.promoted_arrays import keeps_arrays_in_lds
from kernel_usage.model.kernel import Kernel
from kernel_usage.parse.amd.code_object import (
    apply_descriptor,
    arch_of_target,
    kernel_from_metadata,
)
from kernel_usage.parse.amd.constant_data import ConstantData
from kernel_usage.parse.amd.descriptors import descriptors_in_assembly
from kernel_usage.parse.amd.disassembly import disassembly_as_assembly, is_disassembly
from kernel_usage.parse.amd.kernel_info import kernel_infos
from kernel_usage.parse.amd.metadata import metadata_entries

_TARGET = re.compile(r"\.amd(?:gcn_target|_amdgpu_isa)[ \t]+(\S+)")
_V2_TARGET = re.compile(r"\.hsa_code_object_isa[ \t]+(\d\d?), *(\d), *(\d\d?)\b")
_DECLARATIONS = (
    re.compile(r'\.type[ \t]+"?([^\s",]+)"?,[ \t]*@function'),
    re.compile(r'\.amd(?:hsa|gpu_hsa)_kernel[ \t]+"?([^\s";]+)'),
)
_LABEL = re.compile(r'\n[ \t]*"?(?=([^\s":;]+))\1"?:')  # the look-ahead saves backtracking
_CODE_SIZE = re.compile(r"; codeLenInByte = (\d{1,15})\b")
_SHORTEST_INSTRUCTION = 4
_NAMES_A_SYMBOL = re.compile(r"@(?:rel32|gotpcrel)")
_CALLEE = re.compile(r"(?<![\w.$])([\w.$]+)@(?:rel|gotpcrel)")
# Strings and ";" comments are matched only so that a "//" or "/*" inside them is left alone.
_C_COMMENT = re.compile(r'"[^"\n]*"|;[^\n]*|(//[^\n]*|/\*.*?(?:\*/|\Z))', re.DOTALL)
# Blocks whose lines would pass for instructions.
_DATA_BLOCK = re.compile(
    r"\.(amdgpu_metadata|amd_amdgpu_hsa_metadata|amd_kernel_code_t)\b.*?(?:\.end_\1|\Z)", re.DOTALL
)


def is_amd_assembly(text: str) -> bool:
    """Whether the text has a directive that only AMDGPU assembly has."""
    directives = "amdgcn_target|amdhsa_kernel|amdgpu_hsa_kernel|amdgpu_metadata"
    return bool(re.search(rf"^[ \t]*\.(?:{directives})\s", text, re.MULTILINE))


def parse_assembly(
    text: str, assumed_arch: str | None = None, sources: AsmSources | None = None
) -> list[Kernel]:
    """The file's kernels with their figures and `code`. `assumed_arch` serves if it names none."""
    was_disassembled = is_disassembly(text)
    text = _plain_assembly(text)
    functions = _function_texts(text)
    descriptors, infos = descriptors_in_assembly(text), kernel_infos(text)
    arch, data = named_arch(text), ConstantData(text)

    kernels = []  # each with its symbol, which the metadata may name apart from the kernel
    for entry in metadata_entries(text):
        own_arch = arch or arch_of_target(entry.target) or assumed_arch
        kernel = kernel_from_metadata(entry.fields, own_arch, entry.has_dynamic_lds)
        symbol = re.sub(r"\.kd$", "", str(entry.fields.get(".symbol", kernel.kernel)))
        kernels.append((symbol, kernel))
    others = [*descriptors, *infos]
    if was_disassembled:
        others += [symbol for symbol, body in functions.items() if "s_endpgm" in body]
    described = {symbol for symbol, _ in kernels}
    for symbol in dict.fromkeys(others):
        if symbol not in described:
            kernels.append((symbol, Kernel(symbol, arch=arch or assumed_arch)))

    for symbol, kernel in kernels:
        descriptor, info = descriptors.get(symbol), infos.get(symbol)
        if info and (descriptor is None or info.describes(descriptor)):
            info.complete(kernel)
            kernel.takes_y = descriptor.takes_y if descriptor else None
        elif descriptor:
            apply_descriptor(kernel, descriptor)
        if symbol in functions:
            _add_code(kernel, symbol, functions, data, was_disassembled, sources)
    return [kernel for _, kernel in kernels]


def kernel_of_instructions(text: str, name: str, arch: str | None) -> tuple[Kernel, str] | None:
    """For a text with no descriptor: a kernel without figures, and a listing that names it.

    None unless every line is understood, since any text may mention an instruction.
    """
    listing = f".type {name},@function\n{name}:\n{_plain_assembly(text)}"
    functions = _function_texts(listing)
    ending = [symbol for symbol, body in functions.items() if "s_endpgm" in body]
    if len(ending) != 1 or amd_function(functions[ending[0]]).obstacle:
        return None
    kernel = Kernel(ending[0], arch=named_arch(text) or arch)
    _add_code(kernel, ending[0], functions, ConstantData(listing), was_disassembled=False)
    return kernel, listing


def describe_from(disassembly: str, kernels: list[Kernel]) -> None:
    """Gives kernels whose figures are known their `code` from a disassembly."""
    text = disassembly_as_assembly(disassembly)
    functions, data = _function_texts(text), ConstantData(text)
    for kernel in (kernel for kernel in kernels if kernel.kernel in functions):
        _add_code(kernel, kernel.kernel, functions, data, was_disassembled=True)


def _add_code(
    kernel: Kernel,
    symbol: str,
    functions: dict[str, str],
    data: ConstantData,
    was_disassembled: bool,
    sources: AsmSources | None = None,
) -> None:
    reached = with_callees(symbol, functions, kernel.vgpr_spill)
    describe_code(kernel, list(reached.items()), sources)
    assert kernel.code is not None
    kernel.code["bytes"] = _code_size(functions[symbol], reached[symbol])
    if was_disassembled:  # it spells some operands otherwise than the compiler does
        kernel.code["form"] = "disassembly"
    bodies = (_code_of(functions[name]) for name in reached)
    if digest := data.digest_for(bodies):
        kernel.code["data"] = digest


def describe_code(
    kernel: Kernel,
    functions: list[tuple[str, Function]],
    sources: AsmSources | None = None,
    obstacle: str | None = None,
) -> None:
    """Gives the kernel what only its instructions tell. Its callees follow it in `functions`."""
    instructions = [one for _, function in functions for one in function.instructions]
    kernel.code = summarise(instructions)
    kernel.code["stores"] = sum(one.kind == "global" and writes_memory(one) for one in instructions)
    if functions and only_traps(functions[0][1]):
        kernel.code["only_traps"] = True
    if functions and keeps_arrays_in_lds(kernel, functions[0][1]):
        kernel.code["has_arrays_in_lds"] = True
    if kernel.lds_size == 0 and any(map(lds_access, instructions)):
        kernel.dynamic_lds = True
    search = HazardSearch(kernel, sources or AsmSources(), obstacle=obstacle)
    search.add_functions(functions)
    search.record()
    kernel.code["likeness"] = likeness_of(instructions)
    add_loop_figures(kernel, [function for _, function in functions])
    if any(function.obstacle for _, function in functions):
        kernel.code["needs_assembler"] = True


def function_texts(text: str) -> dict[str, str]:
    """Each function's part of the file, from its label to the next function's, by symbol."""
    return _function_texts(_plain_assembly(text))


@lru_cache(maxsize=2)  # a kernel that is inspected has just been read for its figures
def amd_function(function: str, vgpr_spill: int | None = None) -> Function:
    """The instructions and control-flow graph of one of `function_texts`. Do not change them.

    Give a kernel's `vgpr_spill`, so that its spills can be found without the compiler's comments.
    """
    return read_function(_DATA_BLOCK.sub("", _code_of(function)), vgpr_spill)


@lru_cache(maxsize=2)
def _code_of(function: str) -> str:
    """Without the descriptor, the comments and the debug information that follow."""
    return function.partition("\n.Lfunc_end")[0]


def _code_size(text: str, function: Function) -> int | None:
    """The size of the comment, unless an edit has made it impossible."""
    noted = _CODE_SIZE.search(text)
    count = sum(one.kind != "label" for one in function.instructions)
    is_possible = noted and not function.obstacle and int(noted[1]) >= _SHORTEST_INSTRUCTION * count
    return int(noted[1]) if noted and is_possible else None


def _plain_assembly(text: str) -> str:
    """The text as assembly whose only comments start with a semicolon."""
    if is_disassembly(text):
        return disassembly_as_assembly(text)
    if "//" not in text and "/*" not in text:
        return text
    return _C_COMMENT.sub(lambda found: " " if found[1] else found[0], text)


def named_arch(text: str) -> str | None:
    """The GPU that a directive of the file names."""
    target = _TARGET.search(text)
    if target:
        return arch_of_target(target[1])
    version = _V2_TARGET.search(text)
    return f"gfx{version[1]}{version[2]}{int(version[3]):x}" if version else None


@lru_cache(maxsize=1)  # as amd_function
def _function_texts(text: str) -> dict[str, str]:
    # A function starts at its label. Hand-written files declare it anywhere, often far away.
    declared = {name for declaration in _DECLARATIONS for name in declaration.findall(text)}
    labels = [label for label in _LABEL.finditer(f"\n{text}") if label[1] in declared]
    ends = [*(label.start() for label in labels[1:]), len(text)]
    return {label[1]: text[label.start() : end] for label, end in zip(labels, ends)}


def with_callees(
    kernel: str, functions: dict[str, str], vgpr_spill: int | None
) -> dict[str, Function]:
    """A change in what a kernel calls is a change in the kernel. `vgpr_spill` leaves that out."""
    return {
        symbol: amd_function(functions[symbol], vgpr_spill if symbol == kernel else None)
        for symbol in symbols_reached(kernel, functions)
    }


def symbols_reached(kernel: str, functions: dict[str, str]) -> list[str]:
    """The kernel, and then all of `function_texts` that it calls."""
    reached = [kernel]
    for symbol in reached:
        body = _code_of(functions[symbol])
        if _NAMES_A_SYMBOL.search(body):
            callees = dict.fromkeys(_CALLEE.findall(body))
            reached += [name for name in callees if name in functions and name not in reached]
    return reached

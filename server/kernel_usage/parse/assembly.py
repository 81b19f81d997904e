"""Reads AMDGPU assembly as LLVM prints it."""

from __future__ import annotations

import os
import re
from functools import lru_cache
from typing import Any, Iterator

from kernel_usage.isa.instructions import UNSTABLE, Instruction, LabelNumbers, summarise
from kernel_usage.model.kernel import Kernel
from kernel_usage.parse.code_object import arch_of_target, kernel_from_metadata

_FUNCTION = re.compile(r'^\s*\.type\s+"?([^\s",]+)"?,\s*@function', re.MULTILINE)
_METADATA = re.compile(r"\.amdgpu_metadata\n(.*?)\.end_amdgpu_metadata", re.DOTALL)
_METADATA_FIELD = re.compile(r"^(?:  - |    )(\.\w+): +(\S.*)", re.MULTILINE)
_FILE = re.compile(r'\.file\s+(\d+)\s+(?:"([^"\n]*)"\s+)?"([^"\n]*)"')
_LOOP = re.compile(r"(?:Loop Header:|in Loop: Header=\S+) Depth=(\d+)")
_BLOCK_START = re.compile(r"\.LBB\w+:|; %bb\.")
_LOCAL_LABEL = re.compile(r"\.L\w+")
_KINDS = {
    "matrix": r"v_(mfma|smfmac|wmma|swmmac)",
    "vector": r"v_",
    "lds": r"ds_",
    "scratch": r"scratch_",
    "global": r"(global|flat|t?buffer|image|tensor)_",
    "barriers": r"s_barrier",
    "waits": r"s_(wait|nop|delay|sleep)",
    "branches": r"s_(c?branch|setpc|swappc|set_pc|swap_pc|call|endpgm)",
    "scalar": r"s_",
}
# The comments after a kernel have the VGPRs' own count and the occupancy; the metadata has neither.
_COMMENTS = {"vgprs": "NumVgprs", "agprs": "NumAgprs", "occupancy": "Occupancy"}


def is_amd_assembly(start: str) -> bool:
    return bool(re.search(r"^\s*\.(amdgcn_target|amdhsa_kernel)\s", start, re.MULTILINE))


def parse_assembly(text: str) -> list[Kernel]:
    target = re.search(r"\.amdgcn_target\s+(\S+)", text)
    arch = arch_of_target(target[1]) if target else None
    functions = function_texts(text)
    kernels = []
    for entry in _metadata_entries(text):
        fields = {name: _scalar(value) for name, value in _METADATA_FIELD.findall(entry)}
        if ".name" not in fields:
            continue
        kernel = kernel_from_metadata(fields, arch, "hidden_dynamic_lds_size" in entry)
        body = functions.get(kernel.kernel)
        if body:
            for figure, comment in _COMMENTS.items():
                if _comment(body, comment) is not None:
                    setattr(kernel, figure, _comment(body, comment))
                    kernel.approximate = ()
            kernel.code = summarise(_with_callees(kernel.kernel, functions))
            kernel.code["bytes"] = _comment(body, "codeLenInByte")
        kernels.append(kernel)
    return kernels


def function_texts(text: str) -> dict[str, str]:
    """Each function's part of the file, by symbol."""
    starts = list(_FUNCTION.finditer(text))
    ends = [*(start.start() for start in starts[1:]), len(text)]
    return {start[1]: text[start.end() : end] for start, end in zip(starts, ends)}


def source_files(text: str) -> dict[str, str]:
    return {number: os.path.join(folder, name) for number, folder, name in _FILE.findall(text)}


def amd_instructions(function: str, files: dict[str, str] | None = None) -> Iterator[Instruction]:
    labels = LabelNumbers()
    depth, place = 0, None
    for line in function.partition("\n.Lfunc_end")[0].splitlines():
        code, _, comment = line.partition(";")
        words = code.split()
        if _BLOCK_START.match(line):
            depth = 0
        loop = _LOOP.search(comment) if comment else None
        if loop:
            depth = int(loop[1])
        if not words:
            continue
        if words[0].startswith(".LBB"):
            yield Instruction(_LOCAL_LABEL.sub(labels, words[0]), "label", depth)
        elif words[0] == ".loc" and files and words[2] != "0":
            place = f"{files.get(words[1], '?')}:{words[2]}"
        elif not words[0].startswith(".") and not words[0].endswith(":"):
            text = " ".join(words)
            if "." in text or "__" in text:
                text = UNSTABLE.sub("", _LOCAL_LABEL.sub(labels, text))
            kind, spill = _kind(words[0]), _spill(words[0], comment)
            if kind == "global" and (spill or _is_private_buffer(text)):
                kind = "scratch"
            shape = words[0][2:] if kind == "matrix" else None
            yield Instruction(text, kind, depth, spill, shape, place)


def _with_callees(symbol: str, functions: dict[str, str]) -> Iterator[Instruction]:
    """A change in a function that a kernel calls is a change in the kernel."""
    reached = [symbol]
    for name in reached:
        yield from amd_instructions(functions[name])
        if "@rel32" in functions[name] or "@gotpcrel" in functions[name]:
            called = re.findall(r"([\w.$]+)@(?:rel|gotpcrel)", functions[name])
            reached += [c for c in dict.fromkeys(called) if c in functions and c not in reached]


@lru_cache(maxsize=None)
def _kind(mnemonic: str) -> str:
    return next((kind for kind, start in _KINDS.items() if re.match(start, mnemonic)), "other")


def _spill(mnemonic: str, comment: str) -> str | None:
    if "Folded Spill" in comment:
        return "stores"
    if "Folded Reload" in comment:
        return "loads"
    if "Reload Reuse" in comment:
        return "agpr_moves"
    return "lane_moves" if mnemonic in ("v_writelane_b32", "v_readlane_b32") else None


def _is_private_buffer(text: str) -> bool:
    """Targets without scratch instructions reach scratch through the descriptor in s[0:3]."""
    return bool(re.match(r"buffer_\w+ \S+ off, s\[0:3\], (0|s3[23])\b", text))


def _comment(function: str, name: str) -> int | None:
    found = re.search(rf"\n; {name}(?::| =) (\d+)\n", function)
    return int(found[1]) if found else None


def _metadata_entries(text: str) -> list[str]:
    return [e for block in _METADATA.findall(text) for e in re.split(r"\n(?=  - )", block)[1:]]


def _scalar(value: str) -> Any:
    value = re.sub(r"^!str ", "", value).strip()
    if value.isdigit():
        return int(value)
    return {"true": True, "false": False}.get(value, value.strip("'\""))

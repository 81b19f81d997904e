"""The little that batches need to read and write of LLVM's IR."""

from __future__ import annotations

import os
import re
import struct
from typing import Iterable, Sequence

from kernel_usage.worker.toolchains.stages import Contents

_KERNEL = re.compile(r'^define [^@\n]*amdgpu_kernel [^@\n]*@"?([^"(\n]+)"?\((.*)', re.MULTILINE)
_DEBUG_NODE = re.compile(r"^(!\d+) = (?:distinct )?!DI(?:Subprogram|File)\((.*)", re.MULTILINE)
_SYMBOL = re.compile(r'@"?([^\s",()\]]+)')
_OF_THE_UNIT_ID = "__hip_cuid_"
_BLOCK_HEADER = struct.Struct("<II")
_STRING_TABLE = 23
_BEFORE_THE_NAMES = 8  # the block begins with the length of its content
_FIELD = re.compile(r'(\w+): (?:"([^"]*)"|([!\w]+))')


def contents_of(lines: Iterable[str]) -> Contents:
    """A batch's module may have hundreds of megabytes, so only the lines that count are kept."""
    about_kernels: list[str] = []
    kept: set[str] = set()
    pointers: set[str] = set()
    for line in lines:
        if line.startswith("@"):
            name, *named = _SYMBOL.findall(line.partition(' c"')[0])
            if name.startswith("llvm."):
                kept.update(one for one in named if not one.startswith(_OF_THE_UNIT_ID))
            elif named:
                pointers.add(name)
        elif line.startswith("!") or "amdgpu_kernel " in line[:100]:
            about_kernels.append(line)
    return Contents(_kernel_locations("".join(about_kernels)), kept, pointers)


def _kernel_locations(ir: str) -> dict[str, str | None]:
    """Each kernel's place by its symbol, as clang's remarks give it: the line of its `{`."""
    nodes = {
        name: {field: text or word for field, text, word in _FIELD.findall(fields)}
        for name, fields in _DEBUG_NODE.findall(ir)
    }
    locations: dict[str, str | None] = {}
    for symbol, rest in _KERNEL.findall(ir):
        attached = re.search(r"!dbg (!\d+)", rest)
        function = nodes.get(attached[1], {}) if attached else {}
        file = nodes.get(function.get("file", ""), {})
        path = _unescaped(os.path.join(file.get("directory", ""), file.get("filename", "")))
        line = function.get("scopeLine")
        locations[symbol] = f"{path}:{line}:1" if path and line else None
    return locations


def module_wanting(symbols: Sequence[str]) -> str:
    """A module for which a linker must fetch these functions. The optimiser drops its variables."""
    return "".join(
        f'declare void @"{symbol}"()\n'
        f'@wanted{number} = weak_odr addrspace(1) global ptr @"{symbol}"\n'
        for number, symbol in enumerate(symbols)
    )


def without_places(ir: bytes) -> bytes:
    """Without the module's own path, and the offset in the source that inline assembly notes."""
    ir = ir.partition(b"\n")[2] if ir.startswith(b"; ModuleID") else ir
    nodes = set(re.findall(rb"!srcloc (!\d+)", ir))
    return re.sub(rb"\n(!\d+) = !\{i\d+ .*", lambda m: b"" if m[1] in nodes else m[0], ir)


def symbol_names(bitcode: bytes) -> bytes:
    """All the names in a module, without the numbers that tell its unnamed constants apart."""
    position = 4  # after the magic number, blocks follow one another
    while position + _BLOCK_HEADER.size <= len(bitcode):
        kind, words = _BLOCK_HEADER.unpack_from(bitcode, position)
        start = position + _BLOCK_HEADER.size
        position = start + 4 * words
        if (kind >> 2) & 0xFF == _STRING_TABLE:
            names = bitcode[start:position]
            return re.sub(rb"\.\d+", b"", names[_BEFORE_THE_NAMES:]).rstrip(b"\0")
    return bitcode


def _unescaped(text: str) -> str:
    escape = re.compile(rb"\\([0-9A-F]{2}|\\)")
    data = escape.sub(lambda m: m[1] if m[1] == b"\\" else bytes([int(m[1], 16)]), text.encode())
    return data.decode(errors="replace")

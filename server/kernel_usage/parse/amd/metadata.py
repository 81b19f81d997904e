"""AMDGPU metadata in its YAML form, as assembly files hold it and llvm-readelf prints it.

This runs in the worker, where no YAML library can be installed. It reads only each kernel's own
scalar fields, which is all that the figures need.
"""

from __future__ import annotations

import re
from typing import Any, NamedTuple

_KERNEL_LIST = "amdhsa.kernels:"
_FIRST_ENTRY = re.compile(r"\n( *)-( +)(?=\.\w)")
_TARGET = re.compile(r"amdhsa\.target: +(\S+)")
_DOCUMENT_END = re.compile(r"\n *(?:\.\.\.|\.end_amdgpu_metadata)")
_SHAPE = re.compile(r"\.reqd_workgroup_size:" + r"[\s,\[-]+(\d{1,4})" * 3)
_ARGUMENT = re.compile(r"\.offset: +(\d+).*?\.size: +(\d+).*?\.value_kind: +(\w+)", re.DOTALL)
_WHOLE_NUMBER = re.compile(r"0x[0-9a-fA-F]{1,15}|[0-9]{1,15}")


class MetadataEntry(NamedTuple):
    """What the metadata says about one kernel."""

    fields: dict[str, Any]  # by their keys, such as ".vgpr_count"
    target: str  # such as amdgcn-amd-amdhsa--gfx942; empty if the document names none
    has_dynamic_lds: bool


class Argument(NamedTuple):
    """Where one lies among a kernel's. Those that the runtime adds have a `kind` in `hidden_`."""

    offset: int
    size: int
    kind: str


def arguments_of_kernels(text: str) -> dict[str, list[Argument]]:
    """By the kernels' names. LLVM writes the fields in the order of the alphabet."""
    found: dict[str, list[Argument]] = {}
    for document in text.split(_KERNEL_LIST)[1:]:
        for entry in _DOCUMENT_END.split(document, maxsplit=1)[0].split("\n  - ")[1:]:
            for name in re.findall(r"\n    \.name: +(\S.*)", entry):
                places = _ARGUMENT.findall(entry)
                found[_scalar(name)] = [Argument(int(at), int(n), kind) for at, n, kind in places]
    return found


def metadata_entries(text: str) -> list[MetadataEntry]:
    """The kernels of all the metadata documents in the text."""
    entries = []
    for rest in text.split(_KERNEL_LIST)[1:]:
        document = _DOCUMENT_END.split(rest, maxsplit=1)[0]
        target = _TARGET.search(document)
        entries += _entries_of_list(document, target[1] if target else "")
    return entries


def is_metadata_cut_off(text: str) -> bool:
    """Whether the text ends in the middle of a list of kernels."""
    return _KERNEL_LIST in text and not _DOCUMENT_END.search(text, text.rfind(_KERNEL_LIST))


def _entries_of_list(document: str, target: str) -> list[MetadataEntry]:
    first = _FIRST_ENTRY.search(document)
    if first is None:
        return []
    # A kernel's arguments have a .name too, so only the indentation tells whose a field is.
    dash, indentation = first.group(), " " * (len(first.group()) - 1)
    field = re.compile(rf"\n {{{len(indentation)}}}(\.\w+): +(\S.*)")
    entries = []
    for entry in document.split(dash)[1:]:
        pairs = field.findall(f"\n{indentation}{entry}")
        fields = {name: _scalar(value) for name, value in pairs}
        if shape := _SHAPE.search(entry):
            fields[".reqd_workgroup_size"] = [*map(int, shape.groups())]
        if ".name" in fields:
            entries.append(MetadataEntry(fields, target, "hidden_dynamic_lds_size" in entry))
    return entries


def _scalar(written: str) -> Any:
    value = written.partition(" #")[0].partition(";")[0].strip()
    if value.startswith("!str "):
        value = value[len("!str ") :]
    if _WHOLE_NUMBER.fullmatch(value):
        return int(value, 16 if value.startswith("0x") else 10)
    return {"true": True, "false": False}.get(value, value.strip("'\""))

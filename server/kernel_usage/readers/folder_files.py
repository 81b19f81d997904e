"""Which files of a folder may hold kernels, and in which form."""

import os
import re
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path

from kernel_usage.parse.logs.build_output import IR_SUFFIXES
from kernel_usage.readers.listings import listings_folder


class Form(IntEnum):
    """One kernel often lies in a folder in several forms. The earlier ones say more about it."""

    ASSEMBLY = 1
    OBJECT = 2
    LINKED = 3
    UNKNOWN = 4  # the name does not tell, so the content must
    NVIDIA_LISTING = 5
    IR = 6


_SUFFIXES = {
    Form.ASSEMBLY: ".s .amdgcn .isa .asm .rocmasm .gcn",
    Form.OBJECT: ".o .obj .hsaco .co .cubin",
    Form.LINKED: ".a .so .out .hipfb .fatbin .kpack",
    Form.NVIDIA_LISTING: ".ptx .sass",
    Form.IR: " ".join(IR_SUFFIXES),
}
_FORMS = {suffix: form for form, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}
# Host assembly and a program's saved output have these too.
_SHARED_SUFFIXES = (".s", ".asm", ".isa", ".out")
# Sources, build files, logs, reports and data. A build folder has very many, so none is opened.
_NEVER_CODE = """
    .c .cc .cpp .cxx .cu .cuh .hip .cl .h .hh .hpp .hxx .inc .inl .ipp .f90 .py .pyc .sh .js
    .i .ii .hipi .cui .d .pch .gch .mlir .ttir .ttgir .source
    .cmake .make .ninja .in .marks .rsp .lock .stamp .check_cache .internal .ts
    .txt .log .md .rst .csv .html .css .xml .yaml .yml .toml .jsonl .pdf .png .jpg .svg
    .dat .npy .npz .pt .pth .safetensors .db
"""
_NEVER_CODE_SUFFIXES = frozenset(_NEVER_CODE.split())
_CMAKE_PROBE = re.compile(r"(?:^|/)CMakeFiles/(?:\d|CMakeScratch)")
_BOOKKEEPING_FOLDERS = (".git", ".github", ".cmake")


@dataclass
class FolderListing:
    """The files to look at, each once however many links lead to it, and what was not entered."""

    files: list[Path] = field(default_factory=list)
    hidden_folders: list[str] = field(default_factory=list)
    errors: list[OSError] = field(default_factory=list)


def may_hold_kernels(name: str) -> bool:
    """Whether reading a folder needs this file. `name` is relative to the folder."""
    is_hidden = any(part.startswith(".") for part in name.split("/"))
    if is_hidden or _CMAKE_PROBE.search(name) or name.endswith("compile_commands.json"):
        return False
    return _suffix(name) not in _NEVER_CODE_SUFFIXES


def form_of(path: Path) -> Form:
    """The form that the file's name suggests."""
    return _FORMS.get(_suffix(path.name), Form.UNKNOWN)


def is_named_as_code(path: Path) -> bool:
    """Whether the name promises compiled code, so that other content means damage."""
    suffix = _suffix(path.name)
    if suffix in _SHARED_SUFFIXES or suffix not in _FORMS:
        return False
    with path.open("rb") as stream:
        is_linker_script = re.search(rb"\b(?:GROUP|INPUT) ?\(", stream.read(4096))
    return not is_linker_script


def list_folder(folder: Path) -> FolderListing:
    """Goes through the folder and those below it. Links to folders are not followed."""
    listing = FolderListing()
    files = set()
    for parent, folders, names in os.walk(folder, onerror=listing.errors.append):
        inside = Path(parent).relative_to(folder)
        hidden = [name for name in folders if name.startswith(".")]
        folders[:] = [name for name in folders if name not in hidden]
        listing.hidden_folders += [str(inside / n) for n in hidden if n not in _BOOKKEEPING_FOLDERS]
        for name in names:
            path = Path(parent, name)
            if may_hold_kernels(str(inside / name)) and os.path.isfile(path):
                files.add(path.resolve())
    own_copies = listings_folder().resolve()  # of what was read earlier, from anywhere
    listing.files = sorted(path for path in files if path.parent != own_copies)
    return listing


def _suffix(name: str) -> str:
    """In lower case, and without a library's version: .so for libk.so.1.2."""
    return os.path.splitext(re.sub(r"(?<=\.so)[.\d]+$", "", name))[1].lower()

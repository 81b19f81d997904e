"""Lays edits over a project's sources, which themselves stay as they are.

The compiler can be shown an edited file in the place of the real one. CMake and generators cannot,
so for them there is a copy of the whole project.
"""

from __future__ import annotations

import filecmp
import json
import os
import shutil
from pathlib import Path
from typing import Iterator

from kernel_usage.files import digest_of, write_atomically
from kernel_usage.model.compiling import Roots
from kernel_usage.model.spec import GENERATED, Edits


def portable_path(name: str) -> str:
    """That of a file as `Edits` name it."""
    return name if name.startswith(GENERATED) else f"<checkout>/{name}"


def write_overlay(edits: Edits, roots: Roots, store: Path) -> tuple[list[str], dict[str, str]]:
    """The flags that show the edits to clang, and the file with each new text by portable path.

    The files are named by their content, so the flags tell the cache what was compiled.
    """
    folder, files = store / "overlays", {}
    for name, text in sorted(edits.items()):
        data = os.fsencode(text or "")
        files[portable_path(name)] = _written(folder / digest_of(data), data)
    entries = [
        {"type": "file", "name": roots.local(path), "external-contents": file}
        for path, file in files.items()
    ]
    overlay = {"version": 0, "use-external-names": False, "roots": entries}
    data = os.fsencode(json.dumps(overlay, ensure_ascii=False))
    return ["-ivfsoverlay", _written(folder / f"{digest_of(data)}.yaml", data)], files


def copy_with_edits(source: str, copy: str, edits: Edits, store: Path) -> None:
    """Makes `copy` the edited `source`. What is right already keeps its time, and stays fresh."""
    wanted = set(_names_in(source, store)).union(edits)
    for name in set(_names_in(copy, None)) - wanted:
        os.unlink(os.path.join(copy, name))
    for name in wanted:
        original, own = Path(source, name), Path(copy, name)
        own.parent.mkdir(parents=True, exist_ok=True)
        if name in edits:
            _write_edit(original, own, edits[name])
        elif not _is_same(original, own):
            own.unlink(missing_ok=True)
            shutil.copy(original, own, follow_symlinks=False)


def _write_edit(original: Path, own: Path, text: str | None) -> None:
    if text is None:
        own.unlink(missing_ok=True)
    elif own.is_symlink() or not own.exists() or own.read_bytes() != os.fsencode(text):
        write_atomically(own, os.fsencode(text))
        if original.exists():
            shutil.copymode(original, own)


def _is_same(original: Path, own: Path) -> bool:
    if original.is_symlink() or own.is_symlink():
        are_links = original.is_symlink() and own.is_symlink()
        return are_links and os.readlink(original) == os.readlink(own)
    return own.exists() and filecmp.cmp(original, own, shallow=False)


def _names_in(top: str, store: Path | None) -> Iterator[str]:
    """Without git's own files, build trees and Python environments."""
    for folder, subfolders, files in os.walk(top):
        is_foreign = {"CMakeCache.txt", "pyvenv.cfg"}.intersection(files) or Path(folder) == store
        if is_foreign and folder != top:
            subfolders.clear()
            continue
        links = [name for name in subfolders if os.path.islink(os.path.join(folder, name))]
        subfolders[:] = [name for name in subfolders if name != ".git"]
        for path in (os.path.join(folder, name) for name in (*files, *links) if name != ".git"):
            if os.path.isfile(path) or os.path.islink(path):
                yield os.path.relpath(path, top)


def _written(path: Path, data: bytes) -> str:
    if not path.exists() or path.read_bytes() != data:
        write_atomically(path, data)
    os.utime(path)  # the store removes what has not been touched for long
    return str(path)

"""Lays edits over a project's sources, which themselves stay as they are.

The compiler can be shown an edited file in the place of the real one. CMake and generators cannot,
so for them there is a copy of the whole project.
"""

from __future__ import annotations

import filecmp
import json
import os
import re
import shutil
from pathlib import Path
from typing import Iterable, Iterator

from kernel_usage.files import digest_of, write_atomically
from kernel_usage.model.compiling import Roots
from kernel_usage.model.spec import GENERATED, Edits

_IN_CHECKOUT = "<checkout>/"


def portable_path(name: str) -> str:
    """The portable path of a file as `Edits` name it."""
    return name if name.startswith(GENERATED) else _IN_CHECKOUT + name


def edit_name(path: str, roots: Roots) -> str | None:
    """How `Edits` name the file at a local path: past any link. None if it is not the project's."""
    for portable in map(roots.portable, (os.path.realpath(path), os.path.normpath(path))):
        if portable.startswith((_IN_CHECKOUT, GENERATED)):
            return portable[len(_IN_CHECKOUT) :] if portable.startswith(_IN_CHECKOUT) else portable
    return None


def write_overlay(
    edits: Edits, read: Iterable[str], roots: Roots, store: Path
) -> tuple[list[str], dict[str, str]]:
    """The flags that show the edits to clang, and the file with each new text by portable path.

    Clang matches paths as they are written, so each of the paths that it will `read` gets an entry
    if it leads to an edited file. The files are named by their content, so the flags tell the cache
    what was compiled.
    """
    folder, files = store / "overlays", {}
    for name, text in sorted(edits.items()):
        data = os.fsencode(text or "")
        files[portable_path(name)] = _written(folder / digest_of([name, digest_of(data)]), data)
    for path in sorted(read):
        if (real_name := edit_name(path, roots)) and real_name in edits:
            files[roots.portable(os.path.normpath(path))] = files[portable_path(real_name)]
    entries = [
        {"type": "file", "name": roots.local(path), "external-contents": file}
        for path, file in files.items()
    ]
    overlay = {"version": 0, "use-external-names": False, "roots": entries}
    data = os.fsencode(json.dumps(overlay, ensure_ascii=False))
    return ["-ivfsoverlay", _written(folder / f"{digest_of(data)}.yaml", data)], files


def copy_with_edits(source: str, copy: str, edits: Edits, store: Path) -> None:
    """Makes `copy` the edited `source`. What is right already keeps its time, and stays fresh.

    A link that leads into `source` by an absolute path leads into the copy.
    """
    wanted = set(_names_in(source, store)).union(edits)
    for name in set(_names_in(copy, None)) - wanted:
        os.unlink(os.path.join(copy, name))
    for name in wanted:
        original, own = Path(source, name), Path(copy, name)
        own.parent.mkdir(parents=True, exist_ok=True)
        if name in edits:
            _write_edit(original, own, edits[name])
        elif original.is_symlink():
            _write_link(
                own, re.sub(f"^{re.escape(source)}(?=/|$)", lambda _: copy, os.readlink(original))
            )
        elif own.is_symlink() or not own.exists() or not filecmp.cmp(original, own, shallow=False):
            own.unlink(missing_ok=True)
            shutil.copy(original, own)


def _write_edit(original: Path, own: Path, text: str | None) -> None:
    if text is None:
        own.unlink(missing_ok=True)
    elif own.is_symlink() or not own.exists() or own.read_bytes() != os.fsencode(text):
        write_atomically(own, os.fsencode(text))
        if original.exists():
            shutil.copymode(original, own)


def _write_link(own: Path, destination: str) -> None:
    if not own.is_symlink() or os.readlink(own) != destination:
        own.unlink(missing_ok=True)
        own.symlink_to(destination)


def _names_in(top: str, store: Path | None) -> Iterator[str]:
    """All files below `top`, but for git's own, build trees and Python environments."""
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

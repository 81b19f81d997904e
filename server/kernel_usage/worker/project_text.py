"""Reads the text of the chosen units and of all the project's headers that they may include."""

from __future__ import annotations

import os
from functools import lru_cache
from typing import Sequence

from kernel_usage.model.compiling import Unit
from kernel_usage.model.protocol import Activity, ProjectText, UnitFiles
from kernel_usage.parse.compile_commands import FORCING_FLAGS, INCLUDE_FOLDER_FLAGS, values_of
from kernel_usage.parse.cpp.includes import names_looked_up
from kernel_usage.worker.changes.differences import content_of
from kernel_usage.worker.edited_sources import edit_name
from kernel_usage.worker.workspace import Workspace


def read_project(workspace: Workspace) -> ProjectText:
    """See `protocol.ReadProject`. A header is looked for in the folders of its first includer."""
    workspace.generate_sources(workspace.units)
    workspace.emit(Activity("reading sources"))
    roots, found = workspace.project.roots, ProjectText()
    name_of = lru_cache(maxsize=None)(lambda path: edit_name(path, roots))
    is_file = lru_cache(maxsize=None)(os.path.isfile)

    @lru_cache(maxsize=None)
    def values(flags: Sequence[str], command: Sequence[str], folder: str) -> tuple[str, ...]:
        given = values_of(flags, [*map(roots.local, command)])
        return tuple(os.path.join(roots.local(folder), one) for one in given)

    def read(path: str, unit: Unit) -> str | None:
        name = name_of(path)
        if name and name not in found.texts:
            content = content_of(path) or b""
            found.texts[name] = os.fsdecode(content)
            folders = values(INCLUDE_FOLDER_FLAGS, (*unit.command,), unit.folder)
            paths = (
                next(filter(is_file, (f"{f}/{one}" for f in (os.path.dirname(path), *folders))), "")
                for one in names_looked_up(content)
            )
            found.includes[name] = [*filter(None, (read(one, unit) for one in paths if one))]
        return name

    for unit in workspace.units:
        paths = [roots.local(unit.source), *values(FORCING_FLAGS, (*unit.command,), unit.folder)]
        files = [*filter(None, (read(path, unit) for path in paths))]
        found.units.append(UnitFiles(unit.name, unit.target, files))
    return found

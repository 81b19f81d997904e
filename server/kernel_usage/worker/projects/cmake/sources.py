"""Finds the units of one source file in a CMake project."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import Sequence

from kernel_usage.model.compiling import Unit
from kernel_usage.worker.projects.cmake.outline import Outline, ancestors


def folders_naming(outline: Outline, source: str) -> set[str]:
    """The folders whose CMake files have the file's name. `source` is relative to the checkout."""
    name, path = os.path.basename(source), os.path.join(outline.root, source)
    return {
        folder.path
        for folder in outline.folders.values()
        for command in folder.commands
        for word in command.arguments
        if word.endswith(name)
        and os.path.basename(word) == name
        and ("${" in word or outline.absolute(folder.path, word) == path)
    }


def nearest_folder(outline: Outline, source: str) -> str:
    """The one that would find the file by a glob, or by a name that it computes."""
    return next(folder for folder in ancestors(source) if folder in outline.folders)


def with_borrowed_command(source: str, others: Sequence[Unit]) -> tuple[Unit, Unit]:
    """A unit for a source that no target compiles, and the neighbour whose command it takes."""
    portable = f"<checkout>/{source}"

    def nearness(unit: Unit) -> tuple[bool, int]:
        folders = [folder for folder in ancestors(portable) if unit.source.startswith(f"{folder}/")]
        return "-include" not in unit.command, len(folders)

    lender = max(others, key=nearness)
    return replace(lender, name=source, source=portable, object=""), lender

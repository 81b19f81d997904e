"""Finds the files of a source that names several: a list, a glob, or a folder of saved reports."""

import glob
import os
import re
from pathlib import Path

from kernel_usage.model.errors import UsageError
from kernel_usage.readers.folder_files import list_folder
from kernel_usage.state.folders import host_path

SEPARATOR = ","
_REPORT_START = re.compile(rb'(?:\xef\xbb\xbf)?\s*\{\s*"summary":')
_START_BYTES = 64


def named_files(source: str) -> list[Path] | None:
    """The files that a list or a glob names. None if the source is one path."""
    if not re.search(f"[{SEPARATOR}*?]", source) or os.path.lexists(host_path(source)):
        return None
    files: dict[Path, Path] = {}
    for word in filter(None, map(str.strip, source.split(SEPARATOR))):
        matches = sorted(glob.glob(os.path.expanduser(word), recursive=True))
        paths = [host_path(word)] if host_path(word).exists() else list(map(host_path, matches))
        if not paths or not all(path.is_file() for path in paths):
            raise UsageError(
                f"{word} is not a file, or a glob of files. A run has to be saved first."
            )
        files |= {path.resolve(): path for path in paths}
    return list(files.values()) or None


def saved_reports_in(folder: Path) -> list[Path]:
    """The JSON reports in and below the folder."""
    return [path for path in list_folder(folder).files if _is_saved_report(path)]


def _is_saved_report(path: Path) -> bool:
    if path.suffix != ".json":
        return False
    with path.open("rb") as file:
        return _REPORT_START.match(file.read(_START_BYTES)) is not None

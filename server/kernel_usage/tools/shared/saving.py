"""Writes a whole answer to files, in the formats that their suffixes name."""

import json
import os
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from kernel_usage.files import write_atomically
from kernel_usage.model.errors import UsageError
from kernel_usage.render.document import to_markdown
from kernel_usage.render.layout import layout
from kernel_usage.render.spreadsheet import to_spreadsheet
from kernel_usage.runs.caller import Caller
from kernel_usage.state.folders import host_path
from kernel_usage.tools.shared.answers import Shareable
from kernel_usage.tools.shared.arguments import View

_Answer = TypeVar("_Answer", bound=Shareable)

_SUFFIXES = (".html", ".htm", ".md", ".markdown", ".csv", ".json")
# How our own files start, in any format: only these are replaced.
_OUR_START = re.compile(
    rb'\{\s*"summary":|# Kernel resource usage|source,kernel,|label,(status|key),|summary,warnings,'
    rb"|<!doctype html>.*content=\"default-src 'none'; style-src 'unsafe-inline'",
    re.DOTALL,
)
_START_BYTES = 1024
_TITLE = "# Kernel resource usage\n\n"


def checked_paths(save: list[str] | None) -> list[Path]:
    """Refuses a path that will not do, so that no build is waited for in vain."""
    paths = list(dict.fromkeys(map(host_path, save or [])))
    for path in paths:
        if path.suffix.lower() not in _SUFFIXES:
            raise UsageError(
                f"`save` cannot tell the format of {path}. End it in .html, .md, .csv or .json."
            )
        _check_replaceable(path)
        folder = next(parent for parent in path.resolve().parents if parent.exists())
        if not folder.is_dir() or not os.access(folder, os.W_OK):
            raise UsageError(f"`save` cannot write into {folder}. Give another path.")
    return paths


def answer_and_save(
    caller: Caller, paths: list[Path], view: View, make: Callable[[Caller, View], _Answer]
) -> _Answer:
    """The caller's own answer, which names the files that have the whole one."""
    answer = make(caller, view)
    if paths:
        answer.saved = save_answer(caller, paths, view, make)
    return answer


def save_answer(
    caller: Caller, paths: list[Path], view: View, make: Callable[[Caller, View], Shareable]
) -> list[str]:
    """A file has no context to fill, so it gets every row of the view."""
    reader = replace(caller, is_command=True, lists_everything=True)
    answer = make(reader, replace(view, limit=None, offset=0)).as_data()
    for path in paths:
        text = _as_text(answer, path.suffix.lower())
        _check_replaceable(path)
        write_atomically(path.resolve(), text.encode(errors="replace"))
    return [str(path) for path in paths]


def _check_replaceable(path: Path) -> None:
    if path.is_file():
        with path.open("rb") as file:
            start = file.read(_START_BYTES)
        if not start or _OUR_START.match(start):
            return
    if path.exists():
        raise UsageError(
            f"{path} exists, and is no report of ours. Remove it, or give `save` another path."
        )


def _as_text(answer: dict[str, Any], suffix: str) -> str:
    if suffix == ".json":
        return json.dumps(answer, indent=1) + "\n"
    if suffix == ".csv":
        return to_spreadsheet(answer)
    if suffix in (".md", ".markdown"):
        return _TITLE + to_markdown(layout(answer))
    from kernel_usage.render.html import to_html  # Jinja is slow to import

    return to_html(answer)

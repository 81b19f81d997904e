"""Writes a whole answer to files, in the formats that their suffixes name."""

import contextlib
import json
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from kernel_usage.files import write_atomically
from kernel_usage.model.errors import UsageError
from kernel_usage.render.document import to_comment, to_markdown
from kernel_usage.render.layout import layout
from kernel_usage.render.ownership import is_our_table, is_sealed, sealed
from kernel_usage.render.spreadsheet import ALL_HEADINGS, to_spreadsheet
from kernel_usage.runs.caller import Caller
from kernel_usage.state.folders import host_path
from kernel_usage.tools import all_tools
from kernel_usage.tools.shared.answers import Shareable
from kernel_usage.tools.shared.arguments import View

_Answer = TypeVar("_Answer", bound=Shareable)

_SUFFIXES = (".html", ".htm", ".md", ".markdown", ".csv", ".json")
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
    if path.exists() and not (path.is_file() and _is_our_report(path)):
        raise UsageError(
            f"{path} exists, and is no report as we wrote it. Remove it, or give `save` another "
            "path."
        )


def _is_our_report(path: Path) -> bool:
    content, suffix = path.read_bytes(), path.suffix.lower()
    if not content:
        return True
    if suffix == ".csv":
        return is_our_table(content, ALL_HEADINGS)
    if suffix != ".json":
        return is_sealed(content)
    for tool in all_tools():
        if issubclass(tool.answer_type, Shareable):
            with contextlib.suppress(ValueError):
                answer = tool.answer_type.model_validate_json(content)
                # What the model has no field for is a user's note.
                if answer.as_data() == json.loads(content) and "provenance" in answer.as_data():
                    return True
    return False


def _as_text(answer: dict[str, Any], suffix: str) -> str:
    if suffix == ".json":
        return json.dumps(answer, indent=1) + "\n"
    if suffix == ".csv":
        return to_spreadsheet(answer)
    if suffix in (".md", ".markdown"):
        write = to_comment if "verdict" in answer else to_markdown
        return sealed(_TITLE + write(layout(answer)))
    from kernel_usage.render.html import to_html  # Jinja is slow to import

    return to_html(answer)

"""`save`: writes a whole answer to files, in the formats that their suffixes name."""

import contextlib
import json
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from kernel_usage.answers.answer import Shareable
from kernel_usage.answers.formats import TITLE, Format, formatted
from kernel_usage.answers.ownership import is_our_table, is_sealed, sealed
from kernel_usage.features import all_tools
from kernel_usage.files import write_atomically
from kernel_usage.model.errors import UsageError
from kernel_usage.runs.caller import Caller
from kernel_usage.state.folders import host_path

_Answer = TypeVar("_Answer", bound=Shareable)

_FORMATS: dict[str, Format] = {
    **dict.fromkeys((".html", ".htm"), "html"),
    **dict.fromkeys((".md", ".markdown"), "markdown"),
    ".csv": "csv",
    ".json": "json",
}


def checked_paths(save: list[str] | None) -> list[Path]:
    """Refuses a path that will not do, so that no build is waited for in vain."""
    paths = list(dict.fromkeys(map(host_path, save or [])))
    for path in paths:
        if path.suffix.lower() not in _FORMATS:
            raise UsageError(
                f"`save` cannot tell the format of {path}. End it in .html, .md, .csv or .json."
            )
        _check_replaceable(path)
        check_writable(path)
    return paths


def check_writable(path: Path) -> None:
    """Refuses a path whose folder could not be made or written into."""
    folder = next(parent for parent in path.resolve().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise UsageError(f"`save` cannot write into {folder}. Give another path.")


def answer_and_save(
    caller: Caller, paths: list[Path], make: Callable[[Caller], _Answer]
) -> _Answer:
    """The caller's own answer, which names the files that have the whole one."""
    answer = make(caller)
    if paths:
        answer.saved = save_answer(caller, paths, make)
    return answer


def save_answer(
    caller: Caller, paths: list[Path], make: Callable[[Caller], Shareable]
) -> list[str]:
    """A file has no context to fill, so it gets every row."""
    answer = make(replace(caller, is_command=True, lists_everything=True, is_file=True))
    for path in paths:
        format = _FORMATS[path.suffix.lower()]
        text = formatted(answer, format)
        text = sealed(f"# {TITLE}\n\n{text}") if format == "markdown" else text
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
    content, format = path.read_bytes(), _FORMATS[path.suffix.lower()]
    if format in ("html", "markdown") or not content:
        return is_sealed(content) or not content
    kinds = [tool.answer_type for tool in all_tools() if issubclass(tool.answer_type, Shareable)]
    if format == "csv":
        return is_our_table(content, [one for kind in kinds for one in kind.sheet_headings])
    for kind in kinds:
        with contextlib.suppress(ValueError):
            answer = kind.model_validate_json(content)
            # What the model has no field for is a user's note.
            if answer.as_data() == json.loads(content) and answer.provenance:
                return True
    return False

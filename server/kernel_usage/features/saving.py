"""`save`: writes a whole answer to files, in the formats that their suffixes name."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from kernel_usage.answers.answer import Shareable
from kernel_usage.answers.formats import TITLE, Format, formatted
from kernel_usage.answers.ownership import is_sealed, sealed
from kernel_usage.answers.sending import make_paths_relative
from kernel_usage.files import digest_of, read_checked, write_atomically, write_checked
from kernel_usage.model.errors import UsageError
from kernel_usage.runs.caller import Caller
from kernel_usage.state.folders import host_path, state_folder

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


def checked_patch_path(save: str) -> Path:
    """Refuses a path that will not do for the patch of a trial."""
    path = host_path(save)
    if path.suffix.lower() not in (".patch", ".diff"):
        raise UsageError(f"`save` writes a patch here, and {path} is none. End it in .patch.")
    _check_replaceable(path)
    check_writable(path)
    return path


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
    make_paths_relative(answer)
    for path in paths:
        format = _FORMATS[path.suffix.lower()]
        text = formatted(answer, format)
        text = sealed(f"# {TITLE}\n\n{text}") if format == "markdown" else text
        write_ours(path, text.encode(errors="replace"))
    return [str(path) for path in paths]


def write_ours(path: Path, content: bytes) -> None:
    """Replaces only what we have written, and keeps a receipt for the next time."""
    _check_replaceable(path)
    write_atomically(path.resolve(), content)
    write_checked(_receipt_of(path), _checksum(content))


def _check_replaceable(path: Path) -> None:
    if path.exists() and not (path.is_file() and _is_our_report(path)):
        raise UsageError(
            f"{path} exists, and is no report or patch as we wrote it. Remove it, or give `save` "
            "another path."
        )


def _is_our_report(path: Path) -> bool:
    content = path.read_bytes()
    return (
        not content or is_sealed(content) or read_checked(_receipt_of(path)) == _checksum(content)
    )


def _receipt_of(path: Path) -> Path:
    """CSV and JSON have no place for a checksum, so we keep that of each file that we save."""
    return state_folder() / "saved" / digest_of(os.fsencode(path.resolve()))


def _checksum(content: bytes) -> bytes:
    """git may change a file's line ends."""
    return digest_of(content.replace(b"\r\n", b"\n")).encode()

"""The record of each edit, written to disk before the edit is made."""

import re
import secrets
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, field
from pathlib import Path

from kernel_usage.files import read_json, write_json
from kernel_usage.model.errors import UsageError
from kernel_usage.state.folders import state_folder
from kernel_usage.state.owner import file_lock

FORMAT = 1


@dataclass
class EditedFile:
    path: str  # with symlinks resolved
    targets: list[str]
    created_by_line: int
    digest: str = ""  # of the bytes before the edit
    mtime_ns: int = 0


@dataclass
class Edit:
    root: str
    target: str
    files: list[EditedFile]
    owner: str | None  # the edit ends with this process; None keeps it until revert_flag
    is_brief: bool  # made only for as long as CMake configures
    id: str = field(default_factory=lambda: f"edit-{secrets.token_hex(4)}")

    def save(self) -> None:
        write_json(_folder() / f"{self.id}.json", {"format": FORMAT, **asdict(self)}, durable=True)

    def forget(self) -> None:
        (_folder() / f"{self.id}.json").unlink(missing_ok=True)


def check_edit_id(edit_id: str) -> str:
    if not re.fullmatch(r"edit-[0-9a-f]{8}", edit_id):
        raise UsageError(f"{edit_id!r} is not an edit id. Leave it out to revert every edit.")
    return edit_id


def open_edits() -> list[Edit]:
    """Entries of a later format are left for the version that wrote them."""
    entries = (read_json(path) for path in sorted(_folder().glob("edit-*.json")))
    return [
        Edit(**{**entry, "files": [EditedFile(**file) for file in entry["files"]]})
        for entry in entries
        if entry and entry.pop("format") == FORMAT
    ]


def journal_lock() -> AbstractContextManager[object]:
    """Held for the moment in which a file is read, changed and written."""
    return file_lock(state_folder() / "edits.lock")


def _folder() -> Path:
    return state_folder() / "edits"

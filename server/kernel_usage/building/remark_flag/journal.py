"""The record of each edit, written to disk before the edit is made."""

import re
import secrets
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, field
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from kernel_usage.files import read_json, write_json
from kernel_usage.model.errors import UsageError
from kernel_usage.state.folders import state_folder
from kernel_usage.state.owner import file_lock

FORMAT = 1


@dataclass
class EditedFile:
    """One CMakeLists.txt of an edit."""

    path: str  # with symlinks resolved
    targets: list[str]
    created_by_line: int
    digest: str = ""  # of the bytes before the edit
    mtime_ns: int = 0


@dataclass
class Edit:
    """The lines that put the remark flag on one target and its libraries."""

    root: str
    target: str
    files: list[EditedFile]
    owner: str | None  # the edit ends with this process; None keeps it until revert_flag
    is_brief: bool  # made only for as long as CMake configures
    id: str = field(default_factory=lambda: f"edit-{secrets.token_hex(4)}")

    def save(self) -> None:
        """Waits for the disk, so that the entry survives a power cut during the edit."""
        write_json(_folder() / f"{self.id}.json", {"format": FORMAT, **asdict(self)}, durable=True)


def check_edit_id(edit_id: str) -> str:
    """Refuses what cannot be an id, since an id becomes a part of a path."""
    if not re.fullmatch(r"edit-[0-9a-f]{8}", edit_id):
        raise UsageError(f"{edit_id!r} is not an edit id. Leave it out to revert every edit.")
    return edit_id


def open_edits() -> list[Edit]:
    """The edits that are in checkouts now, as far as the journal can be read."""
    return [edit for edit in map(_read_entry, _entry_paths()) if edit]


def damaged_edit_ids() -> list[str]:
    """The edits whose entries cannot be read. Their lines may still be in some checkout."""
    return [
        path.stem
        for path in _entry_paths()
        if not _read_entry(path) and not _is_of_a_later_format(path) and path.exists()
    ]


def recorded_edit_ids() -> set[str]:
    """The edits that have a sound entry, also those that only a later release can read."""
    return {path.stem for path in _entry_paths()}.difference(damaged_edit_ids())


def forget_edit(edit_id: str) -> None:
    """Deletes the entry, once the edit's lines are gone."""
    (_folder() / f"{edit_id}.json").unlink(missing_ok=True)


def journal_lock() -> AbstractContextManager[object]:
    """Held for the moment in which a file is read, changed and written."""
    return file_lock(state_folder() / "edits.lock")


def _folder() -> Path:
    return state_folder() / "edits"


def _entry_paths() -> list[Path]:
    return sorted(_folder().glob("edit-*.json"))


def _read_entry(path: Path) -> Edit | None:
    entry = read_json(path)
    if not isinstance(entry, dict) or entry.get("format") != FORMAT or entry.get("id") != path.stem:
        return None
    try:
        return TypeAdapter(Edit).validate_python(entry)
    except ValidationError:
        return None


def _is_of_a_later_format(path: Path) -> bool:
    entry = read_json(path)
    found = entry.get("format") if isinstance(entry, dict) else None
    return isinstance(found, int) and found > FORMAT

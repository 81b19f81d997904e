"""Makes and undoes the edit that puts the remark flag into CMakeLists.txt files.

The edit is first written to a journal. Each file is then replaced atomically, and keeps its mode,
line ends and encoding. Reverting removes only the marked lines. If our process is killed, a
guardian undoes its edits; after a power cut, the next command does, from the journal or the marks.
"""

import contextlib
import errno
import os
import shutil
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from kernel_usage.building.remark_flag.journal import (
    Edit,
    EditedFile,
    damaged_edit_ids,
    forget_edit,
    journal_lock,
    open_edits,
    recorded_edit_ids,
)
from kernel_usage.files import digest_of, sync_folder
from kernel_usage.model.errors import UsageError, explain_os_error
from kernel_usage.parse.flag_lines import add_lines, edit_ids, flagged_targets, remove_lines
from kernel_usage.state.owner import is_alive

RESTORED = "restored"  # the outcome for a file that is byte for byte as it was


def apply_edit(edit: Edit) -> None:
    """Journals the edit and then makes it. If a file cannot be written, none stays changed."""
    with journal_lock():
        originals = [Path(file.path).read_bytes() for file in edit.files]
        for file, text in zip(edit.files, originals, strict=True):
            file.digest, file.mtime_ns = digest_of(text), os.stat(file.path).st_mtime_ns
        edit.save()
        try:
            for file, text in zip(edit.files, originals, strict=True):
                edited = add_lines(text, edit.id, file.targets, file.created_by_line)
                _replace(file, edit, edited)
        except OSError as error:
            _undo(edit)
            cause = "is read-only" if error.errno in (errno.EROFS, errno.EACCES) else "is unchanged"
            raise UsageError(
                f"The checkout {cause}: {explain_os_error(error)} "
                "analyze, in its default device mode, needs no edit."
            ) from None


def lines_of(edit: Edit) -> list[tuple[str, int, str]]:
    """(file, line, target) for each line of the edit that is still there."""
    return [
        (file.path, line, target)
        for file in edit.files
        if os.path.exists(file.path)
        for target, line in flagged_targets(Path(file.path).read_bytes(), edit.id).items()
    ]


def revert_edits(is_wanted: Callable[[Edit], bool]) -> list[tuple[str, str]]:
    """Undoes the wanted edits. Returns what became of each file, as (file, outcome)."""
    if not any(map(is_wanted, open_edits())):
        return []
    with journal_lock():
        return [outcome for edit in open_edits() if is_wanted(edit) for outcome in _undo(edit)]


def repair_abandoned_edits() -> list[tuple[str, str]]:
    """Undoes the edits whose process has ended, as after a power cut."""
    return revert_edits(lambda edit: edit.owner is not None and not is_alive(edit.owner))


def revert_unrecorded(root: Path, edit_id: str | None) -> list[tuple[str, str]]:
    """Finds our lines by their marks, for edits whose journal entry is damaged or lost."""
    with journal_lock():
        recorded = recorded_edit_ids()
        files: dict[str, list[EditedFile]] = defaultdict(list)
        for path in sorted({path.resolve() for path in root.rglob("CMakeLists.txt")}):
            for found in edit_ids(path.read_bytes()) - recorded if path.is_file() else ():
                if edit_id in (None, found):
                    files[found].append(EditedFile(str(path), [], 0))
        edits = [Edit(str(root), "", marked, None, False, found) for found, marked in files.items()]
        if edit_id in damaged_edit_ids() and not edits:
            forget_edit(edit_id)
        return [outcome for edit in edits for outcome in _undo(edit)]


def _undo(edit: Edit) -> list[tuple[str, str]]:
    try:
        outcomes = [(file.path, _undo_file(file, edit)) for file in edit.files]
    except OSError as error:
        raise UsageError(
            f"The flag is still in {edit.root}: {explain_os_error(error)} "
            f"Then call revert_flag with `edit_id` {edit.id}."
        ) from None
    forget_edit(edit.id)
    return outcomes


def _undo_file(file: EditedFile, edit: Edit) -> str:
    if _draft(file, edit).exists():
        _draft(file, edit).unlink()
    if not os.path.exists(file.path):
        return "left alone: the file is gone"
    text = Path(file.path).read_bytes()
    restored = remove_lines(text, edit.id)
    is_original = digest_of(restored) == file.digest
    if restored != text:
        # With its old time, the user's own build tree has no reason to configure again. After a
        # lasting edit it must, for it may have been configured with the flag.
        _replace(file, edit, restored, file.mtime_ns if is_original and edit.is_brief else None)
    if edit.id.encode() in restored:
        return f"lines marked {edit.id} were changed by hand: delete them yourself"
    if restored == text:
        return (
            "left alone: the lines are gone (removed, or another branch is checked out). "
            f"If they come back, delete those marked {edit.id}"
        )
    if not file.digest:
        return "our lines removed; without the journal's entry, the rest could not be checked"
    return RESTORED if is_original else "our lines removed, other changes kept"


def _draft(file: EditedFile, edit: Edit) -> Path:
    """Named after the edit, so that one left by a kill can be found."""
    return Path(file.path).with_name(f".kernel-usage-{edit.id}")


def _replace(file: EditedFile, edit: Edit, text: bytes, mtime_ns: int | None = None) -> None:
    draft, status = _draft(file, edit), os.stat(file.path)
    try:
        with draft.open("wb") as stream:
            stream.write(text)
            stream.flush()
            os.fsync(stream.fileno())
    except OSError:
        with contextlib.suppress(OSError):
            draft.unlink()
        raise
    with contextlib.suppress(PermissionError):
        os.chown(draft, status.st_uid, status.st_gid)
    shutil.copystat(file.path, draft)
    os.utime(draft, ns=(status.st_atime_ns, mtime_ns or time.time_ns()))
    draft.replace(file.path)
    sync_folder(draft.parent)

"""The lines that put the remark flag on a target, added to and taken from a file's bytes."""

from __future__ import annotations

import re
from typing import Sequence

from kernel_usage.parse.remarks import REMARK_FLAG

MARK = b"# kernel-usage "
_OURS = re.compile(
    rb"[ \t]*(?:(if)\(TARGET [\w.+-]+\)|(endif)\(\)|target_compile_options\(([\w.+-]+) PRIVATE "
    + re.escape(REMARK_FLAG.encode())
    + rb"\)) "
    + MARK
    + rb"(edit-\w+)[ \t]*\r?\n?"
)
_RETURN = re.compile(rb"[ \t]*return[ \t]*\(", re.IGNORECASE)


def add_lines(text: bytes, edit_id: str, targets: Sequence[str], created_by_line: int) -> bytes:
    """Adds the lines at the file's end, and before each `return()` that could skip them.

    There, a target exists whichever variable, wrapper or loop made it. `if(TARGET)` keeps the file
    valid for configurations that leave the target out.
    """
    line_end = b"\r\n" if b"\r\n" in text else b"\n"
    block = line_end.join(
        statement.encode() + b" " + MARK + edit_id.encode()
        for target in targets
        for statement in (
            f"if(TARGET {target})",
            f"  target_compile_options({target} PRIVATE {REMARK_FLAG})",
            "endif()",
        )
    )
    edited = b"".join(
        block + line_end + line if number > created_by_line and _RETURN.match(line) else line
        for number, line in enumerate(_lines(text), 1)
    )
    return edited + (block + line_end if edited.endswith(b"\n") else line_end + block)


def remove_lines(text: bytes, edit_id: str | None = None) -> bytes:
    """Takes out the lines of one edit, or of all. Half an `if` block is left for its editor."""
    if MARK not in text:
        return text
    lines = _lines(text)
    ours = {
        index: line
        for index, line in enumerate(map(_OURS.fullmatch, lines))
        if line and (edit_id is None or line[4] == edit_id.encode())
    }
    if sum(bool(line[1]) - bool(line[2]) for line in ours.values()):
        ours = {index: line for index, line in ours.items() if line[3]}
    kept = b"".join(line for index, line in enumerate(lines) if index not in ours)
    if len(lines) - 1 in ours and not text.endswith(b"\n"):
        return re.sub(rb"\r?\n\Z", b"", kept)
    return kept


def flagged_targets(text: bytes, edit_id: str | None = None) -> dict[str, int]:
    """The targets that our lines name, each with its line number."""
    return {
        line[3].decode(): number
        for number, line in enumerate(map(_OURS.fullmatch, _lines(text)), 1)
        if line and line[3] and (edit_id is None or line[4] == edit_id.encode())
    }


def _lines(text: bytes) -> list[bytes]:
    return re.findall(rb"[^\n]*\n|[^\n]+", text)

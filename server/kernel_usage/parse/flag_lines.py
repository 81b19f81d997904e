"""The lines that put the remark flag on a target, added to and taken from a file's bytes."""

from __future__ import annotations

import re
from typing import Sequence

from kernel_usage.parse.logs.remark_lines import REMARK_FLAG

MARK = b"# kernel-usage "
_OURS = re.compile(
    rb"[ \t]*(?:(?P<opening>if)\(TARGET [\w.+-]+\)|(?P<closing>endif)\(\)"
    rb"|target_compile_options\((?P<target>[\w.+-]+) PRIVATE %s\)) %s(?P<edit>edit-\w+)[ \t]*\r?\n?"
    % (re.escape(REMARK_FLAG.encode()), MARK)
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
        if line and (edit_id is None or line["edit"] == edit_id.encode())
    }
    unclosed_blocks = sum(bool(line["opening"]) - bool(line["closing"]) for line in ours.values())
    if unclosed_blocks:
        ours = {index: line for index, line in ours.items() if line["target"]}
    kept = b"".join(line for index, line in enumerate(lines) if index not in ours)
    # In a file with no last line end, we added one before our lines and none after them.
    if len(lines) - 1 in ours and not text.endswith(b"\n"):
        return re.sub(rb"\r?\n\Z", b"", kept)
    return kept


def flagged_targets(text: bytes, edit_id: str | None = None) -> dict[str, int]:
    """The targets that our lines name, each with its line number."""
    return {
        line["target"].decode(): number
        for number, line in enumerate(map(_OURS.fullmatch, _lines(text)), 1)
        if line and line["target"] and (edit_id is None or line["edit"] == edit_id.encode())
    }


def edit_ids(text: bytes) -> set[str]:
    lines = map(_OURS.fullmatch, _lines(text) if MARK in text else ())
    return {line["edit"].decode() for line in lines if line}


def _lines(text: bytes) -> list[bytes]:
    return re.findall(rb"[^\n]*\n|[^\n]+", text)

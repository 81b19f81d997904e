"""Prints an answer on standard output, and tells its exit status."""

import json
import re
import sys
from typing import Any, Literal

from kernel_usage.render.document import printable, to_comment, to_markdown
from kernel_usage.render.github import to_annotations
from kernel_usage.render.layout import layout
from kernel_usage.render.spreadsheet import to_spreadsheet
from kernel_usage.tools import TOOL_NAMES

Format = Literal["table", "markdown", "csv", "json", "html", "github"]

_TOOL = re.compile(rf"(?<![\w/.-])({'|'.join(TOOL_NAMES)})(?![\w/-]|\.\w)")
_ARGUMENT = re.compile(r"`([a-z_]+)`")
_STATUS_OF_VERDICT = {"ok": 0, "regression": 1, "inconclusive": 2}
_GOOD_STATUSES = (None, "succeeded", "ready")


def in_command_words(message: str) -> str:
    """Messages name tools and arguments as MCP spells them; this gives commands and flags."""
    message = _TOOL.sub(lambda tool: tool.group().replace("_", "-"), message)
    return _ARGUMENT.sub(lambda name: f"--{name[1].replace('_', '-')}", message)


def print_answer(
    answer: dict[str, Any], format: Format, next_command: str | None, in_detail: bool
) -> None:
    """`next_command` and `in_detail` matter only to the formats that people read."""
    if format == "json":
        text = json.dumps(answer, indent=1) + "\n"
    else:
        answer["summary"] = in_command_words(answer["summary"])
        for key in answer.keys() & {"warnings", "errors"}:
            answer[key] = [in_command_words(message) for message in answer[key]]
        text = _rendered(answer, format, next_command, in_detail)
    sys.stdout.buffer.write(text.encode(errors="replace"))
    sys.stdout.buffer.flush()


def exit_status(answer: dict[str, Any]) -> int:
    """0 for an answer, 1 for a bad one such as a regression, and 2 for an incomplete one."""
    if "save_error" in answer:
        return 2
    if answer.get("detached"):
        return 0
    if "verdict" in answer:
        return _STATUS_OF_VERDICT[answer["verdict"]]
    if answer.get("complete") is False or answer.get("status") not in _GOOD_STATUSES:
        return 2
    return 1 if answer.get("fits") is False else 0


def _rendered(
    answer: dict[str, Any], format: Format, next_command: str | None, in_detail: bool
) -> str:
    # Rich and Jinja are slow to import, so each is imported only for its own format.
    if format == "table":
        from kernel_usage.render.terminal import to_terminal

        return to_terminal(layout(answer, next_command, in_detail))
    if format == "html":
        from kernel_usage.render.html import to_html

        return to_html(answer)
    if format == "markdown":
        write = to_comment if "verdict" in answer else to_markdown
        return write(layout(answer, in_detail=in_detail))
    if format == "github":
        return to_annotations(answer)
    # A CSV has no place for these.
    if "verdict" in answer:
        print(printable(answer["summary"]), file=sys.stderr)
    for warning in answer["warnings"]:
        print(f"warning: {printable(warning)}", file=sys.stderr)
    return to_spreadsheet(answer)

"""The answer on standard output, progress on standard error, and the exit status."""

import contextlib
import json
import re
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, Literal

from kernel_usage.render.document import printable, to_markdown
from kernel_usage.render.layout import layout
from kernel_usage.render.spreadsheet import to_spreadsheet
from kernel_usage.tools.catalog import TOOL_MODULES

Format = Literal["table", "markdown", "csv", "json", "html"]
OnProgress = Callable[[str, float, float | None], None]

_SECONDS_BETWEEN_LINES = 10
_TOOL = re.compile(rf"(?<![\w/.-])({'|'.join(TOOL_MODULES)})(?![\w/-]|\.\w)")


def in_command_words(message: str) -> str:
    """Messages name tools and arguments as MCP spells them."""
    message = _TOOL.sub(lambda tool: tool.group().replace("_", "-"), message)
    return re.sub(r"`([a-z_]+)`", lambda name: f"--{name[1].replace('_', '-')}", message)


def print_answer(answer: dict[str, Any], format: Format) -> None:
    if format != "json":
        answer["summary"] = in_command_words(answer["summary"])
        answer["warnings"] = [in_command_words(warning) for warning in answer["warnings"]]
    if format == "table":
        from kernel_usage.render.terminal import to_terminal  # Rich and Jinja are slow to import

        text = to_terminal(layout(answer))
    elif format == "html":
        from kernel_usage.render.html import to_html

        text = to_html(answer)
    elif format == "markdown":
        text = to_markdown(layout(answer))
    elif format == "json":
        text = json.dumps(answer, indent=1) + "\n"
    else:
        text = to_spreadsheet(answer)
        for warning in answer["warnings"]:  # a CSV has no place for them
            print(f"warning: {printable(warning)}", file=sys.stderr)
    sys.stdout.buffer.write(text.encode(errors="replace"))
    sys.stdout.buffer.flush()


def exit_status(answer: dict[str, Any]) -> int:
    if "verdict" in answer:
        return {"ok": 0, "regression": 1, "inconclusive": 2}[answer["verdict"]]
    if answer.get("complete") is False or answer.get("status", "ready") not in (
        "succeeded",
        "ready",
    ):
        return 2
    return 1 if answer.get("fits") is False else 0


@contextlib.contextmanager
def progress_display() -> Iterator[OnProgress]:
    """A bar on a terminal. Elsewhere, a line for each phase and then one now and again."""
    with contextlib.ExitStack() as stack:
        yield _bar(stack) if sys.stderr.isatty() else _lines()


def _bar(stack: contextlib.ExitStack) -> OnProgress:
    bars: list[Any] = []

    def show(message: str, done: float, total: float | None) -> None:
        if not bars:
            from rich import progress
            from rich.console import Console

            text = progress.TextColumn("{task.description}", markup=False)
            columns = (progress.BarColumn(24), progress.TimeElapsedColumn(), text)
            bar = progress.Progress(*columns, console=Console(stderr=True), transient=True)
            bars.extend([stack.enter_context(bar), bar.add_task("", total=None)])
        bars[0].update(bars[1], description=message, completed=done, total=total)

    return show


def _lines() -> OnProgress:
    last_phase, last_time = "starting", 0.0

    def show(message: str, done: float, total: float | None) -> None:
        nonlocal last_phase, last_time
        phase = re.sub(r" [\d,]+(/| of ).*", "", message)
        if phase != last_phase or (total and time.monotonic() > last_time + _SECONDS_BETWEEN_LINES):
            last_phase, last_time = phase, time.monotonic()
            print(message, file=sys.stderr, flush=True)

    return show

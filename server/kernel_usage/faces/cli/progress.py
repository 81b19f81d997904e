"""Shows a run's progress on standard error."""

import contextlib
import re
import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from kernel_usage.answers.document import printable
from kernel_usage.faces.cli.output import in_command_words
from kernel_usage.runs.caller import OnProgress

if TYPE_CHECKING:
    from rich.progress import Progress

_SECONDS_BETWEEN_LINES = 10
_COUNT_OR_DETAIL = re.compile(r" [\d,]+/.*| \(.*|, \d.*")


@contextlib.contextmanager
def progress_display(is_verbose: bool) -> Iterator[OnProgress]:
    """A bar on a terminal. Elsewhere, and between the lines of a log, plain lines."""
    with contextlib.ExitStack() as stack:
        display = _Bar(stack) if sys.stderr.isatty() and not is_verbose else _Lines()
        warned_of = ""

        def on_progress(message: str, done: float, total: float | None) -> None:
            nonlocal warned_of
            # A regression or an overdue unit follows the progress, and must stay on the screen.
            state, _, warning = printable(message).partition(". ")
            if warning and warning != warned_of:
                warned_of = warning
                print(f"warning: {in_command_words(warning)}", file=sys.stderr, flush=True)
            display.show(state, done, total)

        yield on_progress


class _Bar:
    """Appears with the first progress, so that a quick command does not pay for importing it."""

    def __init__(self, stack: contextlib.ExitStack) -> None:
        self._stack = stack
        self._bar: Progress | None = None

    def show(self, state: str, done: float, total: float | None) -> None:
        self._bar = self._bar or self._start()
        self._bar.update(self._bar.task_ids[0], description=state, completed=done, total=total)

    def _start(self) -> "Progress":
        from rich import progress
        from rich.console import Console

        text = progress.TextColumn("{task.description}", markup=False)
        columns = (progress.BarColumn(24), progress.TimeElapsedColumn(), text)
        bar = progress.Progress(*columns, console=Console(stderr=True), transient=True)
        bar.add_task("", total=None)
        return self._stack.enter_context(bar)


class _Lines:
    """A line for each phase, and then one now and again."""

    def __init__(self) -> None:
        self._phase, self._printed_at = "starting", time.monotonic()

    def show(self, state: str, done: float, total: float | None) -> None:
        phase, now = _COUNT_OR_DETAIL.sub("", state), time.monotonic()
        if phase != self._phase or now > self._printed_at + _SECONDS_BETWEEN_LINES:
            self._phase, self._printed_at = phase, now
            print(state, file=sys.stderr, flush=True)

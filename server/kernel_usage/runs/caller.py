"""What a tool has to know about who called it."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

OnProgress = Callable[[str, float, float | None], None]  # a message, steps done, and their total


@dataclass(frozen=True, kw_only=True)
class Caller:
    """What differs between the faces. The defaults suit an agent."""

    on_progress: OnProgress = lambda message, done, total: None
    on_run_started: Callable[[str], None] = lambda run_id: None
    is_command: bool = False  # its process ends with the answer, and has no context to fill
    lists_everything: bool = False
    is_file: bool = False  # the answer is for `save`, so `limit` and `offset` do not apply
    marks_lines: bool = False  # it shows each regression on its source line, as GitHub does
    arguments: Mapping[str, Any] = field(default_factory=dict)  # of the call, before any checking
    takes_over: str | None = None  # the id of the detached run that its process was started for
    gave_up: threading.Event = field(default_factory=threading.Event)  # it wants no answer any more

"""Preprocesses units, and keeps those that are safe to put into a batch."""

from __future__ import annotations

import os
import re
import tempfile
import threading
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Sequence

from kernel_usage.worker.batching.own_code import OwnCode, read_own_code
from kernel_usage.worker.batching.preprocessed import split_preprocessed, with_empty_kernels
from kernel_usage.worker.task import Task
from kernel_usage.worker.toolchains.stages import Stages

_MOST_HEADERS_REMEMBERED = 8  # each takes megabytes, and every unit might have its own


class Headers:
    """The preprocessed text with which some units begin."""

    def __init__(self, text: str, stages: Stages, folder: Path) -> None:
        self.text, self._stages, self._folder = text, stages, folder
        self.words = frozenset(re.findall(r"[\w$]+", text))

    def precompile_for_listing(self) -> Path:
        """With empty kernels, so that to list a unit's kernels is not to compile them."""
        folder = Path(tempfile.mkdtemp(dir=self._folder))
        return self._stages.precompile(with_empty_kernels(self.text), folder).path


@dataclass(frozen=True, eq=False)
class Member:
    """A unit that is fit for a batch of units with the same headers."""

    task: Task
    headers: Headers
    own_code: OwnCode
    inputs: Sequence[str]
    seconds: float


class Preprocessor:
    """Gives one `Headers` object to all the units whose headers come to the same text."""

    def __init__(self, stages: Stages, folder: Path) -> None:
        self._stages, self._folder = stages, folder
        self._headers: dict[str, Headers] = {}
        self._lock = threading.Lock()

    def member_of(self, task: Task) -> Member:
        """Raises StageFailed or NotIsolated."""
        with tempfile.TemporaryDirectory() as folder:
            made, inputs = self._stages.preprocess(task.request, Path(folder))
            text = split_preprocessed(os.fsdecode(made.path.read_bytes()))
        with self._lock:
            headers = self._headers.pop(text.headers, None)
            headers = headers or Headers(text.headers, self._stages, self._folder)
            self._headers[headers.text] = headers
            if len(self._headers) > _MOST_HEADERS_REMEMBERED:
                del self._headers[next(iter(self._headers))]
        own_code = read_own_code(text.own_code, headers.words)
        return Member(task, headers, own_code, inputs, made.seconds)


def batch_text(members: Sequence[Member]) -> str:
    """The headers once, and then each unit's own code, with its names kept from the others."""
    headers = members[0].headers
    uses = Counter(word for member in members for word in member.own_code.words)
    shared = {word for word, count in uses.items() if count > 1}
    own = (one.own_code.made_private(n, headers.words, shared) for n, one in enumerate(members))
    return "\n".join([headers.text, *own])

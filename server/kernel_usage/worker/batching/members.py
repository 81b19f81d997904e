"""Preprocesses units, and keeps those that are safe to put into a batch.

Not batched are: fewer than four units; classic instance libraries, whose units take gigabytes each;
and units with debug information, a sanitiser or a plug-in. A batch needs `llvm-link` and `llvm-dis`
beside the compiler, which the clang from PyPI lacks.
"""

from __future__ import annotations

import os
import re
import shutil
import tempfile
import threading
import weakref
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import AbstractSet, Sequence

from kernel_usage.worker.batching.ending import Ending
from kernel_usage.worker.batching.friends import with_marked_friends
from kernel_usage.worker.batching.own_code import OwnCode, read_own_code
from kernel_usage.worker.batching.preprocessed import (
    split_at_forced_include,
    split_preprocessed,
    with_empty_kernels,
)
from kernel_usage.worker.task import Task
from kernel_usage.worker.toolchains.stages import Stages

_MOST_HEADERS_REMEMBERED = 8  # each takes megabytes, and every unit might have its own


class Headers:
    """The preprocessed text with which some units begin, and that with which they end."""

    def __init__(self, text: str, ending: str, stages: Stages, folder: Path) -> None:
        self.text, self.ending = text, Ending(ending)
        self._stages, self._folder = stages, folder
        self.words = frozenset(re.findall(r"[\w$]+", text))

    def precompile_for_listing(self) -> Path:
        """With empty kernels, so that to list a unit's kernels is not to compile them."""
        folder = Path(tempfile.mkdtemp(dir=self._folder))
        # A sweep of tile_engine meets a thousand of these, each of some 40 MB.
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return self._stages.precompile(with_empty_kernels(self.text), folder).path


@dataclass(frozen=True, eq=False)
class Member:
    """A unit that is fit for a batch of units with the same headers."""

    task: Task
    headers: Headers
    own_code: OwnCode
    used_by: AbstractSet[str]  # the functions of the ending that use its names
    inputs: Sequence[str]
    seconds: float


class Preprocessor:
    """Gives one `Headers` object to all the units whose headers come to the same text."""

    def __init__(self, stages: Stages, tasks: Sequence[Task], folder: Path) -> None:
        self._stages, self._folder = stages, folder
        self._units_of_source = Counter(task.request.unit.source for task in tasks)
        self._headers: dict[tuple[str, str], Headers] = {}
        self._lock = threading.Lock()

    def member_of(self, task: Task) -> Member:
        """Raises StageFailed or NotIsolated."""
        shares_source = self._units_of_source[task.request.unit.source] > 1
        split = split_at_forced_include if shares_source else split_preprocessed
        with tempfile.TemporaryDirectory() as folder:
            made, inputs = self._stages.preprocess(task.request, Path(folder))
            text = split(os.fsdecode(made.path.read_bytes()))
        headers = self._shared_headers(text.headers, text.ending)
        own_code = read_own_code(text.own_code, headers.words)
        used_by = headers.ending.functions_using(own_code.names)
        return Member(task, headers, own_code, used_by, inputs, made.seconds)

    def _shared_headers(self, text: str, ending: str) -> Headers:
        with self._lock:
            headers = self._headers.pop((text, ending), None)
            headers = headers or Headers(text, ending, self._stages, self._folder)
            self._headers[headers.text, headers.ending.text] = headers
            if len(self._headers) > _MOST_HEADERS_REMEMBERED:
                del self._headers[next(iter(self._headers))]
        return headers


def batch_text(members: Sequence[Member]) -> str:
    """The headers, each unit's own code with its names kept from the others, and the ending."""
    headers, ending = members[0].headers, members[0].headers.ending
    uses = Counter(word for member in members for word in member.own_code.words)
    shared = {word for word, count in uses.items() if count > 1}
    parts = [one.own_code.made_private(n, headers.words, shared) for n, one in enumerate(members)]
    # The ending gets the first unit's names, so that the witness is served like all the others.
    of_the_first = replace(members[0].own_code, text=ending.text, tokens=ending.tokens)
    parts.append(of_the_first.made_private(0, headers.words, shared))
    return with_marked_friends("\n".join([headers.text, *parts]))

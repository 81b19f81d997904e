"""A precompiled header that holds the instantiations of the kernels which are being tried.

A candidate with other template arguments needs most of those too, so its front end has little left
to do. The unit is preprocessed with its edit, and cut in two before the first line that is its own
or in an edited file. The head is precompiled, together with code that instantiates the kernels.
The tail is compiled after that.

This gives the code of a plain compile, because:

- The header is named by its whole preprocessed text, so no macro and no edit can get past it.
- An instantiation depends on its template's arguments, and on the specialisations and overloads
  that are declared when it is made. The header's are made early, so the tail must add none of
  those. A tail that does, or that we do not understand, is compiled in the plain way.
- Instantiations leave no trace but in compile-time counters, which `friends.py` detects.
"""

from __future__ import annotations

import logging
import os
import re
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import AbstractSet, Sequence

from kernel_usage.model.compiling import CompileRequest, CompileResult
from kernel_usage.model.errors import FailureKind
from kernel_usage.model.protocol import Instantiation
from kernel_usage.worker.batching.declarations import NotIsolated
from kernel_usage.worker.batching.friends import MARK, with_marked_friends
from kernel_usage.worker.batching.own_code import declared_in
from kernel_usage.worker.batching.preprocessed import split_before
from kernel_usage.worker.shortcuts.shortcut import KeptFolders, NotTaken
from kernel_usage.worker.shortcuts.warm_code import instantiating_code
from kernel_usage.worker.toolchains.stages import StageFailed, Stages
from kernel_usage.worker.workspace import Workspace

log = logging.getLogger(__name__)

_HEADER = "headers.pch"
_OF_THE_CODE = re.compile(r"static assert|local memory \(\d+\) exceeds limit")
_KEEPS_STATE = "the unit uses a compile-time counter or its like"


class WarmHeader:
    """A `QuickerWay` for the sides of one unit."""

    name = "a precompiled header"

    def __init__(
        self,
        workspace: Workspace,
        kernels: Sequence[Instantiation],
        edited: AbstractSet[str],
        may_be_made: bool,
    ) -> None:
        """`edited` has the portable path of each file that any side edits, so all share a head."""
        self._toolchain, self._roots = workspace.toolchain, workspace.project.roots
        self._kernels, self._edited, self._may_be_made = kernels, edited, may_be_made
        self._kept = KeptFolders(workspace.settings.tree)

    def compile(self, request: CompileRequest) -> CompileResult | str:
        """See `QuickerWay`."""
        stages = self._toolchain.stages(request, self._roots, needs_modules=False)
        if isinstance(stages, str):
            return stages
        try:
            with tempfile.TemporaryDirectory() as folder:
                return self._compile(stages, request, Path(folder))
        except NotTaken as reason:
            return str(reason)
        except StageFailed as error:
            # Any other error is checked by a plain compile, so that users never see one of ours.
            failure = error.failure
            is_certain = failure.kind is FailureKind.TIMED_OUT or _OF_THE_CODE.search(
                failure.message
            )
            return CompileResult(failure) if is_certain else "the unit does not compile after it"

    def _compile(self, stages: Stages, request: CompileRequest, folder: Path) -> CompileResult:
        made, inputs = stages.preprocess(request, folder)
        own_files = {*map(self._roots.local, [request.unit.source, *self._edited])}
        working_folder = self._roots.local(request.unit.folder)
        head, tail, _ = split_before(
            lambda name: os.path.normpath(os.path.join(working_folder, name)) in own_files,
            os.fsdecode(made.path.read_bytes()),
        )
        _check_tail(tail, head)
        code = instantiating_code(self._kernels, head)
        key = [head, code, stages.language_options, self._toolchain.compiler.identity]
        if not self._may_be_made and not self._kept.has(key):
            raise NotTaken("making it takes longer than one compile")
        header = self._kept.made(key, partial(_make, stages, head, code)) / _HEADER
        result = stages.compile_after(header, tail, request, inputs)
        if MARK in result.assembly:
            raise NotTaken(_KEEPS_STATE)
        return replace(result, is_warm=True)


def _check_tail(tail: str, head: str) -> None:
    """A template in the head can find no alias and no constant that is declared after it.

    The compiler rejects an explicit specialisation of a function that has been instantiated.
    """
    try:
        code = declared_in(tail)
    except NotIsolated as reason:
        raise NotTaken(f"the code from the first edited file on {reason}") from None
    for name in sorted(code.other_names - code.constants):
        if name in head and re.search(rf"\b{re.escape(name)}\b", head):
            raise NotTaken(f"`{name}` is declared after headers that use that name")


def _make(stages: Stages, head: str, code: str, folder: Path) -> None:
    head = with_marked_friends(head)
    try:
        header = stages.precompile(f"{head}\n{code}", folder).path
        kept = stages.list_code("", header, folder).kept
        as_text = stages.list_code(head, None, folder).kept
    except StageFailed as error:
        log.debug("the header does not compile: %s", error)
        raise NotTaken("the kernel needs more than the headers before the edit") from None
    if any(MARK in symbol for symbol in kept):
        raise NotTaken(_KEEPS_STATE)
    if kept != as_text:  # clang's header forgets which device variables the host code uses
        raise NotTaken(f"it would change what becomes of `{min(kept ^ as_text)}`")

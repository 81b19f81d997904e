"""What a node does: shows that its compiler is ours, and compiles parcels."""

from __future__ import annotations

import contextlib
import os
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Iterator, Sequence

from kernel_usage.files import digest_of_file, write_atomically
from kernel_usage.model.cluster import CheckNode, CompileParcel, Parcel, ParcelResults
from kernel_usage.model.compiling import CompileRequest, CompileResult, Roots
from kernel_usage.model.errors import UsageError
from kernel_usage.model.protocol import Event, Note
from kernel_usage.worker.input_digests import InputDigests
from kernel_usage.worker.local_executor import LocalExecutor
from kernel_usage.worker.scheduler import Scheduler
from kernel_usage.worker.task import Task
from kernel_usage.worker.toolchains import toolchain_at

_NAMED_IN_A_MESSAGE = 3


def check_node(request: CheckNode, tree: str) -> str | None:
    """The reply is in words that follow the node's name and "because"."""
    try:
        unpacked = _Unpacked(request.parcel, tree)
    except UsageError:
        return f"it has no compiler {request.parcel.compiler}"
    version = unpacked.toolchain.compiler.version
    if version != request.version:
        return f"its {request.parcel.compiler} is {version}, and not {request.version}"
    others = [path for path, digest in request.files.items() if digest_of_file(path) != digest]
    if others:
        return f"it lacks or has another {', '.join(others[:_NAMED_IN_A_MESSAGE])}"
    return unpacked.difference()


def compile_parcel(request: CompileParcel, tree: str) -> ParcelResults:
    """A compile's failure is a part of its result, as on any machine."""
    unpacked = _Unpacked(request.parcel, tree)
    if difference := unpacked.difference():
        return ParcelResults(difference=difference)
    toolchain, roots = unpacked.toolchain, unpacked.roots
    tasks = [
        Task(one, must_be_plain=request.must_be_plain, may_be_batched=request.may_be_batched)
        for one in unpacked.requests
    ]
    collected = _Collected()
    executor = LocalExecutor(toolchain, roots, memory=request.memory)
    with _own_temporary_folder():
        Scheduler(executor, collected, collected.on_event).compile_all(tasks, jobs=1)

    inputs = InputDigests(roots)
    lists: dict[tuple[str, ...], int] = {}
    results, list_of, digests = [], [], {}
    for task in tasks:
        result, source = collected.results[task], task.request.unit.source
        headers = tuple(path for path in result.inputs if path != source)
        folders = toolchain.examine(task.request, roots).include_folders
        for path in (source,) if headers in lists else (source, *headers):
            digests[path] = inputs.digest(path, folders)
        list_of.append(lists.setdefault(headers, len(lists)))
        assembly = roots.portable(result.assembly) if request.with_assembly else ""
        results.append(replace(result, assembly=assembly, inputs=()))
    return ParcelResults(results, list(lists), list_of, digests, collected.notes)


@contextlib.contextmanager
def _own_temporary_folder() -> Iterator[None]:
    """This process serves many parcels, and each may leave a large precompiled header behind."""
    outer = tempfile.tempdir
    with tempfile.TemporaryDirectory() as tempfile.tempdir:
        try:
            yield
        finally:
            tempfile.tempdir = outer


class _Unpacked:
    """A parcel whose files have been put beside the round's shared ones, in the folder `tree`."""

    def __init__(self, parcel: Parcel, tree: str) -> None:
        self.roots = Roots(
            *(os.path.join(tree, name) for name in ("checkout", "build", "downloads"))
        )
        self.requests = [self._local(request) for request in parcel.requests]
        self.toolchain = toolchain_at(parcel.compiler, self.requests[0].arch)
        self._invocations = parcel.invocations
        for name, data in parcel.own_files.items():
            path = Path(self.roots.local(name))
            if not path.is_file() or path.read_bytes() != data:
                write_atomically(path, data)
        for folder in {request.unit.folder for request in self.requests}:
            os.makedirs(self.roots.local(folder), exist_ok=True)

    def difference(self) -> str | None:
        for request, ours in zip(self.requests, self._invocations):
            if self.toolchain.examine(request, self.roots).fingerprint_anywhere != ours:
                return (
                    "its compiler makes something else of the same command, as it would with other "
                    "device libraries, another ROCm or C++ library, or other environment variables"
                )
        return None

    def _local(self, request: CompileRequest) -> CompileRequest:
        return replace(request, extra_flags=[*map(self.roots.local, request.extra_flags)])


class _Collected:
    """A `Receiver`."""

    def __init__(self) -> None:
        self.results: dict[Task, CompileResult] = {}
        self.notes: list[str] = []

    def finished(self, task: Task, result: CompileResult) -> None:
        self.results[task] = result

    def withdrawn(self, tasks: Sequence[Task]) -> None:
        """Their next results take the place of these."""

    def on_event(self, event: Event) -> None:
        if isinstance(event, Note):
            self.notes.append(event.text)

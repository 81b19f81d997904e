"""Keeps compiled units by the content of all that went into them, as ccache's direct mode does.

    a unit's folder    named by its source's path and its command
      an entry         clang 9d2e..., gemm.cpp 3fa9..., tile.hpp 07c1...   ->   its kernels
      an older entry   clang 9d2e..., gemm.cpp 3fa9..., tile.hpp 55b0...   ->   its kernels

A folder has up to eight entries, so undoing an edit compiles nothing. An entry is reused if these
are the same: the compiler; the command as the compiler's driver expands it, which covers response
files, configuration files, wrappers and the device libraries; and each file that was read. No new
file may hide a header either, by lying in an include folder that is searched earlier.

There is one exception to "by content": a file over 4 MiB that a command names, such as clang
itself, counts by its size and time. Checkouts share an entry unless its assembly has their paths.
"""

from __future__ import annotations

import contextlib
import gzip
import json
import logging
import os
import zlib
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, Sequence

from kernel_usage.files import (
    digest_of,
    read_checked,
    write_atomically,
    write_checked,
)
from kernel_usage.model import wire
from kernel_usage.model.compiling import CompileRequest, CompileResult, Roots
from kernel_usage.parse.amd.inlining import numbered_files
from kernel_usage.worker.baseline_isolation import BaselineIsolation
from kernel_usage.worker.input_digests import InputDigests
from kernel_usage.worker.task import Task
from kernel_usage.worker.toolchains.toolchain import Toolchain

log = logging.getLogger(__name__)

_VERSIONS_KEPT = 8  # so that undoing an edit, or going back to a branch, compiles nothing


class _Entry(NamedTuple):
    """One version of a unit. Its assembly or object lies in a file beside it."""

    key: dict[str, str]
    header_list: str  # names the file with each header's digest, which many units share
    result: CompileResult
    is_summary: bool  # it has kernels, but their assembly stayed on another machine
    embedded_roots: list[str]  # the folders that its assembly spells out, as debug information does


class Lookup(NamedTuple):
    """What the cache has of a unit."""

    current: CompileResult | None  # without its assembly and its inputs
    latest: CompileResult | None  # may be stale, but tells what the compile costs
    changed_files: Sequence[str] = ()  # local paths of the inputs that differ from `latest`'s


class UnitCache:
    """Make one for each build, since it remembers the digest of each file."""

    def __init__(
        self,
        folder: Path,
        toolchain: Toolchain,
        roots: Roots,
        isolation: BaselineIsolation | None = None,
    ) -> None:
        self._folder, self._toolchain, self._roots, self._isolation = (
            folder,
            toolchain,
            roots,
            isolation,
        )
        self._inputs = InputDigests(roots)
        self._kept: dict[int, Path] = {}  # by the id of the request
        self._changed_headers = lru_cache(maxsize=None)(self._find_changed_headers)

    def find(self, task: Task) -> Lookup:
        """A result that can be reused, or else the latest stale one. It logs the reason."""
        request = task.request
        stale, reason = Lookup(None, None), "it has not been compiled with this command before"
        for path in self._versions(request):
            entry = _read_entry(path)
            change = "its cached result is damaged" if entry is None else None
            if entry:
                change = self._why_stale(request, entry) or self._why_not_for(task, entry)
            if entry and change is None and self._add_payload(entry.result, entry, path, request):
                _mark_as_used(path, path.with_suffix(".gz"), path.with_suffix(".object"))
                return Lookup(entry.result, entry.result)
            if stale.latest is None:
                reason = change or "its cached code is gone"
                if entry:
                    stale = Lookup(None, entry.result, self._changed_files(request, entry))
        log.debug("%s is not reused: %s", request.unit.name, reason)
        return stale

    def result_for_ir(self, request: CompileRequest, ir_digest: str) -> CompileResult | None:
        """A version of the unit whose sources gave this IR, with its assembly. Thread-safe."""
        key = self._key_of_the_command(request)
        for path in self._versions(request):
            entry = _read_entry(path)
            if entry and entry.result.ir_digest == ir_digest and key.items() <= entry.key.items():
                with contextlib.suppress(OSError, EOFError, zlib.error):
                    return replace(entry.result, assembly=_read_assembly(path.with_suffix(".gz")))
        return None

    def keep(self, request: CompileRequest, result: CompileResult) -> None:
        """Stores a result, and points its kernels at their stored assembly."""
        folders = self._include_folders(request)
        paths = sorted(set(result.inputs) - {request.unit.source})
        digests = json.dumps({path: self._inputs.digest(path, folders) for path in paths}).encode()
        is_summary = bool(result.kernels) and not result.assembly
        key, named = self._key(request), self._roots_in(result.assembly)
        entry = _Entry(key, digest_of(digests), _without_payload(result), is_summary, named)
        if read_checked(self._headers_path(entry.header_list)) is None:
            write_checked(self._headers_path(entry.header_list), digests)
            self._changed_headers.cache_clear()  # it may remember that file as damaged
        path = self._unit_folder(request) / f"{digest_of([key, entry.header_list, named])}.entry"
        self._kept[id(request)] = path
        if result.object_code:
            write_checked(path.with_suffix(".object"), result.object_code)
        elif result.kernels and not is_summary:
            listing = gzip.compress(result.assembly.encode(), compresslevel=3)
            write_atomically(path.with_suffix(".gz"), listing)
        write_checked(path, wire.encode(entry))
        self._add_payload(result, entry, path, request)
        for old in self._versions(request)[_VERSIONS_KEPT:]:
            for suffix in (".entry", ".gz", ".object"):
                old.with_suffix(suffix).unlink(missing_ok=True)

    def forget(self, request: CompileRequest) -> None:
        """Removes what `keep` stored for this very request."""
        if path := self._kept.pop(id(request), None):
            path.unlink(missing_ok=True)

    def inputs(self, request: CompileRequest) -> list[str]:
        """The local paths of the files that the unit read when it was last used."""
        entry = next(filter(None, map(_read_entry, self._versions(request))), None)
        headers = (self._read_headers(entry.header_list) if entry else None) or {}
        return [self._roots.local(path) for path in (request.unit.source, *headers)]

    def _roots_in(self, assembly: str) -> list[str]:
        # Debug information may split a path in two, so the joined paths are searched too.
        files = " ".join(file.path for file in numbered_files(assembly).values())
        return [folder for folder in self._roots.folders if folder in files or folder in assembly]

    def _key(self, request: CompileRequest) -> dict[str, str]:
        """The keys appear in the log, as in "its source changed"."""
        source = self._inputs.digest(request.unit.source, self._include_folders(request))
        return {**self._key_of_the_command(request), "its source": source}

    def _key_of_the_command(self, request: CompileRequest) -> dict[str, str]:
        invocation = self._toolchain.examine(request, self._roots)
        return {
            "the compiler": self._toolchain.compiler.identity,
            "what the compiler makes of its command": invocation.fingerprint,
        }

    def _why_stale(self, request: CompileRequest, entry: _Entry) -> str | None:
        for part, digest in self._key(request).items():
            if entry.key.get(part) != digest:
                return f"{part} changed"
        if self._leads_into_working_tree(request.unit.source):
            return "its source is the working tree's"
        changed = self._changed_headers(entry.header_list, self._include_folders(request))
        if changed is None:
            return "its cached list of headers is damaged"
        return f"{changed[0]}, or where its includes are found, changed" if changed else None

    def _why_not_for(self, task: Task, entry: _Entry) -> str | None:
        """Why a version with the right inputs still does not serve."""
        if task.needs_assembly and entry.is_summary:
            return "only its figures came back from a cluster"
        result = entry.result
        if task.must_be_plain and (
            result.is_batched or result.has_shared_headers or result.is_warm
        ):
            return "it was compiled together with other units"
        if not set(entry.embedded_roots) <= set(self._roots.folders):
            return "its assembly names the folders of another checkout or build"
        return None

    def _changed_files(self, request: CompileRequest, entry: _Entry) -> list[str]:
        headers = self._changed_headers(entry.header_list, self._include_folders(request)) or []
        is_source_changed = entry.key.get("its source") != self._key(request)["its source"]
        return [self._roots.local(request.unit.source), *headers] if is_source_changed else headers

    def _find_changed_headers(self, name: str, folders: tuple[str, ...]) -> list[str] | None:
        headers = self._read_headers(name)
        if headers is None:
            return None
        _mark_as_used(self._headers_path(name))
        return [
            self._roots.local(path)
            for path, digest in headers.items()
            if self._inputs.digest(path, folders) != digest or self._leads_into_working_tree(path)
        ]

    def _leads_into_working_tree(self, path: str) -> bool:
        """A link in a baseline may. That is a miss, so that the compile reports the link."""
        return bool(self._isolation and self._isolation.first_stray([self._roots.local(path)]))

    def _add_payload(
        self, result: CompileResult, entry: _Entry, path: Path, request: CompileRequest
    ) -> bool:
        """False if the assembly or the object that belongs to the entry is gone."""
        if self._toolchain.examine(request, self._roots).links_whole_program:
            result.object_code = read_checked(path.with_suffix(".object")) or b""
            return bool(result.object_code)
        if entry.is_summary:
            return True
        for kernel in result.kernels:
            if kernel.code:
                kernel.code["file"] = str(path.with_suffix(".gz"))
        return not result.kernels or path.with_suffix(".gz").exists()

    def _include_folders(self, request: CompileRequest) -> tuple[str, ...]:
        return self._toolchain.examine(request, self._roots).include_folders

    def _read_headers(self, name: str) -> dict[str, str] | None:
        data = read_checked(self._headers_path(name))
        return None if data is None else dict(json.loads(data))

    def _headers_path(self, name: str) -> Path:
        return _sharded_path(self._folder / "headers", name)

    def _unit_folder(self, request: CompileRequest) -> Path:
        command = map(self._roots.portable, self._toolchain.command_for(request, self._roots))
        name = digest_of([request.unit.source, request.unit.folder, *command])
        return _sharded_path(self._folder / "units", name)

    def _versions(self, request: CompileRequest) -> list[Path]:
        """The most recently used first."""
        return sorted(self._unit_folder(request).glob("*.entry"), key=_last_used, reverse=True)


def stored_assembly(result: CompileResult) -> str:
    """The assembly of a result that came from the cache; empty if it has no kernels."""
    files = (kernel.code.get("file") for kernel in result.kernels if kernel.code)
    path = next(filter(None, files), None)
    return _read_assembly(Path(path)) if path else ""


def read_listing(path: str) -> str:
    """The text of a kernel's `code["file"]`: gzipped in the cache, and plain from a full build."""
    return _read_assembly(Path(path)) if path.endswith(".gz") else Path(path).read_text()


def _read_assembly(path: Path) -> str:
    return gzip.decompress(path.read_bytes()).decode()


def _last_used(path: Path) -> int:
    try:
        return path.stat().st_mtime_ns
    except FileNotFoundError:  # another build has just removed it
        return 0


def _mark_as_used(*paths: Path) -> None:
    """The store removes the files that have not been touched for long."""
    for path in paths:
        with contextlib.suppress(FileNotFoundError):
            os.utime(path)


def _sharded_path(folder: Path, digest: str) -> Path:
    """On fuse-overlayfs, making a file takes longer the fuller its folder is."""
    return folder / digest[:2] / digest[2:]


def _without_payload(result: CompileResult) -> CompileResult:
    return replace(result, assembly="", object_code=b"", inputs=(), shortcut="")


def _read_entry(path: Path) -> _Entry | None:
    data = read_checked(path)
    with contextlib.suppress(ValueError):
        return None if data is None else _Entry(*wire.decode(data))
    return None

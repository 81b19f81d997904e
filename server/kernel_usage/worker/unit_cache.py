"""Compiled units, kept by the content of all that went into them, never by modification time.

A result is reused only if the compiler, the command, what the driver makes of that command, the
source, and every file that was read or looked for are all as they were.
"""

from __future__ import annotations

import contextlib
import gzip
import json
import logging
import os
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from kernel_usage.files import digest_of, read_checked, write_atomically, write_checked
from kernel_usage.model import wire
from kernel_usage.model.compiling import CompileRequest, CompileResult, Roots
from kernel_usage.worker.input_digests import InputDigests
from kernel_usage.worker.toolchains.toolchain import Toolchain

log = logging.getLogger(__name__)

_VERSIONS_KEPT = 4  # so that undoing an edit, or going back to a branch, compiles nothing


class _Entry(NamedTuple):
    """One version of a unit. Its assembly or object lies in a file beside it."""

    key: dict[str, str]
    headers: str  # names the file with each header's digest, which many units share
    result: CompileResult


class Lookup(NamedTuple):
    """What the cache has of a unit."""

    current: CompileResult | None  # without its assembly and its inputs
    latest: CompileResult | None  # may be stale, but tells what the compile costs


class UnitCache:
    """Serves one build: it looks at each file only once."""

    def __init__(self, folder: Path, toolchain: Toolchain, roots: Roots) -> None:
        self._folder, self._toolchain, self._roots = folder, toolchain, roots
        self._inputs = InputDigests(roots)
        self._changed_header = lru_cache(maxsize=None)(self._first_changed_header)

    def find(self, request: CompileRequest) -> Lookup:
        """Logs why a unit has to be compiled."""
        latest, reason = None, "it has not been compiled here before"
        for path in self._versions(request):
            entry = _read_entry(path)
            change = self._change(request, entry) if entry else "its cached result is damaged"
            if entry and change is None and self._add_payload(entry.result, path, request):
                os.utime(path)
                return Lookup(entry.result, entry.result)
            if latest is None:
                latest, reason = entry and entry.result, change or "its cached code is gone"
        log.debug("%s is not reused: %s", request.unit.name, reason)
        return Lookup(None, latest)

    def keep(self, request: CompileRequest, result: CompileResult) -> None:
        """Stores a result, and points its kernels at their stored assembly."""
        folders = self._include_folders(request)
        paths = sorted(set(result.inputs) - {request.unit.source})
        digests = json.dumps({path: self._inputs.digest(path, folders) for path in paths}).encode()
        entry = _Entry(self._key(request), digest_of(digests), _without_payload(result))
        if read_checked(self._headers_path(entry.headers)) is None:
            write_checked(self._headers_path(entry.headers), digests)
            self._changed_header.cache_clear()  # it may remember that file as damaged
        path = self._unit_folder(request) / f"{digest_of([entry.key, entry.headers])}.entry"
        if result.object_code:
            write_checked(path.with_suffix(".object"), result.object_code)
        elif result.kernels:
            listing = gzip.compress(result.assembly.encode(), compresslevel=3)
            write_atomically(path.with_suffix(".gz"), listing)
        write_checked(path, wire.encode(entry))
        self._add_payload(result, path, request)
        for old in self._versions(request)[_VERSIONS_KEPT:]:
            for suffix in (".entry", ".gz", ".object"):
                old.with_suffix(suffix).unlink(missing_ok=True)

    def inputs(self, request: CompileRequest) -> list[str]:
        """The local paths of the files that the unit read when it was last used."""
        entry = next(filter(None, map(_read_entry, self._versions(request))), None)
        headers = (self._read_headers(entry.headers) if entry else None) or {}
        return [self._roots.local(path) for path in (request.unit.source, *headers)]

    def _key(self, request: CompileRequest) -> dict[str, str]:
        """Each part is named as the log speaks of it."""
        invocation = self._toolchain.examine(request, self._roots)
        command = map(self._roots.portable, self._toolchain.command_for(request, self._roots))
        return {
            "the compiler": self._toolchain.compiler.identity,
            "its command": digest_of([*command]),
            "what the compiler makes of its command": invocation.fingerprint,
            "its source": self._inputs.digest(request.unit.source, invocation.include_folders),
        }

    def _change(self, request: CompileRequest, entry: _Entry) -> str | None:
        for part, digest in self._key(request).items():
            if entry.key.get(part) != digest:
                return f"{part} changed"
        return self._changed_header(entry.headers, self._include_folders(request))

    def _first_changed_header(self, name: str, folders: tuple[str, ...]) -> str | None:
        headers = self._read_headers(name)
        if headers is None:
            return "its cached list of headers is damaged"
        for path, digest in headers.items():
            if self._inputs.digest(path, folders) != digest:
                return f"{self._roots.local(path)}, or where its includes are found, changed"
        return None

    def _add_payload(self, result: CompileResult, path: Path, request: CompileRequest) -> bool:
        """False if the assembly or the object that belongs to the entry is gone."""
        if self._toolchain.examine(request, self._roots).links_whole_program:
            result.object_code = read_checked(path.with_suffix(".object")) or b""
            return bool(result.object_code)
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
        return _spread(self._folder / "headers", name)

    def _unit_folder(self, request: CompileRequest) -> Path:
        name = digest_of([request.unit.target, request.unit.source])
        return _spread(self._folder / "units", name)

    def _versions(self, request: CompileRequest) -> list[Path]:
        """The most recently used first."""
        paths = self._unit_folder(request).glob("*.entry")
        return sorted(paths, key=lambda path: path.stat().st_mtime_ns, reverse=True)


def _spread(folder: Path, digest: str) -> Path:
    """On fuse-overlayfs, making a file takes longer the fuller its folder is."""
    return folder / digest[:2] / digest[2:]


def _without_payload(result: CompileResult) -> CompileResult:
    return replace(result, assembly="", object_code=b"", inputs=())


def _read_entry(path: Path) -> _Entry | None:
    data = read_checked(path)
    with contextlib.suppress(ValueError):
        return None if data is None else _Entry(*wire.decode(data))
    return None

"""Compiled units, kept by the content of all that went into them, never by modification time."""

from __future__ import annotations

import gzip
import os
from functools import lru_cache
from pathlib import Path
from typing import Any, Dict

from kernel_usage.files import digest_of, read_json, write_atomically, write_json
from kernel_usage.worker.compiling import Compiled
from kernel_usage.worker.tree import BuildTree
from kernel_usage.worker.unit import Unit

Record = Dict[str, Any]

_VERSIONS_KEPT = 4  # so that undoing an edit, or going back to a branch, compiles nothing


class UnitCache:
    def __init__(self, tree: BuildTree) -> None:
        self._tree = tree
        # Units share their lists of headers, so each list is stored and hashed once.
        self._headers_digest = lru_cache(maxsize=None)(self._digest_headers)
        self._command_digest = lru_cache(maxsize=None)(digest_of)

    def find(self, unit: Unit) -> tuple[Record | None, Record | None]:
        """The record that is still true, and the latest one, which tells what a compile costs."""
        latest = None
        for path in self._versions(unit):
            record = read_json(path)
            latest = latest or record
            if record and path.stem == self._key(unit, record["headers"]):
                os.utime(path)
                return record, latest
        return None, latest

    def keep(self, unit: Unit, compiled: Compiled) -> Record:
        record: Record = {
            "kernels": compiled.kernels,
            "remarks": compiled.outcome.output,
            "seconds": round(compiled.outcome.seconds, 2),
            "peak_bytes": compiled.outcome.peak_bytes,
        }
        changed = self._tree.snapshot.changed_since(map(os.path.normpath, compiled.included))
        if changed:
            self._tree.emit(gap=f"{changed} changed during the build. Run it again.")
            return record
        headers = sorted(set(compiled.included) - {unit.source})
        record["headers"] = digest_of(headers)
        write_json(self._tree.folder / "headers" / f"{record['headers']}.json", headers)
        path = self._folder(unit) / f"{self._key(unit, record['headers'])}.json"
        if compiled.kernels:
            listing = path.with_suffix(".s.gz")
            write_atomically(listing, gzip.compress(compiled.assembly.encode(), compresslevel=3))
            for kernel in compiled.kernels:
                kernel.get("code", {})["file"] = str(listing)
        write_json(path, record)
        for old in self._versions(unit)[_VERSIONS_KEPT:]:
            old.unlink()
            old.with_suffix(".s.gz").unlink(missing_ok=True)
        return record

    def headers(self, record: Record) -> list[str]:
        return read_json(self._tree.folder / "headers" / f"{record.get('headers')}.json") or []

    def _folder(self, unit: Unit) -> Path:
        return self._tree.folder / "units" / digest_of([unit.target, unit.source, unit.name])

    def _versions(self, unit: Unit) -> list[Path]:
        paths = self._folder(unit).glob("*.json")
        return sorted(paths, key=lambda path: path.stat().st_mtime_ns, reverse=True)

    def _key(self, unit: Unit, headers: str) -> str:
        return digest_of(
            [
                self._tree.compiler.identity,
                self._command_digest(unit.device_command(self._tree.arch)),
                self._tree.snapshot.include_digest(unit.source),
                self._headers_digest(headers),
            ]
        )

    def _digest_headers(self, headers: str) -> str:
        paths = read_json(self._tree.folder / "headers" / f"{headers}.json")
        digests = None if paths is None else [self._tree.snapshot.include_digest(p) for p in paths]
        return digest_of([headers, digests])

"""The files of one round of compiles, from which each node gets those that it lacks."""

import io
import json
import tarfile
import zlib
from collections.abc import Iterable
from functools import lru_cache

from kernel_usage.files import digest_of
from kernel_usage.machines.worker_client import worker_sources
from kernel_usage.model.cluster import RoundStarted


class RoundFiles:
    """The files that nodes may ask for: the project's sources, and the worker's own code."""

    def __init__(self, started: RoundStarted) -> None:
        self._contents: dict[str, bytes] = {}
        with tarfile.open(fileobj=io.BytesIO(started.contents)) as archive:
            for entry in archive:
                if file := archive.extractfile(entry):
                    self._contents[entry.name] = file.read()
        manifest = dict(started.manifest)
        for module, text in worker_sources().items():
            digest = manifest[f"<program>/{module.replace('.', '/')}/__init__.py"] = digest_of(
                text.encode()
            )
            self._contents[digest] = text.encode()
        self.tree = digest_of(sorted(manifest.items())).encode()
        self.manifest = zlib.compress(json.dumps(manifest).encode())
        self.check = zlib.compress(started.check)
        self.bytes_for_a_slot = started.bytes_for_a_slot
        self._packed = lru_cache(maxsize=4)(self._pack)  # most nodes lack the same files

    def archive_of(self, digests: Iterable[str]) -> bytes:
        """Packs only the round's own files, whatever a node asks for."""
        return self._packed(frozenset(digests).intersection(self._contents))

    def _pack(self, digests: frozenset[str]) -> bytes:
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=6) as archive:
            # In the order of their paths, in which similar files are neighbours and compress well.
            for digest in (digest for digest in self._contents if digest in digests):
                entry = tarfile.TarInfo(digest)
                entry.size = len(self._contents[digest])
                archive.addfile(entry, io.BytesIO(self._contents[digest]))
        return packed.getvalue()

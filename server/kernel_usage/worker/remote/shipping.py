"""Gathers the files that a node needs, since it has no copy of the checkout."""

from __future__ import annotations

import contextlib
import io
import os
import tarfile
from dataclasses import replace
from pathlib import Path
from typing import Iterator, Sequence

from kernel_usage.files import digest_of
from kernel_usage.model.cluster import Parcel
from kernel_usage.model.compiling import CompileRequest, Roots, Unit
from kernel_usage.model.errors import UsageError
from kernel_usage.parse.logs.build_output import CODE_SUFFIXES
from kernel_usage.worker.snapshot import Snapshot
from kernel_usage.worker.toolchains.toolchain import Toolchain

_MOST_BYTES = 512 << 20
_ROOT_NAMES = ("<checkout>", "<build>", "<downloads>")


def is_of_the_project(path: str) -> bool:
    """Whether a portable path is below one of the roots. All others are the system's."""
    return path.startswith(_ROOT_NAMES)


def shared_files(roots: Roots, units: Sequence[Unit], store: Path) -> tuple[dict[str, str], bytes]:
    """The manifest and the contents of a `RoundStarted`.

    To learn which headers a unit reads would take a run of the preprocessor here, for each of
    thousands of units. So all the C++ is sent, but for the generated files of single units.
    """
    of_one_unit = {path for unit in units for path in _own_paths(unit, ()) if "<build>" in path}
    paths = [*Snapshot(roots.checkout, store).stamps, *_walk(roots.build), *_walk(roots.downloads)]
    manifest: dict[str, str] = {}
    archive, packed = io.BytesIO(), set()
    with tarfile.open(fileobj=archive, mode="w:gz", compresslevel=1) as contents:
        # A unit that includes a file of another kind is compiled on the worker's own machine.
        for path in (path for path in paths if path.endswith(CODE_SUFFIXES)):
            name = roots.portable(path)
            data = None if name in of_one_unit else _read(path)
            if data is None:
                continue
            manifest[name] = digest = digest_of(data)
            if digest not in packed:
                packed.add(digest)
                entry = tarfile.TarInfo(digest)
                entry.size = len(data)
                contents.addfile(entry, io.BytesIO(data))
            if contents.offset > _MOST_BYTES:
                raise UsageError(
                    f"{roots.checkout} has more than {_MOST_BYTES >> 20} MiB of C++, which is too "
                    "much to send to each worker. Leave `cluster` out, and use `shard`."
                )
    return manifest, archive.getvalue()


def parcel_of(requests: Sequence[CompileRequest], toolchain: Toolchain, roots: Roots) -> Parcel:
    """It carries each unit's source, and the project's files that its command names."""
    portable = [replace(r, extra_flags=[*map(roots.portable, r.extra_flags)]) for r in requests]
    paths = {path for one in portable for path in _own_paths(one.unit, one.extra_flags)}
    files = {path: _read(roots.local(path)) for path in paths}
    return Parcel(
        compiler=toolchain.compiler.path,
        requests=portable,
        own_files={path: data for path, data in files.items() if data is not None},
        invocations=[toolchain.examine(one, roots).fingerprint_anywhere for one in requests],
    )


def _own_paths(unit: Unit, extra_flags: Sequence[str]) -> Iterator[str]:
    for word in (unit.source, *unit.command, *extra_flags):
        start = word.find("<")
        if start >= 0 and is_of_the_project(word[start:]) and not word.startswith("-I"):
            yield word[start:]


def _walk(folder: str) -> Iterator[str]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [
            name for name in folders if not name.startswith(".") and not name.endswith(".dir")
        ]
        yield from (os.path.join(parent, name) for name in names)


def _read(path: str) -> bytes | None:
    with contextlib.suppress(OSError):
        return Path(path).read_bytes()
    return None

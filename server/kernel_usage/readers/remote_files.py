"""Fetches files from a container, for the readers here."""

import contextlib
import io
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from kernel_usage.machines.machine import Machine
from kernel_usage.machines.place import machine_for
from kernel_usage.machines.worker_client import Worker
from kernel_usage.model.errors import UsageError
from kernel_usage.model.protocol import ListFiles
from kernel_usage.parse.text import read_text, text_pieces
from kernel_usage.readers.folder_files import may_hold_kernels
from kernel_usage.readers.profiles import may_be_a_profile
from kernel_usage.readers.triton import metadata_beside
from kernel_usage.state.folders import host_path


def listing_text(path: str, container: str | None) -> str:
    """The text of a kept listing, here or in a container."""
    if container is None:
        return read_text(Path(path))
    data = io.BytesIO()
    with Worker(machine_for(container)) as worker:
        worker.copy_file(path, data)
    return "".join(text_pieces(io.BytesIO(data.getvalue())))


@contextlib.contextmanager
def local_copy(path: str, machine: Machine) -> Iterator[Path]:
    """The file or folder itself if it is on this machine, and otherwise a copy of it."""
    if machine.container is None:
        yield host_path(path)
        return
    if not path.startswith("/"):
        raise UsageError("A path in a container must be absolute.")
    with tempfile.TemporaryDirectory() as folder, Worker(machine) as worker:
        copy = Path(folder, os.path.basename(os.path.normpath(path)))
        for file in worker.call(ListFiles(path)):
            name = os.path.relpath(file, path)
            if name == "." or may_hold_kernels(name) or may_be_a_profile(name):
                (copy / name).parent.mkdir(parents=True, exist_ok=True)
                with (copy / name).open("wb") as stream:
                    worker.copy_file(file, stream)
        if copy.is_file():
            _copy_triton_metadata(worker, Path(path), copy.parent)
        yield copy


def _copy_triton_metadata(worker: Worker, original: Path, folder: Path) -> None:
    """A file of a Triton cache lacks its LDS without the metadata that lies beside it."""
    if metadata := metadata_beside(original):
        data = io.BytesIO()
        with contextlib.suppress(UsageError, FileNotFoundError):  # most files are not Triton's
            worker.copy_file(str(metadata), data)
            (folder / metadata.name).write_bytes(data.getvalue())

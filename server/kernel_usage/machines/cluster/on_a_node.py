"""The functions that run as Dask tasks. They are sent as text, so they import nothing of ours.

Each takes and gives bytes, and raises nothing, so that no result has to be unpickled. The compiling
is done by a process of its own, which ends its compilers however the Dask worker ends.
"""

from __future__ import annotations

import contextlib
import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import threading
import zlib
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any

from distributed import get_worker

_TREES_KEPT = 4
_WATCH_SECONDS = 0.5
_IDLE_SECONDS = 10
_LAST_MESSAGES = (b'{"$":"Reply"', b'{"$":"Failure"')
_START = """
import sys
sys.path.insert(0, "program")
from kernel_usage.worker.main import serve
serve(sys.argv[1], False)
"""


def perform(name: str, *arguments: bytes) -> bytes:
    """Calls one of the three functions below. The result is compressed."""
    try:
        reply = _FUNCTIONS[name](*arguments)
    except Exception as error:
        reply = json.dumps({"$": "Failure", "kind": "system", "message": repr(error)}).encode()
    return zlib.compress(reply)


def _lacking(manifest: bytes) -> bytes:
    """Replies with the digests of the manifest's files that this worker has never been sent."""
    digests = set(json.loads(zlib.decompress(manifest)).values())
    lacking = sorted(digest for digest in digests if not _stored(digest).exists())
    return json.dumps({"$": "Reply", "value": lacking}).encode()


def _unpack(tree: bytes, manifest: bytes, contents: bytes, check: bytes) -> bytes:
    """Stores the contents, lays out the manifest's files as a tree, and replies to the check."""
    with tarfile.open(fileobj=io.BytesIO(contents)) as archive:
        for entry in archive:
            if file := archive.extractfile(entry):
                _store(entry.name, file.read())
    if not _tree(tree).exists():
        draft = Path(tempfile.mkdtemp(dir=_home()))
        for name, digest in json.loads(zlib.decompress(manifest)).items():
            root, _, rest = name[1:].partition(">/")
            (draft / root / rest).parent.mkdir(parents=True, exist_ok=True)
            # Not a link: to `#pragma once`, two links to one file are the same header.
            shutil.copyfile(_stored(digest), draft / root / rest)
        _tree(tree).parent.mkdir(exist_ok=True)
        with contextlib.suppress(OSError):  # another run has just made the same tree
            draft.rename(_tree(tree))
        shutil.rmtree(draft, ignore_errors=True)
    os.utime(_tree(tree))
    for old in sorted(_tree(tree).parent.iterdir(), key=os.path.getmtime)[:-_TREES_KEPT]:
        shutil.rmtree(old, ignore_errors=True)
    return _ask(tree, check)


def _ask(tree: bytes, request: bytes) -> bytes:
    """The reply to one request. It is empty if the process was killed, or the task cancelled."""
    os.utime(_tree(tree))
    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    process, ended, replies = _take_process(tree), threading.Event(), [b""]
    assert process.stdin is not None

    def read_reply() -> None:
        replies.extend(islice((x for x in process.stdout or () if x.startswith(_LAST_MESSAGES)), 1))
        ended.set()

    threading.Thread(target=read_reply, daemon=True).start()
    with contextlib.suppress(BrokenPipeError):
        process.stdin.write(zlib.decompress(request) + b"\n")
        process.stdin.flush()
    # Dask cannot interrupt a task. It only marks it, when nobody wants its result any more.
    while not ended.wait(_WATCH_SECONDS) and task.state != "cancelled":
        pass
    if replies[-1]:
        _keep_for_a_while(tree, process)
    else:
        _end(process)
    return replies[-1]


def _idle(tree: bytes) -> list[tuple[subprocess.Popen[bytes], threading.Timer]]:
    """It hangs on the worker, because each task has its own copy of this module."""
    by_tree: dict[bytes, list[Any]] = vars(get_worker()).setdefault("_kernel_usage_idle", {})
    return by_tree.setdefault(tree, [])


def _take_process(tree: bytes) -> subprocess.Popen[bytes]:
    with contextlib.suppress(IndexError):
        process, timer = _idle(tree).pop()
        timer.cancel()
        return process
    command, pipe = [sys.executable, "-I", "-c", _START, str(_home())], subprocess.PIPE
    return subprocess.Popen(
        command, cwd=_tree(tree), stdin=pipe, stdout=pipe, start_new_session=True
    )


def _keep_for_a_while(tree: bytes, process: subprocess.Popen[bytes]) -> None:
    """The next parcel comes at once, and to start Python again would take longer than that."""
    idle = _idle(tree)

    def end_if_still_idle() -> None:
        with contextlib.suppress(ValueError):
            idle.remove((process, timer))
            _end(process)

    timer = threading.Timer(_IDLE_SECONDS, end_if_still_idle)
    timer.daemon = True
    idle.append((process, timer))
    timer.start()


def _end(process: subprocess.Popen[bytes]) -> None:
    """It ends its compilers, and then itself, when its input is closed."""
    with contextlib.suppress(BrokenPipeError):
        if process.stdin:
            process.stdin.close()
    process.wait()


_FUNCTIONS: dict[str, Callable[..., bytes]] = {"lacking": _lacking, "unpack": _unpack, "ask": _ask}


def _home() -> Path:
    """Dask removes the worker's folder when the worker ends."""
    home = Path(get_worker().local_directory, "kernel-usage")
    home.mkdir(exist_ok=True)
    return home


def _tree(name: bytes) -> Path:
    return _home() / "trees" / name.decode()


def _stored(digest: str) -> Path:
    return Path(get_worker().local_directory, "kernel-usage", "files", digest[:2], digest[2:])


def _store(digest: str, data: bytes) -> None:
    path = _stored(digest)
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as draft:
        draft.write(data)
    os.replace(draft.name, path)

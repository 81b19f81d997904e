"""Starts the worker on a machine, and sends it requests.

Nothing is installed in a container: the worker's source goes over the pipe. The worker speaks only
when it is asked, because Docker can lose the first output of an exec. It ends its compilers when
the pipe closes, however this process ends.
"""

import contextlib
import json
import logging
import threading
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import IO, Self, TypeVar, cast

from kernel_usage.machines.machine import Machine
from kernel_usage.model import wire
from kernel_usage.model.cluster import Notice
from kernel_usage.model.errors import BuildError, Failure, FailureKind, error_of
from kernel_usage.model.protocol import Emit, FileData, Logged, ReadFile, Reply, Request

log = logging.getLogger(__name__)

Result = TypeVar("Result")

_PACKAGE = Path(__file__).parent.parent
_SENT_FILES = ("files.py", "model/*.py", "isa/**/*.py", "parse/**/*.py", "worker/**/*.py")
_LONGEST_STRAY_OUTPUT = 400
# Compiling the sources takes half a second, so their bytecode is kept in the container's store.
_BOOTSTRAP = """
import contextlib, gc, importlib.machinery, json, marshal, os, sys
from hashlib import sha256
if sys.version_info < (3, 8):
    sys.exit("Python 3.8 or later is needed where the build runs.")
sources, path, store, is_verbose = json.loads(sys.stdin.buffer.readline())
def compiled(name):
    key = sha256((sys.version + name + sources[name]).encode()).hexdigest()
    kept = "/tmp/kernel-usage-%d/bytecode/%s" % (os.getuid(), key)
    with contextlib.suppress(OSError), open(kept, "rb") as file:
        digest, data = file.read(32), file.read()
        if os.fstat(file.fileno()).st_uid == os.getuid() and digest == sha256(data).digest():
            return marshal.loads(data)
    code = compile(sources[name], name, "exec")
    with contextlib.suppress(OSError):
        os.makedirs(os.path.dirname(kept), exist_ok=True)
        data = marshal.dumps(code)
        with open(kept, "wb") as file:
            file.write(sha256(data).digest() + data)
    return code
class Sent:
    def find_spec(self, name, *rest):
        if name in sources:
            return importlib.machinery.ModuleSpec(name, self, is_package=True)
    def create_module(self, spec):
        pass
    def exec_module(self, module):
        exec(compiled(module.__name__), vars(module))
sys.meta_path.insert(0, Sent())
sys.path[:0] = path
gc.disable()  # searching the modules for cycles would take a sixth of the start
from kernel_usage.worker.main import serve
gc.freeze()
gc.enable()
serve(store, is_verbose)
"""


class Worker:
    """One worker process. Leaving the `with` block ends it, and frees its locks."""

    def __init__(self, machine: Machine, on_event: Emit = lambda event: None) -> None:
        self.machine, self._on_event = machine, on_event
        self._pipe = machine.start_python(_BOOTSTRAP)
        self._sending = threading.Lock()
        self._lines = _lines(self._pipe.receive())
        is_verbose = log.isEnabledFor(logging.DEBUG)
        # On this machine the package itself is imported, which is quicker for its cached bytecode.
        code = (worker_sources(), []) if machine.container else ({}, [str(_PACKAGE.parent)])
        self._send(json.dumps([*code, machine.store, is_verbose]).encode())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()
        # Its output ends once its compilers are gone and its locks are free.
        for _ in self._lines:
            pass
        self._pipe.close()

    def stop(self) -> None:
        """Makes it end, even in the middle of a request. Any thread may call this."""
        self._pipe.hang_up()

    def call(self, request: Request[Result], on_event: Emit | None = None) -> Result:
        """Waits for the reply. A failure is raised as a BuildError of the same kind."""
        self._send(wire.encode(request))
        stray_output = b""
        for line in self._lines:
            if not line.startswith(wire.MESSAGE_START) or not line.endswith(b"}\n"):
                stray_output += line
                continue
            match wire.decode(line):
                case Reply(value):
                    return cast(Result, value)
                case Failure(FailureKind.INTERNAL, traceback):
                    raise RuntimeError(traceback)
                case Failure(kind, message):
                    raise error_of(kind, message)
                case Logged(text):
                    log.debug("%s", text)
                case event:
                    (on_event or self._on_event)(event)
        said = stray_output.decode(errors="replace").strip()[-_LONGEST_STRAY_OUTPUT:]
        raise BuildError(FailureKind.WORKER_LOST, f"{self._pipe.why_it_ended()} {said}".strip())

    def notify(self, notice: Notice) -> None:
        """Sends news while a request is at work. Any thread may call this."""
        self._send(wire.encode(notice))

    def copy_file(self, path: str, into: IO[bytes]) -> None:
        """Writes a file of the worker's machine into a stream here."""
        self.call(ReadFile(path), lambda event: into.writelines([cast(FileData, event).data]))

    def _send(self, line: bytes) -> None:
        # If the worker is gone, the read that follows says why.
        with self._sending, contextlib.suppress(OSError, ValueError):
            self._pipe.send(line + b"\n")


def _lines(chunks: Iterator[bytes]) -> Iterator[bytes]:
    parts: list[bytes] = []
    for chunk in chunks:
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            yield b"".join([*parts, end, b"\n"])
            parts = []
        parts.append(rest)
    yield b"".join(parts)


@cache
def worker_sources() -> dict[str, str]:
    """The text of each module that the worker may import, by its name."""
    sources = {"kernel_usage": ""}
    for path in (path for pattern in _SENT_FILES for path in _PACKAGE.glob(pattern)):
        parts = path.relative_to(_PACKAGE.parent).with_suffix("").parts
        sources[".".join(parts).removesuffix(".__init__")] = path.read_text(encoding="utf-8")
    return sources

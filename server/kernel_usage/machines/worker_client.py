"""Starts the worker on a machine, and calls it.

Nothing is installed there: the worker's source goes over the pipe. It speaks only when asked, so
no early output is lost, and it ends its compilers when the pipe closes, however this process ends.
"""

import base64
import contextlib
import json
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import IO, Any

from kernel_usage.machines.machine import Machine
from kernel_usage.model.errors import UsageError

_BOOTSTRAP = """
import importlib.machinery, json, sys
if sys.version_info < (3, 8):
    sys.exit("Python 3.8 or later is needed where the build runs.")
sources, store = json.loads(sys.stdin.buffer.readline())
class Sent:
    def find_spec(self, name, *rest):
        if name in sources:
            return importlib.machinery.ModuleSpec(name, self, is_package=True)
    def create_module(self, spec):
        pass
    def exec_module(self, module):
        exec(compile(sources[module.__name__], module.__name__, "exec"), vars(module))
sys.meta_path.insert(0, Sent())
from kernel_usage.worker.main import serve
serve(store)
"""

_SENT = ("files.py", "model/*.py", "parse/*.py", "isa/*.py", "worker/**/*.py")

Listener = Callable[[dict[str, Any]], None]


class Worker:
    def __init__(self, machine: Machine, listener: Listener = lambda event: None) -> None:
        self.machine, self.listener = machine, listener
        self._pipe = machine.start_python(_BOOTSTRAP)
        self._lines = _lines(self._pipe.receive())
        self._send([_sources(), machine.store])

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()
        # Its output ends once its compilers are gone and its locks are free.
        for _ in self._lines:
            pass
        self._pipe.close()

    def stop(self) -> None:
        self._pipe.hang_up()

    def call(self, name: str, /, **arguments: Any) -> Any:
        self._send({"name": name, "arguments": arguments})
        stray = b""
        for line in self._lines:
            if not line.startswith(b'{"') or not line.endswith(b"}\n"):
                stray += line
                continue
            ((kind, content),) = json.loads(line).items()
            if kind == "result":
                return content
            if kind != "event":
                raise UsageError(content) if kind == "error" else RuntimeError(content)
            self.listener(content)
        said = stray.decode(errors="replace").strip()[-400:]
        raise UsageError(f"{self._pipe.why_it_ended()} {said}".strip())

    def copy_file(self, path: str, into: IO[bytes]) -> None:
        listener = self.listener
        self.listener = lambda event: into.writelines([base64.b64decode(event["data"])])
        try:
            self.call("read_file", path=path)
        finally:
            self.listener = listener

    def _send(self, message: object) -> None:
        # If the worker is gone, the read that follows says why.
        with contextlib.suppress(OSError, ValueError):
            self._pipe.send(json.dumps(message).encode() + b"\n")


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
def _sources() -> dict[str, str]:
    package = Path(__file__).parent.parent
    sources = {"kernel_usage": ""}
    for path in (path for pattern in _SENT for path in package.glob(pattern)):
        parts = path.relative_to(package.parent).with_suffix("").parts
        name = ".".join(parts).removesuffix(".__init__")
        sources[name] = path.read_text(encoding="utf-8")
    return sources

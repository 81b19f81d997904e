"""Runs a linked program in a scratch folder, up to each of its questions."""

from __future__ import annotations

import contextlib
import os
import re
import select
import shutil
import socket
import struct
import subprocess
import sys
import threading
import time
from collections import deque
from pathlib import Path
from typing import Sequence

from kernel_usage.model.protocol import ProgramEnded, RuntimeAnswer, RuntimeCall
from kernel_usage.parse.text import plain_text
from kernel_usage.worker.processes import kill_with_descendants
from kernel_usage.worker.programs.runtime import ANSWER, QUESTION, SOCKET_VARIABLE

# Python loads the library and calls its `main`, so no start-up files of a C library are needed.
_LOADER = """
import ctypes, os, resource, signal, sys
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
for number in (signal.SIGINT, signal.SIGPIPE):
    signal.signal(number, signal.SIG_DFL)
for name in ("libm.so.6", "libgcc_s.so.1", "libstdc++.so.6"):
    try:
        ctypes.CDLL(name, os.RTLD_GLOBAL)
    except OSError:
        pass
libc, pointer = ctypes.CDLL(None), ctypes.c_void_p
libc.dlopen.restype, libc.dlsym.restype, libc.dlerror.restype = pointer, pointer, ctypes.c_char_p
libc.setvbuf(pointer.in_dll(libc, "stdout"), None, 2, 0)
path, *words = map(os.fsencode, sys.argv[1:])
library = libc.dlopen(path, os.RTLD_LAZY)
main = library and libc.dlsym(pointer(library), b"main")
if not main:
    print(libc.dlerror().decode(), flush=True)
    os._exit(127)
arguments = (ctypes.c_char_p * (len(words) + 1))(*words)
libc.exit(ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int, pointer)(main)(len(words), arguments))
"""
_MISSING = re.compile(r"program\.so: undefined symbol: (\S+)\s*$")
_NOT_LOADED = 127
_PIECE, _PIECES_KEPT = 1 << 14, 1 << 10


class RunningProgram:
    """A program that runs in a scratch folder, which is removed when it ends."""

    def __init__(self, library: Path, words: Sequence[str]) -> None:
        self._folder = library.parent
        (self._folder / "work").mkdir()
        self._socket, theirs = socket.socketpair()
        environment = {**os.environ, SOCKET_VARIABLE: str(theirs.fileno())}
        environment.pop("LD_BIND_NOW", None)
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _LOADER, str(library), *words],
                cwd=self._folder / "work",
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[theirs.fileno()],
            )
        self._ended: ProgramEnded | None = None
        self._output: deque[bytes] = deque(maxlen=_PIECES_KEPT)
        self._reader = threading.Thread(target=self._keep_output, daemon=True)
        self._reader.start()

    def go_on(self, answer: RuntimeAnswer | None, seconds: float) -> RuntimeCall | ProgramEnded:
        """Answers its last question, and waits at most so long for the next."""
        deadline = time.monotonic() + seconds
        with contextlib.suppress(OSError, EOFError):
            if answer:
                head = struct.pack(
                    ANSWER, answer.status, answer.first, answer.second, len(answer.data)
                )
                self._socket.sendall(head + answer.data)
            if not select.select([self._socket], [], [], max(seconds, 0))[0]:
                return self.stop()
            name, *numbers, size = struct.unpack(QUESTION, self._receive(struct.calcsize(QUESTION)))
            return RuntimeCall(name.rstrip(b"\0").decode(), numbers, self._receive(size))
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(max(deadline - time.monotonic(), 0.1))
        return self.stop()

    def stop(self) -> ProgramEnded:
        """Kills it, unless it has ended."""
        if self._ended is None:
            self._ended = self._end()
        return self._ended

    def _end(self) -> ProgramEnded:
        status = self._process.poll()
        if status is None:
            kill_with_descendants(self._process.pid)
            self._process.wait()
        self._reader.join(timeout=1)  # a child of it may still hold the pipe
        self._socket.close()
        shutil.rmtree(self._folder, ignore_errors=True)
        output = plain_text(b"".join([*self._output])[-4 * _PIECE :].decode(errors="replace"))
        missing = _MISSING.search(output) if status == _NOT_LOADED else None
        if missing:
            return ProgramEnded(
                None, output[: max(output.rfind("\n", 0, missing.start()), 0)], missing[1]
            )
        return ProgramEnded(status, output)

    def _receive(self, size: int) -> bytes:
        data = bytearray(size)
        rest = memoryview(data)
        while rest:
            count = self._socket.recv_into(rest)
            if not count:
                raise EOFError
            rest = rest[count:]
        return bytes(data)

    def _keep_output(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as pipe:
            while piece := os.read(pipe.fileno(), _PIECE):
                self._output.append(piece)

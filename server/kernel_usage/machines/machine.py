"""Where commands run. All that a machine must do is start a Python, with a pipe to it."""

import contextlib
import subprocess
import sys
from collections.abc import Iterator
from typing import Protocol

from kernel_usage.state.folders import cache_folder


class Pipe(Protocol):
    """The standard input and output of a Python process."""

    def send(self, data: bytes) -> None:
        """Writes to the standard input."""

    def receive(self) -> Iterator[bytes]:
        """The standard output, in chunks that need not be lines, until it ends."""

    def hang_up(self) -> None:
        """Closes the standard input. Any thread may call it, more than once."""

    def why_it_ended(self) -> str:
        """A sentence for the user, asked for when the output has ended without a reply."""

    def close(self) -> None:
        """Frees what is left, after the output has ended."""


class Machine(Protocol):
    """Somewhere that a worker can run."""

    @property
    def container(self) -> str | None:
        """The name of the container, or None for this machine."""

    @property
    def store(self) -> str | None:
        """The folder for build trees; None leaves the choice to the worker."""

    def start_python(self, program: str) -> Pipe:
        """Starts `python3 -c program`."""


class LocalMachine:
    """This machine, as a `Machine`."""

    container = None

    @property
    def store(self) -> str:
        """The user's cache folder."""
        return str(cache_folder())

    def start_python(self, program: str) -> Pipe:
        """Uses the Python that we run on."""
        return _ProcessPipe(program)


class _ProcessPipe:
    def __init__(self, program: str) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-c", program],
            bufsize=1 << 16,  # a whole pipe, as each read must wait its turn while we analyse
            cwd="/",
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        assert self._process.stdin is not None
        assert self._process.stdout is not None
        self._input, self._output = self._process.stdin, self._process.stdout

    def send(self, data: bytes) -> None:
        self._input.write(data)
        self._input.flush()

    def receive(self) -> Iterator[bytes]:
        return iter(self._output.readline, b"")

    def hang_up(self) -> None:
        with contextlib.suppress(OSError):
            self._input.close()

    def why_it_ended(self) -> str:
        return (
            f"The build process ended (status {self._process.wait()}), perhaps killed for memory."
        )

    def close(self) -> None:
        self._output.close()
        self._process.wait()

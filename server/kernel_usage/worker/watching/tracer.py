"""Follows a program and all that it starts, and tells each path that they hand to the kernel.

A seccomp filter stops them at the few system calls that take a path, and ptrace reads the path.
That works for any language, needs no privilege, and is allowed in Docker's and Podman's default
containers. It is written for Linux on x86-64, where ROCm runs.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import os
import queue
import struct
import threading
from enum import Enum, auto
from resource import struct_rusage
from typing import Iterator, NamedTuple, Protocol


class Access(Enum):
    """What a process does with a path."""

    READ = auto()
    PROBE = auto()  # asks whether it exists, or for its size or time
    LIST = auto()
    WRITE = auto()  # also creates, renames or removes
    CONNECT = auto()  # to the network or a daemon; the path is the process's working folder


class Observer(Protocol):
    """Is called in the tracer's thread, while the process waits."""

    def started(self, words: list[str]) -> None:
        """A process has become another program."""

    def accessed(self, access: Access, path: str, program: str, is_first: bool) -> None:
        """`program` is the file that the process runs, which may be the first process."""

    def lost(self, reason: str) -> None:
        """Something may have been read unseen."""


class _Call(NamedTuple):
    """The numbers of a system call's arguments."""

    access: Access
    path: int | None
    folder: int | None = None  # the descriptor from which a relative path starts
    flags: int | None = None  # those of open()


class _Image(NamedTuple):
    """What a process runs."""

    program: str
    memory: int  # a descriptor
    told: set[tuple[Access, bytes]]  # the whole paths that the observer has heard of from it


_CALLS = {
    2: _Call(Access.READ, 0, flags=1),  # open
    257: _Call(Access.READ, 1, 0, flags=2),  # openat
    437: _Call(Access.READ, 1, 0),  # openat2
    59: _Call(Access.READ, 0),  # execve
    322: _Call(Access.READ, 1, 0),  # execveat
    **dict.fromkeys((4, 6, 21, 89), _Call(Access.PROBE, 0)),  # stat, lstat, access, readlink
    **dict.fromkeys((262, 267, 269, 332, 439), _Call(Access.PROBE, 1, 0)),  # their `at` forms
    **dict.fromkeys((78, 217), _Call(Access.LIST, None, 0)),  # getdents
    **dict.fromkeys((83, 85, 87), _Call(Access.WRITE, 0)),  # mkdir, creat, unlink
    **dict.fromkeys((258, 263), _Call(Access.WRITE, 1, 0)),  # mkdirat, unlinkat
    82: _Call(Access.WRITE, 1),  # rename
    **dict.fromkeys((264, 316), _Call(Access.WRITE, 3, 2)),  # renameat
    **dict.fromkeys((42, 49), _Call(Access.CONNECT, 1)),  # connect, bind
}
_EXECUTING, _BIND = (59, 322), 49
_IO_URING_SETUP = 425
_INTERNET = (b"\x02\0", b"\x0a\0")  # the start of an IPv4 and of an IPv6 address
_UNIX = b"\x01\0"
# The C library asks these for the names of users, and writes its log to the last.
_OF_THE_C_LIBRARY = (
    b"/var/run/nscd/",
    b"/run/nscd/",
    b"/run/systemd/",
    b"/var/lib/sss/",
    b"/dev/log",
)
_DEEPEST_INTERPRETER = 4  # as in Linux
_WORKING_FOLDER = -100
# It was killed, or has given a bad address or descriptor, so that its own call is about to fail.
_OF_THE_PROCESS_ITSELF = (errno.ESRCH, errno.ENOENT, errno.EIO, errno.EINVAL)

_CONTINUE, _GET_REGISTERS, _SEIZE = 7, 12, 0x4206
# Follow fork, vfork, clone and exec, take seccomp's stops, and kill all if we die.
_OPTIONS = 0x2 | 0x4 | 0x8 | 0x10 | 0x80 | 0x100000
_AT_EXEC, _AT_SECCOMP = 4, 7
_TRACED_BY_THIS_THREAD = 0x60000000  # __WALL | __WNOTHREAD
_ARGUMENT_REGISTERS, _NUMBER_REGISTER, _CODE_SEGMENT = (14, 13, 12, 7), 15, 17
_CODE_SEGMENT_OF_64_BITS = 0x33
_LONGEST_PATH = 4096
_POLLS = 30

_libc = ctypes.CDLL(None)
_libc.ptrace.argtypes = (ctypes.c_int, ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)


def _filter() -> ctypes.Array[ctypes.c_char]:
    """A BPF program that stops at our calls, and at every call of a 32-bit program."""
    load, jump_if_equal, give = 0x20, 0x15, 0x06
    x86_64, allow, stop = 0xC000003E, 0x7FFF0000, 0x7FF00000
    numbers = list(_CALLS)
    steps = [(load, 0, 0, 4), (jump_if_equal, 0, len(numbers) + 4, x86_64), (load, 0, 0, 0)]
    steps += [(jump_if_equal, len(numbers) + 1 - n, 0, one) for n, one in enumerate(numbers)]
    # Its calls would bypass the filter. Programs do without it, as they must in Docker.
    steps += [(jump_if_equal, 2, 0, _IO_URING_SETUP), (give, 0, 0, allow), (give, 0, 0, stop)]
    steps += [(give, 0, 0, 0x50000 | 38)]  # ENOSYS
    return ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))


_FILTER = _filter()
_PROGRAM = struct.pack("HP", len(_FILTER) // 8, ctypes.addressof(_FILTER))


class Tracer:
    """Serves one program. Give `prepare_child` to Popen, and call `wait` in place of its own."""

    def __init__(self, observer: Observer) -> None:
        self._observer = observer
        self._hello, self._go = os.pipe(), os.pipe()
        self._end: queue.SimpleQueue[tuple[int, struct_rusage] | None] = queue.SimpleQueue()
        self._registers = (ctypes.c_long * 27)()
        self._place_of_registers = ctypes.addressof(self._registers)
        self._images: dict[int, _Image] = {}  # by process
        self._own_sockets: set[bytes] = set()
        self._first, self._has_stopped = 0, False
        # Only the thread that has attached may go on with ptrace.
        threading.Thread(target=self._trace, daemon=True).start()

    def prepare_child(self) -> None:
        """Runs between fork and exec. Under the filter and without a tracer, no file would open."""
        os.write(self._hello[1], struct.pack("i", os.getpid()))
        if os.read(self._go[0], 1) == b"y":
            no_new_privileges, set_seccomp, by_filter = 38, 22, 2
            _libc.prctl(no_new_privileges, *map(ctypes.c_ulong, (1, 0, 0, 0)))
            _libc.prctl(set_seccomp, ctypes.c_ulong(by_filter), _PROGRAM)

    def wait(self, process: int) -> tuple[int, struct_rusage]:
        """The wait status and the resources of the first process."""
        end = self._end.get()
        if not self._has_stopped:
            self._observer.lost("this system does not let us watch it")
        return end or os.wait4(process, 0)[1:]

    def close(self) -> None:
        """Call this once Popen has returned or raised."""
        os.close(self._hello[1])
        os.close(self._go[0])

    def _trace(self) -> None:
        try:
            if self._attach():
                self._follow()
        finally:
            self._end.put(None)

    def _attach(self) -> bool:
        with open(self._hello[0], "rb", 0) as hello, open(self._go[1], "wb", 0) as go:
            if not (greeting := hello.read(4)):
                return False
            (self._first,) = struct.unpack("i", greeting)
            is_known = (os.uname().sysname, os.uname().machine) == ("Linux", "x86_64")
            is_attached = is_known and _ptrace(_SEIZE, self._first, _OPTIONS)
            go.write(b"y" if is_attached else b"n")
            return is_attached

    def _follow(self) -> None:
        """It goes on after the first process, since a daemon would be stuck without it."""
        with contextlib.suppress(ChildProcessError):
            while True:
                process, status, usage = _next_event()
                event = status >> 16
                if event != _AT_SECCOMP and process in self._images:  # it may have another now
                    os.close(self._images.pop(process).memory)
                if os.WIFSTOPPED(status):
                    self._look(process, event)
                    _ptrace(_CONTINUE, process, 0 if event else os.WSTOPSIG(status))
                elif process == self._first:
                    self._end.put((status, usage))

    def _look(self, process: int, event: int) -> None:
        try:
            self._at_event(process, event)
        except Exception as error:  # the process must go on in any case
            if not (isinstance(error, OSError) and error.errno in _OF_THE_PROCESS_ITSELF):
                self._observer.lost(f"it could not be watched ({error})")

    def _at_event(self, process: int, event: int) -> None:
        if event == _AT_SECCOMP and _ptrace(_GET_REGISTERS, process, self._place_of_registers):
            self._has_stopped = True
            if self._registers[_CODE_SEGMENT] == _CODE_SEGMENT_OF_64_BITS:
                self._at_call(process)
            else:
                self._observer.lost("it runs a 32-bit program")
        elif event == _AT_EXEC:
            with open(f"/proc/{process}/cmdline", "rb") as words:
                self._observer.started(os.fsdecode(words.read()).split("\0")[:-1])

    def _at_call(self, process: int) -> None:
        number, image = self._registers[_NUMBER_REGISTER], self._image_of(process)
        call, argument = _CALLS[number], self._argument
        data = b"." if call.path is None else _read(image.memory, argument(call.path))
        access, name = call.access, data.partition(b"\0")[0]
        if access is Access.CONNECT:
            name = b"." if self._leads_outside(data[: argument(2)]) else b""
        elif call.flags is not None and argument(call.flags) & os.O_ACCMODE:
            access = Access.WRITE
        # Without a name, the call is about a descriptor, which was seen when it was opened.
        if not name or ((access, name) in image.told and number not in _EXECUTING):
            return
        path = os.fsdecode(name)
        if path.startswith("/"):
            image.told.add((access, name))
        else:
            start = _WORKING_FOLDER if call.folder is None else argument(call.folder)
            start = ctypes.c_int(start).value
            link = "cwd" if start == _WORKING_FOLDER else f"fd/{start}"
            folder = os.readlink(f"/proc/{process}/{link}")
            path = folder if path == "." else os.path.join(folder, path)
        self._observer.accessed(access, path, image.program, process == self._first)
        if number in _EXECUTING:
            for other in _interpreters_of(path, os.readlink(f"/proc/{process}/cwd")):
                self._observer.accessed(Access.READ, other, image.program, process == self._first)

    def _argument(self, number: int) -> int:
        value: int = self._registers[_ARGUMENT_REGISTERS[number]]
        return value

    def _image_of(self, process: int) -> _Image:
        if process not in self._images:
            program = os.readlink(f"/proc/{process}/exe")
            memory = os.open(f"/proc/{process}/mem", os.O_RDONLY)
            self._images[process] = _Image(program, memory, set())
        return self._images[process]

    def _leads_outside(self, address: bytes) -> bool:
        """Whether a call on a socket reaches a process that we do not watch."""
        name = address[len(_UNIX) :].rstrip(b"\0")
        name = name if name.startswith(b"\0") else name.partition(b"\0")[0]
        if self._registers[_NUMBER_REGISTER] == _BIND:
            self._own_sockets.add(name)
            return False
        is_foreign = name not in self._own_sockets and not name.startswith(_OF_THE_C_LIBRARY)
        return address.startswith(_INTERNET) or (address.startswith(_UNIX) and is_foreign)


def _next_event() -> tuple[int, int, struct_rusage]:
    """Stops come in bursts, and to fall asleep and wake up takes longer than the gap in one."""
    for _ in range(_POLLS):
        event = os.wait4(-1, _TRACED_BY_THIS_THREAD | os.WNOHANG)
        if event[0]:
            return event
    return os.wait4(-1, _TRACED_BY_THIS_THREAD)


def _read(memory: int, address: int) -> bytes:
    """The read stops short at the end of what is mapped."""
    start = os.pread(memory, 256, address)
    return start if b"\0" in start else os.pread(memory, _LONGEST_PATH, address)


def _interpreters_of(script: str, folder: str) -> Iterator[str]:
    """The kernel itself opens the program that a `#!` line names, so no system call does."""
    for _ in range(_DEEPEST_INTERPRETER):
        line = b""
        with contextlib.suppress(OSError), open(os.open(script, os.O_NONBLOCK), "rb") as file:
            line = file.readline(256)
        if not line.startswith(b"#!") or not line[2:].split():
            return
        script = os.path.join(folder, os.fsdecode(line[2:].split()[0]))
        yield script


def _ptrace(request: int, process: int, data: int) -> bool:
    return bool(_libc.ptrace(request, process, None, data) == 0)

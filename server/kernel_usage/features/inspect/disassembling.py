"""Gets the instructions of one kernel of a finished binary from llvm-objdump."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from kernel_usage.features.arguments import SourceOptions
from kernel_usage.features.sources import is_stream
from kernel_usage.isa.amd import makes_calls
from kernel_usage.kernels.kernel_code import FunctionCode
from kernel_usage.machines.machine import LocalMachine, Machine
from kernel_usage.machines.place import machine_for
from kernel_usage.machines.worker_client import Worker
from kernel_usage.model.errors import UsageError
from kernel_usage.model.kernel import Kernel
from kernel_usage.model.protocol import Disassemble, Disassembly
from kernel_usage.parse.amd.assembly import amd_function, describe_code, function_texts
from kernel_usage.parse.amd.inlining import Stack
from kernel_usage.readers.binary import code_object_of
from kernel_usage.readers.elf import Elf
from kernel_usage.readers.folder import files_in
from kernel_usage.readers.remote_files import local_copy

_CALLEES_UNSEEN = "it calls functions, which are not disassembled with it"
_NO_OBJDUMP = (
    "The instructions of a binary need llvm-objdump. Install ROCm's rocm-llvm or your system's "
    "llvm package, or give a `container` that has it and the binary."
)


def disassembled(
    kernel: Kernel, source: str, reading: SourceOptions, with_lines: bool
) -> list[FunctionCode]:
    """The kernel's own code; nothing if the source has no code object with that kernel.

    The kernel's record gets what only instructions tell: their summary, and its hazards.
    """
    if reading.container is None and is_stream(source):
        return []
    with local_copy(source, machine_for(reading.container)) as path:
        code_object = _find_code_object(kernel, path)
    extent = code_object.function_extent(kernel.kernel) if code_object else None
    if code_object is None or extent is None:
        return []
    with_lines = with_lines and bool(code_object.named(".debug_line"))
    request = Disassemble(code_object.content(), *extent, with_lines, reading.compiler)
    refusal = UsageError(_NO_OBJDUMP)
    for machine in _machines(reading.container):
        try:
            with Worker(machine) as worker:
                if disassembly := worker.call(request):
                    code = _code(kernel, disassembly)
                    _complete(kernel, code, request.stop - request.start)
                    return [code]
        except UsageError as error:
            refusal = error
    raise refusal


def _find_code_object(kernel: Kernel, path: Path) -> Elf | None:
    files = files_in(path) if path.is_dir() else [path]
    # An object is named after its unit, which saves looking into all the others.
    for file in sorted(files, key=lambda file: file.stem != kernel.unit):
        with contextlib.suppress(UsageError, OSError):  # reading the source has told of these
            if found := code_object_of(kernel, file):
                return found
    return None


def _machines(container: str | None) -> Iterator[Machine]:
    """Where the binary is, and then the other usual place: this machine, or CK's container."""
    yield machine_for(container)
    if container:
        yield LocalMachine()
        return
    from kernel_usage.machines import containers  # Docker is slow to import

    with contextlib.suppress(UsageError):
        if found := containers.find_container(containers.default_container_name()):
            found.ensure_running()
            yield found.machine


def _code(kernel: Kernel, disassembly: Disassembly) -> FunctionCode:
    # Labels of hand-written code may pass for functions, but all of the stretch is the kernel.
    text = "\n".join(function_texts(disassembly.text).values())
    function = amd_function(text, vgpr_spill=kernel.vgpr_spill)
    frames = iter(disassembly.frames or ())
    stacks = [
        Stack() if one.kind == "label" else _stack(next(frames, []))
        for one in function.instructions
    ]
    return FunctionCode(kernel.kernel, function, stacks)


def _complete(kernel: Kernel, code: FunctionCode, size: int) -> None:
    obstacle = _CALLEES_UNSEEN if makes_calls(code.function) else None
    describe_code(kernel, [(code.symbol, code.function)], obstacle=obstacle)
    assert kernel.code is not None
    kernel.code["bytes"] = size


def _stack(innermost_first: list[str]) -> Stack:
    lines = [None if frame.endswith(":0") else frame for frame in innermost_first]
    return Stack(tuple(filter(None, reversed(lines[1:]))), lines[0] if lines else None)

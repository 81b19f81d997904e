"""Disassembles AMD code with LLVM's tools: one function of a code object, or a whole unit."""

from __future__ import annotations

import os
import re
import tempfile
from pathlib import Path

from kernel_usage.model.errors import UsageError
from kernel_usage.model.gpus import chip
from kernel_usage.model.protocol import Assemble, Assembled, Disassemble, Disassembly
from kernel_usage.worker.processes import find_program, run
from kernel_usage.worker.toolchains.discovery import installed

_OBJDUMP, _SYMBOLIZER = "llvm-objdump", "llvm-symbolizer"
_OBJCOPY, _BUNDLER = "llvm-objcopy", "clang-offload-bundler"
_ADDRESS = re.compile(r"(?m)^\s+[a-z].*// ([0-9A-F]{8,16}):")
_NOT_DECODED = re.compile(r"(?m)^\s+(\.long|<unknown>)")
_POSITION = re.compile(r"(.+:\d+):\d+")
_ASSEMBLER = "llvm-mc"
_TIME_LIMIT, _TIME_TO_ASSEMBLE = 120, 20
_LIMITS = "ulimit -v 2000000; ulimit -f 65536"  # a few lines of .rept or .fill can ask for any size


def disassemble(request: Disassemble) -> Disassembly | None:
    """None if no llvm-objdump is installed. One that is too old for the GPU is passed over."""
    programs = [*_beside(request.compiler, _OBJDUMP), *installed(_OBJDUMP)]
    if not programs:
        return None
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "code.co")
        path.write_bytes(request.code_object)
        stretch = [f"--start-address={request.start}", f"--stop-address={request.stop}"]
        for program in programs:
            command = [program, "--disassemble", f"--section={request.section}", *stretch]
            outcome = run([*command, str(path)], time_limit=_TIME_LIMIT)
            addresses = _ADDRESS.findall(outcome.output)
            if addresses and not outcome.status and not _NOT_DECODED.search(outcome.output):
                frames = _frames(program, path, addresses) if request.with_lines else None
                return Disassembly(outcome.output, frames)
    raise UsageError(
        f"{programs[0]} cannot decode its instructions. Install the llvm-objdump of the "
        "toolchain that built it, or a newer one."
    )


def assemble(request: Assemble) -> Assembled | str:
    """The first assembler that takes the text gives the answer. Or else why none did."""
    programs = [*_beside(request.compiler, _ASSEMBLER), *installed(_ASSEMBLER)]
    objections = []
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.s").write_text(request.text, encoding="utf-8")
        features = [f"-mattr={one[-1]}{one[:-1]}" for one in request.arch.split(":")[1:]]
        if request.is_wave64:
            features.append("-mattr=+wavefrontsize64")
        options = ["-triple=amdgcn-amd-amdhsa", f"-mcpu={chip(request.arch)}", *features]
        options += ["-filetype=obj", f"-I={request.folder}", "kernel.s", "-o=kernel.o"]
        # One that does not know the GPU would take seconds to refuse every line.
        for program in (one for one in programs if _knows(one, request.arch)):
            limited = ["sh", "-c", f'{_LIMITS}; exec "$@"', "sh", program, *options]
            outcome = run(limited, folder, time_limit=_TIME_TO_ASSEMBLE)
            if outcome.status:
                error = re.search(r"(\d+):\d+: error: (.*)", outcome.output)
                why = f"line {error[1]}: {error[2][:200]}" if error else "it is too large"
                objections.append(f"{program} refuses it ({why})")
                if not error:
                    break
            elif not request.disassembles:
                return Assembled(Path(folder, "kernel.o").read_bytes(), "")
            elif objdumps := [*_beside(program, _OBJDUMP), *installed(_OBJDUMP)]:
                command = [objdumps[0], "--disassemble", "--disassemble-zeroes", "kernel.o"]
                listing = run(command, folder, time_limit=_TIME_LIMIT)
                if not listing.status:
                    return Assembled(Path(folder, "kernel.o").read_bytes(), listing.output)
    if objections:
        return objections[0]
    return f"LLVM's {_ASSEMBLER} and {_OBJDUMP} are not installed, or too old for {request.arch}"


def _knows(assembler: str, arch: str) -> bool:
    asking = [assembler, "-triple=amdgcn-amd-amdhsa", f"-mcpu={chip(arch)}", os.devnull]
    return "not a recognized processor" not in run(asking).output


def disassemble_object(path: str, arch: str, compiler: str) -> str | None:
    """The device code that a host object holds for this GPU. None if LLVM's tools cannot tell."""
    found = (
        [*_beside(compiler, name), *installed(name)] for name in (_OBJCOPY, _BUNDLER, _OBJDUMP)
    )
    objcopy, bundler, objdump = (next(iter(programs), None) for programs in found)
    if not (objcopy and bundler and objdump):
        return None
    with tempfile.TemporaryDirectory() as folder:
        run([objcopy, "--dump-section=.hip_fatbin=bundle", path, "copy.o"], folder)
        bundle = [bundler, "--type=bc", "--input=bundle"]
        listed = run([*bundle, "--list"], folder).output.split()
        target = next((one for one in listed if f"--{chip(arch)}:" in f"{one}:"), None)
        if (
            not target
            or run([*bundle, "--unbundle", f"--targets={target}", "--output=code"], folder).status
        ):
            return None
        outcome = run([objdump, "--disassemble", "code"], folder, time_limit=_TIME_LIMIT)
    return None if outcome.status else outcome.output


def _frames(objdump: str, code_object: Path, addresses: list[str]) -> list[list[str]]:
    programs = [*_beside(objdump, _SYMBOLIZER), *installed(_SYMBOLIZER)]
    if not programs:
        raise UsageError("`source_lines` of a binary needs llvm-symbolizer, which is part of LLVM.")
    listed = code_object.with_name("addresses")
    listed.write_text("".join(f"0x{address}\n" for address in addresses))
    options = ["--inlines", "--functions=none", "--no-debuginfod", f"--obj={code_object}"]
    outcome = run([programs[0], *options, f"@{listed}"], time_limit=_TIME_LIMIT)
    answers = outcome.output.strip().split("\n\n")
    if outcome.status or len(answers) != len(addresses):
        raise UsageError(f"{programs[0]} could not read its line tables: {outcome.output[:200]}")
    return [_POSITION.findall(answer) for answer in answers]


def _beside(program: str | None, tool: str) -> list[str]:
    """The tool of the same LLVM installation, if that has it."""
    found = find_program(program) if program else None
    path = os.path.join(os.path.dirname(os.path.realpath(found)), tool) if found else ""
    return [path] if os.access(path, os.X_OK) else []

"""Makes a file that stands for one kernel by itself, and compiles that to show that it does."""

from __future__ import annotations

import os
import re
import shlex
import tempfile
import time
from itertools import dropwhile
from pathlib import Path
from typing import Sequence

from kernel_usage.model.compiling import DEFAULT_UNIT_TIMEOUT
from kernel_usage.model.errors import UsageError
from kernel_usage.model.gpus import chip
from kernel_usage.model.kernel import Kernel
from kernel_usage.model.privacy import masked, secrets_in
from kernel_usage.model.protocol import Activity, HandOver, Note, Standalone
from kernel_usage.model.words import plural
from kernel_usage.parse.amd.extracting import ir_of
from kernel_usage.parse.logs.remark_lines import REMARK_FLAG
from kernel_usage.worker.capacity import usable_cores
from kernel_usage.worker.failures import compiler_failure
from kernel_usage.worker.processes import Outcome, run
from kernel_usage.worker.slicing import sliced
from kernel_usage.worker.toolchains.amd_kernels import kernels_of
from kernel_usage.worker.toolchains.hip_compile import HipCompile
from kernel_usage.worker.toolchains.replay import clang_on_ir
from kernel_usage.worker.toolchains.toolchain import Compiler
from kernel_usage.worker.workspace import Workspace

_OF_THE_PROJECT = re.compile(r"-([DUIW]|include|imacros|isystem|iquote|idirafter|ivfsoverlay)")
_WITHOUT_VALUE = re.compile(r"-w$|-W|-fno-(color|caret)-diagnostics|-f\w+-prefix-map=|-Rpass=")
# Each figure of a remark becomes a variable of its name. The last line of a kernel is its LDS.
_TEST = """#!/bin/sh
timeout {seconds} {command} "$1" -o /dev/null 2>&1 | awk '
{assignments}
/LDS Size/ {{ if ({condition}) is_met = 1 }}
END {{ exit !is_met }}' || exit 1
cp "$1" "{folder}/$$" && mv "{folder}/$$" "{folder}/met-$(wc -c < "$1" | tr -d ' ').ll"
"""
_REMARKS = {
    "total_sgprs": "SGPRs:",
    "vgprs": " VGPRs:",
    "agprs": " AGPRs:",
    "scratch_size": "ScratchSize",
    "occupancy": "Occupancy",
    "sgpr_spill": "SGPRs Spill",
    "vgpr_spill": "VGPRs Spill",
    "lds_size": "LDS Size",
}


def hand_over(workspace: Workspace, request: HandOver) -> Standalone:
    """See `protocol.HandOver`."""
    (unit,), roots = workspace.units, workspace.project.roots
    workspace.generate_sources([unit])
    compiler, task = workspace.toolchain.compiler, workspace.task(unit)
    words = workspace.toolchain.command_for(task.request, roots)
    private = [*roots.folders, os.path.dirname(roots.local(unit.source)), os.path.expanduser("~")]
    maps = [f"-fmacro-prefix-map={folder.rstrip('/')}/=" for folder in private]
    with tempfile.TemporaryDirectory() as temporary:
        compile, output = HipCompile(task.request, roots, temporary), Path(temporary, "output")
        flags = ["-E"] if request.suffix == ".hip" else ["-emit-llvm", "-g0", "-Rno-pass-analysis"]
        workspace.emit(Activity("preprocessing" if request.suffix == ".hip" else "compiling to IR"))
        _check(compile.run_device_side(str(output), *maps, *flags))
        text = output.read_text(errors="replace")
    if request.suffix == ".hip":
        text = sliced(text, f"const void* the_kernel() {{ return (const void*)&{request.name}; }}")
        command = [*_without_project(words, private), "-nogpuinc", "--cuda-device-only", "-S"]
    else:
        text = _reprinted(ir_of(text, request.symbol), compiler)
        options = [word for pair in zip(words, words[1:]) if pair[0] == "-mllvm" for word in pair]
        level = [word for word in words if re.fullmatch(r"-O\w?", word)][-1:]
        command = [
            *clang_on_ir(compiler)[1:],
            f"-mcpu={chip(workspace.order.arch)}",
            *level,
            *options,
            REMARK_FLAG,
        ]
    text = masked(text, secrets_in(words), keeps_length=True)  # IR states a string's length
    workspace.emit(Activity("compiling what is saved"))
    first = _compiled(text, command, request, workspace)
    if request.condition is None:
        return first
    return _compiled(
        _reduced(first, command, request, workspace), command, request, workspace, first.kernels
    )


def _compiled(
    text: str,
    command: list[str],
    request: HandOver,
    workspace: Workspace,
    whole: Sequence[Kernel] = (),
) -> Standalone:
    compiler, name = workspace.toolchain.compiler, f"kernel{request.suffix}"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, name).write_text(text, encoding="utf-8")
        began = time.monotonic()
        outcome = run(
            [compiler.path, *command, name, "-o", "kernel.s"],
            folder,
            time_limit=DEFAULT_UNIT_TIMEOUT,
        )
        _check(outcome)
        assembly = Path(folder, "kernel.s").read_text(errors="replace")
    kernels = kernels_of(outcome.output, assembly, workspace.order.arch)
    shown = ["clang++", *command]
    return Standalone(
        text, shown, compiler.version, whole or kernels, kernels, time.monotonic() - began
    )


def _without_project(words: Sequence[str], private: list[str]) -> list[str]:
    """The flags that still matter once the source is preprocessed."""
    kept, rest = [], iter(dropwhile(lambda word: not word.startswith("-"), words))
    for word in rest:
        found = _OF_THE_PROJECT.match(word)
        if word in ("-mllvm", "-Xclang"):
            kept += [word, next(rest, "")]
        elif found and found.end() == len(word) and word != "-W":
            next(rest, None)
        elif (
            not found
            and not _WITHOUT_VALUE.match(word)
            and not any(f"{one}/" in word for one in private if one != "/")
        ):
            kept.append(word)
    # Some warnings are errors, but not in system headers, which the source has now swallowed.
    return [*kept, "-Wno-everything"]


def _reprinted(ir: str, compiler: Compiler) -> str:
    """LLVM leaves out the types, attributes and metadata that nothing uses any more."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.ll").write_text(ir, encoding="utf-8")
        _check(run([*clang_on_ir(compiler), "-emit-llvm", "kernel.ll", "-o", "again.ll"], folder))
        text = Path(folder, "again.ll").read_text(errors="replace")
    return re.sub(r"(?m)^; ModuleID = .*\n", "", text)


def _reduced(whole: Standalone, command: list[str], request: HandOver, workspace: Workspace) -> str:
    """The smallest IR that met the condition before llvm-reduce ended, or the time did."""
    compiler = workspace.toolchain.compiler
    reducer = Path(compiler.path).resolve().with_name("llvm-reduce")
    if not reducer.exists():
        raise UsageError(
            f"`where` needs llvm-reduce beside {compiler.path}. Install LLVM's tools there."
        )
    with tempfile.TemporaryDirectory() as folder:
        test = Path(folder, "test")
        test.write_text(
            _TEST.format(
                seconds=int(10 * whole.seconds) + 10,
                command=shlex.join([compiler.path, *command]),
                assignments="\n".join(
                    f"/{mark}/ {{ {name} = $(NF - ($NF ~ /\\]$/)) + 0 }}"
                    for name, mark in _REMARKS.items()
                ),
                condition=request.condition,
                folder=folder,
            )
        )
        test.chmod(0o755)
        Path(folder, "kernel.ll").write_text(whole.text, encoding="utf-8")

        def smallest() -> str:
            found = sorted(Path(folder).glob("met-*.ll"), key=lambda path: int(path.stem[4:]))
            for larger in found[1:]:
                larger.unlink()
            return found[0].read_text(errors="replace") if found else whole.text

        def limit() -> float:
            workspace.emit(Activity("reducing", plural(smallest().count("\n"), "line")))
            return request.seconds

        options = [
            "--test",
            str(test),
            f"-j={workspace.order.spec.jobs or usable_cores()}",
            "-o",
            "out.ll",
        ]
        outcome = run(
            [str(reducer), *options, "kernel.ll"],
            folder,
            time_limit=limit,
            environment={"TMPDIR": folder},
        )
        if outcome.timed_out:
            workspace.emit(
                Note(
                    f"Reducing was stopped after {request.seconds:,} s. Give more `reduce_seconds`."
                )
            )
        return re.sub(r"(?m)^(; ModuleID|source_filename) = .*\n", "", smallest())


def _check(outcome: Outcome) -> None:
    if outcome.status:
        message = compiler_failure(outcome).message
        raise UsageError(
            f"The kernel cannot be saved by itself, as this fails: {message} Save another form."
        )

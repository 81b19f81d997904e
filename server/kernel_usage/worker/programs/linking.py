"""Links a program as a shared library, which may leave functions undefined.

The loader looks for a function only at its first call. So a program can start with a few of its
units, and tells us which other it needs by failing at that call.
"""

from __future__ import annotations

import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Sequence

from kernel_usage.model.compiling import Unit
from kernel_usage.model.errors import BuildError, FailureKind, UsageError
from kernel_usage.model.protocol import Activity, Counted, ProgramUnit, StartProgram
from kernel_usage.worker.capacity import default_jobs
from kernel_usage.worker.failures import last_words
from kernel_usage.worker.processes import run
from kernel_usage.worker.programs.host_objects import HostObjects
from kernel_usage.worker.toolchains.discovery import pypi_linker
from kernel_usage.worker.workspace import Workspace

# These would bring the real runtime, or kernels of which there is no listing.
_OF_ROCM = re.compile(r"(^-l|/lib)(amdhip|hip|roc|hsa|amd_comgr|MIOpen|rccl)[\w.+-]*$")


def units_of_program(workspace: Workspace) -> list[Unit]:
    """The HIP units, and then the others."""
    return [*workspace.open_target(may_be_missing=False), *workspace.steps.host_units]


def describe_units(workspace: Workspace, word: str | None) -> list[ProgramUnit]:
    """The units whose source has the word, with their text; or all, without it."""
    units, roots = units_of_program(workspace), workspace.project.roots
    programs = {program.name for program in workspace.steps.programs if program.is_executable}
    if workspace.order.kind == "file" or "/" in workspace.order.spec.target:
        programs = {unit.target for unit in units}
    elif workspace.order.kind != "database" and len(programs) != 1:
        raise UsageError(
            f"{workspace.order.spec.target} is not one executable. Give the target of a program, "
            "or a file with `main`."
        )
    if word is not None:
        workspace.generate_sources(units)
    described = []
    for unit in units:
        text = "" if word is None else os.fsdecode(Path(roots.local(unit.source)).read_bytes())
        if word is None or word in text:
            described.append(ProgramUnit(unit.name, unit.target in programs or not programs, text))
    return described


def link_program(workspace: Workspace, request: StartProgram, folder: Path) -> Path:
    """Raises a BuildError if a unit does not compile."""
    everything = units_of_program(workspace)
    units = [unit for unit in everything if unit.name in request.units]
    objects, paths = HostObjects(workspace, units), []
    workspace.emit(Activity("compiling the host side"))
    with ThreadPoolExecutor(workspace.order.spec.jobs or default_jobs()) as pool:
        runtime = pool.submit(objects.of_runtime, everything[0])
        for path in pool.map(objects.of_unit, units):
            paths.append(path)
            workspace.emit(Counted(len(paths), len(units)))
    workspace.emit(Counted(0, None))
    library, compiler = folder / "program.so", workspace.toolchain.compiler
    options = ["-Bsymbolic", "-z", "lazy"]
    if request.empty_functions:
        options.append(_script_for_empty(request.empty_functions, paths, folder))
    linker = [compiler.path, *(f"-Wl,{one}" for one in options)]
    if not compiler.can_link:
        linker = [*pypi_linker(), *options]
    others = [word for word in workspace.steps.libraries if not _OF_ROCM.search(word)]
    command = [*linker, "-shared", "-o", str(library), *map(str, [*paths, runtime.result()])]
    outcome = run(
        [*command, *(others if compiler.can_link else ())],
        workspace.project.roots.build if others else None,
    )
    if outcome.status:
        raise BuildError(
            FailureKind.COMPILE_ERROR, f"The program does not link: {last_words(outcome)}"
        )
    return library


def _script_for_empty(pattern: str, objects: Sequence[Path], folder: Path) -> str:
    """PROVIDE defines a symbol only if it is used, and nothing else defines it."""
    symbols = re.compile(f"\0({pattern})(?=\0)".encode())
    names = {name.decode() for path in objects for name in symbols.findall(path.read_bytes())}
    script = folder / "empty.ld"
    script.write_text(
        "".join(f"PROVIDE({name} = kernel_usage_nothing);\n" for name in names) + "\n"
    )
    return str(script)

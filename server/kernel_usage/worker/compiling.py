"""Compiles the device side of one unit to assembly, and reads its kernels."""

from __future__ import annotations

import os
import re
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Sequence

from kernel_usage.model.kernel import Kernel
from kernel_usage.parse.assembly import is_amd_assembly, parse_assembly
from kernel_usage.parse.remark_blocks import REMARK_ORDER
from kernel_usage.parse.remarks import parse_remarks
from kernel_usage.worker.processes import Outcome, run
from kernel_usage.worker.tree import BuildTree
from kernel_usage.worker.unit import Unit

LINK_TIME_CODE = "its code is generated at link time (-fgpu-rdc or LTO). Use `mode` full."


@dataclass
class Compiled:
    outcome: Outcome
    error: str | None = None
    assembly: str = ""
    included: list[str] = field(default_factory=list)
    kernels: list[dict[str, Any]] = field(default_factory=list)


def compile_unit(tree: BuildTree, unit: Unit, flags: Sequence[str] = ()) -> Compiled:
    if unit.is_relocatable:
        return Compiled(Outcome(1, ""), LINK_TIME_CODE)
    with tempfile.TemporaryDirectory(dir=scratch_folder(tree)) as folder:
        output = Path(folder, "unit.s")
        outcome, included = run_compiler(tree, unit, unit.source, output, flags)
        if outcome.status:
            return Compiled(outcome, outcome.cause())
        assembly = output.read_text(errors="replace")
    if not is_amd_assembly(assembly[:4096]):
        return Compiled(outcome, LINK_TIME_CODE)
    kernels = kernels_of(outcome.output, assembly, tree.arch)
    for kernel in kernels:
        kernel.unit = unit.name
    return Compiled(outcome, None, assembly, included, [kernel.to_record() for kernel in kernels])


def scratch_folder(tree: BuildTree) -> Path:
    folder = tree.folder / "scratch"
    folder.mkdir(exist_ok=True)
    return folder


def run_compiler(
    tree: BuildTree, unit: Unit, source: str, output: Path, flags: Sequence[str]
) -> tuple[Outcome, list[str]]:
    """How it ended, and the files that it read."""
    listing = output.with_suffix(".d")
    # Clang 22 ignores -MD under --cuda-device-only; every version honours these.
    dependencies = ("-dependency-file", str(listing), "-MT", "unit", "-sys-header-deps")
    command = [*unit.device_command(tree.arch), *flags, *for_front_end(*dependencies)]
    outcome = run([*command, "-o", str(output), source], unit.folder)
    if outcome.status:
        return outcome, []
    words = re.findall(r"(?:\\[ #]|\S)+", os.fsdecode(listing.read_bytes()).replace("\\\n", " "))
    paths = (re.sub(r"\\([ #])", r"\1", word).replace("$$", "$") for word in words[1:])
    return outcome, [os.path.join(unit.folder, path) for path in paths]


def for_front_end(*flags: str) -> list[str]:
    return [word for flag in flags for word in ("-Xclang", flag)]


def kernels_of(remarks: str, assembly: str, arch: str) -> list[Kernel]:
    """The remarks' figures, and from the assembly what they lack or give only as symbols."""
    remarked = {kernel.kernel: kernel for kernel in parse_remarks([remarks]).kernels}
    kernels = parse_assembly(assembly)
    for kernel in kernels:
        kernel.arch = arch
        for name in ("source", *REMARK_ORDER):
            value = getattr(remarked.get(kernel.kernel), name, None)
            if value is not None:
                setattr(kernel, name, value)
    return kernels

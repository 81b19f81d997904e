"""The full build: `cmake --build`, with each unit's remarks kept beside its object file."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Iterator, Sequence

from kernel_usage.files import write_atomically
from kernel_usage.parse.remarks import parse_remarks
from kernel_usage.parse.text import plain_text
from kernel_usage.worker.capacity import default_jobs
from kernel_usage.worker.processes import Outcome, start
from kernel_usage.worker.tally import Tally
from kernel_usage.worker.toolchain import require_program
from kernel_usage.worker.tree import BuildTree
from kernel_usage.worker.unit import Unit

_STEP = "kernel-usage step: "
_BUILDING = re.compile(r"Building \w+ object (.+)")


def build_full(
    tree: BuildTree, goals: Sequence[str], units: Sequence[Unit], tally: Tally, jobs: int | None
) -> None:
    by_object = {unit.object: unit for unit in units}
    for unit in units:
        _drop_object_without_remarks(unit)

    jobs = jobs or default_jobs()
    tree.emit(jobs=jobs)
    os.environ["NINJA_STATUS"] = _STEP
    command = [require_program("cmake"), "--build", str(tree.cmake_folder), "--target", *goals]
    has_failed = False
    with start([*command, "--", "-j", str(jobs), "-k", "0"]) as process:
        assert process.stdout is not None
        for step, output in _steps(iter(process.stdout.readline, b"")):
            building = _BUILDING.match(step)
            built = by_object.get(building[1]) if building else None
            failed = bool(re.search(r"^(FAILED: |ninja: (error|fatal))", output, re.MULTILINE))
            has_failed |= failed
            cause = Outcome(1, re.sub(r"FAILED: (\[.*\])?.*\n.*\n", r"\1\n", output)).cause()
            if built and failed:
                tally.failed(built, output, cause)
            elif failed:
                tally.failed_elsewhere(output, f"{step}: {cause}")
            elif built:
                write_atomically(_remarks_file(built), output.encode())
                _tell(tree, tally, built, output, reused=False)
    if process.returncode and not has_failed:
        tally.failed_elsewhere("", Outcome(process.returncode, "").cause())

    untouched = [unit for unit in units if unit.name not in tally.done]
    if process.returncode and untouched:
        stale = tree.ninja("-n", *(unit.object for unit in untouched))
        waiting = set(_BUILDING.findall(stale.output))
        untouched = [unit for unit in untouched if not stale.status and unit.object not in waiting]
    for unit in untouched:
        _tell(tree, tally, unit, _remarks_file(unit).read_text(), reused=True)


def _steps(lines: Iterator[bytes]) -> Iterator[tuple[str, str]]:
    """Ninja names a step when it has ended, and then prints its output in one piece."""
    step = ""
    output: list[str] = []
    for line in (plain_text(line.decode(errors="replace")) for line in lines):
        if line.startswith(_STEP):
            yield step, "".join(output)
            step, output = line[len(_STEP) :].strip(), []
        elif not line.startswith("ninja: build stopped"):
            output.append(line)
    yield step, "".join(output)


def _tell(tree: BuildTree, tally: Tally, unit: Unit, remarks: str, reused: bool) -> None:
    kernels = parse_remarks([remarks]).kernels
    # Remarks do not say which of several architectures they are about.
    arch, *others = unit.archs or [tree.arch]
    for kernel in kernels:
        kernel.unit, kernel.arch = unit.name, None if others else arch
        kernel.settle_effective_vgprs()
    records = [kernel.to_record() for kernel in kernels]
    tally.succeeded(unit, remarks, kernels=records, reused=reused)


def _remarks_file(unit: Unit) -> Path:
    return Path(unit.folder, f"{unit.object}.remarks")


def _drop_object_without_remarks(unit: Unit) -> None:
    """After an interruption an object can be newer than its remarks, and Ninja would keep it."""
    built, remarks = Path(unit.folder, unit.object), _remarks_file(unit)
    if built.exists() and (
        not remarks.exists() or remarks.stat().st_mtime_ns < built.stat().st_mtime_ns
    ):
        built.unlink()

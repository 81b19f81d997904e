"""`save` of one kernel as assembly, IR or a source that needs no header: a ticket's attachment."""

import re
import shlex
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from kernel_usage.answers.document import printable
from kernel_usage.building.kernel_compiler import kernel_compiler
from kernel_usage.building.setup import setup_of
from kernel_usage.features.inspect.line_tables import can_recompile, moved_figures
from kernel_usage.features.inspect.listings import kept_code, kept_listing
from kernel_usage.features.report.condition_syntax import (
    Constant,
    Expression,
    Name,
    Operation,
    parse_condition,
)
from kernel_usage.features.report.conditions import Condition
from kernel_usage.features.report.kernel_values import SHORT_FORMS
from kernel_usage.features.saving import check_writable
from kernel_usage.files import digest_of, write_atomically
from kernel_usage.kernels.cpp_names import as_in_cpp, qualified_name
from kernel_usage.kernels.demangler import demangle
from kernel_usage.machines.place import machine_for
from kernel_usage.model.errors import UsageError
from kernel_usage.model.kernel import FIGURES, Kernel
from kernel_usage.model.privacy import masked
from kernel_usage.model.protocol import HandOver, Standalone
from kernel_usage.model.symbols import stable_symbol
from kernel_usage.model.words import plural
from kernel_usage.parse.amd.assembly import parse_assembly
from kernel_usage.parse.amd.extracting import assembly_of
from kernel_usage.readers.amd_assembly import assembled
from kernel_usage.readers.request import ReadOptions
from kernel_usage.runs.jobs import Job
from kernel_usage.runs.run import Run
from kernel_usage.state.folders import host_path

_COMMENTS = {".s": ";", ".ll": ";", ".hip": "//"}
_SEAL = re.compile(r"(?:;|//) kernel-usage (\w+)\n")
_IN_REMARKS = [name for name in FIGURES["amd"] if name not in ("effective_vgprs", "dynamic_stack")]
_IN_AWK = {"and": "&&", "or": "||"}


@dataclass(frozen=True)
class HandOvers:
    """The files of `save` that are code, and how far to shrink the IR."""

    paths: list[Path]
    where: str | None
    seconds: int

    @classmethod
    def among(cls, save: list[str], where: str | None, seconds: int) -> tuple[Self, list[str]]:
        """Checks its own, and returns the other files of `save` too."""
        paths = [host_path(one) for one in save if Path(one).suffix in _COMMENTS]
        for path in paths:
            _check_replaceable(path)
            check_writable(path)
        if where and not any(path.suffix == ".ll" for path in paths):
            raise UsageError("`where` shrinks saved IR. Give `save` a path that ends in .ll.")
        return cls(paths, where, seconds), [
            one for one in save if Path(one).suffix not in _COMMENTS
        ]

    def check(self, kernel: Kernel, origin: Run | None) -> None:
        """Refuses what cannot be saved for this kernel."""
        if self.paths and (kernel.vendor != "amd" or not kernel.code):
            raise UsageError("Saving code needs a run of analyze, or a file of AMD assembly.")
        if any(path.suffix != ".s" for path in self.paths) and not can_recompile(origin, kernel):
            raise UsageError("Saving .ll or .hip needs the run_id of a build as the source.")
        if self.where:
            _as_awk(parse_condition(self.where))
            if not Condition(self.where, [kernel]).test(kernel):
                raise UsageError(
                    f"{kernel.label} does not meet `where`, so there is nothing to keep."
                )

    def write(self, job: Job, kernel: Kernel, origin: Run | None) -> list[str]:
        """Each is first compiled in an empty folder, and must give the kernel's figures."""
        for path in self.paths:
            made = (
                _assembly(kernel, origin)
                if path.suffix == ".s"
                else self._compiled(job, kernel, origin, path.suffix)
            )
            text = (
                _heading(made, kernel, path, self.where if path.suffix == ".ll" else None)
                + made.text
            )
            text = masked(text, origin.secrets() if origin else (), keeps_length=True)
            _check_replaceable(path)
            write_atomically(
                path.resolve(),
                f"{text}{_COMMENTS[path.suffix]} kernel-usage {digest_of(text)}\n".encode(),
            )
        return list(map(str, self.paths))

    def _compiled(self, job: Job, kernel: Kernel, origin: Run | None, suffix: str) -> Standalone:
        assert origin is not None
        setup = setup_of(origin, kernel.arch)
        condition = _as_awk(parse_condition(self.where)) if self.where and suffix == ".ll" else None
        with kernel_compiler(job, setup, setup.side, [kernel]) as compiler:
            opened = compiler.at(compiler.reproduce()[0])
            name = as_in_cpp(qualified_name(demangle(kernel.kernel)))
            request = HandOver(opened.order, kernel.kernel, suffix, condition, self.seconds, name)
            made = opened.worker.call(request)
        _check_figures(kernel, made.whole, suffix)
        return made


def _assembly(kernel: Kernel, origin: Run | None) -> Standalone:
    container = origin.container if origin else None
    listing = kept_listing(kernel, container)
    kept_code(kernel, listing)
    text = re.sub(r"(?m)\s*;[^\n]*/[^\n]*:\d+.*$", "", assembly_of(listing, kernel.kernel))
    spec = origin.arguments.spec if origin else None
    with tempfile.TemporaryDirectory() as empty:
        options = ReadOptions(kernel.arch, spec.compiler if spec else None, machine_for(container))
        outcome = assembled(text, "/" if container else empty, options)
    if isinstance(outcome, str):
        raise UsageError(f"The assembly was not saved, as it could not be checked: {outcome}.")
    _check_figures(kernel, parse_assembly(text, kernel.arch), ".s")
    command = ["clang", "-target", "amdgcn-amd-amdhsa", f"-mcpu={kernel.arch}", "-c"]
    version = (origin.compiler or "").partition(" (/")[0] if origin else ""
    return Standalone(text, command, version or "not known", [kernel], [kernel])


def _check_figures(kernel: Kernel, found: Sequence[Kernel], suffix: str) -> None:
    symbol = stable_symbol(kernel.kernel)
    again = next((one for one in found if stable_symbol(one.kernel) == symbol), None)
    moved = moved_figures(kernel, again) if again else "the kernel is missing"
    if moved:
        raise UsageError(
            f"The {suffix} file was not saved, because by itself it gives other figures: {moved}. "
            "If the checkout has changed, run analyze again; else save another form."
        )


def _heading(made: Standalone, kernel: Kernel, path: Path, where: str | None) -> str:
    own = next((one for one in made.kernels if one.kernel == kernel.kernel), made.kernels[0])
    known = [(name, value) for name in _IN_REMARKS if (value := getattr(own, name)) is not None]
    lines = [
        f"Kernel: {own.kernel}",
        f"Compiler: {made.compiler}",
        f"Command: {shlex.join([*made.command, path.name, '-o', f'{path.stem}.out'])}",
        f"Figures: {', '.join(f'{name} {value}' for name, value in known)}",
    ]
    if others := len(made.kernels) - 1:
        lines.append(f"It has {plural(others, 'other kernel')} too. Look for the one named above.")
    if where:
        lines.append(f"Reduced while this held: {' '.join(where.split())}")
    return "".join(
        f"{_COMMENTS[path.suffix]} {printable(line).replace(chr(10), ' ')}\n" for line in lines
    )


def _as_awk(expression: Expression) -> str:
    """It is made of numbers, our own names and operators, and of nothing that the user wrote."""
    if isinstance(expression, Operation):
        sign, parts = expression.operator, list(map(_as_awk, expression.operands))
        return (
            f"(!{parts[0]})"
            if sign == "not"
            else f"({parts[0]} {_IN_AWK.get(sign, sign)} {parts[1]})"
        )
    if (
        isinstance(expression, Name)
        and SHORT_FORMS.get(expression.text, expression.text) in _IN_REMARKS
    ):
        return SHORT_FORMS.get(expression.text, expression.text)
    if isinstance(expression, Constant) and not isinstance(expression.value, str):
        return repr(float(expression.value))
    raise UsageError(f"To shrink IR, `where` may name only {', '.join(_IN_REMARKS)}.")


def _check_replaceable(path: Path) -> None:
    text = path.read_text(errors="replace") if path.is_file() else ""
    start = text.rfind("\n", 0, -1) + 1
    seal = _SEAL.fullmatch(text, start)
    if path.is_dir() or (text and not (seal and seal[1] == digest_of(text[:start]))):
        raise UsageError(f"{path} exists, and is no file as we saved it. Give `save` another path.")

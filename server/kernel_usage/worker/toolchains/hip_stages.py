"""Runs the one step that clang's driver has for a device-only compile as several smaller ones."""

from __future__ import annotations

import os
import re
import tempfile
from pathlib import Path
from typing import Collection, Mapping, Sequence

from kernel_usage.files import digest_of
from kernel_usage.model.compiling import CompileRequest, CompileResult, Roots
from kernel_usage.parse.logs.remark_lines import REMARK_FLAG
from kernel_usage.worker.failures import compiler_failure
from kernel_usage.worker.processes import Outcome, TimeLimit, run
from kernel_usage.worker.toolchains.driver_jobs import Job, run_jobs
from kernel_usage.worker.toolchains.hip_compile import HipCompile, has_linked, result_of
from kernel_usage.worker.toolchains.ir_text import (
    contents_of,
    module_wanting,
    symbol_names,
    without_places,
)
from kernel_usage.worker.toolchains.stages import Contents, Made, StageFailed

_OF_THE_PREPROCESSOR = (
    "-D",
    "-U",
    "-include",
    "-imacros",
    "-dependency-file",
    "-MT",
    "-ivfsoverlay",
)
_DEVICE_LIBRARIES = ("-mlink-builtin-bitcode", "-mlink-bitcode-file")
_NOT_FOR_ANY_STAGE = re.compile(r"-S|-emit-llvm-bc|-sys-header-deps|-cuid=.*")  # one unit's id
_NO_PASSES = "-disable-llvm-passes"
# With one of these, the code depends on more of the module than its kernels reach, or on files
# that a stage would not see.
_NEEDS_ONE_STEP = re.compile(
    r"-debug-info-kind=|-fsanitize=|-fprofile-|-fcoverage-mapping|-fopenmp|-fplugin|-fpass-plugin|-load$"
    r"|-fmodules$|-include-pch$|-opt-record-file$|-mlink-bitcode-file$|.*builtin-bitcode-postop"
)
_FIRST_REMARK = re.compile(r"Function Name: (\S+)")
_REMARKS_START = re.compile(r".*remark: (<unknown>:0:0: )?|<unknown>:0:0: ")


def find_stages(
    request: CompileRequest, roots: Roots, is_linked: bool, needs_modules: bool
) -> HipStages | str:
    """The stages of the request's command, or why it has none."""
    with tempfile.TemporaryDirectory() as temporary:
        compile = HipCompile(request, roots, temporary)
        jobs = compile.linking_jobs()[0] if is_linked else compile.device_jobs()
    others = [job for job in jobs[1:] if job.is_front_end or not is_linked]
    if not jobs or others or not jobs[0].is_device_compile:
        return "its device side is not compiled in one step"
    words = jobs[0].words
    if obstacle := next(filter(_NEEDS_ONE_STEP.match, words), None):
        return f"it is compiled with {obstacle}"
    linker = Path(words[0]).resolve().with_name("llvm-link")
    if needs_modules and not (linker.exists() and linker.with_name("llvm-dis").exists()):
        return "llvm-link and llvm-dis are not installed beside the compiler"
    return HipStages(words, str(linker), request, roots)


class HipStages:
    """A `Stages`. All of them have the language and code options of the compile in one step."""

    def __init__(
        self, words: list[str], linker: str, request: CompileRequest, roots: Roots
    ) -> None:
        self._linker, self._roots = linker, roots
        self._folder, self._time_limit = roots.local(request.unit.folder), request.time_limit
        words = _without(words[:-1], (*_OF_THE_PREPROCESSOR, "-o", "-x"))  # the last is the source
        self._with_libraries = [word for word in words if not _NOT_FOR_ANY_STAGE.fullmatch(word)]
        self._clang = _without(self._with_libraries, _DEVICE_LIBRARIES)
        self._is_linked = "-emit-llvm-bc" in words
        self._target_lines = ""

    @property
    def language_options(self) -> Sequence[str]:
        """The compiler's options, without those that only the optimiser reads."""
        return [word for word in _without(self._clang, ["-mllvm"]) if not word.startswith("-R")]

    def preprocess(self, request: CompileRequest, folder: Path) -> tuple[Made, Sequence[str]]:
        """With the unit's own command, so that no macro of another unit can reach it."""
        compile, output = HipCompile(request, self._roots, str(folder)), folder / "unit.hipi"
        return _made(compile.run_device_side(str(output), "-E"), output), compile.inputs()

    def precompile(self, headers: str, folder: Path) -> Made:
        """Instantiates what the headers themselves need, which each listing would else repeat."""
        command = [*self._clang, "-emit-pch", "-fpch-instantiate-templates"]
        return self._run_clang(command, headers, folder / "headers.pch", self._time_limit)

    def list_code(self, own_code: str, headers: Path | None, folder: Path) -> Contents:
        """The remark flag makes clang note in the IR where each function is."""
        command = [*self._clang, "-emit-llvm", _NO_PASSES]
        command += ["-include-pch", str(headers)] if headers else []
        listing = self._run_clang(command, own_code, folder / "listing.ll", self._time_limit)
        ir = listing.path.read_text(encoding="utf-8", errors="replace")
        self._target_lines = "".join(re.findall(r"(?m)^target .*\n", ir))
        return contents_of(ir.splitlines(keepends=True))._replace(seconds=listing.seconds)

    def compile_after(
        self, headers: Path, own_code: str, request: CompileRequest, inputs: Sequence[str]
    ) -> CompileResult:
        """Compiles the code after precompiled headers, in one step, with the unit's own options."""
        with tempfile.TemporaryDirectory() as temporary:
            source = Path(temporary, "unit.hipi")
            source.write_bytes(os.fsencode(own_code))
            command = [*self._with_libraries, "-include-pch", str(headers)]
            command += ["-x", "hip-cpp-output", str(source)]
            outcome, assembly = self._to_assembly(command, source.with_suffix(".s"), request)
        return result_of(outcome, assembly, request.arch, self._roots, inputs, request.overlay)

    def front_end(self, text: str, folder: Path, time_limit: TimeLimit) -> Made:
        """Without the remark flag, whose line information would tie all the units together.

        The optimiser's choices can depend on the order of a value's uses, so that is kept.
        """
        command = [word for word in self._with_libraries if word != REMARK_FLAG]
        command += ["-emit-llvm-bc", "-emit-llvm-uselists", _NO_PASSES]
        command += ["-cuid=batch"]  # it names a symbol, which must not be the back end's own
        return self._run_clang(command, text, folder / "batch.bc", time_limit)

    def list_module(self, module: Path) -> Contents:
        """The bodies of its functions are not even read."""
        program, output = Path(self._linker).with_name("llvm-dis"), module.with_suffix(".heads")
        command = [str(program), "--materialize-metadata", str(module), "-o", str(output)]
        made = _made(run(command, time_limit=self._time_limit), output)
        with output.open(encoding="utf-8", errors="replace") as lines:
            contents = contents_of(lines)
        output.unlink()
        return contents._replace(seconds=made.seconds)

    def extract(self, module: Path, symbols: Sequence[str], folder: Path) -> Made:
        """llvm-extract would do it too, but it changes the linkage on which inlining depends."""
        wanted, output = folder / "wanted.ll", folder / "unit.bc"
        wanted.write_text(self._target_lines + module_wanting(symbols), encoding="utf-8")
        command = [self._linker, "--only-needed", "--disable-verify", str(wanted), str(module)]
        return _made(run([*command, "-o", str(output)], time_limit=self._time_limit), output)

    def digest(self, module: Path) -> str:
        """Of the IR without its types' names, which a batch numbers, and without source offsets."""
        optimiser, text = Path(self._linker).with_name("opt"), module.with_suffix(".ll")
        if not optimiser.exists():
            return ""
        command = [str(optimiser), "--disable-verify", "--passes=internalize,strip", "-S"]
        _made(run([*command, str(module), "-o", str(text)], time_limit=self._time_limit), text)
        parts = without_places(text.read_bytes()), symbol_names(module.read_bytes())
        return digest_of([*map(digest_of, parts)])

    def back_end(
        self,
        module: Path,
        locations: Mapping[str, str | None],
        request: CompileRequest,
        inputs: Sequence[str],
    ) -> CompileResult:
        """The module is linked into an empty source: read as IR, it would lose HIP's options."""
        command = [*self._clang, "-mlink-bitcode-file", str(module)]
        command += ["-x", "hip-cpp-output", os.devnull]
        outcome, assembly = self._to_assembly(command, module.with_suffix(".s"), request)
        outcome = outcome._replace(output=_with_locations(outcome.output, locations))
        return result_of(outcome, assembly, request.arch, self._roots, inputs)

    def relocated(
        self,
        earlier: CompileResult,
        locations: Mapping[str, str | None],
        request: CompileRequest,
        inputs: Sequence[str],
    ) -> CompileResult:
        """Its remarks are written again with the new places, and read like any others."""
        outcome = Outcome(0, _with_locations(earlier.output, locations))
        return result_of(outcome, earlier.assembly, request.arch, self._roots, inputs)

    def _to_assembly(
        self, command: list[str], output: Path, request: CompileRequest
    ) -> tuple[Outcome, str]:
        if self._is_linked:
            return self._through_the_link(command, request)
        command = [*command, "-S", "-o", str(output)]
        outcome = run(command, self._folder, time_limit=request.time_limit)
        return outcome, _made(outcome, output).path.read_text(errors="replace")

    def _through_the_link(self, command: list[str], request: CompileRequest) -> tuple[Outcome, str]:
        """The real build's steps, with `command` in the place of the first."""
        with tempfile.TemporaryDirectory() as temporary:
            jobs, outcome = HipCompile(request, self._roots, temporary).linking_jobs()
            assembly = ""
            if jobs:
                output = jobs[0].words[jobs[0].words.index("-o") + 1]
                jobs[0] = Job([*command, "-emit-llvm-bc", "-o", output])
                outcome, assembly = run_jobs(jobs, self._folder, temporary, request.time_limit)
        if not has_linked(outcome, assembly):
            raise StageFailed(compiler_failure(outcome))
        return outcome, assembly

    def _run_clang(self, command: list[str], text: str, output: Path, limit: TimeLimit) -> Made:
        source = output.with_suffix(".hipi")
        source.write_bytes(os.fsencode(text))
        command = [*command, "-o", str(output), "-x", "hip-cpp-output", str(source)]
        return _made(run(command, self._folder, time_limit=limit), output)


def _made(outcome: Outcome, output: Path) -> Made:
    if outcome.status:
        raise StageFailed(compiler_failure(outcome))
    return Made(output, outcome.processor_seconds, outcome.peak_bytes)


def _without(words: Sequence[str], flags: Collection[str]) -> list[str]:
    """Each of these flags has its value in the next word."""
    kept, rest = [], iter(words)
    for word in rest:
        if word in flags:
            next(rest, None)
        else:
            kept.append(word)
    return kept


def _with_locations(remarks: str, locations: Mapping[str, str | None]) -> str:
    """Gives each remark the place of its kernel, which the back end did not know."""
    lines, place = [], ""
    for line in remarks.splitlines(keepends=True):
        if first := _FIRST_REMARK.search(line):
            place = f"{locations.get(first[1]) or '<unknown>:0:0'}: "
        start = _REMARKS_START.match(line)
        lines.append(f"{place}remark: {line[start.end() :]}" if start else line)
    return "".join(lines)

"""A build tree outside the checkout, configured only when something it depends on has changed."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import time
from pathlib import Path
from typing import Any, Callable, Iterator, Sequence

from kernel_usage.files import read_json, write_atomically, write_json
from kernel_usage.model.errors import UsageError
from kernel_usage.model.gpus import chip
from kernel_usage.parse.remarks import REMARK_FLAG
from kernel_usage.worker.missing_target import explain_missing_target
from kernel_usage.worker.processes import Outcome, run
from kernel_usage.worker.snapshot import Snapshot
from kernel_usage.worker.store import Store
from kernel_usage.worker.targets import FILE_API, Targets, index_targets
from kernel_usage.worker.toolchain import Compiler, require_program
from kernel_usage.worker.unit import Unit

Emit = Callable[..., None]

WAITING = "waiting for another build in this tree"
_CK_FLAGS = "-ftemplate-backtrace-limit=0 -fPIE -Wno-gnu-line-marker -fbracket-depth=1024"
# CK makes a clang-tidy target for each source, which swells build.ninja to gigabytes.
_WITHOUT_TIDY_TARGETS = b"""include("${CMAKE_SOURCE_DIR}/cmake/ClangTidy.cmake")
function(clang_tidy_check)
endfunction()
"""
_TESTS_OFF = (
    "GoogleTest could not be downloaded, so the tree is configured with BUILD_TESTING=OFF. Test "
    "targets are missing, and in current CK this changes which FMHA kernels are generated. "
    "-D BUILD_TESTING=ON tries again."
)


class BuildTree:
    """Holds its lock for as long as the worker lives, so two builds take turns."""

    def __init__(
        self,
        store: Store,
        root: str,
        arch: str,
        compiler: Compiler,
        options: Sequence[str],
        is_ck: bool,
        emit: Emit,
    ) -> None:
        self.root, self.arch, self.compiler, self.emit = root, arch, compiler, emit
        self._store, self._options, self._is_ck = store, list(options), is_ck
        about = {"root": root, "arch": arch, "compiler": compiler.path}
        about["options"] = shlex.join(options)
        self.folder = store.claim("trees", about, lambda: emit(phase=WAITING))
        self.cmake_folder = self.folder / "cmake"
        self.snapshot = Snapshot(root, store.folder)
        self._state: dict[str, Any] = read_json(self.cmake_folder / "kernel-usage/state.json") or {}
        self.targets: Targets
        change = self._change() if self._state else None
        if change or not self._state:
            self.configure(change)
        else:
            self.targets = Targets(self.cmake_folder)
        if self._state["tests_off"]:
            emit(note=_TESTS_OFF, tests_off=True)

    def units(self, target: str) -> list[Unit]:
        if target not in self.targets.by_name:
            settings = self._settings(self._state["tests_off"])
            known = self.targets.by_name
            raise UsageError(
                explain_missing_target(target, known, self.snapshot.stamps, self.root, settings)
            )
        units = self.targets.units(target)
        if not units:
            raise UsageError(
                f"{target} and the libraries that it links have no HIP sources. "
                "list_targets shows the targets that have."
            )
        return units

    def misfits(self, units: Sequence[Unit]) -> Iterator[str]:
        """Says where the architecture or the flags that were asked for do not reach these units."""
        for unit in units:
            if unit.archs and chip(self.arch) not in map(chip, unit.archs):
                yield f"The project builds {unit.target} for {', '.join(unit.archs)} only."
                break
        for name, _, value in (option.partition("=") for option in self._options):
            if name == "CMAKE_CXX_FLAGS" and (missed := sum(value not in u.flags for u in units)):
                yield f"{name} misses {missed} units of LANGUAGE HIP: set CMAKE_HIP_FLAGS too."

    def configure(self, reason: str | None, tests_off: bool = False) -> None:
        """Always starts from an empty folder.

        Configuring over an old tree keeps cached values and generated files that are stale, and
        breaks some CK trees. Compiled units are kept by content beside it, so they are not lost.
        """
        self.emit(phase="configuring")
        began = time.monotonic()
        self.snapshot = Snapshot(self.root, self._store.folder)
        undeclared = self.snapshot.configure_inputs([])
        outcome = self._run_cmake(tests_off)
        chose_tests = any(option.startswith("BUILD_TESTING") for option in self._options)
        if outcome.status and not chose_tests and _failed_on_googletest(outcome.output):
            shutil.rmtree(self.folder / "downloads", ignore_errors=True)
            tests_off = True
            outcome = self._run_cmake(tests_off)
        if outcome.status:
            raise UsageError(self._configure_error(outcome))
        given = " ".join(
            [*self._options, *(os.environ.get(f"{x}FLAGS", "") for x in ("CXX", "HIP"))]
        )
        user_has_flag = self.snapshot.mentions_flag or REMARK_FLAG in given
        declared = index_targets(self.root, self.cmake_folder, user_has_flag)
        # Digests from before CMake ran win, so that an edit made meanwhile is seen next time.
        inputs = self.snapshot.configure_inputs(declared)
        inputs.update((path, digest) for path, digest in undeclared.items() if digest)
        self._state = {
            "compiler": self.compiler.identity,
            "declared": declared,
            "inputs": inputs,
            "tests_off": tests_off,
        }
        write_json(self.cmake_folder / "kernel-usage/state.json", self._state)
        self.targets = Targets(self.cmake_folder)
        self.emit(configure_seconds=time.monotonic() - began)
        if reason:
            self.emit(note=f"The build tree was configured afresh: {reason}.")

    def configure_again(self, reason: str | None) -> None:
        self.configure(reason, self._state["tests_off"])

    def ninja(self, *arguments: str) -> Outcome:
        """Runs Ninja to ask it something, and mends a tree that it cannot load."""
        command = [require_program("ninja"), *arguments]
        outcome = run(command, str(self.cmake_folder))
        if outcome.status and re.search(r"build\.ninja|multiple (rules|times)", outcome.output):
            self.configure_again(f"it was broken ({outcome.cause()[:160]})")
            outcome = run(command, str(self.cmake_folder))
        return outcome

    def _change(self) -> str | None:
        if self._state["compiler"] != self.compiler.identity:
            return "the compiler changed"
        then, now = self._state["inputs"], self.snapshot.configure_inputs(self._state["declared"])
        for path in sorted(then.keys() | now.keys()) if then != now else []:
            if then.get(path) != now.get(path):
                event = "is new" if path not in then else "changed" if path in now else "is gone"
                return f"{os.path.relpath(path, self.root)} {event}"
        return None

    def _settings(self, tests_off: bool) -> list[str]:
        settings = {
            "CMAKE_BUILD_TYPE": "Release",
            "CMAKE_CXX_COMPILER": self.compiler.path,
            "CMAKE_HIP_COMPILER": self.compiler.path,
            "CMAKE_HIP_ARCHITECTURES": self.arch,
            "CMAKE_PREFIX_PATH": os.environ.get("ROCM_PATH", "/opt/rocm/"),
            "GPU_TARGETS": self.arch,
            "FETCHCONTENT_BASE_DIR": str(self.folder / "downloads"),
        }
        if self._is_ck:
            settings.update(CMAKE_CXX_FLAGS=_CK_FLAGS, BUILD_DEV="ON")
        if self._is_ck and Path(self.root, "cmake/ClangTidy.cmake").exists():
            write_atomically(self.folder / "modules/ClangTidy.cmake", _WITHOUT_TIDY_TARGETS)
            settings["CMAKE_MODULE_PATH"] = str(self.folder / "modules")
        if not self.compiler.can_link:
            settings["CMAKE_TRY_COMPILE_TARGET_TYPE"] = "STATIC_LIBRARY"
        if tests_off:
            settings["BUILD_TESTING"] = "OFF"
        for name, _, value in (option.partition("=") for option in self._options):
            adds = name == "CMAKE_CXX_FLAGS" and name in settings
            settings[name] = f"{settings[name]} {value}" if adds else value
        settings.update(
            CMAKE_MAKE_PROGRAM=require_program("ninja"),
            CMAKE_EXPORT_COMPILE_COMMANDS="ON",
            CMAKE_SUPPRESS_REGENERATION="ON",
            CMAKE_CXX_SCAN_FOR_MODULES="OFF",
        )
        return [f"{name}={value}" for name, value in settings.items()]

    def _run_cmake(self, tests_off: bool) -> Outcome:
        (self.cmake_folder / "kernel-usage/state.json").unlink(missing_ok=True)
        shutil.rmtree(self.cmake_folder, ignore_errors=True)
        for query in ("codemodel-v2", "cmakeFiles-v1"):
            write_atomically(self.cmake_folder / FILE_API / "query" / query, b"")
        command = [require_program("cmake"), "-G", "Ninja", "--no-warn-unused-cli"]
        command += ["-S", self.root, "-B", str(self.cmake_folder)]
        command += [f"-D{setting}" for setting in self._settings(tests_off)]
        return run(command, str(self.cmake_folder))

    def _configure_error(self, outcome: Outcome) -> str:
        log = self.folder / "configure.log"
        write_atomically(log, outcome.output.encode())
        error = re.search(r"CMake Error.*?(?=\n\n\n|\nCall Stack|\n-- |\Z)", outcome.output, re.S)
        cause = " ".join(error.group().split())[:700] if error else outcome.cause()
        if "No space left on device" in outcome.output:
            cause = outcome.cause()
        return (
            f"CMake could not configure {self.root} for {chip(self.arch)} with {self.compiler}: "
            f"{cause} Its whole output is in {log}."
        )


def _failed_on_googletest(output: str) -> bool:
    return bool(re.search(r"(?i)(step for|clone).{0,80}(gtest|googletest)", output))

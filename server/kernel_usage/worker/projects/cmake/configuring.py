"""Runs CMake on one scope of a project, and indexes what it wrote."""

from __future__ import annotations

import contextlib
import os
import tempfile
import time
from functools import cached_property
from pathlib import Path

from kernel_usage.files import write_atomically
from kernel_usage.model.errors import BuildError, FailureKind
from kernel_usage.model.gpus import chip
from kernel_usage.model.protocol import Activity, Configured, Emit
from kernel_usage.parse.flag_lines import remove_lines
from kernel_usage.parse.logs.remark_lines import REMARK_FLAG
from kernel_usage.worker.failures import cmake_failure
from kernel_usage.worker.processes import Outcome, require_program, run
from kernel_usage.worker.projects.cmake.build_graph import BuildGraph
from kernel_usage.worker.projects.cmake.configuration import Configuration
from kernel_usage.worker.projects.cmake.freshness import Basis, cmake_files, globbed_paths
from kernel_usage.worker.projects.cmake.hook import HookReport, hook_script
from kernel_usage.worker.projects.cmake.index import write_index
from kernel_usage.worker.projects.cmake.indexing import Indexer
from kernel_usage.worker.projects.cmake.outline import Outline
from kernel_usage.worker.projects.cmake.scope import Planner, Scope
from kernel_usage.worker.projects.project import ProjectSettings
from kernel_usage.worker.projects.rules import ProjectRules
from kernel_usage.worker.snapshot import Snapshot
from kernel_usage.worker.watching.inputs import Inputs, Watch
from kernel_usage.worker.watching.tracer import Access


class ConfigureError(BuildError):
    """CMake failed. It keeps the output, from which the caller may see what to try next."""

    def __init__(self, kind: FailureKind, message: str, output: str) -> None:
        super().__init__(kind, message)
        self.output = output


class Configurer:
    """Knows the checkout as it was when this was made, and configures parts of it."""

    def __init__(self, settings: ProjectSettings, rules: ProjectRules, emit: Emit) -> None:
        self._settings, self._rules, self._emit = settings, rules, emit
        self.snapshot = Snapshot(settings.root, settings.store)
        self.options = dict(option.split("=", 1) for option in settings.options)

    @cached_property
    def outline(self) -> Outline:
        """What the project's CMake files can be seen to do."""
        return Outline(self._settings.root, self.snapshot.stamps, self._rules.harmless_functions)

    @cached_property
    def planner(self) -> Planner:
        """Finds the folders that a name needs."""
        return Planner(self.outline)

    def change_since(self, configuration: Configuration) -> str | None:
        """Why the configuration is stale, or None if it is not."""
        compiler = self._settings.toolchain.compiler.identity
        return configuration.basis.change(compiler, self._settings.root, self.snapshot.stamps)

    def configure(self, scope: Scope) -> Configuration:
        """CMake always starts in an empty folder.

        Configuring over an old one keeps stale cache values and generated files, and breaks some
        CK trees.
        """
        began = time.monotonic()
        report = HookReport(self._settings.root)
        configuration = Configuration(self._settings, scope, report.entered, report.declined)
        configuration.remove()
        watch = Watch([str(self._settings.tree)], asks_for_sizes=self._asks_for_sizes())
        for path in cmake_files(self.snapshot.stamps):
            watch.accessed(Access.READ, path)
        outcome = self._run_cmake(configuration, report, watch)
        try:
            if outcome.status:
                raise self._error(configuration, outcome)
            for path in report.declared_inputs:
                watch.accessed(Access.READ, path)
            write_atomically(configuration.log, outcome.output.encode())
            self._emit(Activity("configuring", f"indexing {len(report.targets):,} targets"))
            self._index(configuration, report, watch.inputs())
        finally:
            seconds = time.monotonic() - began
            self._emit(Configured(seconds, index_seconds=seconds - outcome.seconds))
        return configuration

    def _asks_for_sizes(self) -> bool:
        """Whether any CMake code learns more of a file, without opening it, than that it exists."""
        commands = (one for folder in self.outline.folders.values() for one in folder.commands)
        return any(
            (one.name == "file" and one.arguments[:1] in (("SIZE",), ("TIMESTAMP",)))
            or "IS_NEWER_THAN" in one.arguments
            for one in commands
        )

    def _run_cmake(self, configuration: Configuration, report: HookReport, watch: Watch) -> Outcome:
        hook = configuration.folder / "hook.cmake"
        script = hook_script(
            configuration.scope,
            known=self.outline.folders,
            stand_ins=self._rules.stand_in_script(),
            users_file=self.options.get("CMAKE_PROJECT_INCLUDE"),
        )
        write_atomically(hook, os.fsencode(script))
        configuration.build_folder.mkdir()
        variables = {**self._cache_variables(configuration), "CMAKE_PROJECT_INCLUDE": str(hook)}
        # CK's wrappers say at this level why they make no target.
        command = [require_program("cmake"), "-G", "Ninja", "--no-warn-unused-cli", "-Wno-dev"]
        command += ["--log-level=DEBUG", "-S", self._settings.root]
        command += ["-B", str(configuration.build_folder)]
        command += [f"-D{name}={value}" for name, value in variables.items()]
        lines: list[str] = []

        def follow(line: str) -> None:
            folders_before = len(report.entered)
            if not report.read(line):
                lines.append(line)
            if len(report.entered) > folders_before:
                self._emit(Activity("configuring", report.entered[-1]))
            elif line.startswith("-- Configuring done"):
                detail = f"writing the build rules of {len(report.targets):,} targets"
                self._emit(Activity("configuring", detail))

        self._emit(Activity("configuring"))
        outcome = run(command, str(configuration.build_folder), on_line=follow, observer=watch)
        return outcome._replace(output="".join(lines))

    def _cache_variables(self, configuration: Configuration) -> dict[str, str]:
        """Our defaults, then the project's rules, the user's options, and what we rely on."""
        settings, scope = self._settings, configuration.scope
        compiler = settings.toolchain.compiler
        variables = {
            "CMAKE_BUILD_TYPE": "Release",
            "CMAKE_CXX_COMPILER": compiler.path,
            "CMAKE_HIP_COMPILER": compiler.path,
            "CMAKE_HIP_ARCHITECTURES": settings.arch,
            # The program that identifies the compiler reads only its own macros. HIP's headers
            # would add two seconds to it.
            "CMAKE_HIP_COMPILER_ID_FLAGS_ALWAYS": "-nogpuinc",
            "CMAKE_PREFIX_PATH": os.environ.get("ROCM_PATH", "/opt/rocm/"),
            "GPU_TARGETS": settings.arch,
            "FETCHCONTENT_BASE_DIR": configuration.roots.downloads,
            **self._rules.cache_settings(settings.root, settings.tree, settings.arch),
            **dict(setting.split("=", 1) for setting in scope.narrowing),
        }
        if "CC" not in os.environ and (c_compiler := _c_compiler_beside(compiler.path)):
            variables["CMAKE_C_COMPILER"] = c_compiler
        if not compiler.can_link:
            variables["CMAKE_TRY_COMPILE_TARGET_TYPE"] = "STATIC_LIBRARY"
        if scope.tests_off:
            variables["BUILD_TESTING"] = "OFF"
        for name, value in self.options.items():
            adds_to_ours = name == "CMAKE_CXX_FLAGS" and name in variables
            variables[name] = f"{variables[name]} {value}" if adds_to_ours else value
        variables.update(
            CMAKE_MAKE_PROGRAM=require_program("ninja"),
            CMAKE_SUPPRESS_REGENERATION="ON",
            CMAKE_CXX_SCAN_FOR_MODULES="OFF",
        )
        return variables

    def _index(self, configuration: Configuration, report: HookReport, inputs: Inputs) -> None:
        settings = self._settings
        targets = report.targets
        graph = BuildGraph(configuration.build_folder, targets, settings.toolchain.is_gpu_command)
        flags_given = [
            *settings.options,
            *(os.environ.get(n, "") for n in ("CXXFLAGS", "HIPFLAGS")),
        ]
        read = cmake_files(inputs.users_files)
        user_has_flag = REMARK_FLAG in " ".join(flags_given) or any(map(_has_users_flag, read))
        indexer = Indexer(report, graph, configuration.scope, self.planner, user_has_flag)
        write_index(configuration.folder, indexer.entries())
        globbed = globbed_paths(self._outline_with(read), report.entered)
        configuration.mark_finished(Basis(settings.toolchain.compiler.identity, inputs, globbed))

    def _outline_with(self, read: list[str]) -> Outline:
        """A module of the user's from outside the checkout may hold a glob too."""
        files = self.snapshot.stamps
        outside = [path for path in read if path not in files]
        if not outside:
            return self.outline
        return Outline(self._settings.root, [*files, *outside], self._rules.harmless_functions)

    def _error(self, configuration: Configuration, outcome: Outcome) -> ConfigureError:
        settings = self._settings
        log = settings.tree / "failed-configure.log"
        failure = cmake_failure(outcome, [str(settings.tree), tempfile.gettempdir()])
        configuration.remove()
        message = (
            f"CMake could not configure {settings.root} for {chip(settings.arch)} with "
            f"{settings.toolchain.compiler}: {failure.message}"
        )
        with contextlib.suppress(OSError):
            write_atomically(log, outcome.output.encode())
            message += f" Its whole output is in {log}."
        return ConfigureError(failure.kind, message, outcome.output)


def _c_compiler_beside(path: str) -> str | None:
    """An image with ROCm often has no `cc`, which CMake would look for."""
    for found in map(Path, (path, os.path.realpath(path))):
        beside = found.with_name(
            found.name.replace("clang++", "clang").replace("hipcc", "amdclang")
        )
        if "clang" in beside.name and "++" not in beside.name and os.access(beside, os.X_OK):
            return str(beside)
    return None


def _has_users_flag(path: str) -> bool:
    return REMARK_FLAG.encode() in remove_lines(Path(path).read_bytes())

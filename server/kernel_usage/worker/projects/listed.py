"""Projects whose compiles come as a list: a compilation database, and one file on its own."""

from __future__ import annotations

import os
import re
from collections import Counter, defaultdict
from pathlib import Path
from typing import Iterator, Sequence

from kernel_usage.model.compiling import ListedCommand, Roots, Unit
from kernel_usage.model.errors import MissingTarget, UsageError
from kernel_usage.model.patterns import matches
from kernel_usage.model.protocol import Emit, Mirror, Note, TargetList, TargetSize
from kernel_usage.parse.logs.build_output import SOURCE_SUFFIXES
from kernel_usage.worker.processes import find_program
from kernel_usage.worker.projects.project import ProjectSettings
from kernel_usage.worker.projects.rules import ProjectRules
from kernel_usage.worker.projects.scratch_files import borrowing_unit
from kernel_usage.worker.toolchains.hip_command import is_gpu_command

_TARGET = "compile_commands"
_COMPILER_NAME = re.compile(r"hipcc|(amd)?clang(\+\+)?(-\d+)?")
_OTHER_LANGUAGE = re.compile(r"-x ?(c|c\+\+|cuda)( |$)")


def listed_compiler(commands: Sequence[ListedCommand]) -> str | None:
    """The compiler that the list's HIP commands name, if this machine has it."""
    programs = dict.fromkeys(one.words[0] for one in commands if _compiles_hip(one))
    known = (one for one in programs if _COMPILER_NAME.fullmatch(os.path.basename(one)))
    return next(filter(find_program, known), None)


class DatabaseProject:
    """A `Project` that has no targets: a name is that of the database, or of one of its sources."""

    def __init__(self, settings: ProjectSettings, emit: Emit) -> None:
        self._settings, self._emit, self.rules = settings, emit, ProjectRules()
        self.roots = Roots(settings.root, f"{settings.tree}/build", f"{settings.tree}/downloads")

    def list_targets(self, pattern: str | None) -> TargetList:
        """Each source stands for itself, or else each output for the sources that it is made of."""
        commands = self._commands_by_source()
        names = Counter(map(self._relative, commands))
        if self._settings.order.lists_outputs:
            names = Counter(
                n for some in commands.values() for one in some for n in set(one.outputs)
            )
        sizes = [TargetSize(n, names[n]) for n in sorted(names) if matches(pattern or "", n)]
        return TargetList(sizes, len(names))

    def open_target(self, name: str) -> list[Unit]:
        """All the listed HIP sources, or the one that the name gives, or those that it matches."""
        units = sorted(self._units(), key=lambda unit: unit.name)
        if not units:
            raise UsageError(
                f"None of the {len(self._settings.order.commands):,} compiles is of HIP code: "
                "none uses hipcc, -x hip, --offload-arch or a .hip file."
            )
        commands = (one for some in self._commands_by_source().values() for one in some)
        if making := {self.roots.portable(one.source) for one in commands if name in one.outputs}:
            units = [unit for unit in units if unit.source in making]
        elif name.endswith(SOURCE_SUFFIXES) and "/" in name:
            source = self.roots.portable(os.path.normpath(os.path.join(self.roots.checkout, name)))
            own = [unit for unit in units if unit.source == source]
            is_scratch = not own and name.startswith("../")
            units = [borrowing_unit(name, self.roots, units, self._emit)] if is_scratch else own
        elif name and not name.endswith((".json", ".ninja")):
            units = [unit for unit in units if matches(name, unit.name)]
        if not units:
            message = f"The database compiles no {name} as HIP. list_targets shows its sources."
            raise MissingTarget(message)
        return units

    def unreached_options(self, units: Sequence[Unit]) -> list[str]:
        """No CMake option reaches a list of compiles."""
        warning = "CMake does not run here, so `cmake_options` have no effect. Use `extra_flags`."
        return [warning] if self._settings.options else []

    def _units(self) -> Iterator[Unit]:
        for source, commands in self._commands_by_source().items():
            name = self._relative(source)
            for number, command in enumerate(commands, 1):
                target = _TARGET if len(commands) == 1 else f"entry{number}"
                words = self._with_our_compiler(command.words)
                unit_name = name if len(commands) == 1 else f"{name}@{target}"
                yield self._unit(unit_name, target, source, command.folder, words)

    def _unit(self, name: str, target: str, source: str, folder: str, words: list[str]) -> Unit:
        # A build folder may have been deleted since, and the commands seldom need it.
        folder = folder if os.path.isdir(folder) else self.roots.checkout
        portable = self.roots.portable
        return Unit(name, target, portable(source), portable(folder), "", (*map(portable, words),))

    def _commands_by_source(self) -> dict[str, list[ListedCommand]]:
        """Each source's commands, without the repeats that appending to a database leaves."""
        by_source: dict[str, list[ListedCommand]] = defaultdict(list)
        for listed in filter(_compiles_hip, self._settings.order.commands):
            mirror = self._settings.order.mirror
            command = _in_baseline(listed, mirror) if mirror else listed
            if command and all(command.words != one.words for one in by_source[command.source]):
                by_source[command.source].append(command)
        return by_source

    def _with_our_compiler(self, words: Sequence[str]) -> list[str]:
        compiler, theirs = self._settings.toolchain.compiler.path, words[0]
        found = find_program(theirs)
        if not found or os.path.realpath(found) != os.path.realpath(compiler):
            self._emit(Note(f"The database names {theirs}, but these figures are {compiler}'s."))
        # Unlike clang, hipcc optimises unless it is told not to.
        was_hipcc = theirs.endswith("hipcc") and not compiler.endswith("hipcc")
        return [compiler, "-O3", *words[1:]] if was_hipcc else [compiler, *words[1:]]

    def _relative(self, source: str) -> str:
        mirror = self._settings.order.mirror
        roots = [self._settings.root, *([mirror.working_tree] if mirror else [])]
        return next((source[len(r) + 1 :] for r in roots if source.startswith(f"{r}/")), source)


class LoneFileProject(DatabaseProject):
    """One source, for which we choose the flags."""

    def list_targets(self, pattern: str | None) -> TargetList:
        return TargetList(
            [TargetSize(self._relative(self._settings.order.commands[0].source), 1)], 1
        )

    def _units(self) -> Iterator[Unit]:
        root = self._settings.root
        name = self._relative(self._settings.order.commands[0].source)
        source = os.path.join(root, name)
        folder, stand_ins = os.path.dirname(source), Path(self.roots.build, "stand-ins")
        folders = dict.fromkeys([folder, f"{folder}/include", f"{root}/include", root])
        includes = [f"-I{one}" for one in folders]
        toolchain, arch = self._settings.toolchain, self._settings.arch
        command = toolchain.plain_command(arch, source, includes, stand_ins)
        shown = " ".join(word for word in command if word.startswith(("-O", "-std", "-cl", "-no")))
        if any(str(stand_ins) in word for word in command):
            shown += ". ROCm is not installed, so stand-ins replace any of its headers"
        advice = "Add your own with `extra_flags`"
        if os.path.exists(os.path.join(root, "CMakeLists.txt")):
            advice += ", or set `any_project` to take those of the CMake project around it"
        self._emit(Note(f"No project gives its flags, so it is compiled with {shown}. {advice}."))
        yield self._unit(name, os.path.basename(name), source, folder, command)


def _in_baseline(command: ListedCommand, mirror: Mirror) -> ListedCommand | None:
    """None for a source that is new. What git lacks, such as a build folder, stays in place."""

    def moved(word: str) -> str:
        start, found, rest = word.partition(mirror.working_tree)
        is_there = found and rest[:1] in ("", "/") and os.path.exists(mirror.baseline + rest)
        return start + mirror.baseline + rest if is_there else word

    source, folder = command.source, os.path.dirname(command.source)
    if moved(source) == source and moved(folder) != folder:
        return None
    words = [*map(moved, command.words)]
    return ListedCommand(moved(source), moved(command.folder), words, command.outputs)


def _compiles_hip(command: ListedCommand) -> bool:
    text = " ".join([*command.words, command.source])
    is_plain_c = command.source.endswith(".c")
    is_other = (is_plain_c or _OTHER_LANGUAGE.search(text)) and not re.search("-x ?hip", text)
    return bool(command.words) and is_gpu_command(text) and not is_other

"""What build.ninja says of each target: its compiles, what it depends on, and its generators."""

from __future__ import annotations

import os
import re
import shlex
from collections import defaultdict
from pathlib import Path
from typing import Callable, Iterator, Mapping, NamedTuple

from kernel_usage.parse.compile_commands import CACHING_LAUNCHERS
from kernel_usage.worker.projects.cmake.hook import DeclaredTarget
from kernel_usage.worker.projects.cmake.ninja import NinjaFile, Statement

# Each object waits for this node of its target, which in turn waits for all generated files.
_BEFORE_OBJECTS = "cmake_object_order_depends_target_"
_PREBUILT = re.compile(r"\.(a|o|obj|so(\.\d+)*)$")
_HOST_LINKER_FLAG = re.compile(r"-[lL]|-Wl,-rpath")


class Compile(NamedTuple):
    """One object file."""

    source: str
    object: str
    command: str  # for a shell, and without the source


class Generator(NamedTuple):
    """A custom command. Those of one level need only those of lower levels."""

    command: str
    outputs: list[str]
    inputs: list[str]  # those that it declares
    tools: list[str]  # programs of the project that Ninja has to build first
    level: int
    is_prerequisite: bool  # another generator needs it


class Link(NamedTuple):
    """The step that makes a library or an executable."""

    output: str
    command: str  # without objects, libraries and output; empty unless it links device code
    prebuilt: list[str]  # libraries and objects that no target makes
    libraries: list[str]  # the same, and those of the system, as words for the linker


class BuildGraph:
    """Paths are as Ninja has them: absolute, or relative to the build folder."""

    def __init__(
        self,
        folder: Path,
        targets: Mapping[str, DeclaredTarget],
        is_gpu_command: Callable[[str], bool],
    ) -> None:
        self._ninja, self._folder = NinjaFile(folder), str(folder)
        self._is_gpu_command = is_gpu_command
        self._targets = targets
        self._steps: dict[str, Statement] = {}  # by output
        self._owners: dict[str, str] = {}  # the target that an output belongs to
        self._commands: dict[str, str] = {}  # so that equal commands share their memory
        self._link_commands: dict[str, str] = {}
        self.compiles: dict[str, list[Compile]] = defaultdict(list)  # with GPU code
        self.host_compiles: dict[str, list[Compile]] = defaultdict(list)
        self._libraries: dict[str, list[str]] = {}
        for statement in self._ninja.statements():
            self._add(statement)
        for name in targets:
            self._owners.update(
                dict.fromkeys((name, self._top(name), _BEFORE_OBJECTS + name), name)
            )

    def dependencies(self, target: str) -> tuple[list[str], list[str]]:
        """The targets that it waits for, and the bare names that nothing here makes."""
        found, unknown = set(), set()
        for path, step in self._reached([self._top(target), _BEFORE_OBJECTS + target], target):
            owner = self._owners.get(path, target)
            if owner != target:
                found.add(owner)
            elif step is None and "/" not in path and path != _BEFORE_OBJECTS + target:
                unknown.add(path)
        return sorted(found), sorted(unknown - {target, "."})

    def link(self, target: str) -> Link | None:
        """None for an object library or a custom target."""
        step = self._steps.get(self._top(target))
        while step and "SYMLINK" in step.rule:  # the names of a library without its version
            step = self._steps.get(step.inputs[0])
        if step is None or "_LINKER_" not in step.rule:
            return None
        prebuilt = [path for path in step.inputs if self._is_prebuilt(path)]
        output = step.outputs[0]
        libraries = self._libraries.get(output, ())
        return Link(output, self._link_commands.get(output, ""), prebuilt, [*prebuilt, *libraries])

    def generators(self, target: str) -> list[Generator]:
        """The custom commands that Ninja would run before it compiles the target's objects."""
        found: dict[str, Generator] = {}
        for step in self._commands_behind([_BEFORE_OBJECTS + target]):
            if step.rule == "CUSTOM_COMMAND":
                self._add_generator(step, found)
        return list(found.values())

    def _add(self, statement: Statement) -> None:
        if "_COMPILER_" in statement.rule:
            self._add_object(statement)
        elif "_LINKER_" in statement.rule:
            self._add_link(statement)
        # The variables are most of the file's bulk.
        command = statement.variables.get("COMMAND")
        statement = statement._replace(variables={"COMMAND": command} if command else {})
        self._steps.update(dict.fromkeys(statement.outputs, statement))

    def _add_object(self, statement: Statement) -> None:
        nodes = (node for node in statement.order_only if node.startswith(_BEFORE_OBJECTS))
        target = next(nodes, _BEFORE_OBJECTS)[len(_BEFORE_OBJECTS) :]
        self._owners[statement.outputs[0]] = target
        replaced = {"in": "", "out": "unit.o", "DEP_FILE": "unit.d", "CODE_CHECK": ""}
        launcher = statement.variables.get("LAUNCHER", "").split()
        if launcher and os.path.basename(launcher[0]) in CACHING_LAUNCHERS:
            replaced["LAUNCHER"] = ""
        command, source = self._ninja.command(statement, replaced), statement.inputs[0]
        command = self._commands.setdefault(command, command)
        if self._is_gpu_command(f"{command} {source}"):
            self.compiles[target].append(Compile(source, statement.outputs[0], command))
        elif "-emit-pch" not in command:
            self.host_compiles[target].append(Compile(source, statement.outputs[0], command))

    def _add_link(self, statement: Statement) -> None:
        words = " ".join(
            statement.variables.get(n, "") for n in ("LINK_PATH", "LINK_LIBRARIES")
        ).split()
        self._libraries[statement.outputs[0]] = [*filter(_HOST_LINKER_FLAG.match, words)]
        if not any("-fgpu-rdc" in value for value in statement.variables.values()):
            return
        # Imported targets, such as hip::device, put their flags among the libraries.
        libraries = shlex.split(
            self._ninja.expand(statement.variables.get("LINK_LIBRARIES", ""), {})
        )
        flags = [word for word in libraries if word[0] == "-" and not _HOST_LINKER_FLAG.match(word)]
        replaced = dict.fromkeys(
            ("in", "in_newline", "LINK_LIBRARIES", "PRE_LINK", "POST_BUILD"), ""
        )
        command = self._ninja.command(statement, replaced).strip(" &")
        self._link_commands[statement.outputs[0]] = f"{command} {shlex.join(flags)}"

    def _top(self, target: str) -> str:
        """The node that stands for the whole target; its bare name is usually only an alias."""
        alias = self._steps.get(target)
        if alias is None or alias.rule != "phony" or len(alias.inputs) != 1:
            return target
        (node,) = alias.inputs
        # A custom target of the root folder is no alias, though it may have just one input too.
        if self._targets[target].kind == "UTILITY" and os.path.basename(node) != target:
            return target
        return node

    def _reached(self, starts: list[str], target: str) -> Iterator[tuple[str, Statement | None]]:
        """Walks back from these nodes, but not past one that belongs to another target."""
        seen, pending = set(starts), list(starts)
        for path in pending:
            step = self._steps.get(path)
            yield path, step
            if step and self._owners.get(path, target) == target:
                new = [one for one in (*step.inputs, *step.order_only) if one not in seen]
                seen.update(new)
                pending += dict.fromkeys(new)

    def _commands_behind(self, paths: list[str]) -> list[Statement]:
        """The steps that make these files, looking through phony ones."""
        steps: dict[int, Statement] = {}
        pending = list(paths)
        for path in pending:
            step = self._steps.get(path)
            if step and id(step) not in steps:
                steps[id(step)] = step
                if step.rule == "phony":
                    pending += [*step.inputs, *step.order_only]
        return [step for step in steps.values() if step.rule != "phony"]

    def _add_generator(self, step: Statement, found: dict[str, Generator]) -> Generator:
        key = step.outputs[0]
        if key not in found:
            earlier, tools = [], []
            for needed in self._commands_behind([*step.inputs, *step.order_only]):
                output = needed.outputs[0]
                if needed.rule == "CUSTOM_COMMAND":
                    earlier.append(self._add_generator(needed, found))
                    found[output] = earlier[-1]._replace(is_prerequisite=True)
                elif "_LINKER_" in needed.rule and self._is_needed_tool(output, step):
                    tools.append(output)
            found[key] = Generator(
                command=self._ninja.expand(step.variables.get("COMMAND", ""), {}),
                outputs=[os.path.join(self._folder, path) for path in step.outputs],
                inputs=[os.path.join(self._folder, path) for path in step.inputs],
                tools=tools,
                level=1 + max((one.level for one in earlier), default=0),
                is_prerequisite=False,
            )
        return found[key]

    def _is_needed_tool(self, linked: str, step: Statement) -> bool:
        """CMake also orders a command after its target's libraries, which can take hours."""
        has_gpu_code = bool(self.compiles.get(self._owners.get(linked, "")))
        is_run = os.path.join(self._folder, linked) in step.variables.get("COMMAND", "")
        is_library = "_EXECUTABLE_" not in self._steps[linked].rule
        return linked in step.inputs or is_run or not (has_gpu_code or is_library)

    def _is_prebuilt(self, path: str) -> bool:
        step = self._steps.get(path)
        is_made_by_a_target = step is not None and step.rule not in ("CUSTOM_COMMAND", "phony")
        return bool(_PREBUILT.search(path)) and not is_made_by_a_target

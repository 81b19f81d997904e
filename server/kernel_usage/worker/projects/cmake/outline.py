"""What each folder's CMakeLists.txt may do, read from its text without running CMake.

This is what lets us leave folders out, and tell which new files CMake could notice. It errs on
the side of "may": what it cannot work out is `ANY`, which matches everything.
"""

from __future__ import annotations

import os
from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Iterable, Iterator, NamedTuple, Sequence

from kernel_usage.parse.flag_lines import remove_lines
from kernel_usage.worker.projects.cmake.facts import Effect, Fact, effects_of
from kernel_usage.worker.projects.cmake.listfiles import Command, parse_commands
from kernel_usage.worker.projects.cmake.variables import ANY, Variables, finished

LIST_FILE = "CMakeLists.txt"
ROOT = "."
_BUILD_FOLDER = "/<build>"  # no file of the checkout has such a path


@dataclass
class Folder:
    """A folder that has a CMakeLists.txt."""

    path: str  # relative to the checkout
    commands: list[Command]  # with the modules that it includes, and the bodies of its functions
    variables: Variables
    facts: list[Fact]

    def facts_of(self, *effects: Effect) -> list[Fact]:
        return [fact for fact in self.facts if fact.effect in effects]


class _Function(NamedTuple):
    parameters: tuple[str, ...]
    body: tuple[Command, ...]


class Outline:
    """The folders of one checkout."""

    def __init__(self, root: str, files: Iterable[str], harmless: Sequence[str] = ()) -> None:
        """`files` are any absolute paths. Calls of `harmless` functions are not followed."""
        self.root, self._harmless = root, harmless
        self._modules: dict[str, list[str]] = defaultdict(list)
        self._functions: dict[str, list[_Function]] = defaultdict(list)
        self._effects_of_function: dict[int, list[tuple[Effect, str]]] = {}
        list_files = []
        for path in files:
            if path.endswith(".cmake"):
                self._modules[os.path.basename(path)].append(path)
            elif os.path.basename(path) == LIST_FILE:
                list_files.append(path)
            else:
                continue
            for name, function in _split_off_functions(_commands_in(path))[1]:
                self._functions[name].append(function)
        self.folders: dict[str, Folder] = {}
        for path in sorted(list_files, key=len):  # a folder's parent comes before it
            relative = os.path.relpath(os.path.dirname(path), root)
            self.folders[relative] = self._read_folder(relative, path)

    def facts_of(self, *effects: Effect) -> Iterator[tuple[str, Fact]]:
        for folder in self.folders.values():
            yield from ((folder.path, fact) for fact in folder.facts_of(*effects))

    def absolute(self, folder: str, path: str) -> str:
        """What a path in that folder's CMakeLists.txt refers to."""
        if path.startswith(ANY):
            return path
        return os.path.normpath(os.path.join(self.root, folder, path))

    def _read_folder(self, relative: str, list_file: str) -> Folder:
        here = os.path.dirname(list_file)
        given = {
            **dict.fromkeys(("CMAKE_CURRENT_SOURCE_DIR", "CMAKE_CURRENT_LIST_DIR"), (here,)),
            **dict.fromkeys(("CMAKE_SOURCE_DIR", "PROJECT_SOURCE_DIR"), (self.root,)),
            **dict.fromkeys(
                ("CMAKE_BINARY_DIR", "PROJECT_BINARY_DIR", "CMAKE_CURRENT_BINARY_DIR"),
                (_BUILD_FOLDER,),
            ),
        }
        commands = list(self._with_includes(list_file, [list_file]))
        outermost, _ = _split_off_functions(commands)
        parent = next((self.folders[p] for p in ancestors(relative) if p in self.folders), None)
        variables = Variables(outermost, given, parent.variables if parent else None)
        facts = [
            Fact(effect, finished(subject), command, conditions)
            for command, conditions in _with_conditions(outermost)
            for effect, subject in self._effects(command, variables)
        ]
        return Folder(relative, commands, variables, facts)

    def _with_includes(self, path: str, chain: list[str]) -> Iterator[Command]:
        """The file's commands, with each module of the checkout in place of its `include`."""
        for command in _commands_in(path):
            yield command
            if command.name != "include" or not command.arguments:
                continue
            name = os.path.basename(command.arguments[0])
            if "${" in name:
                yield Command("cmake_language", ("EVAL",), command.line)  # it may do anything
            for module in self._modules.get(name, []) + self._modules.get(f"{name}.cmake", []):
                if module not in chain:
                    inner = self._with_includes(module, [*chain, module])
                    yield from (_moved(one, module, command.line) for one in inner)

    def _effects(self, command: Command, variables: Variables) -> Iterator[tuple[Effect, str]]:
        for effect, argument in effects_of(command):
            yield from ((effect, subject) for subject in variables.expand(argument))
        if command.name in self._harmless:
            return
        for function in self._functions.get(command.name, []):
            effects = self._function_effects(function)
            if effects:
                call = Variables((), _bind(function, command, variables), variables)
                for effect, template in effects:
                    yield from ((effect, subject) for subject in call.expand(template))

    def _function_effects(self, function: _Function) -> list[tuple[Effect, str]]:
        """Worked out once for all its calls, with the references to its parameters left in."""
        key = id(function)
        if key not in self._effects_of_function:
            self._effects_of_function[key] = []  # in case that it calls itself
            unbound = {name: [f"${{{name}}}"] for name in (*function.parameters, "ARGN")}
            variables = Variables(function.body, unbound)
            effects = (one for step in function.body for one in self._effects(step, variables))
            self._effects_of_function[key] = list(dict.fromkeys(effects))
        return self._effects_of_function[key]


def ancestors(folder: str) -> list[str]:
    """The folders above a relative one, the nearest first and the root last."""
    return [str(parent) for parent in Path(folder).parents]


def is_within(folder: str, top: str) -> bool:
    """Whether a relative folder is `top`, or lies below it."""
    return top in (ROOT, folder) or folder.startswith(f"{top}/")


def _commands_in(path: str) -> list[Command]:
    try:
        return _parsed(remove_lines(Path(path).read_bytes()))
    except OSError:
        return []


@lru_cache(maxsize=None)
def _parsed(text: bytes) -> list[Command]:
    return parse_commands(os.fsdecode(text))


def _moved(command: Command, module: str, line: int) -> Command:
    """A module's command as it acts at the line that includes it."""
    here = os.path.dirname(module)
    arguments = (word.replace("${CMAKE_CURRENT_LIST_DIR}", here) for word in command.arguments)
    return Command(command.name, tuple(arguments), line, command.module or module)


def _split_off_functions(
    commands: Sequence[Command],
) -> tuple[list[Command], list[tuple[str, _Function]]]:
    """The commands that run when the file is read, and the functions and macros that it defines."""
    outermost, functions = [], []
    starts: list[int] = []
    for position, command in enumerate(commands):
        if command.name in ("function", "macro") and command.arguments:
            starts.append(position)
        elif command.name in ("endfunction", "endmacro") and starts:
            start = starts.pop()
            name, *parameters = commands[start].arguments
            body = tuple(commands[start + 1 : position])
            functions.append((name.lower(), _Function(tuple(parameters), body)))
        elif not starts:
            outermost.append(command)
    return outermost, functions


def _with_conditions(commands: Sequence[Command]) -> Iterator[tuple[Command, tuple[str, ...]]]:
    """Each command with what must be true for it to run: its `if`s, and no earlier `return()`."""
    open_ifs: list[str] = []
    returns: list[str] = []
    for command in commands:
        condition = " ".join(command.arguments).replace("( ", "(").replace(" )", ")")
        if command.name == "if":
            open_ifs.append(condition)
        elif command.name == "elseif" and open_ifs:
            open_ifs[-1] = condition
        elif command.name == "else" and open_ifs:
            open_ifs[-1] = _negated(open_ifs[-1])
        elif command.name == "endif" and open_ifs:
            open_ifs.pop()
        elif command.name == "return" and open_ifs:
            returns.append(_negated(" AND ".join(open_ifs)))
        yield command, (*returns, *open_ifs)


def _negated(condition: str) -> str:
    is_simple = " AND " not in condition and " OR " not in condition
    if is_simple:
        return condition[len("NOT ") :] if condition.startswith("NOT ") else f"NOT {condition}"
    return f"NOT ({condition})"


def _bind(function: _Function, call: Command, caller: Variables) -> dict[str, list[str]]:
    """The values of a function's parameters in one call."""
    values = [caller.expand(argument) for argument in call.arguments]
    bound = dict(zip(function.parameters, values))
    bound.update((f"ARGV{number}", value) for number, value in enumerate(values))
    bound["ARGV"] = [item for value in values for item in value]
    bound["ARGN"] = [item for value in values[len(function.parameters) :] for item in value]
    return bound

"""What a CMake command may do that matters to us, such as create a target or list a folder."""

from __future__ import annotations

import re
from enum import Enum, auto
from functools import lru_cache
from typing import Iterator, NamedTuple

from kernel_usage.worker.projects.cmake.listfiles import Command
from kernel_usage.worker.projects.cmake.variables import ANY, glob_patterns


class Effect(Enum):
    """What a `Fact` says about its subject."""

    CREATES = auto()  # a target
    CHANGES = auto()  # a target, which another folder may have created
    USES = auto()  # a target, by linking it or asking about it
    ENTERS = auto()  # a folder
    LOOKS_FOR = auto()  # files, by a pattern or by asking whether one exists
    LOOKS_BELOW = auto()  # files, by a pattern that also applies to the folders below
    DOWNLOADS = auto()


class Fact(NamedTuple):
    """One thing that a folder's CMakeLists.txt may do, by itself or through a function."""

    effect: Effect
    subject: str  # may hold `ANY`
    command: Command  # the outermost one, in the CMakeLists.txt
    conditions: tuple[str, ...] = ()  # those of the `if`s around that command

    @property
    def is_literal(self) -> bool:
        """Whether the subject is known in full."""
        return ANY not in self.subject

    @property
    def known_length(self) -> int:
        """How many characters of the subject are known, which says how specific it is."""
        return len(self.subject) - self.subject.count(ANY)

    def may_be_about(self, name: str) -> bool:
        """Whether the subject can turn out to be this name."""
        if self.is_literal:
            return self.subject == name
        return bool(_pattern(self.subject).fullmatch(name))


_CREATING = ("add_executable", "add_library", "add_custom_target")
_CHANGING = re.compile(r"target_\w+|add_dependencies|set_target_properties")
_LINKING = ("target_link_libraries", "link_libraries", "add_dependencies")
_ASKING_FOR_A_FILE = ("EXISTS", "IS_DIRECTORY", "IS_SYMLINK", "IS_READABLE")
_OBJECTS_OF = re.compile(r"\$<TARGET_(?:OBJECTS|FILE|PROPERTY):([\w.+:-]+)[,>]")


def effects_of(command: Command) -> Iterator[tuple[Effect, str]]:
    """For one of CMake's own commands: each effect, with the argument that is its subject."""
    name, words = command.name, command.arguments
    if not words:
        return
    if name in _CREATING:
        yield Effect.CREATES, words[0]
    if _CHANGING.fullmatch(name):
        yield Effect.CHANGES, words[0]
    if name == "set_property" and words[0] == "TARGET" and "PROPERTY" in words:
        yield from ((Effect.CHANGES, word) for word in words[1 : words.index("PROPERTY")])
    if name in _LINKING:
        yield from ((Effect.USES, word) for word in words[name != "link_libraries" :])
    yield from ((Effect.USES, used) for word in words for used in _OBJECTS_OF.findall(word))
    if name == "add_subdirectory":
        yield Effect.ENTERS, words[0]
    if name.startswith("fetchcontent_"):
        yield Effect.DOWNLOADS, words[0]
    if name == "cmake_language" and words[0] in ("CALL", "EVAL", "DEFER"):
        yield Effect.CREATES, ANY
    yield from _questions(command)


def _questions(command: Command) -> Iterator[tuple[Effect, str]]:
    name, words = command.name, command.arguments
    if name in ("if", "elseif", "while"):
        for operator, operand in zip(words, words[1:]):
            if operator in _ASKING_FOR_A_FILE:
                yield Effect.LOOKS_FOR, operand
            elif operator == "TARGET":
                yield Effect.USES, operand
    elif name == "file" and words[0] in ("GLOB", "GLOB_RECURSE"):
        effect = Effect.LOOKS_FOR if words[0] == "GLOB" else Effect.LOOKS_BELOW
        yield from ((effect, pattern) for pattern in glob_patterns(command))
    elif name == "file" and words[0] in ("COPY", "INSTALL") and "DESTINATION" in words:
        for source in words[1 : words.index("DESTINATION")]:
            yield Effect.LOOKS_BELOW, f"{source}/*"
    elif name == "aux_source_directory":
        yield Effect.LOOKS_FOR, f"{words[0]}/*"


@lru_cache(maxsize=None)
def _pattern(subject: str) -> re.Pattern[str]:
    return re.compile(".*".join(map(re.escape, re.split(f"{ANY}+", subject))))

"""Decides which folders of a project CMake has to enter for a question.

CK has about 22,000 targets, and CMake takes minutes for all of them. So its files are read as text,
and CMake enters only the folders that make, change or serve the target. If that fails, the scope
grows, up to the whole project. The compile commands are those of a whole configure.
"""

from __future__ import annotations

import os
import re
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Iterable, Iterator

from kernel_usage.model.patterns import matches
from kernel_usage.worker.projects.cmake.facts import Effect, Fact
from kernel_usage.worker.projects.cmake.listfiles import Command
from kernel_usage.worker.projects.cmake.outline import ROOT, Outline, ancestors, is_within


@dataclass(frozen=True)
class Scope:
    """A part of a project. Folders are relative to the checkout."""

    folders: frozenset[str] | None = None  # None is all of them
    blocked: frozenset[str] = frozenset()  # left out in any case: they need a failing download
    narrowing: frozenset[str] = frozenset()  # NAME=VALUE settings that make fewer targets
    tests_off: bool = False

    def admits(self, folder: str) -> bool:
        """Whether CMake may enter the folder."""
        is_listed = self.folders is None or folder in self.folders
        return is_listed and not self.blocks(folder)

    def blocks(self, folder: str) -> bool:
        """Whether the folder cannot be had, however wide the scope."""
        return any(is_within(folder, top) for top in self.blocked)

    def covers(self, other: Scope) -> bool:
        """Whether this has all the targets that can be had of the other."""
        if not self.narrowing <= other.narrowing:
            return False
        return self.folders is None or (other.folders is not None and other.folders <= self.folders)

    def whole(self) -> Scope:
        """Everything that can be had."""
        return replace(self, folders=None, narrowing=frozenset())


class Planner:
    """Answers, from a project's outline, which folders a target's name depends on."""

    def __init__(self, outline: Outline) -> None:
        self._outline = outline
        self._creating = _FactsByName(outline.facts_of(Effect.CREATES))
        self._changing = _FactsByName(outline.facts_of(Effect.CHANGES))
        self.creators = lru_cache(maxsize=None)(self._creators)

    def _creators(self, name: str) -> list[tuple[str, Fact]]:
        """Each folder that may create the target, the one that says most of its name first."""
        return sorted(self._creating.about(name), key=lambda found: -found[1].known_length)

    def likeliest_creators(self, name: str, scope: Scope) -> set[str]:
        """Of the folders that may create the target and are still left out, the best guesses."""
        left_out = [
            (folder, fact)
            for folder, fact in self.creators(name)
            if not scope.admits(folder) and not scope.blocks(folder)
        ]
        best = max((fact.known_length for _, fact in left_out), default=0)
        return {folder for folder, fact in left_out if fact.known_length == best}

    def changers(self, name: str, home: str, gathers_others: bool) -> set[str]:
        """The folders that may add to a target that was created in `home`.

        Only a custom target, which gathers others, is added to under names that are partly unknown.
        """
        found = {folder for folder, _ in self._changing.literal.get(name, ())}
        if gathers_others:
            guessed = self._changing.about(name)
            found.update(folder for folder, _ in guessed if is_within(folder, home))
        return found

    def changes_alike(self, name: str, one: str, other: str) -> bool:
        """Whether two folders change a target only through the same module, as GoogleTest's."""

        def modules(folder: str) -> set[str | None]:
            facts = self._outline.folders[folder].facts_of(Effect.CHANGES)
            return {fact.command.module for fact in facts if fact.may_be_about(name)}

        return None not in modules(one) and modules(one) == modules(other)

    def literal_names(self) -> list[str]:
        """The names of the targets that stand in the project's files in full."""
        return list(self._creating.literal)

    def folders_for_pattern(self, pattern: str) -> set[str]:
        """The folders whose files show that they may create a target that the pattern matches."""
        piece = max(re.split(r"[*?]", pattern), key=len)
        named_in_full = {
            folder
            for name, creators in self._creating.literal.items()
            if matches(pattern, name)
            for folder, _ in creators
        }
        named_in_part = {
            folder
            for folder, fact in self._creating.partial
            if piece in fact.subject or piece in folder or piece in self._words_of(folder)
        }
        best_guesses = self.likeliest_creators(pattern.strip("*"), Scope(frozenset()))
        return named_in_full | named_in_part | best_guesses

    def folders_with_unseen_names(self, scope: Scope) -> list[str]:
        """The top folders with left-out targets whose names cannot be read from their files."""
        folders = (folder for folder, _ in self._creating.partial)
        left_out = (one for one in folders if not scope.admits(one) and not scope.blocks(one))
        return sorted({folder.partition("/")[0] for folder in left_out})

    def downloading_folders(self) -> set[str]:
        """The folders below the root that download something while CMake configures."""
        return {folder for folder, _ in self._outline.facts_of(Effect.DOWNLOADS)} - {ROOT}

    def cached_lists(self, folders: Iterable[str]) -> dict[str, list[str]]:
        """The defaults of the cached variables that these folders declare."""
        return {
            command.arguments[0]: command.arguments[1].split(";")
            for folder in folders
            for command in self._outline.folders[folder].commands
            if command.name == "set" and command.arguments[2:3] == ("CACHE",)
        }

    def widened(self, scope: Scope, folders: Iterable[str]) -> Scope:
        """With these folders, the way to each, and what their files can be seen to need."""
        if scope.folders is None:
            return scope
        chosen = set(scope.folders)
        pending = {ROOT, *folders} - chosen
        while pending:
            chosen |= pending
            needed = {other for folder in pending for other in self._needs(folder)}
            pending = (needed - chosen) or (self._defining_folders(chosen) - chosen)
        return replace(scope, folders=frozenset(chosen))

    def _needs(self, folder: str) -> Iterator[str]:
        yield from ancestors(folder)
        yield from self._entered_from.get(folder, ())
        known = self._outline.folders.get(folder)
        for fact in known.facts_of(Effect.USES) if known else ():
            creators = {creator for creator, _ in self._creating.literal.get(fact.subject, ())}
            # Of several folders that make a target of one name, the nearest is the one meant.
            if creators and not any(is_within(folder, creator) for creator in creators):
                yield from creators

    def _defining_folders(self, chosen: set[str]) -> set[str]:
        """The left-out folders that define a function or a global variable that is in use."""
        words = set().union(*(self._names_used_by(folder) for folder in chosen))
        needed: set[str] = set()
        for name in words & self._definitions.keys():
            ours = {text for folder, text in self._definitions[name] if folder in chosen}
            # Where the definitions differ, the one that counts depends on the order of folders.
            needed.update(folder for folder, text in self._definitions[name] if text not in ours)
        return needed

    @cached_property
    def _definitions(self) -> dict[str, list[tuple[str, tuple[str, ...]]]]:
        """What each folder leaves behind for the folders after it, by name."""
        definitions = defaultdict(list)
        for folder in self._outline.folders.values():
            for command in folder.commands:
                name = _global_name_defined_by(command)
                if name and self._may_be_entered(folder.path):
                    definitions[name].append((folder.path, command.arguments[:2]))
        return definitions

    def _may_be_entered(self, folder: str) -> bool:
        """False for a project of its own that merely lies in the checkout."""
        return folder == ROOT or all(
            command.name != "project" or folder in self._entered_from
            for path in (folder, *ancestors(folder)[:-1])
            if path in self._outline.folders
            for command in self._outline.folders[path].commands
        )

    @cached_property
    def _entered_from(self) -> dict[str, set[str]]:
        """For each folder that an `add_subdirectory` names in full, where that is."""
        parents = defaultdict(set)
        for parent, fact in self._outline.facts_of(Effect.ENTERS):
            if fact.is_literal:
                path = self._outline.absolute(parent, fact.subject)
                parents[os.path.relpath(path, self._outline.root)].add(parent)
        return dict(parents)

    def _words_of(self, folder: str) -> str:
        commands = self._outline.folders[folder].commands
        return " ".join(word for command in commands for word in command.arguments)

    def _names_used_by(self, folder: str) -> set[str]:
        known = self._outline.folders.get(folder)
        commands = [c for c in known.commands if not _global_name_defined_by(c)] if known else []
        text = " ".join(word for command in commands for word in (command.name, *command.arguments))
        return set(re.findall(r"\w+", text))


class _FactsByName:
    """Finds the facts that may be about a name, without trying those that name another in full."""

    def __init__(self, facts: Iterable[tuple[str, Fact]]) -> None:
        self.literal: dict[str, list[tuple[str, Fact]]] = {}
        self.partial: list[tuple[str, Fact]] = []
        seen = set()
        for folder, fact in facts:
            if (folder, fact.subject) not in seen:
                seen.add((folder, fact.subject))
                group = (
                    self.literal.setdefault(fact.subject, []) if fact.is_literal else self.partial
                )
                group.append((folder, fact))

    def about(self, name: str) -> list[tuple[str, Fact]]:
        guessed = [found for found in self.partial if found[1].may_be_about(name)]
        return [*self.literal.get(name, ()), *guessed]


def _global_name_defined_by(command: Command) -> str | None:
    words = command.arguments
    if not words:
        return None
    if command.name in ("function", "macro"):
        return words[0].lower()
    if command.name == "option" or (command.name == "set" and "CACHE" in words):
        return words[0]
    if command.name == "set" and "PARENT_SCOPE" in words:
        return words[0]
    if command.name == "set" and words[0].startswith("ENV{"):
        return words[0][len("ENV{") : -1]
    if command.name == "set_property" and words[0] == "GLOBAL" and "PROPERTY" in words[:-1]:
        return words[words.index("PROPERTY") + 1]
    return None

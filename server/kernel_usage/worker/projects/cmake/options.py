"""A project's options as a configuration has them, and the folders that they switch off."""

from __future__ import annotations

import re
from functools import cached_property
from typing import Iterator

from kernel_usage.worker.projects.cmake.configuration import Configuration
from kernel_usage.worker.projects.cmake.facts import Effect, Fact
from kernel_usage.worker.projects.cmake.outline import Outline, is_within

_FALSE = ("", "0", "OFF", "NO", "FALSE", "N")
_TERM = re.compile(r"(NOT )?(?:DEFINED )?(?:\$\{)?([A-Za-z]\w+)\}?")
# CMake sets these itself, so they are nobody's to choose.
_NO_OPTION = re.compile(
    r"WIN32|MSVC|MINGW|APPLE|UNIX|LINUX|ANDROID|TRUE|FALSE|ON|OFF|CMAKE_.*|.*_FOUND"
)


class Options:
    """An option is a cached variable, or one that the project tests but never sets."""

    def __init__(self, configuration: Configuration, outline: Outline) -> None:
        self._configuration, self._outline = configuration, outline

    @cached_property
    def cached(self) -> dict[str, str]:
        """The values in CMakeCache.txt."""
        cache = (self._configuration.build_folder / "CMakeCache.txt").read_text(errors="replace")
        return dict(re.findall(r"(?m)^(\w+):\w+=(.*)", cache))

    def switches(self, fact: Fact) -> Iterator[str]:
        """A sentence on each option in the fact's conditions that stands the wrong way."""
        for condition in fact.conditions:
            negated = re.fullmatch(r"NOT \((.*)\)", condition)
            for term in re.split(r" (?:AND|OR) ", negated[1] if negated else condition):
                option = _TERM.fullmatch(term.strip("()"))
                if option and self._is_an_option(option[2]):
                    is_on = self.cached.get(option[2], "").upper() not in _FALSE
                    if is_on == (bool(option[1]) != bool(negated)):
                        state, wanted = ("on", "OFF") if is_on else ("off", "ON")
                        yield f"{option[2]} is {state}: give -D {option[2]}={wanted}."

    def switched_off_folders(self) -> dict[str, str]:
        """The folders that CMake did not enter, or left without a target, each with its remedy."""
        configuration, outline, found = self._configuration, self._outline, {}
        entered = set(configuration.entered)
        missed = outline.folders.keys() - entered - set(configuration.declined)
        homes = {target.folder for target in configuration.index.targets.values()}
        for parent, fact in outline.facts_of(Effect.ENTERS, Effect.CREATES):
            remedy = " ".join(self.switches(fact)) if parent in entered else ""
            if remedy and fact.effect is Effect.ENTERS:
                named = fact._replace(subject=outline.absolute(parent, fact.subject))
                below = (one for one in missed if fact.is_literal or is_within(one, parent))
                found.update(
                    {one: remedy for one in below if named.may_be_about(f"{outline.root}/{one}")}
                )
            elif remedy and not any(is_within(home, parent) for home in homes):
                found[parent] = remedy
        return {
            folder: remedy
            for folder, remedy in sorted(found.items())
            if not any(top != folder and is_within(folder, top) for top in found)
        }

    def _is_an_option(self, name: str) -> bool:
        if name in self.cached:
            return not _NO_OPTION.fullmatch(name)
        is_set = any(folder.variables.assigns(name) for folder in self._outline.folders.values())
        return not is_set and not _NO_OPTION.fullmatch(name)

"""Why a project has no target of some name. It gives only reasons for which there is evidence."""

from __future__ import annotations

import os
import re
from typing import Iterable

from kernel_usage.model.errors import did_you_mean
from kernel_usage.worker.projects.cmake.configuration import Configuration
from kernel_usage.worker.projects.cmake.configuring import Configurer
from kernel_usage.worker.projects.cmake.facts import Effect, Fact
from kernel_usage.worker.projects.cmake.options import Options
from kernel_usage.worker.projects.cmake.outline import LIST_FILE, ancestors
from kernel_usage.worker.projects.rules import ProjectRules

NO_GOOGLETEST_REMEDY = (
    "-D BUILD_TESTING=ON tries again, and -D FETCHCONTENT_SOURCE_DIR_GTEST=FOLDER uses a copy."
)
_BUILD_TOOL_TARGETS = ("all", "install", "test", "clean", "package")
_DECLINING = re.compile(r"(?i)not supported|unsupported|skipping|removing|disabled")
_MOST_MESSAGES = 2


def is_wrapper(creation: Fact) -> bool:
    """Whether a function of the project creates the target, which may decline to."""
    return not creation.command.name.startswith(("add_executable", "add_library", "add_custom"))


def sources_of(creation: Fact) -> list[str]:
    """The wrapper's arguments after the name, as far as they are known."""
    return [word for word in creation.command.arguments[1:] if "${" not in word]


class MissingTargetHints:
    """Gathers what the project's files and CMake's own output say about one name."""

    def __init__(
        self,
        name: str,
        arch: str,
        configuration: Configuration,
        configurer: Configurer,
        rules: ProjectRules,
    ) -> None:
        self._name, self._arch, self._rules = name, arch, rules
        self._configuration, self._configurer = configuration, configurer
        self._options = Options(configuration, configurer.outline)

    def explain(self) -> str:
        name, planner = self._name, self._configurer.planner
        start = f"There is no target {name} for {self._arch}."
        if name in _BUILD_TOOL_TARGETS:
            return f"{start} It is one of the build tool's own. Give one that list_targets shows."
        creators = [found for found in planner.creators(name) if found[1].known_length]
        if creators and creators[0][1].is_literal:
            return " ".join([start, *self._reasons(*creators[0])])
        known = {*self._configuration.index.targets, *planner.literal_names()}
        reasons = self._reasons(*creators[0]) if creators else []
        return " ".join(
            [start + did_you_mean(name, known), *reasons, "list_targets shows them all."]
        )

    def explain_source(self, folders: Iterable[str]) -> str:
        """The message where the name is a source's, which one of these folders would compile."""
        configuration, name = self._configuration, os.path.basename(self._name)
        reasons = []
        for folder in sorted(folders):
            if configuration.scope.blocks(folder):
                reasons.append(
                    f"It needs GoogleTest, whose download failed. {NO_GOOGLETEST_REMEDY}"
                )
            elif folder not in configuration.entered:
                reasons += self.why_not_entered(folder)
        reasons += [f"{need}." for need in self._rules.why_a_wrapper_skips([name], self._arch)]
        start = f"No target compiles {os.path.normpath(self._name)} as HIP for {self._arch}."
        remedy = "A .hip file that no CMake file names is compiled with a neighbour's flags."
        return " ".join([start, *dict.fromkeys(reasons or [remedy])])

    def _reasons(self, folder: str, creation: Fact) -> list[str]:
        place = f"{os.path.normpath(os.path.join(folder, LIST_FILE))}:{creation.command.line}"
        what = "it" if creation.is_literal else "targets with names like it"
        reasons = [f"{place} can create {what}{self._only_if(creation)}."]
        if self._configuration.scope.blocks(folder):
            return [
                *reasons,
                f"That needs GoogleTest, whose download failed. {NO_GOOGLETEST_REMEDY}",
            ]
        if folder not in self._configuration.entered:
            return [*reasons, *self.why_not_entered(folder)]
        reasons += self._options.switches(creation)
        reasons += [f'CMake said: "{said}".' for said in self._messages(folder, creation)]
        if is_wrapper(creation):
            needs = self._rules.why_a_wrapper_skips(
                sources_of(creation) or [self._name], self._arch
            )
            reasons += [f"{need}." for need in needs]
        if not creation.is_literal:
            reasons += self._list_options(folder)
        return reasons

    def why_not_entered(self, folder: str) -> list[str]:
        """The condition under which CMake enters the folder, and the option that meets it."""
        outline, entered = self._configurer.outline, self._configuration.entered
        way_down = [*reversed(ancestors(folder)), folder]
        first_missed = next(f for f in way_down if f in outline.folders and f not in entered)
        for parent, fact in outline.facts_of(Effect.ENTERS):
            target = os.path.relpath(outline.absolute(parent, fact.subject), outline.root)
            if target == first_missed and fact.conditions:
                return [
                    f"CMake enters {target}{self._only_if(fact)}.",
                    *self._options.switches(fact),
                ]
        needs = self._rules.why_a_wrapper_skips([self._name], self._arch)
        return [f"CMake did not enter {first_missed}.", *(f"{need}." for need in needs)]

    def _only_if(self, fact: Fact) -> str:
        return f" only if {' and '.join(fact.conditions)}" if fact.conditions else ""

    def _list_options(self, folder: str) -> list[str]:
        cached = self._options.cached
        defaults = self._configurer.planner.cached_lists([folder])
        options = self._configurer.options
        shown = {name: options.get(name, ";".join(items)) for name, items in defaults.items()}
        lists = [f"{name}={value}" for name, value in shown.items() if value and name in cached]
        return [f"That file's options are {', '.join(lists)}."] if lists else []

    def _messages(self, folder: str, creation: Fact) -> list[str]:
        """What CMake printed about the target or its sources, and its warnings from that file."""
        log = self._configuration.log.read_text(errors="replace")
        sources = [word for word in creation.command.arguments[1:] if "." in word]
        subjects = "|".join(map(re.escape, [self._name, *sources]))
        about_it = re.findall(rf"(?m)^.*(?<![\w.])(?:{subjects})(?![\w]).*", log)
        list_file = re.escape(os.path.normpath(os.path.join(folder, LIST_FILE)))
        warnings = re.findall(
            rf"(?ms)^CMake Warning at {list_file}:\d+ \(message\):\n(.*?)\n\n", log
        )
        texts = (" ".join(text.lstrip("- ").split()) for text in (*about_it, *warnings))
        return list(dict.fromkeys(filter(_DECLINING.search, texts)))[:_MOST_MESSAGES]

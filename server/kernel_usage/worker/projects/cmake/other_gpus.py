"""Finds the targets that a project's files create, but not for the GPU it was configured for."""

from __future__ import annotations

import os
import re
from typing import Iterator

from kernel_usage.model.patterns import matches
from kernel_usage.model.protocol import TargetElsewhere
from kernel_usage.worker.projects.cmake.configuration import Configuration
from kernel_usage.worker.projects.cmake.configuring import Configurer
from kernel_usage.worker.projects.cmake.facts import Effect, Fact
from kernel_usage.worker.projects.cmake.missing_target import is_wrapper, sources_of
from kernel_usage.worker.projects.cmake.outline import LIST_FILE, ancestors
from kernel_usage.worker.projects.rules import ProjectRules

_ABOUT_THE_GPU = re.compile(r"(?i)gfx\d|gpu_(targets?|list|arch)|HIP_ARCHITECTURES|\bgpu\b")


def targets_for_other_gpus(
    pattern: str,
    arch: str,
    configuration: Configuration,
    configurer: Configurer,
    rules: ProjectRules,
) -> list[TargetElsewhere]:
    """Those that match, and for which a condition on the GPU is what stands in the way.

    Nothing is configured for another GPU, so a name that a script makes up is not found.
    """
    found = []
    closed = dict(_folders_for_other_gpus(configuration, configurer))
    for name in sorted(configurer.planner.literal_names()):
        if name in configuration.index.targets or not matches(pattern, name):
            continue
        folder, creation = configurer.planner.creators(name)[0]
        if folder in configuration.entered:
            reasons = _conditions(folder, creation)
            if is_wrapper(creation):
                reasons += rules.why_a_wrapper_skips(sources_of(creation) or [name], arch)
        else:
            reasons = [closed[one] for one in (folder, *ancestors(folder)) if one in closed]
        if reasons:
            found.append(TargetElsewhere(name, reasons[0]))
    return found


def _folders_for_other_gpus(
    configuration: Configuration, configurer: Configurer
) -> Iterator[tuple[str, str]]:
    """Each folder that CMake was free to enter and did not, with its condition on the GPU."""
    outline, entered = configurer.outline, configuration.entered
    for parent, fact in outline.facts_of(Effect.ENTERS):
        folder = os.path.relpath(outline.absolute(parent, fact.subject), outline.root)
        if parent in entered and folder not in entered and configuration.scope.admits(folder):
            yield from ((folder, reason) for reason in _conditions(parent, fact))


def _conditions(folder: str, fact: Fact) -> list[str]:
    """As a list of one reason, if any of the `if`s around the command is about the GPU."""
    if not any(map(_ABOUT_THE_GPU.search, fact.conditions)):
        return []
    place = f"{os.path.normpath(os.path.join(folder, LIST_FILE))}:{fact.command.line}"
    return [f"{place} needs {' and '.join(fact.conditions)}"]

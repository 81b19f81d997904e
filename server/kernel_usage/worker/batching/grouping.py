"""Finds, without compiling, the units that might share a batch."""

from __future__ import annotations

import logging
import re
from collections import defaultdict
from typing import Sequence

from kernel_usage.model.compiling import Roots
from kernel_usage.worker.batching.sizing import FEWEST_IN_A_BATCH
from kernel_usage.worker.shared_headers import includes_at_the_start
from kernel_usage.worker.task import Task
from kernel_usage.worker.toolchains.stages import Stages
from kernel_usage.worker.toolchains.toolchain import Toolchain

log = logging.getLogger(__name__)

_TILE_SHAPE = re.compile(r"\d+(?:x\d+)+")


def similar_tasks(tasks: Sequence[Task], toolchain: Toolchain, roots: Roots) -> list[list[Task]]:
    """A group's units have one command, but for macros, and begin with the same includes."""
    alike = defaultdict(list)
    for task in (task for task in tasks if task.may_be_batched):
        request = task.request
        command = toolchain.command_without_macros(request, roots)
        if includes := tuple(includes_at_the_start(roots.local(request.unit.source))):
            alike[command, request.unit.folder, tuple(request.extra_flags), includes].append(task)
    return [group for group in alike.values() if len(group) >= FEWEST_IN_A_BATCH]


def with_neighbours_alike(tasks: Sequence[Task]) -> list[Task]:
    """Sorted by the tile shapes in their names, which decide most of the work, and then by name."""
    return sorted(tasks, key=lambda task: (_TILE_SHAPE.findall(task.name), task.name))


def find_groups(
    tasks: Sequence[Task], toolchain: Toolchain, roots: Roots
) -> list[tuple[Stages, list[Task]]]:
    """Those groups of similar tasks whose compile can be taken apart on this machine."""
    groups = []
    for members in similar_tasks(tasks, toolchain, roots):
        stages = toolchain.stages(members[0].request, roots)
        if isinstance(stages, str):
            log.debug("%s and the units like it are not batched: %s", members[0].name, stages)
        else:
            groups.append((stages, members))
    return groups

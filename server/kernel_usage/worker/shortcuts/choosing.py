"""Gives the compiles of a trial the shortcuts that suit them."""

from __future__ import annotations

from dataclasses import replace
from typing import Sequence

from kernel_usage.model.protocol import CompileVariants
from kernel_usage.worker.shortcuts.kept_front_end import KeptFrontEnd, differs_only_in_llvm_options
from kernel_usage.worker.shortcuts.shortcut import FEWEST_INPUTS
from kernel_usage.worker.shortcuts.warm_header import WarmHeader
from kernel_usage.worker.task import Task
from kernel_usage.worker.workspace import Workspace

_MOST_UNITS = 4  # more share their work in batches


def with_shortcuts(
    workspace: Workspace, request: CompileVariants, tasks: Sequence[Task]
) -> list[Task]:
    """`tasks` are those of one unit, for each of the request's sides."""
    order, unit = request.order, tasks[0].request.unit
    is_allowed = not (order.spec.no_batches or order.spec.no_cache or tasks[0].is_known_to_hang)
    if not is_allowed or len(workspace.units) > _MOST_UNITS:
        return list(tasks)
    base = workspace.task(unit)
    inputs = workspace.files_read(unit)
    if len(inputs) < FEWEST_INPUTS:
        return list(tasks)
    if kernels := request.kernels.get(unit.name):
        edited = {path for task in tasks for path in task.request.overlay}
        header = WarmHeader(workspace, kernels, edited, may_be_made=len(tasks) > 1)
        return [replace(task, shortcut=header) for task in tasks]
    suited = [differs_only_in_llvm_options(order.side, side) for side in request.sides]
    plain = workspace.cache().find(base).current if any(suited) and not order.side.edits else None
    if plain is None:
        return list(tasks)
    front_end = KeptFrontEnd(workspace, base.request, plain, inputs)
    return [
        replace(task, shortcut=front_end) if suits else task for task, suits in zip(tasks, suited)
    ]

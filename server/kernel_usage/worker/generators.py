"""Runs the commands that write a target's generated sources."""

from __future__ import annotations

import os
import re

from kernel_usage.files import digest_of, read_json, write_json
from kernel_usage.model.errors import UsageError
from kernel_usage.worker.processes import run
from kernel_usage.worker.snapshot import stamp_of
from kernel_usage.worker.tree import BuildTree


def run_generators(tree: BuildTree, target: str) -> None:
    """Runs them after any change in the checkout, since CK's generators declare no inputs.

    Output that comes out the same costs no compile, because units are kept by content.
    """
    names = [member.name for member in tree.targets.built_with(target) if member.unit_count]
    record = tree.cmake_folder / "kernel-usage" / f"{target}.generators"
    last = read_json(record) or {}
    commands = last["commands"] if last else _commands(tree, names)
    outputs = [path for name in names for path in tree.targets.generated_sources(name)]
    named = [path for command in commands for path in re.findall(r'(?<=[ "])/[^ "]+', command)]
    outside = [stamp_of(path) for path in named if not path.startswith(str(tree.folder))]
    stamp = digest_of([tree.snapshot.stamps, outside])
    sources = [path for path in outputs if not path.endswith(".o")]
    if stamp == last.get("stamp") and all(map(os.path.exists, sources)):
        return
    if commands:
        tree.emit(phase="generating sources")
    write_json(record, {"commands": commands})
    for folder in {os.path.dirname(path) for path in sources}:
        os.makedirs(folder, exist_ok=True)
    for command in commands:
        outcome = run(["/bin/sh", "-c", command], str(tree.cmake_folder))
        if outcome.status:
            raise UsageError(f"A code generator failed: {outcome.cause()} It ran: {command[:400]}")
    write_json(record, {"commands": commands, "stamp": stamp})


def _commands(tree: BuildTree, names: list[str]) -> list[str]:
    """What Ninja would run before it compiles these targets, less the building of GPU code."""
    listed = tree.ninja(
        "-t", "commands", *(f"cmake_object_order_depends_target_{n}" for n in names)
    )
    if listed.status:
        raise UsageError(f"Ninja cannot read the build tree: {listed.cause()}")
    gpu_targets = {target.name for target in tree.targets.by_name.values() if target.unit_count}
    return [
        command
        for command in listed.output.splitlines()
        if not gpu_targets.intersection(re.findall(r"CMakeFiles/([^/ ]+)\.(?:dir/|rsp)", command))
    ]

"""What CMake says about a configured tree: its targets, their units, and where they were made."""

from __future__ import annotations

import json
import os
import re
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any, Iterator, NamedTuple, Sequence

from kernel_usage.files import digest_of, read_json, write_json
from kernel_usage.model.errors import UsageError
from kernel_usage.model.patterns import matches_unit
from kernel_usage.parse.flag_lines import flagged_targets
from kernel_usage.parse.remarks import REMARK_FLAG
from kernel_usage.worker.unit import Unit, is_gpu_command, split_command

FILE_API = ".cmake/api/v1"


class Target(NamedTuple):
    name: str
    kind: str
    cmake_file: str  # the CMakeLists.txt that creates it, relative to the checkout
    line: int
    dependencies: list[str]
    artifact: str | None
    unit_count: int
    flag: str | None  # who put the remark flag on all its units: "user" or "edit"


class Targets:
    """A digest of the File API's reply, which is too large to read again for every question."""

    def __init__(self, tree: Path) -> None:
        self._folder = tree / "kernel-usage"
        rows = read_json(self._folder / "targets.json")
        self.by_name = {row[0]: Target(*row) for row in rows}

    def built_with(self, name: str) -> list[Target]:
        """The target, and the libraries that it links. A custom target brings all it depends on."""
        top = self.by_name[name]
        reached, pending = {name}, [top]
        for target in pending:
            for dependency in (self.by_name[d] for d in target.dependencies if d in self.by_name):
                wanted = dependency.kind.endswith("LIBRARY") or target.kind == "UTILITY" == top.kind
                if wanted and dependency.name not in reached:
                    reached.add(dependency.name)
                    pending.append(dependency)
        return pending

    def units(self, name: str) -> list[Unit]:
        units = []
        for target in self.built_with(name):
            saved = read_json(self._folder / f"{target.name}.units") or {"flags": [], "units": []}
            units += [Unit._make([*row[:-1], saved["flags"][row[-1]]]) for row in saved["units"]]
        uses = Counter(unit.name for unit in units)
        return sorted(
            unit._replace(name=f"{unit.target}/{unit.name}") if uses[unit.name] > 1 else unit
            for unit in units
        )

    def generated_sources(self, name: str) -> list[str]:
        return read_json(self._folder / f"{name}.generated") or []


def choose_units(units: list[Unit], only: Sequence[str], sample: int | None) -> list[Unit]:
    for pattern in only:
        if not any(matches_unit(pattern, unit.name) for unit in units):
            names = [os.path.basename(unit.name) for unit in units]
            raise UsageError(
                f"`only` pattern {pattern!r} matches none of the {len(units)} units. "
                f"Their names are like {', '.join(names[:: len(names) // 3 + 1])}."
            )
    chosen = [u for u in units if not only or any(matches_unit(p, u.name) for p in only)]
    if not sample or sample >= len(chosen):
        return chosen
    # One from each stretch of the sorted names; a fixed stride would keep hitting one variant.
    bounds = [len(chosen) * part // sample for part in range(sample + 1)]
    stretches = (chosen[low:high] for low, high in zip(bounds, bounds[1:]))
    return [min(stretch, key=lambda unit: digest_of(unit.name)) for stretch in stretches]


def index_targets(root: str, tree: Path, user_has_flag: bool) -> list[str]:
    """Writes what `Targets` reads, and returns the files that CMake says it read."""
    folder = tree / "kernel-usage"
    units = _gpu_units(root, tree)
    for name, own in units.items():
        flags = list(dict.fromkeys(unit.flags for unit in own))
        rows = [[*unit[:-1], flags.index(unit.flags)] for unit in own]
        write_json(folder / f"{name}.units", {"flags": flags, "units": rows})
    targets = []
    for reply in _target_replies(tree):
        targets.append(_target(reply, root, tree, units.get(reply["name"], []), user_has_flag))
        generated = [s["path"] for s in reply.get("sources", []) if s.get("isGenerated")]
        if generated and reply["type"] != "UTILITY":
            paths = [os.path.join(root, path) for path in generated if not path.endswith(".rule")]
            write_json(folder / f"{reply['name']}.generated", paths)
    write_json(folder / "targets.json", targets)
    inputs = _reply(tree, "cmakeFiles-v1")["inputs"]
    read = (i["path"] for i in inputs if not i.get("isGenerated") and not i.get("isCMake"))
    return sorted({os.path.join(root, path) for path in read})


def _reply(tree: Path, kind: str) -> Any:
    return json.loads(max((tree / FILE_API / "reply").glob(f"{kind}-*.json")).read_bytes())


def _target_replies(tree: Path) -> Iterator[dict[str, Any]]:
    for target in _reply(tree, "codemodel-v2")["configurations"][0]["targets"]:
        yield json.loads((tree / FILE_API / "reply" / target["jsonFile"]).read_bytes())


def _gpu_units(root: str, tree: Path) -> dict[str, list[Unit]]:
    units = defaultdict(list)
    for entry in read_json(tree / "compile_commands.json") or []:
        if is_gpu_command(entry["command"]):
            source = entry["file"]
            flags, output = split_command(entry["command"], source)
            owner = re.search(r"CMakeFiles/([^/]+)\.dir/", output)
            homes = [home for home in (str(tree), root) if source.startswith(home + os.sep)]
            name = source[len(homes[0]) + 1 :] if homes else source
            if owner:
                unit = Unit(name, owner[1], source, entry["directory"], output, flags)
                units[unit.target].append(unit)
    return units


def _target(
    reply: dict[str, Any], root: str, tree: Path, units: list[Unit], user_has_flag: bool
) -> Target:
    # The outermost call is in the CMakeLists.txt that creates the target; wrappers lie within it.
    graph, line = reply["backtraceGraph"], 0
    node = graph["nodes"][reply["backtrace"]] if "backtrace" in reply else {}
    while "parent" in node:
        line = node.get("line", line)
        node = graph["nodes"][node["parent"]]
    cmake_file = os.path.normpath(os.path.join(reply["paths"]["source"], "CMakeLists.txt"))
    flag = None
    if units and all(REMARK_FLAG in unit.flags for unit in units):
        edited = reply["name"] in flagged_targets(Path(root, cmake_file).read_bytes())
        # An edit of ours may have been reverted while CMake ran.
        flag = "user" if user_has_flag and not edited else "edit"
    artifacts = [str(tree / artifact["path"]) for artifact in reply.get("artifacts", [])]
    return Target(
        reply["name"],
        reply["type"],
        cmake_file,
        line,
        [dependency["id"].partition("::@")[0] for dependency in reply.get("dependencies", [])],
        artifacts[0] if artifacts else None,
        len(units),
        flag,
    )

"""Reads a project's code generators, and runs those of an AITER module.

CMake's generators run when their units are needed. AITER runs a module's generators itself, before
it writes the build.ninja, so we take their commands from its list of modules.
"""

from __future__ import annotations

import json
import os
import re
import shlex
import sys
import tempfile
from pathlib import Path

from kernel_usage.model.errors import BuildError, FailureKind
from kernel_usage.model.protocol import Activity
from kernel_usage.model.spec import AITER_BLOB
from kernel_usage.parse.logs.build_output import CODE_SUFFIXES
from kernel_usage.worker.changes.differences import content_of
from kernel_usage.worker.edited_sources import edit_name
from kernel_usage.worker.failures import last_words
from kernel_usage.worker.processes import run
from kernel_usage.worker.workspace import Workspace

_MODULES = "aiter/jit/optCompilerConfig.json"
_LARGEST_GENERATOR = 1 << 20
_NO_GENERATORS = (*CODE_SUFFIXES, ".pyc", "CMakeLists.txt", ".cmake", ".in")
_UNKNOWN_OPTION = re.compile(r" --\w+ \S*\{[^{}]+\}\S*")  # it then has the script's own default


def read_generators(workspace: Workspace, text: str) -> dict[str, str]:
    """See `protocol.ReadGenerators`."""
    workspace.generate_sources(workspace.units)
    root, steps = f"{workspace.order.root}/", workspace.steps
    paths = {*steps.files_read, *(path for path in steps.paths_used if path.endswith(".py"))}
    for script, *_ in _commands_of_module(workspace)[1]:
        paths.update(map(str, Path(script).parent.rglob("*.py")))
    own = (path for path in paths if path.startswith(root) and not path.endswith(_NO_GENERATORS))
    contents = {os.path.relpath(path, root): content_of(path) or b"" for path in sorted(own)}
    words = set(re.findall(rb"[A-Za-z_]\w+", os.fsencode(text)))
    ranked = sorted(contents, key=lambda name: -sum(word in contents[name] for word in words))
    return {
        n: os.fsdecode(contents[n]) for n in ranked if 0 < len(contents[n]) < _LARGEST_GENERATOR
    }


def generate_module(workspace: Workspace) -> dict[str, str]:
    """See `protocol.GenerateModule`."""
    blob, commands = _commands_of_module(workspace)
    workspace.emit(Activity("generating sources"))
    with tempfile.TemporaryDirectory() as folder:
        for command in commands:
            words = [word.replace("{{}}", folder) for word in command]
            outcome = run([sys.executable, *words], workspace.order.root)
            if outcome.status:
                message = f"{os.path.basename(words[0])} failed: {last_words(outcome)}"
                raise BuildError(FailureKind.GENERATOR, message)
        files = (path for path in Path(folder).rglob("*") if path.is_file())
        return {f"{blob}{p.relative_to(folder)}": os.fsdecode(p.read_bytes()) for p in files}


def _commands_of_module(workspace: Workspace) -> tuple[str, list[list[str]]]:
    """The folder that they write, and their words. `{{}}` stands for that folder."""
    root, roots = Path(workspace.order.root), workspace.project.roots
    blob = AITER_BLOB.match(edit_name(roots.local(workspace.units[0].source), roots) or "")
    modules = json.loads(content_of(str(root / _MODULES)) or b"{}") if blob else {}
    if not blob or blob[1] not in modules:
        return "", []
    sources = root / "aiter_meta" if (root / "aiter_meta/csrc").is_dir() else root
    folders = {
        "AITER_ROOT_DIR": root,
        "AITER_META_DIR": sources,
        "AITER_CSRC_DIR": sources / "csrc",
        "CK_DIR": sources / "3rdparty/composable_kernel",
    }
    given = modules[blob[1]].get("blob_gen_cmd", [])
    commands: list[list[str]] = []
    for literal in [given] if isinstance(given, str) else given:  # each is a Python f-string
        line = literal.lstrip("f").strip("'\"").replace("{{0}}", "{{}}")
        for name, folder in folders.items():
            line = line.replace(f"{{{name}}}", shlex.quote(str(folder)))
        commands += filter(None, [shlex.split(_UNKNOWN_OPTION.sub("", line))])
    return blob[0], commands

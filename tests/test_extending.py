"""The manual's recipes for a new tool and a new reader, followed to the letter in a copy."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import kernel_usage
from support import DATA, edit

MANUAL = (Path(__file__).parent.parent / "references/architecture.md").read_text()
TYPED_TOOL = '''
from __future__ import annotations
from typing import Annotated
from kernel_usage.runs.caller import Caller
from kernel_usage.answers.answer import Answer
from kernel_usage.features.declaring import Group, tool

@tool("Add", Group.CHECKS)
def add(caller: Caller, first: Annotated[int, "One"], more: Annotated[list[int], "Rest"]) -> Answer:
    """Adds."""
    return Answer(summary=str(first + sum(more)), warnings=[])
'''


def add_tool(package, entry):
    edit(package / "features/__init__.py", "_MODULES = {", f"_MODULES = {{{entry},")


@pytest.fixture
def package(tmp_path):
    copy = shutil.copytree(Path(kernel_usage.__file__).parent, tmp_path / "kernel_usage")
    for name, code in re.findall(r"```python\n# (\S+\.py)\n(.*?)```", MANUAL, re.DOTALL):
        (copy / name).write_text(code)
    add_tool(copy, re.search(r'`("\w+": "[\w.]+")`', MANUAL)[1])
    row = re.search(r"`(Reader\(.*\))`", MANUAL)[1]
    registry = copy / "readers/registry.py"
    registry.write_text(registry.read_text().replace("READERS = (", f"READERS = ({row},"))
    return copy


def command(package, *words):
    finished = subprocess.run(
        [sys.executable, "-m", "kernel_usage", *words, "--format=json"],
        env={**os.environ, "PYTHONPATH": str(package.parent)},
        capture_output=True,
        text=True,
    )
    assert finished.stdout, finished.stderr
    return finished.returncode, json.loads(finished.stdout)


def test_the_example_reader_gets_the_gpu_applied(package, tmp_path):
    (tmp_path / "toy").write_text("TOY gemm 131\n")
    _, answer = command(package, "report", tmp_path / "toy", "--arch=gfx942")
    found = [(k["label"], k["arch"], k["effective_vgprs"]) for k in answer["kernels"]]
    assert found == [("gemm", "gfx942", 131)]


def test_the_example_tool_does_not_hide_a_partial_source(package):
    status, answer = command(package, "count-kernels", DATA / "misread/spill-warning.log")
    assert (status, answer["kernel_count"], answer["complete"]) == (2, 1, False)
    assert answer["warnings"]


def test_the_command_line_gives_a_tool_the_types_that_it_declares(package):
    (package / "features/add.py").write_text(TYPED_TOOL)
    add_tool(package, '"add": "add"')
    assert command(package, "add", "3", "--more=4", "--more=5")[1]["summary"] == "12"

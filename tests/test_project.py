"""The project's own shape: layers, generated files, the manual and the packaging."""

import ast
import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from support import ROOT, TARGET, analyze, cli, commit_all, edit, oldest_python, run

PACKAGE = ROOT / "server/kernel_usage"
LAYERS = [
    {"files"},
    {"model"},
    {"isa"},
    {"parse"},
    {"worker", "kernels", "state", "emulator"},
    {"machines", "parameters"},
    {"readers", "runs"},
    {"answers", "building"},
    {"features"},
    {"faces"},
    {"__main__"},
]
SENT_TO_THE_WORKER = ("files", "model", "isa", "parse", "worker")
PAGES = [ROOT / "README.md", ROOT / "SKILL.md", *sorted((ROOT / "references").glob("*.md"))]
TOOLS = Path(sys.executable).parent


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize("layer", sorted(set().union(*LAYERS)))
def test_imports_point_one_way(layer):
    paths = [*PACKAGE.glob(f"{layer}/**/*.py"), *PACKAGE.glob(f"{layer}.py")]
    names = [name for path in paths for name in imports(path)]
    assert names
    row = next(number for number, layers in enumerate(LAYERS) if layer in layers)
    allowed = {layer}.union(*LAYERS[:row])
    imported = {name[1] for name in names if name[0] == "kernel_usage"}
    assert imported - {layer} <= allowed - {"worker"}
    if layer in SENT_TO_THE_WORKER:
        assert {name[0] for name in names} <= {"kernel_usage", *sys.stdlib_module_names}


FEATURES = [
    *("occupancy", "report", "loops", "inspect", "compare", "emulate"),
    *("budget", "trials", "analyze", "runs", "setup"),
]


def test_a_feature_imports_only_from_those_before_it():
    folders = {path.parent.name for path in PACKAGE.glob("features/*/__init__.py")}
    assert folders == set(FEATURES)
    for number, feature in enumerate(FEATURES):
        names = (
            name for path in PACKAGE.glob(f"features/{feature}/*.py") for name in imports(path)
        )
        imported = {name[2] for name in names if name[:2] == ["kernel_usage", "features"]}
        assert imported & folders <= set(FEATURES[: number + 1]), feature


def modules_reached_from(*starts):
    """By imports at any depth, as paths from the package's root."""
    reached = list(starts)
    for module in reached:
        for _, *name in (one for one in imports(PACKAGE / module) if one[0] == "kernel_usage"):
            stems = ("/".join(name), "/".join(name[:-1]))
            paths = (f"{stem}{end}" for stem in stems for end in (".py", "/__init__.py"))
            path = next(path for path in paths if (PACKAGE / path).exists())
            reached += [path] if path not in reached else []
    return set(reached)


def test_only_what_runs_beside_a_compiler_keeps_to_an_old_python():
    needed = modules_reached_from(
        "worker/main.py", "faces/standalone.py", "machines/cluster/on_a_node.py"
    )
    modules = {str(path.relative_to(PACKAGE)): path.read_text() for path in PACKAGE.rglob("*.py")}
    old = {name for name, text in modules.items() if "\nfrom __future__ import" in text}
    assert old - needed == set()


def test_the_worker_runs_on_the_oldest_python(project, clang, monkeypatch):
    monkeypatch.setenv("PATH", str(TOOLS), prepend=":")
    monkeypatch.setattr(sys, "executable", oldest_python())
    commit_all(project)
    assert analyze(project, compiler=clang, against="HEAD")["comparison"]["counts"] == {"same": 8}
    edit(project / "include/mini_tile/attention.hpp", "#pragma once", "#pragma once\n")
    assert analyze(project, compiler=clang, changed=True, dry_run=True)["plan"]["unit_count"] == 7


def test_no_pattern_repeats_a_group_possessively():
    """Python before 3.11.5, which Debian 12 has, then goes on from the wrong place."""
    possessive = re.compile(r"\)(?:[*+?]|\{[\d,]+\})\+")
    assert not [path for path in PACKAGE.rglob("*.py") if possessive.search(path.read_text())]


def test_generated_files_are_up_to_date():
    assert not run(sys.executable, ROOT / "scripts/generate", "--check").stderr


def test_the_skill_is_valid(tmp_path):
    folder = tmp_path / json.loads((ROOT / ".claude-plugin/plugin.json").read_text())["name"]
    folder.mkdir()
    shutil.copy(ROOT / "SKILL.md", folder)
    assert "Valid" in run(TOOLS / "agentskills", "validate", folder).stdout


def test_the_manual_has_no_broken_link():
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            linked = page.parent / file if file else page
            assert linked.exists(), (page, file)
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", linked.read_text())
                plain = (re.sub(r"[^\w -]", "", heading.lower()) for heading in headings)
                assert anchor in [one.replace(" ", "-") for one in plain], (page, anchor)


def test_the_manuals_examples_print_what_it_shows():
    text = "".join(page.read_text() for page in PAGES)
    examples = re.findall(r"(?m)^\$ kernel-usage ((?:occupancy|lds-budget) .*)\n(.*)", text)
    assert examples
    for command, shown in examples:
        assert cli(*shlex.split(command)).stdout.splitlines()[0] == shown


def copy_of_the_package(tmp_path):
    source = tmp_path / "source"
    shutil.copytree(
        ROOT / "server", source / "server", ignore=shutil.ignore_patterns("__pycache__")
    )
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    return source


@pytest.mark.parametrize("form", ["wheel", "git"])
@pytest.mark.thorough(beyond=1)
def test_installed_elsewhere_it_runs_the_main_job(form, tmp_path):
    source = copy_of_the_package(tmp_path)
    commit_all(source)
    requirement = f"git+{source.as_uri()}"
    if form == "wheel":
        run(TOOLS / "uv", "build", "--quiet", "--wheel", source)
        requirement = next((source / "dist").glob("*.whl")).as_uri()
    run(TOOLS / "uv", "venv", "--python", sys.executable, tmp_path / "venv")
    install = [TOOLS / "uv", "pip", "install", "--python", tmp_path / "venv"]
    run(*install, f"ck-kernel-resource-usage[toolchain] @ {requirement}")
    (sample,) = tmp_path.glob("venv/lib/*/site-packages/kernel_usage/sample")
    command = [tmp_path / "venv/bin/kernel-usage", "analyze", TARGET, "--local", "--compiler=pypi"]
    assert (
        "8 kernels on gfx942" in run(*command, "--arch=gfx942", "--format=html", cwd=sample).stdout
    )


def test_the_marketplace_offers_this_folder_as_the_plugin():
    plugin = json.loads((ROOT / ".claude-plugin/plugin.json").read_text())
    (offered,) = json.loads((ROOT / ".claude-plugin/marketplace.json").read_text())["plugins"]
    assert (offered["name"], (ROOT / offered["source"]).resolve()) == (plugin["name"], ROOT)


def test_the_plugins_command_runs_the_code_as_it_is_now(tmp_path):
    source = copy_of_the_package(tmp_path)
    server = json.loads((ROOT / ".mcp.json").read_text())["mcpServers"]["kernel-usage"]
    *launch, _ = (word.replace("${CLAUDE_PLUGIN_ROOT}", str(source)) for word in server["args"])
    command = [TOOLS / server["command"], "--python", sys.executable, *launch, "--help"]
    assert "Start with" in run(*command).stdout
    edit(source / "server/kernel_usage/faces/cli/main.py", "Start with", "Begin with")
    assert "Begin with" in run(*command).stdout


def test_each_module_says_what_it_is_for():
    paths = [path for path in PACKAGE.rglob("*.py") if "sample" not in path.parts]
    assert [path for path in paths if not ast.get_docstring(ast.parse(path.read_text()))] == []

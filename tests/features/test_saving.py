import csv
import json
import re
import time

import pytest
from mcp import Client

from kernel_usage.faces.mcp_server import make_server
from kernel_usage.model.errors import UsageError
from support import (
    add_probe,
    analyze,
    call,
    cli,
    commit_all,
    contents,
    edit,
    eventually,
    write,
)
from synthetic import write_log

SUFFIXES = ("html", "md", "csv", "json")


@pytest.mark.anyio
async def test_an_agent_gets_a_page_and_the_files_get_every_kernel(tmp_path):
    log = write_log(tmp_path / "build.log", 40)
    paths = [tmp_path / f"new/report.{suffix}" for suffix in SUFFIXES]
    arguments = {"source": str(log), "arch": "gfx942", "limit": 2, "save": list(map(str, paths))}
    async with Client(make_server()) as client:
        for _ in ("written", "replaced"):
            answer = (await client.call_tool("report", arguments)).structured_content
            assert (len(answer["kernels"]), answer["saved"]) == (2, arguments["save"])
    html, markdown, table, data = (path.read_text() for path in paths)
    labels = [kernel["label"] for kernel in json.loads(data)["kernels"]]
    assert len(labels) == len(list(csv.DictReader(table.splitlines()))) == 40
    assert all(label in html and label in markdown for label in labels)
    assert call("compare", before=log, after=paths[3], arch="gfx942")["counts"] == {"same": 40}


@pytest.mark.anyio
async def test_a_run_saves_though_nobody_waits_for_it(project, tmp_path):
    add_probe(project, "#define SIZE 4")
    arguments = {"repo": str(project), "local": True, "compiler": "pypi", "arch": "gfx942"}
    arguments |= {"target": "probe", "wait_seconds": 0, "save": [str(tmp_path / "r.json")]}
    async with Client(make_server()) as client:
        answer = (await client.call_tool("analyze", arguments)).structured_content
        assert answer["status"] == "running"
        eventually((tmp_path / "r.json").exists)
    assert json.loads((tmp_path / "r.json").read_text())["complete"]
    assert call("wait_run", run_id=answer["run_id"])["saved"] == arguments["save"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("report.pdf", "End it in"),
        ("README.md", "no report or patch as we wrote it"),
        ("README.md/r.md", "cannot write"),
    ],
)
def test_a_bad_path_is_refused_before_anything_is_built(name, message, project, tmp_path, home):
    notes = write(tmp_path / "README.md", "# Mine\n")
    with pytest.raises(UsageError, match=message):
        analyze(project, save=[str(tmp_path / name)])
    assert (notes.read_text(), list(home.glob("runs/*"))) == ("# Mine\n", [])


def test_reports_and_comparisons_say_what_they_are_about(project, tmp_path):
    unit = add_probe(project, "#define SIZE 4") / "probe.cpp"
    commit = commit_all(project)
    days = {time.strftime("%Y-%m-%d", time.gmtime(time.time() + ahead)) for ahead in (0, 600)}
    options = {"cmake_options": ["FAST=ON"], "extra_flags": ["-DWIDE=1"], "only": ["probe*"]}
    clean = analyze(project, "probe", save=[str(tmp_path / "clean.json")], **options)
    assert clean["provenance"] == {
        "target": "probe",
        "arch": "gfx942",
        "compiler": clean["compiler"],
        "revision": commit,
        "dirty": False,
        "options": ["-D FAST=ON", "--extra-flags -DWIDE=1", "--only 'probe*'"],
        "date": clean["provenance"]["date"],
    }
    assert clean["provenance"]["date"][:10] in days
    assert call("report", source=clean["run_id"])["provenance"] == clean["provenance"]
    compiler = re.sub(r"\(/.*/", "(", clean["compiler"])  # a saved file has no absolute path
    saved = call("report", source=tmp_path / "clean.json")
    assert saved["provenance"] == clean["provenance"] | {"compiler": compiler}

    edit(unit, "SIZE 4", "SIZE 8")
    before, pages = contents(project), [tmp_path / "change.html", tmp_path / "change.md"]
    analyze(project, "probe", against="HEAD", save=list(map(str, pages)), **options)
    assert contents(project) == before
    for text in (page.read_text() for page in pages):
        assert f"Revision: {commit[:12]} (clean) → {commit[:12]} (dirty)" in text
        for fact in ("Target: probe", "GPU: gfx942", compiler, "Options: -D FAST=ON"):
            assert fact in text
        assert any(f"Date: {day}" in text for day in days)


def test_what_a_log_does_not_tell_is_said_to_be_unknown(built):
    printed = cli("compare", built / "build.log", built / "kernels.s").stdout
    assert "GPU: unknown → gfx942" in printed
    assert "Not known: target, compiler, revision, options" in printed

import json
import shutil

import pytest

from kernel_usage.model.errors import UsageError
from kernel_usage.model.shards import Shard
from kernel_usage.worker.sharding import place_shard
from support import (
    SAMPLE,
    add_probe,
    analyze,
    append,
    call,
    cli,
    commit_all,
    figures,
    kernel_source,
    write,
)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """The sample's target as whole.json, and in three shards under shards/."""
    folder = tmp_path_factory.mktemp("shards")
    project = shutil.copytree(SAMPLE, folder / "project")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KERNEL_USAGE_HOME", str(folder / "home"))
        for number in (1, 2, 3):
            analyze(project, shard=f"{number}/3", save=[str(folder / f"shards/{number}.json")])
        analyze(project, save=[str(folder / "whole.json")])
    return folder


@pytest.fixture
def shards(saved, tmp_path):
    return shutil.copytree(saved / "shards", tmp_path / "shards")


def change(path, **fields):
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def test_the_shards_together_are_the_whole_target(saved, shards, tmp_path):
    whole = json.loads((saved / "whole.json").read_text())
    units = [json.loads(path.read_text())["units"] for path in shards.iterdir()]
    assert (
        sum(one["compiled"] for one in units) == whole["units"]["reused"] == whole["units"]["total"]
    )

    files = sorted(map(str, shards.iterdir()))
    for source in (shards, shards / "*.json", ",".join(files)):
        joined = call("report", source=source)
        assert (joined["complete"], joined["subset"], joined["warnings"]) == (True, False, [])
        assert figures(joined["kernels"]) == figures(whole["kernels"])
    assert call("compare", before=saved / "whole.json", after=shards)["verdict"] == "ok"
    assert cli("check-budget", *files, "--budget", tmp_path / "b.toml", "--write").returncode == 0


def test_a_missing_or_failed_shard_makes_them_incomplete(shards, tmp_path):
    (shards / "2.json").unlink()
    change(shards / "3.json", complete=False)
    answer = call("report", source=shards, save=[str(tmp_path / "joined.json")])
    assert answer["warnings"] == [
        "tile_example_attention for gfx942 lacks 1 of its 3 shards: 2.",
        "3.json: The saved report was itself incomplete.",
    ]
    assert not call("report", source=tmp_path / "joined.json")["complete"]
    assert cli("report", shards / "1*").returncode == 2


@pytest.mark.parametrize(
    ("fields", "shard_fields", "message"),
    [
        ({"compiler": "clang 1"}, {}, "differ in their compiler"),
        ({"provenance": {"revision": "abc"}}, {}, "differ in their revision"),
        ({}, {"division": "other"}, "differ in their list of units"),
        ({}, {"count": 4}, "differ in their number of shards"),
        ({}, {"number": 1}, "1.json and 2.json are both shard 1/3"),
        ({}, {"number": [7]}, "2.json: Its `shard` is damaged"),
    ],
)
def test_shards_of_different_builds_are_refused(fields, shard_fields, message, shards):
    shard = json.loads((shards / "2.json").read_text())["shard"]
    change(shards / "2.json", **fields, shard=shard | shard_fields)
    with pytest.raises(UsageError, match=message):
        call("report", source=shards)


def test_other_reports_join_too_and_a_wrong_name_is_an_error(saved, shards):
    copy = shutil.copy(saved / "whole.json", shards / "a,b.json")
    once = call("report", source=copy)["total"]
    assert call("report", source=f"{saved}/whole.json,{shards}/a*")["total"] == once
    with pytest.raises(UsageError, match=r"typo\.json is not a file"):
        call("report", source=f"{shards}/1.json,{shards}/typo.json")


def test_an_empty_shard_is_no_error_and_a_baseline_takes_the_same_range(project, tmp_path):
    folder = add_probe(project, "#define SIZE 4")
    commit_all(project)
    for number in (1, 2):
        answer = analyze(project, "probe", shard=f"{number}/2", save=[f"{tmp_path}/{number}.json"])
        assert (answer["complete"], answer["total"]) == (True, number - 1)
    assert call("report", source=tmp_path / "?.json")["complete"]
    assert analyze(project, "probe", shard="1/2", against="HEAD")["verdict"] == "ok"

    # Divided by itself, the baseline would have probe.cpp in its second shard.
    write(folder / "second.cpp", kernel_source("second"))
    append(folder / "CMakeLists.txt", "target_sources(probe PRIVATE second.cpp)")
    append(folder / "CMakeLists.txt", "compile_for_gpu(probe second.cpp)")
    assert analyze(project, "probe", shard="1/2", against="HEAD")["verdict"] == "ok"


@pytest.mark.parametrize("shard", ["0/8", "9/8", "3", "3/8/2", ""])
def test_a_malformed_shard_is_refused(shard, project):
    with pytest.raises(UsageError, match="give 3/8"):
        analyze(project, shard=shard)


@pytest.mark.parametrize(("units", "count"), [(0, 2), (3, 8), (100, 7)])
def test_each_unit_is_in_one_shard_and_few_move_when_one_is_added(units, count):
    def owners(names):
        shards = [place_shard(Shard(n + 1, count), names, False) for n in range(count)]
        return {name: [s.number for s in shards if s.holds(name)] for name in [*names, "!", "~"]}

    names = [f"unit_{number:03}" for number in range(units)]
    before, after = owners(names), owners([*names, "a"])
    assert all(len(numbers) == 1 for numbers in before.values())
    assert [before[name] for name in names] == sorted(before[name] for name in names)
    assert sum(before[name] != after[name] for name in names) < count

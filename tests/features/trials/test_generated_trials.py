"""Each answer of `try_edit` must be what a plain compile of the patched checkout gives."""

import random
import shutil

import pytest

from generated_trials import TRAPS, compile_plainly, edits_of, make_project
from support import analyze, call, contents, run

# The edits that each trap is known to catch. The seeds that follow take any.
CASES = {
    "": (
        *("a value", "a specialisation", "a partial specialisation", "an overload", "a header"),
        *("spills in a neighbour", "spills in another target", "a broken neighbour"),
        *("a broken unit", "no stores", "a CMake file"),
    ),
    "shared_lds": ("a value", "a row's text", "another row"),
    "call counter": ("a value",),
    "whole_list": ("a value",),
    "link": ("a header", "a comment"),
    "lto shared_lds": ("a value",),
}
FIGURES = ("occupancy", "vgpr_spill", "sgpr_spill", "scratch_size", "lds_size")


def check_trials(folder, clang, traps, seed, kinds):
    project = make_project(folder / "project", traps, seed)
    built = analyze(project.root, "rows", compiler=clang, any_project=True)
    before, untouched = compile_plainly(project, project.root, clang), contents(project.root)
    said = []
    for kind in kinds:
        asked = {"source": built["run_id"], "match": "Id=0", **edits_of(project, seed)[kind]}
        quick, confirmed = call("try_edit", **asked), call("try_edit", **asked, confirm=True)
        assert contents(project.root) == untouched
        patched = shutil.copytree(project.root, folder / "patched", symlinks=True)
        if (patched / "linked").is_symlink():
            (patched / "linked").unlink()
            (patched / "linked").symlink_to("include")
        run("git", "apply", cwd=patched, input=quick["candidates"][0]["patch"])
        after = compile_plainly(project, patched, clang)
        shutil.rmtree(patched)
        check_answers(kind, quick["candidates"][0], confirmed["candidates"][0], before, after)
        said += quick.get("shortcuts", [])
    return said


def check_answers(kind, quick, confirmed, before, after):
    if kind == "no stores":
        assert "lost all its stores" in quick["error"]
        assert "lost all its stores" in confirmed["error"]
        return
    if None in after.values():
        assert confirmed["outcome"] == "failed", kind
        assert quick.get("verdict") != "ok", kind
        assert quick["outcome"] == "failed" or quick["unchecked"], kind
        return
    for row in (quick, confirmed):
        assert {name: row.get(name) for name in FIGURES} == {
            name: after["rows"][0][name] for name in FIGURES
        }, (kind, row["detail"])
        assert not row["no_effect"] or after["rows"][0] == before["rows"][0], kind
    pairs = [(before[name][n], after[name][n]) for name in before for n in before[name]]
    is_worse = any(
        new["vgpr_spill"] > old["vgpr_spill"]
        or new["scratch_size"] > old["scratch_size"]
        or new["occupancy"] < old["occupancy"]
        for old, new in pairs
    )
    assert (confirmed.get("verdict") == "regression") == is_worse, (kind, confirmed)
    assert "unchecked" not in confirmed, kind
    assert quick.get("verdict") in (
        ["regression"] * is_worse + ["inconclusive"] + ["ok", None] * (not is_worse)
    )


@pytest.mark.parametrize("traps", CASES)
def test_known_traps(traps, tmp_path, clang):
    said = check_trials(tmp_path, clang, traps.split(), len(traps), CASES[traps])
    is_cut = "Taken: compiling just the kernels' own rows." in said
    assert is_cut or traps not in ("", "link")
    assert ("Taken: a precompiled header." in said) or traps


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.thorough(beyond=1)
def test_any_traps_and_edits(seed, tmp_path, clang):
    chance = random.Random(seed)
    traps = chance.sample(TRAPS, chance.randint(0, 2))
    kinds = chance.sample(sorted(edits_of(make_project(tmp_path / "names", [], seed), seed)), 3)
    check_trials(tmp_path, clang, traps, seed, kinds)

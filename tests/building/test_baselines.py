"""`against` compares with the revision alone, and never passes what it could not compare."""

import os

import pytest

from kernel_usage.model.errors import UsageError
from support import add_probe, analyze, append, commit_all, edit, git, write

SMALL, LARGE = "#define SIZE 64\n", "#define SIZE 16000\n"


@pytest.fixture
def header(project):
    """It sets the probe's LDS, and has grown since the last commit, which costs waves."""
    add_probe(project, "#include <size.hpp>")
    path = write(project / "tuning/size.hpp", SMALL)
    commit_all(project)
    path.write_text(LARGE)
    return path


@pytest.mark.parametrize("way", ["option", "extra flag", "CPATH"])
@pytest.mark.thorough(beyond=1)
def test_a_path_into_the_checkout_leads_to_the_baselines_own_file(
    way, header, project, monkeypatch
):
    arguments = {
        "option": {"cmake_options": [f"CMAKE_CXX_FLAGS=-I{header.parent}"]},
        "extra flag": {"extra_flags": [f"-I{header.parent}"]},
    }
    if way == "CPATH":
        monkeypatch.setenv("CPATH", str(header.parent))
    answer = analyze(project, "probe", against="HEAD", **arguments.get(way, {}))
    assert answer["verdict"] == "regression"
    assert answer["comparison"]["changes"][0]["figures"]["lds_size"] == [256, 64000]


@pytest.mark.parametrize("mode", ["device", "full"])
@pytest.mark.thorough(beyond=1)
def test_a_baseline_that_still_reads_the_working_tree_is_inconclusive(
    mode, header, project, clang, tmp_path
):
    (tmp_path / "link").symlink_to(header.parent)
    options = [f"CMAKE_CXX_FLAGS=-I{tmp_path}/link"]
    for _ in range(2):
        answer = analyze(
            project, "probe", against="HEAD", cmake_options=options, compiler=clang, mode=mode
        )
        assert answer["verdict"] == "inconclusive"
        assert "of the working tree" in answer["warnings"][0]


def test_a_target_that_lost_all_its_own_kernels_is_inconclusive(project):
    commit_all(project)
    (project / "example/gemm/gemm_xdl.cpp").write_text("int main() {}")
    answer = analyze(project, "example_gemm_xdl", against="HEAD")
    assert (answer["verdict"], answer["comparison"]["counts"]["same"]) == ("inconclusive", 2)
    assert "None of the kernels of example_gemm_xdl itself is left" in answer["warnings"][0]


def test_nothing_is_called_worse_than_a_baseline_that_does_not_build(project):
    source = project / "library/reference.cpp"
    append(source, "#error broken")
    commit_all(project)
    edit(source, "#error broken", "")
    answer = analyze(project, "example_gemm_xdl", against="HEAD")
    assert (answer["verdict"], "worse" in answer["summary"]) == ("inconclusive", False)


def test_against_follows_the_focus(header, project):
    flags = {"against": "HEAD", "extra_flags": [f"-I{header.parent}"]}
    assert len(analyze(project, "probe", focus="lds", **flags)["comparison"]["changes"]) == 1
    answer = analyze(project, "probe", focus="sgpr_spill", **flags)
    (change,) = answer["comparison"]["changes"]  # no focus hides what got worse
    assert (answer["verdict"], change["worse"]) == ("regression", ["occupancy"])


def test_a_sparse_clone_fetches_nothing_of_the_rest_of_its_monorepo(project, tmp_path):
    origin, clone = tmp_path / "origin", tmp_path / "clone"
    write(origin / "projects/other/large.txt", "not ours")
    project.rename(origin / "projects/composablekernel")
    commit_all(origin)
    git(origin, "config", "uploadpack.allowFilter", "true")
    git(tmp_path, "clone", "-q", "--filter=blob:none", "--sparse", origin.as_uri(), clone)
    git(clone, "sparse-checkout", "set", "projects/composablekernel")
    origin.rename(tmp_path / "offline")
    assert analyze(clone, "utility", against="HEAD")["comparison"]["counts"] == {"same": 2}


def test_inside_a_hook_of_a_linked_worktree(project, tmp_path, monkeypatch):
    (tmp_path / "mono/projects").mkdir(parents=True)
    project.rename(tmp_path / "mono/projects/composablekernel")
    commit_all(tmp_path / "mono")
    git(tmp_path / "mono", "worktree", "add", "-q", tmp_path / "linked")
    monkeypatch.setenv("GIT_DIR", git(tmp_path / "linked", "rev-parse", "--absolute-git-dir"))
    assert analyze(tmp_path / "linked", "utility", against="HEAD")["verdict"] == "ok"


def test_gits_remedy_for_anothers_repository_is_passed_on(project, monkeypatch):
    commit_all(project)
    monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
    for name in ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM"):
        monkeypatch.setenv(name, os.devnull)
    with pytest.raises(UsageError, match=r"--add safe\.directory"):
        analyze(project, "utility", against="HEAD")

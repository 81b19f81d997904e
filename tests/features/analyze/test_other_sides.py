"""Comparing with another compiler or other flags, and finding the commit that is to blame."""

from support import add_probe, analyze, commit_all, contents, edit, git, need, write


def test_against_another_compiler_and_other_flags(project, clang):
    add_probe(project)
    asked = {"compiler": clang, "extra_flags": ["-DSIZE=16000"], "against_flags": ["-DSIZE=8"]}
    answer = analyze(project, "probe", **asked, against_compiler=need("clang++-19"))
    (change,) = answer["comparison"]["changes"]
    assert (answer["verdict"], change["figures"]["lds_size"]) == ("regression", [32, 64000])
    assert " 19." in answer["comparison"]["provenance_before"]["compiler"]
    assert " 22." in answer["provenance"]["compiler"]


def test_the_first_bad_commit_is_found_past_one_that_does_not_build(project):
    source = add_probe(project, "#define SIZE 8") / "probe.cpp"
    good, commits = commit_all(project), {}
    for old, new in [("8", "broken"), ("broken", "9"), ("9", "16000"), ("16000", "16001")]:
        edit(source, f"SIZE {old}", f"SIZE {new}")
        commits[new] = commit_all(project)
    before = contents(project)
    answer = analyze(project, "probe", against=good, find_commit=True)
    assert answer["first_bad_commit"] == commits["16000"]
    assert contents(project) == before


def test_no_commit_is_blamed_for_an_uncommitted_edit(project):
    source = add_probe(project, "#define SIZE 8") / "probe.cpp"
    good = commit_all(project)
    write(project / "notes.md", "harmless")
    commit_all(project)
    edit(source, "SIZE 8", "SIZE 16000")
    answer = analyze(project, "probe", against=good, find_commit=True)
    assert (answer["verdict"], answer["first_bad_commit"]) == ("regression", None)


GOOD, BAD = "SIZE 8", "SIZE 16000"


def blamed(project, against):
    answer = analyze(project, "probe", against=against, find_commit=True)
    assert answer["verdict"] == "regression"
    return answer["first_bad_commit"], " ".join(answer["warnings"])


def note(project, name):
    write(project / f"{name}.md", name)
    return commit_all(project)


def test_a_cure_on_another_branch_blames_nobody(project):
    source = add_probe(project, f"#define {BAD}") / "probe.cpp"
    base = commit_all(project)
    edit(source, BAD, GOOD)
    cured = commit_all(project)
    git(project, "checkout", "-q", base)
    note(project, "first")
    commit, warnings = blamed(project, cured)
    assert commit is None
    assert f"the merge base {base[:12]} is as bad" in warnings


def test_an_old_side_branch_that_lacks_a_cure_is_innocent(project):
    source = add_probe(project, f"#define {BAD}") / "probe.cpp"
    base, side = commit_all(project), note(project, "side")
    git(project, "checkout", "-q", base)
    edit(source, BAD, GOOD)
    good = commit_all(project)
    git(project, "merge", "-q", "--no-edit", side)
    edit(source, GOOD, BAD)
    guilty = commit_all(project)
    assert blamed(project, good)[0] == guilty


def test_a_rename_is_innocent(project):
    folder = add_probe(project, f"#define {GOOD}")
    good = commit_all(project)
    (folder / "probe.cpp").rename(folder / "moved.cpp")
    edit(folder / "CMakeLists.txt", "probe.cpp", "moved.cpp")
    commit_all(project)
    edit(folder / "moved.cpp", GOOD, BAD)
    guilty = commit_all(project)
    assert blamed(project, good)[0] == guilty


def test_a_head_that_does_not_build_is_not_blamed(project):
    source = add_probe(project, f"#define {GOOD}") / "probe.cpp"
    good = commit_all(project)
    edit(source, GOOD, "SIZE broken")
    commit_all(project)
    edit(source, "SIZE broken", BAD)
    commit, warnings = blamed(project, good)
    assert commit is None
    assert "HEAD does not build" in warnings


def test_the_edge_of_a_shallow_clone_is_not_blamed(project, tmp_path):
    source = add_probe(project, f"#define {GOOD}") / "probe.cpp"
    commit_all(project)
    git(project, "tag", "good")
    edit(source, GOOD, BAD)
    commit_all(project)
    note(project, "last")
    git(tmp_path, "clone", "-q", "--depth=1", f"file://{project}", "clone")
    git(tmp_path / "clone", "fetch", "-q", "--depth=1", "origin", "tag", "good")
    commit, warnings = blamed(tmp_path / "clone", "good")
    assert commit is None
    assert "git fetch --unshallow" in warnings

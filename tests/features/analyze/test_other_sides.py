"""Comparing with another compiler or other flags, and finding the commit that is to blame."""

from support import add_probe, analyze, commit_all, contents, edit, need, write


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

import pytest

from kernel_usage.model.errors import UsageError
from support import add_probe, analyze, call, compile_device, compiler_says

DEFAULTS = "#ifndef ROWS\n#define ROWS 1\n#endif\n#ifndef COLUMNS\n#define COLUMNS 1\n#endif"


def search(project, target, **arguments):
    return analyze(project, target, "try_flags", **arguments)


def test_each_combination_comes_in_order_with_its_figures_and_a_run(project):
    add_probe(project, DEFAULTS, "ROWS * COLUMNS")
    vary = ["ROWS=16,64", "COLUMNS=8,32,oops"]
    answer = search(project, "probe", vary=vary, where="lds_size <= 2048")
    rows = answer["candidates"]
    assert [(row["candidate"], row.get("lds_size"), row["meets"]) for row in rows] == [
        ("-DROWS=16 -DCOLUMNS=8", 512, True),
        ("-DROWS=16 -DCOLUMNS=32", 2048, True),
        ("-DROWS=16 -DCOLUMNS=oops", None, False),
        ("-DROWS=64 -DCOLUMNS=8", 2048, True),
        ("-DROWS=64 -DCOLUMNS=32", 8192, False),
        ("-DROWS=64 -DCOLUMNS=oops", None, False),
    ]
    assert rows[4]["values"] == {"ROWS": "64", "COLUMNS": "32"}
    assert answer["summary"].startswith("3 of 6 candidates meet")
    inspected = call("inspect_kernel", source=rows[4]["run_id"], excerpt="start")
    assert inspected["kernel"]["lds_size"] == 8192
    assert "s_barrier" in inspected["excerpt"]


def test_kernels_that_no_candidate_changes_do_not_decide(project, tmp_path):
    where = "occupancy >= 2 and scratch_size == 0 and M >= 64"
    answer = search(project, "example_gemm_xdl", vary=["GEMM_TILE_M=64,512"], where=where)
    for row, size in zip(answer["candidates"], (64, 512), strict=True):
        source = project / "example/gemm/gemm_xdl.cpp"
        said = compiler_says(compile_device(source, tmp_path / "k.s", f"-DGEMM_TILE_M={size}"))
        (own,) = (figures for symbol, figures in said.items() if f"Li{size}ELi128E" in symbol)
        names = ("occupancy", "vgpr_spill", "scratch_size")
        assert [row[name] for name in names] == [own[name] for name in names]
    assert [row["meets"] for row in answer["candidates"]] == [True, False]
    assert any("3 kernels that none changes" in warning for warning in answer["warnings"])


def test_what_is_unknown_does_not_meet_and_a_misspelt_macro_is_named(project):
    add_probe(project, DEFAULTS, "ROWS")
    answer = search(project, "probe", vary=["RWOS=2"], where="registers < 9")
    assert answer["candidates"][0]["meets"] is None
    assert any("mentions RWOS" in warning for warning in answer["warnings"])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({}, "Give at least one"),
        ({"vary": ["ROWS"]}, "not one name"),
        ({"vary": ["ROWS=1,,2"]}, "not one name"),
        ({"vary": ["ROWS=1,2 COLUMNS=3"]}, "not one name"),
        ({"vary": ["ROWS=1", "ROWS=2"]}, "twice"),
        ({"vary": [f"{name}=1,2,3,4,5" for name in "ABC"]}, "125 combinations, and the most is 64"),
        ({"vary": ["ROWS=1"], "where": "vgprs <"}, "not a condition"),
    ],
)
def test_a_bad_search_is_refused_before_anything_is_built(arguments, words, project, home):
    with pytest.raises(UsageError, match=words):
        search(project, "probe", **arguments)
    assert not (home / "runs").exists()

import pytest

from classic import add_classic
from kernel_usage.model.errors import UsageError
from support import analyze, by_label, call, cli, commit_all, compiler_says, edit


def listed(built, **view):
    answer = call("report", source=built / "build.log", arch="gfx942", **view)
    return [kernel["kernel"] for kernel in answer["kernels"]]


@pytest.mark.parametrize(
    ("where", "test"),
    [
        ("vgprs > 20 and vgpr_spill == 0", lambda k: k["vgprs"] > 20 and not k["vgpr_spill"]),
        ("not (vgpr_spill || lds > 0)", lambda k: not k["vgpr_spill"] and not k["lds_size"]),
        ("4 < vgprs + agprs <= 2 * 32", lambda k: 4 < k["vgprs"] + k["agprs"] <= 64),
        ("lds_size or scratch and vgpr_spill", lambda k: k["lds_size"] or k["vgpr_spill"]),
        ("waves in (7, 8) and arch = gfx942", lambda k: k["occupancy"] in (7, 8)),
        ("vgpr_spill != 0 and label == '*'", lambda k: k["vgpr_spill"]),
    ],
)
def test_where_lists_those_of_which_the_compiler_says_so(where, test, built, log):
    expected = {symbol for symbol, figures in compiler_says(log).items() if test(figures)}
    assert expected
    assert set(listed(built, where=where)) == expected


def test_sort_takes_several_fields_and_either_direction(built, log):
    said = compiler_says(log)
    order = [
        (said[one]["lds_size"], said[one]["vgprs"]) for one in listed(built, sort="-lds,vgprs")
    ]
    assert order == sorted(order, key=lambda pair: (-pair[0], pair[1]))
    assert len(order) == len(said)
    assert "Kernels, by -vgprs" in cli("report", built / "build.log", "--sort", "-vgprs").stdout


@pytest.mark.parametrize("where", ["workgroup_size > 0", "not workgroup_size > 0", "1 / 0 < 1"])
def test_what_is_unknown_meets_nothing_and_is_counted(where, built):
    answer = call("report", source=built / "build.log", where=where)
    assert (answer["kernels"], answer["meeting"], answer["undecided"]) == ([], 0, 5)
    assert "for 5 it is unknown" in answer["summary"]
    assert "cannot be decided for 5 kernels" in answer["warnings"][0]


def test_a_known_side_can_decide_alone(built):
    assert len(listed(built, where="workgroup_size > 0 or vgprs >= 0")) == 5
    answer = call("report", source=built / "build.log", where="workgroup_size > 0 and vgprs < 0")
    assert answer["undecided"] == 0


def test_no_kernel_meeting_it_is_a_complete_answer(built, log):
    done = cli("report", built / "build.log", "--arch=gfx942", "--where", "vgprs > 999")
    most = max(figures["vgprs"] for figures in compiler_says(log).values())
    assert done.returncode == 0
    assert f"to {most}." in " ".join(done.stdout.split())


@pytest.mark.parametrize(
    ("view", "words"),
    [
        ({"where": "vgprs >"}, "needs a name or a value at its end"),
        ({"where": "vgprs 100"}, "at '100'"),
        ({"where": "vgrps > 1"}, "Did you mean vgprs"),
        ({"where": "vgprs == agrps"}, "Did you mean agprs"),
        ({"where": "label > 3"}, "needs numbers"),
        ({"where": "label"}, "needs a test"),
        ({"where": "__import__('os').system('true')"}, "not a condition"),
        ({"where": "(" * 300 + "1" + ")" * 300}, "Shorten"),
        ({"where": "not " * 2000 + "1"}, "Shorten"),
        ({"sort": "vgprs desc"}, "is not a name"),
        ({"sort": "-speed"}, "speed in `sort` is no field"),
    ],
)
def test_a_slip_is_explained(view, words, built):
    with pytest.raises(UsageError, match=words):
        listed(built, **view)


def test_a_slip_is_refused_before_anything_is_built(project, home):
    with pytest.raises(UsageError, match="not a condition"):
        analyze(project, where="vgprs >> 1")
    assert not (home / "runs").exists()


def test_parameters_serve_as_figures_do(project):
    folder = add_classic(project)
    commit_all(project)
    where = "MPerBlock * NPerBlock < 16384 and Cluster[1] == 32 and HasMainLoop and Spec != Rows"
    answer = analyze(project, "classic", where=where, sort="-NPerBlock,kPrefetch")
    shown = [
        (k["parameters"]["NPerBlock"], k["parameters"]["kPrefetch"]) for k in answer["kernels"]
    ]
    assert shown == [("128", "true"), ("64", "false"), ("64", "true")]
    assert answer["summary"].startswith("3 of 8 kernels meet")
    assert len(by_label(call("report", source=answer["run_id"], where="Cluster == 4x64x1"))) == 2
    with pytest.raises(UsageError, match="Check its spelling"):
        call("report", source=answer["run_id"], where="MPerBlock == NPerBlok")

    edit(folder / "gemm.hpp", "NPerBlock / 16", "NPerBlock / 8")
    comparison = analyze(project, "classic", against="HEAD", where="BlockSize == 256")["comparison"]
    assert (len(comparison["changes"]), sum(comparison["counts"].values())) == (2, 8)


@pytest.mark.parametrize(
    ("words", "is_understood"),
    [
        ("which kernels spill on gfx942?", True),
        ("check occupancy for tile_example_fmha_fwd, d128 and fp16, on MI300", True),
        ("resource usage, please", True),
        ("anything spill on a Radeon 7900 XTX?", True),
        ("show both GPUs side by side", True),
        ("how does it look on ROCm 7 with clang 22?", True),
        ("kernels with more than 100 VGPRs", False),
        ("sort them by LDS", False),
    ],
)
def test_a_request_that_was_not_understood_says_so(words, is_understood, built):
    warnings = call("report", source=built / "kernels.s", request=words)["warnings"]
    assert any("not understood" in warning for warning in warnings) != is_understood

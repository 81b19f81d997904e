"""From a kernel's name or a profile to the line that makes it, with no earlier run."""

import json

import pytest

from classic import add_classic, row_marked
from kernel_usage.model.errors import UsageError
from kernel_usage.parameters.finding.climbing import climb
from support import analyze, call, edit, need, run, write

SECOND = (
    "void classic::kernel_gemm<classic::Gridwise<float, 128, 64, 128, mini_tile::sequence<4, 32, 1>"
    ", (classic::Padding)0, true>, true>(mini_tile::Arguments)"
)
ATTENTION = (
    "void mini_tile::kentry<256, 2, mini_tile::AttentionKernel<mini_tile::sequence<32, {}>, "
    "mini_tile::AttentionTraits<true> > >(mini_tile::Arguments)"
)


@pytest.fixture
def find(project, clang):
    add_classic(project)
    return lambda kernel=None, target=None, **more: analyze(
        project, target, kernel=kernel, compiler=clang, **more
    )


def test_each_form_of_a_name_gives_its_row_and_just_its_kernel(find):
    first = find(SECOND)
    symbol = first["kernels"][0]["kernel"]
    assert run(need("llvm-cxxfilt-22"), symbol).stdout.strip() == SECOND
    for name in (f"{symbol}.kd", f"{SECOND} [clone .kd]", SECOND[:-12] + "..."):
        answer = find(name)
        assert [(one["status"], one["made_at"]) for one in answer["found"]] == [
            ("same", [row_marked("second")])
        ]
        assert [one["lds_size"] for one in answer["kernels"]] == [64 * 128 // 16 * 4]
        assert call("report", source=first["run_id"], match=name)["kernels"][0]["kernel"] == symbol


def test_a_name_of_another_version_is_never_passed_off_as_the_same(find):
    answer = find(SECOND.replace("64, 128, mini", "64, 96, mini"))
    (found,) = answer["found"]
    assert (found["status"], found["differences"]) == ("nearest", {"NPerBlock": ["96", "128"]})
    assert "The figures are of another kernel" in answer["summary"]


def test_a_name_that_is_cut_short_gives_the_candidates(find):
    (found,) = find(ATTENTION.format(64).partition("AttentionTraits")[0] + "...")["found"]
    names = sorted(unit.rpartition("/")[2] for unit in found["candidates"])
    assert names == ["attention_d64.cpp", "attention_d64_dropout.cpp"]


def test_ckprofilers_type_string_names_a_row(find, project):
    printing = """template <typename Text> static auto GetTypeString() {
        Text str; str << "DeviceGemm<" << BlockSize << ", " << MPerBlock << ">"; return str.str(); }
    """
    edit(project / "classic/gemm.hpp", "    using Grid", f"{printing}using Grid")
    answer = find("DeviceGemm<128, 64>")
    assert (answer["found"][0]["made_at"], answer["total"]) == ([row_marked("second")], 2)


def test_a_profile_gives_its_own_kernels_with_their_times(find, tmp_path):
    times = {"Cijk_Alik_Bljk": 700, ATTENTION.format(128): 200, SECOND: 100}
    events = [
        {"ph": "X", "cat": "kernel", "name": name, "ts": 1, "dur": time, "pid": 0, "tid": 0}
        for name, time in times.items()
    ]
    trace = write(tmp_path / "trace.json", json.dumps({"traceEvents": events}))
    answer = find(target=str(trace))
    assert [one["status"] for one in answer["found"]] == ["not_in_checkout", "same", "same"]
    assert [(one["time_share"], one["lds_size"]) for one in answer["kernels"]] == [
        (0.2, 32 * 128 * 4),
        (0.1, 64 * 128 // 16 * 4),
    ]
    assert find(target=str(trace), hottest=2)["total"] == 1
    with pytest.raises(UsageError, match="needs the path of a profile"):
        find(target="classic", hottest=2)


def test_among_thousands_of_generated_units_few_are_read():
    choices = [(a, b, c) for a in range(12) for b in range(12) for c in range(12)]
    names = {f"fwd_d{a}_b{b}_m{c}.cpp": (a, b, c) for a, b, c in choices}
    read = climb([*names], lambda name: (sum(map(int.__eq__, names[name], (7, 3, 9))), 0))
    assert "fwd_d7_b3_m9.cpp" in read
    assert len(read) < len(names) / 5


def test_a_bare_name_with_overloads_gives_them_all(tmp_path):
    text = (
        "__global__ void scale(float* x) { *x *= 2; }\n__global__ void scale(int* x) { *x *= 2; }"
    )
    source = write(tmp_path / "scale.hip", text)
    place = {"local": True, "compiler": "pypi", "arch": "gfx942"}
    answer = call("analyze", target=str(source), kernel="scale", **place)
    assert (answer["found"][0]["status"], answer["total"]) == ("candidates", 2)

"""One kernel as a file for a ticket. Each is compiled here by the command at its top."""

import re
import shlex

import pytest

from classic import add_classic
from kernel_usage.model.errors import UsageError
from support import add_probe, analyze, call, compiler_says, figures, need, run, write


@pytest.fixture
def spilling(project, clang):
    answer = analyze(project, compiler=clang)
    kernel = max(answer["kernels"], key=lambda one: one["vgpr_spill"])
    return {"source": answer["run_id"], "match": kernel["label"]}, kernel


def by_its_own_command(path, clang):
    _, *words = shlex.split(re.search("Command: (.*)", path.read_text())[1])
    return run(clang, *words, cwd=path.parent).stderr


@pytest.mark.parametrize("suffix", [".ll", ".hip"])
def test_it_compiles_alone_to_the_same_figures(suffix, spilling, clang, tmp_path):
    asked, kernel = spilling
    path = tmp_path / f"ticket/k{suffix}"
    assert call("inspect_kernel", **asked, save=[path])["saved"] == [str(path)]
    assert compiler_says(by_its_own_command(path, clang)) == figures([kernel])
    assert str(tmp_path) not in path.read_text()
    assert f"vgpr_spill {kernel['vgpr_spill']}" in path.read_text()[:2000]


def test_its_assembly_has_no_other_kernel(project, clang, tmp_path):
    add_classic(project)
    built = analyze(project, "classic", compiler=clang)
    kernel, path = built["kernels"][3], tmp_path / "k.s"
    call("inspect_kernel", source=built["run_id"], match=kernel["label"], save=[path])
    by_its_own_command(path, clang)
    (again,) = call("report", source=tmp_path / "k.out")["kernels"]
    assert (again["kernel"], again["lds_size"]) == (kernel["kernel"], kernel["lds_size"])


def test_the_ir_shrinks_while_the_condition_holds(project, clang, tmp_path):
    need("llvm-reduce-22")
    add_probe(project, lds_floats="64")
    asked = {"source": analyze(project, "probe", compiler=clang)["run_id"]}
    whole, small = tmp_path / "whole.ll", tmp_path / "small.ll"
    call("inspect_kernel", **asked, save=[whole])
    call("inspect_kernel", **asked, save=[small], where="lds_size > 0")
    assert small.read_text().count("\n") < whole.read_text().count("\n")
    (said,) = compiler_says(by_its_own_command(small, clang)).values()
    assert said["lds_size"] > 0
    with pytest.raises(UsageError, match="does not meet"):
        call("inspect_kernel", **asked, save=[small], where="vgpr_spill > 0")


@pytest.mark.thorough
def test_reducing_stops_at_its_time_limit_with_the_condition_met(spilling, clang, tmp_path):
    need("llvm-reduce-22")
    path = tmp_path / "k.ll"
    answer = call("inspect_kernel", **spilling[0], save=[path], where="vgprs > 8", reduce_seconds=1)
    assert "Reducing was stopped" in str(answer["warnings"])
    (said,) = compiler_says(by_its_own_command(path, clang)).values()
    assert said["vgprs"] > 8


def test_a_users_source_is_never_replaced(built, tmp_path):
    own = write(tmp_path / "mine.hip", "// my kernel\n")
    with pytest.raises(UsageError, match="exists"):
        call("inspect_kernel", source=built / "kernels.s", save=[own])
    assert own.read_text() == "// my kernel\n"


TWO_KERNELS = """#include <hip/hip_runtime.h>
namespace shop {
__constant__ int own_table[4] = {11, 12, 13, 14};
__constant__ int other_table[4] = {987654, 2, 3, 4};
enum class Size { Small = 1, Large };
template <class T, Size S = Size::Small> struct Scaler {
  T factor;
  Scaler(const char* key) : factor{T(key == CUSTOMER)} { upload(CUSTOMER); }
  static void upload(const char* to);
  __device__ T operator()(T x) const { return x * factor + int(S); }
};
template <class T> __global__ void scale(T* out, const char** where, Scaler<T> by, int n) {
  out[threadIdx.x] = by(out[0]) + own_table[n];
  *where = __FILE__;
}
__global__ void other(int* out, int n) { *out = other_table[n]; }
const char* const licence = CUSTOMER;
}
void launch(float* out) { shop::scale<<<1, 64>>>(out, nullptr, shop::Scaler<float>(CUSTOMER), 1); }
"""


@pytest.mark.parametrize("suffix", [".s", ".ll", ".hip"])
def test_a_ticket_holds_only_what_the_kernel_needs(suffix, clang, tmp_path):
    source, path = write(tmp_path / "private/k.hip", TWO_KERNELS), tmp_path / f"ticket/k{suffix}"
    place = {"local": True, "compiler": clang, "arch": "gfx942"}
    built = call("analyze", target=source, extra_flags=["'-DCUSTOMER=\"Acme Ltd\"'"], **place)
    call("inspect_kernel", source=built["run_id"], match="scale", save=[path])
    by_its_own_command(path, clang)
    text = path.read_text()
    assert "own_table" in text
    assert [word for word in ("other_table", "987654", "Acme", str(tmp_path)) if word in text] == []

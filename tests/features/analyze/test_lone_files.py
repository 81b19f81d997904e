"""A file with no project, on a machine with no ROCm."""

import shutil

import pytest

from support import DATA, by_label, call, contents, kernel_source, need, write

FAULTS = DATA / "faults"
ORDINARY = """
__global__ __launch_bounds__(128) void reduce(const float4* in, float* out) {
    __shared__ float partial[32];
    float4 value = in[blockIdx.x * blockDim.x + threadIdx.x];
    float sum = expf(value.x) + fmaxf(value.y, 0) + sqrtf(value.z) + min(value.w, 1.0f);
    for (int step = warpSize / 2; step; step /= 2) sum += __shfl_down(sum, step);
    partial[threadIdx.x % 32] = sum;
    __syncthreads();
    atomicAdd(out + gridDim.x, partial[threadIdx.y]);
}
"""
HOST = """
int main() {
    float4* in;
    hipMalloc(&in, 64);
    reduce<<<dim3(2), 128>>>(in, nullptr);
    hipLaunchKernelGGL(reduce, dim3(2), dim3(128), 0, 0, in, nullptr);
    return hipDeviceSynchronize() != hipSuccess;
}
"""


def analyzed(target, arch="gfx942", compiler="clang++-19", **arguments):
    options = {"local": True, "compiler": need(compiler), "arch": arch, **arguments}
    answer = call("analyze", target=target, **options)
    assert answer["complete"], answer
    return answer


@pytest.mark.parametrize("compiler", ["clang++-19", "clang++-22"])
@pytest.mark.parametrize("text", [ORDINARY, f"#include <hip/hip_runtime.h>\n{ORDINARY}{HOST}"])
def test_an_ordinary_hip_kernel_compiles(text, compiler, tmp_path):
    kernel = by_label(analyzed(write(tmp_path / "k.hip", text), compiler=compiler))["reduce"]
    assert (kernel["lds_size"], kernel["workgroup_size"], kernel["scratch_size"]) == (128, 128, 0)


@pytest.mark.parametrize(
    ("name", "arch", "label"),
    [
        ("bounds.hip", "gfx942", "scale_rows"),
        ("twice.cl", "gfx906", "twice"),
    ],
)
def test_launch_bounds_and_opencl(name, arch, label, tmp_path):
    assert list(by_label(analyzed(shutil.copy(FAULTS / name, tmp_path), arch))) == [label]


def test_a_wait_in_brackets_is_a_wait(tmp_path):
    answer = analyzed(shutil.copy(FAULTS / "wait-brackets.hip", tmp_path), "gfx1030")
    assert answer["kernels"][0]["hazards"] == 0


def test_an_opencl_function_of_rocms_library_is_not_taken_for_a_call(tmp_path):
    text = "kernel void k(global float* p) { p[get_global_id(0)] = tgamma(p[0]); }"
    options = {"local": True, "compiler": need("clang++-19"), "arch": "gfx942"}
    answer = call("analyze", target=write(tmp_path / "k.cl", text), **options)
    assert not answer["complete"]
    assert "device library" in str(answer["errors"])


def test_a_flag_that_is_passed_on_goes_with_its_value(tmp_path):
    folder = shutil.copytree(FAULTS / "xarch-remark", tmp_path / "project")
    assert len(analyzed(folder / "compile_commands.json")["kernels"]) == 1


def test_a_project_inside_ck_is_reached(tmp_path):
    folder = shutil.copytree(FAULTS / "nested-project", tmp_path / "ck")
    answer = analyzed("dispatch_gemm", repo=folder / "dispatcher", any_project=True)
    assert list(by_label(answer)) == ["k"]


def test_a_scratch_file_gets_the_flags_of_the_checkout_that_is_named(project, tmp_path):
    scratch = write(tmp_path / "elsewhere/try.cpp", kernel_source("mine", "32"))
    before = contents(project)
    assert by_label(analyzed(scratch, repo=project))["mine"]["lds_size"] == 128
    assert contents(project) == before

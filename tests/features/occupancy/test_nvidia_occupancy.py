import random

import pytest

from cuda import toolkit
from kernel_usage.model.gpus import NVIDIA_GPUS
from support import call, need, run

# Device properties are an input of NVIDIA's calculator; its own tables give the rest.
CALCULATOR = """
#include <cstdio>
#include <cuda_occupancy.h>
int main() {
  cudaOccDeviceProp p; cudaOccFuncAttributes f; cudaOccDeviceState state; cudaOccResult result;
  int size, grid, best; size_t shared;
  while (scanf("%d %d %d %zu %d %zu %d", &p.computeMajor, &p.computeMinor,
               &p.maxThreadsPerMultiprocessor, &p.sharedMemPerMultiprocessor,
               &f.numRegs, &shared, &size) == 7) {
    p.maxThreadsPerBlock = f.maxThreadsPerBlock = 1024;
    p.regsPerBlock = p.regsPerMultiprocessor = 65536;
    p.warpSize = 32; p.numSms = 1; p.sharedMemPerBlock = 48 * 1024;
    p.reservedSharedMemPerBlock = p.computeMajor >= 8 ? 1024 : 0;
    p.sharedMemPerBlockOptin = p.sharedMemPerMultiprocessor - p.reservedSharedMemPerBlock;
    f.shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN;
    f.maxDynamicSharedSizeBytes = p.sharedMemPerBlockOptin;
    if (cudaOccMaxActiveBlocksPerMultiprocessor(&result, &p, &f, &state, size, shared) ||
        cudaOccMaxPotentialOccupancyBlockSize(&grid, &best, &p, &f, &state, shared)) return 1;
    printf("%d %d\\n", result.activeBlocksPerMultiprocessor, best);
  }
}
"""


@pytest.fixture(scope="module")
def calculator(tmp_path_factory):
    program = tmp_path_factory.mktemp("calculator") / "calculator"
    run(need("g++"), f"-I{toolkit()}/include", "-x", "c++", "-", "-o", program, input=CALCULATOR)
    return program


@pytest.mark.parametrize("arch", NVIDIA_GPUS)
def test_it_agrees_with_nvidias_calculator(arch, calculator):
    chance, gpu = random.Random(arch), NVIDIA_GPUS[arch]
    cases = [
        (
            chance.randint(1, chance.choice([40, 255])),
            chance.choice([0, chance.randint(1, 9000), chance.randint(1, gpu.shared_per_block)]),
            chance.choice([32, 33, 64, 96, 128, 256, 400, 1024]),
        )
        for _ in range(100)
    ]
    device = f"{arch[3:-1]} {arch[-1]} {gpu.max_warps * 32} {gpu.shared_memory}"
    lines = run(calculator, input="".join(f"{device} {r} {s} {b}\n" for r, s, b in cases)).stdout
    for (registers, shared, size), line in zip(cases, lines.splitlines(), strict=True):
        answer = call(
            "occupancy", arch=arch, registers=registers, shared_memory=shared, block_size=size
        )
        assert f"{answer['blocks_per_sm']} {answer['best_block_size']}" == line


@pytest.mark.parametrize("arch", [name for name in NVIDIA_GPUS if name != "sm_101"])
def test_ptxas_confirms_the_warps_of_each_chip(arch, tmp_path):
    """ptxas warns of launch bounds that ask for more threads than an SM holds."""

    def is_out_of_range(warps):
        entry = f".entry k() .maxntid 128 .minnctapersm {warps // 4} {{ ret; }}"
        head = f".version {'9.4' if arch == 'sm_107' else '9.0'}\n.target {arch}\n.address_size 64"
        (tmp_path / "k.ptx").write_text(f"{head}\n{entry}")
        ptxas = toolkit() / "bin/ptxas"
        return "out of range" in run(ptxas, f"-arch={arch}", "k.ptx", cwd=tmp_path).stderr

    most = NVIDIA_GPUS[arch].max_warps
    assert (is_out_of_range(most), is_out_of_range(most + 4)) == (False, True)


def test_both_vocabularies_give_one_answer():
    answer = call("occupancy", arch="sm_90a", vgprs=66, lds=0, workgroup_size=256)
    assert answer == call("occupancy", arch="sm_90a", registers=66, block_size=256)
    assert (answer["blocks_per_sm"], answer["percent"]) == (3, 37.5)
    assert answer["next_wave"] == "2 registers fewer gives 4 blocks"

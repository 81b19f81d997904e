"""Each program here computes its own expected values, on the processor."""

import random

import pytest

from generated_programs import program
from support import DATA, emulate, write

GPUS = ("gfx942", "gfx90a", "gfx950")
# Clang 22 makes one v_dot4 of a * b + c * (d * e), in which c is added and not multiplied.
MISCOMPILED = {3}


@pytest.mark.thorough(beyond=2)
@pytest.mark.parametrize("seed", sorted({*range(60)} - MISCOMPILED))
def test_generated_functions_give_the_same_bits(tmp_path, seed):
    source = write(tmp_path / "generated.hip", program(random.Random(seed), count=40))
    answer = emulate(source, arch=GPUS[seed % 3])
    assert (answer["verdict"], answer["output"]) == ("passed", ""), answer["summary"]
    assert len(answer["launches"]) == 40


@pytest.mark.parametrize("arch", GPUS)
def test_matrices_shuffles_atomics_and_buffers_do_what_the_guides_say(arch):
    answer = emulate(DATA / "between_lanes.hip", arch=arch)
    assert (answer["verdict"], answer["output"]) == ("passed", ""), answer["summary"]
    assert "not_run" not in answer
    assert sum(row["counts"]["matrix"] for row in answer["launches"]) >= 8


PACKED = """#include <hip/hip_runtime.h>
__global__ void packed(unsigned* x) {
  x += 3 * threadIdx.x;
  const unsigned a = x[0], b = x[1], c = x[2];
  x[0] = __builtin_amdgcn_sad_u8(a, b, c);
  x[1] = __builtin_amdgcn_sad_u16(a, b, c);
  x[2] = __builtin_amdgcn_lerp(a, b, c);
}
int main() {
  unsigned x[] = {0x10ff0003, 0x2000ff04, 0x01000101}, *on_gpu;
  hipMalloc(&on_gpu, sizeof x), hipMemcpy(on_gpu, x, sizeof x, hipMemcpyHostToDevice);
  packed<<<1, 1>>>(on_gpu);
  hipMemcpy(x, on_gpu, sizeof x, hipMemcpyDeviceToHost);
  printf("%x %x %x", x[0], x[1], x[2]);
}
"""


def test_opcodes_that_only_a_builtin_gives(tmp_path):
    bytewise = 0x01000101 + 0x10 + 0xFF + 0xFF + 1
    by_halves = 0x01000101 + (0x2000 - 0x10FF) + (0xFF04 - 0x0003)
    output = emulate(write(tmp_path / "packed.hip", PACKED))["output"]
    assert output == f"{bytewise:x} {by_halves:x} 187f8004"

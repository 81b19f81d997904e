"""The search of every report knows no values, and must agree with the emulator, which does."""

import random

import pytest

from support import by_label, call, emulate, write

KERNELS = 30
PLACES = (
    "t",
    "THREADS - 1 - t",
    "t ^ {power}",
    "(t + {number}) % THREADS",
    "t * {stride} % 1024",
    "t % 64 * 4 + t / 64",
    "t / 16 * 17 + t % 16",
    "t + THREADS * (round % 2)",
    "t % 32 * 32 + (t / 32 ^ t % {power} % 32)",
)
SYNCS = (
    *['asm volatile("s_waitcnt lgkmcnt(0)" ::: "memory"); __syncthreads();'] * 4,
    "",
    'asm volatile("s_waitcnt lgkmcnt(0)" ::: "memory");',
    'asm volatile("s_barrier" ::: "memory");',
)


def kernel(chance, number):
    """Each write has a value of its own, and lanes of one write never share a place."""

    def place():
        numbers = {"power": 1 << chance.randrange(7), "number": chance.randrange(100)}
        return chance.choice(PLACES).format(stride=chance.choice([1, 2, 3, 4]), **numbers)

    def access():
        guard = chance.choice(["", "", "", f"if (t < {chance.choice([32, 64, 96])}) "])
        at = f'"v"(start + 4 * ({place()}))'
        if chance.random() < 0.5:
            return f'{guard}asm volatile("ds_write_b32 %0, %1" :: {at}, "v"(value += 1000));'
        return f'{guard}asm volatile("ds_read_b32 v40, %0" :: {at} : "v40");'

    threads = chance.choice([128, 256])
    body = "\n".join(f"{access()} {chance.choice(SYNCS)}" for _ in range(chance.randint(2, 3)))
    text = f"""
__global__ __launch_bounds__(THREADS) void kernel{number}(int* out, int rounds) {{
  __shared__ int row[1280];
  unsigned t = threadIdx.x, start = size_t(row), value = t;
  #pragma unroll
  for (int n = 0; n < 1280; n += THREADS) row[n + t] = 0;
  __syncthreads();
  #pragma nounroll
  for (int round = 0; round < rounds; round++) {{
{body}
  }}
  asm volatile("s_waitcnt lgkmcnt(0)" ::: "memory");
  __syncthreads();
  out[t] = row[t];
}}"""
    return text.replace("THREADS", str(threads)), f"kernel{number}<<<2, {threads}>>>(out, 4);"


@pytest.mark.thorough(beyond=1)
@pytest.mark.parametrize("seed", range(20))
def test_races_and_bank_conflicts_are_those_of_a_real_launch(tmp_path, seed):
    chance = random.Random(seed)
    kernels, launches = zip(*(kernel(chance, n) for n in range(KERNELS)), strict=True)
    main = f"int main() {{ int* out; hipMalloc(&out, 1024); {' '.join(launches)} }}"
    source = write(
        tmp_path / "racy.hip", "\n".join(["#include <hip/hip_runtime.h>", *kernels, main])
    )
    ran = emulate(source)
    found = by_label(
        call("analyze", target=str(source), local=True, compiler="pypi", arch="gfx942")
    )

    racy = {fault["kernel"] for fault in ran["faults"] if fault["kind"] == "lds_race"}
    assert 3 <= len(racy) <= KERNELS - 3
    assert all(row["races_searched"] for row in found.values())
    kinds = {
        label: {one["kind"] for one in row["code"].get("hazards", ())}
        for label, row in found.items()
    }
    assert {label for label in found if "lds_race" in kinds[label]} == racy
    measured = {row["label"]: row["bank_conflict"] for row in ran["launches"]}
    assert {label: row["bank_conflict"] for label, row in found.items()} == measured
    assert max(measured.values()) > 1

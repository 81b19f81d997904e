"""The emulator's speed on grids of several sizes, and its memory beside what is allocated."""

import json
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.measure import PRODUCT, measure, show
from kernel_usage.emulator.device import Device
from support import call

# Each workgroup multiplies tiles through LDS, as a GEMM's main loop does.
PROGRAM = r"""#include <hip/hip_runtime.h>
using Halves = _Float16 __attribute__((ext_vector_type(4)));
using Floats = float __attribute__((ext_vector_type(4)));
__global__ __launch_bounds__(256) void multiply(const Halves* in, Floats* out, int steps) {
  __shared__ Halves tile[2][256];
  Floats sums[4] = {};
  const int thread = threadIdx.x;
  for (int step = 0; step < steps; step++) {
    tile[0][thread] = in[(blockIdx.x + step) % 64 * 256 + thread];
    tile[1][thread] = in[step % 64 * 256 + thread];
    __syncthreads();
    for (int n = 0; n < 4; n++)
      sums[n] = __builtin_amdgcn_mfma_f32_16x16x16f16(
          tile[0][thread], tile[1][(thread + 64 * n) % 256], sums[n], 0, 0, 0);
    __syncthreads();
  }
  out[blockIdx.x * 256 + thread] = sums[0] + sums[1] + sums[2] + sums[3];
}
int main(int, char** argv) {
  const int groups = atoi(argv[1]);
  const size_t bytes = size_t(atoi(argv[2])) << 20;
  Halves* in;
  Floats* out;
  hipMalloc(&in, bytes), hipMalloc(&out, groups * 256 * sizeof(Floats));
  hipMemset(in, 0, bytes);
  multiply<<<groups, 256>>>(in, out, 256);
}
"""
PLACE = {"local": True, "compiler": "pypi", "arch": "gfx942"}


def add_arguments(parser):
    parser.add_argument("--target", help="a program of a project, in place of the built-in one")
    parser.add_argument("--args", default="", help="its command line, as one text")
    parser.add_argument("--with", dest="place", type=json.loads, help="more of emulate's, as JSON")


def run(arguments):
    if arguments.target:
        _show_speed(arguments.target, arguments.target, arguments.args, arguments.place or {})
        return
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "multiply.hip")
        source.write_text(PROGRAM)
        alone = _show_speed("1 workgroup", source, "1 1", PLACE)
        for groups in (8, 64, 512):
            _show_speed(f"{groups} workgroups", source, f"{groups} 1", PLACE, alone)
        command = [*PRODUCT, "emulate", source, "--local", "--compiler=pypi", "--arch=gfx942"]
        least = measure([*command, "--args=64 1"]).peak_bytes
        for size in (64, 512):
            result = measure([*command, f"--args=64 {size}"])
            growth = f"{(result.peak_bytes - least) / (size << 20):.1f} B more for each byte"
            show(
                f"the command, with {size} MiB allocated", result.seconds, result.peak_bytes, growth
            )


def _show_speed(case, target, line, place, alone=None):
    """Only the time inside launches counts, and not that of the build or of the program."""
    launch, seconds, tallies = Device.launch, [], {}

    def timed(*arguments, **named):
        began = time.process_time()
        tally = launch(*arguments, **named)
        seconds.append(time.process_time() - began)
        tallies[id(tally)] = tally  # a launch that repeats is not run again
        return tally

    Device.launch = timed
    try:
        answer = call("emulate", target=str(target), args=[line], **place)
    finally:
        Device.launch = launch
    if answer["verdict"] != "passed":
        sys.exit(answer["summary"])
    speed = sum(tally.instructions for tally in tallies.values()) / sum(seconds)
    ratio = f", {speed / alone:.0f} times as many as one workgroup" if alone else ""
    show(case, sum(seconds), remark=f"{speed:,.0f} instructions of a wave each second{ratio}")
    return speed

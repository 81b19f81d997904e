"""inspect_kernel with source lines on a spilling kernel of 50,000 instructions, and on a tenth."""

import json
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.measure import PRODUCT, best_of, show
from support import compile_device, compiler_says
from tiles import INCLUDE, LINES

# Each stage is a loop that keeps more values than a wave of this workgroup has registers.
STAGE = "    pipeline<240>({{a.in + {0}, a.out + {0}, a.count}});\n"
INSTRUCTIONS_IN_A_STAGE = 900
KERNEL = """#include "tiles/pipeline/pipeline.hpp"
extern "C" __global__ __attribute__((amdgpu_flat_work_group_size(1024, 1024)))
void large(mini_tile::Arguments a)
{{
{}}}
"""


def add_arguments(parser):
    parser.add_argument("--instructions", type=int, default=50_000)


def run(arguments):
    with tempfile.TemporaryDirectory() as folder:
        small = _inspect(Path(folder), arguments.instructions // 10)
        large = _inspect(Path(folder), arguments.instructions)
    print(f"The large kernel takes {large / small:.1f} times as long as the small one.")


def compile_kernel(folder, instructions):
    """The listing of a kernel of about that size, and the VGPRs that the compiler gives it."""
    stages = range(max(instructions // INSTRUCTIONS_IN_A_STAGE, 1))
    source, listing = folder / "large.hip", folder / "large.s"
    source.write_text(KERNEL.format("".join(STAGE.format(stage) for stage in stages)))
    return listing, compiler_says(compile_device(source, listing, INCLUDE, LINES))["large"]["vgprs"]


def _inspect(folder, instructions):
    """Times the whole command, and checks its peak against the compiler's count."""
    began = time.monotonic()
    listing, registers = compile_kernel(folder, instructions)
    compiling = time.monotonic() - began

    command = [*PRODUCT, "inspect-kernel", listing, "--source-lines", "--format", "json"]
    inspected = best_of(2, command)
    answer = json.loads(inspected.output)
    peak, holders = answer["pressure"]["peak"], answer["pressure"]["holders"]
    if not 0.9 * registers <= peak <= registers or sum(h["registers"] for h in holders) != peak:
        sys.exit(f"The peak is {peak} of {registers} registers, with these holders: {holders}")
    size = sum(answer["instructions"].values())
    share = f"{inspected.seconds / compiling:.0%} of the compile; peak {peak} of {registers}"
    show(f"compile, {size:,} instructions", compiling)
    show(f"inspect-kernel, {size:,} instructions", inspected.seconds, inspected.peak_bytes, share)
    return inspected.seconds

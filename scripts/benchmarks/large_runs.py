"""The recording of a run with very many units, which must grow in step with their number."""

import os
import re
import tempfile
import time
from pathlib import Path

from benchmarks.measure import require_equal, show
from kernel_usage.model.kernel import Kernel
from kernel_usage.model.protocol import BuildStarted, CompilingStarted, UnitFinished
from kernel_usage.runs.caller import Caller
from kernel_usage.runs.run import Run
from kernel_usage.runs.waiting import run_job

UNIT = "example/ck_tile/01_fmha/fmha_fwd_d128_fp16_batch_b128x128x32x128x32x128_r4x1x1_qr_{}.cpp"


def add_arguments(parser):
    parser.add_argument("--units", type=int, default=30_000)


def run(arguments):
    """The events are synthetic and come at once; nothing is compiled."""
    with tempfile.TemporaryDirectory() as home:
        os.environ["KERNEL_USAGE_HOME"] = home
        small, large = (_record(count) for count in (arguments.units // 10, arguments.units))
    print(f"Ten times the units: {large[0] / small[0]:.1f} times the time, and")
    print(f"{large[1] / small[1]:.1f} times the bytes written.")


def _record(count):
    names = [UNIT.format(number) for number in range(count)]

    def work(job):
        job.on_event(BuildStarted(count, is_subset=False, is_sample=False, log="build.log"))
        job.on_event(CompilingStarted(2))
        for name in names:
            job.on_event(UnitFinished(name, [Kernel(f"kernel_of_{name}", unit=name)], 1.0))

    began, written_before = time.monotonic(), _bytes_written()
    recorded = run_job(Caller(is_command=True), Run(tool="build", target="t"), work, 0)
    seconds, written = time.monotonic() - began, _bytes_written() - written_before
    require_equal(sorted(names), [kernel.unit for kernel in recorded.evidence().kernels])
    show(f"recording {count:,} units", seconds, remark=f"{written / 2**20:.1f} MiB written")
    return seconds, written


def _bytes_written():
    return int(re.search(r"wchar: (\d+)", Path("/proc/self/io").read_text())[1])

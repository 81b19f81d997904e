"""The overheads of a large cluster, with a stand-in compiler that only sleeps."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.measure import PRODUCT, MemoryWatch, show
from support import compile_device, eventually, script, write

# It takes the compiler's place in everything but time: it repeats one real unit's output.
STAND_IN = """case "$*" in
*--version*) echo "stand-in clang version 22.0.0"; exit;;
*-print-targets*) echo amdgcn; exit;;
*-###*) exit;;
*unit.d*) ;;
*) exit;;
esac
for word; do
    case $before in -o) output=$word;; esac
    case $word in *unit.d) rule=$word;; esac
    before=$word
done
echo "unit: $before" >"$rule"
case $output in *unit.s) ;; *) exit;; esac
read -r began _ </proc/uptime
sleep {seconds}
cp {folder}/unit.s "$output"
read -r ended _ </proc/uptime
echo "$began $ended" >>{folder}/times
"""


def add_arguments(parser):
    parser.add_argument("--units", type=int, default=28_000)
    parser.add_argument("--workers", type=int, default=4)
    parser.add_argument("--threads", type=int, default=64, help="of each worker")
    parser.add_argument("--seconds", type=float, default=5, help="how long each unit sleeps")


def run(arguments):
    """The scheduler and the workers are real, and run on this machine's loopback interface."""
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        os.environ["KERNEL_USAGE_HOME"] = str(folder / "home")
        compiler, database = _project(folder, arguments)
        dask = _start_dask(folder, arguments)
        try:
            command = [*PRODUCT, "build", database, "--local", f"--compiler={compiler}"]
            command += ["--arch=gfx942", f"--cluster={folder}/scheduler.json", "--format=json"]
            began = time.monotonic()
            with (folder / "answer.json").open("w") as output:
                product = subprocess.Popen(command, stdout=output)
                with MemoryWatch(product.pid, None) as memory:
                    product.wait()
            seconds = time.monotonic() - began
        finally:
            for process in reversed(dask):
                process.terminate()
                process.wait()
        answer = json.loads((folder / "answer.json").read_text())
        if answer["units"]["compiled"] != arguments.units:
            sys.exit(f"Not every unit was compiled: {answer['units']} {answer['warnings']}")
        times = [tuple(map(float, line.split())) for line in (folder / "times").open()]
    slots = arguments.workers * arguments.threads
    busy = sum(ended - began for began, ended in times) / slots
    span = max(ended for _, ended in times) - min(began for began, _ in times)
    show(f"{arguments.units:,} sleeping units on {slots} threads", seconds, memory.peak_bytes)
    print(
        f"The threads were busy for {busy / span:.0%} of the time from the first unit to the last,"
    )
    print(f"and for {busy / seconds:.0%} of the whole command. The memory is without Dask's own.")


def _project(folder, arguments):
    real = write(folder / "real.hip", "__attribute__((global)) void kernel(int* p) { *p = 1; }\n")
    compile_device(real, folder / "unit.s")
    compiler = script(folder / "clang++", STAND_IN.format(folder=folder, seconds=arguments.seconds))
    root = folder / "project"
    write(root / "shared.hpp", "#pragma once\n")
    entries = []
    for number in range(arguments.units):
        source = write(root / f"{number // 500}/unit_{number}.hip", "#include <shared.hpp>\n")
        command = f"{compiler} -x hip --offload-arch=gfx942 -I{root} -c {source}"
        entries.append({"directory": str(root), "file": str(source), "command": command})
    return compiler, write(root / "compile_commands.json", json.dumps(entries))


def _start_dask(folder, arguments):
    def start(program, *options):
        command = [sys.executable, "-m", f"distributed.cli.{program}", "--host=127.0.0.1"]
        command += ["--no-dashboard", "--dashboard-address=127.0.0.1:0"]
        command += [f"--scheduler-file={folder}/scheduler.json", *options]
        return subprocess.Popen(command, stderr=subprocess.DEVNULL)

    processes = [start("dask_scheduler", "--port=0")]
    eventually((folder / "scheduler.json").exists)
    options = ["--no-nanny", f"--nthreads={arguments.threads}", "--memory-limit=0"]
    options.append(f"--local-directory={folder}/dask")
    return processes + [start("dask_worker", *options) for _ in range(arguments.workers)]

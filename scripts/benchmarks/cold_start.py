"""How long a first call takes before it compiles, against configuring the whole project."""

import json
import os
import signal
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.builds import container_of
from benchmarks.measure import PRODUCT, MemoryWatch, measure, show


def add_arguments(parser):
    parser.add_argument("target")
    parser.add_argument("--repo", required=True, type=Path)
    parser.add_argument("--image", help="build in a new container of this image, with no network")
    parser.add_argument("--arch", default="gfx942")
    parser.add_argument("--match", default="fmha", help="a narrow pattern for list-targets")
    parser.add_argument("--whole", action="store_true", help="also list every target")


def run(arguments):
    def cold(case, *words):
        """Each case has a new container and a new home, so that nothing is cached."""
        repo = arguments.repo.resolve()
        with (
            tempfile.TemporaryDirectory() as home,
            container_of(arguments.image, repo) as container,
        ):
            os.environ["KERNEL_USAGE_HOME"] = home
            place = f"--container={container}" if container else "--local"
            command = [*PRODUCT, *words, f"--repo={repo}", place, f"--arch={arguments.arch}"]
            return case([*command, "--format=json"], container)

    first_unit = cold(until_the_first_unit, "analyze", arguments.target, "--sample=8")
    cold(_listing, "list-targets", arguments.match)
    if arguments.whole:
        whole = cold(_listing, "list-targets", "*")
        print(f"The first unit starts {whole / first_unit:.1f} times sooner than that.")


def until_the_first_unit(command, container):
    # In a shell's background job, the command would inherit that Ctrl-C is ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    began = time.monotonic()
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*command, "--verbose"], **pipes) as process:
        with MemoryWatch(process.pid, container) as memory:
            has_started = any("--cuda-device-only" in line for line in process.stderr)
        seconds = time.monotonic() - began
        process.send_signal(signal.SIGINT)
        process.communicate()
    if not has_started:
        raise SystemExit(f"{command} compiled nothing.")
    show("analyze, until the first unit starts", seconds, memory.peak_bytes)
    return seconds


def _listing(command, container):
    result = measure(command, container)
    answer = json.loads(result.output)
    in_cmake = answer["seconds"]["configure"] - answer["seconds"]["index"]
    ours = result.seconds - in_cmake
    remark = (
        f"{len(answer['targets']):,} targets; our {ours:.1f} s are {ours / in_cmake:.0%} of CMake's"
    )
    show(f"list-targets {command[len(PRODUCT) + 1]}", result.seconds, result.peak_bytes, remark)
    return result.seconds

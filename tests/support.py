"""Helpers for all tests. Nothing here that gives an expected value uses the package."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from kernel_usage.features import load_tool
from kernel_usage.runs.caller import Caller
from synthetic import REMARKS

ROOT = Path(__file__).parent.parent
SAMPLE = ROOT / "server/kernel_usage/sample"
DATA = ROOT / "tests/data"
TARGET = "tile_example_attention"
IMAGE = "kernel-usage-test:trixie"
FLAG = "-Rpass-analysis=kernel-resource-usage"
COMMAND = [sys.executable, "-m", "kernel_usage"]
PYPI_CLANG = [sys.executable, "-m", "ziglang", "clang", "--driver-mode=g++"]
HIP = ["-x", "hip", "-nogpulib", "-nogpuinc", "-O3", "-std=c++17", f"-I{SAMPLE}/include"]
_PYTHON_FOLDERS = [*map(str, Path.home().glob(".pyenv/versions/3.8*/bin")), os.defpath]


def missing(what):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is missing")


def need(program):
    return shutil.which(program) or missing(program)


def oldest_python():
    """Python 3.8, which is what an old build container has."""
    return shutil.which("python3.8", path=os.pathsep.join(_PYTHON_FOLDERS)) or missing("Python 3.8")


def run(*command, **options):
    options = {"capture_output": True, "text": True, "check": False, **options}
    done = subprocess.run([str(word) for word in command], **options)
    assert done.returncode == 0, done.stderr or done.stdout
    return done


def cli(*arguments, **options):
    command = [*COMMAND, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def answer_of(tool, /, **arguments):
    """A tool's whole answer, as the command line gets it."""
    return load_tool(tool).call(Caller(is_command=True, lists_everything=True), arguments)


def call(tool, /, **arguments):
    """The same as plain data, as it is printed for JSON."""
    return answer_of(tool, **arguments).as_data()


def analyze(project, target=TARGET, tool="analyze", **arguments):
    defaults = {"local": True, "compiler": "pypi", "arch": "gfx942"}
    return call(tool, target=target, repo=project, **{**defaults, **arguments})


def emulate(target, **arguments):
    defaults = {"local": True, "compiler": "pypi", "arch": "gfx942"}
    return call("emulate", target=str(target), **{**defaults, **arguments})


def compiler_says(log):
    """Each kernel's figures in a clean log, by symbol."""
    kernels = {}
    for block in log.split("Function Name: ")[1:]:
        found = re.findall(r" {2,}([A-Za-z][\w \[\]/]+): (\d+)\b", block)
        figures = {REMARKS[name]: int(value) for name, value in found if name in REMARKS}
        if figures.get("occupancy"):
            kernels[block.split()[0]] = figures
    assert kernels
    return kernels


def figures(kernels):
    """The same shape, from an answer's kernels or from records."""
    rows = [kernel if isinstance(kernel, dict) else vars(kernel) for kernel in kernels]
    names = set(REMARKS.values())
    return {row["kernel"]: {n: row[n] for n in names if row[n] is not None} for row in rows}


def by_label(answer):
    return {kernel["label"]: kernel for kernel in answer["kernels"]}


def compile_device(source, output, *flags, compiler=PYPI_CLANG, arch="gfx942"):
    """Compiles to assembly, and returns the remarks."""
    device = ["--cuda-device-only", "-S", f"--offload-arch={arch}", FLAG]
    return run(*compiler, *HIP, *device, *flags, source, "-o", output).stderr


def contents(folder):
    return {
        str(path.relative_to(folder)): (path.read_bytes(), path.stat().st_mode, path.is_symlink())
        for path in folder.rglob("*")
        if path.is_file()
    }


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def git(folder, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    return run(need("git"), "-C", folder, *identity, *arguments).stdout.strip()


def commit_all(folder):
    git(folder, "init", "-q")
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "state")
    return git(folder, "rev-parse", "HEAD")


def eventually(condition, seconds=60):
    """For what another process does and announces through no event."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.02)
    return result


def processes_naming(text):
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            found += [path.parent.name] if str(text).encode() in path.read_bytes() else []
        except OSError:
            continue
    return found


def add_endless_unit(project):
    """A unit on which the real compiler works for hours."""
    (project / "library/zz_endless.cpp").write_text(
        '#include "mini_tile/launch.hpp"\n'
        "constexpr long spin(long n) { while(n > 0) n = n % 7 + 1; return n; }\n"
        "static_assert(spin(1));\n"
    )
    with (project / "library/CMakeLists.txt").open("a") as file:
        file.write("target_compile_options(utility PRIVATE -fconstexpr-steps=2147483647)\n")


def append(path, text):
    with path.open("a") as file:
        file.write(f"{text}\n")


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def script(path, text):
    write(path, f"#!/bin/sh\n{text}\n").chmod(0o755)
    return path


def wrapper(path, before=""):
    """The real compiler behind a script of the test's."""
    return script(path, f'{before}\nexec {shlex.quote(need("clang++-22"))} "$@"')


def kernel_source(name, lds_floats="1"):
    """A unit with one kernel, whose LDS tells which value the compiler saw."""
    return (
        '#include "mini_tile/launch.hpp"\n'
        f'extern "C" __global__ void {name}(mini_tile::Arguments a) {{\n'
        f"    __shared__ float tile[{lds_floats}];\n"
        "    tile[mini_tile::lane()] = a.in[0];\n"
        "    __builtin_amdgcn_s_barrier();\n"
        "    a.out[0] = tile[a.count];\n"
        "}\n"
    )


def add_probe(project, prologue="", lds_floats="SIZE"):
    """Adds the target `probe`, with one such unit, and returns its folder."""
    folder = project / "probe"
    write(folder / "probe.cpp", f"{prologue}\n{kernel_source('probe', lds_floats)}")
    cmake = "add_library(probe OBJECT probe.cpp)\ncompile_for_gpu(probe probe.cpp)\n"
    write(folder / "CMakeLists.txt", cmake)
    append(project / "CMakeLists.txt", "add_subdirectory(probe)")
    return folder


def probed_size(project, **arguments):
    """What SIZE was in the compile that the answer comes from."""
    answer = analyze(project, "probe", **arguments)
    assert answer["complete"], answer["warnings"]
    return by_label(answer)["probe"]["lds_size"] // 4

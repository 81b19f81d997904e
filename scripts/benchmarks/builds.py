"""A CMake target, against the manual recipe: flag, configure, cmake --build, read the log."""

import contextlib
import json
import os
import re
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

import kernel_usage
from benchmarks import plain_parser
from benchmarks.measure import PRODUCT, measure, require_equal, show
from kernel_usage.model.patterns import matches_unit
from support import commit_all

FLAG = "-Rpass-analysis=kernel-resource-usage"


def add_arguments(parser):
    parser.add_argument("target", nargs="?", default="tile_example_attention")
    parser.add_argument("--repo", default=Path(kernel_usage.__file__).with_name("sample"))
    parser.add_argument("--image", help="build in a new container of this image, with no network")
    parser.add_argument("--compiler", default="clang++", help="one that can link HIP code")
    parser.add_argument("--arch", default="gfx942")
    parser.add_argument("--only", help="build only the units whose file name has this text or glob")
    parser.add_argument("--extra-flags", default="", help="last on each command of both sides")
    parser.add_argument("--header", help="one that the units read, to time an edit to it")
    parser.add_argument(
        "--equal-jobs", action="store_true", help="skip the recipe on half the cores"
    )
    parser.add_argument(
        "--first-comparison", action="store_true", help="compare one edit, with nothing cached"
    )
    parser.add_argument("--second", help="another target, to see what that adds")
    parser.add_argument("-D", dest="options", action="append", default=[], metavar="NAME=VALUE")


def run(arguments):
    with tempfile.TemporaryDirectory() as folder:
        # A copy, because both sides edit it.
        project = Path(folder, "project")
        shutil.copytree(arguments.repo, project, ignore=shutil.ignore_patterns(".git"))
        commit_all(project)
        with cold_product(arguments, project) as product:
            cold, answer = product.analyze(arguments.target)
            configure = answer["seconds"]["configure"]
            show("product, configure", configure)
            show("product, cold compile phase", cold.seconds - configure, cold.peak_bytes)
            for jobs, result in recipe_of(arguments, project, product.container):
                ratio = f"product is {result.seconds / (cold.seconds - configure):.1f} times faster"
                show(f"recipe, compile phase, -j{jobs}", result.seconds, result.peak_bytes, ratio)
                kernels = answer["kernels"], plain_parser.parse(result.output.splitlines())
                require_equal(*map(plain_parser.comparable, kernels))
            _show_warm_cases(product, answer, project, arguments)
        for way in ("--against=HEAD", "--changed") if arguments.first_comparison else ():
            with cold_product(arguments, project) as product:
                product.show_case(f"first call, {way}", arguments.target, way)


class _Product:
    """Runs `analyze` on the copy, in one container or on this machine."""

    def __init__(self, arguments, project, container):
        self._arguments, self._project, self.container = arguments, project, container

    def analyze(self, target, *more, tool="analyze"):
        arguments, container = self._arguments, self.container
        command = [*PRODUCT, tool, target, "--format=json", "--any-project", *more]
        command += [
            f"--repo={self._project}",
            f"--container={container}" if container else "--local",
        ]
        command += [f"--compiler={arguments.compiler}", f"--arch={arguments.arch}"]
        command += [f"-D{option}" for option in arguments.options]
        command += [f"--extra-flags={arguments.extra_flags}"] * bool(arguments.extra_flags)
        is_second = target != arguments.target
        if is_second or arguments.only:
            command.append("--sample=1" if is_second else f"--only={arguments.only}")
        result = measure(command, container_id=container, statuses=(0, 2) if is_second else (0,))
        return result, json.loads(result.output)

    def show_case(self, name, target, *more):
        result, answer = self.analyze(target, *more)
        configured = "configured" if "configure" in answer["seconds"] else "no configure"
        compiled, seconds = answer["units"]["compiled"], answer["seconds"].get("compile", 0)
        said = f"{configured}, {compiled} compiled in {seconds} s"
        if baseline := answer.get("baseline_run_id"):
            waited = measure([*PRODUCT, "wait-run", baseline, "--format=json"])
            said += f", and {json.loads(waited.output)['units']['compiled']} for the baseline"
        show(f"product, {name}", result.seconds, result.peak_bytes, said)
        return result, answer


@contextlib.contextmanager
def cold_product(arguments, project):
    # The recipe's cmake may be from PyPI. A later change of PATH would make the product configure.
    os.environ["PATH"] += os.pathsep + os.path.dirname(sys.executable)
    with container_of(arguments.image, project.parent) as container:
        os.environ["KERNEL_USAGE_HOME"] = tempfile.mkdtemp(dir=project.parent)
        yield _Product(arguments, project, container)


def _show_warm_cases(product, first, project, arguments):
    """It leaves one source changed, if the checkout holds any."""
    case = product.show_case
    case("nothing changed", arguments.target)
    units = (project / kernel["unit"] for kernel in first["kernels"])
    if source := next(filter(Path.exists, units), None):
        source.write_bytes(source.read_bytes() + b"\n// changed\n")
        case("one source changed", arguments.target)
        source.write_bytes(source.read_bytes() + b"// changed again\n")
        case("the same, against HEAD", arguments.target, "--against=HEAD")
    if arguments.header:
        header = project / arguments.header
        original = header.read_bytes()
        header.write_bytes(b"struct changes_no_kernel;\n" + original)
        result, answer = case("a header changed, but no kernel", arguments.target)
        require_equal(*map(plain_parser.comparable, (answer["kernels"], first["kernels"])))
        print(f"That is {first['seconds']['compile'] / result.seconds:.1f} times faster than cold.")
        header.write_bytes(original)
    if arguments.second:
        case("one unit of a second target", arguments.second)


def recipe_of(arguments, project, container):
    """Yields the build with half the cores, and with all of them."""
    timed = partial(measure, container_id=container)
    there = ["docker", "exec", "-e", "PYTHONDONTWRITEBYTECODE=1", container] if container else []
    build = "/tmp/recipe" if container else project.with_name("recipe")
    flag_file = project.with_name("flag.cmake")
    flag_file.write_text(f"add_compile_options({FLAG})\n")
    settings = [f"CMAKE_{language}_COMPILER={arguments.compiler}" for language in ("CXX", "HIP")]
    settings += [f"GPU_TARGETS={arguments.arch}", f"CMAKE_HIP_ARCHITECTURES={arguments.arch}"]
    settings += ["CMAKE_BUILD_TYPE=Release", f"CMAKE_PROJECT_INCLUDE={flag_file}"]
    if arguments.extra_flags:  # nothing else in CMake comes after the project's own flags
        launcher = project.with_name("launcher")
        launcher.write_text(f'#!/bin/sh\nexec "$@" {arguments.extra_flags} -w\n')
        launcher.chmod(0o755)
        settings += [f"CMAKE_{one}_COMPILER_LAUNCHER={launcher}" for one in ("CXX", "HIP")]
    command = [*there, "cmake", "-GNinja", "-S", project, "-B", build]
    configured = timed([*command, *(f"-D{one}" for one in settings + arguments.options)])
    show("recipe, configure", configured.seconds, configured.peak_bytes)

    goals = [arguments.target]
    if arguments.only:
        commands = measure([*there, "ninja", "-C", build, "-t", "commands", *goals]).output
        objects = re.findall(r" -o (\S+\.o) ", commands)
        goals = [path for path in objects if matches_unit(arguments.only, path.removesuffix(".o"))]
    cores = len(os.sched_getaffinity(0))
    for jobs in [cores] if arguments.equal_jobs else sorted({max(1, cores // 2), cores}):
        measure([*there, "find", build, "-name", "*.o", "-delete"])
        yield jobs, timed([*there, "cmake", "--build", build, "-j", jobs, "--target", *goals])


@contextlib.contextmanager
def container_of(image, folder):
    if image is None:
        yield None
        return
    options = ["--detach", "--init", "--network=none", "--memory=8g"]
    options.append(f"--volume={folder}:{folder}:ro")
    container = measure(["docker", "run", *options, image, "sleep", "infinity"]).output.strip()
    try:
        yield container
    finally:
        measure(["docker", "rm", "--force", container])

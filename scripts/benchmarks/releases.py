"""The working tree against an earlier commit, in turns. With --repo, on a real project too."""

import compileall
import json
import os
import tempfile
from functools import partial
from pathlib import Path

from benchmarks import large_kernel, plain_parser
from benchmarks.builds import container_of
from benchmarks.cold_start import until_the_first_unit
from benchmarks.measure import PRODUCT, measure, require_equal, show
from support import ROOT


def add_arguments(parser):
    parser.add_argument("commit")
    parser.add_argument("--compiler", default="clang++-22", help="for the sample")
    parser.add_argument("--repo", type=Path, help="a checkout of CK")
    parser.add_argument("--target", default="tile_example_fmha_fwd")
    parser.add_argument("--image", help="build in a new container of this image, with no network")
    parser.add_argument("--only", help="the units to compile; without it, only the start is timed")
    parser.add_argument("--extra-flags", default="")


def run(arguments):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        measure(
            ["git", "-C", ROOT, "archive", "-o", folder / "old.tar", arguments.commit, "server"]
        )
        measure(["tar", "-x", "-f", folder / "old.tar", "-C", folder])
        products = []
        for code in (folder / "server", ROOT / "server"):
            compileall.compile_dir(code, quiet=2)
            products.append(["env", f"PYTHONPATH={code}", *PRODUCT])

        sample = folder / "server/kernel_usage/sample"
        _in_turns("the sample, cold", products, partial(_cold_sample, sample, arguments.compiler))
        listing, _ = large_kernel.compile_kernel(folder, 50_000)
        words = ["inspect-kernel", listing, "--source-lines", "--format=json"]
        _in_turns("inspecting a large kernel", products, lambda one: measure(one + words).seconds)
        if arguments.repo:
            _on_a_real_project(products, arguments)


def _in_turns(case, products, seconds_of, rounds=5):
    """The best of some rounds, so that a slow moment of the machine counts against neither."""
    times = [[seconds_of(product) for product in products] for _ in range(rounds)]
    _show_both(case, *map(min, zip(*times, strict=True)))


def _show_both(case, before, now):
    show(f"{case}, before", before)
    show(f"{case}, now", now, remark=f"{before / now:.2f} times as fast")


def _cold_sample(sample, compiler, product):
    words = ["analyze", "tile_example_attention", f"--repo={sample}", "--local", "--arch=gfx942"]
    with tempfile.TemporaryDirectory() as os.environ["KERNEL_USAGE_HOME"]:
        return measure([*product, *words, f"--compiler={compiler}"]).seconds


def _on_a_real_project(products, arguments):
    repo = arguments.repo.resolve()

    def command_of(product, container):
        place = f"--container={container}" if container else "--local"
        words = ["analyze", arguments.target, f"--repo={repo}", place, "--arch=gfx942"]
        return [*product, *words, f"--extra-flags={arguments.extra_flags}", "--format=json"]

    def first_unit(product):
        with (
            tempfile.TemporaryDirectory() as os.environ["KERNEL_USAGE_HOME"],
            container_of(arguments.image, repo) as container,
        ):
            return until_the_first_unit([*command_of(product, container), "--sample=8"], container)

    def cold_and_again(product):
        with (
            tempfile.TemporaryDirectory() as os.environ["KERNEL_USAGE_HOME"],
            container_of(arguments.image, repo) as container,
        ):
            command = [*command_of(product, container), f"--only={arguments.only}"]
            cold, again = measure(command), min(measure(command).seconds for _ in range(5))
        answer = json.loads(cold.output)
        compiling = cold.seconds - answer["seconds"]["configure"]
        return compiling, again, plain_parser.comparable(answer["kernels"])

    _in_turns("until the first unit starts", products, first_unit, rounds=2)
    if arguments.only:
        compiling, again, figures = zip(*map(cold_and_again, products), strict=True)
        require_equal(*figures)
        _show_both("compiling, cold", *compiling)
        _show_both("asking again", *again)

"""Builds units in batches, and holds the results against plain compiles."""

import gzip
import json
import os
import re
from pathlib import Path
from types import SimpleNamespace

from support import (
    cli,
    compile_device,
    compiler_says,
    need,
)


def build(project, *arguments, target="traps", compiler=None, env=None):
    """The answer, the log, and the stored kernels of each unit."""
    place = ["--repo", project, "--local", "--arch=gfx942", "--jobs=2"]
    place += ["--compiler", compiler or need("clang++-22")]
    done = cli("analyze", target, *place, "--format=json", "--verbose", *arguments, env=env)
    answer, by_unit = json.loads(done.stdout), {}
    stored = Path((env or os.environ)["KERNEL_USAGE_HOME"], "runs", answer["run_id"])
    for kernel in map(json.loads, (stored / "kernels.jsonl").read_text().splitlines()):
        by_unit.setdefault(Path(kernel["unit"]).name, []).append(kernel)
    return SimpleNamespace(answer=answer, log=done.stderr, by_unit=by_unit)


def instructions(assembly):
    lines = re.findall(r"(?m)^\t((?:[sv]|ds|global|flat|buffer|scratch)_[^;\n]*)", assembly)
    return [re.sub(r"\.LBB\d+", "", line).strip() for line in lines]


def alone(source, compiler="clang++-22"):
    """The remarks and the assembly of a plain compile."""
    own_headers = ["-iquote", source.parent.parent / "include"]
    remarks = compile_device(
        source, source.with_suffix(".s"), *own_headers, compiler=[need(compiler)]
    )
    return remarks, source.with_suffix(".s").read_text()


def assert_as_alone(built, sources, compiler="clang++-22"):
    for source in sources:
        remarks, assembly = alone(source, compiler)
        kernels = built.by_unit.get(source.name, [])
        if not remarks:
            assert not kernels
            continue
        expected = compiler_says(remarks)
        got = {k["kernel"]: {n: k[n] for n in expected[k["kernel"]]} for k in kernels}
        assert (got, len(kernels)) == (expected, len(expected))
        stored = gzip.decompress(Path(kernels[0]["code"]["file"]).read_bytes()).decode()
        assert sorted(instructions(stored)) == sorted(instructions(assembly))
        places = dict(map(reversed, re.findall(r"(\S+): remark: Function Name: (\S+)", remarks)))
        for kernel in kernels:
            assert Path(kernel["source"]).name == Path(places[kernel["kernel"]]).name


def batch_sizes(log):
    return [int(size) for size in re.findall(r"a batch of (\d+) units:", log)]

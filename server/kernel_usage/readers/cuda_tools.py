"""Asks NVIDIA's own tools, where they are installed, about cubins and PTX."""

import importlib.util
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from kernel_usage.model.errors import UsageError
from kernel_usage.model.kernel import FIGURES, Evidence
from kernel_usage.parse.text import read_text
from kernel_usage.readers.cuda_listings import parse_cuda_dump, parse_ptx
from kernel_usage.readers.listings import keep_listing, point_at_listing
from kernel_usage.readers.ptxas_log import PtxasLog
from kernel_usage.readers.request import ReadOptions

_INSTALL = "Install the CUDA toolkit, or this package's `nvidia` extra."


def read_cuda_binary(path: Path, request: ReadOptions) -> Evidence:
    with_code = ["-sass"] if shutil.which("nvdisasm", path=_search_path()) else []
    dump = _run("cuobjdump", "--dump-resource-usage", *with_code, str(path))
    if dump is None:
        raise UsageError(f"It holds NVIDIA code, which takes cuobjdump to read. {_INSTALL}")
    if dump.returncode:
        raise UsageError(f"cuobjdump cannot read it: {dump.stdout.strip()[-300:]}")
    kernels = parse_cuda_dump(dump.stdout, request.arch)
    keep_listing(dump.stdout, kernels)
    return Evidence(kernels)


def read_ptx(path: Path, request: ReadOptions) -> Evidence:
    text = read_text(path)
    evidence = Evidence(parse_ptx(text))
    point_at_listing(str(path), evidence.kernels)
    if not evidence.kernels:
        return evidence
    arch = request.arch or evidence.archs[0]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "in.ptx").write_text(text, encoding="utf-8")
        compiled = _run("ptxas", "-v", f"-arch={arch}", f"{folder}/in.ptx", "-o", f"{folder}/out")
    if compiled is None or compiled.returncode:
        why = f"ptxas refused it: {compiled.stdout.strip()[:300]}" if compiled else _INSTALL
        evidence.notes.append(f"PTX registers are virtual; only ptxas gives real figures. {why}")
        return evidence
    log = PtxasLog()
    log.read(compiled.stdout)
    allocated = log.finish()
    by_symbol = {kernel.kernel: kernel for kernel in allocated.kernels}
    for kernel in evidence.kernels:
        for name in ("arch", *FIGURES["nvidia"]):
            setattr(kernel, name, getattr(by_symbol.get(kernel.kernel), name, None))
    evidence.notes += [f"The figures are from compiling the PTX with ptxas for {arch}."]
    evidence.notes += allocated.notes
    return evidence


def _search_path() -> str:
    package = importlib.util.find_spec("nvidia")
    roots = [os.environ.get("CUDA_HOME", "/usr/local/cuda")]
    for location in (package.submodule_search_locations or []) if package else []:
        roots += sorted(map(str, Path(location).glob("cu*")), reverse=True)
    return os.pathsep.join([os.environ.get("PATH", os.defpath), *(f"{r}/bin" for r in roots)])


def _run(tool: str, *arguments: str) -> subprocess.CompletedProcess[str] | None:
    """None if the tool is not installed."""
    program = shutil.which(tool, path=_search_path())
    if program is None:
        return None
    return subprocess.run(
        [program, *arguments],
        env={**os.environ, "PATH": _search_path()},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        check=False,
    )

"""Reads NVIDIA's binaries, dumps and PTX, with NVIDIA's own tools where they are needed."""

import importlib.util
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Collection
from pathlib import Path

from kernel_usage.model.errors import UsageError
from kernel_usage.model.kernel import FIGURES, Evidence, Kernel
from kernel_usage.readers.cuda_listings import parse_cuda_dump, parse_ptx, ptx_modules
from kernel_usage.readers.input_file import InputFile
from kernel_usage.readers.listings import keep_listing, point_at_listing
from kernel_usage.readers.ptxas_log import PtxasLog
from kernel_usage.readers.request import NoKernelsError, ReadOptions

_INSTALL = "Install the CUDA toolkit, or this package's `nvidia` extra."
_ARCHIVE_MEMBER = re.compile(r"^member .*:([^:\n]+):$", re.MULTILINE)
_NOT_FINAL = (
    "This code is not linked yet (-rdc=true), so its stack and spills are unknown, and callees may "
    "add registers and shared memory. Give the linked file, or the log of nvlink -v."
)


def read_fat_binary(file: InputFile, options: ReadOptions) -> Evidence:
    """The kernels of a .fatbin file."""
    return read_cuda_binary(file.path, options)


def read_cuda_binary(
    path: Path, options: ReadOptions, unlinked_units: Collection[str | None] = ()
) -> Evidence:
    """The kernels that cuobjdump finds. `unlinked_units` are the objects built with -rdc=true."""
    with_code = ["-sass"] if shutil.which("nvdisasm", path=_search_path()) else []
    dump = _cuobjdump(path, "--dump-resource-usage", *with_code)
    outside_members, *members = _ARCHIVE_MEMBER.split(dump)
    is_linked = not unlinked_units and not _says_unlinked(outside_members)
    kernels = parse_cuda_dump(outside_members, options.arch, is_linked)
    for name, text in zip(members[::2], members[1::2], strict=True):
        kernels += parse_cuda_dump(
            text, options.arch, name.removesuffix(".o") not in unlinked_units
        )
    if kernels:
        keep_listing(dump, kernels)
        return _dump_evidence(kernels)

    # A build for a virtual architecture holds only PTX, which the driver compiles at run time.
    ptx = _cuobjdump(path, "--dump-ptx")
    evidence = _compile_modules(ptx_modules(ptx), options)
    if not evidence.kernels:
        raise NoKernelsError("Its NVIDIA code has no kernels.")
    keep_listing(ptx, evidence.kernels)
    return evidence


def read_dump(file: InputFile, options: ReadOptions) -> Evidence | None:
    """The kernels in the saved output of cuobjdump or nvdisasm."""
    text = file.text()
    kernels = parse_cuda_dump(text, options.arch, is_linked=not _says_unlinked(text))
    if not kernels:
        return None
    point_at_listing(str(file.path), kernels)
    return _dump_evidence(kernels)


def read_ptx(file: InputFile, options: ReadOptions) -> Evidence | None:
    """The kernels in PTX, with the figures that ptxas gives them."""
    modules = ptx_modules(file.text())
    if not modules:
        return None
    evidence = _compile_modules(modules, options)
    point_at_listing(str(file.path), evidence.kernels)
    return evidence


def _says_unlinked(dump: str) -> bool:
    """The dump of a relocatable object shows ptxas's option for that, above its PTX."""
    return bool(re.search(r"^ptxasOptions = .*--compile-only", dump, re.MULTILINE))


def _dump_evidence(kernels: list[Kernel]) -> Evidence:
    is_final = not any("registers" in kernel.approximate for kernel in kernels)
    return Evidence(kernels, notes=[] if is_final else [_NOT_FINAL])


def _compile_modules(modules: list[str], options: ReadOptions) -> Evidence:
    parsed = [(module, kernels) for module in modules if (kernels := parse_ptx(module))]
    # PTX also compiles for later GPUs, so all modules serve if none is for the one asked for.
    for_this_arch = [(text, kernels) for text, kernels in parsed if options.wants(kernels[0].arch)]
    evidence = Evidence()
    for module, kernels in for_this_arch or parsed:
        evidence.kernels += kernels
        evidence.notes += _add_ptxas_figures(module, kernels, options.arch or kernels[0].arch)
    evidence.notes = list(dict.fromkeys(evidence.notes))
    return evidence


def _add_ptxas_figures(module: str, kernels: list[Kernel], arch: str | None) -> list[str]:
    """Compiles the module, and returns what must be said about the figures."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "in.ptx").write_text(module, encoding="utf-8")
        compiled = _run("ptxas", "-v", f"-arch={arch}", f"{folder}/in.ptx", "-o", f"{folder}/out")
    if compiled is None or compiled.returncode:
        why = f"ptxas refused it: {compiled.stdout.strip()[:300]}" if compiled else _INSTALL
        return [f"PTX registers are virtual; only ptxas gives real figures. {why}"]
    log = PtxasLog()
    log.read(compiled.stdout)
    allocated = log.finish()
    by_symbol = {kernel.kernel: kernel for kernel in allocated.kernels}
    for kernel in kernels:
        for name in ("arch", *FIGURES["nvidia"]):
            setattr(kernel, name, getattr(by_symbol.get(kernel.kernel), name, None))
    return [f"The figures are from compiling the PTX with ptxas for {arch}.", *allocated.notes]


def _cuobjdump(path: Path, *flags: str) -> str:
    dump = _run("cuobjdump", *flags, str(path.absolute()))
    if dump is None:
        raise UsageError(f"It holds NVIDIA code, which takes cuobjdump to read. {_INSTALL}")
    if dump.returncode:
        raise UsageError(f"cuobjdump cannot read it: {dump.stdout.strip()[-300:]}")
    return dump.stdout


def _search_path() -> str:
    """The PATH, then the CUDA toolkit, then NVIDIA's Python packages with the newest first."""
    package = importlib.util.find_spec("nvidia")
    package_folders = package.submodule_search_locations if package else None
    roots = [os.environ.get("CUDA_HOME", "/usr/local/cuda")]
    for folder in package_folders or []:
        roots += sorted(map(str, Path(folder).glob("cu*")), reverse=True)
    return os.pathsep.join([os.environ.get("PATH", os.defpath), *(f"{r}/bin" for r in roots)])


def _run(tool: str, *arguments: str) -> subprocess.CompletedProcess[str] | None:
    """None if the tool is not installed."""
    program = shutil.which(tool, path=_search_path())
    if program is None:
        return None
    return subprocess.run(
        [program, *arguments],
        env={**os.environ, "PATH": _search_path()},  # cuobjdump looks for nvdisasm there
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        check=False,
    )

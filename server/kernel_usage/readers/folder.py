"""Reads a build folder, a folder of assembly files, or a JIT's dump."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from kernel_usage.machines.worker_client import Worker
from kernel_usage.model.errors import UsageError
from kernel_usage.model.kernel import FIGURES, Evidence, Kernel
from kernel_usage.readers.binary import BINARY_MAGICS
from kernel_usage.readers.by_content import read_file
from kernel_usage.readers.ir import IR_SUFFIXES, Module, read_module
from kernel_usage.readers.request import NoKernelsError, ReadOptions

# One kernel lies in a folder in several forms. The form that says most wins.
_TIERS = (
    (".s", ".amdgcn", ".isa", ".asm"),
    (".o", ".obj", ".hsaco", ".co", ".cubin"),
    (".a", ".so", ".out", ".hipfb", ".fatbin", ""),
    (".ptx", ".sass"),
)
_CMAKE_PROBES = re.compile(r"/CMakeFiles/(\d|CMakeScratch)|/\.")


def may_hold_kernels(name: str) -> bool:
    """`name` is relative to the folder."""
    is_known = any(_suffix(name) in tier for tier in (*_TIERS, IR_SUFFIXES))
    return is_known and not _CMAKE_PROBES.search(f"/{name}")


def files_in(folder: Path) -> list[Path]:
    paths = (Path(top, name) for top, _, names in os.walk(folder) for name in names)
    wanted = (path for path in paths if may_hold_kernels(str(path.relative_to(folder))))
    return sorted({path.resolve() for path in wanted if path.is_file()})


def read_folder(folder: Path, request: ReadOptions) -> Evidence:
    reader = _FolderReader(folder.resolve())
    files = files_in(folder)
    for tier in _TIERS:
        reader.start_tier()
        for path in (path for path in files if _suffix(path.name) in tier):
            if _suffix(path.name) or _is_binary(path):
                reader.add(path, partial(read_file, path, request))
    if ir_files := [path for path in files if path.suffix in IR_SUFFIXES]:
        with Worker(request.machine) as worker:
            reader.add_ir(ir_files, worker, request)
    evidence = reader.evidence
    if not evidence.kernels:
        why = next(iter([*evidence.gaps, *reader.obstacles]), "Give a build folder or a dump.")
        raise UsageError(f"No binary, assembly or IR in it has GPU kernels. {why}")
    if len({kernel.vendor for kernel in evidence.kernels}) > 1:
        raise UsageError("It has AMD and NVIDIA kernels. Give `arch` to pick one kind.")
    evidence.notes = list(dict.fromkeys(evidence.notes))
    return evidence


def final_modules(
    paths: list[Path], worker: Worker, compiler: str | None
) -> Iterator[tuple[Path, Module]]:
    """Where a dump has the same kernels at several stages, the last: stages sort by their names."""
    seen: set[tuple[Path, str]] = set()
    for path in sorted(paths, key=_natural_order, reverse=True):
        module = Module.load(path, worker, compiler)
        kernels = {(path.parent, symbol) for symbol in module.attributes()}
        if kernels - seen:
            seen |= kernels
            yield path, module


class _FolderReader:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._origins: dict[tuple[Path, str], Kernel] = {}
        self._written: dict[int, float] = {}
        self._earlier: dict[tuple[str, str | None], list[Kernel]] = {}
        self.evidence = Evidence()
        self.obstacles: list[str] = []

    def start_tier(self) -> None:
        self._earlier = {}
        for kernel in self.evidence.kernels:
            self._earlier.setdefault((kernel.kernel, kernel.arch), []).append(kernel)

    def add(self, path: Path, read: Callable[[], Evidence]) -> None:
        name = os.path.relpath(path, self._folder)
        try:
            found = read()
        except NoKernelsError as reason:
            self.obstacles += [] if "no GPU" in str(reason) else [f"{name}: {reason}"]
            self.evidence.gaps += [f"{name}: {reason}"] if ".kpack" in str(reason) else []
            if "-fgpu-rdc" in str(reason):
                self.evidence.notes.append("Kernels of -fgpu-rdc objects count only once linked.")
            return
        except UsageError as error:
            self.evidence.gaps.append(f"{name}: {error}")
            return
        written = path.stat().st_mtime
        for kernel in found.kernels:
            forms = self._earlier.get((kernel.kernel, kernel.arch), [])
            if any(_agree(kernel, one) or self._written[id(one)] >= written for one in forms):
                continue
            if forms:
                self.evidence.notes.append(
                    f"{name} is newer and has other figures: both are listed."
                )
            self._written[id(kernel)] = written
            kernel.unit = kernel.unit or name
            self.evidence.kernels.append(kernel)
            self._origins[path.parent, kernel.kernel] = kernel
        self.evidence.gaps += found.gaps if found.kernels else []
        self.evidence.notes += found.notes

    def add_ir(self, paths: list[Path], worker: Worker, request: ReadOptions) -> None:
        self._earlier = {}
        for path, module in final_modules(paths, worker, request.compiler):
            attributes = module.attributes()
            built = [self._origins.get((path.parent, symbol)) for symbol in attributes]
            if request.compiler or not all(built):
                replaced = {id(kernel) for kernel in built}
                self.evidence.kernels = [k for k in self.evidence.kernels if id(k) not in replaced]
                arch = request.arch or next((kernel.arch for kernel in built if kernel), None)
                self.add(path, partial(read_module, module, worker, replace(request, arch=arch)))
                continue
            for kernel in filter(None, built):
                kernel.attributes = attributes[kernel.kernel]
            self.evidence.notes.append(
                "The figures are from the folder's own code. To replay its IR, give `compiler`."
            )


def _agree(one: Kernel, other: Kernel) -> bool:
    names = (name for name in FIGURES[one.vendor] if name != "vgprs")  # a binary's is approximate
    pairs = ((getattr(one, name), getattr(other, name)) for name in names)
    return all(None in pair or pair[0] == pair[1] for pair in pairs)


def _suffix(name: str) -> str:
    return Path(re.sub(r"(?<=\.so)[.\d]+$", "", name)).suffix


def _is_binary(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(32).startswith(BINARY_MAGICS)


def _natural_order(path: Path) -> str:
    return re.sub(r"\d+", lambda digits: digits.group().zfill(8), str(path))

"""Finds the GPU code in programs, libraries, objects, archives and offload bundles."""

from collections.abc import Callable
from enum import Enum
from pathlib import Path

from kernel_usage.model.errors import UsageError
from kernel_usage.model.kernel import Evidence, Kernel
from kernel_usage.parse.amd.code_object import arch_of_target
from kernel_usage.readers import elf
from kernel_usage.readers.amd_code_object import arch_in_header, code_object_kernels
from kernel_usage.readers.bundles import BUNDLE_MAGIC, COMPRESSED_MAGIC, bundle_entries
from kernel_usage.readers.input_file import InputFile
from kernel_usage.readers.request import NoKernelsError, NotLinkedError, ReadOptions

_BITCODE_MAGIC = b"BC\xc0\xde"
_BITCODE_SECTIONS = (BUNDLE_MAGIC.decode(), ".llvm.offloading")
# A real file nests four deep: archive, object, bundle, code object. A damaged one may hold itself.
_MAX_NESTING = 8


class _Obstacle(Enum):
    """Why some of a file's GPU code gave no kernels. The value continues "It ..."."""

    BITCODE = (
        "holds bitcode (-fgpu-rdc), whose figures exist only after the link. Give the linked file."
    )
    KPACK = "keeps its GPU code in a separate .kpack file. Give its code objects."
    NO_METADATA = (
        "has a code object with neither kernel metadata nor descriptors. Give its assembly, or "
        "the file before it was stripped."
    )
    UNKNOWN_CODE = "has GPU code in a form that we cannot read, such as SPIR-V."


def read_binary(file: InputFile, options: ReadOptions) -> Evidence:
    """The kernels of all the code objects in the file, or else those of its NVIDIA code."""
    path = file.path
    search = _Search(options)
    search.look_into_file(path)

    wants_nvidia = (options.arch or "").startswith("sm_")
    if search.has_cuda and (wants_nvidia or not search.kernels):
        from kernel_usage.readers.cuda_tools import read_cuda_binary  # only NVIDIA code needs it

        return read_cuda_binary(path, options, search.unlinked_cuda_units)
    if not search.kernels:
        raise _why_no_kernels(search, options)
    evidence = Evidence(search.kernels)
    evidence.gaps += [f"Part of {path.name} {obstacle.value}" for obstacle in search.obstacles]
    if search.has_cuda and options.arch is None:
        evidence.gaps.append(f"{path.name} has NVIDIA code too. Give its `arch` to read that.")
    return evidence


def code_object_of(kernel: Kernel, path: Path) -> elf.Elf | None:
    """The AMD code object from which `read_binary` took this kernel, if it is in this file."""
    found: list[bytes] = []

    def keep(file: elf.Elf, kernels: list[Kernel]) -> None:
        if not found and any(_is_same_kernel(one, kernel) for one in kernels):
            found.append(file.content())

    _Search(ReadOptions(kernel.arch), keep).look_into_file(path)
    return elf.Elf(elf.Span.of(found[0])) if found else None


def _is_same_kernel(one: Kernel, wanted: Kernel) -> bool:
    """Several units may have a kernel of one name, each with other code."""
    fields = ("kernel", "effective_vgprs", "total_sgprs", "scratch_size", "vgpr_spill")
    return all(getattr(one, name) in (None, getattr(wanted, name)) for name in fields)


class _Search:
    """Goes down through the containers of one file, and collects what it meets."""

    def __init__(
        self,
        options: ReadOptions,
        on_code_object: Callable[[elf.Elf, list[Kernel]], None] = lambda file, kernels: None,
    ) -> None:
        self._options, self._on_code_object = options, on_code_object
        self.kernels: list[Kernel] = []
        self.other_archs: set[str] = set()
        self.obstacles: dict[_Obstacle, None] = {}  # a set that keeps its order
        self.has_cuda = False
        self.unlinked_cuda_units: set[str | None] = set()

    def look_into_file(self, path: Path) -> None:
        with path.open("rb") as stream:
            unit = path.stem if path.suffix == ".o" else None
            self.look_into(elf.Span(stream, 0, path.stat().st_size), unit)

    def look_into(
        self, span: elf.Span, unit: str | None, arch: str | None = None, nesting: int = 0
    ) -> None:
        """`arch` is what an enclosing bundle says about the span."""
        if nesting > _MAX_NESTING:
            raise elf.damaged()
        start = span.peek(len(BUNDLE_MAGIC))
        if start.startswith(elf.ELF_MAGIC):
            file = elf.Elf(span)
            if file.machine == elf.AMDGPU:
                self._read_code_object(file, unit, arch)
            else:
                self._look_into_host_file(file, unit, nesting)
        elif start.startswith(elf.ARCHIVE_MAGIC):
            for name, member in elf.archive_members(span):
                self.look_into(member, name.removesuffix(".o"), None, nesting + 1)
        elif start.startswith((BUNDLE_MAGIC, COMPRESSED_MAGIC)):
            self._look_into_bundles(span, unit, nesting)
        elif start.startswith(_BITCODE_MAGIC):
            self.obstacles[_Obstacle.BITCODE] = None
        elif arch:
            self.obstacles[_Obstacle.UNKNOWN_CODE] = None

    def _look_into_bundles(self, span: elf.Span, unit: str | None, nesting: int) -> None:
        for name, entry in bundle_entries(span):
            arch = arch_of_target(name)
            if "spirv" in name:
                self.obstacles[_Obstacle.UNKNOWN_CODE] = None
            elif entry.size and self._is_wanted(arch):
                self.look_into(entry, unit, arch, nesting + 1)

    def _look_into_host_file(self, file: elf.Elf, unit: str | None, nesting: int) -> None:
        names = {section.name for section in file.sections}
        if file.machine == elf.CUDA or names & {".nv_fatbin", "__nv_relfatbin"}:
            self.has_cuda = True
            # A linked program keeps its relocatable code too, beside the final code.
            if ".nv_fatbin" not in names and (file.is_relocatable or "__nv_relfatbin" in names):
                self.unlinked_cuda_units.add(unit)
        if ".rocm_kpack_ref" in names:
            self.obstacles[_Obstacle.KPACK] = None
        elif ".hip_fatbin" in names:
            for section in file.named(".hip_fatbin"):
                self.look_into(section, unit, None, nesting + 1)
        elif any(name.startswith(_BITCODE_SECTIONS) for name in names):
            self.obstacles[_Obstacle.BITCODE] = None

    def _read_code_object(self, file: elf.Elf, unit: str | None, arch: str | None) -> None:
        arch = arch_in_header(file) or arch
        if not self._is_wanted(arch):
            return
        kernels = code_object_kernels(file, arch or self._options.arch)
        if kernels is None:
            self.obstacles[_Obstacle.NO_METADATA] = None
            return
        for kernel in kernels:
            kernel.unit = unit
        self.kernels += kernels
        self._on_code_object(file, kernels)

    def _is_wanted(self, arch: str | None) -> bool:
        if arch and not self._options.wants(arch):
            self.other_archs.add(arch)
            return False
        return True


def _why_no_kernels(search: _Search, options: ReadOptions) -> UsageError:
    for obstacle in search.obstacles:
        if obstacle is not _Obstacle.BITCODE:
            return UsageError(f"It {obstacle.value}")
    if search.obstacles:
        return NotLinkedError(f"It {_Obstacle.BITCODE.value}")
    if search.other_archs:
        return options.no_such_arch(sorted(search.other_archs))
    return NoKernelsError("It holds no GPU kernels. Give a file built from HIP or CUDA code.")

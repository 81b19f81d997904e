"""Kernels from finished AMD artefacts: programs, libraries, objects, archives and code objects."""

from pathlib import Path

import msgpack

from kernel_usage.model.errors import UsageError
from kernel_usage.model.kernel import Evidence
from kernel_usage.parse.code_object import arch_of_target, kernel_from_metadata
from kernel_usage.readers import elf
from kernel_usage.readers.bundles import BUNDLE_MAGIC, COMPRESSED_MAGIC, bundle_entries
from kernel_usage.readers.cuda_tools import read_cuda_binary
from kernel_usage.readers.request import NoKernelsError, ReadOptions

BINARY_MAGICS = (elf.ELF_MAGIC, elf.ARCHIVE_MAGIC, BUNDLE_MAGIC, COMPRESSED_MAGIC)
_METADATA_NOTE = 32
_BITCODE = (
    "holds bitcode (-fgpu-rdc), whose figures exist only after the link. Give the linked file."
)


def read_binary(path: Path, request: ReadOptions) -> Evidence:
    reader = _BinaryReader(request)
    with path.open("rb") as file:
        unit = path.name.removesuffix(".o") if path.suffix == ".o" else None
        reader.read(elf.Span(file, 0, path.stat().st_size), unit, None)
    if reader.evidence.kernels:
        if reader.obstacle:
            reader.evidence.gaps.append(f"Part of {path.name} {reader.obstacle}")
        return reader.evidence
    if reader.has_cuda:
        return read_cuda_binary(path, request)
    if reader.other_archs:
        raise request.no_such_arch(sorted(reader.other_archs))
    raise NoKernelsError(
        f"It {reader.obstacle or 'holds no GPU kernels. Give a file built from HIP code.'}"
    )


class _BinaryReader:
    def __init__(self, request: ReadOptions) -> None:
        self._request = request
        self.evidence = Evidence()
        self.other_archs: set[str] = set()
        self.obstacle: str | None = None
        self.has_cuda = False

    def read(self, span: elf.Span, unit: str | None, arch: str | None) -> None:
        start = span.peek(len(BUNDLE_MAGIC))
        if start.startswith(elf.ELF_MAGIC):
            self._read_elf(elf.Elf(span), unit, arch)
        elif start.startswith(elf.ARCHIVE_MAGIC):
            for name, member in elf.archive_members(span):
                self.read(member, name.removesuffix(".o"), None)
        elif start.startswith((BUNDLE_MAGIC, COMPRESSED_MAGIC)):
            for name, entry in bundle_entries(span):
                if entry.size and self._is_wanted(arch_of_target(name)):
                    self.read(entry, unit, arch_of_target(name))
        elif start.startswith(b"BC\xc0\xde") and arch:
            self.obstacle = _BITCODE

    def _read_elf(self, file: elf.Elf, unit: str | None, arch: str | None) -> None:
        if file.machine == elf.AMDGPU:
            notes = list(file.notes(b"AMDGPU", _METADATA_NOTE))
            if not notes:
                self.obstacle = "has no kernel metadata (code object v2?). Build it again."
            for note in notes:
                self._read_metadata(note, unit, arch)
            return
        names = [section.name for section in file.sections]
        self.has_cuda |= file.machine == elf.CUDA or ".nv_fatbin" in names
        if ".rocm_kpack_ref" in names:
            self.obstacle = "keeps its GPU code in a separate .kpack file. Give its code objects."
        elif ".hip_fatbin" in names:
            for section in file.named(".hip_fatbin"):
                self.read(section, unit, None)
        elif any(name.startswith((BUNDLE_MAGIC.decode(), ".llvm.offloading")) for name in names):
            self.obstacle = _BITCODE

    def _read_metadata(self, note: bytes, unit: str | None, arch: str | None) -> None:
        try:
            metadata = msgpack.unpackb(note)
            arch = arch_of_target(metadata.get("amdhsa.target", "")) or arch
            may_have_dynamic_lds = b"hidden_dynamic_lds_size" in note
            for entry in metadata.get("amdhsa.kernels", ()) if self._is_wanted(arch) else ():
                dynamic_lds = may_have_dynamic_lds and "hidden_dynamic_lds" in str(
                    entry.get(".args")
                )
                kernel = kernel_from_metadata(entry, arch, dynamic_lds)
                kernel.unit = unit
                self.evidence.kernels.append(kernel)
        except (ValueError, KeyError, TypeError, AttributeError):
            raise UsageError("Its kernel metadata is damaged. Build or copy it again.") from None

    def _is_wanted(self, arch: str | None) -> bool:
        if arch and not self._request.wants(arch):
            self.other_archs.add(arch)
            return False
        return True

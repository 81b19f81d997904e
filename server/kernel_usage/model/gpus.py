"""The GPU table. A new GPU is one name in one entry."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from functools import lru_cache

from kernel_usage.model.errors import UsageError

KIB = 1024


@dataclass(frozen=True, eq=False)
class AmdGpu:
    """Register counts are per lane of one SIMD; LDS and barriers are per CU (per WGP on RDNA)."""

    family: str
    max_waves: int
    wave_size: int
    vgpr_file: int
    vgpr_granule: int
    lds_pool: int
    barriers: int
    lds_per_workgroup: int = 64 * KIB
    lds_granule: int = 512
    vgprs_per_wave: int = 256
    simds: int = 4
    agprs: str = "none"  # "separate": a file of their own; "unified": they share the VGPR file
    sgprs_limit_waves: bool = False
    has_wave64_and_cu_modes: bool = False

    def in_mode(self, wave_size: int | None, cu_mode: bool | None) -> AmdGpu:
        """The same chip as a kernel compiled for wave64 or for CU mode sees it."""
        gpu = self
        if self.has_wave64_and_cu_modes and wave_size == 64:
            file, granule = self.vgpr_file // 2, self.vgpr_granule // 2
            gpu = replace(gpu, wave_size=64, vgpr_file=file, vgpr_granule=granule)
        if self.has_wave64_and_cu_modes and cu_mode:
            pool = self.lds_pool // 2
            gpu = replace(gpu, simds=2, lds_pool=pool, barriers=self.barriers // 2)
            gpu = replace(gpu, lds_per_workgroup=min(pool, self.lds_per_workgroup))
        return gpu

    def effective_vgprs(self, vgprs: int, agprs: int) -> int:
        """The register count that decides occupancy."""
        if agprs and self.agprs == "unified":
            return round_up(vgprs, 4) + agprs
        return max(vgprs, agprs)

    def waves_by_vgprs(self, effective_vgprs: int) -> int:
        """The waves per SIMD that the register file alone allows."""
        allocated = round_up(max(effective_vgprs, 1), self.vgpr_granule)
        return max(1, min(self.max_waves, self.vgpr_file // allocated))

    def vgprs_for_waves(self, waves: int) -> int:
        """The most effective VGPRs that still allow this many waves."""
        share = self.vgpr_file // waves // self.vgpr_granule * self.vgpr_granule
        return min(share, self.vgprs_per_wave)

    def cliffs(self) -> list[tuple[int, int]]:
        """Each step of the occupancy staircase, as (most effective VGPRs, waves)."""
        tops = sorted({self.vgprs_for_waves(waves) for waves in range(1, self.max_waves + 1)})
        return [(top, self.waves_by_vgprs(top)) for top in tops]


@dataclass(frozen=True)
class NvidiaGpu:
    """Limits of one SM."""

    family: str
    max_warps: int
    max_blocks: int
    shared_memory: int
    shared_reserved_per_block: int = KIB
    shared_granule: int = 128

    @property
    def shared_per_block(self) -> int:
        """The most shared memory that one block can ask for."""
        return self.shared_memory - self.shared_reserved_per_block


def round_up(value: int, step: int) -> int:
    """The least multiple of `step` that is not below `value`."""
    return -(-value // step) * step


_GCN = AmdGpu("GCN 5", 10, 64, 256, 4, 64 * KIB, 16, sgprs_limit_waves=True)
_CDNA = replace(_GCN, max_waves=8, vgpr_file=512, vgpr_granule=8, vgprs_per_wave=512)
_CDNA = replace(_CDNA, agprs="unified")
_RDNA = AmdGpu("RDNA 2", 16, 32, 1024, 16, 128 * KIB, 32, lds_granule=KIB)
_RDNA = replace(_RDNA, has_wave64_and_cu_modes=True)
_RDNA_LARGE = replace(_RDNA, vgpr_file=1536, vgpr_granule=24)

AMD_FAMILIES = {
    "gfx900 gfx902 gfx904 gfx906 gfx909 gfx90c": _GCN,
    "gfx908": replace(_GCN, family="CDNA 1", agprs="separate"),
    "gfx90a": replace(_CDNA, family="CDNA 2"),
    "gfx940 gfx941 gfx942": replace(_CDNA, family="CDNA 3"),
    "gfx950": replace(
        _CDNA, family="CDNA 4", lds_pool=160 * KIB, lds_per_workgroup=160 * KIB, lds_granule=1280
    ),
    "gfx1010 gfx1011 gfx1012 gfx1013": replace(
        _RDNA, family="RDNA 1", max_waves=20, vgpr_granule=8, lds_granule=512
    ),
    "gfx1030 gfx1031 gfx1032 gfx1033 gfx1034 gfx1035 gfx1036": _RDNA,
    "gfx1100 gfx1101 gfx1151": replace(_RDNA_LARGE, family="RDNA 3"),
    "gfx1102 gfx1103 gfx1150 gfx1152 gfx1153 gfx1154": replace(_RDNA, family="RDNA 3"),
    "gfx1170 gfx1171 gfx1172": replace(_RDNA, family="GFX11.7"),
    "gfx1200 gfx1201": replace(_RDNA_LARGE, family="RDNA 4"),
    "gfx1250 gfx1251": AmdGpu(
        "GFX12.5", 16, 32, 1024, 16, 320 * KIB, 16, 320 * KIB, 2048, vgprs_per_wave=1024
    ),
    "gfx1310": replace(_RDNA, family="GFX13", lds_pool=192 * KIB, lds_per_workgroup=192 * KIB),
}
NVIDIA_FAMILIES = {
    "sm_75": NvidiaGpu("Turing", 32, 16, 64 * KIB, 0, 256),
    "sm_80": NvidiaGpu("Ampere", 64, 32, 164 * KIB),
    "sm_86 sm_88": NvidiaGpu("Ampere", 48, 16, 100 * KIB),
    "sm_87": NvidiaGpu("Ampere", 48, 16, 164 * KIB),
    "sm_89": NvidiaGpu("Ada", 48, 24, 100 * KIB),
    "sm_90": NvidiaGpu("Hopper", 64, 32, 228 * KIB),
    "sm_100 sm_103": NvidiaGpu("Blackwell", 64, 32, 228 * KIB),
    "sm_107": NvidiaGpu("Compute 10.7", 32, 16, 328 * KIB),
    "sm_101 sm_110": NvidiaGpu("Blackwell", 48, 24, 228 * KIB),
    "sm_120 sm_121": NvidiaGpu("Blackwell", 48, 24, 100 * KIB),
}
# Targets that are no chip of their own, and the chip whose limits the compiler gives each.
GENERIC_TARGETS = {
    "gfx9-generic": "gfx900",
    "gfx9-4-generic": "gfx942",
    "gfx10-1-generic": "gfx1010",
    "gfx10-3-generic": "gfx1030",
    "gfx11-generic": "gfx1102",
    "gfx11-7-generic": "gfx1102",
    "gfx12-generic": "gfx1200",
    "gfx12-5-generic": "gfx1250",
    "gfx1250-strict": "gfx1250",
    "gfx13-generic": "gfx1310",
}
AMD_CHIPS = {name: gpu for names, gpu in AMD_FAMILIES.items() for name in names.split()}
AMD_GPUS = {**AMD_CHIPS, **{name: AMD_CHIPS[like] for name, like in GENERIC_TARGETS.items()}}
NVIDIA_GPUS = {name: gpu for names, gpu in NVIDIA_FAMILIES.items() for name in names.split()}
# People remember an Instinct GPU by these names.
_PRODUCTS = {
    "gfx906": "MI50, MI60",
    "gfx908": "MI100",
    "gfx90a": "MI200, MI210, MI250",
    "gfx942": "MI300, MI308, MI325",
    "gfx950": "MI350, MI355",
}

AMD_ARCH = r"gfx(?:\d+(?:-\d+)?-generic|\d[0-9a-f]{2,3}(?:-strict)?)"
_ARCH = re.compile(rf"{AMD_ARCH}(?::(?:xnack|sramecc)[+-])*|sm_\d{{2,3}}[af]?")


def check_arch(arch: str) -> str:
    """A well-formed architecture name. It need not be in the table."""
    name = arch.strip().lower()
    if not _ARCH.fullmatch(name):
        raise UsageError(
            f"{arch!r} is not a GPU architecture. Give one, such as gfx942 (MI300), "
            "gfx950 (MI350), gfx90a:xnack- (MI200) or sm_90."
        )
    return name


def check_archs(archs: str) -> list[str]:
    """One architecture, or several with commas between them."""
    names = list(dict.fromkeys(map(check_arch, archs.split(","))))
    if len(set(map(chip, names))) < len(names):
        raise UsageError(f"{archs!r} names one GPU twice. Build for each and use compare.")
    return names


def chip(arch: str) -> str:
    """The architecture without its features: gfx90a for gfx90a:xnack-, sm_90 for sm_90a."""
    return arch.rstrip("af") if arch.startswith("sm_") else arch.partition(":")[0]


@lru_cache(maxsize=256)
def products_of(archs: str) -> str | None:
    """The products that have any architecture which the text names; None if we know of none."""
    return ", ".join(names for arch, names in _PRODUCTS.items() if arch in archs) or None


def archs_named_in(text: str) -> list[str]:
    """The GPUs that a sentence names, as architectures or as products such as MI300X."""
    found: list[str] = []
    for name, number in re.findall(rf"\b(?:({AMD_ARCH})\b|mi[ -]?(\d{{2,3}}))", text.lower()):
        of_product = (
            arch for arch, names in _PRODUCTS.items() if f"MI{number}" in names.split(", ")
        )
        found += [name] if name else of_product
    return list(dict.fromkeys(found))


def amd_gpu(
    arch: str | None, wave_size: int | None = None, cu_mode: bool | None = None
) -> AmdGpu | None:
    """The limits for a kernel compiled in this mode; None if the GPU is not in the table."""
    gpu = AMD_GPUS.get(chip(arch)) if arch else None
    return gpu.in_mode(wave_size, cu_mode) if gpu else None


def nvidia_gpu(arch: str | None) -> NvidiaGpu | None:
    """The limits of one SM; None if the GPU is not in the table."""
    return NVIDIA_GPUS.get(chip(arch)) if arch else None


# Of the usual product with each: one die of an MI250X, an MI300X, and an MI355X.
COMPUTE_UNITS = {"gfx90a": 110, "gfx942": 304, "gfx950": 256}

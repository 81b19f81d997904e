#!/usr/bin/env python3
# Generated from server/kernel_usage by scripts/generate. Change it there.
"""Reports on a build log with LLVM's kernel-resource-usage remarks. Needs Python 3.8, no more.

cat parse_resource_usage.py | docker exec -i CONTAINER python3 - LOG --target T --arch A
"""

from __future__ import annotations

import argparse
import codecs
import contextlib
import csv
import difflib
import errno
import fnmatch
import glob
import hashlib
import io
import itertools
import json
import operator
import os
import re
import shutil
import subprocess
import sys
import threading
import time
import zlib
from bisect import bisect_left
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import lru_cache
from itertools import islice
from math import ceil
from operator import attrgetter
from pathlib import Path
from typing import (
    IO,
    Any,
    Callable,
    Dict,
    Iterable,
    Iterator,
    List,
    Literal,
    Mapping,
    NamedTuple,
    Sequence,
    TypedDict,
    Union,
)

# --------------------------------------------------------------------------------------------------
# The summary of a kernel's instructions. A run keeps it, so runs compare without assembly.

CodeChange = Literal["identical", "renumbered", "reordered", "different"]

# The `data` of a kernel that reads constants which we cannot see.
UNKNOWN_DATA = "unknown"
# The `spill` of an access to private memory that may be a spill, or may be a variable's.
UNDETERMINED = "undetermined"
# The kinds of hazard.
LOAD, LDS_LOAD, EARLY_CLOBBER = "load", "lds_load", "early_clobber"
LDS_RACE, WAIT_STATES = "lds_race", "wait_states"
OUR_FAULT = "of a fault in our model"  # starts a reason why a figure is unknown


class LoopCost(TypedDict):
    """One iteration of one wave. See `isa/loop_cost.py`."""

    flops: int  # of its matrix instructions, or without any of its vector ones
    matrix_cycles: int | None
    vector_cycles: int
    lds_cycles: int | None
    memory_bytes: int
    memory_cycles: int
    wave_cycles: int  # if no other wave runs while it waits
    stalls: dict[str, int]  # the parts of those in which it waits for "memory" and for the "lds"
    instructions: int
    bunches: dict[str, int]  # the most accesses of each kind between two matrix instructions


class _Counts(TypedDict):
    digest: str  # of the instructions, with those of its callees
    mix: dict[str, int]  # instructions by kind
    matrix: dict[str, int]  # matrix instructions by shape
    spills: dict[str, int]  # instructions by `Instruction.spill`
    spills_in_loops: dict[str, int]


class Code(_Counts, total=False):
    """The summary of a kernel's instructions. It is stored and sent as JSON."""

    bytes: int | None
    only_traps: bool  # no path gets to its end without one
    stores: int  # instructions that write global memory
    data: str  # a digest of the constants that it reads, or UNKNOWN_DATA
    form: str  # "disassembly", "ptx" or "sass", which spell instructions in their own ways
    file: str  # the kept listing
    hazards: list[dict[str, Any]]  # a few examples, as `Hazard.as_record` gives them
    hazards_unknown: str  # why there may be more, in words that can follow "because"
    races_unknown: str  # why `races_searched` is false, likewise
    spills_in_main_loop: dict[str, int]  # if it has one
    main_loop: LoopCost  # likewise
    unknown_ways: int  # among the LDS accesses that `bank_conflict` is about
    why_ways_unknown: str  # for most of those, in words that can follow "because"
    # From a launch on the emulator: its `dynamic_lds` and `occupancy`, and by the number of each
    # instruction that touched LDS, the most ways that it had.
    launch: dict[str, int]
    measured_ways: dict[str, int]
    has_arrays_in_lds: bool  # the compiler has moved private arrays there
    # Digests without register numbers: of all; without the waits; and without their order too.
    likeness: list[str]
    needs_assembler: bool  # macros or encoded words hide some instructions
    virtual_registers: int  # in PTX


NO_CODE: Code = {"digest": "", "mix": {}, "matrix": {}, "spills": {}, "spills_in_loops": {}}


def hazard_kinds(code: Code | None) -> set[str]:
    """Each kind that it has is among its examples."""
    return {one.get("kind", LOAD) for one in (code or NO_CODE).get("hazards", ())}


def code_identity(code: Code | None) -> tuple[str, str | None] | None:
    """Equal for two kernels whose instructions and constants cannot be told apart."""
    return (code["digest"], code.get("data")) if code else None


def code_change(old: Code | None, new: Code | None) -> CodeChange | None:
    """None if a side does not show enough, as a run of an earlier release may not."""
    is_same = is_same_code(old, new)
    if is_same is None or not old or not new:
        return None
    if is_same or old.get("data") != new.get("data"):
        return "identical" if is_same else "different"
    if "likeness" not in old or "likeness" not in new:
        work = [{**code["mix"], "waits": 0} for code in (old, new)]
        return None if work[0] == work[1] else "different"
    same_sequence, same_order, same_work = map(operator.eq, old["likeness"], new["likeness"])
    if same_sequence:
        return "renumbered"
    return "reordered" if same_work and not same_order else "different"


def is_same_code(old: Code | None, new: Code | None) -> bool | None:
    """None if one side does not show its instructions in that form, or the data that they read."""
    if not old or not new or old.get("form") != new.get("form"):
        return None
    if old["digest"] != new["digest"]:
        return False
    data = old.get("data"), new.get("data")
    return None if data.count(None) == 1 or UNKNOWN_DATA in data else data[0] == data[1]


# --------------------------------------------------------------------------------------------------
# What a project's source says about its kernels' names: a symbol holds only their values.

_FORMAT = 1


class TemplateParameter(NamedTuple):
    """One parameter of a template."""

    name: str | None  # None if it has none, or if we cannot be sure of it
    kind: str  # "type", "bool", "number" or "any"
    is_pack: bool = False
    default: str | None = None
    elements: Sequence[str] = ()  # where a specialisation takes a sequence apart: their names


class Template(NamedTuple):
    """One declaration of a class template or a function template."""

    scope: str  # the innermost namespace or class around it
    is_function: bool
    parameters: Sequence[TemplateParameter]


class Enumeration(NamedTuple):
    """One `enum`."""

    scope: str
    names: dict[str, str]  # by their value, in decimal


class InstanceRow(NamedTuple):
    """One row of an instance list, such as `DeviceGemmXdl<F16, ..., 256, 128, ...>`."""

    location: str  # file:line, relative to the checkout
    values: dict[str, str]  # numbers, shapes, truth values and enumerators, by parameter
    types: dict[str, str]  # these may be aliases, so they prove nothing where they differ


@dataclass(eq=False)
class Declarations:
    """All that is known for the kernels of one source. A run keeps its own copy."""

    templates: dict[str, list[Template]] = field(default_factory=dict)
    enumerations: dict[str, list[Enumeration]] = field(default_factory=dict)
    rows: list[InstanceRow] = field(default_factory=list)
    rows_of_unit: dict[str, list[int]] = field(default_factory=dict)  # indices into `rows`
    # The labels that the compiled units have among all of the target's.
    unit_labels: dict[str, str] = field(default_factory=dict)
    type_strings: list[str] = field(default_factory=list)  # see parse/cpp/type_strings.py

    def to_data(self) -> dict[str, Any]:
        """What JSON can hold, and `from_data` restores."""
        return {"format": _FORMAT, **vars(self)}

    @classmethod
    def from_data(cls, data: Any) -> Declarations | None:
        """None if the data is missing, damaged or of another format: names are only an aid."""
        try:
            if data["format"] != _FORMAT:
                return None
            return cls(
                {name: list(map(_template, some)) for name, some in data["templates"].items()},
                {
                    n: [Enumeration(*one) for one in some]
                    for n, some in data["enumerations"].items()
                },
                [InstanceRow(*row) for row in data["rows"]],
                dict(data["rows_of_unit"]),
                dict(data["unit_labels"]),
                list(data.get("type_strings", ())),
            )
        except (AttributeError, KeyError, TypeError, ValueError):
            return None


def merged(first: Declarations | None, second: Declarations) -> Declarations:
    """The declarations of two builds of one checkout, such as for two GPUs."""
    if first is None:
        return second
    rows = {row.location: row for row in (*first.rows, *second.rows)}
    numbers = {location: number for number, location in enumerate(rows)}
    rows_of_unit: dict[str, list[int]] = {}
    for part in (first, second):
        for unit, indices in part.rows_of_unit.items():
            own = {numbers[part.rows[index].location] for index in indices}
            rows_of_unit[unit] = sorted(own.union(rows_of_unit.get(unit, ())))
    return Declarations(
        {**second.templates, **first.templates},
        {**second.enumerations, **first.enumerations},
        list(rows.values()),
        rows_of_unit,
        {**second.unit_labels, **first.unit_labels},
        sorted({*first.type_strings, *second.type_strings}),
    )


def _template(data: Sequence[Any]) -> Template:
    scope, is_function, parameters = data
    return Template(scope, is_function, [TemplateParameter(*one) for one in parameters])


# --------------------------------------------------------------------------------------------------
# The errors that users see, one class for each kind that a caller treats in its own way.


class UsageError(Exception):
    """A failure whose message names the cause and the remedy. It is shown without a traceback."""


class UnknownArgument(UsageError):
    """A tool has no such argument. To a Python program, that is a TypeError."""


class FailureKind(str, Enum):
    """Decided from exit statuses, signals and the form of a diagnostic, never from its wording."""

    BAD_INPUT = "bad_input"
    SYSTEM = "system"  # the operating system refused, as for a missing file
    DISK_FULL = "disk_full"
    CONFIGURE = "configure"
    MISSING_TARGET = "missing_target"
    GENERATOR = "generator"
    UNSUPPORTED_GPU = "unsupported_gpu"
    UNKNOWN_OPTION = "unknown_option"
    COMPILE_ERROR = "compile_error"
    MISSING_FILE = "missing_file"  # a compile error: the source or an include was not found
    COMPILER_CRASH = "compiler_crash"
    OUT_OF_MEMORY = "out_of_memory"
    TIMED_OUT = "timed_out"
    NEEDS_LINK = "needs_link"  # the code is generated only when the whole program is linked
    WORKER_LOST = "worker_lost"
    INTERNAL = "internal"  # a bug of ours


@dataclass(frozen=True)
class Failure:
    """A failure as a value, for work that goes on without the part that failed."""

    kind: FailureKind
    message: str


class BuildError(UsageError):
    """A failure that ends a request to the worker. It keeps its kind on the way to the caller."""

    def __init__(self, kind: FailureKind, message: str) -> None:
        super().__init__(message)
        self.kind = kind


class MissingTarget(BuildError):
    """The project has no such target. That is in order for one of several GPUs, or a baseline."""

    def __init__(self, message: str) -> None:
        super().__init__(FailureKind.MISSING_TARGET, message)


def error_of(kind: FailureKind, message: str) -> BuildError:
    """The error that a failure was, before it went to another process as a value."""
    is_missing = kind is FailureKind.MISSING_TARGET
    return MissingTarget(message) if is_missing else BuildError(kind, message)


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence with the names nearest to `word`, or nothing."""
    names = sorted(known)
    near = [name for name in names if name in word.split("_")]
    near += difflib.get_close_matches(word, names, n=3)
    near += [name for name in names if word and word in name][:3]
    return f" Did you mean {', '.join(dict.fromkeys(near))}?" if near else ""


def check_format(found: object, newest: int, what: str) -> None:
    """Refuses stored data of a format that only a later release can read."""
    if not isinstance(found, int):
        raise UsageError(f"{what} has {found!r} for its format, which must be a whole number.")
    if found > newest:
        raise UsageError(
            f"{what} has format {found!r}, and this version reads up to {newest}. "
            "Upgrade ck-kernel-resource-usage."
        )


def explain_os_error(error: OSError) -> str:
    """The error with its file, and with the remedy where there is a usual one."""
    remedies = {
        errno.ENOSPC: "The disk is full: free some space (`kernel-usage storage --clean`).",
        errno.EDQUOT: "The disk quota is used up: free some space.",
        errno.EROFS: "It is read-only: use a writable place.",
        errno.EACCES: "Check its owner and permissions.",
        errno.ENOENT: "Check the path.",
    }
    subject = f"{error.filename}: " if error.filename else ""
    return f"{subject}{error.strerror or error}. {remedies.get(error.errno or 0, '')}".strip()


# --------------------------------------------------------------------------------------------------
# The GPU table. A new GPU is one name in one entry.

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


# --------------------------------------------------------------------------------------------------
# One of several parts into which a target's units are divided, for as many machines.

_SHARD = re.compile(r"([0-9]{1,6})/([0-9]{1,6})")


@dataclass(frozen=True)
class Shard:
    """The units whose names lie in one range. Only a worker can say which range that is."""

    number: int  # from 1
    count: int
    arch: str | None = None  # a shard may hold no kernel that would tell it
    division: str | None = None  # a digest of the names of all the units that were divided
    is_of_subset: bool = False  # those were only some of the target's
    edits: str | None = None  # a digest of the checkout's uncommitted edits
    start: str = ""
    stop: str | None = None

    def __str__(self) -> str:
        return f"{self.number}/{self.count}"

    def holds(self, name: str) -> bool:
        return self.start <= name and (self.stop is None or name < self.stop)


def parse_shard(text: str) -> Shard:
    """Reads the form `3/8`."""
    found = _SHARD.fullmatch(text.strip())
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise UsageError(
            f"`shard` is {text[:40]!r}. For the third of eight, counted from 1, give 3/8."
        )
    return Shard(int(found[1]), int(found[2]))


# --------------------------------------------------------------------------------------------------
# The kernel record, and what a source says about its kernels.

# Each vendor's figures: the name in CSV and JSON, and the heading in a table.
FIGURES = {
    "amd": {
        "vgprs": "VGPR",
        "agprs": "AGPR",
        "effective_vgprs": "Eff. VGPR",
        "total_sgprs": "SGPR",
        "scratch_size": "Scratch B",
        "occupancy": "Waves",
        "sgpr_spill": "SGPR spill",
        "vgpr_spill": "VGPR spill",
        "lds_size": "LDS B",
        "dynamic_stack": "Dyn. stack",
    },
    "nvidia": {
        "registers": "Registers",
        "spill_stores": "Spill stores B",
        "spill_loads": "Spill loads B",
        "stack_frame": "Stack frame B",
        "shared_memory": "Shared B",
        "barriers": "Barriers",
        "dynamic_stack": "Dyn. stack",
    },
}
# These are counted from instructions, and so are neither in a log nor in a CSV.
HAZARD_FIGURES = {"hazards": "Hazards", "certain_hazards": "Certain hazards"}
LOOP_FIGURES = {"bank_conflict": "Bank conflict", "loop_spills": "Loop spills"}
TIMES = ("time_us", "calls", "time_share")
HEADINGS = {**FIGURES["amd"], **FIGURES["nvidia"], **HAZARD_FIGURES, **LOOP_FIGURES}
COVERAGE = "coverage"  # the column of a CSV that lacks some of its target's kernels


# A spreadsheet runs a cell that starts like this; an apostrophe before it keeps it text.
FORMULA = re.compile(r"'*[=+\-@\t\r]")


_OPTIONAL = ("agprs", "effective_vgprs", "barriers", "dynamic_stack")
_ESSENTIAL = {vendor: [n for n in names if n not in _OPTIONAL] for vendor, names in FIGURES.items()}
_ESSENTIAL_VALUES = {vendor: attrgetter(*names) for vendor, names in _ESSENTIAL.items()}


@dataclass
class Kernel:
    """One kernel of one unit for one architecture. `None` is unknown, and never means 0."""

    kernel: str
    source: str | None = None
    unit: str | None = None
    arch: str | None = None

    # In the order of LLVM's remarks.
    total_sgprs: int | None = None
    vgprs: int | None = None
    agprs: int | None = None
    scratch_size: int | None = None
    dynamic_stack: bool | None = None
    occupancy: int | None = None
    sgpr_spill: int | None = None
    vgpr_spill: int | None = None
    lds_size: int | None = None
    effective_vgprs: int | None = None

    vendor: str = "amd"
    registers: int | None = None
    spill_stores: int | None = None
    spill_loads: int | None = None
    stack_frame: int | None = None
    shared_memory: int | None = None
    barriers: int | None = None

    # Known from assembly, binaries or IR, but not from a log.
    workgroup_size: int | None = None
    workgroup_shape: Sequence[int] = ()  # x, y and z, if the kernel requires them
    workgroup: Sequence[int] = ()  # x, y and z, if the user has said how it is launched
    takes_y: bool | None = None  # its workgroups may have more than one dimension
    wavefront_size: int | None = None
    cu_mode: bool | None = None
    dynamic_lds: bool | None = None
    code: Code | None = None
    attributes: dict[str, str] | None = None
    # The effective VGPRs that the kernel descriptor allocates, where the metadata says otherwise.
    allocated_vgprs: int | None = None
    # The part of `lds_size` or `shared_memory` that is added at launch, where the source tells it.
    dynamic_lds_bytes: int | None = None
    # Registers that may get or give a wrong value for want of a wait, and those that must.
    hazards: int | None = None
    certain_hazards: int | None = None
    races_searched: bool | None = None  # those between waves, on all of its accesses to LDS
    # In its main loop: the most ways of an LDS access, and the spill instructions.
    bank_conflict: int | None = None
    loop_spills: int | None = None

    # From a profile: the totals of its dispatches, and its part of the time of all kernels.
    time_us: float | None = None
    calls: int | None = None
    time_share: float | None = None

    # Set where one record stands for identical copies of a kernel in several units.
    copies: int | None = None
    copy_units: Sequence[str] = ()

    derived: Sequence[str] = ()  # the figures that are from our model, not from the compiler
    approximate: Sequence[str] = ()  # the figures that the source gives only roughly
    label: str = ""
    declarations: Declarations | None = field(default=None, repr=False, compare=False)

    def settle_effective_vgprs(self) -> None:
        """Once `arch` is set: checks that the figures fit it, and counts VGPRs and AGPRs as one."""
        gpu = amd_gpu(self.arch)
        has_impossible_agprs = gpu and self.agprs and gpu.agprs == "none"
        has_impossible_waves = gpu and self.occupancy and self.occupancy > gpu.max_waves
        if has_impossible_agprs or has_impossible_waves:
            raise UsageError(
                f"These figures cannot be for {self.arch}: a kernel has more AGPRs or waves than "
                "it allows. Give the `arch` that they were built for."
            )
        if self.effective_vgprs is not None or self.vgprs is None:
            return
        if self.agprs == 0 or (gpu and gpu.agprs == "none"):
            self.effective_vgprs = self.vgprs
        elif gpu and self.agprs is not None:
            self.effective_vgprs = gpu.effective_vgprs(self.vgprs, self.agprs)

    def unknown_figures(self) -> list[str]:
        """Figures that should be there and are not. Some targets and compilers have no others."""
        values = _ESSENTIAL_VALUES[self.vendor](self)
        if None not in values:
            return []
        return [name for name, value in zip(_ESSENTIAL[self.vendor], values) if value is None]

    def to_record(self) -> dict[str, Any]:
        """What `Kernel(**record)` restores. It leaves out what belongs to the whole source."""
        return {
            name: value
            for name, value in vars(self).items()
            if value is not None and value != () and name not in ("label", "declarations")
        }


@dataclass(frozen=True)
class Origin:
    """What kernels were built from, how and when. `None` is unknown."""

    revision: str | None = None
    dirty: bool | None = None  # the checkout had changed or untracked files
    options: list[str] | None = None  # as on the command line
    date: str | None = None  # ISO 8601: when the run started, or when the file was written

    @property
    def has_sample(self) -> bool:
        """Whether `sample` was given, which is all that older runs and reports tell of that."""
        return any(option.startswith("--sample ") for option in self.options or ())


def date_text(seconds: float) -> str:
    """A time since the epoch, as ISO 8601 in UTC."""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


@dataclass
class Evidence:
    """The kernels of one source. `gaps` say why some may be missing, which makes it incomplete."""

    kernels: list[Kernel] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    target: str | None = None
    subset: bool = False  # only chosen units were compiled
    compiler: str | None = None
    declarations: Declarations | None = None  # they name the kernels' template parameters
    origin: Origin = Origin()
    shard: Shard | None = None
    may_be_empty: bool = False  # it is all that a difference reaches on one side
    is_sample: bool = False  # the subset was chosen by chance, and not by the user
    arch: str | None = None  # what it was built or read for, even if it has no kernel
    is_unvouched: bool = False  # it could lack kernels without any sign of that

    @property
    def is_complete(self) -> bool:
        """No kernels at all are no answer, but a shard may well have none."""
        return bool(self.kernels or self.shard or self.may_be_empty) and not self.gaps

    @property
    def vendor(self) -> str:
        """Whose figures the kernels have: "amd" or "nvidia". A source never mixes the two."""
        return self.kernels[0].vendor if self.kernels else "amd"

    @property
    def archs(self) -> list[str]:
        """The architectures that the kernels name, sorted."""
        return sorted({kernel.arch for kernel in self.kernels if kernel.arch})


def kernel_digest(kernel: Kernel) -> str:
    """Equal for two AMD kernels with the same figures and instructions, whatever their names."""
    return repr([code_identity(kernel.code), *(getattr(kernel, name) for name in FIGURES["amd"])])


# --------------------------------------------------------------------------------------------------
# An answer laid out for reading, before it becomes terminal text, Markdown or HTML.


@dataclass
class Heading:
    """The title of a section, or with level 1 of the document."""

    text: str
    level: int = 2


@dataclass
class Paragraph:
    """Running text. Each format has its own way to show the tone."""

    text: str
    tone: str = "plain"  # or "lead", "warning", "serious", "finding-<severity>"


@dataclass
class Table:
    """Rows of plain values, in which None is unknown."""

    headings: Sequence[str]
    rows: Sequence[Sequence[object]]


@dataclass
class Listing:
    """Text whose lines and spaces are kept as they are."""

    text: str


@dataclass
class Picture:
    """A part that only a page can show. The other formats show `instead`."""

    template: str | None  # from the package's root. None leaves it out of a page.
    context: Callable[[], Mapping[str, object]] = dict  # what the template is given
    instead: Sequence[Part] = ()


TextPart = Union[Heading, Paragraph, Table, Listing]
Part = Union[TextPart, Picture]
Document = List[Part]

# GitHub takes 65,536 characters, and a saved file gets a title and a seal.
_LONGEST_COMMENT = 65_000
_FOR_ALL = "Save the answer as .html, .csv or .json to see all."


_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
# Inside a word, an underscore starts no emphasis; @ would mention someone in a pull request.
_MARKDOWN = re.compile(r"[\\`*\[\]<>|~&$@]|(?<![^\W_])_|_(?![^\W_])|^[#+=-]")


def printable(text: str) -> str:
    """Replaces control characters, by which a name from a log could steer a terminal."""
    return _CONTROL.sub("\ufffd", text)


def cell_text(value: object) -> str:
    """A table's value as people read it: `?` for unknown, and `yes` or `no`."""
    if value is None:
        return "?"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return printable(str(value))


def is_numeric(table: Table, column: int) -> bool:
    """Whether a column has no text, and so is aligned to the right."""
    return not any(isinstance(row[column], str) and row[column] != "-" for row in table.rows)


def as_text(document: Sequence[Part]) -> list[TextPart]:
    """A picture is replaced by the text that stands for it."""
    nested = (as_text(part.instead) if isinstance(part, Picture) else [part] for part in document)
    return [part for parts in nested for part in parts]


def inline(value: object) -> str:
    """Any value of an answer, on one line."""
    if isinstance(value, dict):
        return ", ".join(f"{name} {inline(part)}" for name, part in value.items())
    return ", ".join(map(inline, value)) if isinstance(value, list) else cell_text(value)


def to_csv(table: Table) -> str:
    """CSV in which no cell can run as a spreadsheet's formula."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(table.headings)
    writer.writerows(map(_inert_cell, row) for row in table.rows)
    return text.getvalue()


def to_markdown(document: Document) -> str:
    """GitHub's Markdown, in which no name can act as markup."""
    return "\n\n".join(map(_markdown_part, as_text(document))) + "\n"


def to_comment(document: Document) -> str:
    """Markdown that fits a comment on GitHub. The longest tables lose their last rows."""
    document = [*as_text(document)]
    most_rows = max((len(part.rows) for part in document if isinstance(part, Table)), default=0)
    text = to_markdown(document)
    while len(text) > _LONGEST_COMMENT and most_rows:
        most_rows = min(most_rows - 1, most_rows * _LONGEST_COMMENT // len(text))
        text = to_markdown([cut for part in document for cut in _first_rows(part, most_rows)])
    if len(text) > _LONGEST_COMMENT:
        text = (
            text[:_LONGEST_COMMENT].rpartition("\n")[0] + f"\n\nThe rest is left out. {_FOR_ALL}\n"
        )
    return text


def _first_rows(part: Part, rows: int) -> Document:
    if not isinstance(part, Table) or len(part.rows) <= rows:
        return [part]
    left_out = f"{len(part.rows) - rows:,} more rows do not fit into a comment. {_FOR_ALL}"
    return [Table(part.headings, part.rows[:rows]), Paragraph(left_out)]


def _escaped(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", printable(text).replace("\n", " "))


def _markdown_part(part: TextPart) -> str:
    if isinstance(part, Heading):
        return f"{'#' * part.level} {_escaped(part.text)}"
    if isinstance(part, Paragraph):
        shapes = {"lead": "**{}**", "warning": "> {}", "serious": "> **{}**"}
        return shapes.get(part.tone, "{}").format(_escaped(part.text))
    if isinstance(part, Listing):
        longest_run = max(map(len, re.findall("`+", part.text)), default=0)
        fence = "`" * max(3, longest_run + 1)  # longer than any in the text, which would end it
        return f"{fence}\n{printable(part.text)}\n{fence}"
    rule = ["--:" if is_numeric(part, column) else "---" for column in range(len(part.headings))]
    rows = [[_escaped(cell_text(value)) for value in row] for row in [part.headings, *part.rows]]
    return "\n".join(f"| {' | '.join(row)} |" for row in [rows[0], rule, *rows[1:]])


def _inert_cell(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and FORMULA.match(value) else value


# --------------------------------------------------------------------------------------------------
# Files that are whole or absent, whenever the process is killed.


def write_atomically(path: Path, data: bytes, durable: bool = False) -> None:
    """`durable` also waits for the disk, so that the file survives a power cut."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}-{threading.get_ident()}")
    try:
        with draft.open("wb") as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        with contextlib.suppress(OSError):
            draft.unlink()
        raise OSError(error.errno, error.strerror, str(path)) from None
    if durable:
        sync_folder(path.parent)


def sync_folder(folder: Path) -> None:
    """Waits until the disk knows the folder's list of files, as after a rename."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_json(path: Path, value: Any, durable: bool = False) -> None:
    """Replaces the file atomically; `durable` is as for `write_atomically`."""
    write_atomically(path, json.dumps(value).encode(), durable)


def read_json(path: Path) -> Any:
    """None if the file is missing or damaged."""
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None


def write_checked(path: Path, data: bytes) -> None:
    """Writes a cache's file with a checksum, so that damage cannot pass for content."""
    write_atomically(path, digest_of(data).encode() + b"\n" + data)


def read_checked(path: Path) -> bytes | None:
    """What `write_checked` wrote, or None if the file is missing or damaged."""
    try:
        checksum, _, data = path.read_bytes().partition(b"\n")
    except OSError:
        return None
    return data if checksum == digest_of(data).encode() else None


def digest_of(value: Any) -> str:
    """A short hash of bytes, or of anything that JSON can hold."""
    data = value if isinstance(value, bytes) else json.dumps(value).encode()
    return hashlib.sha256(data).hexdigest()[:20]


def digest_of_file(path: str) -> str:
    """The digest of a file's content, which may be large. Empty if it cannot be read."""
    digest = hashlib.sha256()
    try:
        with open(path, "rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
    except OSError:
        return ""
    return digest.hexdigest()[:20]


def folder_bytes(folder: Path) -> int:
    """The size of all the files below a folder."""
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(OSError):
                total += os.lstat(os.path.join(parent, name)).st_size
    return total


# --------------------------------------------------------------------------------------------------
# Tells our own Markdown and HTML reports from files that merely look like them.
#
# Only a report that is as we wrote it may be replaced: one with a user's notes in it is the user's.

_SEAL = re.compile(r"<!-- kernel-usage (\w+) -->\n\Z")


def sealed(text: str) -> str:
    """Markdown or HTML, with a checksum in a comment at its end."""
    text = text.encode(errors="replace").decode().rstrip("\n") + "\n\n"
    return f"{text}<!-- kernel-usage {digest_of(text)} -->\n"


def is_sealed(content: bytes) -> bool:
    """Whether it is still what `sealed` gave. git may have changed its line ends."""
    text = content.decode(errors="replace").replace("\r\n", "\n")
    seal = _SEAL.search(text[-100:])
    return seal is not None and seal[1] == digest_of(text[: -len(seal.group())])


# --------------------------------------------------------------------------------------------------
# States what a report is about: its target, GPU, compiler, revision, options and date.

SHORT_REVISION = 12


def provenance_of(evidence: Evidence) -> dict[str, Any]:
    """The fields of an answer's `provenance`."""
    return {
        "target": evidence.target,
        "arch": ", ".join(evidence.archs) or evidence.arch,
        "compiler": evidence.compiler,
        **vars(evidence.origin),
    }


def provenance_lines(now: Mapping[str, Any], before: Mapping[str, Any] | None = None) -> list[str]:
    """A line for each fact, with both sides where they differ, and one for all that is unknown."""
    later = _provenance_in_words(now)
    earlier = _provenance_in_words(before) if before else later
    lines = []
    for name, value in later.items():
        if earlier[name] != value:
            lines.append(f"{name}: {earlier[name] or 'unknown'} → {value or 'unknown'}")
        elif value:
            lines.append(f"{name}: {value}")
    unknown = [name for name in later if not earlier[name] and not later[name]]
    names = ", ".join(name if name.isupper() else name.lower() for name in unknown)
    return [*lines, f"Not known: {names}"] if unknown else lines


def _provenance_in_words(provenance: Mapping[str, Any]) -> dict[str, str | None]:
    revision, options, date = (provenance[name] for name in ("revision", "options", "date"))
    tree = {True: " (dirty)", False: " (clean)", None: ""}[provenance["dirty"]]
    return {
        "Target": provenance["target"],
        "GPU": provenance["arch"],
        "Compiler": provenance["compiler"],
        "Revision": revision and revision[:SHORT_REVISION] + tree,
        "Options": None if options is None else " ".join(options) or "none",
        "Date": date and date.replace("T", " ").replace("Z", " UTC"),
    }


# --------------------------------------------------------------------------------------------------
# Counts in words, for messages.


def plural(count: int, noun: str) -> str:
    """`1 kernel`, or `2,000 kernels`."""
    ending = "" if count == 1 else "es" if noun.endswith(("ch", "ss")) else "s"
    return f"{count:,} {noun}{ending}"


# --------------------------------------------------------------------------------------------------
# The occupancy model for AMD GPUs: what limits a kernel, and how far the next wave is.
#
# It is LLVM's, but with LDS given out in granules. The hardware always did that, and LLVM counts so
# only after clang 22.
#
# Each resource allows some waves, and the least of those numbers counts. VGPRs allow the register
# file divided by the effective VGPRs, rounded up to the granule. On gfx9, up to 80 SGPRs allow 10
# waves, 88 allow 9, 100 allow 8, and more allow 7. LDS, wave slots and barriers each allow some
# workgroups, whose waves are divided among the SIMDs. An upper bound from `amdgpu-waves-per-eu` is
# inferred when nothing else explains the compiler's figure.

_SGPR_STEPS = {10: 80, 9: 88, 8: 100}  # waves: the most SGPRs that allow them, on gfx9
_MOST_SGPRS = 108
_USUAL_SIZE = 256


class Usage(NamedTuple):
    """None is unknown, and then limits nothing. `vgprs` is the effective count."""

    vgprs: int
    sgprs: int | None = None
    lds: int | None = None
    workgroup_size: int | None = None
    waves_per_eu: int | None = None
    has_agprs: bool = False  # then `vgprs` is more than the VGPRs alone, and advice must say so


@dataclass(frozen=True)
class Explanation:
    """Why the occupancy is what it is, what must go for one more wave, and what is to spare."""

    occupancy: int
    limiters: list[str] | None  # empty at the maximum; None where they cannot be told
    next_wave: str | None
    to_cut: dict[str, int] = field(default_factory=dict)
    headroom: dict[str, int] = field(default_factory=dict)


def limits(gpu: AmdGpu, usage: Usage) -> dict[str, int]:
    """The waves per SIMD that each resource would allow by itself."""
    found = {"vgprs": gpu.waves_by_vgprs(usage.vgprs)}
    if gpu.sgprs_limit_waves and usage.sgprs is not None:
        found["sgprs"] = next((w for w, most in _SGPR_STEPS.items() if usage.sgprs <= most), 7)
    if usage.workgroup_size:
        waves = _waves_in_workgroup(gpu, usage.workgroup_size)
        slots = gpu.simds * gpu.max_waves // waves
        groups = min(slots, gpu.barriers) if waves > 1 else slots
        found["workgroup_size"] = ceil(groups * waves / gpu.simds)
        if usage.lds:
            groups = gpu.lds_pool // round_up(usage.lds, gpu.lds_granule)
            found["lds"] = ceil(groups * waves / gpu.simds)
    if usage.waves_per_eu:
        found["waves_per_eu"] = usage.waves_per_eu
    return {name: max(1, min(waves, gpu.max_waves)) for name, waves in found.items()}


def occupancy_up_to_clang_22(gpu: AmdGpu, usage: Usage) -> int:
    """These compilers count LDS by the byte, and so may report more waves than will run."""
    return min(limits(replace(gpu, lds_granule=1), usage).values())


def limits_after_clang_22(gpu: AmdGpu, usage: Usage) -> dict[str, int]:
    """Later compilers count SGPRs in blocks of 16, with one more block for the trap handler."""
    found = limits(gpu, usage)
    if "sgprs" in found:
        found["sgprs"] = min(gpu.max_waves, 800 // (round_up(usage.sgprs or 0, 16) + 16))
    return found


def explain(gpu: AmdGpu, usage: Usage) -> Explanation:
    """The model's own answer for these resources."""
    found = limits(gpu, usage)
    waves = min(found.values())
    headroom = {
        name: max(0, most - getattr(usage, name)) for name, most in _most(gpu, usage, waves).items()
    }
    if waves == gpu.max_waves:
        return Explanation(waves, [], None, headroom=headroom)
    limiters = [name for name, allowed in found.items() if allowed == waves]
    if "waves_per_eu" in limiters:
        return Explanation(waves, limiters, "raise the waves-per-eu maximum", headroom=headroom)
    if "workgroup_size" in limiters:
        return Explanation(waves, limiters, "change the workgroup size", headroom=headroom)

    most = {name: top for name, top in _most(gpu, usage, waves + 1).items() if name in limiters}
    to_cut = {name: getattr(usage, name) - top for name, top in most.items()}
    after_cuts = usage._replace(
        vgprs=most.get("vgprs", usage.vgprs),
        sgprs=most.get("sgprs", usage.sgprs),
        lds=most.get("lds", usage.lds),
    )
    reached = min(limits(gpu, after_cuts).values())
    return Explanation(
        waves, limiters, _advice(gpu, usage, to_cut, waves, reached), to_cut, headroom
    )


def _advice(gpu: AmdGpu, usage: Usage, to_cut: dict[str, int], waves: int, reached: int) -> str:
    """A sentence such as "3 VGPRs fewer gives 4 waves"."""
    nouns = {"vgprs": "effective VGPR" if usage.has_agprs else "VGPR", "sgprs": "SGPR"}
    cuts = " and ".join(
        f"{count:,} B less LDS" if name == "lds" else f"{plural(count, nouns[name])} fewer"
        for name, count in to_cut.items()
    )
    if usage.workgroup_size is not None:
        return f"{cuts} gives {reached} waves"
    at_usual_size = limits(gpu, usage._replace(workgroup_size=_USUAL_SIZE))
    lds_would_hold_it = at_usual_size.get("lds", reached) <= waves
    doubt = f"; at {_USUAL_SIZE}, LDS holds it too" if lds_would_hold_it else ""
    return f"{cuts} gives up to {reached} waves (workgroup size unknown{doubt})"


def resident_workgroups(gpu: AmdGpu, waves: int, workgroup_size: int) -> int:
    """Hardware runs whole workgroups, so one more wave per SIMD may add none."""
    return waves * gpu.simds // _waves_in_workgroup(gpu, workgroup_size)


def gpu_of(kernel: Kernel) -> AmdGpu | None:
    """The limits of the kernel's GPU in the kernel's mode, if the GPU is known."""
    return amd_gpu(kernel.arch, kernel.wavefront_size, kernel.cu_mode)


def explain_kernel(kernel: Kernel) -> Explanation | None:
    """Explains the compiler's occupancy, and says so where the model gives another."""
    gpu, usage, reported = gpu_of(kernel), _usage(kernel), kernel.occupancy
    if gpu is None or usage is None or reported is None:
        return None
    model = explain(gpu, usage)
    if model.occupancy == reported:
        return model
    if reported > model.occupancy and is_lds_counted_short(kernel):
        assert usage.lds
        taken = f"LDS is given out as {round_up(usage.lds, gpu.lds_granule):,} B"
        why = f"{taken}, so only {plural(model.occupancy, 'wave')} will run; {model.next_wave}"
        return replace(model, occupancy=reported, next_wave=why)
    if reported > model.occupancy:
        size = f" at {usage.workgroup_size} threads" if usage.workgroup_size else ""
        why = f"the model gives {model.occupancy} waves{size}; the compiler counts its best case"
        return Explanation(reported, None, why)
    if usage.workgroup_size is None:
        suspects = ["LDS"] if usage.lds else []
        suspects += ["wave64"] if gpu.has_wave64_and_cu_modes else []
        held_by = ", ".join([*suspects, "workgroup size or waves-per-eu"])
        return Explanation(reported, None, f"held by {held_by}; a log cannot tell which")
    newer = [name for name, waves in limits_after_clang_22(gpu, usage).items() if waves == reported]
    if newer:
        return Explanation(reported, newer, f"use less: {' and '.join(newer)} count rounded up")
    return explain(gpu, usage._replace(waves_per_eu=reported))


def is_lds_counted_short(kernel: Kernel) -> bool:
    """Whether the compiler reports more waves than will run, as it did not round the LDS up."""
    gpu, usage = gpu_of(kernel), _usage(kernel)
    if not (gpu and usage and usage.lds and usage.lds % gpu.lds_granule and kernel.occupancy):
        return False
    return _model_occupancy(gpu, usage) < kernel.occupancy <= occupancy_up_to_clang_22(gpu, usage)


def occupancy_with(kernel: Kernel, threads: int, dynamic_lds: int = 0) -> int | None:
    """At a launch. The compiler's figure is that of the best size which the launch bounds allow."""
    gpu, usage = gpu_of(kernel), _usage(kernel)
    if gpu is None or usage is None or usage.lds is None:
        return None
    waves = _model_occupancy(
        gpu, usage._replace(workgroup_size=threads, lds=usage.lds + dynamic_lds)
    )
    return min(waves, kernel.occupancy or waves)


def derive_occupancy(kernel: Kernel) -> None:
    """Sets a missing occupancy from the model and marks it as derived. Binaries store none."""
    gpu, usage = gpu_of(kernel), _usage(kernel)
    if kernel.occupancy is None and gpu and usage and usage.workgroup_size:
        kernel.occupancy, kernel.derived = _model_occupancy(gpu, usage), ("occupancy",)


@lru_cache(maxsize=1 << 14)
def _model_occupancy(gpu: AmdGpu, usage: Usage) -> int:
    return min(limits(gpu, usage).values())


def _usage(kernel: Kernel) -> Usage | None:
    if kernel.effective_vgprs is None:
        return None
    return Usage(
        kernel.effective_vgprs,
        kernel.total_sgprs,
        kernel.lds_size,
        kernel.workgroup_size,
        has_agprs=bool(kernel.agprs),
    )


def _waves_in_workgroup(gpu: AmdGpu, size: int) -> int:
    return ceil(size / gpu.wave_size)


def _most(gpu: AmdGpu, usage: Usage, waves: int) -> dict[str, int]:
    """The most of each resource that still allows this many waves."""
    most = {"vgprs": gpu.vgprs_for_waves(waves)}
    if gpu.sgprs_limit_waves and usage.sgprs is not None:
        most["sgprs"] = _SGPR_STEPS.get(waves, _MOST_SGPRS)
    if usage.workgroup_size and usage.lds is not None:
        groups = (waves - 1) * gpu.simds // _waves_in_workgroup(gpu, usage.workgroup_size) + 1
        share = gpu.lds_pool // groups // gpu.lds_granule * gpu.lds_granule
        most["lds"] = min(share, gpu.lds_per_workgroup)
    return most


def most_threads_if_too_few(kernel: Kernel) -> int | None:
    """The largest workgroup that its registers allow, if it is declared for a larger one."""
    gpu, size, used = gpu_of(kernel), kernel.workgroup_size, kernel.effective_vgprs
    if not gpu or not size or not used:
        return None
    waves = gpu.waves_by_vgprs(max(used, kernel.allocated_vgprs or 0))
    return None if resident_workgroups(gpu, waves, size) else waves * gpu.simds * gpu.wave_size


# --------------------------------------------------------------------------------------------------
# Kernels that do no work.
#
# Classic CK instantiates each kernel for both wave sizes, and compiles an empty body for the size
# that the GPU does not have, and for a tile that does not suit the workgroup. Such a stub has the
# best figures of all, and is never launched. Other projects compile a kernel that is not for the
# GPU to a message and a trap.

# An empty kernel may still load its arguments.
_KINDS_IN_A_STUB = {"scalar", "waits", "branches"}


def is_empty(kernel: Kernel) -> bool:
    """Whether it does nothing, judged by its instructions, or in a log by its registers."""
    if kernel.vendor != "amd":
        return False
    if kernel.code is None:
        return kernel.vgprs == 0 and not kernel.agprs and not kernel.lds_size
    mix = kernel.code["mix"]
    return (bool(mix) and mix.keys() <= _KINDS_IN_A_STUB) or kernel.code.get("only_traps", False)


def without_stubs(kernels: list[Kernel]) -> list[Kernel]:
    """A stub is an empty instance of a template. If there is nothing else, all of them stay."""
    working = [one for one in kernels if not (_is_of_a_template(one) and is_empty(one))]
    return working or kernels


def lost_work(old: Kernel, new: Kernel) -> str | None:
    """What the later kernel no longer does at all, in words that can follow its label."""
    if is_empty(new):
        return None if is_empty(old) else "has become an empty kernel"
    if not old.code or not new.code or old.code.get("form") != new.code.get("form"):
        return None
    if old.code["mix"].get("matrix") and not new.code["mix"].get("matrix"):
        return "has lost all its matrix instructions"
    if old.code.get("stores") and new.code.get("stores") == 0:
        return "has lost all its stores"
    return None


def _is_of_a_template(kernel: Kernel) -> bool:
    """The symbol of a template's instance ends its name with `E`, and then has the result type."""
    return "<" in kernel.kernel or (kernel.kernel.startswith("_Z") and "Ev" in kernel.kernel[:-1])


# --------------------------------------------------------------------------------------------------
# The counts of a report, and what must be said before them.

NO_KERNELS = (
    "No kernels were found. A log has them only if the units were really compiled (not up to date, "
    "not from ccache) with -Rpass-analysis=kernel-resource-usage, and standard error was captured. "
    "The flag must be on the libraries that hold the kernels too, and with -fgpu-rdc the figures "
    "exist only in the linked binary."
)
_NOT_SEARCHED = "an earlier version made this run or report, and kept no reason. Make it again"
CERTAIN_HAZARDS = "hazards that can give wrong results"
POSSIBLE_HAZARDS = "possible hazards"
TOO_WIDE = "too many registers for their workgroup size"
TROUBLES = {
    "amd": {
        "vgpr_spill": "VGPR spills",
        "sgpr_spill": "SGPR spills",
        "scratch_size": "scratch",
        "dynamic_stack": "a dynamic stack",
    },
    "nvidia": {
        "spill_stores": "register spills",
        "stack_frame": "a stack frame",
        "dynamic_stack": "a dynamic stack",
    },
}


def count_troubles(evidence: Evidence) -> dict[str, int | None]:
    """How many kernels have each trouble; None where no kernel's figure is known."""
    counts: dict[str, int | None] = {"kernels": len(evidence.kernels)}
    for figure in TROUBLES[evidence.vendor]:
        known = [value for value in map(attrgetter(figure), evidence.kernels) if value is not None]
        counts[figure.replace("_size", "")] = sum(map(bool, known)) if known else None
    if with_hazards := sum(1 for kernel in evidence.kernels if kernel.hazards):
        counts["hazards"] = with_hazards
    return counts


def count_waves(kernels: Sequence[Kernel]) -> dict[str, int]:
    """How many kernels have an occupancy of 1, 2, 3, and 4 or more."""
    waves = Counter(min(k.occupancy, 4) if k.occupancy else None for k in kernels)
    counts = {"1": waves[1], "2": waves[2], "3": waves[3], "4+": waves[4]}
    return {**counts, "unknown": waves[None]} if waves[None] else counts


def vgpr_buckets(evidence: Evidence) -> list[tuple[str, int, int]]:
    """(range of effective VGPRs, waves that it allows, kernels), given one known architecture."""
    gpu = amd_gpu(evidence.archs[0]) if len(evidence.archs) == 1 else None
    if gpu is None:
        return []
    tops, waves = zip(*gpu.cliffs())
    used = (k.effective_vgprs for k in evidence.kernels if k.effective_vgprs is not None)
    counts = Counter(min(bisect_left(tops, vgprs), len(tops) - 1) for vgprs in used)
    return [
        (f"{tops[step - 1] + 1 if step else 0}-{top}", waves[step], counts[step])
        for step, top in enumerate(tops)
    ]


def badness(kernel: Kernel) -> tuple[int, ...]:
    """Sorts the worst kernel first: by hazards, scratch, spills, and then occupancy."""
    return (
        -bool(kernel.certain_hazards) - bool(kernel.hazards),
        -(kernel.scratch_size or kernel.stack_frame or 0),
        -bool(kernel.dynamic_stack),
        -(kernel.vgpr_spill or kernel.spill_stores or 0),
        -(kernel.sgpr_spill or 0),
        kernel.occupancy or 0,
        -(kernel.effective_vgprs or kernel.registers or 0),
    )


def report_order(kernels: Sequence[Kernel]) -> list[Kernel]:
    """The hottest first where a profile tells that, and otherwise the worst."""
    return hottest_first(sorted(kernels, key=badness))


def hottest_first(kernels: Sequence[Kernel]) -> list[Kernel]:
    """Kernels without a time keep their order, at the end."""
    return sorted(kernels, key=lambda kernel: -(kernel.time_us or 0))


def share_of_time(kernels: Sequence[Kernel]) -> float | None:
    """Their part of a profile's time in kernels. None if none of them is from a profile."""
    shares = [kernel.time_share for kernel in kernels if kernel.time_share is not None]
    return min(round(sum(shares), 6), 1.0) if shares else None


def headline(evidence: Evidence) -> str:
    """A report's conclusion in one sentence."""
    kernels = evidence.kernels
    if not kernels and evidence.gaps:
        first_sentence = re.sub(r"(?<=\.) .*", "", evidence.gaps[0])
        return f"No kernels to report. {first_sentence}"
    if not kernels:
        return (
            f"Shard {evidence.shard} has no kernels."
            if evidence.shard
            else "No kernels were found."
        )
    subject = plural(len(kernels), "kernel")
    if evidence.archs:
        subject += f" on {', '.join(evidence.archs)}"
    sentence = f"{subject}: {_troubles_in_words(evidence)}{_occupancy_in_words(kernels)}."
    if share_of_time(kernels):
        hottest = hottest_first(kernels)[0]
        sentence += f" The hottest is {hottest.label}, with {hottest.time_share:.1%} of the time."
    sentence = f"Shard {evidence.shard}: {sentence}" if evidence.shard else sentence
    return f"Partial: {sentence}" if evidence.gaps else sentence


def hazards_in_words(kernels: Sequence[Kernel]) -> list[str]:
    """How many kernels have a certain hazard, and how many only possible ones, if any have."""
    affected = [kernel for kernel in kernels if kernel.hazards]
    certain = sum(1 for kernel in affected if kernel.certain_hazards)
    counts = {CERTAIN_HAZARDS: certain, POSSIBLE_HAZARDS: len(affected) - certain}
    return [f"{count:,} with {kind}" for kind, count in counts.items() if count]


def _troubles_in_words(evidence: Evidence) -> str:
    """The troubles that were found, or else those that are known to be absent."""
    _, *counts = count_troubles(evidence).values()
    troubles = dict(zip(TROUBLES[evidence.vendor].values(), counts))
    found = hazards_in_words(evidence.kernels)
    if too_wide := sum(1 for kernel in evidence.kernels if most_threads_if_too_few(kernel)):
        found.append(f"{too_wide:,} with {TOO_WIDE}")
    found += [f"{count:,} with {trouble}" for trouble, count in troubles.items() if count]
    unknown = sum(1 for kernel in evidence.kernels if kernel.unknown_figures())
    if unknown:
        found.append(f"{unknown:,} with unknown figures")
    if found:
        return ", ".join(found)
    absent = [trouble for trouble, count in troubles.items() if count == 0]
    return f"none has {', '.join(absent[:-1])} or {absent[-1]}"


def _occupancy_in_words(kernels: Sequence[Kernel]) -> str:
    """A stub for another wave size has the most waves, which would say nothing of the others."""
    working = [kernel for kernel in kernels if not is_empty(kernel)] or kernels
    waves = sorted({kernel.occupancy for kernel in working if kernel.occupancy})
    if not waves:
        return ""
    span = f"{waves[0]} to {waves[-1]}" if len(waves) > 1 else str(waves[0])
    stubs = len(kernels) - len(working)
    besides = f", not counting {stubs:,} with no vector code" if stubs else ""
    return f"; occupancy {span} waves per SIMD{besides}"


def caveats(evidence: Evidence) -> list[str]:
    """Everything that limits the trust in a report, the gravest first."""
    kernels = evidence.kernels
    said = [*evidence.gaps, *evidence.notes]
    if not kernels and not evidence.gaps and not evidence.notes:
        said.append(NO_KERNELS)
    unknown = [kernel for kernel in kernels if kernel.unknown_figures()]
    if unknown:
        said.append(
            f"Unknown figures in {plural(len(unknown), 'kernel')}, such as {unknown[0].label} "
            f"({', '.join(unknown[0].unknown_figures())}): the source has no number for them."
        )
    if unsearched := [k for k in kernels if k.code and k.hazards is None and k.vendor == "amd"]:
        reason = (unsearched[0].code or NO_CODE).get("hazards_unknown", _NOT_SEARCHED)
        said.append(
            f"Hazards are unknown in {plural(len(unsearched), 'kernel')}, such as "
            f"{unsearched[0].label}, because {reason}."
        )
    if open_to_races := [k for k in kernels if k.races_searched is False and k.hazards is not None]:
        reason = (open_to_races[0].code or NO_CODE).get("races_unknown", _NOT_SEARCHED)
        said.append(
            f"Races between waves are not ruled out in {plural(len(open_to_races), 'kernel')}, "
            f"such as {open_to_races[0].label}, because {reason}. `emulate` can tell."
        )
    said += _unknown_conflicts(kernels)
    if any(kernel.arch is None for kernel in kernels):
        said.append("The architecture is unknown, so what depends on it is left out. Give `arch`.")
    said += [
        f"{arch} is not in the GPU table: the compiler's figures stand, but effective VGPRs, "
        "limiters and cliffs cannot be derived."
        for arch in evidence.archs
        if chip(arch) not in AMD_GPUS and chip(arch) not in NVIDIA_GPUS
    ]
    for kind, how in (("derived", "derived, not the compiler's"), ("approximate", "approximate")):
        figures = Counter(figure for kernel in kernels for figure in getattr(kernel, kind))
        said += [f"{name} is {how}, in {plural(n, 'kernel')}." for name, n in figures.items()]
    return said


def _unknown_conflicts(kernels: list[Kernel]) -> list[str]:
    """Only where the user can help, or we are at fault. inspect_kernel gives every reason."""
    by_reason: dict[str, list[Kernel]] = {}
    for kernel in kernels:
        reason = (kernel.code or NO_CODE).get("why_ways_unknown", "")
        if "`workgroup`" in reason or reason.startswith(OUR_FAULT):
            by_reason.setdefault(reason.partition(":")[0], []).append(kernel)
    return [
        f"Bank conflicts are unknown in {plural(len(some), 'kernel')}, such as {some[0].label}, "
        f"because {(some[0].code or NO_CODE)['why_ways_unknown']}."
        for some in by_reason.values()
    ]


# --------------------------------------------------------------------------------------------------
# The two files that lie beside a log: `<log>_report.md` and `<log>_report.csv`.

CSV_COLUMNS = {
    "amd": ["source", "kernel", *FIGURES["amd"]],
    "nvidia": ["source", "kernel", "arch", *FIGURES["nvidia"]],
}


def report_paths(log: str) -> tuple[str, str]:
    """The paths of the Markdown and the CSV file for a log."""
    stem = re.sub(r"(\.(log|txt))?(\.gz)?$", "", log, count=1)
    return f"{stem}_report.md", f"{stem}_report.csv"


def report_texts(evidence: Evidence) -> tuple[str, str]:
    """The contents of the Markdown and the CSV file."""
    kernels = [vars(kernel) for kernel in report_order(evidence.kernels)]
    document: Document = [
        Heading(f"Kernel resource usage{': ' + evidence.target if evidence.target else ''}", 1),
        Paragraph(headline(evidence), "lead"),
        *(Paragraph(caveat, "warning") for caveat in caveats(evidence)),
    ]
    if kernels and evidence.vendor == "amd":
        document += occupancy_tables(count_waves(evidence.kernels), vgpr_buckets(evidence))
    if kernels:
        document += [Heading("Kernels, worst first"), kernel_table(kernels, evidence.vendor)]
    document.append(Listing("\n".join(provenance_lines(provenance_of(evidence)))))
    part = coverage(not evidence.gaps, evidence.is_sample, evidence.subset)
    sheet = to_csv(kernel_sheet(kernels, evidence.vendor, part))
    return sealed(f"{to_markdown(document)}\n{_mark_of(sheet.encode(errors='replace'))}"), sheet


def first_of_the_user(markdown: bytes, sheet: bytes) -> int | None:
    """Which of the files at `report_paths` is neither empty nor as we wrote it, if any.

    A CSV has no place for a checksum, so the Markdown file holds its.
    """
    if markdown and not is_sealed(markdown):
        return 0
    return 1 if sheet and _mark_of(sheet).encode() not in markdown else None


def _mark_of(sheet: bytes) -> str:
    """git may change its line ends."""
    checksum = digest_of(sheet.replace(b"\r\n", b"\n"))
    return f"<!-- csv {checksum} -->"


def coverage(is_complete: bool, is_sample: bool, is_subset: bool) -> str | None:
    """The word by which a CSV says that it lacks some of its target's kernels, if it does."""
    if not is_complete:
        return "incomplete"
    return "sample" if is_sample else "selection" if is_subset else None


def occupancy_tables(waves: Mapping[str, int], buckets: Sequence[tuple[str, int, int]]) -> Document:
    """How many kernels have each occupancy, and how many lie on each step of VGPRs."""
    parts: Document = [
        Heading("Occupancy"),
        Table(["Waves per SIMD", *waves], [["Kernels", *waves.values()]]),
    ]
    if buckets:
        parts.append(Table(["Effective VGPRs", "Allow waves", "Kernels"], buckets))
    return parts


def kernel_table(
    kernels: Sequence[Mapping[str, Any]], vendor: str, figures: Sequence[str] = ()
) -> Table:
    """A row for each kernel, with the chosen `figures` or all. `Units` counts a kernel's copies."""
    names = figures or list(FIGURES[vendor])
    is_profile = any(kernel.get("time_us") for kernel in kernels)
    if is_profile:
        names = [name for name in names if any(kernel[name] is not None for kernel in kernels)]
    headings = ["Kernel", *(FIGURES[vendor][name] for name in names)]
    rows = [[kernel["label"], *(kernel[name] for name in names)] for kernel in kernels]
    if any(kernel.get("hazards") for kernel in kernels):
        headings.insert(1, HAZARD_FIGURES["hazards"])
        for row, kernel in zip(rows, kernels):
            row.insert(1, kernel.get("hazards"))
    for name, harmless in (("bank_conflict", 1), ("loop_spills", 0)):
        if not figures and any((kernel.get(name) or 0) > harmless for kernel in kernels):
            headings.append(LOOP_FIGURES[name])
            for row, kernel in zip(rows, kernels):
                row.append(kernel.get(name))
    if is_profile:
        headings[1:1] = ["Time us", "Share", "Calls"]
        for row, kernel in zip(rows, kernels):
            time_us, calls, share = map(kernel.get, TIMES)
            row[1:1] = [time_us and round(time_us), share and f"{share:.1%}", calls]
    if any(kernel.get("copies") for kernel in kernels):
        headings.append("Units")
        for row, kernel in zip(rows, kernels):
            row.append(kernel.get("copies") or 1)
    return Table(headings, rows)


def kernel_sheet(kernels: Sequence[Mapping[str, Any]], vendor: str, part: str | None) -> Table:
    """The columns that scripts know. Several AMD GPUs, times and `part` add theirs at the end."""
    columns = CSV_COLUMNS[vendor]
    if len({kernel["arch"] for kernel in kernels}) > 1 and "arch" not in columns:
        columns = [*columns, "arch"]
    if any(kernel.get("time_us") is not None for kernel in kernels):
        columns = [*columns, *TIMES]
    heading, cell = ([COVERAGE], [part]) if part else ([], [])
    rows = [[*(kernel.get(name) for name in columns), *cell] for kernel in kernels]
    return Table([*columns, *heading], rows)


# --------------------------------------------------------------------------------------------------
# Symbols without the parts that change from one build, or one unit, to the next.

# Clang adds a hash of the unit to a static kernel; OpenMP and nvcc put in one of the file.
_UNIT_HASH = r"(?:\.|__)(?:intern|static|anon)(?:\.|__)[0-9a-f]+|\.llvm\.\d+"
_UNIT_SUFFIX = re.compile(rf"(?:{_UNIT_HASH})$")
_DESCRIPTOR_SUFFIX = re.compile(r"(?: \[clone \.kd\]| \(\.kd\)|\.kd)$")
UNSTABLE = re.compile(
    rf"{_UNIT_HASH}"
    r"|(?<=__omp_offloading)_[0-9a-f]+_[0-9a-f]+|(?<=_GLOBAL__N_)_[0-9a-f]{8}(?=_)"
)


def stable_symbol(symbol: str) -> str:
    """A key that is the same in every build of the kernel. It may no longer demangle."""
    return UNSTABLE.sub("", symbol) if _may_have_a_hash(symbol) else symbol


def without_unit_suffix(symbol: str) -> str:
    """The symbol without a hash at its end, which would otherwise show in the demangled name."""
    return _UNIT_SUFFIX.sub("", symbol) if _may_have_a_hash(symbol) else symbol


def without_descriptor_suffix(name: str) -> str:
    """Profilers name a kernel by its descriptor, `kernel.kd`, and may demangle that."""
    return _DESCRIPTOR_SUFFIX.sub("", name)


def _may_have_a_hash(symbol: str) -> bool:
    """The patterns are slow on CK's long symbols, and nearly all of those have neither mark."""
    return "." in symbol or "__" in symbol


# --------------------------------------------------------------------------------------------------
# Lists identical copies of one kernel once. CK's `flush_cache`, for one, is in every unit.
#
# Copies have the same symbol, GPU and figures, and the same instructions where those are known. Two
# records of one unit are never merged, and neither are records whose unit is unknown.

_LAUNCH_FIELDS = ("workgroup_size", "wavefront_size", "cu_mode", "dynamic_lds")
_COMPARED_FIELDS = {
    vendor: attrgetter("arch", *figures, *_LAUNCH_FIELDS) for vendor, figures in FIGURES.items()
}


def units_of(kernel: Kernel) -> list[str]:
    """Every unit that is known to hold the kernel."""
    if kernel.copy_units:
        return list(kernel.copy_units)
    return [kernel.unit] if kernel.unit else []


def is_shared(kernel: Kernel) -> bool:
    """Whether the record stands for copies in several units."""
    return (kernel.copies or 1) > 1


def identity(kernel: Kernel) -> tuple[object, ...]:
    """Equal for two records exactly if they are copies of one kernel."""
    digest = code_identity(kernel.code)
    return stable_symbol(kernel.kernel), digest, _COMPARED_FIELDS[kernel.vendor](kernel)


def merge_copies(kernels: list[Kernel]) -> list[Kernel]:
    """The kernels in their order, with one new record in the place of each set of copies.

    The given records are not changed, and merging the result again changes nothing.
    """
    merged: dict[int, Kernel | None] = {}
    for records in _identical_records(kernels):
        for copies in _one_of_each_unit(records):
            if len(copies) > 1:
                merged.update(dict.fromkeys(map(id, copies)))
                merged[id(copies[0])] = _as_one_record(copies)
    if not merged:
        return kernels
    return list(filter(None, (merged.get(id(kernel), kernel) for kernel in kernels)))


def _identical_records(kernels: list[Kernel]) -> list[list[Kernel]]:
    """Records without a unit are left out, because nothing shows that their units differ."""
    symbols = [stable_symbol(kernel.kernel) for kernel in kernels]
    if len(set(symbols)) == len(symbols):
        return []
    uses = Counter(symbols)
    groups: dict[object, list[Kernel]] = defaultdict(list)
    for index, kernel in enumerate(kernels):
        if kernel.unit and uses[symbols[index]] > 1:
            groups[identity(kernel)].append(kernel)
    return list(groups.values())


def _one_of_each_unit(records: list[Kernel]) -> list[list[Kernel]]:
    """Sets in which no unit occurs twice: each unit's first record, each unit's second, and so on.

    A log for several GPUs has a kernel once for each GPU, and these are no copies of each other.
    """
    sets: list[list[Kernel]] = []
    next_set: dict[str, int] = {}
    for record in records:
        units = units_of(record)
        index = max(next_set.get(unit, 0) for unit in units)
        next_set.update(dict.fromkeys(units, index + 1))
        if index == len(sets):
            sets.append([])
        sets[index].append(record)
    return sets


def _as_one_record(copies: list[Kernel]) -> Kernel:
    units = sorted(unit for copy in copies for unit in units_of(copy))
    count = sum(copy.copies or 1 for copy in copies)
    return replace(copies[0], copies=count, copy_units=units)


# --------------------------------------------------------------------------------------------------
# The parser of demangled C++ names, for labels, traits, pairing and the name tree.
#
# A name is read as a row of tokens. A token is some text and the `<`, `>` or `,` that ends it.
# `parse_name` builds a tree from all of them. CK's names reach 10,000 characters, so the other
# functions read only the few tokens that their question needs.

MAX_SYMBOL_CHARACTERS = 100_000  # a longer symbol is not demangled
MAX_NAME_DEPTH = 100  # deeper template arguments are left out of the tree

_ENTRY = "kentry"  # the one function template through which CK Tile launches every kernel
_HEAD_CHARACTERS = 400  # the function's own name lies within these
_TITLE_CHARACTERS = 44  # of a name in which no function can be found
_LONGEST_SEQUENCE = 80
_NAMESPACE = re.compile(r"(?:\b\w+|\(anonymous namespace\))::")
_TOKEN = re.compile(
    r"""
    (?P<text> [^<>,]* )
    # A sequence of numbers is a tile's shape. It is one value, not a template with arguments.
    (?: (?<=[sS]equence) < (?P<numbers> [-\d,\ ]+ ) > (?P<after_numbers> [^<>,]* ) )?
    (?P<mark> [<>,] | \Z )
    """,
    re.VERBOSE,
)
_OPEN_SEQUENCE = re.compile(r"[sS]equence<[-\d, ]*$")
_LITERAL = re.compile(r"true|false|-?\d+[ul]*")
_LITERALS = re.compile(rf"(?: ?(?:{_LITERAL.pattern}),)+")
_ENTRY_ATTRIBUTE = re.compile(r"kernel_attr\w*|gfx\w+_t")
_NO_ATTRIBUTE = "_,"  # holds its place, so that the later arguments keep their indices
_MARK = re.compile("[<>,]")
_WORD = re.compile(r"\w+")
_BRACKET_OR_COMMA = re.compile(r"[<>(){},]")
_TEMPLATE_HEAD = re.compile(r"(?:void )?(?:(\w+|\(anonymous namespace\))::)*(\w+)<")


class Token(NamedTuple):
    """A piece of a name, up to and with the next `<`, `>` or `,`."""

    text: str  # without namespaces and the mark; `sequence<2, 64>` is `2x64`
    mark: str  # empty at the end of the name
    start: int
    end: int
    is_sequence: bool


@dataclass
class Term:
    """A function, type or value, with its template arguments."""

    text: str
    arguments: list[Term] = field(default_factory=list)
    suffix: str = ""  # what follows the arguments, such as `::Kargs` or `*`

    def __str__(self) -> str:
        inner = f"<{', '.join(map(str, self.arguments))}>" if self.arguments else ""
        return f"{self.text}{inner}{self.suffix}"


class Instance(NamedTuple):
    """One level of a name: a template with its arguments as they are written."""

    scope: str  # the innermost namespace or class around it
    template: str
    arguments: list[str]
    rest: str  # such as `::Kargs`, or a function's parameters


def split_instance(text: str) -> Instance | None:
    """None if the function or type does not begin with a template."""
    head = _TEMPLATE_HEAD.match(text)
    if head is None:
        return None
    arguments, start, depth = [], head.end(), 1
    for found in _BRACKET_OR_COMMA.finditer(text, start):
        mark = found[0]
        if mark != ",":
            depth += 1 if mark in "<({" else -1
        if depth == 0 or (depth == 1 and mark == ","):
            arguments.append(text[start : found.start()].strip())
            start = found.end()
            if depth == 0:
                return Instance(head[1] or "", head[2], list(filter(None, arguments)), text[start:])
    return None


def token_at(name: str, start: int) -> Token:
    found = _TOKEN.match(name, start)
    assert found is not None  # every part of the pattern can be empty
    text, numbers, after_numbers, mark = found.groups()
    text = _shape(numbers, after_numbers) if numbers else text
    return Token(without_namespaces(text).strip(), mark, start, found.end(), bool(numbers))


def token_start(name: str, position: int, earliest: int) -> int:
    """Where the token that holds `position` begins, given that one begins at `earliest`."""
    sequence = _OPEN_SEQUENCE.search(name, max(earliest, position - _LONGEST_SEQUENCE), position)
    if sequence and token_at(name, sequence.start()).is_sequence:
        return sequence.start()
    return max(earliest, *(name.rfind(mark, earliest, position) + 1 for mark in "<>,"))


def tokens(name: str, start: int = 0) -> Iterator[Token]:
    while True:
        token = token_at(name, start)
        yield token
        if not token.mark:
            return
        start = token.end


def without_namespaces(text: str) -> str:
    """`Kernel<half>` for `ck_tile::Kernel<ck_tile::half>`."""
    return _NAMESPACE.sub("", text) if "::" in text else text


def is_literal(text: str) -> bool:
    """Whether an argument is a bare number or truth value, which alone tells a reader nothing."""
    return _LITERAL.fullmatch(text) is not None


def parse_name(name: str) -> Term:
    """The function and its template arguments, without namespaces, result or parameters."""
    # Every token is needed, and finding all at once is twice as fast as `tokens`.
    (head, _, _, mark), *row = _TOKEN.findall(without_namespaces(name))
    function = Term(_without_result(head).partition("(")[0].strip())
    if "(" in head or mark != "<":
        return function

    open_templates, depth = [function], 1
    current = function
    for text, numbers, after_numbers, next_mark in row:
        if depth > MAX_NAME_DEPTH:
            current.arguments = [Term("…")]
        elif mark == ">":
            current.suffix += text.strip()
        else:
            current = Term((_shape(numbers, after_numbers) if numbers else text).strip())
            open_templates[-1].arguments.append(current)

        mark = next_mark
        if mark == "<":
            depth += 1
            if depth <= MAX_NAME_DEPTH:
                open_templates.append(current)
        elif mark == ">":
            if depth <= MAX_NAME_DEPTH:
                current = open_templates.pop()
            depth -= 1
            if depth == 0:
                break
    return function


def title(name: str) -> str:
    """What a person calls the kernel: its function, or the class that CK Tile's entry runs."""
    function = _function_name(name)
    if function == _ENTRY:
        return _entry_class(name) or function
    return function or name[:_TITLE_CHARACTERS]


def name_without_signature(name: str) -> str:
    """The function with its template arguments, but without namespaces, result or parameters."""
    return re.sub(r"(?<=[\w>])\(.*\)$", "", without_namespaces(name).replace("void ", "", 1))


def qualified_name(name: str) -> str:
    """The name of the function, with its namespaces."""
    depth, end = 0, len(name)
    while name.endswith(")") and end and (depth or end == len(name)):
        end -= 1
        depth += (name[end] == ")") - (name[end] == "(")
    return name[:end].replace("void ", "", 1) if name.startswith("void ") else name[:end]


def as_in_cpp(name: str) -> str:
    """LLVM's demangler has other words than C++ for two types, and names unnamed namespaces."""
    name = name.replace("std::bfloat16_t", "__bf16").replace("(anonymous namespace)::", "")
    return re.sub(r"(?<!::)\bhalf\b(?!::|<)", "_Float16", name)


def text_after_function(name: str) -> str | None:
    """The template arguments and parameters as written; None if the function is no template."""
    return name.partition("<")[2] or None


def is_entry(name: str) -> bool:
    """Whether this is CK Tile's `kentry`, whose own name says nothing about the kernel."""
    return _function_name(name) == _ENTRY


def without_entry_attribute(name: str) -> str:
    """The name with `_` for the `kernel_attr<...>` or `gfx9_t` that `kentry` may have first."""
    start = name.find("<") + 1
    if not start or _LITERALS.match(name, start) or not is_entry(name):
        return name
    arguments = list(islice(_arguments_from(name, start), 2))
    if len(arguments) < 2 or not _is_entry_attribute(*arguments):
        return name
    return f"{name[:start]}{_NO_ATTRIBUTE}{name[arguments[1].start :]}"


def enclosing_template(name: str, start: int, reach: int) -> tuple[str, int] | None:
    """The template that has an argument at `start`, and that argument's index.

    It reads backwards, and gives None if the template is more than `reach` characters away.
    """
    backwards = name[max(0, start - reach) : start][::-1]
    depth = index = 0
    for found in _MARK.finditer(backwards):
        mark = found.group()
        if mark == ">":
            depth += 1
        elif mark == ",":
            index += depth == 0
        elif depth > 0:
            depth -= 1
        else:
            word = _WORD.match(backwards, found.end())
            return (word.group()[::-1] if word else ""), index
    return None


def _shape(numbers: str, after_numbers: str) -> str:
    return numbers.replace(", ", "x") + after_numbers


def _without_result(text: str) -> str:
    return text[len("void ") :] if text.startswith("void ") else text


def _function_name(name: str) -> str:
    head = name[:_HEAD_CHARACTERS].partition("<")[0].replace("(anonymous namespace)", "")
    qualified = head.partition("(")[0].strip()
    return qualified.rpartition("::")[2].rpartition(" ")[2]


def _arguments_from(name: str, start: int) -> Iterator[Token]:
    """The first token of each argument of one template, from the argument at `start` on."""
    depth, mark = 1, ","
    for token in tokens(name, start):
        if depth == 1 and mark == ",":
            yield token
        mark = token.mark
        depth += (mark == "<") - (mark == ">")
        if depth == 0:
            return


def _is_entry_attribute(first: Token, second: Token) -> bool:
    """Launch bounds come before the kernel's class, so a type before them is an attribute."""
    return is_literal(second.text) or _ENTRY_ATTRIBUTE.fullmatch(first.text) is not None


def _entry_class(name: str) -> str | None:
    """`Kernel` in `kentry<[attribute,] bounds..., Kernel, arguments...>`."""
    name = without_entry_attribute(name)
    start = name.find("<") + 1
    if not start:
        return None
    if name.startswith(_NO_ATTRIBUTE, start):
        start += len(_NO_ATTRIBUTE)
    bounds = _LITERALS.match(name, start)
    kernel = token_at(name, bounds.end() if bounds else start).text
    return None if is_literal(kernel) else kernel


# --------------------------------------------------------------------------------------------------
# What tells kernels apart by name: a title, and the template arguments in which they differ.

# Finding a literal's template means reading backwards. Among many names that is kept short.
_MANY_NAMES = 1000
_REACH_AMONG_FEW = 100_000
_REACH_AMONG_MANY = 300
_LAST_CHARACTER = "\U0010ffff"
_LONGEST_WORD = 20
_LAST_WORD = re.compile(r"[A-Z]?[a-z\d]*$")
_ENUMERATOR = re.compile(r"^\((\w+)\)")


class NameLabel(NamedTuple):
    """The two halves of a label such as `GemmKernel 128x64 Traits[1]=true`."""

    title: str
    arguments: str  # each one after a space
    is_named: bool = False  # the arguments have their parameters' names


def label_names(names: list[str]) -> dict[str, NameLabel]:
    """Each name's title, and the arguments that set it apart from the others with that title."""
    by_title: dict[str, list[str]] = defaultdict(list)
    for name in dict.fromkeys(names):
        by_title[title(name)].append(name)
    return {
        name: NameLabel(shared_title, arguments)
        for shared_title, namesakes in by_title.items()
        for name, arguments in _telling_arguments(namesakes).items()
    }


def _telling_arguments(names: list[str]) -> dict[str, str]:
    """The entry's attribute says little about a kernel, so it is used only as a last resort."""
    variants: dict[str, list[str]] = defaultdict(list)
    for name in names:
        variants[without_entry_attribute(name)].append(name)
    telling = {}
    for bare_name, arguments in _arguments_at_forks(sorted(variants)).items():
        alike = variants[bare_name]
        attributes = _arguments_at_forks(sorted(alike)) if len(alike) > 1 else {}
        for name in alike:
            telling[name] = arguments + attributes.get(name, "")
    return telling


def _arguments_at_forks(names: list[str]) -> dict[str, str]:
    """Walks the sorted names as a trie, and gives each the arguments that it takes at the forks.

    Only the forks are parsed, so names of 10,000 characters cost little more than short ones.
    """
    reach = _REACH_AMONG_FEW if len(names) < _MANY_NAMES else _REACH_AMONG_MANY
    taken = {}
    # A branch is names[low:high], the length up to which these agree, and the arguments so far.
    branches = [(0, len(names), 0, "")]
    while branches:
        low, high, agreed, path = branches.pop()
        first = names[low]
        if high - low == 1:
            taken[first] = path
            continue
        fork = token_start(first, _common_length(first, names[high - 1], agreed), agreed)
        owner = None
        while low < high:
            token = token_at(names[low], fork)
            stop = _end_of_branch(names, low, high, token)
            text = token.text.strip(" :")
            if text.startswith("("):
                text = _ENUMERATOR.sub(r"\1=", text)  # `(Layout)2` becomes `Layout=2`
            elif is_literal(text):
                owner = _owner_of_literal(first, fork, reach) if owner is None else owner
                text = owner + text
            branches.append((low, stop, token.end, f"{path} {text}".rstrip()))
            low = stop
    return taken


def _common_length(first: str, last: str, at_least: int) -> int:
    """The length of the common start, by bisection, which leaves the comparing to `startswith`."""
    at_most = min(len(first), len(last))
    while at_least < at_most:
        middle = (at_least + at_most + 1) // 2
        if first.startswith(last[at_least:middle], at_least):
            at_least = middle
        else:
            at_most = middle - 1
    return at_least


def _end_of_branch(names: list[str], low: int, high: int, token: Token) -> int:
    """The index after the last name that begins as `names[low]` does, up to the token's end."""
    if not token.mark:
        return low + 1
    return bisect_left(names, names[low][: token.end] + _LAST_CHARACTER, low + 1, high)


def _owner_of_literal(name: str, start: int, reach: int) -> str:
    """`Traits[3]=` for the fourth argument of a template whose name ends in `Traits`."""
    enclosing = enclosing_template(name, start, reach)
    if enclosing is None:
        return ""
    template, index = enclosing
    return f"{_last_word(template)}[{index}]="


@lru_cache(maxsize=1024)
def _last_word(template: str) -> str:
    word = _LAST_WORD.search(template[-_LONGEST_WORD:])
    return word.group() if word else ""


# --------------------------------------------------------------------------------------------------
# The one meaning of a pattern: a glob if it has `*` or `?`, and otherwise a piece of the text.

_QUALIFIED_UNIT = re.compile(r"(.*\.\w+)@([\w.+-]+)")


def matches(pattern: str, text: str | None) -> bool:
    """A glob has to fit the whole text. Nothing matches an unknown text."""
    if text is None:
        return False
    return bool(_glob(pattern).match(text)) if is_glob(pattern) else pattern in text


def matches_unit(pattern: str, unit: str | None) -> bool:
    """Looks at the unit's file name and target, or at its path if the pattern has a slash."""
    if unit is None:
        return False
    path, target = split_unit_name(unit)
    spellings = [path, unit] if "/" in pattern else [path.split("/")[-1], unit.split("/")[-1]]
    return any(matches(pattern, text) for text in (*spellings, target))


def split_unit_name(unit: str) -> tuple[str, str | None]:
    """The source's path, and the target if the name has one.

    A source that several targets compile, each in its own way, is named `path@target`.
    """
    qualified = _QUALIFIED_UNIT.fullmatch(unit) if "@" in unit else None
    return (qualified[1], qualified[2]) if qualified else (unit, None)


def literal_pieces(pattern: str) -> list[str]:
    """The pieces that every text which matches the pattern has in it."""
    return [piece for piece in re.split(r"[*?]", pattern) if piece]


def is_glob(pattern: str) -> bool:
    return "*" in pattern or "?" in pattern


@lru_cache(maxsize=None)
def _glob(pattern: str) -> re.Pattern[str]:
    # Labels hold brackets, so these are plain characters here.
    return re.compile(fnmatch.translate(pattern.replace("[", "[[]")))


# --------------------------------------------------------------------------------------------------
# A short label for each unit, from the parts in which the units' names differ.

MAX_LABEL = 72
SHORT_LABEL = 44  # leaves room for template arguments after it

_END_OF_NAME = "."  # no part is this, so a name that ends forks from one that goes on


def label_units(units: list[str]) -> dict[str, str]:
    """A single unit gets the empty label, because nothing sets it apart."""
    if len(units) < 2:
        return dict.fromkeys(units, "")
    # Targets and files are named by different schemes. Labelled together, a single file would
    # make every part that the targets share look like a difference.
    files: dict[str, list[str]] = {}
    targets: dict[str, list[str]] = {}
    for unit in units:
        is_named_by_target = split_unit_name(unit)[1] is not None
        (targets if is_named_by_target else files)[unit] = unit_parts(unit)
    return {**_file_labels(files), **_target_labels(targets)}


def _file_labels(parts: dict[str, list[str]]) -> dict[str, str]:
    if len(parts) < 2:
        return {unit: "_".join(own) for unit, own in parts.items()}
    labels = _by_unshared_parts(parts)
    if max(map(len, labels.values())) > SHORT_LABEL:
        labels.update(_by_forking_parts(parts))
    return labels


def _target_labels(parts: dict[str, list[str]]) -> dict[str, str]:
    """Such a unit has one kernel as a rule, so its label may take all the room."""
    if len(parts) < 2:
        return {unit: split_unit_name(unit)[1] or "" for unit in parts}
    labels = _as_written(_by_unshared_parts(parts))
    # One shape can be the block tile of one target and the warp tile of another.
    is_ambiguous = len(set(labels.values())) < len(labels)
    if is_ambiguous or max(map(len, labels.values())) > MAX_LABEL:
        labels.update(_as_written(_by_forking_parts(parts)))
    return labels


def _as_written(labels: dict[str, str]) -> dict[str, str]:
    return {
        unit: "_".join(map(part_as_written, label.split("_"))) for unit, label in labels.items()
    }


def _by_unshared_parts(parts: dict[str, list[str]]) -> dict[str, str]:
    """Leaves out the parts that every name has."""
    shared = set(next(iter(parts.values()))).intersection(*parts.values())
    return {
        unit: "_".join([part for part in own if part not in shared]) or "(base)"
        for unit, own in parts.items()
    }


def _by_forking_parts(parts: dict[str, list[str]]) -> dict[str, str]:
    """Keeps only the parts at which a name forks from others that began alike.

    A name without such a part is left out of the result.
    """
    trie = _trie_of(parts)
    labels = {}
    for unit, own in parts.items():
        node, forks = trie, []
        for part in own:
            if len(node) > 1:
                forks.append(part)
            node = node[part]
        if any(forks):
            labels[unit] = "_".join(forks)
    return labels


def _trie_of(parts: dict[str, list[str]]) -> dict[str, Any]:
    """Each node maps the parts that can come next to their nodes."""
    trie: dict[str, Any] = {}
    for own in parts.values():
        node = trie
        for part in own:
            node = node.setdefault(part, {})
        node[_END_OF_NAME] = {}
    return trie


_SWITCH_VALUES = ("True", "False", "true", "false")


def unit_parts(unit: str) -> list[str]:
    """The words of the file's name. In `path@target`, those of the target come first."""
    path, target = split_unit_name(unit)
    file_parts = path.replace("\\", "/").rpartition("/")[2].rsplit(".", 1)[0].split("_")
    if target is None:
        return file_parts
    return _with_numbered_switches(target.split("_")) + file_parts


def part_as_written(part: str) -> str:
    """`True` for `flag[2]=True`, and any other part as it is."""
    return part.rpartition("]=")[2]


def _with_numbered_switches(parts: list[str]) -> list[str]:
    """tile_engine writes its switches as `False_True_False`, so only their place names them."""
    numbered, switches = [], 0
    for part in parts:
        if part in _SWITCH_VALUES:
            numbered.append(f"flag[{switches}]={part}")
            switches += 1
        else:
            numbered.append(part)
    return numbered


# --------------------------------------------------------------------------------------------------
# Short labels, unique in a report, made from what differs between its kernels.
#
# A kernel with a short name is called by it. Any other gets its unit's label, and then, if the unit
# has several such kernels, what tells their names apart. Labels that still clash get a suffix.

_LONGEST_SYMBOL_OF_A_SHORT_NAME = 3 * SHORT_LABEL
MAX_NAMED_LABEL = 2 * MAX_LABEL  # `BlockSize=256` takes more room than a position does

LabelNames = Callable[[List[str]], Dict[str, NameLabel]]


def assign_labels(
    kernels: Sequence[Kernel],
    demangle: Callable[[str], str],
    by_name: LabelNames = label_names,
    known_unit_labels: Mapping[str, str] | None = None,
) -> None:
    """Sets each kernel's `label`. `demangle` is given symbols without a unit's hash.

    `known_unit_labels` are those among all of a target's units, of which these may be only a few.
    """

    def name_of(symbol: str) -> str:
        return demangle(without_unit_suffix(symbol))

    short_names = _short_names(kernels, name_of)
    by_unit, helpers = _split_by_unit(kernels, short_names)
    unit_labels = {"": "", **label_units([unit for unit in by_unit if unit])}
    unit_labels.update(known_unit_labels or {})
    _label_by_unit_and_name(by_unit, unit_labels, short_names, name_of, by_name)
    _label_by_unit_and_name({"": helpers}, unit_labels, short_names, name_of, by_name)

    def whereabouts(kernel: Kernel) -> str:
        if is_shared(kernel):
            return f"{kernel.copies} units"
        return unit_labels[kernel.unit or ""][:SHORT_LABEL]

    clashes = _clashes(kernels)
    for detail in (lambda kernel: kernel.arch or "", whereabouts):
        if clashes:
            _add_suffixes(clashes, detail)
            clashes = _clashes(kernels)
    _add_numbers(clashes)


def _short_names(kernels: Sequence[Kernel], name_of: Callable[[str], str]) -> dict[str, str]:
    """The names that are short enough to stand whole and that only one function has, by symbol."""
    symbols = {k.kernel for k in kernels if len(k.kernel) <= _LONGEST_SYMBOL_OF_A_SHORT_NAME}
    names = {symbol: name_without_signature(name_of(symbol)) for symbol in symbols}
    short = {s: name for s, name in names.items() if len(name) <= SHORT_LABEL}
    functions = {without_unit_suffix(symbol): name for symbol, name in short.items()}
    uses = Counter(functions.values())
    return {s: name for s, name in short.items() if uses[name] == 1 and not is_entry(name)}


def _split_by_unit(
    kernels: Sequence[Kernel], short_names: dict[str, str]
) -> tuple[dict[str, list[Kernel]], list[Kernel]]:
    """Each unit's own kernels, and the helpers that a header puts into many units.

    Helpers are labelled apart, so that the other labels are as they would be without them.
    """
    by_unit: dict[str, list[Kernel]] = defaultdict(list)
    shared = []
    for kernel in kernels:
        if is_shared(kernel):
            shared.append(kernel)
        else:
            by_unit[kernel.unit or ""].append(kernel)
    units_with_own_kernels = set(by_unit) if shared else set()
    helpers = []
    for kernel in shared:
        if kernel.kernel in short_names or units_with_own_kernels.intersection(units_of(kernel)):
            helpers.append(kernel)
        else:
            # Several units were written to hold this very kernel, so a unit's name describes it.
            by_unit[kernel.unit or ""].append(kernel)
    return by_unit, helpers


def _label_by_unit_and_name(
    by_unit: dict[str, list[Kernel]],
    unit_labels: dict[str, str],
    short_names: dict[str, str],
    name_of: Callable[[str], str],
    by_name: LabelNames,
) -> None:
    name_labels: dict[str, dict[str, NameLabel]] = {}
    for unit, members in by_unit.items():
        symbols = {kernel.kernel for kernel in members if kernel.kernel not in short_names}
        # Where a unit's label is enough, its kernel's long name is not even demangled.
        if len(symbols) > 1 or not unit_labels[unit]:
            names = {symbol: name_of(symbol) for symbol in symbols}
            of_name = by_name(list(names.values()))
            name_labels[unit] = {symbol: of_name[name] for symbol, name in names.items()}

    for unit, members in by_unit.items():
        # Only the unit's own kernels count, so that a label is the same in every selection.
        titles = {label.title for label in name_labels.get(unit, {}).values()}
        for kernel in members:
            if kernel.kernel in short_names:
                kernel.label = short_names[kernel.kernel]
            elif unit in name_labels:
                name_label = name_labels[unit][kernel.kernel]
                label = _joined(unit_labels[unit], name_label, len(titles) > 1)
                kernel.label = _fitted(label, MAX_NAMED_LABEL if name_label.is_named else MAX_LABEL)
            else:
                kernel.label = _fitted(unit_labels[unit], MAX_LABEL)


def _joined(unit_label: str, name_label: NameLabel, titles_differ: bool) -> str:
    """A title that all kernels have is left out, unless the label would start with nothing."""
    if unit_label and not titles_differ:
        return unit_label + name_label.arguments
    return f"{unit_label} {name_label.title}".strip() + name_label.arguments


def _fitted(label: str, most: int) -> str:
    """Cuts from the middle, because the last arguments are those that tell neighbours apart."""
    if len(label) <= most:
        return label
    start, end = label[: most // 3], label[-(most * 2 // 3 - 5) :]
    if " " in start and " " in end:
        return f"{start.rpartition(' ')[0]} ... {end.partition(' ')[2]}"
    return f"{start}...{end}"


def _clashes(kernels: Sequence[Kernel]) -> list[list[Kernel]]:
    """The sets of kernels that have one label."""
    uses = Counter(kernel.label for kernel in kernels)
    if len(uses) == len(kernels):
        return []
    bearers: dict[str, list[Kernel]] = defaultdict(list)
    for kernel in kernels:
        if uses[kernel.label] > 1:
            bearers[kernel.label].append(kernel)
    return list(bearers.values())


def _add_suffixes(clashes: list[list[Kernel]], detail: Callable[[Kernel], str]) -> None:
    """Adds `[detail]` in each clash whose kernels differ in it."""
    for clash in clashes:
        details = list(map(detail, clash))
        if len(set(details)) > 1:
            for kernel, text in zip(clash, details):
                kernel.label += f" [{text}]" if text else ""


def _add_numbers(clashes: list[list[Kernel]]) -> None:
    for clash in clashes:
        for number, kernel in enumerate(sorted(clash, key=lambda kernel: kernel.kernel), 1):
            kernel.label += f" #{number}"


# --------------------------------------------------------------------------------------------------
# Recognises a compiler's diagnostics by their form, never by the words in their message.

_DIAGNOSTIC = re.compile(
    r"""
    (?: (?P<location> [^\s"|][^"|\n]*? (?: :\d+(?::\d+)? | \(\d+(?:,\d+)?\) ) ):[ ]
      | (?P<program> [\w./+-]+ ):[ ]
    )?
    (?:fatal[ ])? (?P<severity> error|warning|note|remark ):[ ] (?P<message> .* )
    """,
    re.VERBOSE,
)


class Diagnostic(NamedTuple):
    """One `origin: severity: message` line."""

    line: str
    location: str | None  # `file:line:column`; None if it is about the command, not the source
    severity: str
    message: str


def parse_diagnostic(line: str) -> Diagnostic | None:
    """None for any other line, such as the echo of a source line that holds the word "error:"."""
    found = _DIAGNOSTIC.match(line)
    if found is None:
        return None
    return Diagnostic(found.group(), found["location"], found["severity"], found["message"])


def errors_in(output: str) -> Iterator[Diagnostic]:
    """The errors in a program's output, in their order."""
    for line in output.splitlines():
        diagnostic = parse_diagnostic(line) if "error: " in line else None
        if diagnostic and diagnostic.severity == "error":
            yield diagnostic


# --------------------------------------------------------------------------------------------------
# Finds lines in a large log, and takes off what a CI system wrote before them.

_LINE_PREFIX = re.compile(
    r"""(?: \s+
          | \#\d+\ [\d.]+\      # BuildKit
          | \d+>+               # MSBuild
          | >\                  # a quotation
          | \[[^\]/]*\]:?       # a time or a stage in brackets, but not Ninja's [3/9]
          | [\w.-]+\ +\|[ ]     # Docker Compose
          | (?:\d{4}-\d\d-\d\d[T ])? \d\d:\d\d:\d\d[\d.,]* (?:Z|[+-]\d\d:?\d\d)?
        )*""",
    re.VERBOSE,
)
_ABSOLUTE_PATH = re.compile(r"(?:^|(?<=\s))(?:/|[A-Za-z]:[\\/]).*")


def split_line_prefix(line: str) -> tuple[str, str]:
    """What a known CI system or build tool wrote before a program's line, and that line."""
    prefix = _LINE_PREFIX.match(line)
    end = prefix.end() if prefix else 0
    return line[:end], line[end:]


def without_line_prefix(text: str) -> str:
    """A path without what stands before it. An absolute one is found after any prefix."""
    path = split_line_prefix(text)[1]
    absolute = _ABSOLUTE_PATH.search(path)
    return absolute.group() if absolute else path


def lines_with(sign: str, text: str) -> Iterator[str]:
    """The lines that hold `sign`, found at the speed of `str.find`."""
    found = text.find(sign)
    while found >= 0:
        end = text.find("\n", found)
        end = len(text) if end < 0 else end
        yield text[text.rfind("\n", 0, found) + 1 : end]
        found = text.find(sign, end)


# --------------------------------------------------------------------------------------------------
# Tells from a log whether its build failed: by the form of a line, never by a word in it.

# Every failure has one of these, so only such lines are parsed. The most telling comes first.
_FAILURE_SIGNS = ("error: ", "FAILED: ", ": *** ", "build stopped")
_PARSED_CHARACTERS = 4096
_BUILD_TOOL_FAILURE = re.compile(
    r"""FAILED:\ \S     # Ninja, for one step
      | (?:[^"']*[\s/\\])?     # a folder, or a prefix that we do not know
        (?: (?:g|mingw32-)?make (?:\.exe)? (?:\[\d+\])? :[ ]\*\*\*[ ] | ninja:\ build\ stopped )
    """,
    re.VERBOSE,
)
_TOOLCHAIN_PROGRAM = re.compile(
    r"""(?:.*[/-])?     # a folder, or a target as in x86_64-linux-gnu-g++
        (?: (?:amd)?clang[\w+-]* | g?cc | [gc]\+\+ | cc1\w* | hipcc | nvcc | ptxas | nvlink | zig
          | ld | lld | collect2 | as | ar | llc | opt | llvm-[\w-]+ | s?ccache | ninja | cmake )
        (?:[.-][\w.]+)?     # a version, or as in ld.lld and clang.exe
    """,
    re.VERBOSE,
)
_ERROR_AFTER_ANY_PREFIX = re.compile(r"""[^"']*?\s(?P<program>\S+): (?:fatal )?error: """)
_SOURCE_GUTTER = re.compile(r"(?:^|\s)\d+ \| ")
_MEASUREMENT = re.compile(r"\s*[-+]?(?:\d[\d.]*(?:e[-+]?\d+)?|nan|inf)%?\s*(?:$|[,;(])", re.I)


def first_failure(text: str) -> str | None:
    """The line that best shows why the build failed, or None if no line says that it did."""
    for sign in _FAILURE_SIGNS:
        for line in lines_with(sign, text):
            if _is_failure(line[:_PARSED_CHARACTERS]):
                return line
    return None


def _is_failure(line: str) -> bool:
    prefix, own_text = split_line_prefix(line)
    if _SOURCE_GUTTER.search(prefix):  # a line of source, echoed under a diagnostic
        return False
    diagnostic = parse_diagnostic(own_text)
    if diagnostic:
        return _is_error_of_the_toolchain(diagnostic)
    if _BUILD_TOOL_FAILURE.match(own_text):
        return True
    # After a prefix that we do not know, only a program's own name makes the form certain.
    prefixed = _ERROR_AFTER_ANY_PREFIX.match(own_text)
    return bool(prefixed and _TOOLCHAIN_PROGRAM.fullmatch(prefixed["program"]))


def _is_error_of_the_toolchain(diagnostic: Diagnostic) -> bool:
    """A test that runs after the build may print `error: 0.0004`, or `my_test: error: ...`."""
    if diagnostic.severity != "error" or _MEASUREMENT.match(diagnostic.message):
        return False
    if diagnostic.location or diagnostic.line.startswith(("error: ", "fatal error: ")):
        return True
    return _TOOLCHAIN_PROGRAM.fullmatch(diagnostic.line.partition(": ")[0]) is not None


# --------------------------------------------------------------------------------------------------
# What a log says between the remarks: the unit, the architecture, and how the build ended.

NOTE_PREFIX = "kernel-usage note: "  # our own builds mark a sample or selection so in their log
OPENCL_SUFFIX = ".cl"
IR_SUFFIXES = (".ll", ".llir", ".bc")


SOURCE_SUFFIXES = (".cpp", ".hip", ".cu", ".cc", ".cxx", ".c", OPENCL_SUFFIX)
HEADER_SUFFIXES = (".h", ".hh", ".hpp", ".hxx", ".cuh", ".inc", ".inl", ".ipp", ".tpp", ".def")
CODE_SUFFIXES = (*SOURCE_SUFFIXES, *HEADER_SUFFIXES)

_NINJA_STEP = re.compile(
    r"\[(?P<done>\d+)/(?P<total>\d+)[^\]\n]*\] (?:Building \S+ (?:object|code) (?P<object>.+))?"
)
_MAKE_STEP = re.compile(r"\[ *(\d+)%\] (?:Building|Built|Linking|Generating) ")
_INCLUDER = re.compile(r"In file included from (.+):\d+:")
_ARCH_SIGNS = ("-arch=gfx", "-mcpu=gfx", "compiling for gfx", "GPU_TARGETS=", "-target=gfx")
_ARCH_LIST = re.compile(
    rf"(?:-arch=|-mcpu=|compiling for |GPU_TARGETS= ?\"?|-target=)((?:{AMD_ARCH}[\w:+-]*[;,]?)+)"
)


class BuildOutput:
    """Is shown all text but the remarks: in order through `follow`, and again through `scan`."""

    def __init__(self) -> None:
        self.archs: set[str] = set()
        self.notes: list[str] = []
        self._first_failure: str | None = None
        self._step: re.Match[str] | None = None
        self._step_unit: str | None = None
        self._including_unit: str | None = None
        self._make_percent: int | None = None
        self._first_target: dict[str, str] = {}  # by source
        self._sources_of_several_targets: set[str] = set()

    def scan(self, text: str) -> None:
        """Looks for what holds for the whole log. The order of the texts does not matter."""
        if "gfx" in text:
            self.archs.update(_archs_in(text))
        if self._first_failure is None:
            self._first_failure = first_failure(text)
        self.notes += [line.partition(NOTE_PREFIX)[2] for line in lines_with(NOTE_PREFIX, text)]

    def follow(self, text: str) -> bool:
        """Keeps track of the unit. True if Ninja went on to another step in this text."""
        step = _last_step(text)
        if step:
            self._step, self._including_unit = step, None
            self._step_unit = step["object"] and self._unit_of_object(step["object"])
        if self._step_unit is None:
            self._follow_make(text)
            self._follow_includes(text[step.end() :] if step else text)
        return bool(step)

    def unit_of(self, source: str | None) -> str | None:
        """The unit of the kernel that comes next, where that is certain."""
        if self._step_unit:
            return self._step_unit
        unit = self._including_unit
        # Make does not hold back a compiler's output, so the next kernel may be another unit's.
        if self._make_percent is not None:
            self._including_unit = None
        file = source.rsplit(":", 2)[0] if source else ""
        return unit or (file if file.endswith(SOURCE_SUFFIXES) else None)

    def settle_units(self, kernels: list[Kernel]) -> None:
        """Adds the target to the unit of kernels that came before their source's second target."""
        if self._sources_of_several_targets:
            for kernel in kernels:
                if kernel.unit in self._sources_of_several_targets:
                    kernel.unit = f"{kernel.unit}@{self._first_target[kernel.unit]}"

    @property
    def shows_progress(self) -> bool:
        """Without that, a log that was cut between two kernels looks whole."""
        return self._step is not None or self._make_percent is not None

    def gaps(self) -> list[str]:
        """Why the log may lack kernels: its build failed, or did not reach its end."""
        if self._first_failure:
            error = without_line_prefix(self._first_failure).strip()[:300]
            return [f"The build failed, so kernels may be missing: {error}"]
        done, total = map(int, self._step.group("done", "total")) if self._step else (0, 0)
        if done < total:
            return [f"The log ends at step {done} of {total}: the build is partial."]
        if self._make_percent not in (None, 100):
            return [f"The log ends at {self._make_percent}% of its build, so it is partial."]
        return []

    def _follow_make(self, text: str) -> None:
        if "%] " in text:
            self._make_percent = max(map(int, _MAKE_STEP.findall(text)), default=self._make_percent)

    def _follow_includes(self, text: str) -> None:
        """Without Ninja's steps, the include stack above a remark is all that names its unit."""
        for line in lines_with("In file included from ", text):
            includer = _INCLUDER.search(line)
            if includer and includer[1].endswith(SOURCE_SUFFIXES):
                self._including_unit = includer[1]

    def _unit_of_object(self, path: str) -> str:
        """`lib/k.cpp` for `lib/CMakeFiles/t.dir/k.cpp.o`; `lib/k.cpp@t` if others build it too."""
        folder, _, inside = path.rstrip().replace("\\", "/").rpartition("CMakeFiles/")
        target, _, file = inside.partition(".dir/")
        source = folder + (file or inside)
        if source.endswith((".o", ".obj")):
            source = source.rpartition(".")[0]
        if not file or self._first_target.setdefault(source, target) == target:
            return source
        self._sources_of_several_targets.add(source)
        return f"{source}@{target}"


def _archs_in(text: str) -> list[str]:
    """The GPUs that compiler commands and CMake options in the text name."""
    lines = (line for sign in _ARCH_SIGNS for line in lines_with(sign, text))
    lists = (listed for line in lines for listed in _ARCH_LIST.findall(line))
    return re.findall(AMD_ARCH, " ".join(lists))


def _last_step(text: str) -> re.Match[str] | None:
    """Searches from the end, since the text between two kernels can be megabytes of warnings."""
    end = text.rfind("] ")
    while end >= 0:
        start = text.rfind("[", 0, end)
        step = _NINJA_STEP.match(text, start) if start >= 0 else None
        if step:
            return step
        end = text.rfind("] ", 0, max(start, 0))
    return None


# --------------------------------------------------------------------------------------------------
# Decides which kernel each remark line belongs to, when parallel compiles mix their lines.
#
# A block is a `Function Name` line and the figures after it, which come in a fixed order. Only the
# location and that order tell blocks apart, and all CK Tile kernels have one location.
#
# - Blocks that could each have printed a line become rivals. From that line on, a figure counts
#   only if all the rivals got the same value.
# - A block that has lost a line is spoiled. Any later line may be its own, so none of them counts.
# - A spliced line is one into which two compilers wrote at once. It spoils every open block.

# A figure is named here by its index in this order.
REMARK_ORDER = (
    "total_sgprs",
    "vgprs",
    "agprs",
    "scratch_size",
    "dynamic_stack",
    "occupancy",
    "sgpr_spill",
    "vgpr_spill",
    "lds_size",
)
UNNAMED = "(unnamed)"  # the symbol of a kernel whose figures were pasted without their first line

_AGPRS = REMARK_ORDER.index("agprs")
_DYNAMIC_STACK = REMARK_ORDER.index("dynamic_stack")
_OCCUPANCY = REMARK_ORDER.index("occupancy")
_VGPR_SPILL = REMARK_ORDER.index("vgpr_spill")
_LDS = REMARK_ORDER.index("lds_size")
_END = len(REMARK_ORDER)
_MOST_OVERTAKEN = 8  # a block that this many later ones have passed was cut off
_FEWEST_UNNAMED_FIGURES = 3  # fewer may be any text that mentions registers


@dataclass(eq=False)
class Block:
    """The lines that one kernel has been given so far."""

    kernel: Kernel
    location: str | None  # None may be any
    values: dict[int, int | None] = field(default_factory=dict)
    next_figure: int = 0
    times_overtaken: int = 0
    contested_from: int = _END  # the first figure that may be a rival's
    spoiled_from: int = _END  # the first figure that may be anybody's
    rivals: list[Block] = field(default_factory=list)  # with the block itself

    @property
    def is_spoiled(self) -> bool:
        """Whether the block has lost a line."""
        return self.spoiled_from < _END

    @property
    def is_device_function(self) -> bool:
        """Clang 17 prints blocks for functions that are no kernels too, with an occupancy of 0."""
        return self.values.get(_OCCUPANCY) == 0

    @property
    def is_finished(self) -> bool:
        """Whether its latest line was its last. A device function has no line for LDS."""
        latest = self.next_figure - 1
        return latest == _LDS or (latest == _VGPR_SPILL and self.is_device_function)

    def expects(self, figure: int) -> bool:
        """Whether this figure can come next. Not every compiler prints AGPRs and Dynamic Stack."""
        if self.is_spoiled or figure == self.next_figure:
            return True
        return self.next_figure in (_AGPRS, _DYNAMIC_STACK) and figure == self.next_figure + 1

    def is_at(self, location: str | None) -> bool:
        """Whether a line with this location can be the block's."""
        return location is None or self.location in (location, None)

    def take(self, figure: int, value: int | None) -> None:
        self.values.setdefault(figure, value)
        self.next_figure = figure + 1

    def spoil(self) -> None:
        """Distrusts every figure from here on."""
        self.spoiled_from = min(self.spoiled_from, self.next_figure)
        # Once lines are torn, one compiler's location can stand before another's figure.
        self.location = None

    def certain_values(self) -> dict[int, int | None]:
        """The figures that are this kernel's, however the lines were mixed."""
        return {figure: value for figure, value in self.values.items() if self._is_certain(figure)}

    def _is_certain(self, figure: int) -> bool:
        if figure < self.contested_from:
            return figure < self.spoiled_from
        value = self.values[figure]
        return all(
            figure < rival.spoiled_from and rival.values.get(figure) == value
            for rival in self.rivals
        )


class Assembled(NamedTuple):
    """What the lines of a log turned out to be, beyond the figures written into its kernels."""

    rejected: list[Kernel]  # records that are no kernels, or of which nothing is certain
    unnamed: list[Kernel]  # kernels whose name line is missing
    damaged: int  # blocks that lost a figure


class BlockAssembler:
    """Takes remark lines one at a time. `finish` writes the certain figures into the kernels."""

    def __init__(self) -> None:
        self.open: list[Block] = []
        self._named: list[Block] = []
        self._unnamed: list[Block] = []
        self._has_splices = False

    def begin(self, kernel: Kernel, location: str | None) -> None:
        """Takes a `Function Name` line."""
        lines_are_torn = self._has_splices or any(other.is_spoiled for other in self.open)
        block = Block(kernel, None if lines_are_torn else location)
        block.rivals = [block]
        self._named.append(block)
        self.open.append(block)

    def add(self, figure: int, value: int | None, location: str | None) -> None:
        """Takes a line with a figure. The value is None if it is no number."""
        if not self.open:
            self._add_unnamed(figure, value, location)
            return
        claimants = self._claimants(figure, location)
        if len(claimants) > 1:
            _make_rivals(claimants)
        owner = _likeliest_owner(claimants)
        owner.take(figure, value)
        if owner.is_finished:
            self._close(owner)

    def add_spliced(self, names: int, last_lines: int) -> None:
        """Trusts nothing in a line of several writers, but counts the blocks it begins and ends."""
        self._has_splices = True
        for _ in range(names):
            self.begin(Kernel(""), None)
        for block in self.open:
            block.spoil()
        del self.open[:last_lines]

    def abandon_open(self) -> None:
        """Gives up on the open blocks, whose remaining lines can no longer come."""
        for block in self.open:
            block.spoil()
        self.open = []

    def finish(self) -> Assembled:
        """Call it once, after the last line."""
        self.abandon_open()
        has_device_functions = any(block.is_device_function for block in self._named)
        rejected, damaged = [], 0
        for block in self._named:
            certain = block.certain_values()
            if certain.get(_OCCUPANCY) == 0:
                rejected.append(block.kernel)
                continue
            if block.is_spoiled or len(certain) < len(block.values):
                damaged += 1
            may_be_device_function = has_device_functions and _OCCUPANCY not in certain
            if block.spoiled_from == 0 or may_be_device_function:
                rejected.append(block.kernel)
            _set_figures(block.kernel, certain)

        # In a damaged log, figures without a name may be the lost end of a block with one.
        if damaged or self._has_splices or not _follow_each_other(self._unnamed):
            return Assembled(rejected, [], damaged + len(self._unnamed))
        unnamed = [block for block in self._unnamed if not block.is_device_function]
        for block in unnamed:
            _set_figures(block.kernel, block.values)
        return Assembled(rejected, [block.kernel for block in unnamed], 0)

    def _claimants(self, figure: int, location: str | None) -> list[Block]:
        """The open blocks that could have printed this line."""
        claimants = [
            block for block in self.open if block.is_at(location) and block.expects(figure)
        ]
        if claimants:
            return claimants
        # A line before this one was lost: a figure of these blocks, or some block's name.
        for block in self.open:
            block.spoil()
        return list(self.open)

    def _add_unnamed(self, figure: int, value: int | None, location: str | None) -> None:
        """A figure that does not come after the previous one in LLVM's order begins a block."""
        if not self._unnamed or figure < self._unnamed[-1].next_figure:
            self._unnamed.append(Block(Kernel(UNNAMED, location), location, next_figure=figure))
        block = self._unnamed[-1]
        if not (block.is_at(location) and block.expects(figure)):
            block.spoil()
        block.take(figure, value)

    def _close(self, finished: Block) -> None:
        for block in self.open[: self.open.index(finished)]:
            block.times_overtaken += 1
            if block.times_overtaken == _MOST_OVERTAKEN:
                block.spoil()
                self.open.remove(block)
        self.open.remove(finished)


def _make_rivals(claimants: list[Block]) -> None:
    """Rivalry spreads: a block may get, through its rival, a line of that rival's rivals."""
    rivals = list(dict.fromkeys(rival for claimant in claimants for rival in claimant.rivals))
    for block in rivals:
        block.rivals = rivals
    one_is_spoiled = any(block.is_spoiled for block in claimants)
    for block in claimants:
        block.contested_from = min(block.contested_from, block.next_figure)
        if one_is_spoiled:
            block.spoil()


def _likeliest_owner(claimants: list[Block]) -> Block:
    """The latest block with a known location, or else the latest of all."""
    located = [block for block in claimants if block.location is not None]
    return (located or claimants)[-1]


def _follow_each_other(blocks: list[Block]) -> bool:
    """Whether each block is in order, and only the first and last are cut, as in a paste."""
    return (
        all(len(b.values) >= _FEWEST_UNNAMED_FIGURES and not b.is_spoiled for b in blocks)
        and all(block.is_finished for block in blocks[:-1])
        and all(0 in block.values for block in blocks[1:])
    )


def _set_figures(kernel: Kernel, values: dict[int, int | None]) -> None:
    for figure, value in values.items():
        setattr(kernel, REMARK_ORDER[figure], value)
    if kernel.dynamic_stack:
        kernel.dynamic_stack = True
    elif kernel.dynamic_stack is not None:
        # Beside symbolic figures, LLVM prints False for a dynamic stack that it has not resolved.
        kernel.dynamic_stack = None if None in values.values() else False
    has_no_agprs_line = _AGPRS not in values and kernel.scratch_size is not None
    if has_no_agprs_line:
        kernel.effective_vgprs = kernel.vgprs


# --------------------------------------------------------------------------------------------------
# The text of LLVM's remarks: one line at a time, or a whole undisturbed block at once.

REMARK_FLAG = "-Rpass-analysis=kernel-resource-usage"
REMARK_TAG = f"[{REMARK_FLAG}]"  # clang ends each line with it; llc and pastes have none
NAME_HEADING = "Function Name"
NAME_START = f"{NAME_HEADING}: "

_FIELD_OF_HEADING = {
    "TotalSGPRs": "total_sgprs",
    "SGPRs": "total_sgprs",  # through clang 19
    "VGPRs": "vgprs",
    "AGPRs": "agprs",
    "ScratchSize [bytes/lane]": "scratch_size",
    "Dynamic Stack": "dynamic_stack",
    "Occupancy [waves/SIMD]": "occupancy",
    "SGPRs Spill": "sgpr_spill",
    "VGPRs Spill": "vgpr_spill",
    "LDS Size [bytes/block]": "lds_size",
}
FIGURE_OF_HEADING = {
    heading: REMARK_ORDER.index(name) for heading, name in _FIELD_OF_HEADING.items()
}
_ANY_HEADING = "|".join(map(re.escape, [NAME_HEADING, *_FIELD_OF_HEADING]))
# Assembly repeats some of the headings in its comments, after a semicolon.
_REMARK = re.compile(rf"(?<![\w;])(?<!; )({_ANY_HEADING}):[ \t]*")
_LOCATION = re.compile(r"([^\s\\/:]*:\d+:\d+):")
_FILE_LOCATION = re.compile(r"\.[A-Za-z]\w*:\d+:\d+:")
_ECHOED_COMMENT = re.compile(r" *\d+ \| .*(?://|/\*).*")
_SYMBOL = re.compile(r"[^\s\[\]\ufffd]+(?<!:)")
_DIGITS = "[0-9]{1,15}"


class RemarkLine(NamedTuple):
    """A line with a remark's heading in it."""

    lead: str  # what stands before the heading
    heading: str
    value: str
    is_tagged: bool
    is_spliced: bool  # two compilers wrote into it at once

    @property
    def number(self) -> int | None:
        """None for a formula of symbols, which clang 22 prints where a call is not resolved."""
        if re.fullmatch(_DIGITS, self.value):
            return int(self.value)
        return {"true": 1, "false": 0}.get(self.value.lower())

    @property
    def has_symbol(self) -> bool:
        """Whether the value is one whole symbol, and no piece of some other line."""
        return _SYMBOL.fullmatch(self.value) is not None

    @property
    def is_echoed_comment(self) -> bool:
        """People note a kernel's figures in a comment, and clang echoes that line of source."""
        return _ECHOED_COMMENT.fullmatch(self.lead) is not None


def parse_remark_line(line: str) -> RemarkLine | None:
    """None if the line has no heading of a remark."""
    headings = list(_REMARK.finditer(line))
    if not headings:
        return None
    first = headings[0]
    value, tag, after_tag = line[first.end() :].partition(REMARK_TAG)
    value = value.strip()
    writers = max(len(headings), line.count("remark:"), len(_FILE_LOCATION.findall(line)))
    is_spliced = writers > 1 or bool(after_tag.strip()) or NAME_START in value
    return RemarkLine(line[: first.start()], first[1], value, bool(tag), is_spliced)


@lru_cache(maxsize=4096)
def source_in(lead: str) -> str | None:
    """The `file:line:column` in the text before a remark's heading."""
    locations = list(_LOCATION.finditer(lead))
    if not locations or locations[-1][1].startswith("<unknown>"):
        return None
    source = without_line_prefix(lead[: locations[-1].end(1)].rpartition("remark: ")[2])
    return source if source.count(":") >= 2 else None


def read_intact_block(text: str, start: int, name_at: int) -> tuple[Kernel, bool, int] | None:
    """Reads the block whose first line begins at `start` and has `Function Name` at `name_at`.

    Gives the kernel, whether its lines are tagged, and where the block ends. Gives None if anything
    about the block is unusual. Nearly all are intact, and this is many times faster than by line.
    """
    line_end = text.find("\n", name_at)
    symbol, _, tag = text[name_at + len(NAME_START) : line_end].partition(" ")
    if line_end < 0 or not symbol or symbol[-1] == ":" or tag not in (REMARK_TAG, ""):
        return None
    block = _intact_figures(name_at - start, bool(tag)).match(text, line_end + 1)
    if block is None:
        return None
    sgprs, vgprs, agprs, scratch, stack, waves, sgpr_spill, vgpr_spill, lds = block.groups()
    # By position, in the order of Kernel's fields: keywords would slow the whole parser down.
    kernel = Kernel(
        symbol,
        source_in(text[start:name_at]),
        None,
        None,
        int(sgprs),
        int(vgprs),
        int(agprs) if agprs else None,
        int(scratch),
        stack == "True" if stack else None,
        int(waves),
        int(sgpr_spill),
        int(vgpr_spill),
        int(lds),
    )
    if not kernel.agprs:
        kernel.effective_vgprs = kernel.vgprs
    return kernel, bool(tag), block.end()


@lru_cache(maxsize=256)
def _intact_figures(lead_length: int, is_tagged: bool) -> re.Pattern[str]:
    """Matches from the end of a name line to the end of its block, if nothing else lies between.

    What stands around each figure is as long as on the name line, and is skipped by that length,
    which costs nothing. A splice would shift the headings, so it cannot match.
    """
    end = f".{{{len(REMARK_TAG)}}}\\]\n" if is_tagged else "\n"

    def line(heading: str, value: str = _DIGITS) -> str:
        return f".{{{lead_length}}}    {heading}: ({value}){end}"

    lines = [
        r"(?:[ \d]*\|[^\n]*\n *\|[^\n]*\n)?",  # the echo of the source
        line("(?:Total)?SGPRs"),
        line("VGPRs"),
        f"(?:{line('AGPRs')})?",
        line(r"ScratchSize \[bytes/lane\]"),
        f"(?:{line('Dynamic Stack', 'True|False')})?",
        line(r"Occupancy \[waves/SIMD\]", "[1-9][0-9]?"),  # 0 would be a device function
        line("SGPRs Spill"),
        line("VGPRs Spill"),
        line(r"LDS Size \[bytes/block\]"),
    ]
    return re.compile("".join(lines), re.DOTALL)


# --------------------------------------------------------------------------------------------------
# Rewrites the YAML of -fsave-optimization-record as the remark lines that it stands for.

RECORD_START = "--- !"

# Each record holds one line of a block. DebugLoc is there only with debug information.
_RECORD = re.compile(
    r"""
    Pass:\ +kernel-resource-usage\n .*?
    (?: DebugLoc:\ +\{\ *File:\ +'?(?P<file>.*?)'?,\ *
        \s+Line:\ (?P<line>\d+), \s+Column:\ (?P<column>\d+)\ \}\n )?
    Function:\ +\S+\n .*?
    String:\ +'\ *(?P<heading>[^']*):\ '\n
    \ +-\ \w+:\ +'?(?P<value>.*?)'?\n\.\.\.
    """,
    re.DOTALL | re.VERBOSE,
)


def records_as_remarks(pieces: Iterable[str]) -> str:
    """The records of other passes, which are nearly all, are dropped piece by piece."""
    lines: list[str] = []
    unfinished = ""
    for piece in pieces:
        *records, unfinished = (unfinished + piece).split(RECORD_START)
        lines += map(_record_as_remark, records)
    return "".join([*lines, _record_as_remark(unfinished)])


def _record_as_remark(text: str) -> str:
    record = _RECORD.search(text)
    if not record:
        return ""
    location = f"{record['file']}:{record['line']}:{record['column']}: " if record["file"] else ""
    value = " ".join(record["value"].split())  # YAML folds a long value over several lines
    return f"{location}{record['heading']}: {value}\n"


# --------------------------------------------------------------------------------------------------
# Parses LLVM's kernel-resource-usage remarks, in every form that clang and llc print.
#
# Blocks that nothing disturbed are read whole. From the first one that is not intact, lines go one
# by one to the `BlockAssembler`, until it has no block open.
#
# Under `make -j`, compilers mix their lines, and a figure is kept only if it can belong to just one
# kernel. A log is incomplete if it has a build error, or if its last Ninja step or Make percentage
# falls short of the total. The GPU comes from a compile command in it, or from its file's name.

_SIGNS_OF_FIGURES = ("GPRs", "[bytes/")


def parse_remarks(pieces: Iterable[str], arch: str | None = None) -> Evidence:
    """The kernels in a log that comes in pieces of whole lines."""
    parser = _RemarkParser()
    pieces = iter(pieces)
    for piece in pieces:
        if piece.startswith(RECORD_START):
            piece = records_as_remarks(itertools.chain([piece], pieces))
        parser.read(piece)
    return parser.finish(arch)


def arch_in_log_name(path: str) -> str | None:
    """The architecture in the name that our own builds give their log and its CSV."""
    named = re.search(rf"ck_build_[^/]+_({AMD_ARCH})(\.log|_report\.csv)(\.gz)?$", path)
    return named[1] if named else None


class _RemarkParser:
    def __init__(self) -> None:
        self._kernels: list[Kernel] = []
        self._blocks = BlockAssembler()
        self._output = BuildOutput()
        self._expects_tag = False  # the latest name line had one, so its figures must too
        self._notes: list[str] = []

    def read(self, text: str) -> None:
        position = 0
        while position < len(text):
            if not self._blocks.open:
                position = self._read_intact_blocks(text, position)
            end = text.find("\n", position) + 1 or len(text)
            line = text[position:end]
            self._output.scan(line)
            if self._output.follow(line):
                # Ninja prints each compiler's output in one piece, so no block outlives a step.
                self._blocks.abandon_open()
            self._read_line(line)
            position = end

    def finish(self, arch: str | None) -> Evidence:
        assembled = self._blocks.finish()
        rejected = set(map(id, assembled.rejected))
        kernels = [kernel for kernel in self._kernels if id(kernel) not in rejected]
        self._output.settle_units(kernels)
        evidence = Evidence(kernels, self._output.gaps(), self._output.notes + self._notes)
        evidence.is_unvouched = not self._output.shows_progress
        evidence.subset = bool(self._output.notes)
        evidence.is_sample = any("sample" in note for note in self._output.notes)
        if assembled.damaged:
            evidence.gaps.append(_about_damage(assembled.damaged, has_names=bool(self._kernels)))
        if assembled.unnamed:
            _add_unnamed_kernels(evidence, assembled.unnamed)
        _assign_arch(evidence, arch, self._output.archs)
        return evidence

    def _read_intact_blocks(self, text: str, position: int) -> int:
        """Goes on up to the name line of a block that is not intact, and returns where that is."""
        between_blocks = []
        while True:
            name_at = text.find(NAME_START, position)
            start = (
                len(text) if name_at < 0 else text.rfind("\n", position, name_at) + 1 or position
            )
            if start > position:
                between_blocks.append(text[position:start])
                self._output.follow(between_blocks[-1])
            block = read_intact_block(text, start, name_at) if name_at >= 0 else None
            if block is None:
                self._read_other_text("".join(between_blocks))
                return start
            kernel, self._expects_tag, position = block
            kernel.unit = self._output.unit_of(kernel.source)
            self._kernels.append(kernel)

    def _read_other_text(self, text: str) -> None:
        """Reads text without a name line, which has figures only if their name line was lost."""
        self._output.scan(text)
        if any(sign in text for sign in _SIGNS_OF_FIGURES):
            for line in text.splitlines(keepends=True):
                self._read_line(line)

    def _read_line(self, line: str) -> None:
        remark = parse_remark_line(line)
        if remark is None:
            if REMARK_TAG in line:
                self._read_spliced(line)
            return
        lacks_tag = self._expects_tag and not remark.is_tagged
        if lacks_tag and remark.is_echoed_comment:
            return
        is_name = remark.heading == NAME_HEADING
        is_whole = remark.has_symbol if is_name else not lacks_tag
        if remark.is_spliced or not is_whole:
            self._read_spliced(line)
        elif is_name:
            self._read_name(remark)
        else:
            self._read_figure(remark, has_line_end=line.endswith("\n"))

    def _read_name(self, remark: RemarkLine) -> None:
        self._expects_tag = remark.is_tagged
        source = source_in(remark.lead)
        kernel = Kernel(remark.value, source, self._output.unit_of(source))
        self._kernels.append(kernel)
        self._blocks.begin(kernel, _without_folder(source))

    def _read_figure(self, remark: RemarkLine, has_line_end: bool) -> None:
        location = _without_folder(source_in(remark.lead))
        self._blocks.add(FIGURE_OF_HEADING[remark.heading], remark.number, location)
        if not remark.is_tagged and not has_line_end:
            self._notes.append(f"The last line has no line end; its {remark.heading} may be cut.")

    def _read_spliced(self, line: str) -> None:
        self._blocks.add_spliced(names=line.count(NAME_START), last_lines=line.count("LDS Size ["))


def _without_folder(source: str | None) -> str | None:
    """What stands before the file's name may be a prefix that changes from line to line."""
    return re.split(r"[\\/ ]", source)[-1] if source else None


def _about_damage(blocks: int, has_names: bool) -> str:
    if not has_names:
        return (
            f"The text has figures, but no whole `{NAME_HEADING}` line, so they cannot be given to "
            "a kernel. Give each block of remarks whole, from that line on."
        )
    return (
        f"{blocks} remark blocks are cut off or mixed with others; only their certain "
        "figures are kept. Ninja, or `make --output-sync`, keeps blocks whole."
    )


def _add_unnamed_kernels(evidence: Evidence, unnamed: list[Kernel]) -> None:
    """Alone, they are a paste of just the figures. Beside named kernels, the log has lost lines."""
    said = evidence.gaps if evidence.kernels else evidence.notes
    said.append(
        f"Figures without a `{NAME_HEADING}` line before them are listed as {UNNAMED}. "
        "To get the name, give the remarks from that line on."
    )
    evidence.kernels += unnamed


def _assign_arch(evidence: Evidence, given: str | None, shown: set[str]) -> None:
    """No remark names its GPU, so it is the user's `given` one, or the one that the log shows."""
    if given and shown and chip(given) not in shown:
        raise UsageError(
            f"The log shows a build for {', '.join(sorted(shown))}, not for {given}. "
            "Leave `arch` out, or give the right log."
        )
    if len(shown) > 1 or _repeats_a_kernel_in_a_unit(evidence.kernels):
        evidence.notes.append(
            "The log has kernels once for each of several architectures or builds, and remarks do "
            "not say which is which. Build for one architecture, or report on the binary."
        )
        arch = None
    else:
        arch = given or next(iter(shown), None)
    for kernel in evidence.kernels:
        kernel.arch = arch
        kernel.settle_effective_vgprs()


def _repeats_a_kernel_in_a_unit(kernels: list[Kernel]) -> bool:
    # Hashing long symbols takes time, so units with a single kernel are passed over first.
    sizes = Counter(kernel.unit for kernel in kernels)
    crowded = {unit for unit, size in sizes.items() if unit and size > 1}
    places = [(kernel.unit, kernel.kernel) for kernel in kernels if kernel.unit in crowded]
    return len(set(places)) < len(places)


# --------------------------------------------------------------------------------------------------
# Bytes as people save them, to text in pieces of whole lines.

PIECE_BYTES = 1 << 20
MAX_LINE_CHARACTERS = 16 << 20
MAX_UNPACKED_BYTES = 16 << 30
MAX_GZIP_RATIO = 500  # real logs reach about 100, and gzip cannot pass 1,032

_UNPACKED_AT_ANY_RATIO = 64 << 20
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


def text_pieces(stream: IO[bytes]) -> Iterator[str]:
    """Pieces that end at a line end (but for the last), with LF line ends and no colours."""
    rest = ""
    for text in text_blocks(stream):
        text = rest + text
        # A CR at the very end may be the first half of a CRLF.
        end = max(text.rfind("\n"), text.rfind("\r", 0, -1)) + 1
        rest = text[end:]
        if len(rest) > MAX_LINE_CHARACTERS:
            raise UsageError(
                f"A line is longer than {MAX_LINE_CHARACTERS >> 20} MiB, so this is no compiler "
                "output. Check that it is the file you meant."
            )
        if end:
            yield plain_text(text[:end])
    if rest:
        yield plain_text(rest)


def text_blocks(stream: IO[bytes]) -> Iterator[str]:
    """The text as it is, cut anywhere, so that a line may be of any length."""
    return _decoded(_unpacked(stream))


def read_text(path: Path) -> str:
    """A whole file, as `text_pieces` gives it."""
    with path.open("rb") as stream:
        return "".join(text_pieces(stream))


def plain_text(text: str) -> str:
    """The text with LF line ends and without colours. A terminal turns CRLF into CRCRLF."""
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return _COLOUR.sub("", text) if "\x1b" in text else text


def _unpacked(stream: IO[bytes]) -> Iterator[bytes]:
    blocks = iter(lambda: stream.read(PIECE_BYTES), b"")
    first = next(blocks, b"")
    everything = itertools.chain([first], blocks)
    return _gunzipped(everything) if first.startswith(b"\x1f\x8b") else everything


def _gunzipped(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Unlike the gzip module, this counts what it unpacks, and so can refuse a bomb early."""
    inflater = zlib.decompressobj(wbits=31)
    packed = unpacked = 0
    for block in blocks:
        while block:
            if inflater.eof:  # `cat a.gz b.gz` is a valid file of two members
                inflater = zlib.decompressobj(wbits=31)
            try:
                data = inflater.decompress(block, PIECE_BYTES)
            except zlib.error as error:
                raise UsageError(f"The gzip data is damaged ({error}). Copy it again.") from None
            rest = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
            packed += len(block) - len(rest)
            unpacked += len(data)
            _check_growth(packed, unpacked)
            block = rest
            yield data
    yield inflater.flush()
    if not inflater.eof:
        raise UsageError("The gzip data is cut off. Copy it again, or pipe it in through zcat.")


def _check_growth(packed: int, unpacked: int) -> None:
    if unpacked > min(MAX_UNPACKED_BYTES, _UNPACKED_AT_ANY_RATIO + MAX_GZIP_RATIO * packed):
        raise UsageError(
            f"The gzip data unpacks to over {MAX_UNPACKED_BYTES >> 30} GiB or over "
            f"{MAX_GZIP_RATIO} times its size. If it is a real log, unpack it first."
        )


def _decoded(blocks: Iterator[bytes]) -> Iterator[str]:
    first = next(blocks, b"")
    # It knows UTF-8 and UTF-16, which PowerShell saves, each with and without its mark.
    decoder = codecs.getincrementaldecoder(json.detect_encoding(first))(errors="replace")
    for block in itertools.chain([first], blocks):
        yield decoder.decode(block)
    yield decoder.decode(b"", final=True)


# --------------------------------------------------------------------------------------------------
# The command line of scripts/parse_resource_usage.py.

_DEMANGLER_SECONDS = 120
_DEMANGLER_BYTES = 512 << 20


def demangle_with_installed_tools(symbols: list[str]) -> dict[str, str]:
    """LLVM's demanglers go first, the newest first: GNU's gives up on many of CK's names."""
    newest_first = sorted(glob.glob("/usr/bin/llvm-cxxfilt-*"), reverse=True)
    commands = [[tool] for tool in ("/opt/rocm/llvm/bin/llvm-cxxfilt", *newest_first)]
    commands += [["llvm-cxxfilt"], ["c++filt", "--no-recurse-limit"]]
    names = {symbol: symbol for symbol in symbols}
    for command in commands:
        mangled = [
            symbol
            for symbol, name in names.items()
            if name.startswith("_Z") and len(symbol) <= MAX_SYMBOL_CHARACTERS
        ]
        if mangled and shutil.which(command[0]):
            names.update(zip(mangled, _demangled_by(command, mangled)))
    return names


def _demangled_by(command: list[str], symbols: list[str]) -> list[str]:
    """A name for each symbol, or none at all if a damaged symbol ended the demangler."""
    try:
        done = subprocess.run(
            command,
            input="\n".join(symbols),
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_DEMANGLER_SECONDS,
            preexec_fn=_limit_memory if sys.platform == "linux" else None,
        )
    except subprocess.SubprocessError:
        return []
    names = done.stdout.splitlines()
    return names if len(names) == len(symbols) and done.returncode == 0 else []


def _limit_memory() -> None:
    """A symbol of 300 characters can spell a name of many gigabytes."""
    import resource  # Windows has no such module

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(ValueError):  # the limit is lower already
        resource.setrlimit(resource.RLIMIT_AS, (_DEMANGLER_BYTES, _DEMANGLER_BYTES))


def report_on_log(log: str, target: str | None, arch: str | None) -> bool:
    """Prints the counts, writes the two files, and says whether the answer is complete."""
    with open(log, "rb") as stream:
        given = check_arch(arch) if arch else arch_in_log_name(log)
        evidence = parse_remarks(text_pieces(stream), given)
    evidence.target, evidence.origin = target, Origin(date=date_text(os.path.getmtime(log)))
    evidence.kernels = merge_copies(evidence.kernels)
    symbols = [without_unit_suffix(kernel.kernel) for kernel in evidence.kernels]
    names = demangle_with_installed_tools(symbols)
    assign_labels(evidence.kernels, names.__getitem__)
    print(headline(evidence))
    for caveat in caveats(evidence):
        print(f"warning: {caveat}".encode("ascii", "replace").decode(), file=sys.stderr)
    if not evidence.kernels:
        return False
    for name, count in count_troubles(evidence).items():
        print(f"{name}: {'unknown' if count is None else count}")
    paths = [Path(path).absolute() for path in report_paths(log)]
    taken = first_of_the_user(*(path.read_bytes() if path.exists() else b"" for path in paths))
    if taken is not None:
        raise UsageError(f"{paths[taken]} exists, and is no report as we wrote it. Move it away.")
    for path, text in zip(paths, report_texts(evidence)):
        write_atomically(path, text.encode(errors="replace"))
        print(f"wrote {path}")
    return not evidence.gaps


def main() -> int:
    """Returns the exit status: 0 for a complete answer, and otherwise 2."""
    parser = argparse.ArgumentParser(
        prog="parse_resource_usage.py",
        description="Writes <log>_report.md and <log>_report.csv from LLVM's resource remarks.",
    )
    parser.add_argument("log", help="a build log with -Rpass-analysis=kernel-resource-usage")
    parser.add_argument("--target", help="the target's name, for the report's title")
    parser.add_argument("--arch", help="the GPU that the log was built for, such as gfx942")
    arguments = parser.parse_args()
    try:
        return 0 if report_on_log(arguments.log, arguments.target, arguments.arch) else 2
    except (UsageError, OSError) as error:
        message = explain_os_error(error) if isinstance(error, OSError) else error
        print(f"error: {message}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())

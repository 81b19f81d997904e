"""The "; Kernel info:" comment that LLVM writes after each kernel in its assembly."""

from __future__ import annotations

import re
from typing import NamedTuple

from kernel_usage.model.kernel import Kernel
from kernel_usage.parse.amd.descriptors import Descriptor

KERNEL_INFO = "; Kernel info:"
_COMMENT_LINES = re.compile(r"(?:[ \t]*\n[ \t]*;.*)*")
_VALUE = re.compile(r"; (\w+)(?::| =) ([0-9]{1,15})(?: bytes.*)?[ \t]*$", re.MULTILINE)
# What can name the kernel before the comment, the nearest first.
_NAMING_DIRECTIVES = (".size", ".amdhsa_kernel", "-- Begin function")
_NAME = re.compile(r'[ \t]+"?([^\s",]+)')
_FIGURES = {
    "NumSgprs": "total_sgprs",
    "TotalNumSgprs": "total_sgprs",
    "TotalNumVgprs": "effective_vgprs",
    "ScratchSize": "scratch_size",
    "LDSByteSize": "lds_size",
}
# The metadata has no occupancy, and has the VGPRs only together with the AGPRs.
_EXACT_FIGURES = {"NumVgprs": "vgprs", "NumAgprs": "agprs", "Occupancy": "occupancy"}


class KernelInfo(NamedTuple):
    """The numbers of one such comment, by LLVM's names. Symbolic values are left out."""

    values: dict[str, int]

    def describes(self, descriptor: Descriptor) -> bool:
        """False if someone changed the descriptor after the compiler wrote the comment."""
        pairs = (
            (descriptor.vgprs, self.values.get("NumVGPRsForWavesPerEU")),
            (descriptor.lds_size, self.values.get("LDSByteSize")),
            (descriptor.scratch_size, self.values.get("ScratchSize")),
        )
        return all(None in pair or pair[0] == pair[1] for pair in pairs)

    def complete(self, kernel: Kernel) -> None:
        """Gives the kernel the figures that it lacks, or has only approximately."""
        for name, figure in _FIGURES.items():
            if getattr(kernel, figure) is None:
                setattr(kernel, figure, self.values.get(name))
        for name, figure in _EXACT_FIGURES.items():
            if name in self.values:
                setattr(kernel, figure, self.values[name])
                kernel.approximate = ()


def kernel_infos(text: str) -> dict[str, KernelInfo]:
    """Each kernel's comment, by its symbol. A pasted comment without one gets a number."""
    infos: dict[str, KernelInfo] = {}
    parts = text.split(KERNEL_INFO)
    for before, after in zip(parts, parts[1:]):
        lines = _COMMENT_LINES.match(after)
        values = {name: int(value) for name, value in _VALUE.findall(lines[0] if lines else "")}
        if values:
            infos[_last_name_in(before) or f"unnamed_kernel_{len(infos) + 1}"] = KernelInfo(values)
    return infos


def _last_name_in(text: str) -> str | None:
    for directive in _NAMING_DIRECTIVES:
        position = text.rfind(directive)
        name = _NAME.match(text, position + len(directive)) if position >= 0 else None
        if name:
            return name[1]
    return None

"""What a reader is told besides the file, and the choice of architecture that all share."""

from dataclasses import dataclass, field

from kernel_usage.machines.machine import LocalMachine, Machine
from kernel_usage.model.errors import UsageError
from kernel_usage.model.gpus import chip
from kernel_usage.model.kernel import Evidence


class NoKernelsError(UsageError):
    """The file is sound, but holds nothing for us. In a folder it is passed over."""


@dataclass(frozen=True)
class ReadOptions:
    arch: str | None = None
    compiler: str | None = None  # to replay IR
    machine: Machine = field(default_factory=LocalMachine)

    def wants(self, arch: str | None) -> bool:
        """gfx90a picks gfx90a:xnack+ too, but gfx90a:xnack- does not."""
        if self.arch is None or arch is None:
            return True
        opposite = self.arch.translate(str.maketrans("+-", "-+")).split(":")[1:]
        return chip(arch) == chip(self.arch) and not set(opposite) & set(arch.split(":"))

    def no_such_arch(self, present: list[str]) -> NoKernelsError:
        return NoKernelsError(f"It has no code for {self.arch}, only for {', '.join(present)}.")

    def narrow(self, evidence: Evidence) -> Evidence:
        """Keeps the wanted architecture's kernels, and gives it to those that name none."""
        kept = [kernel for kernel in evidence.kernels if self.wants(kernel.arch)]
        if evidence.kernels and not kept:
            raise self.no_such_arch(evidence.archs)
        if self.arch and kept and self.arch.startswith("sm_") != (kept[0].vendor == "nvidia"):
            raise UsageError(
                f"These are {kept[0].vendor.upper()} kernels; {self.arch} does not fit."
            )
        for kernel in kept:
            kernel.arch = kernel.arch or self.arch
            kernel.settle_effective_vgprs()
        evidence.kernels = kept
        return evidence

"""What a reader is told besides the file, and how it says that a file holds no kernels."""

from dataclasses import dataclass, field

from kernel_usage.machines.machine import LocalMachine, Machine
from kernel_usage.model.errors import UsageError
from kernel_usage.model.gpus import chip
from kernel_usage.model.kernel import Evidence


class NoKernelsError(UsageError):
    """The file is sound and was understood, and it holds no kernels. A folder passes it over.

    A file that may hold kernels which we cannot get at raises a plain `UsageError` instead, and
    makes a folder's report incomplete.
    """


class OtherArchError(NoKernelsError):
    """The file has kernels, but none for the architecture that was asked for."""


class NotLinkedError(NoKernelsError):
    """The file holds bitcode, whose kernels get their figures only when it is linked."""


@dataclass(frozen=True)
class ReadOptions:
    """The user's choices that apply to every reader."""

    arch: str | None = None  # picks among a file's architectures, or stands in for a missing one
    compiler: str | None = None  # to replay IR
    machine: Machine = field(default_factory=LocalMachine)  # where that compiler runs

    def wants(self, arch: str | None) -> bool:
        """Whether code for `arch` is asked for. gfx90a picks gfx90a:xnack+, but :xnack- doesn't."""
        if self.arch is None or arch is None:
            return True
        opposite_features = self.arch.translate(str.maketrans("+-", "-+")).split(":")[1:]
        has_conflict = any(feature in opposite_features for feature in arch.split(":"))
        return chip(arch) == chip(self.arch) and not has_conflict

    def no_such_arch(self, present: list[str]) -> OtherArchError:
        """The error for a file that has only these architectures."""
        return OtherArchError(f"It has no code for {self.arch}, only for {', '.join(present)}.")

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

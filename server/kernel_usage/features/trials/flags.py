"""Candidate flags for try_flags: what each is, and where it means something unexpected."""

import re
from dataclasses import dataclass

from kernel_usage.building.checks import check_flags, split_flags
from kernel_usage.model.errors import UsageError
from kernel_usage.model.gpus import amd_gpu

# It adds a wait after every instruction, so it changes any kernel, by the way candidates come.
CHANGING_CONTROL = ["-mllvm", "-amdgpu-waitcnt-forcezero"]
# LLVM accepts any string as an attribute, so only a list can catch a misspelt one.
KNOWN_ATTRIBUTES = (
    "amdgpu-agpr-alloc",
    "amdgpu-flat-work-group-size",
    "amdgpu-max-num-workgroups",
    "amdgpu-no-agpr",
    "amdgpu-num-sgpr",
    "amdgpu-num-vgpr",
    "amdgpu-sched-strategy",
    "amdgpu-waves-per-eu",
)
_ATTRIBUTE = re.compile(r"(amdgpu-[a-z0-9-]+)(?:=([\w,.-]*))?")


@dataclass(frozen=True)
class Candidate:
    """One candidate as the user wrote it, split into compiler flags and function attributes."""

    text: str
    flags: list[str]
    attributes: dict[str, str]
    values: dict[str, str] | None = None  # of the macros, if it is a point of a search

    @property
    def macros(self) -> list[str]:
        """The names that it defines or undefines."""
        return re.findall(r"(?:^| )-[DU] ?(\w+)", " ".join(self.flags))

    @property
    def options(self) -> list[list[str]]:
        """Each option but the macros, with its -mllvm."""
        options = []
        for before, word in zip(["", *self.flags], self.flags, strict=False):
            is_macro = word.startswith(("-D", "-U")) or before in ("-D", "-U")
            if before == "-mllvm" and not is_macro:
                options.append([before, word])
            elif word != "-mllvm" and not is_macro:
                options.append([word])
        return options


def parse_candidate(text: str, is_ir: bool) -> Candidate:
    """Takes function attributes only for IR."""
    words = split_flags(text)
    attributes = {one[1]: one[2] or "" for one in filter(None, map(_ATTRIBUTE.fullmatch, words))}
    flags = check_flags([word for word in words if not _ATTRIBUTE.fullmatch(word)], text)
    if attributes and not is_ir:
        raise UsageError(
            f"{text!r} is a function attribute, which can be tried only on LLVM IR. In C++, "
            "change __launch_bounds__ with try_edit."
        )
    return Candidate(text, flags, attributes)


def misspelt_name(option: list[str]) -> list[str]:
    """A control: a compiler that accepts this proves nothing by accepting the real option."""
    name, equals, value = option[-1].partition("=")
    return [*option[:-1], f"{name}-misspelt{equals}{value}"]


def misspelt_value(option: list[str]) -> list[str] | None:
    """The option with a misspelt value, as a control; None if it has no value."""
    return [*option[:-1], f"{option[-1]}-misspelt"] if "=" in option[-1] else None


def cautions(candidate: Candidate, arch: str) -> list[str]:
    """Where the candidate does not mean on this GPU what it seems to mean."""
    gpu, text, said = amd_gpu(arch), candidate.text, []
    if any(re.search("amdgpu-(waves-per-eu|num-[sv]gpr)", flag) for flag in candidate.flags):
        said.append("This is a function attribute, not an option: on IR, give it without -mllvm.")
    if gpu is None:
        return said
    if "amdgpu-num-vgpr" in text and gpu.agprs == "unified":
        said.append(f"On {arch} LLVM doubles amdgpu-num-vgpr, for VGPRs and AGPRs together.")
    if re.search("agpr|mfma", text) and gpu.agprs == "none":
        said.append(f"{arch} has neither AGPRs nor MFMA instructions.")
    if re.search("wavefrontsize|cumode", text) and not gpu.has_wave64_and_cu_modes:
        said.append(f"{arch} has one wave size and no choice of CU mode.")
    waves = re.findall(r"\d+", candidate.attributes.get("amdgpu-waves-per-eu", ""))
    if any(int(number) > gpu.max_waves for number in waves):
        said.append(f"{arch} runs {gpu.max_waves} waves at most; LLVM ignores a larger bound.")
    return said

"""LLVM IR as a source: its kernels' attributes, and their figures by replaying the back end.

Only the back end runs, so the IR must be optimised already. Of several stages of one kernel in a
dump, the last by name is taken. If the dump has its own assembly, that gives the figures.
"""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from kernel_usage.machines.worker_client import Worker
from kernel_usage.model.errors import UsageError
from kernel_usage.model.gpus import chip
from kernel_usage.model.kernel import Evidence
from kernel_usage.model.protocol import BitcodeToText, Replayed, ReplayIr
from kernel_usage.parse.amd.code_object import arch_of_target
from kernel_usage.parse.text import read_text
from kernel_usage.readers.input_file import InputFile
from kernel_usage.readers.listings import keep_listing
from kernel_usage.readers.request import NoKernelsError, ReadOptions

BITCODE_MAGIC = b"BC\xc0\xde"

_KERNEL = re.compile(
    r'^(?P<head>define [^@\n]*amdgpu_kernel [^@\n]*@"?(?P<name>[^"(\n]+)"?\(.*\)'
    r"(?: (?:local_)?unnamed_addr)?(?: addrspace\(\d+\))?)(?P<rest>.*\{)$",
    re.MULTILINE,
)
_TRIPLE = re.compile(r'^target triple = "(amdgpu[^"\n]*)"', re.MULTILINE)
_GROUP = re.compile(r"^attributes (#\d+) = \{(.*)\}", re.MULTILINE)
_ATTRIBUTE = re.compile(r'"(amdgpu-[\w-]+)"(?:="([^"]*)")?')
_START_OF_IR = re.compile(r"^(; ModuleID = |target triple = |define .*@.*\{$)", re.MULTILINE)


@dataclass(frozen=True)
class Module:
    """The text of one file of IR."""

    text: str

    @classmethod
    def load(cls, path: Path, worker: Worker, compiler: str | None) -> "Module":
        """Reads text as it is, and has the worker disassemble bitcode."""
        data = path.read_bytes()
        if not data.startswith(BITCODE_MAGIC):
            return cls(read_text(path))
        return cls(worker.call(BitcodeToText(data, compiler)))

    def attributes(self) -> dict[str, dict[str, str]]:
        """Each kernel's amdgpu-* attributes."""
        return {
            kernel["name"]: dict(_ATTRIBUTE.findall(self._written_attributes(kernel)))
            for kernel in _KERNEL.finditer(self.text)
        }

    def arch(self, given: str | None) -> str:
        """The GPU to generate code for. It is never guessed."""
        cpu = re.search(r'"target-cpu"="(gfx[\w-]+)"', self.text)
        triple = _TRIPLE.search(self.text)
        named = cpu[1] if cpu else arch_of_target(triple[1]) if triple else None
        if named and given and named != chip(given):
            raise UsageError(f"It is for {named}, which would override {given}. Leave `arch` out.")
        arch = given or named
        if not arch:
            raise UsageError("The IR names no GPU. Give `arch`, such as gfx942.")
        return arch

    def with_attributes(self, added: dict[str, str]) -> "Module":
        """Gives each kernel an attribute group of its own, since functions may share one."""
        if not added:
            return self
        groups: list[str] = []
        first = max((int(name[1:]) for name in self._groups), default=0) + 1
        written = " ".join(f'"{n}"="{value}"' if value else f'"{n}"' for n, value in added.items())

        def without_added(text: str) -> str:
            return _ATTRIBUTE.sub(lambda old: "" if old[1] in added else old.group(), text)

        def regroup(kernel: re.Match[str]) -> str:
            number = first + len(groups)
            kept = without_added(self._group_of(kernel))
            groups.append(f"attributes #{number} = {{{kept} {written} }}\n")
            rest = without_added(re.sub(r" #\d+", "", kernel["rest"]))
            return f"{kernel['head']} #{number}{rest}"

        return Module(_KERNEL.sub(regroup, self.text) + "\n" + "".join(groups))

    def _written_attributes(self, kernel: re.Match[str]) -> str:
        return f"{kernel['rest']} {self._group_of(kernel)}"

    def _group_of(self, kernel: re.Match[str]) -> str:
        return " ".join(self._groups.get(name, "") for name in re.findall(r"#\d+", kernel["rest"]))

    @cached_property
    def _groups(self) -> dict[str, str]:
        return dict(_GROUP.findall(self.text))


def replay(module: Module, worker: Worker, options: ReadOptions, flags: list[str]) -> Replayed:
    """Generates the module's code, and gives its kernels their attributes."""
    arch = module.arch(options.arch)
    replayed = worker.call(ReplayIr(module.text, arch, options.compiler, flags))
    attributes = module.attributes()
    for kernel in replayed.variant.kernels:
        kernel.attributes = attributes.get(kernel.kernel)
    return replayed


def read_module(module: Module, worker: Worker, options: ReadOptions) -> Evidence:
    """Its kernels, with the figures that the back end gives them."""
    if not module.attributes():
        raise NoKernelsError("The IR defines no amdgpu_kernel. Give the device side's IR.")
    replayed = replay(module, worker, options, [])
    compiled = replayed.variant
    if compiled.failure:
        raise UsageError(
            f"{replayed.compiler} cannot compile it: {compiled.failure.message} "
            "Give a `compiler` as new as the one that wrote it."
        )
    keep_listing(compiled.assembly, compiled.kernels)
    return Evidence(compiled.kernels, notes=[f"The IR was replayed through {replayed.compiler}."])


def read_bitcode(file: InputFile, options: ReadOptions) -> Evidence:
    """Replays LLVM bitcode through the back end."""
    return _read_ir(file.path, options)


def read_ir_text(file: InputFile, options: ReadOptions) -> Evidence | None:
    """Replays LLVM IR in its text form through the back end."""
    return _read_ir(file.path, options) if _START_OF_IR.search(file.start) else None


def _read_ir(path: Path, options: ReadOptions) -> Evidence:
    with Worker(options.machine) as worker:
        return read_module(Module.load(path, worker, options.compiler), worker, options)

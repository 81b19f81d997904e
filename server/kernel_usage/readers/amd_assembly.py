"""Reads AMD assembly, a disassembly, or a pasted part of one: its metadata or kernel comment.

Three parts may describe a kernel: the descriptor, the metadata and LLVM's `; Kernel info:` comment,
which alone has the occupancy. In hand-written kernels they often disagree. The descriptor then
wins, because the hardware uses it. Macros, `.rept` and `.long` words are decoded by LLVM's
assembler.
"""

import re

from kernel_usage.machines.worker_client import Worker
from kernel_usage.model.errors import UsageError
from kernel_usage.model.kernel import Evidence, Kernel
from kernel_usage.model.protocol import Assemble, Assembled
from kernel_usage.parse.amd.assembly import (
    describe_from,
    is_amd_assembly,
    kernel_of_instructions,
    named_arch,
    parse_assembly,
)
from kernel_usage.parse.amd.disassembly import is_disassembly
from kernel_usage.parse.amd.metadata import is_metadata_cut_off
from kernel_usage.readers.amd_code_object import arch_in_header, code_object_kernels
from kernel_usage.readers.elf import Elf, Span
from kernel_usage.readers.input_file import InputFile
from kernel_usage.readers.listings import keep_listing, point_at_listing
from kernel_usage.readers.request import ReadOptions

_DESCRIPTOR = re.compile(r"^[ \t]*\.amd(?:hsa|gpu_hsa)_kernel\s", re.MULTILINE)
_DECLARED_FUNCTION = re.compile(r"; -- Begin function|^[ \t]*\.globl\s", re.MULTILINE)
_END_OF_KERNEL = re.compile(r"^[ \t]*s_endpgm\b", re.MULTILINE)
_WAVE64 = re.compile(r"\.amdhsa_wavefront_size32\s+0|\.wavefront_size:\s+64")
_ASSEMBLE_IT = "Give the whole file, or assemble it and give the code object."


def read_assembly(file: InputFile, options: ReadOptions) -> Evidence | None:
    """The kernels of the text, with their instructions where it has them."""
    text = file.text()
    if is_metadata_cut_off(text):
        raise UsageError("Its kernel metadata is cut off. Give the whole file.")
    evidence = Evidence(parse_assembly(text, options.arch))
    point_at_listing(str(file.path), evidence.kernels)
    has_code = any(kernel.code for kernel in evidence.kernels) or bool(
        _DESCRIPTOR.search(text) or _END_OF_KERNEL.search(text)
    )
    if is_disassembly(text):
        evidence.notes.append(
            "A disassembly has instructions but few or no figures. Give the binary for those."
        )
    elif has_code and not evidence.kernels and (bare := _bare_instructions(text, options)):
        return bare
    elif has_code and (not evidence.kernels or any(map(_needs_assembler, evidence.kernels))):
        _decode(evidence, assembled(text, str(file.path.parent), options, disassembles=True))
    if not evidence.kernels:
        if has_code:
            raise UsageError(
                "It has AMD instructions, but no descriptor or metadata that we can read. It may "
                f"be cut off, or make them with macros. {_ASSEMBLE_IT}"
            )
        return evidence if is_amd_assembly(text) or "amdhsa.kernels:" in text else None
    if ".amdhsa_kernel" in text and "amdhsa.kernels:" not in text and not is_disassembly(text):
        evidence.gaps.append(
            "The assembly has no metadata, which comes last, so it may be cut off. Spills are "
            f"unknown. {_ASSEMBLE_IT}"
        )
    return evidence


def _bare_instructions(text: str, options: ReadOptions) -> Evidence | None:
    """A listing that declares a function, but has no descriptor, has been cut off."""
    is_whole = not _DESCRIPTOR.search(text) and not _DECLARED_FUNCTION.search(text)
    found = kernel_of_instructions(text, "kernel", options.arch) if is_whole else None
    if found is None:
        return None
    kernel, listing = found
    keep_listing(listing, [kernel])
    note = "It has instructions but no figures. Give the compiler's whole listing for those."
    return Evidence([kernel], notes=[note])


def assembled(
    text: str, folder: str, options: ReadOptions, disassembles: bool = False
) -> Assembled | str:
    """What LLVM's assembler makes of the text, or why it makes nothing."""
    arch = named_arch(text) or options.arch
    if arch is None:
        return "it names no GPU. Give `arch`"
    is_wave64 = bool(_WAVE64.search(text))
    with Worker(options.machine) as worker:
        return worker.call(Assemble(text, arch, is_wave64, folder, options.compiler, disassembles))


def assembled_size(kernel: Kernel, listing: str, options: ReadOptions) -> int | None:
    """The bytes of its code. The listing's own comment on that outlives any edit."""
    outcome = None if is_disassembly(listing) else assembled(listing, ".", options)
    if not isinstance(outcome, Assembled):
        return None
    extent = Elf(Span.of(outcome.code_object)).function_extent(kernel.kernel)
    return extent and extent.stop - extent.start


def _needs_assembler(kernel: Kernel) -> bool:
    return bool(kernel.code and kernel.code.get("needs_assembler"))


def _decode(evidence: Evidence, outcome: Assembled | str) -> None:
    """Words, macros and symbols show what they stand for only once they are assembled."""
    if isinstance(outcome, str):
        evidence.notes.append(f"Its words and macros are not decoded, because {outcome}.")
        return
    code_object = Elf(Span.of(outcome.code_object))
    found = code_object_kernels(code_object, arch_in_header(code_object))
    exact = {one.kernel: one for one in found or ()}
    evidence.kernels = [
        exact.get(one.kernel, one) if _needs_assembler(one) and one.effective_vgprs is None else one
        for one in evidence.kernels
    ] or list(exact.values())
    unread = [one for one in evidence.kernels if not one.code or _needs_assembler(one)]
    describe_from(outcome.disassembly, unread)
    keep_listing(outcome.disassembly, unread)

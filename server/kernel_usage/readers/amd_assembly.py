"""Reads AMD assembly, a disassembly, or a pasted part of one: its metadata or kernel comment."""

import re

from kernel_usage.model.errors import UsageError
from kernel_usage.model.kernel import Evidence
from kernel_usage.parse.amd_metadata import is_metadata_cut_off
from kernel_usage.parse.assembly import is_amd_assembly, parse_assembly
from kernel_usage.parse.disassembly import is_disassembly
from kernel_usage.readers.input_file import InputFile
from kernel_usage.readers.listings import point_at_listing
from kernel_usage.readers.request import ReadOptions

_DESCRIPTOR = re.compile(r"^[ \t]*\.amd(?:hsa|gpu_hsa)_kernel\s", re.MULTILINE)
_END_OF_KERNEL = re.compile(r"^[ \t]*s_endpgm\b", re.MULTILINE)
_ASSEMBLE_IT = "Give the whole file, or assemble it and give the code object."


def read_assembly(file: InputFile, options: ReadOptions) -> Evidence | None:
    """The kernels of the text, with their instructions where it has them."""
    text = file.text()
    if is_metadata_cut_off(text):
        raise UsageError("Its kernel metadata is cut off. Give the whole file.")
    evidence = Evidence(parse_assembly(text, options.arch))
    if not evidence.kernels:
        if _DESCRIPTOR.search(text) or _END_OF_KERNEL.search(text):
            raise UsageError(
                "It has AMD instructions, but no descriptor or metadata that we can read. It may "
                f"be cut off, or make them with macros. {_ASSEMBLE_IT}"
            )
        return evidence if is_amd_assembly(text) or "amdhsa.kernels:" in text else None

    if is_disassembly(text):
        evidence.notes.append(
            "A disassembly has instructions but few or no figures. Give the binary for those."
        )
    elif ".amdhsa_kernel" in text and "amdhsa.kernels:" not in text:
        evidence.gaps.append(
            "The assembly has no metadata, which comes last, so it may be cut off. Spills are "
            f"unknown. {_ASSEMBLE_IT}"
        )
    point_at_listing(str(file.path), evidence.kernels)
    return evidence

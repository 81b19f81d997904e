"""Parses LLVM's kernel-resource-usage remarks, in every form that clang and llc print.

Blocks that nothing disturbed are read whole. From the first one that is not intact, lines go one
by one to the `BlockAssembler`, until it has no block open.

Under `make -j`, compilers mix their lines, and a figure is kept only if it can belong to just one
kernel. A log is incomplete if it has a build error, or if its last Ninja step or Make percentage
falls short of the total. The GPU comes from a compile command in it, or from its file's name.
"""

from __future__ import annotations

import itertools
import re
from collections import Counter
from typing import Iterable

from kernel_usage.model.errors import UsageError
from kernel_usage.model.gpus import AMD_ARCH, chip
from kernel_usage.model.kernel import Evidence, Kernel
from kernel_usage.parse.logs.build_output import BuildOutput
from kernel_usage.parse.logs.remark_blocks import UNNAMED, BlockAssembler
from kernel_usage.parse.logs.remark_lines import (
    FIGURE_OF_HEADING,
    NAME_HEADING,
    NAME_START,
    REMARK_TAG,
    RemarkLine,
    parse_remark_line,
    read_intact_block,
    source_in,
)
from kernel_usage.parse.logs.remark_records import RECORD_START, records_as_remarks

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

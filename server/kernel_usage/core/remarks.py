"""Parses LLVM's kernel-resource-usage remarks, in every form that clang and llc print."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from functools import lru_cache
from typing import Iterable

from kernel_usage.core.blocks import BlockAssembler
from kernel_usage.core.build_output import BuildOutput, without_line_prefix
from kernel_usage.core.errors import UsageError
from kernel_usage.core.gpus import AMD_ARCH, chip
from kernel_usage.core.kernel import Evidence, Kernel

REMARK_FLAG = "-Rpass-analysis=kernel-resource-usage"
_TAG = f"[{REMARK_FLAG}]"
_NAME = "Function Name: "
_HEADINGS = {
    "TotalSGPRs": 0,
    "SGPRs": 0,
    "VGPRs": 1,
    "AGPRs": 2,
    "ScratchSize [bytes/lane]": 3,
    "Dynamic Stack": 4,
    "Occupancy [waves/SIMD]": 5,
    "SGPRs Spill": 6,
    "VGPRs Spill": 7,
    "LDS Size [bytes/block]": 8,
}
_SIGNS = ("GPRs", "[bytes/", "Dynamic Stack", "[waves/", "kernel-resource-usage]")
_HEADING = "|".join(map(re.escape, _HEADINGS))
_REMARK = re.compile(rf"(?<![\w;])(?<!; )(Function Name|{_HEADING}):[ \t]*")
_LOCATION = re.compile(r"([^\s\\/:]*:\d+:\d+):")
_SYMBOL = re.compile(r"[^\s\[\]\ufffd]+")
_SOURCE_ECHO = re.compile(r" *\d+ \| .*(?://|/\*).*")
_DIGITS = re.compile(r"[0-9]{1,15}")

# Nearly every block is whole and alone, and one match takes it.
_INTACT_BLOCK = re.compile(
    r"""(?P<lead>[^\n]*?)Function\ Name:\ ([^ ]+)(?P<tag>\ \[-Rpass-analysis=[a-z-]+\]|)\n
    (?:[ \d]*\|[^\n]*\n[ ]*\|[^\n]*\n)?
    (?P=lead)\ *(?:Total)?SGPRs:\ (\d{1,9})(?P=tag)\n
    (?P=lead)\ *VGPRs:\ (\d{1,9})(?P=tag)\n
    (?:(?P=lead)\ *AGPRs:\ (\d{1,9})(?P=tag)\n)?
    (?P=lead)\ *ScratchSize\ \[bytes/lane\]:\ (\d{1,15})(?P=tag)\n
    (?:(?P=lead)\ *Dynamic\ Stack:\ (True|False)(?P=tag)\n)?
    (?P=lead)\ *Occupancy\ \[waves/SIMD\]:\ ([1-9]\d?)(?P=tag)\n
    (?P=lead)\ *SGPRs\ Spill:\ (\d{1,9})(?P=tag)\n
    (?P=lead)\ *VGPRs\ Spill:\ (\d{1,9})(?P=tag)\n
    (?P=lead)\ *LDS\ Size\ \[bytes/block\]:\ (\d{1,15})(?P=tag)\n""",
    re.VERBOSE | re.ASCII,
)
_RECORD = re.compile(
    r"Pass: +kernel-resource-usage\n.*?(?:DebugLoc: +\{ *File: +'?(?P<file>.*?)'?, *\s+Line: "
    r"(?P<line>\d+),\s+Column: (?P<column>\d+) \}\n)?Function: +'?(?P<symbol>\S+?)'?\n"
    r".*?String: +' *(?P<heading>[^']*): '\n +- \w+: +'?(?P<value>.*?)'?\n\.\.\.",
    re.DOTALL,
)


def parse_remarks(pieces: Iterable[str], arch: str | None = None) -> Evidence:
    """The kernels in a log that comes in pieces of whole lines."""
    parser = _RemarkParser()
    pieces = iter(pieces)
    for piece in pieces:
        if piece.startswith("--- !"):
            piece = _records_as_remarks(itertools.chain([piece], pieces))
        parser.read(piece)
    return parser.finish(arch)


def arch_in_log_name(path: str) -> str | None:
    named = re.search(rf"ck_build_[^/]+_({AMD_ARCH})(\.log|_report\.csv)(\.gz)?$", path)
    return named[1] if named else None


def _records_as_remarks(pieces: Iterable[str]) -> str:
    """Rewrites the YAML of -fsave-optimization-record, which has one record for each line."""
    lines: list[str] = []
    rest = ""
    for piece in pieces:
        *records, rest = (rest + piece).split("--- !")
        lines += map(_record_as_remark, records)
    return "".join([*lines, _record_as_remark(rest)])


def _record_as_remark(text: str) -> str:
    record = _RECORD.search(text)
    if not record:
        return ""
    lead = f"{record['file']}:{record['line']}:{record['column']}: " if record["file"] else ""
    return f"{lead}{record['heading']}: {' '.join(record['value'].split())}\n"


@lru_cache(maxsize=4096)
def _source_in(lead: str) -> str | None:
    """The `file:line:column` in the text before a remark."""
    locations = list(_LOCATION.finditer(lead))
    if not locations or locations[-1][1].startswith("<unknown>"):
        return None
    source = without_line_prefix(lead[: locations[-1].end(1)].rpartition("remark: ")[2])
    return source if source.count(":") >= 2 else None


class _RemarkParser:
    def __init__(self) -> None:
        self._kernels: list[Kernel] = []
        self._blocks = BlockAssembler()
        self._output = BuildOutput()
        self._is_tagged = False
        self._notes: list[str] = []

    def read(self, text: str) -> None:
        position = 0
        while position < len(text):
            name = text.find(_NAME, position)
            start = max(position, text.rfind("\n", position, name) + 1) if name >= 0 else len(text)
            if start > position:
                self._read_between_names(text[position:start])
            if name < 0:
                return
            block = None if self._blocks.open else _INTACT_BLOCK.match(text, start)
            if block and "\n" not in block[2]:
                self._take_intact(block)
                position = block.end()
            else:
                position = text.find("\n", name) + 1 or len(text)
                self._read_line(text[start:position])

    def _take_intact(self, block: re.Match[str]) -> None:
        lead, symbol, tag, sgprs, vgprs, agprs, scratch, stack, waves, s_spill, v_spill, lds = (
            block.groups()
        )
        source = _source_in(lead)
        self._is_tagged = bool(tag)
        self._kernels.append(
            Kernel(
                symbol,
                source,
                self._output.unit_of(source),
                None,
                int(sgprs),
                int(vgprs),
                int(agprs) if agprs else None,
                int(scratch),
                stack == "True" if stack else None,
                int(waves),
                int(s_spill),
                int(v_spill),
                int(lds),
                None if agprs else int(vgprs),
            )
        )

    def _read_between_names(self, text: str) -> None:
        if not any(sign in text for sign in _SIGNS):
            self._read_other(text)
            return
        for line in re.findall(r"[^\n]*\n|[^\n]+", text):
            if any(sign in line for sign in _SIGNS):
                self._read_line(line)
            else:
                self._read_other(line)

    def _read_other(self, text: str) -> None:
        # Ninja prints each compiler's output in one piece, so no block outlives a step.
        if self._output.read(text):
            self._blocks.abandon_open()

    def _read_line(self, line: str) -> None:
        remarks = list(_REMARK.finditer(line))
        if not remarks:
            if _TAG in line:
                self._blocks.spoil_open()
            self._read_other(line)
            return
        lead = line[: remarks[0].start()]
        text, tag, after = line[remarks[0].end() :].partition(_TAG)
        heading, text = remarks[0][1], text.strip()
        if self._is_tagged and not tag and _SOURCE_ECHO.fullmatch(lead):
            return
        is_spliced = len(remarks) > 1 or after.strip() or lead.count("remark:") > 1
        if is_spliced or (self._is_tagged and not tag and heading != "Function Name"):
            self._read_spliced(line, remarks)
            return
        source = _source_in(lead)
        location = re.split(r"[\\/ ]", source)[-1] if source else ""
        if heading != "Function Name":
            self._blocks.add(_HEADINGS[heading], _number(text), location)
            if not tag and not line.endswith("\n"):
                self._notes.append(f"The last line has no line end; its {heading} may be cut.")
        elif _SYMBOL.fullmatch(text):
            self._is_tagged = bool(tag)
            self._kernels.append(Kernel(text, source, self._output.unit_of(source)))
            self._blocks.begin(self._kernels[-1], location)
        else:
            self._read_spliced(line, remarks)

    def _read_spliced(self, line: str, remarks: list[re.Match[str]]) -> None:
        """Trusts nothing in the line, but follows the blocks that it may have begun."""
        locations = _LOCATION.findall(line)
        for remark in remarks:
            if remark[1] == "Function Name":
                self._blocks.begin(Kernel(""), locations[0] if locations else "")
        self._blocks.spoil_open()

    def finish(self, arch: str | None) -> Evidence:
        rejects, damaged = self._blocks.finish()
        rejected = set(map(id, rejects))
        kernels = [kernel for kernel in self._kernels if id(kernel) not in rejected]
        evidence = Evidence(kernels, self._output.gaps(), self._output.notes + self._notes)
        evidence.subset = bool(self._output.notes)
        if damaged:
            evidence.gaps.append(
                f"{damaged} remark blocks are cut off or mixed with others; only their certain "
                "figures are kept. Ninja, or `make --output-sync`, keeps blocks whole."
            )
        _assign_arch(evidence, arch, self._output.archs)
        return evidence


def _number(text: str) -> int | None:
    if _DIGITS.fullmatch(text):
        return int(text)
    return {"true": 1, "false": 0}.get(text.lower())


def _assign_arch(evidence: Evidence, given: str | None, shown: set[str]) -> None:
    if given and shown and chip(given) not in shown:
        raise UsageError(
            f"The log shows a build for {', '.join(sorted(shown))}, not for {given}. "
            "Leave `arch` out, or give the right log."
        )
    kernels = evidence.kernels
    in_units = [(kernel.unit, kernel.kernel) for kernel in kernels if kernel.unit]
    if len(shown) > 1 or max(Counter(in_units).values(), default=0) > 1:
        evidence.notes.append(
            "The log has kernels once for each of several architectures or builds, and remarks do "
            "not say which is which. Build for one architecture, or report on the binary."
        )
        arch = None
    else:
        arch = given or next(iter(shown), None)
    for kernel in kernels:
        kernel.arch = arch
        kernel.settle_effective_vgprs()

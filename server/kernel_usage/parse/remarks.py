"""Parses LLVM's kernel-resource-usage remarks, in every form that clang and llc print."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from functools import lru_cache
from typing import Iterable

from kernel_usage.model.errors import UsageError
from kernel_usage.model.gpus import AMD_ARCH, chip
from kernel_usage.model.kernel import Evidence, Kernel
from kernel_usage.parse.build_output import BuildOutput, without_line_prefix
from kernel_usage.parse.remark_blocks import BlockAssembler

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
_SIGNS = ("GPRs", "[bytes/")
_HEADING = "|".join(map(re.escape, _HEADINGS))
_REMARK = re.compile(rf"(?<![\w;])(?<!; )(Function Name|{_HEADING}):[ \t]*")
_LOCATION = re.compile(r"([^\s\\/:]*:\d+:\d+):")
_FILE_LOCATION = re.compile(r"\.[A-Za-z]\w*:\d+:\d+:")
_SYMBOL = re.compile(r"[^\s\[\]\ufffd]+(?<!:)")
_SOURCE_ECHO = re.compile(r" *\d+ \| .*(?://|/\*).*")
_DIGITS = re.compile(r"[0-9]{1,15}")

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


@lru_cache(maxsize=256)
def _intact_figures(lead_length: int, is_tagged: bool) -> re.Pattern[str]:
    """Matches from the end of a name line to the end of its block, if nothing else lies between.

    Nearly every block is so. What stands around each figure is as long as on the name line, and is
    skipped by that length, which costs nothing; a splice would shift the headings.
    """
    end = f".{{{len(_TAG)}}}\\]\n" if is_tagged else "\n"

    def line(heading: str, value: str = "[0-9]{1,15}") -> str:
        return f".{{{lead_length}}}    {heading}: ({value}){end}"

    lines = [
        r"(?:[ \d]*\|[^\n]*\n *\|[^\n]*\n)?",  # the echo of the source
        line("(?:Total)?SGPRs"),
        line("VGPRs"),
        f"(?:{line('AGPRs')})?",
        line(r"ScratchSize \[bytes/lane\]"),
        f"(?:{line('Dynamic Stack', 'True|False')})?",
        line(r"Occupancy \[waves/SIMD\]", "[1-9][0-9]?"),
        line("SGPRs Spill"),
        line("VGPRs Spill"),
        line(r"LDS Size \[bytes/block\]"),
    ]
    return re.compile("".join(lines), re.DOTALL)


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

    def _read_intact_blocks(self, text: str, position: int) -> int:
        """Goes on up to the name line of a block that is not intact, and returns where that is."""
        between = []
        follow, unit_of = self._output.follow, self._output.unit_of
        while True:
            name = text.find(_NAME, position)
            start = (text.rfind("\n", position, name) + 1 or position) if name >= 0 else len(text)
            if start > position:
                between.append(text[position:start])
                follow(between[-1])
            end = text.find("\n", name) + 1 if name >= 0 else 0
            symbol, _, tag = text[name + len(_NAME) : max(end - 1, 0)].partition(" ")
            is_sound = symbol[-1:] not in ("", ":") and tag in (_TAG, "")
            block = _intact_figures(name - start, bool(tag)).match(text, end) if is_sound else None
            if block is None:
                break
            sgprs, vgprs, agprs, scratch, stack, waves, sgpr_spill, vgpr_spill, lds = block.groups()
            source = _source_in(text[start:name])
            vgprs = int(vgprs)
            self._kernels.append(
                Kernel(
                    symbol,
                    source,
                    unit_of(source),
                    None,
                    int(sgprs),
                    vgprs,
                    int(agprs) if agprs else None,
                    int(scratch),
                    stack == "True" if stack else None,
                    int(waves),
                    int(sgpr_spill),
                    int(vgpr_spill),
                    int(lds),
                    vgprs if agprs in (None, "0") else None,
                )
            )
            self._is_tagged, position = bool(tag), block.end()
        others = "".join(between)
        self._output.scan(others)
        if any(sign in others for sign in _SIGNS):  # figures whose name is lost
            for line in others.splitlines(keepends=True):
                self._read_line(line)
        return start

    def _read_line(self, line: str) -> None:
        remarks = list(_REMARK.finditer(line))
        if not remarks:
            if _TAG in line:
                self._read_spliced(line)
            return
        lead = line[: remarks[0].start()]
        text, tag, after = line[remarks[0].end() :].partition(_TAG)
        heading, text = remarks[0][1], text.strip()
        if self._is_tagged and not tag and _SOURCE_ECHO.fullmatch(lead):
            return
        writers = max(len(remarks), line.count("remark:"), len(_FILE_LOCATION.findall(line)))
        is_spliced = writers > 1 or after.strip() or _NAME in text
        if is_spliced or (self._is_tagged and not tag and heading != "Function Name"):
            self._read_spliced(line)
            return
        source = _source_in(lead)
        location = re.split(r"[\\/ ]", source)[-1] if source else None
        if heading != "Function Name":
            self._blocks.add(_HEADINGS[heading], _number(text), location)
            if not tag and not line.endswith("\n"):
                self._notes.append(f"The last line has no line end; its {heading} may be cut.")
        elif _SYMBOL.fullmatch(text):
            self._is_tagged = bool(tag)
            self._kernels.append(Kernel(text, source, self._output.unit_of(source)))
            self._blocks.begin(self._kernels[-1], location)
        else:
            self._read_spliced(line)

    def _read_spliced(self, line: str) -> None:
        self._blocks.add_spliced(line.count(_NAME), line.count("LDS Size ["))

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
    crowded = {unit for unit, count in Counter(k.unit for k in kernels).items() if count > 1}
    in_units = [(k.unit, k.kernel) for k in kernels if k.unit and k.unit in crowded]
    if len(shown) > 1 or len(set(in_units)) < len(in_units):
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

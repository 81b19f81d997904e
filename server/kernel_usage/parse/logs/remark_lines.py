"""The text of LLVM's remarks: one line at a time, or a whole undisturbed block at once."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

from kernel_usage.model.kernel import Kernel
from kernel_usage.parse.logs.log_lines import without_line_prefix
from kernel_usage.parse.logs.remark_blocks import REMARK_ORDER

REMARK_FLAG = "-Rpass-analysis=kernel-resource-usage"
REMARK_TAG = f"[{REMARK_FLAG}]"  # clang ends each line with it; llc and pastes have none
NAME_HEADING = "Function Name"
NAME_START = f"{NAME_HEADING}: "

_FIELD_OF_HEADING = {
    "TotalSGPRs": "total_sgprs",
    "SGPRs": "total_sgprs",  # through clang 19
    "VGPRs": "vgprs",
    "AGPRs": "agprs",
    "ScratchSize [bytes/lane]": "scratch_size",
    "Dynamic Stack": "dynamic_stack",
    "Occupancy [waves/SIMD]": "occupancy",
    "SGPRs Spill": "sgpr_spill",
    "VGPRs Spill": "vgpr_spill",
    "LDS Size [bytes/block]": "lds_size",
}
FIGURE_OF_HEADING = {
    heading: REMARK_ORDER.index(name) for heading, name in _FIELD_OF_HEADING.items()
}
_ANY_HEADING = "|".join(map(re.escape, [NAME_HEADING, *_FIELD_OF_HEADING]))
# Assembly repeats some of the headings in its comments, after a semicolon.
_REMARK = re.compile(rf"(?<![\w;])(?<!; )({_ANY_HEADING}):[ \t]*")
_LOCATION = re.compile(r"([^\s\\/:]*:\d+:\d+):")
_FILE_LOCATION = re.compile(r"\.[A-Za-z]\w*:\d+:\d+:")
_ECHOED_COMMENT = re.compile(r" *\d+ \| .*(?://|/\*).*")
_SYMBOL = re.compile(r"[^\s\[\]\ufffd]+(?<!:)")
_DIGITS = "[0-9]{1,15}"


class RemarkLine(NamedTuple):
    """A line with a remark's heading in it."""

    lead: str  # what stands before the heading
    heading: str
    value: str
    is_tagged: bool
    is_spliced: bool  # two compilers wrote into it at once

    @property
    def number(self) -> int | None:
        """None for a formula of symbols, which clang 22 prints where a call is not resolved."""
        if re.fullmatch(_DIGITS, self.value):
            return int(self.value)
        return {"true": 1, "false": 0}.get(self.value.lower())

    @property
    def has_symbol(self) -> bool:
        """Whether the value is one whole symbol, and no piece of some other line."""
        return _SYMBOL.fullmatch(self.value) is not None

    @property
    def is_echoed_comment(self) -> bool:
        """People note a kernel's figures in a comment, and clang echoes that line of source."""
        return _ECHOED_COMMENT.fullmatch(self.lead) is not None


def parse_remark_line(line: str) -> RemarkLine | None:
    """None if the line has no heading of a remark."""
    headings = list(_REMARK.finditer(line))
    if not headings:
        return None
    first = headings[0]
    value, tag, after_tag = line[first.end() :].partition(REMARK_TAG)
    value = value.strip()
    writers = max(len(headings), line.count("remark:"), len(_FILE_LOCATION.findall(line)))
    is_spliced = writers > 1 or bool(after_tag.strip()) or NAME_START in value
    return RemarkLine(line[: first.start()], first[1], value, bool(tag), is_spliced)


@lru_cache(maxsize=4096)
def source_in(lead: str) -> str | None:
    """The `file:line:column` in the text before a remark's heading."""
    locations = list(_LOCATION.finditer(lead))
    if not locations or locations[-1][1].startswith("<unknown>"):
        return None
    source = without_line_prefix(lead[: locations[-1].end(1)].rpartition("remark: ")[2])
    return source if source.count(":") >= 2 else None


def read_intact_block(text: str, start: int, name_at: int) -> tuple[Kernel, bool, int] | None:
    """Reads the block whose first line begins at `start` and has `Function Name` at `name_at`.

    Gives the kernel, whether its lines are tagged, and where the block ends. Gives None if anything
    about the block is unusual. Nearly all are intact, and this is many times faster than by line.
    """
    line_end = text.find("\n", name_at)
    symbol, _, tag = text[name_at + len(NAME_START) : line_end].partition(" ")
    if line_end < 0 or not symbol or symbol[-1] == ":" or tag not in (REMARK_TAG, ""):
        return None
    block = _intact_figures(name_at - start, bool(tag)).match(text, line_end + 1)
    if block is None:
        return None
    sgprs, vgprs, agprs, scratch, stack, waves, sgpr_spill, vgpr_spill, lds = block.groups()
    # By position, in the order of Kernel's fields: keywords would slow the whole parser down.
    kernel = Kernel(
        symbol,
        source_in(text[start:name_at]),
        None,
        None,
        int(sgprs),
        int(vgprs),
        int(agprs) if agprs else None,
        int(scratch),
        stack == "True" if stack else None,
        int(waves),
        int(sgpr_spill),
        int(vgpr_spill),
        int(lds),
    )
    if not kernel.agprs:
        kernel.effective_vgprs = kernel.vgprs
    return kernel, bool(tag), block.end()


@lru_cache(maxsize=256)
def _intact_figures(lead_length: int, is_tagged: bool) -> re.Pattern[str]:
    """Matches from the end of a name line to the end of its block, if nothing else lies between.

    What stands around each figure is as long as on the name line, and is skipped by that length,
    which costs nothing. A splice would shift the headings, so it cannot match.
    """
    end = f".{{{len(REMARK_TAG)}}}\\]\n" if is_tagged else "\n"

    def line(heading: str, value: str = _DIGITS) -> str:
        return f".{{{lead_length}}}    {heading}: ({value}){end}"

    lines = [
        r"(?:[ \d]*\|[^\n]*\n *\|[^\n]*\n)?",  # the echo of the source
        line("(?:Total)?SGPRs"),
        line("VGPRs"),
        f"(?:{line('AGPRs')})?",
        line(r"ScratchSize \[bytes/lane\]"),
        f"(?:{line('Dynamic Stack', 'True|False')})?",
        line(r"Occupancy \[waves/SIMD\]", "[1-9][0-9]?"),  # 0 would be a device function
        line("SGPRs Spill"),
        line("VGPRs Spill"),
        line(r"LDS Size \[bytes/block\]"),
    ]
    return re.compile("".join(lines), re.DOTALL)

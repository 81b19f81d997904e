"""A kernel's live registers, as a part of an answer."""

import os
from collections.abc import Sequence

from kernel_usage.answers.answer import Model, Omittable
from kernel_usage.features.inspect.advice import next_wave_limit
from kernel_usage.features.inspect.pressure import Curve, Holding
from kernel_usage.features.inspect.source_text import LineTexts
from kernel_usage.kernels.demangler import demangle
from kernel_usage.kernels.kernel_code import NO_LINE
from kernel_usage.model.kernel import Kernel
from kernel_usage.model.words import plural
from kernel_usage.runs.caller import Caller

_MOST_HOLDERS = 10
_SPARKLINE_LENGTH = 60
_BARS = "▁▂▃▄▅▆▇█"
_MOST_POINTS = 500
_LONGEST_NAME = 200


class Holder(Model):
    """A line that made values which are live at the peak. `stack` starts at the innermost line."""

    location: str  # the line to edit; `unknown` holds what has no line, so that the rows add up
    registers: int  # its values in registers at the peak
    spilled: int  # and those in scratch
    idle: int  # those that the loop around the peak never touches
    # Matrix for sums, global or lds for operands, and mostly vector for addresses.
    made_by: Omittable[dict[str, int]] = None
    text: Omittable[str] = None
    stack: list[str]


class Point(Model):
    """A stretch of instructions from `start` on, with the figures of its highest one."""

    start: int
    vgprs: int
    agprs: int
    spilled: int
    loop_depth: int
    spill_accesses: int
    instruction: str
    location: Omittable[str] = None
    text: Omittable[str] = None


class Pressure(Model):
    """The point where most values are live. `most` has each file's own maximum, wherever it is."""

    peak: int  # VGPRs and AGPRs that are live there; the compiler's count adds what alignment loses
    spilled: int | None  # values in scratch there; null if spills cannot be told from variables
    instruction: int
    instructions: int
    in_loop: bool
    location: Omittable[str] = None
    function: Omittable[str] = None  # the callee that the peak is in
    most: dict[str, int]
    next_wave_limit: Omittable[int] = None  # the most registers that allow one more wave
    sparkline: str
    holders: Omittable[list[Holder]] = None  # with `source_lines`, the largest first
    profile: Omittable[list[Point]] = None  # up to 500 points along the kernel, for JSON and HTML


def pressure_of(
    caller: Caller,
    kernel: Kernel,
    curve: Curve,
    holdings: Sequence[Holding] | None,
    sources: LineTexts,
) -> Pressure:
    """With the holders where there are source lines, and with the profile for JSON and HTML."""
    code, peak = curve.code, curve.peak
    return Pressure(
        peak=curve.registers[peak],
        spilled=curve.spilled[peak] if curve.knows_spills else None,
        instruction=code.numbers[peak],
        instructions=code.numbers[-1],
        in_loop=code.instructions[peak].loop_depth > 0,
        location=code.line_near(peak),
        function=None if code.is_kernel else demangle(code.symbol)[:_LONGEST_NAME],
        most={"vgprs": max(curve.vgprs), "agprs": max(curve.agprs), "sgprs": max(curve.sgprs)},
        next_wave_limit=next_wave_limit(kernel),
        sparkline=_sparkline(curve),
        holders=None if holdings is None else _listed_holders(caller, holdings, sources),
        profile=_profile(curve, sources) if caller.lists_everything else None,
    )


def holder_of(holding: Holding, sources: LineTexts) -> Holder:
    """The row of an answer, with the whole stack of inlined calls."""
    return Holder(
        location=holding.location,
        registers=holding.registers,
        spilled=holding.spilled,
        idle=holding.idle,
        made_by=holding.made_by,
        text=sources.at(holding.location),
        stack=list(dict.fromkeys(reversed(holding.stack.frames))),
    )


def _listed_holders(
    caller: Caller, holdings: Sequence[Holding], sources: LineTexts
) -> list[Holder]:
    """The small ones are summed up in one row, so that the rows still add up to the peak."""
    if caller.lists_everything:
        return [holder_of(holding, sources) for holding in holdings]
    by_size = sorted(holdings, key=lambda one: -one.values)
    rest = [one for one in by_size[_MOST_HOLDERS:] if one.location != NO_LINE]
    rows = [holder_of(holding, sources) for holding in holdings if holding not in rest]
    for row in rows:
        row.stack = [os.path.basename(frame) for frame in row.stack]
    if rest:
        others = Holder(
            location=plural(len(rest), "other line"),
            registers=sum(one.registers for one in rest),
            spilled=sum(one.spilled for one in rest),
            idle=sum(one.idle for one in rest),
            stack=[],
        )
        rows.append(others)
    return rows


def _stretches(curve: Curve, most: int) -> list[range]:
    size = len(curve.registers)
    count = min(size, most)
    return [range(size * part // count, size * (part + 1) // count) for part in range(count)]


def _sparkline(curve: Curve) -> str:
    top = max(curve.values(curve.peak), 1)
    heights = (max(map(curve.values, one)) for one in _stretches(curve, _SPARKLINE_LENGTH))
    return "".join(_BARS[height * (len(_BARS) - 1) // top] for height in heights)


def _profile(curve: Curve, sources: LineTexts) -> list[Point]:
    points, instructions = [], curve.code.instructions
    for stretch in _stretches(curve, _MOST_POINTS):
        index = curve.highest(stretch)
        location = curve.code.line_near(index)
        point = Point(
            start=curve.code.numbers[stretch.start],
            vgprs=curve.vgprs[index],
            agprs=curve.agprs[index],
            spilled=curve.spilled[index],
            loop_depth=instructions[index].loop_depth,
            spill_accesses=sum(instructions[i].spill in ("stores", "loads") for i in stretch),
            instruction=instructions[index].text,
            location=location,
            text=sources.at(location) if location else None,
        )
        points.append(point)
    return points

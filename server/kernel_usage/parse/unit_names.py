"""Splits a unit's name into the parts that describe its kernels, such as `d128` and `fp16`."""

from __future__ import annotations

from kernel_usage.model.patterns import split_unit_name

_SWITCH_VALUES = ("True", "False", "true", "false")


def unit_parts(unit: str) -> list[str]:
    """The words of the file's name. In `path@target`, those of the target come first."""
    path, target = split_unit_name(unit)
    file_parts = path.replace("\\", "/").rpartition("/")[2].rsplit(".", 1)[0].split("_")
    if target is None:
        return file_parts
    return _with_numbered_switches(target.split("_")) + file_parts


def part_as_written(part: str) -> str:
    """`True` for `flag[2]=True`, and any other part as it is."""
    return part.rpartition("]=")[2]


def _with_numbered_switches(parts: list[str]) -> list[str]:
    """tile_engine writes its switches as `False_True_False`, so only their place names them."""
    numbered, switches = [], 0
    for part in parts:
        if part in _SWITCH_VALUES:
            numbered.append(f"flag[{switches}]={part}")
            switches += 1
        else:
            numbered.append(part)
    return numbered

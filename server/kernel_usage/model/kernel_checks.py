"""Checks the fields of a kernel that comes from a saved report or from another machine."""

from __future__ import annotations

import re
from typing import Any, Callable

from kernel_usage.model.kernel import HEADINGS


def is_text(value: Any) -> bool:
    """Whether it is a string that can be printed."""
    # JSON can spell half of a UTF-16 pair, which no output could print.
    return isinstance(value, str) and (value.isascii() or not re.search("[\ud800-\udfff]", value))


def is_count(value: Any) -> bool:
    """Whether it is a whole number that a figure could be."""
    return isinstance(value, int) and 0 <= value < 1 << 63


def is_list_of_texts(value: Any) -> bool:
    """Whether it is a list of strings that can be printed."""
    return isinstance(value, list) and all(map(is_text, value))


def is_shape(value: Any) -> bool:
    """Whether it could be the three sides of a workgroup."""
    return isinstance(value, list) and len(value) == 3 and all(is_count(n) and n for n in value)


def _is_amount(value: Any) -> bool:
    return isinstance(value, (int, float)) and 0 <= value < 1 << 63


def _is_table_of(value: Any, is_item: Callable[[Any], bool]) -> bool:
    return isinstance(value, dict) and all(map(is_item, value.values()))


def _is_code(value: Any) -> bool:
    if not isinstance(value, dict) or not is_text(value.get("digest")):
        return False
    texts = ("data", "hazards_unknown", "races_unknown", "why_ways_unknown")
    if not all(is_text(value.get(name, "")) for name in texts):
        return False
    counts = [value.get(name) for name in ("mix", "matrix", "spills", "spills_in_loops")]
    counts += [value.get("spills_in_main_loop", {}), {"ways": value.get("unknown_ways", 0)}]
    counts += [value.get("launch", {}), value.get("measured_ways", {})]
    likeness = value.get("likeness", [""] * 3)
    if not is_list_of_texts(likeness) or len(likeness) != 3:
        return False
    hazards = value.get("hazards", [])
    has_sound_hazards = isinstance(hazards, list) and all(map(_is_hazard, hazards))
    return has_sound_hazards and all(_is_table_of(count, is_count) for count in counts)


def _is_hazard(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    texts = [value.get(name) for name in ("registers", "action", "load", "use")]
    optional = ("kind", "doubt", "callee", "missing_wait", "missing_constraint", "load_line")
    texts += [value.get(name, "") for name in optional]
    counts = (value.get(name) for name in ("load_at", "use_at"))
    has_verdict = isinstance(value.get("certain"), bool)
    return has_verdict and all(map(is_text, texts)) and all(map(is_count, counts))


# The fields of `Kernel` that may come from outside.
FIELD_CHECKS: dict[str, Callable[[Any], bool]] = {
    **dict.fromkeys(("kernel", "source", "unit", "arch"), is_text),
    **dict.fromkeys(HEADINGS, is_count),
    "workgroup_shape": is_shape,
    "workgroup": is_shape,
    **dict.fromkeys(("workgroup_size", "wavefront_size", "cu_mode", "copies"), is_count),
    **dict.fromkeys(("takes_y", "races_searched"), is_count),
    **dict.fromkeys(("dynamic_lds", "dynamic_lds_bytes", "allocated_vgprs"), is_count),
    **dict.fromkeys(("derived", "approximate", "copy_units"), is_list_of_texts),
    "calls": is_count,
    **dict.fromkeys(("time_us", "time_share"), _is_amount),
    "attributes": lambda value: _is_table_of(value, is_text),
    "code": _is_code,
}

"""A short label for each unit, from the parts in which the units' names differ."""

from __future__ import annotations

from typing import Any

from kernel_usage.model.patterns import split_unit_name

MAX_LABEL = 72
SHORT_LABEL = 44  # leaves room for template arguments after it

_END_OF_NAME = "."  # no part is this, so a name that ends forks from one that goes on


def label_units(units: list[str]) -> dict[str, str]:
    """A single unit gets the empty label, because nothing sets it apart."""
    if len(units) < 2:
        return dict.fromkeys(units, "")
    # Targets and files are named by different schemes. Labelled together, a single file would
    # make every part that the targets share look like a difference.
    files: dict[str, list[str]] = {}
    targets: dict[str, list[str]] = {}
    for unit in units:
        is_named_by_target = split_unit_name(unit)[1] is not None
        (targets if is_named_by_target else files)[unit] = unit_parts(unit)
    return {**_file_labels(files), **_target_labels(targets)}


def _file_labels(parts: dict[str, list[str]]) -> dict[str, str]:
    if len(parts) < 2:
        return {unit: "_".join(own) for unit, own in parts.items()}
    labels = _by_unshared_parts(parts)
    if max(map(len, labels.values())) > SHORT_LABEL:
        labels.update(_by_forking_parts(parts))
    return labels


def _target_labels(parts: dict[str, list[str]]) -> dict[str, str]:
    """Such a unit has one kernel as a rule, so its label may take all the room."""
    if len(parts) < 2:
        return {unit: split_unit_name(unit)[1] or "" for unit in parts}
    labels = _as_written(_by_unshared_parts(parts))
    # One shape can be the block tile of one target and the warp tile of another.
    is_ambiguous = len(set(labels.values())) < len(labels)
    if is_ambiguous or max(map(len, labels.values())) > MAX_LABEL:
        labels.update(_as_written(_by_forking_parts(parts)))
    return labels


def _as_written(labels: dict[str, str]) -> dict[str, str]:
    return {
        unit: "_".join(map(part_as_written, label.split("_"))) for unit, label in labels.items()
    }


def _by_unshared_parts(parts: dict[str, list[str]]) -> dict[str, str]:
    """Leaves out the parts that every name has."""
    shared = set(next(iter(parts.values()))).intersection(*parts.values())
    return {
        unit: "_".join([part for part in own if part not in shared]) or "(base)"
        for unit, own in parts.items()
    }


def _by_forking_parts(parts: dict[str, list[str]]) -> dict[str, str]:
    """Keeps only the parts at which a name forks from others that began alike.

    A name without such a part is left out of the result.
    """
    trie = _trie_of(parts)
    labels = {}
    for unit, own in parts.items():
        node, forks = trie, []
        for part in own:
            if len(node) > 1:
                forks.append(part)
            node = node[part]
        if any(forks):
            labels[unit] = "_".join(forks)
    return labels


def _trie_of(parts: dict[str, list[str]]) -> dict[str, Any]:
    """Each node maps the parts that can come next to their nodes."""
    trie: dict[str, Any] = {}
    for own in parts.values():
        node = trie
        for part in own:
            node = node.setdefault(part, {})
        node[_END_OF_NAME] = {}
    return trie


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

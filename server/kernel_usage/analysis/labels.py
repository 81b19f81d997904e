"""Short labels, unique in a report, made from what differs between its kernels."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from functools import reduce
from itertools import accumulate
from typing import Any, Callable, Sequence

from kernel_usage.model.kernel import Kernel

MAX_LABEL = 72
_SHORT = 44

_NAMESPACE = re.compile(r"(?:\b\w+|\(anonymous namespace\))::")
_SEQUENCE_START = re.compile(r"[sS]equence<[-\d, ]*$")
_ARGUMENT = re.compile(r"[sS]equence<[-\d, ]*>|[^<>,]*(?:[<>,]|$)")
_LITERAL = re.compile(r"true|false|-?\d+[ul]*")
_ENTRY = re.compile(r"kentry<(?:[^<>]*?[ :])?(\w+)<")


def assign_labels(kernels: Sequence[Kernel], demangle: Callable[[str], str]) -> None:
    units: dict[str, list[Kernel]] = defaultdict(list)
    for kernel in kernels:
        units[kernel.unit or ""].append(kernel)
    unit_labels = _unit_labels(list(units))
    own_names = _own_names(kernels, demangle)

    # Where a unit's name is enough, its kernel's long name is not even demangled.
    parts: dict[tuple[str, str], tuple[str, str]] = {}
    for unit, members in units.items():
        symbols = {kernel.kernel for kernel in members} - own_names.keys()
        if len(symbols) > 1 or not unit_labels[unit]:
            found = _titles_and_arguments({symbol: demangle(symbol) for symbol in symbols})
            parts.update(((unit, symbol), part) for symbol, part in found.items())
    has_one_title = len({family for family, _ in parts.values()}) == 1
    for kernel in kernels:
        unit = kernel.unit or ""
        family, arguments = parts.get((unit, kernel.kernel), ("", ""))
        start = unit_labels[unit] if has_one_title else f"{unit_labels[unit]} {family}".strip()
        kernel.label = own_names.get(kernel.kernel) or _fitted((start or family) + arguments)

    _suffix_clashes(kernels, lambda kernel: kernel.arch or "")
    _suffix_clashes(kernels, lambda kernel: unit_labels[kernel.unit or ""][:_SHORT])
    _number_clashes(kernels)


def title(name: str) -> str:
    """What a person calls the kernel: its function, or the class that CK Tile's entry runs."""
    entry = _ENTRY.search(name, 0, 400)
    if entry:
        return entry[1]
    function = re.split(r"[<(]", name[:400].replace("(anonymous namespace)", ""), maxsplit=1)[0]
    return re.split(r"::| ", function.strip())[-1] or name[:_SHORT]


def unit_parts(unit: str) -> list[str]:
    return unit.replace("\\", "/").rpartition("/")[2].rsplit(".", 1)[0].split("_")


def _own_names(kernels: Sequence[Kernel], demangle: Callable[[str], str]) -> dict[str, str]:
    """Names that are short enough to stand whole, by symbol."""
    names = {}
    for symbol in {kernel.kernel for kernel in kernels if len(kernel.kernel) <= 3 * _SHORT}:
        name = _NAMESPACE.sub("", demangle(symbol)).replace("void ", "", 1)
        name = re.sub(r"(?<=[\w>])\(.*\)$", "", name)
        if len(name) <= _SHORT and not name.startswith("kentry<"):
            names[symbol] = name
    uses = Counter(names.values())
    return {symbol: name for symbol, name in names.items() if uses[name] == 1}


def _unit_labels(units: list[str]) -> dict[str, str]:
    parts = {unit: unit_parts(unit) for unit in units if unit}
    labels = dict.fromkeys(units, "")
    if len(parts) < 2:
        return labels
    shared = set(next(iter(parts.values()))).intersection(*parts.values())
    for unit, own in parts.items():
        labels[unit] = "_".join(part for part in own if part not in shared) or "(base)"
    if max(map(len, labels.values())) > _SHORT:
        # Keep only the parts at which the names fork.
        trie: dict[str, Any] = {}
        for own in parts.values():
            reduce(lambda node, part: node.setdefault(part, {}), [*own, "."], trie)
        for unit, own in parts.items():
            nodes = accumulate(own, dict.__getitem__, initial=trie)
            kept = [part for node, part in zip(nodes, own) if len(node) > 1]
            labels[unit] = "_".join(kept) or labels[unit]
    return labels


def _titles_and_arguments(names: dict[str, str]) -> dict[str, tuple[str, str]]:
    """Each kernel's title, and the arguments that set it apart from others with that title."""
    families: dict[str, set[str]] = defaultdict(set)
    for name in names.values():
        families[title(name)].add(name)
    parts = {
        name: (family, arguments)
        for family, members in families.items()
        for name, arguments in _forks(sorted(members)).items()
    }
    return {symbol: parts[name] for symbol, name in names.items()}


def _forks(names: list[str]) -> dict[str, str]:
    """Walks the sorted names as a trie, and gives each the arguments taken at its forks.

    Only the forks are looked at, so names of 10,000 characters cost little more than short ones.
    """
    taken = {}
    reach = 100_000 if len(names) < 1000 else 300  # how far back to look for a literal's template
    pending = [(0, len(names), 0, "")]
    while pending:
        low, high, known, path = pending.pop()
        if high - low == 1:
            taken[names[low]] = path
            continue
        first = names[low]
        start = _argument_start(first, _shared_length(first, names[high - 1], known), known)
        owner = None
        while low < high:
            argument = _ARGUMENT.match(names[low], start)
            assert argument is not None
            end = argument.end()
            stop = low + 1
            if names[low][end - 1 : end] in ("<", ">", ",") and end > start:
                stop = bisect_left(names, names[low][:end] + "\U0010ffff", low, high)
            text = _readable(argument.group())
            if _LITERAL.fullmatch(text):
                owner = _owner(first[max(0, start - reach) : start]) if owner is None else owner
                text = owner + text
            pending.append((low, stop, end, f"{path} {text}".rstrip()))
            low = stop
    return taken


def _shared_length(first: str, last: str, known: int) -> int:
    most = min(len(first), len(last))
    while known < most:
        middle = (known + most + 1) // 2
        if first.startswith(last[known:middle], known):
            known = middle
        else:
            most = middle - 1
    return known


def _argument_start(name: str, fork: int, earliest: int) -> int:
    sequence = _SEQUENCE_START.search(name, max(earliest, fork - 80), fork)
    if sequence and name[sequence.end() :].lstrip("-0123456789, ").startswith(">"):
        return sequence.start()
    return max(earliest, *(name.rfind(mark, earliest, fork) + 1 for mark in "<>,"))


def _readable(argument: str) -> str:
    text = _NAMESPACE.sub("", argument.rstrip("<>,").strip(" :"))
    if text[:9].lower() == "sequence<":
        return text[9:].replace(", ", "x")
    return re.sub(r"^\((\w+)\)", r"\1=", text)


def _owner(before: str) -> str:
    """`Traits[3]=` before the fourth argument of a template whose name ends in Traits."""
    depth = index = 0
    for mark in re.finditer("[<>,]", before[::-1]):
        depth += {">": 1, "<": -1, ",": 0}[mark.group()]
        index += depth == 0 and mark.group() == ","
        if depth < 0:
            word = re.search(r"[A-Z]?[a-z\d]*$", before[-mark.end() - 20 : -mark.end()])
            return f"{word.group() if word else ''}[{index}]="
    return ""


def _fitted(label: str) -> str:
    if len(label) <= MAX_LABEL:
        return label
    return f"{label[: MAX_LABEL // 3]}…{label[-(MAX_LABEL * 2 // 3 - 1) :]}"


def _suffix_clashes(kernels: Sequence[Kernel], detail: Callable[[Kernel], str]) -> None:
    for clash in _clashes(kernels):
        details = list(map(detail, clash))
        for kernel, text in zip(clash, details) if len(set(details)) > 1 else ():
            kernel.label += f" [{text}]" if text else ""


def _number_clashes(kernels: Sequence[Kernel]) -> None:
    for clash in _clashes(kernels):
        for number, kernel in enumerate(sorted(clash, key=lambda kernel: kernel.kernel), 1):
            kernel.label += f" #{number}"


def _clashes(kernels: Sequence[Kernel]) -> list[list[Kernel]]:
    uses = Counter(kernel.label for kernel in kernels)
    bearers: dict[str, list[Kernel]] = defaultdict(list)
    for kernel in kernels if len(uses) < len(kernels) else ():
        if uses[kernel.label] > 1:
            bearers[kernel.label].append(kernel)
    return list(bearers.values())

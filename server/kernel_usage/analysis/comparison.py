"""Did a change make any kernel worse?"""

from dataclasses import dataclass, field
from typing import Any, Literal

from kernel_usage.analysis.overview import TROUBLES, plural
from kernel_usage.analysis.pairing import Pair, pair_kernels, unpaired_kin
from kernel_usage.model.gpus import chip
from kernel_usage.model.kernel import FIGURES, Evidence, Kernel

Verdict = Literal["ok", "regression", "inconclusive"]
Status = Literal["regression", "improved", "changed", "added", "removed", "same"]

_ORDER: tuple[Status, ...] = ("regression", "improved", "changed", "added", "removed", "same")
_WORSE_WHEN_HIGHER = {*TROUBLES["amd"], *TROUBLES["nvidia"], "spill_loads"}


@dataclass
class Change:
    pair: Pair
    kernel: Kernel  # the later one, where there are two
    status: Status
    figures: dict[str, tuple[Any, Any]] = field(default_factory=dict)
    worse: list[str] = field(default_factory=list)
    same_code: bool | None = None
    mix: dict[str, int] = field(default_factory=dict)
    attributes: dict[str, tuple[str | None, str | None]] = field(default_factory=dict)


@dataclass
class Comparison:
    verdict: Verdict
    changes: list[Change]  # regressions first
    doubts: list[str]  # each rules out the verdict ok
    notes: list[str]


def compare(before: Evidence, after: Evidence) -> Comparison:
    sides = {"before": before, "after": after}
    doubts = [f"{side}: {gap}" for side, evidence in sides.items() for gap in evidence.gaps]
    doubts += [f"{side}: no kernels." for side, evidence in sides.items() if not evidence.kernels]
    chips = [sorted({chip(arch) for arch in evidence.archs}) for evidence in sides.values()]
    archs_differ = all(chips) and chips[0] != chips[1]
    if archs_differ:
        doubts.append(f"The architectures differ: {' and '.join(map(', '.join, chips))}.")
    if before.kernels and after.kernels and before.vendor != after.vendor:
        return Comparison("inconclusive", [], [*doubts, "One is AMD and the other NVIDIA."], [])

    pairs = pair_kernels(before.kernels, after.kernels)
    changes = [_change(pair) for pair in pairs]
    changes.sort(key=_rank)
    paired = [change for change in changes if change.pair.before and change.pair.after]
    if before.kernels and after.kernels and not paired:
        doubts.append("The two have no kernel in common.")
    if unknown := [change for change in changes if _has_unknowns(change)]:
        doubts.append(
            f"Figures are unknown in {plural(len(unknown), 'kernel')}, "
            f"such as {unknown[0].kernel.label}."
        )
    if (before.subset or after.subset) and _units(before) != _units(after):
        doubts.append("The two cover different selections of units.")

    # A kernel that seems new may only be missing from an incomplete baseline.
    proven = paired if before.gaps or before.subset else changes
    is_worse = paired and not archs_differ and any(c.status == "regression" for c in proven)
    is_worse = is_worse or (not doubts and any(c.status == "regression" for c in changes))
    if suspects := [kernel for kin in unpaired_kin(pairs) for kernel in _worse_than_any(*kin)]:
        doubts.append(
            f"Added kernels, such as {suspects[0].label}, are worse than removed ones that they "
            "may replace, but cannot be paired with certainty. Change one kernel at a time."
        )
    verdict: Verdict = "regression" if is_worse else "inconclusive" if doubts else "ok"
    return Comparison(verdict, changes, doubts, _notes(before, after, paired))


def _worse_than_any(removed: list[Kernel], added: list[Kernel]) -> list[Kernel]:
    most_waves = max(kernel.occupancy or 0 for kernel in removed)
    least = {name: min(getattr(k, name) or 0 for k in removed) for name in _WORSE_WHEN_HIGHER}
    return [
        kernel
        for kernel in added
        if (kernel.occupancy or 0) < most_waves
        or any((getattr(kernel, name) or 0) > value for name, value in least.items())
    ]


def _units(evidence: Evidence) -> set[str | None]:
    return {kernel.unit for kernel in evidence.kernels}


def _change(pair: Pair) -> Change:
    old, new = pair.before, pair.after
    if new is None:
        assert old is not None
        return Change(pair, old, "removed")
    if old is None:
        troubles = [name for name in TROUBLES[new.vendor] if getattr(new, name)]
        worse = [name for name in troubles if name not in ("scratch_size", "stack_frame")]
        figures = {name: (None, getattr(new, name)) for name in troubles}
        return Change(pair, new, "regression" if worse else "added", figures, worse)

    change = Change(pair, new, "same")
    is_better = False
    for name in FIGURES[new.vendor]:
        then, now = getattr(old, name), getattr(new, name)
        if then == now or None in (then, now) or name in (*old.approximate, *new.approximate):
            continue
        change.figures[name] = then, now
        if name == "occupancy" and bool(old.derived) != bool(new.derived):
            continue
        if name in _WORSE_WHEN_HIGHER or name == "occupancy":
            if (now > then) == (name in _WORSE_WHEN_HIGHER):
                change.worse.append(name)
            else:
                is_better = True
    if old.code and new.code and old.code.get("form") == new.code.get("form"):
        change.same_code = old.code["digest"] == new.code["digest"]
        moved = _differences(old.code["mix"], new.code["mix"])
        change.mix = {kind: (now or 0) - (then or 0) for kind, (then, now) in moved.items()}
    if old.attributes is not None and new.attributes is not None:
        change.attributes = _differences(old.attributes, new.attributes)
    if change.worse or is_better:
        change.status = "regression" if change.worse else "improved"
    elif change.figures or change.attributes or change.same_code is False or pair.is_renamed:
        change.status = "changed"
    return change


def _differences(then: dict[str, Any], now: dict[str, Any]) -> dict[str, tuple[Any, Any]]:
    names = sorted(then.keys() | now.keys())
    return {n: (then.get(n), now.get(n)) for n in names if then.get(n) != now.get(n)}


def _has_unknowns(change: Change) -> bool:
    old, new = change.pair.before, change.pair.after
    if new is None or old is None:
        return bool(new and new.unknown_figures())
    stacks = old.dynamic_stack, new.dynamic_stack
    # A derived occupancy cannot see a waves-per-eu bound, so it proves nothing against a real one.
    is_unlike = "occupancy" in change.figures and bool(old.derived) != bool(new.derived)
    has_gaps = old.unknown_figures() or new.unknown_figures()
    return bool(has_gaps or is_unlike or stacks in ((None, True), (False, None)))


def _rank(change: Change) -> tuple[int, bool, int, int]:
    def growth(name: str) -> int:
        then, now = change.figures.get(name, (0, 0))
        return int((now or 0) - (then or 0))

    memory = growth("scratch_size") + growth("stack_frame")
    return (
        _ORDER.index(change.status),
        "dynamic_stack" not in change.worse,
        growth("occupancy"),
        -memory,
    )


def _notes(before: Evidence, after: Evidence, paired: list[Change]) -> list[str]:
    notes = list(dict.fromkeys([*before.notes, *after.notes]))
    old, new = ((side.compiler or "").partition(" (")[0] for side in (before, after))
    if old and new and old != new:
        notes.insert(0, f"The compilers differ: {old}, then {new}.")
    if paired and not (before.archs and after.archs):
        notes.append("An architecture is unknown; both sides are taken to have the same.")
    if paired and all(change.kernel.dynamic_stack is None for change in paired):
        notes.append("This compiler does not report dynamic stacks; a new one shows as scratch.")
    if after.vendor == "nvidia":
        notes.append("Occupancy on NVIDIA depends on the launch, so it is not compared.")
    return notes

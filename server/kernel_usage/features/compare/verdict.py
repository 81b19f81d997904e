"""Did a change make any kernel worse? The verdict on two builds, with its doubts."""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace

from kernel_usage.answers.answer import Verdict
from kernel_usage.features.compare.changes import (
    WORSE_WHEN_HIGHER,
    Change,
    could_have_missed,
    describe_change,
    describe_difference,
    has_unknowns,
    largest_first,
    worst_first,
)
from kernel_usage.kernels.copies import is_shared, units_of
from kernel_usage.kernels.stubs import is_empty
from kernel_usage.model.gpus import chip
from kernel_usage.model.kernel import Evidence, Kernel
from kernel_usage.model.words import plural
from kernel_usage.parameters.pairing import Pair, file_of, pair_kernels


@dataclass
class Comparison:
    """The verdict on two builds, and what became of each kernel."""

    verdict: Verdict
    changes: list[Change]  # regressions first
    doubts: list[str]  # each rules out the verdict ok
    notes: list[str]


def compare(before: Evidence, after: Evidence) -> Comparison:
    """Compares two labelled sources. The verdict is ok only if nothing is in doubt."""
    doubts = _doubts_about_sources(before, after)
    if before.kernels and after.kernels and before.vendor != after.vendor:
        return Comparison("inconclusive", [], [*doubts, "One is AMD and the other NVIDIA."], [])

    if two_gpus(before, after):
        return _across_gpus(before, after, doubts)

    pairs = pair_kernels(before.kernels, after.kernels)
    changes = list(map(describe_change, pairs))
    if before.gaps or before.subset:
        changes = [change if change.is_paired else _without_blame(change) for change in changes]
    changes.sort(key=worst_first)
    doubts += _doubts_about_kernels(before, after, changes)
    is_worse = _proves_regression(before, after, changes, has_doubts=bool(doubts))
    doubts += _doubts_about_replacements(pairs)
    verdict: Verdict = "regression" if is_worse else "inconclusive" if doubts else "ok"
    notes = _notes_on_emptied_units(before, after, pairs) + _notes(before, after, changes)
    return Comparison(verdict, changes, doubts, notes)


def two_gpus(before: Evidence, after: Evidence) -> tuple[str, str] | None:
    """The two chips, if each source is for one, and they are not the same."""
    old, new = _chips(before), _chips(after)
    return (old[0], new[0]) if len(old) == len(new) == 1 and old != new else None


def _across_gpus(before: Evidence, after: Evidence, doubts: list[str]) -> Comparison:
    """Neither GPU is the better one, so a kernel only differs or does not."""
    pairs = pair_kernels(before.kernels, after.kernels, across_gpus=True)
    changes = sorted(map(describe_difference, pairs), key=largest_first)
    doubts = doubts + _doubts_about_kernels(before, after, changes)
    notes = list(dict.fromkeys([*_notes_on_compilers(before, after), *before.notes, *after.notes]))
    return Comparison("inconclusive", changes, doubts, notes)


def _chips(evidence: Evidence) -> list[str]:
    return sorted({chip(arch) for arch in evidence.archs})


def _chips_differ(before: Evidence, after: Evidence) -> bool:
    old, new = _chips(before), _chips(after)
    return bool(old and new and old != new)


def _units(evidence: Evidence) -> set[str]:
    return {unit for kernel in evidence.kernels for unit in units_of(kernel)}


def _doubts_about_sources(before: Evidence, after: Evidence) -> list[str]:
    sides = {"before": before, "after": after}
    doubts = [f"{side}: {gap}" for side, evidence in sides.items() for gap in evidence.gaps]
    empty = (
        side for side, one in sides.items() if not (one.kernels or one.may_be_empty or one.shard)
    )
    doubts += [f"{side}: no kernels." for side in empty]
    if _chips_differ(before, after):
        old, new = ", ".join(_chips(before)), ", ".join(_chips(after))
        doubts.append(f"The architectures differ: {old} and {new}.")
    return doubts


def doubts_about_changes(changes: list[Change]) -> list[str]:
    """How a regression could hide in these pairs."""
    doubts = []
    if idle := [change for change in changes if change.lost_work]:
        others = f", like {plural(len(idle) - 1, 'other kernel')}" if idle[1:] else ""
        doubts.append(
            f"{idle[0].kernel.label} {idle[0].lost_work}{others}. Check that this is meant."
        )
    if unknown := list(filter(has_unknowns, changes)):
        doubts.append(
            f"Figures are unknown in {plural(len(unknown), 'kernel')}, "
            f"such as {unknown[0].kernel.label}."
        )
    if perhaps_new := [change for change in changes if _hazards_may_be_new(change)]:
        doubts.append(
            f"There are hazards in {plural(len(perhaps_new), 'kernel')}, such as "
            f"{perhaps_new[0].kernel.label}, and the earlier source cannot tell if they are new."
        )
    if unsearched := [change for change in changes if _is_no_longer_searched(change)]:
        doubts.append(
            f"The search for hazards no longer ends in {plural(len(unsearched), 'kernel')}, such "
            f"as {unsearched[0].kernel.label}."
        )
    return doubts


def _doubts_about_kernels(before: Evidence, after: Evidence, changes: list[Change]) -> list[str]:
    doubts = doubts_about_changes(changes)
    if before.kernels and after.kernels and not any(change.is_paired for change in changes):
        doubts.insert(0, "The two have no kernel in common.")
    statuses = Counter(change.status for change in changes)
    if after.is_unvouched and statuses["removed"] > statuses["added"]:
        doubts.append(
            f"The later source lacks {plural(statuses['removed'], 'kernel')}, and cannot show that "
            "it is whole. Compare runs, JSON reports or logs of Ninja or Make."
        )
    if before.is_sample or after.is_sample:
        doubts.append(
            "Only a sample was compared, and the other units may be worse. Leave `sample` out, "
            "or name the units that you mean with `only`."
        )
    if (before.subset or after.subset) and _units(before) != _units(after):
        doubts.append("The two cover different selections of units.")
    return doubts


def _hazards_may_be_new(change: Change) -> bool:
    old, new = change.pair.before, change.kernel
    is_untold = old is not None and (old.hazards is None or could_have_missed(old, new))
    return bool(new.hazards) and is_untold and not change.same_code


def _is_no_longer_searched(change: Change) -> bool:
    old, new = change.pair.before, change.pair.after
    if old is None or new is None or new.code is None or old.hazards is None or change.same_code:
        return False
    return new.hazards is None or could_have_missed(new, old)


def _proves_regression(
    before: Evidence, after: Evidence, changes: list[Change], has_doubts: bool
) -> bool:
    """Whether a kernel is worse in a way that none of the doubts could explain."""
    regressions = [change for change in changes if change.status == "regression"]
    if not has_doubts:
        return bool(regressions)
    if _chips_differ(before, after):  # a kernel may seem new only because its GPU is
        return any(change.is_paired for change in regressions)
    return bool(regressions) and any(change.is_paired for change in changes)


def _without_blame(change: Change) -> Change:
    """A kernel that seems new may only be missing from an incomplete baseline."""
    return replace(change, status="added", worse=[]) if change.status == "regression" else change


def _doubts_about_replacements(pairs: list[Pair]) -> list[str]:
    """Any added kernel may be a removed one whose name, arguments and file all changed."""
    removed = [pair.before for pair in pairs if pair.before and not pair.after]
    added = [pair.after for pair in pairs if pair.after and not pair.before]
    removed, added = ([one for one in side if not is_empty(one)] for side in (removed, added))
    suspects = _worse_than_any(removed, added) if removed else []
    if not suspects:
        return []
    return [
        f"Added kernels, such as {suspects[0].label}, are worse than removed ones that they "
        "may replace, but cannot be paired with certainty. Change one kernel at a time."
    ]


def _worse_than_any(removed: list[Kernel], added: list[Kernel]) -> list[Kernel]:
    most_waves = max(kernel.occupancy or 0 for kernel in removed)
    least = {name: min(getattr(k, name) or 0 for k in removed) for name in WORSE_WHEN_HIGHER}
    return [
        kernel
        for kernel in added
        if (kernel.occupancy or 0) < most_waves
        or any((getattr(kernel, name) or 0) > value for name, value in least.items())
    ]


def _notes_on_emptied_units(before: Evidence, after: Evidence, pairs: list[Pair]) -> list[str]:
    """An `#if` on the GPU can empty a unit without any error, and "removed" alone looks benign."""
    if after.gaps or (after.subset and not before.subset) or not after.kernels:
        return []  # the unit may not have been compiled, and a doubt says so already
    emptied = _emptied_units(after, pairs)
    if not emptied:
        return []
    if len(emptied) == 1:
        return [f"The unit {emptied[0]} lost all its kernels. Check that this is meant."]
    return [
        f"{len(emptied):,} units lost all their kernels, such as {emptied[0]}. "
        "Check that this is meant."
    ]


def _emptied_units(after: Evidence, pairs: list[Pair]) -> list[str]:
    """Units whose kernels are all gone. A helper that many units hold keeps none of them alive."""
    own_kernel_is_gone: dict[str, list[bool]] = defaultdict(list)
    lost_a_copy: set[str] = set()
    for old, new in ((pair.before, pair.after) for pair in pairs):
        if old is None:
            continue
        if not is_shared(old) and old.unit:
            own_kernel_is_gone[old.unit].append(new is None)
        elif new is None or (new.unit and (new.copies or 1) < (old.copies or 1)):
            lost_a_copy.update(units_of(old))

    emptied = {unit for unit, gone in own_kernel_is_gone.items() if all(gone)}
    if emptied:
        refilled = {file_of(kernel.unit) for kernel in after.kernels if not is_shared(kernel)}
        emptied = {unit for unit in emptied if file_of(unit) not in refilled}
    if held_only_copies := lost_a_copy - own_kernel_is_gone.keys():
        present = set(map(file_of, _units(after)))
        emptied.update(unit for unit in held_only_copies if file_of(unit) not in present)
    return sorted(emptied)


def _notes_on_hazards(paired: list[Change]) -> list[str]:
    """A hazard that both sides have is no regression, but "ok" alone would hide it."""
    notes = []
    if kept := [c.kernel for c in paired if c.kernel.hazards and _earlier(c).hazards]:
        notes.append(
            f"Both sides have hazards in {plural(len(kept), 'kernel')}, such as {kept[0].label}."
        )
    if lost := sum(c.kernel.hazards is None and _earlier(c).hazards is not None for c in paired):
        notes.append(
            f"Hazards are not compared in {plural(lost, 'kernel')}: the later source does not "
            "tell them."
        )
    if blind := [c for c in paired if c.kernel.races_searched is False and c.same_code is False]:
        notes.append(
            f"A new race between waves would not be seen in {plural(len(blind), 'kernel')}, such "
            f"as {blind[0].kernel.label}. `emulate` can tell."
        )
    return notes


def _earlier(change: Change) -> Kernel:
    assert change.pair.before is not None
    return change.pair.before


def _notes_on_compilers(before: Evidence, after: Evidence) -> list[str]:
    old, new = ((side.compiler or "").partition(" (")[0] for side in (before, after))
    return [f"The compilers differ: {old}, then {new}."] if old and new and old != new else []


def _notes(before: Evidence, after: Evidence, changes: list[Change]) -> list[str]:
    paired = [change for change in changes if change.is_paired]
    notes = list(dict.fromkeys([*_notes_on_compilers(before, after), *before.notes, *after.notes]))
    if paired and not (before.archs and after.archs):
        notes.append("An architecture is unknown; both sides are taken to have the same.")
    if paired and all(change.kernel.dynamic_stack is None for change in paired):
        notes.append("This compiler does not report dynamic stacks; a new one shows as scratch.")
    notes += _notes_on_hazards(paired)
    if after.vendor == "nvidia":
        notes.append("Occupancy on NVIDIA depends on the launch, so it is not compared.")
    return notes

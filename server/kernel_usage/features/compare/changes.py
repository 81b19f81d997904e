"""What became of one kernel between two builds, and whether that is better or worse."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from kernel_usage.kernels.loop_bounds import bunching, loop_changes
from kernel_usage.kernels.overview import TROUBLES
from kernel_usage.kernels.stubs import lost_work
from kernel_usage.model.code import (
    LDS_RACE,
    WAIT_STATES,
    CodeChange,
    code_change,
    hazard_kinds,
    is_same_code,
)
from kernel_usage.model.kernel import FIGURES, HAZARD_FIGURES, LOOP_FIGURES, Kernel
from kernel_usage.parameters.pairing import Pair

Status = Literal["regression", "improved", "changed", "added", "removed", "same"]

WORSE_WHEN_HIGHER = {*TROUBLES["amd"], *TROUBLES["nvidia"], "spill_loads", *HAZARD_FIGURES}
_JUDGED = {*WORSE_WHEN_HIGHER, *LOOP_FIGURES}
_COMPARED = {name: (*HAZARD_FIGURES, *own, *LOOP_FIGURES) for name, own in FIGURES.items()}
_ORDER: tuple[Status, ...] = ("regression", "improved", "changed", "added", "removed", "same")
# A new kernel may need a private array, but should not spill.
_ACCEPTED_IN_A_NEW_KERNEL = ("scratch_size", "stack_frame")


@dataclass
class Change:
    """One row of a comparison. `figures` and `attributes` hold (before, after) where they moved."""

    pair: Pair
    kernel: Kernel  # the later one, where there are two
    status: Status
    figures: dict[str, tuple[Any, Any]] = field(default_factory=dict)
    worse: list[str] = field(default_factory=list)
    same_code: bool | None = None
    code_change: CodeChange | None = None
    better: list[str] = field(default_factory=list)
    mix: dict[str, int] = field(default_factory=dict)
    attributes: dict[str, tuple[str | None, str | None]] = field(default_factory=dict)
    lost_work: str | None = None  # see `stubs.lost_work`

    @property
    def is_paired(self) -> bool:
        """Whether both builds have the kernel."""
        return self.pair.before is not None and self.pair.after is not None

    @property
    def has_only_other_data(self) -> bool:
        """Whether the instructions are the same, and a table or another constant is not."""
        old, new = (side.code if side else None for side in (self.pair.before, self.pair.after))
        return self.same_code is False and bool(old and new and old["digest"] == new["digest"])

    @cached_property
    def loop(self) -> dict[str, list[int | float | str | None]]:
        """What has moved in the main loop, for the same work."""
        old, new = self.pair.before, self.pair.after
        return loop_changes(old, new) if old and new else {}

    @property
    def note(self) -> str | None:
        """Why the status is `changed`, where no figure shows it."""
        if self.lost_work:
            return f"it {self.lost_work}"
        if (
            self.pair.before
            and self.pair.after
            and (text := bunching(self.pair.before, self.pair.after))
        ):
            return text
        if self.status != "changed" or self.figures or self.loop:
            return None
        causes = {
            "name": self.pair.is_renamed,
            "attributes": bool(self.attributes),
            "instructions": self.same_code is False and not self.has_only_other_data,
            "constant data": self.has_only_other_data,
        }
        changed = " and ".join(cause for cause, applies in causes.items() if applies)
        return f"same figures; only the {changed} changed"


def describe_change(pair: Pair) -> Change:
    """What moved between the two kernels of a pair, and the status that follows from it."""
    old, new = pair.before, pair.after
    if old is not None and new is not None:
        return _change_between(pair, old, new)
    if new is not None:
        troubles = [name for name in (*HAZARD_FIGURES, *TROUBLES[new.vendor]) if getattr(new, name)]
        worse = [name for name in troubles if name not in _ACCEPTED_IN_A_NEW_KERNEL]
        figures = {name: (None, getattr(new, name)) for name in troubles}
        return Change(pair, new, "regression" if worse else "added", figures, worse)
    assert old is not None
    return Change(pair, old, "removed")


def describe_difference(pair: Pair) -> Change:
    """As `describe_change` for two GPUs, of which neither is the better."""
    old, new = pair.before, pair.after
    if old is None or new is None:
        change = describe_change(pair)
        return Change(pair, change.kernel, "added" if new else "removed", change.figures)
    figures = _moved_figures(old, new)
    return Change(pair, new, "changed" if figures or loop_changes(old, new) else "same", figures)


def largest_first(change: Change) -> tuple[int, ...]:
    """A sort key for differences between GPUs: by status, then by private memory and waves."""
    names = ("scratch_size", "stack_frame", "vgpr_spill", "occupancy")
    values = (change.figures.get(name, (0, 0)) for name in names)
    return _ORDER.index(change.status), *(-abs((now or 0) - (then or 0)) for then, now in values)


def has_unknowns(change: Change) -> bool:
    """Whether a regression could hide behind a figure that one side lacks."""
    old, new = change.pair.before, change.pair.after
    if new is None or old is None:
        return bool(new and new.unknown_figures())
    if old.unknown_figures() or new.unknown_figures():
        return True
    stack_may_be_new = (old.dynamic_stack, new.dynamic_stack) in ((None, True), (False, None))
    return stack_may_be_new or ("occupancy" in change.figures and _one_is_derived(old, new))


def worst_first(change: Change) -> tuple[int, ...]:
    """A sort key: by status, then new hazards, a new dynamic stack, lost waves, and scratch."""

    def growth(name: str) -> int:
        then, now = change.figures.get(name, (0, 0))
        return int((now or 0) - (then or 0))

    memory = growth("scratch_size") + growth("stack_frame")
    spared = [name not in change.worse for name in ("certain_hazards", "hazards", "dynamic_stack")]
    return _ORDER.index(change.status), *spared, growth("occupancy"), -memory


def _change_between(pair: Pair, old: Kernel, new: Kernel) -> Change:
    change = Change(pair, new, "same", _moved_figures(old, new))
    change.lost_work = lost_work(old, new)
    judged = [name for name in change.figures if _has_a_better_side(name, old, new)]
    if change.lost_work:  # it is no gain that it needs less
        judged = [name for name in judged if _is_worse(name, *change.figures[name])]
    change.worse = [name for name in judged if _is_worse(name, *change.figures[name])]
    change.better = [name for name in judged if name not in change.worse]
    if old.code and new.code and old.code.get("form") == new.code.get("form"):
        change.same_code = is_same_code(old.code, new.code)
        change.code_change = code_change(old.code, new.code)
        moved = _differences(old.code["mix"], new.code["mix"])
        change.mix = {kind: (now or 0) - (then or 0) for kind, (then, now) in moved.items()}
    if old.attributes is not None and new.attributes is not None:
        change.attributes = _differences(old.attributes, new.attributes)
    if judged:
        change.status = "regression" if change.worse else "improved"
    elif change.figures or change.attributes or change.same_code is False or pair.is_renamed:
        change.status = "changed"
    return change


def _moved_figures(old: Kernel, new: Kernel) -> dict[str, tuple[Any, Any]]:
    """Only figures that both sides know exactly can be said to have moved."""
    approximate = [*old.approximate, *new.approximate]
    if could_have_missed(old, new) or could_have_missed(new, old):
        approximate += HAZARD_FIGURES
    moved = {}
    for name in _COMPARED[new.vendor]:
        then, now = getattr(old, name), getattr(new, name)
        if then != now and None not in (then, now) and name not in approximate:
            moved[name] = then, now
    return moved


def could_have_missed(searched: Kernel, other: Kernel) -> bool:
    """Whether the other has a kind of hazard that the search of the first did not cover."""
    if searched.races_searched is None:  # as in a run of an earlier release
        return not hazard_kinds(other.code).isdisjoint((LDS_RACE, WAIT_STATES))
    lacks_races = not searched.races_searched and LDS_RACE not in hazard_kinds(searched.code)
    return lacks_races and LDS_RACE in hazard_kinds(other.code)


def _one_is_derived(old: Kernel, new: Kernel) -> bool:
    """A derived occupancy cannot see a waves-per-eu bound, so it proves nothing against another."""
    return bool(old.derived) != bool(new.derived)


def _has_a_better_side(figure: str, old: Kernel, new: Kernel) -> bool:
    """More registers or LDS are no harm in themselves; their cost shows in the other figures."""
    if figure == "occupancy":
        return not _one_is_derived(old, new)
    if figure == "bank_conflict":
        # The higher count may be that of an access whose ways are unknown on the other side.
        lower, higher = sorted((old, new), key=lambda one: one.bank_conflict or 0)
        return _unknown_ways(lower) <= _unknown_ways(higher)
    return figure in _JUDGED


def _unknown_ways(kernel: Kernel) -> int:
    return kernel.code.get("unknown_ways", 0) if kernel.code else 0


def _is_worse(figure: str, then: int, now: int) -> bool:
    return now > then if figure in _JUDGED else now < then


def _differences(then: dict[str, Any], now: dict[str, Any]) -> dict[str, tuple[Any, Any]]:
    names = sorted(then.keys() | now.keys())
    return {n: (then.get(n), now.get(n)) for n in names if then.get(n) != now.get(n)}

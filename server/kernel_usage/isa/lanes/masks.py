"""Sets of lanes, such as `exec`, that may depend on conditions which the code does not settle.

A mask is a decision diagram (Bryant, 1986) whose leaves are plain sets of lanes. In

    if (threadIdx.x < 48 && i < n) { ... }

`exec` becomes "if i < n then lanes 0 to 47, else none". Logic on masks is exact, and equal masks
are one object. So `exec` is known to be whole again after an if-else, whatever its condition.

A condition is *rare* if it cannot hold in all lanes at once, as `threadIdx.x == k` cannot. The
others, such as `i < n`, are taken to let all lanes pass somewhere in a problem.
"""

from __future__ import annotations

from typing import Callable

from kernel_usage.isa.control_flow import OutOfSteps

Logic = Callable[[int, int], int]

_DEEPEST = 24  # conditions in one mask; beyond that, only its lanes are kept
_MOST_RESULTS = 500_000


class Mask:
    """A set of lanes has a bit for each. In a leaf, `condition` is 0 and both sets are its own."""

    __slots__ = ("condition", "depth", "if_false", "if_true", "possible", "usual")

    def __init__(self, lanes: int) -> None:
        self.condition = self.depth = 0
        self.if_false = self.if_true = self
        self.possible = lanes  # those that are in it under some conditions
        self.usual = lanes  # those that need no rare condition for that

    @property
    def is_known(self) -> bool:
        """Whether it depends on no condition."""
        return not self.condition


def both(one: int, other: int) -> int:
    """The `Logic` of s_and."""
    return one & other


def either(one: int, other: int) -> int:
    """The `Logic` of s_or."""
    return one | other


def only_first(one: int, other: int) -> int:
    """The `Logic` of s_andn2."""
    return one & ~other


class Masks:
    """Makes the masks of one workgroup. `lanes` are those that it has."""

    def __init__(self, lanes: int) -> None:
        self._lanes = lanes
        self._leaves: dict[int, Mask] = {}
        self._forks: dict[tuple[int, Mask, Mask], Mask] = {}
        self._conditions: dict[object, Mask] = {}
        self._results: dict[tuple[Logic, Mask, Mask], Mask] = {}
        self.none, self.all = self.of_lanes(0), self.of_lanes(lanes)

    def of_lanes(self, lanes: int) -> Mask:
        lanes &= self._lanes
        if lanes not in self._leaves:
            self._leaves[lanes] = Mask(lanes)
        return self._leaves[lanes]

    def condition(self, *origin: object, is_rare: bool = False) -> Mask:
        """The lanes in which something unknown holds. The same `origin` gives the same."""
        found = self._conditions.get(origin)
        if found is None:
            # The newest is decided first, which keeps nested ifs cheap. Rare ones are odd.
            number = 2 * (len(self._conditions) + 1) + is_rare
            found = self._conditions[origin] = self._fork(number, self.none, self.all)
        return found

    def combine(self, logic: Logic, one: Mask, other: Mask) -> Mask:
        """Lane by lane. Raises OutOfSteps."""
        mask = self._combine(logic, one, other)
        if mask.depth <= _DEEPEST:
            return mask
        rare = self._combine(both, self.of_lanes(mask.possible), self.condition(mask, is_rare=True))
        lanes = self._combine(either, self.of_lanes(mask.usual), rare)
        return self._combine(both, lanes, self.condition(mask, "at all"))

    def _combine(self, logic: Logic, one: Mask, other: Mask) -> Mask:
        result = self._results.get((logic, one, other))
        if result is None:
            if len(self._results) > _MOST_RESULTS:
                raise OutOfSteps
            result = self._results[logic, one, other] = self._work_out(logic, one, other)
        return result

    def _work_out(self, logic: Logic, one: Mask, other: Mask) -> Mask:
        first = max(one.condition, other.condition)
        if not first:
            return self.of_lanes(logic(one.possible, other.possible))
        a, b = (one.if_false, one.if_true) if one.condition == first else (one, one)
        c, d = (other.if_false, other.if_true) if other.condition == first else (other, other)
        return self._fork(first, self._combine(logic, a, c), self._combine(logic, b, d))

    def _fork(self, condition: int, if_false: Mask, if_true: Mask) -> Mask:
        if if_false is if_true:
            return if_true
        mask = self._forks.get((condition, if_false, if_true))
        if mask is None:
            mask = Mask(if_false.possible | if_true.possible)
            mask.condition, mask.if_false, mask.if_true = condition, if_false, if_true
            mask.usual = if_false.usual | (0 if condition & 1 else if_true.usual)
            mask.depth = max(if_false.depth, if_true.depth) + 1
            self._forks[condition, if_false, if_true] = mask
        return mask

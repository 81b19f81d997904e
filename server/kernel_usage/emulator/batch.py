"""Runs the waves of some whole workgroups to their ends.

Waves that are at the same stretch of code run it together. Where a branch parts them, those that
are furthest behind go first, so that they meet again as early as they can.
"""

from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np

from kernel_usage.emulator.faults import Faults, Trapped, Unsupported
from kernel_usage.emulator.formats import Array
from kernel_usage.emulator.listing import CODE_START, Listing, Stretch
from kernel_usage.emulator.operands import scalar_column
from kernel_usage.emulator.ports import Ports
from kernel_usage.emulator.waves import SCC, VCC, Waves
from kernel_usage.isa.hazards.counters import LDS, SCALAR, VECTOR
from kernel_usage.isa.operands import parse_operations

_CONDITIONS: dict[str, Callable[[Waves], Array]] = {
    "s_cbranch_scc0": lambda w: w.s[w.on, SCC] == 0,
    "s_cbranch_scc1": lambda w: w.s[w.on, SCC] != 0,
    "s_cbranch_vccz": lambda w: w.pairs[w.on, VCC // 2] == 0,
    "s_cbranch_vccnz": lambda w: w.pairs[w.on, VCC // 2] != 0,
    "s_cbranch_execz": lambda w: w.exec == 0,
    "s_cbranch_execnz": lambda w: w.exec != 0,
}
_POLLS_IN_A_TURN = 64
_RUNNING = -1


class Batch:
    """`issued` counts how many waves have run each stretch."""

    def __init__(
        self,
        listing: Listing,
        entry: int,
        waves: Waves,
        waves_in_a_group: int,
        ports: Ports,
        faults: Faults,
    ) -> None:
        self._code, self._waves, self.ports, self._faults = listing.stretches, waves, ports, faults
        self._each = waves_in_a_group
        self._ready = {entry: np.arange(waves.count)}
        # For each wave, the stretch at whose end it waits for a barrier, or has ended.
        self._barrier_at = np.full(waves.count, _RUNNING)
        self._ended_at = np.full(waves.count, _RUNNING)
        self._has_passed: dict[int, Array] = {}  # each such barrier, for each wave
        self.issued: Counter[Stretch] = Counter()

    def run(self, pulse: Callable[[int], None]) -> Iterator[None]:
        """Pauses whenever all its waves may be waiting for other workgroups.

        `pulse` is told of the instructions that were issued, and may raise to stop it.
        """
        polling: list[tuple[int, Array]] = []
        polls = 0
        while self._ready or polling:
            if not self._ready:
                yield
                while polling:
                    self._send(*polling.pop())
            at = min(self._ready)
            numbers = self._ready.pop(at)
            stretch = self._code[at]
            polls += stretch.polls
            if stretch.polls and not polls % _POLLS_IN_A_TURN:
                polling.append((at, numbers))
                continue
            if numbers is not self._waves.numbers:
                self._waves.select(numbers)
            self._run_steps(stretch)
            self._leave(at, stretch, numbers)
            self.issued[stretch] += len(numbers)
            pulse(len(numbers) * len(stretch.places))

    def _run_steps(self, stretch: Stretch) -> None:
        waves, ports = self._waves, self.ports
        waits, unwritten = ports.waits, ports.unwritten
        for run, site, registers in stretch.steps:
            if registers & waits.registers:
                waits.check(site)
            if registers & unwritten.registers:
                unwritten.check(site)
            try:
                run(waves, ports)
            except (TypeError, ValueError, IndexError) as error:
                raise Unsupported(f"`{site.place.text}`, for a fault of ours: {error}") from error

    def _leave(self, at: int, stretch: Stretch, numbers: Array) -> None:
        match stretch.ending:
            case "on":
                self._send(stretch.following, numbers)
            case "branch":
                self._branch(stretch, numbers)
            case "call" | "return":
                self._jump(stretch, numbers)
            case "barrier":
                self._barrier_at[numbers] = at
                self._release()
            case "end":
                self.ports.waits.wait(dict.fromkeys((VECTOR, LDS, SCALAR), 0))
                self._ended_at[numbers] = at
                self._release()
            case "trap":
                raise Trapped(stretch.places[-1])

    def _send(self, at: int, numbers: Array) -> None:
        if at < 0:
            raise Unsupported("code that runs past its end")
        there = self._ready.get(at)
        self._ready[at] = numbers if there is None else np.sort(np.concatenate([there, numbers]))

    def _branch(self, stretch: Stretch, numbers: Array) -> None:
        text = stretch.places[-1].text
        condition = _CONDITIONS.get(text.partition(" ")[0])
        if condition is None or stretch.target is None:
            raise Unsupported(f"that branch, in `{text}`")
        is_taken = condition(self._waves)
        taken = np.count_nonzero(is_taken)
        if taken in (0, len(numbers)):
            self._send(stretch.target if taken else stretch.following, numbers)
        else:
            self._send(stretch.target, numbers[is_taken])
            self._send(stretch.following, numbers[~is_taken])

    def _jump(self, stretch: Stretch, numbers: Array) -> None:
        waves, place = self._waves, stretch.places[-1]
        *link, target = (
            scalar_column(one) // 2 for one in parse_operations(place.text)[0].operands
        )
        targets = waves.pairs[waves.on, target].astype(np.int64) - CODE_START
        if link:
            waves.pairs[waves.on, link[0]] = CODE_START + stretch.following
        for at in np.unique(targets).tolist():
            if not 0 <= at < len(self._code):
                raise Trapped(place._replace(text=f"{place.text}, which leads to no function"))
            self._send(at, numbers[targets == at])

    def _release(self) -> None:
        """The hardware lets a barrier go once each wave has reached one, or has ended."""
        waiting, ended = (
            one.reshape(-1, self._each) != _RUNNING for one in (self._barrier_at, self._ended_at)
        )
        passes = (waiting & (waiting | ended).all(axis=1, keepdims=True)).any(axis=1)
        if not passes.any():
            return
        for group in np.flatnonzero(passes & ended.any(axis=1)) * self._each:
            self._note_absent_wave(slice(group, group + self._each))
        has_passed = np.repeat(passes, self._each)
        self.ports.races.pass_barrier(has_passed)
        numbers = np.flatnonzero(has_passed & waiting.ravel())
        barriers, self._barrier_at[numbers] = self._barrier_at[numbers], _RUNNING
        for at in set(barriers.tolist()):
            own = numbers[barriers == at]
            self._has_passed.setdefault(at, np.zeros(self._waves.count, bool))[own] = True
            self._send(self._code[at].following, own)

    def _note_absent_wave(self, group: slice) -> None:
        """Waves may have roles, each with barriers of its own, and then one role may end early."""
        absent, present = (int(one[group].argmax()) for one in (self._ended_at, self._barrier_at))
        end, barrier = self._ended_at[group][absent], self._barrier_at[group][present]
        of_absent, of_present = (
            {at for at, has_passed in self._has_passed.items() if has_passed[group][wave]}
            for wave in (absent, present)
        )
        if not of_absent or of_absent & {barrier, *of_present}:
            detail = f"Wave {absent} has ended, and wave {present} waits at a barrier."
            self._faults.add(
                "barrier", detail, *(self._code[at].places[-1] for at in (end, barrier))
            )

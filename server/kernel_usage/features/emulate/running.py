"""Runs one side's program to its end, and compiles what it turns out to need on the way."""

import signal
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from kernel_usage.building.open_side import OpenSide
from kernel_usage.emulator.device import Device
from kernel_usage.emulator.faults import Fault, Trapped, Unsupported
from kernel_usage.emulator.launching import TooLarge
from kernel_usage.features.emulate.program_units import ProgramUnits
from kernel_usage.features.emulate.runtime_calls import Launch, Runtime, TooMuchMemory
from kernel_usage.kernels.demangler import demangle
from kernel_usage.model.errors import BuildError
from kernel_usage.model.gpus import chip
from kernel_usage.model.kernel import Kernel
from kernel_usage.model.protocol import (
    Activity,
    CompileVariants,
    ContinueProgram,
    ProgramEnded,
    RuntimeCall,
    StartProgram,
    StopProgram,
    Variant,
)
from kernel_usage.model.spec import Side
from kernel_usage.runs.jobs import Job

_LONGEST_NAME = 160
_SECONDS_FOR_A_DRY_RUN = 20
_SMALLER = "Give `args` for a smaller problem, with no warm-up and one repeat"


class _OutOfTime(Exception):
    pass


@dataclass
class Outcome:
    """How one run of a program went."""

    launches: list[Launch] = field(default_factory=list)
    faults: list[tuple[Launch, Fault]] = field(default_factory=list)
    exit_code: int | None = None  # negative for a signal; None if it was stopped
    output: str = ""
    failure: str | None = None  # what went wrong besides faults and the exit code, as a sentence
    obstacle: str | None = None  # why it could not be run to its end, as a sentence
    idle_kernels: list[tuple[str, str]] = field(default_factory=list)  # their units and symbols
    would_launch: list[str] = field(default_factory=list)  # in a dry run

    @property
    def ending(self) -> str:
        """Such as "ended with 1"."""
        if self.exit_code is not None and self.exit_code < 0:
            return f"crashed ({signal.strsignal(-self.exit_code)})"
        return f"ended with {self.exit_code}"


class Program:
    """The program of an open side's target. `compiled` has device code that is at hand."""

    def __init__(
        self,
        job: Job,
        opened: OpenSide,
        units: ProgramUnits,
        side: Side | None = None,
        compiled: Mapping[str, Variant] | None = None,
    ) -> None:
        self._job, self.opened, self.units = job, opened, units
        self.side = side or opened.order.side  # with the edits that are in a copy, too
        self.compiled = dict(compiled or {})
        self._deadline = 0.0

    def run(self, arguments: Sequence[str], seconds: float) -> Outcome:
        """`seconds` does not count compiles."""
        while True:
            outcome, missing = self._attempt(arguments, seconds, is_dry=False)
            if missing is None:
                return outcome
            if not self.units.add_one_for(missing):
                outcome.obstacle = _about_missing(missing)
                return outcome

    def launched(self, arguments: Sequence[str]) -> list[str]:
        """The symbols of the kernels that it would launch, among those of the chosen units."""
        while True:
            outcome, missing = self._attempt(arguments, _SECONDS_FOR_A_DRY_RUN, is_dry=True)
            is_an_instance = "<" in demangle(missing or "").partition("(")[0]
            if missing is None or is_an_instance or not self.units.add_one_for(missing):
                return outcome.would_launch

    def _attempt(
        self, arguments: Sequence[str], seconds: float, is_dry: bool
    ) -> tuple[Outcome, str | None]:
        """Runs it once. Also returns the missing symbol that has ended it, if any."""
        worker, order, outcome = self.opened.worker, self.opened.order, Outcome()
        try:
            device = Device(chip(order.arch), self._pulse)
        except Unsupported as reason:
            return Outcome(obstacle=f"The emulator cannot run {reason}."), None
        runtime = Runtime(device, self._code_of, self._seconds_left, is_dry)
        words = [order.spec.target.rpartition("/")[2] or "program", *arguments]
        worker.call(
            StartProgram(order, sorted(self.units.chosen), words, self.units.empty_functions)
        )
        self._job.on_event(Activity("running the program"))
        self._deadline = time.monotonic() + seconds
        try:
            said = worker.call(ContinueProgram(None, seconds))
            while isinstance(said, RuntimeCall):
                answer = runtime.answer(said)
                self._pulse()
                said = worker.call(ContinueProgram(answer, self._seconds_left()))
            if said.status is None and not said.missing_symbol:
                raise _OutOfTime
        except (Unsupported, Trapped, TooLarge, TooMuchMemory, _OutOfTime) as reason:
            said = worker.call(StopProgram())
            _explain(outcome, reason, seconds)
        assert isinstance(said, ProgramEnded)
        outcome.exit_code, outcome.output = said.status, said.output
        _take_over(outcome, runtime)
        return outcome, said.missing_symbol

    def _seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def _pulse(self) -> None:
        self._job.stop_if_cancelled()
        if self._seconds_left() < 0:
            raise _OutOfTime

    def _code_of(self, unit: str) -> tuple[str, list[Kernel]]:
        if unit not in self.compiled:
            left = self._seconds_left()
            self._job.on_event(Activity("compiling", unit.rpartition("/")[2]))
            order = self.opened.with_units([unit]).order
            (variant,) = self.opened.worker.call(CompileVariants(order, [order.side], True))
            if variant.failure:
                raise BuildError(variant.failure.kind, f"{unit}: {variant.failure.message}")
            self.compiled[unit], self._deadline = variant, time.monotonic() + left
            self._job.on_event(Activity("running the program"))
        variant = self.compiled[unit]
        return variant.assembly, [replace(kernel, unit=unit) for kernel in variant.kernels]


def _take_over(outcome: Outcome, runtime: Runtime) -> None:
    outcome.launches, outcome.would_launch = runtime.launches, runtime.would_launch
    outcome.failure = outcome.failure or next(iter(runtime.refusals), None)
    found = {
        fault[:2]: (launch, fault)
        for launch in runtime.launches[::-1]
        for fault in launch.tally.faults.all()
    }
    for fault in runtime.spoilt_outputs:
        function = fault.places[0].function
        own = (
            one
            for one in runtime.launches
            if any(s.places and s.places[0].function == function for s in one.tally.issued)
        )
        found.setdefault(fault[:2], (next(own), fault))
    outcome.faults = [*found.values()]
    launched = {launch.kernel.kernel for launch in runtime.launches}
    outcome.idle_kernels = [one for one in runtime.kernels.values() if one[1] not in launched]


def _explain(outcome: Outcome, reason: Exception, seconds: float) -> None:
    match reason:
        case Trapped():
            outcome.failure = f"A kernel aborted: {reason.place.text}."
        case Unsupported():
            outcome.obstacle = f"The emulator cannot run {reason}."
        case TooLarge():
            outcome.obstacle = (
                f"The problem is too large: one launch has about {reason.instructions:,} "
                f"instructions of a wave, and would take {reason.seconds:,.0f} s. {_SMALLER}, or "
                "a larger `run_timeout`."
            )
        case TooMuchMemory():
            outcome.obstacle = f"The problem is too large: it allocates {reason}. {_SMALLER}."
        case _:
            outcome.obstacle = (
                f"It did not end in {seconds:,.0f} s. {_SMALLER}, or a larger `run_timeout`."
            )


def _about_missing(symbol: str) -> str:
    name = demangle(symbol)[:_LONGEST_NAME]
    if symbol == "main":
        return "It has no `main`. Give a program."
    if symbol.lstrip("_").startswith("hip"):
        return f"It calls {name}, which the stand-in for the HIP runtime does not have."
    return f"It needs {name}, and no unit was found that has it. Name that unit with `only`."

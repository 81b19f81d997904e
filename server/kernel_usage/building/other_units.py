"""Finds the other units of a project that an edit reaches, and compiles them on both sides."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from kernel_usage.building.kernel_compiler import Compiled, KernelCompiler
from kernel_usage.building.open_side import OpenSide
from kernel_usage.model.errors import BuildError
from kernel_usage.model.protocol import (
    Event,
    FindReached,
    FindReaders,
    Gap,
    ListUnits,
    PlanUnits,
    Reach,
    Readers,
    SurveyUnits,
)
from kernel_usage.model.spec import GENERATED, Side
from kernel_usage.runs.jobs import Job

# Without `sample`, so many seconds of other units are compiled, by their earlier or guessed times.
_SECONDS_TO_SPEND = 600


@dataclass(frozen=True)
class OtherUnits:
    """What an edit reaches beyond the units that are being tried."""

    keys: Sequence[str] = ()  # the likeliest to change first
    unchecked: Sequence[str] = ()  # a sentence on each part of the project that was not searched
    compiled: Sequence[str] = ()  # the names of those that `before` and `after` are of
    before: Compiled | None = None
    after: Compiled | None = None


@dataclass
class WholeProject:
    """Every target of the project of an open side, as the checkout has them."""

    job: Job
    opened: OpenSide
    _readers: dict[tuple[str, ...], Readers | None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        plain = self.opened.plain
        self._own_keys = set(self.opened.worker.call(ListUnits(plain)).keys)
        self._sample = plain.spec.sample
        self._every = self.opened.of_target("")

    def reached_by(self, side: Side, may_take_long: bool) -> OtherUnits | None:
        """None if only a long search could tell."""
        files = tuple(sorted(name for name in side.edits if not name.startswith(GENERATED)))
        if not files:
            return OtherUnits()
        try:
            readers = self._readers_of(files, side, may_take_long)
            readers = readers or (self._by_comparing(side, files) if may_take_long else None)
        except BuildError as error:
            self.job.stop_if_cancelled()
            return OtherUnits(unchecked=[f"The other targets could not be searched. {error}"])
        if readers is None:
            return None
        return OtherUnits([k for k in readers.keys if k not in self._own_keys], readers.unchecked)

    def outside(self, target: str, reached: OtherUnits) -> OtherUnits:
        """Leaves out the units of this target, and of the libraries that it links."""
        opened = self.opened.of_target(target)
        own = {key.partition("\t")[0] for key in opened.worker.call(ListUnits(opened.order)).keys}
        return replace(reached, keys=[k for k in reached.keys if k.partition("\t")[0] not in own])

    def compile(self, reached: OtherUnits, side: Side) -> OtherUnits:
        """All of them, or as many as `sample` or the time allows."""
        if not reached.keys:
            return reached
        chosen, names = self._affordable(reached.keys)
        order = replace(self._every.order, reach=Reach(chosen, chosen, len(chosen)))
        compiler = KernelCompiler(self.job, replace(self._every, order=order), order.side)
        before, after = compiler.compile_whole([order.side, side])
        return replace(reached, compiled=names, before=before, after=after)

    def _readers_of(
        self, files: tuple[str, ...], side: Side, may_take_long: bool
    ) -> Readers | None:
        if None in side.edits.values():
            return None
        if not self._readers.get(files):
            request = FindReaders(self._every.order, files, may_take_long)
            self._readers[files] = self.opened.worker.call(request)
        return self._readers[files]

    def _by_comparing(self, side: Side, files: Sequence[str]) -> Readers:
        """As `changed` does, with the edited copy of the checkout in the place of a revision."""
        worker, gaps = self.opened.worker, list[str]()

        def keep_gap(event: Event) -> None:
            gaps.extend([event.text] if isinstance(event, Gap) else [])

        edited = worker.call(SurveyUnits(self._every.in_a_copy(side).order))
        own = worker.call(SurveyUnits(self._every.order))
        with self.job.listening(keep_gap):
            reach = worker.call(FindReached(self._every.order, own, edited, files))
        return Readers(reach.reached, gaps)

    def _affordable(self, keys: Sequence[str]) -> tuple[list[str], list[str]]:
        """The first of the keys, and their units' names. A unit that the edit adds has no time."""
        order = replace(self._every.order, reach=Reach(keys, keys, len(keys)))
        units = {unit.key: unit for unit in self.opened.worker.call(PlanUnits(order)).units}
        chosen, seconds = list[str](), 0.0
        for key in keys[: self._sample]:
            seconds += units[key].seconds if key in units else 0
            if chosen and seconds > _SECONDS_TO_SPEND and not self._sample:
                break
            chosen.append(key)
        return chosen, [units[k].name if k in units else k.rpartition(">/")[2] for k in chosen]

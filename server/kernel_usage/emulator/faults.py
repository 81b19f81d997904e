"""What can go wrong in a launch."""

from typing import Literal, NamedTuple

FaultKind = Literal["lds_race", "missing_wait", "uninitialised", "out_of_bounds", "barrier"]


class Place(NamedTuple):
    """One instruction. Those of each function are numbered from 0, without the labels."""

    function: str
    number: int
    text: str


class Site(NamedTuple):
    """What observers know of an instruction. Registers are sets, as `register_set` makes."""

    place: Place
    reads: int = 0
    writes: int = 0
    is_load: bool = False  # its `writes` come later
    fills_lds: bool = False  # it loads from memory straight into LDS


class Fault(NamedTuple):
    """The kernel runs on after it, and may even give the right values."""

    kind: FaultKind
    places: tuple[Place, ...]  # the earlier instruction first; an access out of bounds has one
    detail: str


class Faults:
    """Keeps the first fault of each kind at each pair of instructions."""

    def __init__(self) -> None:
        self._found: dict[tuple[object, ...], Fault] = {}

    def has(self, kind: FaultKind, *places: Place) -> bool:
        return (kind, *places) in self._found

    def add(self, kind: FaultKind, detail: str, *places: Place) -> None:
        self._found.setdefault((kind, *places), Fault(kind, places, detail))

    def all(self) -> list[Fault]:
        return list(self._found.values())


class Unsupported(Exception):
    """Names what the emulator does not know, in words that can follow "cannot run"."""


class Trapped(Exception):
    """The kernel has aborted, as after an assertion that failed."""

    def __init__(self, place: Place) -> None:
        super().__init__(place.text)
        self.place = place

"""The bytes of LDS that each wave touches at each access, as the bits of an integer."""

from __future__ import annotations

from functools import cached_property, lru_cache, reduce
from itertools import accumulate
from operator import or_
from typing import Iterable, Sequence, Tuple

from kernel_usage.isa.accesses import global_access, lds_access, writes_memory
from kernel_usage.isa.amd import Function, makes_calls
from kernel_usage.isa.lanes.launch import Launch
from kernel_usage.isa.lanes.values import Lanes, signed
from kernel_usage.isa.lanes.walk import Address, Visit, Walker

_LARGEST_LDS = 1 << 19

Touch = Tuple[int, Address]  # an instruction's index, with its address in one round


class Footprints:
    """The function is walked at the first question, which may raise OutOfSteps."""

    def __init__(self, function: Function, launch: Launch) -> None:
        self.function, self.launch = function, launch
        found = ((at, lds_access(one)) for at, one in enumerate(function.instructions))
        self.accesses = {at: access for at, access in found if access}
        self._by_wave: dict[Touch, Sequence[int]] = {}

    @cached_property
    def walker(self) -> Walker:
        return Walker(self.function, self.launch, self.accesses)

    @cached_property
    def visits(self) -> list[Visit]:
        return self.walker.visits()

    @cached_property
    def touches(self) -> set[Touch]:
        return {touch for visit in self.visits for touch in visit.addresses.items()}

    def by_wave(self, touch: Touch) -> Sequence[int]:
        """An address with an unknown part is counted from far below that part."""
        if touch not in self._by_wave:
            at, (value, lanes, _, _) = touch
            assert value is not None
            access, launch = self.accesses[at], self.launch
            low, rows = _rows(value.known, lanes, access.size, launch.wave_size, launch.waves)
            base = low + _LARGEST_LDS if value.unknown else low
            starts = [base + offset for offset in access.offsets]
            self._by_wave[touch] = [_union(_shifted(row, n) for n in starts) for row in rows]
        return self._by_wave[touch]

    def of_first_waves(self, touch: Touch, waves: int) -> int:
        return _union(self.by_wave(touch)[:waves])

    @cached_property
    def most_waves(self) -> int:
        """A launch may have fewer than the kernel allows, and they all stay inside its LDS."""
        limit = self.launch.lds_bytes
        sure = self._growing(one for one in self.touches if is_known(one) and not one[1].is_guarded)
        fitting = sum(not (limit and touched >> limit) for touched in sure)
        return self.launch.waves if self.launch.is_stated else max(fitting, 1)

    @cached_property
    def fewest_waves(self) -> int:
        """The smallest workgroup, in waves, that writes all the LDS which it reads."""
        fills = [touch for touch in self.touches if not self.accesses[touch[0]].reads]
        if self.launch.is_stated or not all(map(is_known, fills)):
            return self.launch.waves if self.launch.is_stated else 1
        read = self._growing(t for t in self.touches if self.accesses[t[0]].reads and is_known(t))
        pairs = zip(range(1, self.most_waves), read, self._growing(fills))
        return next((n for n, wanted, filled in pairs if not wanted & ~filled), self.most_waves)

    @cached_property
    def waves_that_need_all_its_lds(self) -> int:
        """The smallest workgroup, in waves, that uses as much of the LDS as the largest does."""
        inside = (1 << self.launch.lds_bytes) - 1 if self.launch.lds_bytes else -1
        reach = [touched & inside for touched in self._growing(filter(is_known, self.touches))]
        return reach.index(reach[self.most_waves - 1]) + 1

    @cached_property
    def storing_waves(self) -> set[int]:
        """The waves that may write to memory. In a reduction, that is often just the first."""
        size, every = self.launch.wave_size, range(self.launch.waves)
        own = [*enumerate(self.function.instructions)]
        stores = {
            at: global_access(one) for at, one in own if one.kind == "global" and writes_memory(one)
        }
        if None in stores.values() or makes_calls(self.function):
            return {*every}
        known = {at: access for at, access in stores.items() if access}
        visits = Walker(self.function, self.launch, known).visits()
        lanes = _union(address.lanes for visit in visits for address in visit.addresses.values())
        return {wave for wave in every if lanes >> wave * size & (1 << size) - 1}

    def _growing(self, touches: Iterable[Touch]) -> list[int]:
        """What the first wave touches, the first two, and so on."""
        columns = zip([0] * self.launch.waves, *map(self.by_wave, touches))
        return [*accumulate(map(_union, columns), or_)]


def is_known(touch: Touch) -> bool:
    """Whether each lane's address is a number."""
    value = touch[1].value
    return value is not None and not value.unknown


def _union(sets: Iterable[int]) -> int:
    return reduce(or_, sets, 0)


def _shifted(bits: int, places: int) -> int:
    return bits << places if places >= 0 else bits >> -places


@lru_cache(maxsize=256)
def _rows(
    addresses: Lanes, lanes: int, size: int, wave_size: int, waves: int
) -> tuple[int, list[int]]:
    """The lowest address, and each wave's bytes from there. An offset may lift one from below 0."""
    numbers = [addresses] * (waves * wave_size) if isinstance(addresses, int) else addresses
    starts: list[set[int]] = [set() for _ in range(waves)]
    for lane, number in enumerate(map(signed, numbers)):
        if lanes >> lane & 1 and abs(number) < _LARGEST_LDS:
            starts[lane // wave_size].add(number)
    low, ones = min((min(some) for some in starts if some), default=0), (1 << size) - 1
    return low, [_union(ones << start - low for start in some) for some in starts]

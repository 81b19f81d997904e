"""The lanes that collide in a bank conflict, for its picture."""

from collections import Counter

from kernel_usage.answers.answer import Model
from kernel_usage.isa.accesses import MemoryAccess
from kernel_usage.isa.lanes.banks import BANK_BYTES, Banking
from kernel_usage.isa.lanes.values import signed
from kernel_usage.isa.lanes.walk import Address


class Collision(Model):
    """The worst group of lanes. A part of the addresses that all lanes share may be left out."""

    banks: int
    lanes: list[int]
    words: list[list[int]]  # that each lane asks for. A word's bank is its number modulo `banks`.

    def load_by_bank(self) -> Counter[int]:
        """How many distinct words are asked of each."""
        return Counter(word % self.banks for word in {w for words in self.words for w in words})


def collision_of(address: Address, access: MemoryAccess, banking: Banking) -> Collision:
    places, count = _places(address), max(access.size // BANK_BYTES, 1)
    firsts = [(place + access.offsets[0]) // BANK_BYTES for place in places]
    groups = banking.lane_groups(len(places))
    active = ([lane for lane in group if address.lanes >> lane & 1] for group in groups)
    collisions = [
        Collision(
            banks=banking.banks,
            lanes=lanes,
            words=[[*range(firsts[n], firsts[n] + count)] for n in lanes],
        )
        for lanes in active
        if lanes
    ]
    return max(collisions, key=lambda one: max(one.load_by_bank().values()))


def _places(address: Address) -> list[int]:
    """Lanes that conflict have addresses of their own."""
    assert address.value is not None
    assert not isinstance(address.value.known, int)
    return [*map(signed, address.value.known)]

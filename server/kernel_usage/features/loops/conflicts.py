"""What the addresses of a bank conflict show: the lanes that collide, and a padding that cures."""

from collections import Counter
from collections.abc import Sequence

from kernel_usage.answers.answer import Model
from kernel_usage.isa.accesses import MemoryAccess
from kernel_usage.isa.lanes.banks import BANK_BYTES, Banking, alignment_of, serve
from kernel_usage.isa.lanes.values import Value, signed
from kernel_usage.isa.lanes.walk import Address

_SHORTEST_ROW, _LONGEST_PADDING = 32, 128


class Padding(Model):
    """`bytes` more after every `row_bytes` would serve this access in one way."""

    bytes: int
    row_bytes: int


class Collision(Model):
    """The worst group of lanes. A part of the addresses that all lanes share may be left out."""

    banks: int
    lanes: list[int]
    words: list[list[int]]  # that each lane asks for. A word's bank is its number modulo `banks`.

    def load_by_bank(self) -> Counter[int]:
        """How many distinct words are asked of each."""
        return Counter(word % self.banks for word in {w for words in self.words for w in words})


def padding_for(
    address: Address, access: MemoryAccess, bankings: Sequence[Banking], wave_size: int, whole: int
) -> Padding | None:
    """A row is taken to be the distance between two lanes. The nearest lanes are tried first.

    Unless it is 0, a row must be a multiple of `whole` bytes.
    """
    places = _places(address)
    lowest, step = min(places), max(alignment_of(access), BANK_BYTES)
    distances = (abs(places[1 << bit] - places[0]) for bit in range(wave_size.bit_length() - 1))
    for row in dict.fromkeys(distances):
        for padding in range(step, min(_LONGEST_PADDING, row // 2) + 1, step):
            if row < _SHORTEST_ROW or row % step or row % (whole or 1):
                break
            padded = Value(tuple([(p - lowest) + (p - lowest) // row * padding for p in places]))
            plain = access._replace(offsets=(0,))
            if serve(address._replace(value=padded), plain, bankings, wave_size).ways == 1:
                return Padding(bytes=padding, row_bytes=row)
    return None


def collision_of(address: Address, access: MemoryAccess, banking: Banking) -> Collision:
    """For the picture."""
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

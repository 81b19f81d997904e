"""Finds which of many patterns can match a text, without trying each of them."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from kernel_usage.model.patterns import literal_pieces

_HEAD_LENGTH = 4
_FEW_HEADS = 64  # up to here, one `str.find` for each head beats a look-up at each position


class PatternIndex:
    """Files each pattern under one piece that a matching text must contain.

    The cost of a look-up follows the length of the text, not the number of patterns.
    """

    def __init__(self, patterns: Iterable[str]) -> None:
        pieces = {pattern: literal_pieces(pattern) for pattern in patterns}
        uses = Counter(piece for own in pieces.values() for piece in own)
        self._without_piece = [pattern for pattern, own in pieces.items() if not own]
        self._by_piece: dict[str, list[str]] = defaultdict(list)
        for pattern, own in pieces.items():
            if own:
                rarest = min(own, key=lambda piece: (uses[piece], -len(piece)))
                self._by_piece[rarest].append(pattern)
        self._pieces = sorted(self._by_piece)
        self._longest_prefix = _longest_prefixes(self._pieces)
        self._longest_piece = max(map(len, self._pieces), default=0)
        self._heads = {piece[:_HEAD_LENGTH] for piece in self._pieces}
        self._head_lengths = set(map(len, self._heads))

    def candidates(self, text: str) -> set[str]:
        """All patterns that match the text or a part of it, and perhaps a few that do not."""
        found = set(self._without_piece)
        for start in self._starts_of_heads(text):
            for piece in self._pieces_starting(text[start : start + self._longest_piece]):
                found.update(self._by_piece[piece])
        return found

    def _starts_of_heads(self, text: str) -> Iterator[int]:
        if len(self._heads) > _FEW_HEADS:
            for length in self._head_lengths:
                yield from (at for at in range(len(text)) if text[at : at + length] in self._heads)
            return
        for head in self._heads:
            start = text.find(head)
            while start >= 0:
                yield start
                start = text.find(head, start + 1)

    def _pieces_starting(self, text: str) -> Iterator[str]:
        """Each piece that starts the text also starts the last piece that sorts before the text."""
        index = bisect_right(self._pieces, text) - 1
        while index >= 0:
            if text.startswith(self._pieces[index]):
                yield self._pieces[index]
            index = self._longest_prefix[index]


def _longest_prefixes(pieces: list[str]) -> list[int]:
    """For each of the sorted pieces, the index of the longest other that starts it, or -1."""
    longest: list[int] = []
    for index, piece in enumerate(pieces):
        earlier = index - 1
        while earlier >= 0 and not piece.startswith(pieces[earlier]):
            earlier = longest[earlier]
        longest.append(earlier)
    return longest

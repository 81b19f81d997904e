"""The names of templates and types in mangled symbols, without the cost of demangling them."""

import re

_LITERALS = re.compile(r"L[a-z]n?\d+E(?:L[a-z]n?\d+E)*")
_DIGITS = re.compile(r"\d{1,3}(?=[A-Za-z_])")
_START = re.compile(r"_ZN?")
_OWN_NAME = re.compile(r"L?(\d{1,3})")


class NamesInSymbols:
    """Gathers the names in many symbols. It may hold a few words that are no names."""

    def __init__(self) -> None:
        self.names: set[str] = set()
        self.functions: set[str] = set()  # only those that are templates
        self._pieces: set[str] = set()

    def add(self, symbol: str) -> bool:
        """Whether the symbol has a name that none before it had."""
        before = len(self.names) + len(self.functions)
        # Kernels differ mostly in their numbers, so the pieces between these are seldom new.
        fresh = set(_LITERALS.split(symbol)) - self._pieces
        function = _function_template(symbol) if fresh else None
        if function:
            self.functions.add(function)
            self._pieces |= fresh
            self.names.update(*map(_names_in, fresh))
        return len(self.names) + len(self.functions) > before


def _function_template(symbol: str) -> str | None:
    start = _START.match(symbol)
    name, position = None, start.end() if start else len(symbol)
    while length := _OWN_NAME.match(symbol, position):
        position = length.end() + int(length[1])
        name = symbol[length.end() : position]
    return name if symbol.startswith("I", position) else None


def _names_in(piece: str) -> list[str]:
    """A name follows its length. The name before it may end in digits, so each split is tried."""
    names = []
    for digits in _DIGITS.finditer(piece):
        lengths = (int(digits[0][start:]) for start in range(len(digits[0])))
        names += [piece[digits.end() : digits.end() + length] for length in lengths]
    return [name for name in names if name.isidentifier()]

"""Chooses the units of a program that a run needs: a few at first, and others as it calls them."""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import islice

from kernel_usage.building.engine import declarations_of_build
from kernel_usage.building.open_side import OpenSide
from kernel_usage.kernels.demangler import demangle
from kernel_usage.model.errors import UsageError
from kernel_usage.model.kernel import Kernel
from kernel_usage.model.patterns import matches_unit
from kernel_usage.model.protocol import DescribeProgram
from kernel_usage.parameters.likely_sources import likeliest_first

_FEW = 8  # units, which are compiled without asking whether they are needed
_MOST_GUESSES = 4
_MAIN = re.compile(r"\bmain\s*\(")
_FUNCTION = re.compile(r"(?:[^(<]*?)(\w+)(?:\[abi:\w+\])?(?:[<(]|$)")
# ckProfiler calls one of these for each instance unit. Those of other units add nothing.
_PROFILER = "ckProfiler"
_ADDS_INSTANCES = r"_ZN2ck\w*add_device_\w+"


class ProgramUnits:
    """`chosen` are the names of those to link."""

    def __init__(
        self, opened: OpenSide, arguments: Sequence[str], wanted: Collection[str] = ()
    ) -> None:
        """The `wanted` units are chosen in any case, if the program has them."""
        self._opened, spec = opened, opened.order.spec
        self._all = opened.worker.call(DescribeProgram(opened.order))
        self.total = len(self._all)
        self.empty_functions = _ADDS_INSTANCES if spec.target == _PROFILER else None
        own = [unit.name for unit in self._all if unit.is_own]
        if self.total <= _FEW:
            own = [unit.name for unit in self._all]
        elif len(own) > _FEW or spec.target == _PROFILER:
            own = [
                name
                for name, text in self._texts_with("main").items()
                if name in own and _MAIN.search(text)
            ]
        if self.empty_functions and not (spec.only or wanted):
            raise UsageError(
                f"{_PROFILER} has thousands of kernels. Name the instance units to run with `only`."
            )
        own += [unit.name for unit in self._all if unit.name in wanted]
        self.chosen = {*own, *self._named_by_only(), *self._of_the_operation(arguments)}
        self._guesses: dict[str, Iterator[str]] = {}
        self._last_guess: dict[str, str] = {}

    def add_one_for(self, symbol: str) -> bool:
        """After the program has missed this function or variable. False if no guess is left."""
        self.chosen.discard(self._last_guess.get(symbol, ""))
        guess = next(
            self._guesses.setdefault(symbol, islice(self._likely_for(symbol), _MOST_GUESSES)), None
        )
        if guess:
            self.chosen.add(guess)
            self._last_guess[symbol] = guess
        return bool(guess)

    def _likely_for(self, symbol: str) -> Iterator[str]:
        name = demangle(symbol)
        function = _FUNCTION.match(name.replace("(anonymous namespace)", ""))
        if function is None or re.match(r"(__)?hip[A-Z]", symbol):
            return
        texts = self._texts_with(function[1])
        if "<" in name.partition("(")[0] and len(texts) > 1:
            telling = [Kernel(symbol, unit=next(iter(texts)))]
            ranked = likeliest_first(name, texts, declarations_of_build(self._opened, telling))
            yield from (unit for _, unit in ranked if unit not in self.chosen)
            return
        definition = re.compile(rf"\b{function[1]}\s*(\([^;{{}}]*\)[^;{{}}]*{{|=)")
        others = (unit for unit in texts if unit not in self.chosen)
        yield from sorted(others, key=lambda unit: not definition.search(texts[unit]))

    def _texts_with(self, word: str) -> dict[str, str]:
        found = self._opened.worker.call(DescribeProgram(self._opened.order, word))
        return {unit.name: unit.text for unit in found}

    def _named_by_only(self) -> Iterator[str]:
        for pattern in self._opened.order.spec.only or []:
            names = [unit.name for unit in self._all if matches_unit(pattern, unit.name)]
            if not names:
                raise UsageError(
                    f"`only` pattern {pattern!r} matches none of the {self.total:,} units."
                )
            yield from names

    def _of_the_operation(self, arguments: Sequence[str]) -> list[str]:
        """Each operation of ckProfiler registers itself from a source of its own."""
        if not self.empty_functions:
            return []
        found = self._texts_with(f'OP_NAME "{arguments[0]}"') if arguments else {}
        if not found:
            raise UsageError(
                f"The first of `args` must be an operation of {_PROFILER}, such as gemm_universal."
            )
        return [*found]

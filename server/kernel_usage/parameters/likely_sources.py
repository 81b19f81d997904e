"""Guesses which of many generated sources instantiates a function, from their text alone.

    symbol:  fmha_fwd_<traits_<128, Fp16, true, (Bias)1>>
    source:  using trait = traits_<128, Fp16, true, Bias::ELEMENTWISE>;

Each list of template arguments in the symbol is held against the lists that a source has. The
source that bears out the most, and contradicts the least, comes first. Only the compiler can
confirm the guess.
"""

import re
from collections.abc import Iterator, Mapping
from functools import cache, lru_cache
from typing import NamedTuple

from kernel_usage.kernels.cpp_names import split_instance
from kernel_usage.model.declarations import Declarations
from kernel_usage.parse.cpp.source import SourceText

_NUMBER = re.compile(r"(-?\d+)[uUlL]*")
_CAST = re.compile(r"\((?:.*::)?(\w+)\)(-?\d+)")
_LAST_WORD = re.compile(r"(?:.*?::)??(\w+)\s*(?:<.*)?")
_USE = re.compile(r"\b(\w+)\s*<")
_ALIAS = re.compile(r"\busing\s+(\w+)\s*=\s*([\w:]+)")
_COMMENT = re.compile(r"//[^\n]*")
# What a source and a symbol write for the same value.
_SAME_AS = {
    "true": "1", "false": "0", "fp16_t": "_Float16", "half_t": "_Float16", "fp32_t": "float",
    "__bf16": "bf16_t", "unsigned short": "bf16_t", "signed char": "int8_t",
    "_BitInt(8)": "fp8_t", "unsigned _BitInt(8)": "bf8_t",
}  # fmt: skip
_COST_OF_A_CONTRADICTION = 4
_LONG_LIST = 5  # it may be written through an alias template of another name
_DEEPEST = 24


class Arguments(NamedTuple):
    """Each value is a number, or the name of a type or of an enumerator."""

    template: str
    values: tuple[str, ...]


def likeliest_first(
    name: str, texts: Mapping[str, str], declarations: Declarations
) -> list[tuple[int, str]]:
    """The sources with their scores, for a demangled name."""
    wanted = [
        *dict.fromkeys(
            _lists_in_name(name[name.find(" ", 0, name.find("<")) + 1 :], declarations, 0)
        )
    ]
    enumerators = {
        n for some in declarations.enumerations.values() for e in some for n in e.names.values()
    }

    @cache
    def agreements(written: Arguments) -> dict[int, int]:
        suited = ((place, one) for place, one in enumerate(wanted) if _may_be(written, one))
        return {place: _agreement(written, one, enumerators) for place, one in suited}

    def score(text: str) -> int:
        best: dict[int, int] = {}
        for written in _lists_in_source(text):
            for place, agreement in agreements(written).items():
                best[place] = max(agreement, best.get(place, agreement))
        return sum(best.values())

    return sorted(((score(text), unit) for unit, text in texts.items()), key=lambda pair: -pair[0])


def _may_be(written: Arguments, wanted: Arguments) -> bool:
    is_alike = written.template == wanted.template or len(written.values) >= _LONG_LIST
    return is_alike and len(written.values) <= len(wanted.values)


def _agreement(written: Arguments, wanted: Arguments, enumerators: set[str]) -> int:
    """Two names of types may differ and still mean the same."""

    def is_value(text: str) -> bool:
        return text in enumerators or bool(_NUMBER.fullmatch(text))

    pairs = [*zip(written.values, wanted.values, strict=False)]
    contradictions = sum(one != other and is_value(one) and is_value(other) for one, other in pairs)
    agreement = (
        sum(one == other for one, other in pairs) - _COST_OF_A_CONTRADICTION * contradictions
    )
    return agreement if written.template == wanted.template else max(agreement, 0)


def _lists_in_name(text: str, declarations: Declarations, depth: int) -> Iterator[Arguments]:
    instance = split_instance(text) if depth < _DEEPEST else None
    if instance:
        yield Arguments(
            instance.template, tuple(_value(one, declarations) for one in instance.arguments)
        )
        for argument in instance.arguments:
            yield from _lists_in_name(argument, declarations, depth + 1)


def _value(text: str, declarations: Declarations | None = None) -> str:
    if number := _NUMBER.fullmatch(text):
        return number[1]
    if declarations and (cast := _CAST.fullmatch(text)):
        names = (one.names.get(cast[2]) for one in declarations.enumerations.get(cast[1], ()))
        return next(filter(None, names), "")
    word = _LAST_WORD.fullmatch(text)
    return _SAME_AS.get(word[1], word[1]) if word else _SAME_AS.get(text, "")


def _lists_in_source(text: str) -> Iterator[Arguments]:
    text = _COMMENT.sub("", text)
    meanings = {name: _value(meaning) for name, meaning in _ALIAS.findall(text)}
    for statement in text.split(";"):
        for template, values in _lists_in_statement(statement) if "<" in statement else ():
            yield Arguments(template, tuple([meanings.get(value, value) for value in values]))


@lru_cache(maxsize=1 << 14)  # generated sources share most of their statements
def _lists_in_statement(statement: str) -> list[Arguments]:
    source = SourceText(statement)
    lists = ((use[1], source.list_at(use.end() - 1)) for use in _USE.finditer(source.code))
    return [Arguments(name, tuple(map(_value, found[0]))) for name, found in lists if found]

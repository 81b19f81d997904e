"""The form of the tables of opcodes.

    "v_min_{i32,u32}": np.minimum,
    "v_add_co_u32: u32 mask <- u32 u32": lambda a, b: (a + b, a + b < a),

Braces give alternatives. The types of the results and of the sources stand on either side of the
arrow. Without one, the mnemonic's last type is that of the sources, and its first that of the
result. Besides those of `formats.TYPES` there are:

    mask    a boolean for each lane, from or into a pair of SGPRs
    old     what the result's register holds; it is not written among the operands
    scc     the scalar condition code, which is not written either; nor is `exec`
"""

import re
from collections.abc import Callable, Iterator, Mapping
from itertools import product
from typing import Any, NamedTuple

Function = Callable[..., Any]
_TYPE = re.compile(r"(?<=_)(?:b?f|[biu])(?:16|24|32|64)(?=_|$)")
_MOST_SOURCES = 3


class Rule(NamedTuple):
    """If not `is_exact`, it has as many of `sources` as the instruction has operands."""

    function: Function
    results: tuple[str, ...]
    sources: tuple[str, ...]
    is_exact: bool


def table(rows: Mapping[str, Function]) -> dict[str, Rule]:
    return {name: rule for key, function in rows.items() for name, rule in _rules(key, function)}


def _rules(key: str, function: Function) -> Iterator[tuple[str, Rule]]:
    names, _, signature = key.partition(": ")
    parts = [part.split(",") for part in re.split(r"[{}]", names)]
    for name in map("".join, product(*parts)):
        types = _TYPE.findall(name)
        if signature:
            # `T` stands for the mnemonic's last type.
            results, sources = signature.replace("T", "".join(types[-1:])).split("<-")
            yield name, Rule(function, (*results.split(),), (*sources.split(),), True)
        else:
            yield name, Rule(function, (types[0],), (types[-1],) * _MOST_SOURCES, False)

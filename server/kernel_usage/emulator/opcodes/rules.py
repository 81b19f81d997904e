"""The form of the tables of opcodes.

    "v_min_{i32,u32}": np.minimum,
    "v_add_co_u32: u32 mask <- u32 u32": lambda a, b: (a + b, a + b < a),

Braces give alternatives. A function gets NumPy arrays with a value for each lane, and its result is
cast to the result's type. `arithmetic.py` has helpers, such as `parts` for packed numbers.

A signature after the colon lists the types of the results and of the sources; `T` in it stands for
the mnemonic's last type. Without a signature, that type is the sources', and the mnemonic's first
is the result's. So 8-bit and packed mnemonics need one. Besides `formats.TYPES` there are:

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
            results, sources = signature.replace("T", "".join(types[-1:])).split("<-")
            yield name, Rule(function, (*results.split(),), (*sources.split(),), True)
        elif not types:
            raise TypeError(f"The row of {name} needs a signature, as its name gives no type.")
        else:
            yield name, Rule(function, (types[0],), (types[-1],) * _MOST_SOURCES, False)

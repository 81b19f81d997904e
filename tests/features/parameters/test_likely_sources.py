"""The guess at the generated unit that holds a function which a program has called."""

from itertools import product

import pytest

from kernel_usage.model.declarations import Declarations
from kernel_usage.parameters.likely_sources import likeliest_first

# As CK Tile writes each, and as a demangler does.
TYPES = {
    "fp16_t": "_Float16",
    "bf16_t": "unsigned short",
    "int8_t": "signed char",
    "fp8_t": "_BitInt(8)",
    "bf8_t": "unsigned _BitInt(8)",
}


@pytest.mark.parametrize(("x", "y"), [*product(["fp16_t", "bf16_t"], TYPES)])
def test_units_that_differ_only_in_their_types_are_told_apart(x, y):
    source = "template float norm_<traits_<ck_tile::{}, ck_tile::{}, 3, 128, true>>(A);"
    texts = {pair: source.format(*pair) for pair in product(TYPES, TYPES)}
    name = f"float norm_<norm_traits_<{TYPES[x]}, {TYPES[y]}, 3, 128, true>>(A)"
    (best, unit), (second, _), *_ = likeliest_first(name, texts, Declarations())
    assert (unit, best > second) == ((x, y), True)

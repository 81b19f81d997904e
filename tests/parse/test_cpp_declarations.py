"""Each case is compiled, so the symbol whose parameters get their names is the compiler's."""

import pytest

from kernel_usage.features.report.traits import shared_traits
from kernel_usage.kernels.mangled_names import NamesInSymbols
from kernel_usage.model.declarations import Declarations
from kernel_usage.model.kernel import Kernel
from kernel_usage.parameters.names import listed_parameters
from kernel_usage.parse.cpp.declaration_search import DeclarationSearch
from support import compile_device, compiler_says, write

ENTRY = """#include "mini_tile/launch.hpp"
template <int Case, typename T> __global__ void k() {}
"""
# The declarations, the type that a kernel is made with, and the parameters inside that type.
CASES = {
    "defaults with operators": (
        "template <int A = 1 << 2, bool B = (A > 2), bool C = A < 3, int D = 7> struct Ops {};",
        "Ops<>",
        {"A": "4", "B": "true", "C": "false", "D": "7"},
    ),
    "a parameter without a name": (
        "template <unsigned long Size, typename = void, unsigned int = 3> struct Bare {};",
        "Bare<5>",
        {"Size": "5", "Bare[1]": "void", "Bare[2]": "3"},
    ),
    "a directive among the parameters": (
        "template <int A,\n#if 0\nint Off,\n#else\nint On,\n#endif\nint Z> struct Cut {};",
        "Cut<1, 2, 3>",
        {"A": "1", "Cut[1]": "2", "Cut[2]": "3"},
    ),
    "two definitions that disagree": (
        "#ifdef OLD\ntemplate <int X, int M> struct Two {};\n#else\n"
        "template <int X, int N> struct Two {};\n#endif",
        "Two<1, 2>",
        {"X": "1", "Two[1]": "2"},
    ),
    "parameters from a macro": (
        "#define BOTH int P, int Q\ntemplate <BOTH> struct Made {};",
        "Made<1, 2>",
        {"Made[0]": "1", "Made[1]": "2"},
    ),
    "namesakes in two namespaces": (
        "namespace a { template <int Left> struct Same {}; }\n"
        "namespace x::b { template <int Right> struct Same {}; }",
        "x::b::Same<1>",
        {"Right": "1"},
    ),
    "a declaration in a comment and in a text": (
        '// template <int No> struct Real {};\nauto t = "template <int Nor> struct Real {";\n'
        "template <int Yes> struct alignas(16) Real final {};",
        "Real<1>",
        {"Yes": "1"},
    ),
    "a template as a parameter, and a pack": (
        "template <typename> struct Box;\n"
        "template <template <typename> class Holder, int... Rest> struct Tail {};",
        "Tail<Box, 4, 5>",
        {"Holder": "Box", "Rest[0]": "4", "Rest[1]": "5"},
    ),
    "a specialisation beside the definition": (
        "template <int First, int Second> struct Part {};\n"
        "template <int Only> struct Part<0, Only> {};",
        "Part<0, 9>",
        {"First": "0", "Second": "9"},
    ),
    "enumerators": (
        "enum class Mode : int { Slow = 2, Fast, Odd = 1 << 3, Next };\n"
        "template <Mode Known, Mode Computed> struct Modes {};",
        "Modes<Mode::Fast, Mode::Next>",
        {"Known": "Fast", "Computed": "9"},
    ),
    "a name that ends in digits before another": (
        "namespace v2r3 { template <int Rows> struct Tile16 {}; }",
        "v2r3::Tile16<-1>",
        {"Rows": "-1"},
    ),
    "a member of a class": (
        "struct Outer { template <int Depth> struct Inner {}; };\n"
        "template <int Other> struct Inner {};",
        "Outer::Inner<3>",
        {"Depth": "3"},
    ),
}


def kernels_of(folder, text):
    source = write(folder / "unit.hip", ENTRY + text)
    symbols, names = (
        list(compiler_says(compile_device(source, folder / "unit.s"))),
        NamesInSymbols(),
    )
    for symbol in symbols:
        names.add(symbol)
    found = DeclarationSearch().find([str(source)], names.names, names.functions)
    return [Kernel(symbol, declarations=found) for symbol in symbols]


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    text = "".join(
        f"{declarations}\ntemplate __global__ void k<{number}, {instance}>();\n"
        for number, (declarations, instance, _) in enumerate(CASES.values())
    )
    kernels = kernels_of(tmp_path_factory.mktemp("cases"), text)
    tables = [listed_parameters(kernel, in_full=True) for kernel in kernels]
    return {list(CASES)[int(table["k.Case"])]: table for table in tables}


@pytest.mark.parametrize("case", CASES)
def test_a_parameter_has_its_own_name_or_else_its_position(case, compiled):
    inner = {name[2:]: value for name, value in compiled[case].items() if name.startswith("T.")}
    assert inner == CASES[case][2]


def test_one_template_in_two_roles(tmp_path):
    text = """template <int Rows> struct Shape {};
    template <typename Shape_> struct Operand {};
    template <typename A, typename B> struct Pair {};
    template __global__ void k<0, Pair<Operand<Shape<8>>, Operand<Shape<24>>>>();"""
    found = listed_parameters(kernels_of(tmp_path, text)[0], in_full=True)
    assert (found["A.Shape.Rows"], found["B.Shape.Rows"]) == ("8", "24")


def test_traits_have_the_names(tmp_path):
    text = "template <bool kHasDropout_> struct Traits {};\n" + "".join(
        f"template __global__ void k<{number}, Traits<{number % 2}>>();\n" for number in range(24)
    )
    kernels = kernels_of(tmp_path, text)
    affected = [kernel for kernel in kernels if "Lb1E" in kernel.kernel]
    assert shared_traits(kernels, affected)[0].traits == ["kHasDropout=true"]


@pytest.mark.parametrize("data", [None, [], {"format": 2}, {"format": 1, "templates": {"a": [1]}}])
def test_stored_declarations_that_cannot_be_read_only_cost_the_names(data):
    assert Declarations.from_data(data) is None

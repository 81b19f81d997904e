"""Random names are made here as trees, so that the right answer is known without the parser."""

import random

import pytest

from kernel_usage.kernels import cpp_names
from kernel_usage.kernels.cpp_names import Term, parse_name, title
from kernel_usage.kernels.demangler import demangle, name_tree
from support import compile_device, compiler_says


def random_argument(chance, depth):
    """The argument as a demangler prints it, and the term that it stands for."""
    kind = chance.choice(["literal", "type", "sequence", *["template"] * (2 if depth else 0)])
    namespace = chance.choice(["", "ck::", "ck_tile::impl::", "(anonymous namespace)::"])
    if kind == "literal":
        value = chance.choice(["true", "-1", "256u", "unsigned char", "(Layout)2"])
        return value, Term(value)
    if kind == "type":
        return f"{namespace}Row", Term("Row")
    if kind == "sequence":
        numbers = [str(chance.randint(-1, 512)) for _ in range(chance.randint(1, 5))]
        return f"ck::sequence<{', '.join(numbers)}>", Term("x".join(numbers))
    text, term = random_template(chance, f"T{chance.randint(0, 9)}", depth - 1)
    term.suffix = chance.choice(["", "", "::Kargs", "*"])
    return namespace + text + term.suffix, term


def random_template(chance, template, depth):
    arguments = [random_argument(chance, depth) for _ in range(chance.randint(1, 4))]
    text = f"{template}<{', '.join(text for text, _ in arguments)}>"
    return text, Term(template, [term for _, term in arguments])


@pytest.mark.parametrize("seed", range(100))
def test_a_name_gives_back_the_tree_that_it_was_printed_from(seed):
    text, term = random_template(random.Random(seed), "kernel", depth=5)
    name = f"void ck::{text}(ck::Args<1, 2>, int)"
    assert parse_name(name) == term
    assert title(name) == "kernel"


@pytest.mark.parametrize("seed", range(40))
def test_reading_from_the_middle_agrees_with_reading_from_the_start(seed):
    name = f"void {random_template(random.Random(seed), 'kernel', depth=4)[0]}()"
    open_templates = []
    for token in cpp_names.tokens(name):
        last = cpp_names.token_at(name, cpp_names.token_start(name, token.end - 1, token.start))
        assert (last.end, last.mark) == (token.end, token.mark) or token.is_sequence
        if open_templates:
            found = cpp_names.enclosing_template(name, token.start, len(name))
            assert found == tuple(open_templates[-1])
        if token.mark == "<":
            open_templates.append([token.text.removeprefix("void "), 0])
        elif token.mark == ",":
            open_templates[-1][1] += 1
        elif token.mark == ">":
            open_templates.pop()


@pytest.mark.parametrize("seed", range(40))
def test_no_text_makes_the_parser_fail(seed):
    chance = random.Random(seed)
    pieces = [*"<<>>,,() 1-:\n", "kentry<", "sequence<", "a::", "void ", "kernel_attr", "true"]
    for _ in range(100):
        name = "".join(chance.choices(pieces, k=chance.randint(0, 14)))
        row = list(cpp_names.tokens(name))
        assert "".join(name[token.start : token.end] for token in row) == name
        assert isinstance(title(name) + name_tree(name), str)
        assert len(cpp_names.without_entry_attribute(name)) <= len(name) + 1


ENTRIES = """
namespace ck_tile {
template <bool> struct kernel_attr {};
struct gfx9_t {};
template <int> struct Gemm { struct Kargs {}; };
struct Plain {};
template <typename Attribute, int Waves, typename Kernel, typename... Arguments>
__attribute__((global)) void kentry(Arguments...) {}
template <int Threads, int Waves, typename Kernel, typename... Arguments>
__attribute__((global)) void kentry(Arguments...) {}
template <int Waves, typename Kernel, typename... Arguments>
__attribute__((global)) void kentry(Arguments...) {}
template __attribute__((global)) void kentry<%s, Gemm<1>::Kargs>(Gemm<1>::Kargs);
}
"""


@pytest.mark.parametrize("before", ["256, 2", "2", "kernel_attr<true>, 2", "gfx9_t, 2"])
@pytest.mark.parametrize("kernel", ["Gemm<64>", "Plain"])
def test_an_entry_is_titled_by_its_kernel_class(before, kernel, tmp_path):
    (tmp_path / "k.hip").write_text(ENTRIES % f"{before}, {kernel}")
    (symbol,) = compiler_says(compile_device(tmp_path / "k.hip", tmp_path / "k.s"))
    assert title(demangle(symbol)) == kernel.partition("<")[0]


def test_what_lies_too_deep_is_left_out_and_the_rest_is_kept():
    term = parse_name(f"void k<{'A<' * 30_000}int, int{'>' * 30_000}, last>()")
    assert [argument.text for argument in term.arguments] == ["A", "last"]
    depth = cpp_names.MAX_NAME_DEPTH
    assert str(term) == f"k<{'A<' * depth}…{'>' * depth}, last>"

"""Seeded properties of the small parsers that are our own."""

import json
import random
import shlex
import string

import pytest

from kernel_usage.isa.operands import number_in, parse_operations
from kernel_usage.kernels.cpp_names import split_instance
from kernel_usage.parse.amd.expressions import Symbols
from kernel_usage.parse.cpp.source import SourceText
from kernel_usage.worker.projects.cmake.index import split_command

ROUNDS = 300


@pytest.fixture
def chance(request):
    return random.Random(request.node.name)


def word(chance, letters=string.ascii_letters + " '\"\\$;<>,/*é"):
    return "".join(chance.choices(letters, k=chance.randint(1, 8)))


def sum_of(chance, depth=0):
    if depth > 2 or chance.random() < 0.3:
        return chance.choice([str, hex])(chance.randrange(300))
    text = chance.choice(["+", " + ", "*", "-"]).join(sum_of(chance, depth + 1) for _ in "ab")
    return f"({text})" if chance.random() < 0.5 else text


def type_of(chance, depth=0):
    if depth > 2 or chance.random() < 0.4:
        return chance.choice(["int", "-3", "true", "ns::Tag", "float const*", "(Kind)2"])
    inner = ", ".join(type_of(chance, depth + 1) for _ in range(chance.randint(1, 3)))
    return f"{chance.choice(['Tuple', 'a::b::Seq'])}<{inner}>"


def test_a_quoted_command_splits_into_its_words(chance):
    for _ in range(ROUNDS):
        words = [word(chance) for _ in range(chance.randint(1, 6))]
        assert list(split_command(shlex.join(words))) == words


def test_arithmetic_in_operands_and_directives_is_pythons(chance):
    for _ in range(ROUNDS):
        text = sum_of(chance)
        assert number_in(text) == eval(text), text
        value = Symbols(f"\t.set size, {text}\n").evaluate("size")
        assert value == (eval(text) if 0 <= eval(text) < 1 << 32 else None), text


def test_operands_keep_their_registers_among_any_modifiers(chance):
    for _ in range(ROUNDS):
        runs = [
            (chance.choice("vsa"), chance.randrange(200), chance.choice([1, 2, 16])) for _ in "abc"
        ]
        texts = [f"{f}{at}" if size == 1 else f"{f}[{at}:{at + size - 1}]" for f, at, size in runs]
        dressed = [chance.choice(["{}", "-{}", "|{}|", "sext({})"]).format(one) for one in texts]
        modifiers = chance.sample(["op_sel:[0,1,0]", "offset:16", "clamp", "row_mask:0xa"], 2)
        (operation,) = parse_operations(f"v_op {', '.join(dressed)} {' '.join(modifiers)}")
        assert [tuple(run) for one in operation.operands for run in one.registers] == runs


def test_a_templates_arguments_come_back_whole_from_a_name_and_from_a_source(chance):
    for _ in range(ROUNDS):
        arguments = [type_of(chance) for _ in range(chance.randint(1, 5))]
        instance = split_instance(f"void ck::kernel<{', '.join(arguments)}>(int, Tuple<int, int>)")
        assert list(instance.arguments) == arguments

        noise = [f"/* {word(chance, '<>, ab')} */" for _ in arguments]
        listed = ",\n".join(map(" ".join, zip(noise, arguments, strict=True)))
        text = f"auto s = {json.dumps(word(chance))}; // <\nRow<{listed}> row;"
        source = SourceText(text)
        spans, _ = source.spans_at(source.code.index("Row<") + 3)
        assert [source.without_comments[start:end].strip() for start, end in spans] == arguments

"""Our readers of CMake's and Ninja's languages, against those programs on seeded random input."""

import random
import shlex
import sys
from pathlib import Path

import pytest

from kernel_usage.parse.cpp.includes import leading_includes, without_leading_includes
from kernel_usage.worker.projects.cmake.index import split_command
from kernel_usage.worker.projects.cmake.listfiles import parse_commands
from kernel_usage.worker.projects.cmake.ninja import NinjaFile
from kernel_usage.worker.projects.cmake.variables import Variables
from support import PYPI_CLANG, run

TOOLS = Path(sys.executable).parent
SEEDS = range(20)


def text_from(chance, alphabet, longest=8):
    return "".join(chance.choices(alphabet, k=chance.randint(1, longest)))


@pytest.mark.parametrize("seed", SEEDS)
def test_commands_are_split_as_cmake_splits_them(seed, tmp_path):
    chance = random.Random(seed)
    spellings = [
        lambda: text_from(chance, "ab-=/."),
        lambda: f'"{text_from(chance, "ab ()#[]")}"',
        lambda: f'[=[{text_from(chance, "ab ()#")}"]]]=]',
    ]
    gaps = [" ", "\n", ' # show(no) "\n', " #[[ ) ]] "]
    lines = []
    for _ in range(30):
        arguments = "".join(chance.choice(spellings)() + chance.choice(gaps) for _ in range(3))
        lines += [f"{chance.choice(['show', 'SHOW ', 'Show'])}({arguments})", "#[[\nshow(no)\n]]"]
    function = 'function(show a b c)\nmessage("${a}|${b}|${c}")\nendfunction()\n'
    (tmp_path / "script").write_text(function + "\n".join(lines) + "\n")
    printed = run(TOOLS / "cmake", "-P", tmp_path / "script").stderr.splitlines()
    commands = parse_commands((tmp_path / "script").read_text())
    assert ["|".join(c.arguments) for c in commands if c.name == "show"] == printed


@pytest.mark.parametrize("seed", SEEDS)
def test_a_variable_may_have_every_value_that_cmake_gives_it(seed, tmp_path):
    chance = random.Random(seed)
    lines = ["set(v0 a)"]
    for number in range(1, 6):
        earlier = f"${{v{chance.randrange(number)}}}"
        lines += chance.choice(
            [
                [f"set(v{number} x_{earlier})"],
                [
                    f"set(v{number} q)",
                    f"if({chance.randrange(2)})",
                    f"set(v{number} {earlier}_r)",
                    "endif()",
                ],
                [
                    f"foreach(i{number} b {earlier})",
                    f"set(v{number} ${{i{number}}}_c)",
                    "endforeach()",
                ],
                [
                    f"set(key_{number} {earlier})",
                    f"set(n{number} {number})",
                    f"set(v{number} ${{key_${{n{number}}}}})",
                ],
            ]
        )
    text = "\n".join(lines) + "\nmessage(${v5})\n"
    (tmp_path / "script").write_text(text)
    value = run(TOOLS / "cmake", "-P", tmp_path / "script").stderr.strip()
    possible = Variables(parse_commands(text), {}).expand("${v5}")
    assert value in possible


@pytest.mark.parametrize("seed", SEEDS)
def test_commands_are_expanded_as_ninja_expands_them(seed, tmp_path):
    chance = random.Random(seed)
    pieces = ["a", "/b", "$ ", "$:", "$$", "${top}", "-"]
    text = "top = t$ t\nrule make\n  command = tool ${FLAGS} $top $$ $UNSET end\n"
    for number in range(20):
        text += (
            f"build out{number}{text_from(chance, pieces)}: make | in{text_from(chance, pieces)}"
        )
        text += f" || order\n  FLAGS = x{text_from(chance, pieces)}\n\n# comment\n"
    (tmp_path / "build.ninja").write_text(text)
    ninja = NinjaFile(tmp_path)
    statements = [(statement, ninja.command(statement, {})) for statement in ninja.statements()]
    assert len(statements) == 20
    for statement, command in statements[::7]:
        asked = [TOOLS / "ninja", "-C", tmp_path, "-t"]
        assert run(*asked, "commands", statement.outputs[0]).stdout.splitlines()[-1] == command
        query = run(*asked, "query", statement.outputs[0]).stdout
        assert f"| {statement.inputs[0]}\n" in query
        assert statement.order_only == ["order"]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_command_is_split_as_a_shell_splits_it(seed):
    chance = random.Random(seed)
    quotings = [shlex.quote, lambda word: "".join(c if c.isalpha() else f"\\{c}" for c in word)]
    for _ in range(200):
        words = [text_from(chance, chance.choice(["abc", "ab '\"\\"])) for _ in range(6)]
        assert split_command(" ".join(map(chance.choice(quotings), words))) == words


@pytest.mark.parametrize("seed", range(5))
def test_blanking_the_leading_includes_leaves_the_rest_as_the_compiler_sees_it(seed, tmp_path):
    chance = random.Random(seed)
    (tmp_path / "a.h").write_text("from_header\n")
    comments = ["\n", '// #include "no.h"\n', '/* #include "no.h"\n*/\n', "  "]
    start = "".join(chance.choice(comments) + '#include "a.h"\n' for _ in range(3))
    text = f'{start}at __LINE__\n#include "a.h"\n'.encode()
    assert leading_includes(text) == ['"a.h"'] * 3
    outputs = []
    for version in (text, without_leading_includes(text, 2)):
        (tmp_path / "unit.cpp").write_bytes(version)
        outputs.append(run(*PYPI_CLANG, "-E", "-P", tmp_path / "unit.cpp").stdout.split())
    assert outputs[0] == ["from_header"] * 2 + outputs[1]

"""A system header below a unit's aliases joins the shared headers, if that changes nothing."""

import pytest

from kernel_usage.worker.batching.preprocessed import split_preprocessed
from support import run, write


@pytest.fixture
def split(tmp_path, clang):
    write(tmp_path / "first.hpp", "constexpr int amount(long) { return 8; }\n")
    write(tmp_path / "own.hpp", "struct Late {};\n")
    write(tmp_path / "system/inner.h", "struct Late {};\n")
    write(
        tmp_path / "system/late.h", "#include <inner.h>\nconstexpr int amount(int) { return 64; }\n"
    )
    write(tmp_path / "system/later.h", "struct Later {};\n")

    def split(code, name="unit.cpp"):
        source = write(tmp_path / name, f'#include "first.hpp"\n{code}')
        return split_preprocessed(run(clang, "-E", "-isystem", tmp_path / "system", source).stdout)

    return split


def compile_again(clang, folder, parts):
    source = write(folder / "again.ii", "".join(parts))
    return run(clang, "-fsyntax-only", "-Wunused-variable", source).stderr


def test_units_share_it_and_keep_their_lines(split, clang, tmp_path):
    code = "using A = {};\n#include <late.h>\nusing B = A;\n#include <later.h>\nstatic B unused;\n"
    first, second = split(code.format("int")), split("\n\n" + code.format("long"), "other.cpp")
    assert first.headers == second.headers
    assert "struct Late {}" in first.headers
    assert "struct Later {}" in first.headers
    assert "Late" not in first.own_code
    warning = compile_again(clang, tmp_path, first)
    assert warning.startswith(f"{tmp_path}/unit.cpp:6:10: warning: unused variable")


@pytest.mark.parametrize(
    "code",
    [
        "static_assert(amount(0) == 8);\n#include <late.h>\n",
        "constexpr int f() { return amount(0); }\n#include <late.h>\nstatic_assert(f() == 8);\n",
        "using A = char[amount(0)];\n#include <late.h>\nstatic_assert(sizeof(A) == 8);\n",
        "namespace own {\n#include <inner.h>\n}\nusing A = own::Late;\n",
        'using A = int;\n#include "own.hpp"\n',
    ],
)
def test_it_stays_where_moving_it_could_change_the_code(code, split, clang, tmp_path):
    parts = split(code)
    assert "Late" not in parts.headers
    assert compile_again(clang, tmp_path, parts) == ""

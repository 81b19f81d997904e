"""Which text of a C++ file counts as code. The preprocessor says what is right."""

import random
import re

from kernel_usage.parse.cpp.source import SourceText
from support import PYPI_CLANG, run


def conditional(chance, depth):
    lines = [f"#if {chance.choice('01')} // why"]
    for following in [
        *[f"  # elif {chance.choice('01')}"] * chance.randrange(2),
        "#else",
        "#endif",
    ]:
        lines.append(f"word{chance.randrange(10**9)};")
        lines += conditional(chance, depth - 1) if depth and chance.random() < 0.5 else []
        lines.append(following)
    return lines


def test_branches_under_constant_conditions():
    chance = random.Random(0)
    text = "".join(f"{line}\n" for _ in range(40) for line in conditional(chance, 3))
    kept = run(*PYPI_CLANG, "-E", "-P", "-x", "c++", "-", input=text).stdout
    code = SourceText(text).code
    assert re.findall(r"word\d+", code) == re.findall(r"word\d+", kept)
    assert len(code) == len(text)


def test_a_branch_that_a_macro_decides_stays():
    text = "#if 0\na\n#elif M\nb\n#else\nc\n#endif\n#if 0 || M\nd\n#endif\n#ifdef M\ne\n#endif"
    assert re.findall(r"\w", SourceText(text).code) == list("bcde")

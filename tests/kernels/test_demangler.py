import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from kernel_usage.kernels.demangler import demangle
from support import cli, need, run


def nested(depth):
    return f"_Z1kI{'1AI' * depth}i{'E' * depth}Evv"


def doubling(times):
    """Each parameter is a pair of the one before, so the name doubles with every ten characters."""
    digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"
    return "_Z1k1PIiiE" + "".join(f"S_IS{digit}_S{digit}_E" for digit in digits[:times])


PAST_THE_LIMITS = {
    "deep pointers": f"_Z1k{'P' * 99_000}i",
    "30,000 deep": nested(30_000),
    "gigabytes": doubling(36),
    "huge": f"_Z2000000{'k' * 2_000_000}v",
}


def test_large_names_within_the_limits_are_as_llvm_gives_them():
    symbols = [nested(3), nested(500), nested(900), doubling(3), doubling(12)]
    expected = run(need("llvm-cxxfilt-22"), *symbols).stdout.splitlines()
    assert not set(expected) & set(symbols)
    assert list(map(demangle, symbols)) == expected


def test_a_symbol_past_the_limits_stays_mangled_and_harms_no_other():
    assert demangle(doubling(35)) == doubling(35)
    assert demangle(doubling(11)).startswith("k(P<int, int>, P<P<int, int>, P<int, int>>")


def test_threads_get_their_own_answers():
    depths = range(600, 700)
    with ThreadPoolExecutor(8) as pool:
        names = pool.map(demangle, map(nested, depths))
    assert [name.count("A<") for name in names] == list(depths)


@pytest.mark.parametrize("kind", ["500 deep", *PAST_THE_LIMITS])
@pytest.mark.thorough(beyond=2)
def test_every_command_answers_whatever_the_name(kind, log, tmp_path):
    symbol = PAST_THE_LIMITS.get(kind, nested(500))
    (tmp_path / "log").write_text(log.replace("Name: recursive", f"Name: {symbol}"))
    kernels = json.loads(cli("report", tmp_path / "log", "--format", "json").stdout)["kernels"]
    (label,) = [kernel["label"] for kernel in kernels if kernel["kernel"] == symbol]
    shown = cli("inspect-kernel", tmp_path / "log", "--match", label)
    assert (len(kernels), shown.returncode) == (5, 0)
    assert len(shown.stdout) < 30_000

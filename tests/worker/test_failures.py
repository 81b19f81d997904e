"""The kind of a failure, from what real compilers print and how they end."""

import os

import pytest

from kernel_usage.model.errors import FailureKind
from kernel_usage.worker.failures import compiler_failure
from kernel_usage.worker.processes import run
from support import analyze, append, need

QUOTED = [
    "std::bad_alloc: out of memory",
    "unsupported argument",
    "unable to execute command: Killed",
    "No space left on device",
    r"x\nLLVM ERROR: out of memory\nPLEASE submit a bug report",
]


@pytest.fixture(params=["clang++-19", "clang++-22"])
def kind_of(request, tmp_path):
    def compile_and_classify(text, *flags, before=()):
        (tmp_path / "unit.cpp").write_text(text)
        command = [*before, need(request.param), "-S", "-fno-crash-diagnostics", "-o", os.devnull]
        outcome = run([*command, *flags, "unit.cpp"], str(tmp_path))
        assert outcome.status != 0
        return compiler_failure(outcome).kind

    return compile_and_classify


@pytest.mark.parametrize("words", QUOTED)
def test_what_a_message_quotes_does_not_count(words, kind_of):
    assert kind_of(f'static_assert(false, "{words}");') is FailureKind.COMPILE_ERROR


@pytest.mark.parametrize(
    "flags", [["-fno-such-flag"], ["-mllvm", "-no-such-option"], ["-mllvm", "-inline-threshold=x"]]
)
def test_an_option_that_the_compiler_rejects(flags, kind_of):
    assert kind_of("", *flags) is FailureKind.UNKNOWN_OPTION


def test_a_crash_a_full_disk_and_a_lack_of_memory(kind_of):
    assert kind_of("#pragma clang __debug crash") is FailureKind.COMPILER_CRASH
    assert kind_of("int x = 1;", "-o", "/dev/full") is FailureKind.DISK_FULL
    doubling = "".join(f"#define M{n + 1} M{n} M{n}\n" for n in range(34))
    limited = ["/bin/sh", "-c", 'ulimit -v 900000; exec "$@"', "sh"]
    text = f"#define M0 0,\n{doubling}char data[] = {{M34}};"
    assert kind_of(text, before=limited) is FailureKind.OUT_OF_MEMORY


@pytest.mark.parametrize("mode", ["device", "full"])
def test_a_build_reports_the_error_itself(mode, project, clang):
    append(project / "library/reference.cpp", f'static_assert(false, "{QUOTED[0]}");')
    answer = analyze(project, "utility", compiler=clang, mode=mode)
    assert "static assertion failed" in answer["errors"][0]
    assert not any("lack of memory" in warning for warning in answer["warnings"])

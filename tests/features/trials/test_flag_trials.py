import pytest

from kernel_usage.model.errors import UsageError
from support import analyze, append


def tried(project, *candidates, **arguments):
    return analyze(
        project,
        "example_gemm_xdl",
        "try_flags",
        only=["gemm"],
        candidates=list(candidates),
        **arguments,
    )


def test_the_three_outcomes_and_the_claims_that_are_not_made(project):
    expected = {
        "-mllvm -amdgpu-no-such-option": ("unknown_option", False),
        "-mllvm -amdgpu-waves-per-eu=2": ("unknown_option", False),
        "-DGEMM_TILE_M=256": ("changed", False),
        "-DGEMM_TILE_M=128": ("identical", True),
        "-mllvm -amdgpu-load-store-vectorizer=true": ("identical", True),
        "-DGEMM_TYLE_M=256": ("identical", False),
        "-mllvm -amdgpu-sched-strategy=max-ipl": ("identical", False),
        "-DGEMM_TILE_M=oops": ("failed", False),
    }
    answer = tried(project, *expected)
    rows = {row["candidate"]: row for row in answer["candidates"]}
    assert {text: (row["outcome"], row["no_effect"]) for text, row in rows.items()} == expected
    assert rows["-DGEMM_TILE_M=256"]["verdict"] == "regression"
    assert answer["controls"] == {"change_is_seen": True, "misspelling_is_rejected": True}
    assert "clang version" in answer["summary"]
    assert "function attribute" in answer["warnings"][-1]


def test_a_compiler_that_drops_options_proves_nothing(project, clang, tmp_path):
    deaf = tmp_path / "clang++"
    drop = 'for a; do shift; case "$a" in -mllvm|-amdgpu-*) ;; *) set -- "$@" "$a";; esac; done'
    deaf.write_text(f'#!/bin/sh\n{drop}\nexec {clang} "$@"\n')
    deaf.chmod(0o755)
    answer = tried(project, "-mllvm -amdgpu-anything", compiler=deaf)
    assert (answer["candidates"][0]["no_effect"], answer["controls"]) == (
        False,
        {"change_is_seen": False},
    )


@pytest.mark.parametrize(
    "candidate", ["; touch x", "-fplugin=x.so", "@file", "'", "", "amdgpu-num-vgpr=8"]
)
def test_what_is_no_flag_is_refused(candidate, project):
    with pytest.raises(UsageError):
        tried(project, candidate)


def test_a_static_assert_that_sounds_like_the_driver_is_no_unknown_option(project):
    refusal = '#ifdef WIDE\nstatic_assert(false, "unsupported argument: unknown argument");\n#endif'
    append(project / "example/gemm/gemm_xdl.cpp", refusal)
    rows = tried(project, "-DWIDE", "-fno-such-flag")["candidates"]
    assert [row["outcome"] for row in rows] == ["failed", "unknown_option"]

import pytest

from kernel_usage.model.errors import BuildError, FailureKind
from support import TARGET, analyze, append


def refusal(project, target, **arguments):
    with pytest.raises(BuildError) as raised:
        analyze(project, target, **arguments)
    assert raised.value.kind is FailureKind.MISSING_TARGET
    return str(raised.value)


@pytest.mark.parametrize("name", ["tile_example_atention", "attention"])
def test_a_near_match_is_offered(name, project):
    assert TARGET in refusal(project, name).partition("Did you mean")[2]


@pytest.mark.parametrize("name", ["all", "kernels", "other_wmma"])
def test_no_reason_is_made_up_from_a_comment_or_a_message(name, project):
    append(
        project / "CMakeLists.txt", f'#[[\nadd_library({name})\n]]\nmessage(STATUS "{name} built")'
    )
    message = refusal(project, name)
    assert ("CMakeLists.txt" in message, "WMMA" in message) == (False, False)


def test_cmakes_own_reason_is_quoted(project):
    message = refusal(project, "example_gemm_wmma")
    assert 'CMake said: "example_gemm_wmma is not supported for target gfx942"' in message
    assert "WMMA kernels need a gfx11 or gfx12" in message
    assert analyze(project, "example_gemm_wmma", arch="gfx1100")["arch"] == "gfx1100"


@pytest.mark.parametrize(
    ("target", "options", "remedy"),
    [
        ("benchmark_gemm_fp8_64x64x16", [], "BUILD_CK_TILE_ENGINE=ON"),
        ("test_scale", ["BUILD_TESTING=OFF"], "BUILD_TESTING=ON"),
        ("optional", ["NO_EXTRAS=ON"], "NO_EXTRAS=OFF"),
    ],
)
@pytest.mark.thorough(beyond=1)
def test_the_option_that_it_names_makes_the_target(target, options, remedy, project):
    optional = "if(NO_EXTRAS)\nreturn()\nendif()\nadd_example_executable(optional gemm_xdl.cpp)"
    append(project / "example/gemm/CMakeLists.txt", optional)
    assert f"give -D {remedy}." in refusal(project, target, cmake_options=options)
    assert analyze(project, target, cmake_options=[remedy])["complete"]

"""rocminfo is faked: it needs an AMD GPU."""

import os
import shutil
import sys

import cmake
import pytest

from kernel_usage.model.errors import BuildError, FailureKind, UsageError
from kernel_usage.worker.processes import require_program
from support import DATA, analyze, call, compile_device, need

AGENT = "*******\nAgent {}\n*******\n  Name:   {}\n  Compute Unit:   {}\n      Name:   {}\n"


@pytest.fixture
def rocminfo(tmp_path, monkeypatch):
    def install(text, status=0):
        (tmp_path / "rocminfo").write_text(f"#!/bin/sh\ncat <<'END'\n{text}\nEND\nexit {status}\n")
        (tmp_path / "rocminfo").chmod(0o755)

    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    return install


def detected(**arguments):
    answer = call("detect_arch", local=True, **arguments)
    return answer["arch"], answer["source"]


def test_argument_then_variable_then_rocminfo_then_assumed(rocminfo, monkeypatch):
    rocminfo("ROCk module is NOT loaded", 1)
    assert detected() == ("gfx942", "assumed")
    agents = [(1, "AMD EPYC", 512, ""), (2, "gfx1036", 2, "amdgcn-amd-amdhsa--gfx10-3-generic")]
    agents.append((3, "gfx90a", 104, "amdgcn-amd-amdhsa--gfx90a:sramecc+:xnack-"))
    rocminfo("".join(AGENT.format(*agent) for agent in agents))
    assert detected() == ("gfx90a", "rocminfo")
    monkeypatch.setenv("CK_GPU_TARGET", "gfx950")
    assert detected() == ("gfx950", "CK_GPU_TARGET")
    assert detected(arch="gfx1100") == ("gfx1100", "argument")


def test_rocm_comes_before_other_compilers(project, clang, tmp_path, monkeypatch):
    compiler = tmp_path / "rocm/llvm/bin/clang++"
    compiler.parent.mkdir(parents=True)
    compiler.write_text(f'#!/bin/sh\nexec {clang} "$@"\n')
    compiler.chmod(0o755)
    monkeypatch.setenv("ROCM_PATH", str(tmp_path / "rocm"))
    answer = analyze(project, "utility", compiler=None, local=False)
    assert str(compiler) in answer["compiler"]
    assert answer["place"].startswith("this machine (")


@pytest.mark.parametrize(
    ("compiler", "message"), [("absent", "no compiler"), ("true", "not clang")]
)
def test_a_wrong_compiler(compiler, message, project):
    with pytest.raises(UsageError, match=message):
        analyze(project, compiler=compiler)


def test_a_compiler_that_is_too_old_for_the_gpu_is_told_so(project, clang):
    with pytest.raises(BuildError, match=r"too old for gfx950\. Give \S+ as `compiler`") as refusal:
        analyze(project, compiler=need("clang++-19"), arch="gfx950")
    assert refusal.value.kind is FailureKind.UNSUPPORTED_GPU
    with pytest.raises(UsageError, match="does not know gfx1399"):
        analyze(project, compiler=clang, arch="gfx1399")


def test_a_generic_target_builds(project):
    answer = analyze(project, "example_gemm_wmma", arch="gfx11-generic", only=["wmma"])
    assert (answer["arch"], answer["warnings"][1:]) == ("gfx11-generic", [])
    assert answer["kernels"][0]["limiters"] is not None


def test_ir_goes_to_the_newest_compiler_even_if_an_older_llc_is_installed(tmp_path, monkeypatch):
    compile_device(DATA / "kernels.hip", tmp_path / "k.ll", "-emit-llvm")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/llc-19").symlink_to(need("llc-19"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    answer = call("report", source=tmp_path / "k.ll")
    assert (answer["total"], "pypi-clang++" in answer["warnings"][0]) == (5, True)


def test_pips_script_is_passed_over_but_no_cmake_of_the_systems(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable))
    assert require_program("cmake") == os.path.join(cmake.CMAKE_BIN_DIR, "cmake")
    # As in /usr/bin, where the system's cmake lies beside a Python that has pip's too.
    systems = shutil.copy("/bin/true", tmp_path / "cmake")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python3"))
    assert require_program("cmake") == str(systems)

import re
import shutil

import pytest

from kernel_usage.model.errors import UsageError
from support import DATA, call, compile_device, compiler_says, edit, figures, need, run


@pytest.fixture
def ir(tmp_path):
    """As MLIR dumps it: with neither triple nor CPU."""
    path = tmp_path / "dump/9_module.ll"
    path.parent.mkdir()
    compile_device(DATA / "kernels.hip", path, "-emit-llvm")
    path.write_text(re.sub(r'target triple.*|"target-cpu"="\w+"', "", path.read_text()))
    return path


def llc_says(ir):
    flags = ["-mtriple=amdgcn-amd-amdhsa", "-mcpu=gfx942", "-O3", "-o", ir.parent.parent / "llc.s"]
    remarks = "-pass-remarks-analysis=kernel-resource-usage"
    return compiler_says(run(need("llc-22"), *flags, remarks, ir).stderr)


@pytest.mark.parametrize("compiler", [None, "pypi"])
def test_text_and_bitcode_replay_to_llcs_figures(compiler, ir, tmp_path):
    run(need("llvm-as-22"), ir, "-o", tmp_path / "module.bc")
    for source in (ir, tmp_path / "module.bc"):
        answer = call("report", source=source, arch="gfx942", compiler=compiler)
        assert figures(answer["kernels"]) == llc_says(ir)
        assert "replayed through" in answer["warnings"][0]


def test_the_gpu_is_never_guessed(ir):
    with pytest.raises(UsageError, match="names no GPU"):
        call("report", source=ir)


def test_a_dump_folder_gives_its_last_stage_and_compare_shows_the_hint(ir):
    later = shutil.copy(ir, ir.with_name("10_module.ll"))
    edit(later, '"amdgpu-waves-per-eu"="4"', '"amdgpu-waves-per-eu"="2"')
    answer = call("compare", before=ir, after=ir.parent, arch="gfx942")
    (change,) = answer["changes"]
    assert change["attributes"] == {"amdgpu-waves-per-eu": ["4", "2"]}
    assert change["figures"]["vgpr_spill"][1] == 0


def test_a_dump_with_its_own_assembly_keeps_those_figures(ir, built, log):
    shutil.copy(built / "kernels.s", ir.with_name("final.amdgcn"))
    kernels = call("report", source=ir.parent)["kernels"]
    assert figures(kernels) == compiler_says(log)
    assert any(k["attributes"].get("amdgpu-waves-per-eu") == "4" for k in kernels)


def test_try_flags_on_attributes(ir):
    candidates = ["amdgpu-waves-per-eu=1", "amdgpu-wave-per-eu=1", "amdgpu-num-vgpr=32"]
    answer = call("try_flags", target=ir, arch="gfx942", candidates=candidates)
    relaxed, misspelt, capped = answer["candidates"]
    assert (relaxed["outcome"], capped["verdict"]) == ("changed", "regression")
    assert (misspelt["outcome"], misspelt["no_effect"]) == ("identical", False)
    assert any("doubles amdgpu-num-vgpr" in warning for warning in answer["warnings"])

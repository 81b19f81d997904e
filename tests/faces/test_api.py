import re
import sys

import pytest

import kernel_usage
from support import ROOT, TARGET, commit_all, compiler_says, edit, figures, run, write

HERE = {"local": True, "compiler": "pypi", "arch": "gfx942"}


def test_read_takes_a_path_bytes_or_text(built, log):
    assembly = built / "kernels.s"
    for source in (assembly, str(assembly), assembly.read_bytes(), assembly.read_text(), log):
        report = kernel_usage.read(source, arch="gfx942")
        assert figures(report.kernels) == compiler_says(log)
        assert (report.complete, report.arch) == (True, "gfx942")


def test_read_narrows_and_sorts(built, log):
    report = kernel_usage.read(built / "kernels.s", where="scratch_size > 0", sort="scratch_size")
    sizes = (kernel["scratch_size"] for kernel in compiler_says(log).values())
    assert [kernel.scratch_size for kernel in report.kernels] == sorted(filter(None, sizes))


def test_analyze_and_compare(project):
    commit_all(project)
    before = kernel_usage.analyze(TARGET, repo=project, only="d64.cpp", **HERE)
    (kernel,) = before.kernels
    assert (kernel.lds_size, kernel.parameters["Shape.HeadDim"]) == (32 * 64 * 4, "64")

    edit(project / "include/mini_tile/attention.hpp", "Dropout ? 2 : 1", "5")
    after = kernel_usage.analyze(TARGET, repo=project, only=["d64.cpp"], against="HEAD", **HERE)
    assert after.kernels[0].vgpr_spill
    assert after.comparison.verdict == "regression"
    assert kernel_usage.compare(after, before.run_id).changes[0].status == "improved"


def test_occupancy():
    assert [kernel_usage.occupancy("gfx942", vgprs).occupancy for vgprs in (128, 129)] == [4, 3]
    assert kernel_usage.occupancy("sm_90", registers=128, block_size=256).blocks_per_sm == 2


def test_bad_input_raises_a_usage_error(tmp_path):
    with pytest.raises(kernel_usage.UsageError, match="The given content"):
        kernel_usage.read(b"\x7fELF broken")
    with pytest.raises(kernel_usage.UsageError, match="Check the path"):
        kernel_usage.read(tmp_path / "missing.s")
    with pytest.raises(kernel_usage.UsageError, match="`vgprs` cannot be 'many'"):
        kernel_usage.occupancy("gfx942", "many")
    with pytest.raises(TypeError, match="Did you mean sample"):
        kernel_usage.analyze(TARGET, sampel=1)


def test_importing_the_package_imports_no_more_of_it():
    code = "import sys, kernel_usage; print([m for m in sys.modules if 'kernel_usage.' in m])"
    assert run(sys.executable, "-c", code).stdout.strip() == "[]"


def test_the_manuals_example_runs(built, tmp_path):
    example = re.search(r"```python\n(.*?)```", (ROOT / "references/answers.md").read_text(), re.S)
    write(tmp_path / "kernel.s", (built / "kernels.s").read_text())
    printed = run(sys.executable, "-c", example[1], cwd=tmp_path).stdout.splitlines()
    assert printed[0].startswith("AttentionKernel kentry[1]=4 128 ")
    assert printed[-1] == "3 VGPRs fewer gives 4 waves"

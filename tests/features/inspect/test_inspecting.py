import re

import pytest

from kernel_usage.model.errors import UsageError
from support import analyze, call, edit


def assembly_of(built, piece):
    text = (built / "kernels.s").read_text()
    return re.search(rf"(?ms)^\w*{piece}\w*:.*?; Occupancy", text).group()


def test_the_mix_of_a_matrix_kernel(built):
    text = assembly_of(built, "GemmKernel")
    answer = call("inspect_kernel", source=built / "kernels.s", match="Gemm", excerpt="loop")
    assert answer["matrix_shapes"] == {"mfma_f32_32x32x2_f32": text.count("\tv_mfma")}
    assert answer["instructions"]["lds"] == text.count("\tds_")
    assert sum(answer["instructions"].values()) == len(re.findall(r"(?m)^\t[a-z]", text))
    assert f"codeLenInByte = {answer['code_bytes']}\n" in text
    assert answer["name_tree"] == "kentry<256, 1, GemmKernel<256x256x32>>"
    assert "loop depth 1" in answer["excerpt"].splitlines()[0]
    assert len(answer["excerpt"].splitlines()) <= 81


def test_spills_inside_and_outside_the_loop(built):
    text = assembly_of(built, "Lb1")
    blocks = re.split(r"(?m)^(?=\.LBB|; %bb)", text)
    loop = "".join(block for block in blocks if "Loop" in block.splitlines()[0])
    answer = call("inspect_kernel", source=built / "kernels.s", match="true")
    assert answer["spills"]["stores"] == text.count("Folded Spill")
    assert (
        0
        < answer["spills_in_loops"]["loads"]
        == loop.count("Folded Reload")
        < text.count("Folded Reload")
    )
    assert "no matrix instructions" in answer["notes"][0]


def test_source_lines_and_a_checkout_that_has_moved_on(project):
    run_id = analyze(project)["run_id"]
    asked = {"source": run_id, "match": "attention_d128_dropout", "source_lines": True}
    answer = call("inspect_kernel", **asked)
    assert "attention.hpp:" in answer["spill_lines"][0]["line"]
    assert "stayed the same" in answer["notes"][-1]
    edit(project / "include/mini_tile/attention.hpp", "Dropout ? 2 : 1", "Dropout ? 3 : 1")
    assert "vgpr_spill" in call("inspect_kernel", **asked)["warnings"][-1]


def test_what_it_cannot_do_is_said(built):
    with pytest.raises(UsageError, match="2 kernels match"):
        call("inspect_kernel", source=built / "kernels.s", match="Attention")
    assert (
        "no assembly"
        in call("inspect_kernel", source=built / "build.log", match="Gemm")["notes"][0]
    )
    with pytest.raises(UsageError, match="line tables"):
        call("inspect_kernel", source=built / "kernels.s", match="Gemm", source_lines=True)

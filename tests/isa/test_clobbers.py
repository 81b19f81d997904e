"""Inline assembly that overwrites an input before it has read it."""

import pytest

from support import DATA, call, compile_device, need, write

SOURCE = (DATA / "faults/asm-temp.hip").read_text()
STATEMENT_LINE = 1 + SOURCE[: SOURCE.index("asm volatile")].count("\n")
TWO_STEPS = """extern "C" __attribute__((global)) void k(float* p) {
  float* own = p + __builtin_amdgcn_workitem_id_x();
  float y;
  asm volatile("%s" : "%s"(y) : "v"(own[0]), "v"(own[64]));
  own[128] = y;
}
"""


def clobbers(answer):
    return [finding for finding in answer["findings"] if finding["kind"] == "early_clobber"]


def analyzed(path, text, arch):
    options = {"local": True, "compiler": need("clang++-19"), "arch": arch}
    return call("analyze", target=write(path, text), **options)


def test_the_statement_is_named_and_its_cure_works(tmp_path):
    (finding,) = clobbers(analyzed(tmp_path / "k.hip", SOURCE, "gfx1201"))
    (example,) = finding["examples"]
    assert example["certain"]
    assert example["load_line"].endswith(f"k.hip:{STATEMENT_LINE}")
    assert example["missing_constraint"] == '"+&v" for %1'
    assert '"=&v"' in finding["advice"]
    cured = analyzed(tmp_path / "k.hip", SOURCE.replace('"+v"', '"+&v"'), "gfx1201")
    assert (clobbers(cured), cured["kernels"][0]["hazards"]) == ([], 0)


@pytest.mark.parametrize(
    ("template", "constraint", "is_wrong"),
    [
        (r"v_mul_f32 %0, %1, %2\n v_add_f32 %0, %0, %1\n v_add_f32 %0, %0, %2", "=v", True),
        (r"v_mul_f32 %0, %1, %2\n v_add_f32 %0, %0, %1\n v_add_f32 %0, %0, %2", "=&v", False),
        (r"v_mul_f32 %0, %1, %2\n v_add_f32 %0, %0, %0", "=v", False),
    ],
)
def test_only_an_input_that_is_read_later_counts(template, constraint, is_wrong, tmp_path):
    answer = analyzed(tmp_path / "k.hip", TWO_STEPS % (template, constraint), "gfx942")
    assert bool(clobbers(answer)) == bool(answer["kernels"][0]["hazards"]) == is_wrong


def test_a_listing_without_its_source_shows_it_as_possible(tmp_path):
    flags, compiler = ["-D__global__=__attribute__((global))"], [need("clang++-19")]
    source = DATA / "faults/asm-temp.hip"
    compile_device(source, tmp_path / "k.s", *flags, compiler=compiler, arch="gfx1201")
    (finding,) = clobbers(call("report", source=tmp_path / "k.s"))
    assert not finding["examples"][0]["certain"]

"""Targets that all compile one source, each with a generated header of its own."""

from support import analyze, by_label, call, edit

ON = ["BUILD_CK_TILE_ENGINE=ON"]


def generated(home):
    return sorted(path.stem for path in home.rglob("gemm_*.hpp"))


def test_kernels_are_told_apart_by_target_and_the_helper_is_listed_once(project):
    answer = analyze(project, "benchmark_gemm_all", cmake_options=ON)
    kernels = by_label(answer)
    tiles = ("64x64x16", "128x64x16", "128x128x32")
    labels = {f"{kind}_{tile}" for kind in ("fp16", "fp8") for tile in tiles}
    assert kernels.keys() == {*labels, "flush_cache"}
    assert (answer["counts"]["kernels"], kernels["flush_cache"]["copies"]) == (7, 6)
    assert kernels["fp8_128x64x16"]["lds_size"] == (128 + 64) * 16 * 4
    assert (
        kernels["fp8_64x64x16"]["unit"] == "tile_engine/benchmark.cpp@benchmark_gemm_fp8_64x64x16"
    )
    inspected = call(
        "inspect_kernel", source=answer["run_id"], match="fp8_64x64x16", source_lines=True
    )
    assert "stayed the same" in inspected["notes"][-1]


def test_only_the_generators_of_the_chosen_units_run(project, home):
    answer = analyze(project, "benchmark_gemm_all", cmake_options=ON, only=["*fp8_128x*"])
    assert answer["units"]["total"] == 2
    assert generated(home) == ["gemm_fp8_128x128x32", "gemm_fp8_128x64x16"]
    analyze(project, "benchmark_gemm_all", cmake_options=ON, only=["fp16"], sample=1)
    assert len(generated(home)) == 3


def test_generators_run_side_by_side(project, tmp_path):
    """Each waits for the other to have begun, which in turn would never end."""
    meet = (
        f"import os, time; Path('{tmp_path}/begun-' + rest[0]).touch(); began = time.time()\n"
        "    together = min(2, len(os.sched_getaffinity(0)))\n"
        f"    while len(list(Path('{tmp_path}').glob('begun-*'))) < together:\n"
        "        assert time.time() < began + 30; time.sleep(0.05)\n"
        "    Path(path).write_text"
    )
    edit(project / "tile_engine/generate.py", "Path(path).write_text", meet)
    assert analyze(project, "benchmark_gemm_all", cmake_options=ON, only=["_64x"])["total"] == 3


def test_one_data_type_is_configured_for_one_kernel_and_never_taken_for_all(project, home):
    analyze(project, "benchmark_gemm_fp8_64x64x16", cmake_options=ON)
    (ninja_file,) = home.rglob("build.ninja")
    assert "fp16" not in ninja_file.read_text()
    place = {"repo": project, "local": True, "compiler": "pypi", "arch": "gfx942"}
    for pattern, count in (("benchmark_gemm_fp8", 3), ("benchmark_gemm_fp", 6), ("128x64", 2)):
        assert (
            len(call("list_targets", match=pattern, cmake_options=ON, **place)["targets"]) == count
        )
    assert analyze(project, "benchmark_gemm_all", cmake_options=ON)["units"]["total"] == 6

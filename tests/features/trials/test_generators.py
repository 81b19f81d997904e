"""A cure for a generated unit is a patch to its generator. Each patch is applied, and built."""

import json
import shutil
import sys

import pytest

from kernel_usage.features.trials.generators import _successor
from kernel_usage.model.errors import UsageError
from support import SAMPLE, analyze, by_label, call, cli, commit_all, contents, edit, run, write

FIGURES = ("occupancy", "effective_vgprs", "vgpr_spill", "scratch_size", "lds_size")
GENERATOR = "example/attention/generate.py"


def figures_of(row):
    return {name: row[name] for name in FIGURES}


def test_a_remedy_is_saved_as_a_patch_to_the_generator(project, tmp_path):
    commit_all(project)
    built, before = analyze(project), contents(project)
    spilling = max(built["kernels"], key=lambda kernel: kernel["vgpr_spill"])
    asked = {"source": built["run_id"], "match": spilling["label"]}
    assert "try-edit" in call("inspect_kernel", **asked)["advice"][-1]
    answer = call("try_edit", **asked, remedies=True, save=str(tmp_path / "cure.patch"))
    cure = answer["candidates"][0]
    assert contents(project) == before
    assert (cure["meets"], cure["check"], cure["generator"]) == (True, "passed", GENERATOR)
    assert cure["generated_units"] == {"changed": 5, "appear": 0, "vanish": 0}
    assert (cure["cost"], len(cure["others"]["units"])) == ("waves 2 -> 1", 2)
    assert f"vgpr_spill {spilling['vgpr_spill']} -> 0" in answer["summary"]
    run("git", "apply", tmp_path / "cure.patch", cwd=project)
    assert "MIN_WAVES = 1" in (project / GENERATOR).read_text()
    assert figures_of(by_label(analyze(project))[spilling["label"]]) == figures_of(cure)


def test_a_cure_that_a_rule_of_the_generator_drops_does_not_meet(project, tmp_path):
    rule = 'if MIN_WAVES == 2 or not dropout == "true"\n}'
    edit(project / GENERATOR, '"true"))\n}', f'"true"))\n{rule}')
    asked = {"source": analyze(project, only=["d128_dropout"])["run_id"], "set": ["MinWaves=1"]}
    answer = call("try_edit", **asked, where="vgpr_spill == 0", save=str(tmp_path / "cure.patch"))
    (row,) = answer["candidates"]
    assert (row["vgpr_spill"], row["meets"], row["patch"]) == (0, False, None)
    assert f"{GENERATOR}:7, it no longer writes attention_d128_dropout.cpp" in row["detail"]
    assert not (tmp_path / "cure.patch").exists()


def test_a_sibling_does_not_stand_in_for_a_unit_that_is_dropped():
    name = "example/fmha/fmha_fwd_d128_fp16_batch_b128x{}_qr_async_{}.cpp".format
    vanished, appeared = [name(128, "dropout"), name(128, "ndropout")], [name(64, "ndropout")]
    found = [_successor(old, old.replace("x128", "x64"), vanished, appeared) for old in vanished]
    assert found == [None, *appeared]


def test_a_tile_of_tile_engine_is_changed_in_its_list_unless_that_has_it(project):
    engine = {"cmake_options": ["BUILD_CK_TILE_ENGINE=ON"]}
    source = analyze(project, "benchmark_gemm_fp16_128x64x16", **engine)["run_id"]
    rows = call("try_edit", source=source, match="Gemm", set=["M=256", "M=64"])["candidates"]
    new, known = sorted(rows, key=lambda row: row["candidate"])
    assert (known["patch"], known["lds_size"]) == ("", (64 + 64) * 16 * 4)
    assert "makes this kernel already" in known["detail"]
    run("git", "apply", cwd=project, input=new["patch"])
    built = analyze(project, "benchmark_gemm_fp16_256x64x16", match="Gemm", **engine)
    assert figures_of(built["kernels"][0]) == figures_of(new)
    assert call("report", source=new["run_id"])["kernels"][0]["unit"] == built["kernels"][0]["unit"]


def test_the_users_patch_still_counts_where_the_generator_needs_none(project):
    engine = {"cmake_options": ["BUILD_CK_TILE_ENGINE=ON"]}
    source = analyze(project, "benchmark_gemm_fp16_128x64x16", **engine)["run_id"]
    header = {"file": "include/mini_tile/gemm.hpp", "old": "#pragma once", "new": "#pragma once\n"}
    answer = call("try_edit", source=source, match="Gemm", set=["M=64"], replace=[header])
    (row,) = answer["candidates"]
    assert "makes this kernel already" in row["detail"]
    assert "include/mini_tile/gemm.hpp" in row["patch"]
    assert (row["verdict"] == "ok", bool(row["unchecked"])) == (False, True)


MODULE = '''import sys
from pathlib import Path
TILES = [
    (64, 64, 16),
    (128, 64, 16),
]
folder = Path(sys.argv[2])
for tile in TILES:
    name = "gemm_{}x{}x{}".format(*tile)
    (folder / f"{name}.cuh").write_text("using Tile = mini_tile::sequence<%d, %d, %d>;" % tile)
    (folder / f"{name}.cu").write_text(f"""#include "mini_tile/gemm.hpp"
#include "{name}.cuh"
void* kernel = (void*)mini_tile::kentry<256, 1, mini_tile::GemmKernel<Tile>>;
""")
'''


def test_a_module_of_aiter_is_generated_again_by_the_command_that_it_lists(tmp_path, clang):
    root = tmp_path / "aiter"
    module = root / "aiter/jit/build/module_gemm"
    shutil.copytree(SAMPLE / "include", root / "include")
    command = "f'{AITER_CSRC_DIR}/gemm/gen.py --working_path {{}} --tune_file {TUNED_FILE}'"
    modules = json.dumps({"module_gemm": {"blob_gen_cmd": command}})
    write(root / "aiter/jit/optCompilerConfig.json", modules)
    write(root / "csrc/gemm/gen.py", MODULE)
    commit_all(root)

    def built():
        shutil.rmtree(module, ignore_errors=True)
        (module / "blob").mkdir(parents=True)
        run(sys.executable, root / "csrc/gemm/gen.py", "--working_path", module / "blob")
        flags = f"-x hip -O3 -nogpuinc -nogpulib --offload-arch=gfx942 -I{root}/include"
        steps = [f"build {one.stem}.o: hip {one}\n" for one in module.glob("blob/*.cu")]
        text = f"rule hip\n  command = {clang} {flags} -c $in -o $out\n{''.join(steps)}"
        return call("analyze", target=str(write(module / "build/build.ninja", text)), local=True)

    (row,) = call("try_edit", source=built()["run_id"], match="M=128", set=["K=32"])["candidates"]
    assert row["generated_units"] == {"changed": 0, "appear": 0, "vanish": 0}
    run("git", "apply", cwd=root, input=row["patch"])
    assert "(128, 64, 32)" in (root / "csrc/gemm/gen.py").read_text()
    assert figures_of(row) in map(figures_of, built()["kernels"])


def test_save_replaces_no_file_of_the_users(project, tmp_path):
    source = analyze(project, only=["d32.cpp"])["run_id"]
    for name, words in (("mine.patch", "exists"), ("mine.txt", "End it in .patch")):
        with pytest.raises(UsageError, match=words):
            call("try_edit", source=source, save=str(write(tmp_path / name, "mine")))


def test_a_lone_candidate_is_compiled_only_as_its_generator_makes_it(project):
    source = analyze(project, only=["d128_dropout"])["run_id"]
    done = cli("try-edit", source, "--set=MinWaves=1", "--format=json", "--verbose")
    (row,) = json.loads(done.stdout)["candidates"]
    assert (row["generator"], row["vgpr_spill"]) == (GENERATOR, 0)
    assert "-ivfsoverlay" not in done.stderr


def test_each_of_several_generated_units_keeps_its_own_figures(project):
    source = analyze(project, only=["d128"])["run_id"]
    (row,) = call("try_edit", source=source, set=["MinWaves=1"])["candidates"]
    tried = by_label(call("report", source=row["run_id"]))
    run("git", "apply", cwd=project, input=row["patch"])
    built = by_label(analyze(project, only=["d128"]))
    assert len(built) > 1
    assert {n: figures_of(k) for n, k in tried.items()} == {
        n: figures_of(k) for n, k in built.items()
    }
    for label in tried:
        assert call("inspect_kernel", source=row["run_id"], match=label, excerpt="start")["excerpt"]

"""`try_edit` on the sample and on a classic list. Each patch is applied, and compiled whole."""

import json

import pytest

from classic import add_classic, row_marked
from kernel_usage.features.trials import rounds
from kernel_usage.model.errors import UsageError
from support import (
    analyze,
    append,
    call,
    cli,
    commit_all,
    compile_device,
    compiler_says,
    contents,
    edit,
    figures,
    git,
    run,
    write,
)

FIGURES = ("occupancy", "effective_vgprs", "vgpr_spill", "scratch_size", "lds_size")
SECOND_ROW = "MPerBlock=64 HasMainLoop=true"


def figures_of(row):
    return {name: row[name] for name in FIGURES}


def apply(project, patch):
    run("git", "apply", cwd=project, input=patch)


@pytest.fixture
def classic(project, clang):
    """Gives the arguments that build it, and a run."""
    add_classic(project)
    commit_all(project)
    options = {"target": "classic", "compiler": clang}
    return options, analyze(project, **options)["run_id"]


def test_a_setting_gives_what_its_patch_gives(project, classic, clang, tmp_path):
    options, run_id = classic
    before = contents(project)
    answer = call("try_edit", source=run_id, match=SECOND_ROW, set=["MPerBlock=32 Cluster[1]=16"])
    assert contents(project) == before
    (row,) = answer["candidates"]
    assert (row["lds_size"], row["values"]["MPerBlock"]) == (32 * 128 // 16 * 4, "32")
    assert "+    DeviceGemm<  Spec, float, 128,  32, 128, S<4, 16, 1>>, // second" in row["patch"]
    assert answer["shortcuts"] == ["Taken: compiling just the kernels' own rows."]
    assert row["verdict"] != "ok"
    assert call("compare", before=answer["baseline_run_id"], after=row["run_id"])["counts"] == {
        "changed": 1
    }
    apply(project, row["patch"])
    (whole,) = analyze(project, **options, match="MPerBlock=32 HasMainLoop=true")["kernels"]
    assert figures_of(whole) == figures_of(row)
    log = compile_device(project / "classic/unit.cpp", tmp_path / "unit.s", compiler=[clang])
    tried = figures(call("report", source=row["run_id"])["kernels"])
    assert tried.items() <= compiler_says(log).items()


def test_a_parameter_that_the_row_knows_by_another_name_is_set_in_its_own_row(project, clang):
    header = add_classic(project) / "gemm.hpp"
    edit(header, "int MPerBlock, int NPerBlock,", "int Rows, int NPerBlock,")
    edit(header, "BlockSize, MPerBlock, NPerBlock, Cluster", "BlockSize, Rows, NPerBlock, Cluster")
    source = analyze(project, "classic", compiler=clang)["run_id"]
    match = "BlockSize=256 HasMainLoop=true"
    (row,) = call("try_edit", source=source, match=match, set=["MPerBlock=32"])["candidates"]
    assert "+    DeviceGemm<  Spec, float, 256, 32, 128, S<4, 64, 1>>, // first" in row["patch"]


@pytest.mark.parametrize("no_batches", [False, True])
def test_a_row_may_become_one_that_the_list_has(no_batches, project, clang):
    edit(add_classic(project) / "instances.hpp", "S<4, 64, 1>>>;", "S<8, 32, 1>>>;")  # unused
    source = analyze(project, "classic", compiler=clang)["run_id"]
    asked = {"source": source, "match": SECOND_ROW, "no_batches": no_batches}
    if not no_batches:
        assertion = 'static_assert(NPerBlock != 64, "another row");\n    static constexpr int kF'
        old = "static constexpr int kF"
        asked["replace"] = [{"file": "classic/gemm.hpp", "old": old, "new": assertion}]
    as_the_first = "BlockSize=256 MPerBlock=128 Cluster[1]=64"
    (row,) = call("try_edit", **asked, set=[as_the_first])["candidates"]
    assert row.get("lds_size") == 128 * 128 // 16 * 4, row["detail"]


def test_only_the_kernels_own_row_is_compiled(project, classic):
    assertion = 'static_assert(MPerBlock != 128, "another row");\n    static constexpr int kFloats'
    replace = [
        {"file": "classic/gemm.hpp", "old": "static constexpr int kFloats", "new": assertion}
    ]
    (row,) = call("try_edit", source=classic[1], match=SECOND_ROW, replace=replace)["candidates"]
    assert (row["outcome"], row["no_effect"]) == ("identical", True)


def test_after_an_edit_by_hand_only_the_row_is_compiled_too(project, classic):
    assertion = 'static_assert(MPerBlock != 128, "another row");\n    static constexpr int kFloats'
    edit(project / "classic/gemm.hpp", "static constexpr int kFloats = ", f"{assertion} = 2 * ")
    (row,) = call("try_edit", source=classic[1], match=SECOND_ROW)["candidates"]
    assert row["lds_size"] == 2 * 64 * 128 // 16 * 4


def test_a_trial_on_a_candidates_run_compiles_just_its_row_too(classic):
    first = call("try_edit", source=classic[1], match=SECOND_ROW, set=["MPerBlock=32"])
    assertion = 'static_assert(MPerBlock != 128, "another row");\n    static constexpr int kFloats'
    replace = [
        {"file": "classic/gemm.hpp", "old": "static constexpr int kFloats", "new": assertion}
    ]
    source = first["candidates"][0]["run_id"]
    (row,) = call("try_edit", source=source, replace=replace, set=["NPerBlock=16"])["candidates"]
    assert row["lds_size"] == 32 * 16 // 16 * 4


def test_a_row_whose_code_depends_on_the_others_gets_the_whole_unit(project, clang):
    """With one row left, all callers pass the same, and the helper becomes a constant."""
    folder = add_classic(project)
    helper = "static __device__ __attribute__((noinline)) float scale(int n) { return 1.f / n; }\n"
    edit(folder / "gemm.hpp", "enum struct", f"{helper}enum struct")
    edit(folder / "gemm.hpp", "+ HasMainLoop;", "+ scale(GridwiseGemm::kFloats);")
    options = {"target": "classic", "compiler": clang}
    source = analyze(project, **options)["run_id"]
    answer = call("try_edit", source=source, match=SECOND_ROW, set=["MPerBlock=32"])
    assert answer["shortcuts"][0].startswith("Not taken: compiling just the kernels' own rows")
    apply(project, answer["candidates"][0]["patch"])
    (whole,) = analyze(project, **options, match="MPerBlock=32 HasMainLoop=true")["kernels"]
    (tried,) = call("report", source=answer["candidates"][0]["run_id"])["kernels"]
    assert tried["code"]["digest"] == whole["code"]["digest"]


def test_a_search_goes_on_past_a_candidate_that_fails(project, classic):
    assertion = 'static_assert(NPerBlock != 32, "too narrow");\n    static constexpr int kFloats'
    replace = [
        {"file": "classic/gemm.hpp", "old": "static constexpr int kFloats", "new": assertion}
    ]
    asked = {"vary": ["NPerBlock=32,64,256"], "where": "lds_size < 2000", "replace": replace}
    rows = call("try_edit", source=classic[1], match=SECOND_ROW, **asked)["candidates"]
    assert [row["meets"] for row in rows] == [True, False, False]
    assert [row["values"]["NPerBlock"] for row in rows] == ["64", "256", "32"]
    assert rows[2]["error"].startswith("gemm.hpp:")
    assert rows[2]["error"].endswith("too narrow")


def test_a_tile_that_outgrows_the_lds_fails_with_both_sizes(classic):
    asked = {"match": SECOND_ROW, "set": ["NPerBlock=8192"]}
    (row,) = call("try_edit", source=classic[1], **asked)["candidates"]
    assert row["error"] == "It needs 131,072 B of LDS, and a workgroup can have 65,536 B."


@pytest.mark.parametrize(
    ("setting", "written"),
    [
        ("Spec=Rows", "DeviceGemm<Padding::Rows, float, 128, 128,  64, S<4, 32, 1>, false>"),
        ("kPrefetch=true", "S<4, 32, 1>, true>>; // fourth"),
        ("DataType=int", "DeviceGemm<Padded, int, 128, 128,  64, S<4, 32, 1>, false>"),
    ],
)
def test_each_kind_of_value_is_written_into_the_row_alone(setting, written, classic):
    match = "kPrefetch=false HasMainLoop=true"
    (row,) = call("try_edit", source=classic[1], match=match, set=[setting])["candidates"]
    assert "error" not in row
    assert written in row["patch"]
    assert row["patch"].count("\n+ ") == 1


def test_a_function_that_rows_share_makes_it_compile_the_whole_unit(project, clang):
    """With one caller left, LLVM would inline it."""
    folder = add_classic(project)
    steps = "".join(f"x = x * a.in[{n}] + a.in[{n + 900}];\n" for n in range(400))
    shared = (
        f"static __device__ float shared(float x, mini_tile::Arguments a) {{ {steps} return x; }}\n"
    )
    edit(folder / "gemm.hpp", "enum struct Padding", f"{shared}enum struct Padding")
    edit(folder / "gemm.hpp", "= a.in[0];", "= HasMainLoop ? shared(a.in[0], a) : 0;")
    commit_all(project)
    run_id = analyze(project, "classic", compiler=clang)["run_id"]
    answer = call("try_edit", source=run_id, match=SECOND_ROW, set=["MPerBlock=32"])
    apply(project, answer["candidates"][0]["patch"])
    whole = analyze(project, "classic", compiler=clang, match="MPerBlock=32 HasMainLoop=true")
    tried = call("report", source=answer["candidates"][0]["run_id"])
    assert tried["kernels"][0]["code"] == whole["kernels"][0]["code"]
    assert "would stay a call" in answer["shortcuts"][0]
    assert not whole["subset"]


def test_with_no_edit_it_tries_the_checkout_against_the_run(project, classic):
    (row,) = call("try_edit", source=classic[1], match=SECOND_ROW)["candidates"]
    assert row["no_effect"]
    edit(
        project / "classic/instances.hpp",
        "128,  64, 128, S<4, 32, 1>>, // second",
        "128,  16, 128, S<4, 32, 1>>,",
    )
    (row,) = call("try_edit", source=classic[1], match=SECOND_ROW)["candidates"]
    assert row["changes"][0]["figures"]["lds_size"] == [64 * 32, 16 * 32]
    assert row["patch"] == ""
    # It has gained, but nothing else that the user's edits reach was compiled.
    assert row["verdict"] == "inconclusive"
    assert any("`changed`" in sentence for sentence in row["unchecked"])


def test_a_patch_as_people_save_it(project, classic, tmp_path):
    edit(project / "classic/gemm.hpp", "NPerBlock / 16", "NPerBlock / 8")
    patch = git(project, "diff") + "\n"
    git(project, "checkout", ".")
    (tmp_path / "saved.patch").write_bytes(patch.replace("\n", "\r\n").encode("utf-16"))
    for given in (patch, tmp_path / "saved.patch"):
        (row,) = call("try_edit", source=classic[1], match=SECOND_ROW, patch=given)["candidates"]
        assert row["lds_size"] == 64 * 128 // 8 * 4


def test_a_candidates_run_can_be_inspected_and_tried_further(project, classic):
    (first,) = call("try_edit", source=classic[1], match=SECOND_ROW, set=["MPerBlock=32"])[
        "candidates"
    ]
    notes = call("inspect_kernel", source=first["run_id"], source_lines=True)["notes"]
    assert any("its figures stayed the same" in note for note in notes)
    (second,) = call("try_edit", source=first["run_id"], set=["NPerBlock=64"])["candidates"]
    assert second["lds_size"] == 32 * 64 // 16 * 4
    apply(project, second["patch"])
    assert (
        "128,  32, 64, S<4, 32, 1>>, // second" in (project / "classic/instances.hpp").read_text()
    )


def test_analyze_compiles_just_the_rows_that_match(project, clang):
    add_classic(project)
    with pytest.raises(UsageError, match="No kernel matches"):
        analyze(project, "classic", compiler=clang, match="MPerBlock=65")
    assert analyze(project, "classic", compiler=clang, dry_run=True)["plan"]["cached"] == 0
    answer = analyze(project, "classic", compiler=clang, match="MPerBlock=64")
    assert (answer["total"], answer["subset"]) == (2, True)
    whole = analyze(project, "classic", compiler=clang)
    codes = {kernel["kernel"]: kernel["code"] for kernel in whole["kernels"]}
    assert all(kernel["code"] == codes[kernel["kernel"]] for kernel in answer["kernels"])


def test_refusals_come_before_any_compile(project, classic, tmp_path):
    def text(old):
        return [{"file": "classic/instances.hpp", "old": old, "new": "x"}]

    (project / "link.hpp").symlink_to(write(tmp_path / "outside.hpp", "a\n"))
    refusals = {
        "Did you mean MPerBlock": {"set": ["MPerBlok=1"]},
        "not a list of settings": {"set": ["MPerBlock"]},
        "times, as at lines": {"replace": text("DeviceGemm<")},
        "is not in classic/instances.hpp": {"replace": text("DeviceGem<")},
        "does not apply": {
            "patch": "--- a/classic/unit.cpp\n+++ b/classic/unit.cpp\n@@ -1 +1 @@\n-a\n+b\n"
        },
        "outside the checkout": {"replace": [{"file": "link.hpp", "old": "a", "new": "b"}]},
        r"\.\./x is outside": {"patch": "--- /dev/null\n+++ b/../x\n@@ -0,0 +1 @@\n+b\n"},
    }
    runs = len(call("storage")["runs"])
    for message, asked in refusals.items():
        with pytest.raises(UsageError, match=message):
            call("try_edit", source=classic[1], match=SECOND_ROW, **asked)
    assert len(call("storage")["runs"]) == runs


CONFIGURATIONS = """#include "mini_tile/gemm.hpp"
template <typename T> struct Unused { static constexpr int kRows = 64;
    static constexpr int kDepth = 64 / sizeof(T); };
#ifdef NEVER
template <typename T> struct Other { static constexpr int kRows = 64;
    static constexpr int kDepth = 64 / sizeof(T); };
#endif
template <typename T> struct Used { static constexpr int kRows = 64; // used
    static constexpr int kDepth = 64 / sizeof(T); }; // used too
namespace mini_tile {
template <typename Config> void* kernel() {
    using Kernel = GemmKernel<sequence<Config::kRows, 128, Config::kDepth>>;
    return (void*)kentry<256, 1, Kernel>;
}
void* chosen = kernel<Used<float>>();
}
"""


def test_the_compiler_tells_which_of_several_like_places_gives_a_value(project):
    source = write(project / "example/gemm/gemm_xdl.cpp", CONFIGURATIONS)
    run_id = analyze(project, str(source))["run_id"]
    (row,) = call("try_edit", source=run_id, set=["M=128 K=8"])["candidates"]
    added = [line for line in row["patch"].splitlines() if line.startswith(("+ ", "+t"))]
    assert [line.partition("static constexpr int ")[2] for line in added] == [
        "kRows = 128; // used",
        "kDepth = 32 / sizeof(T); }; // used too",
    ]
    assert row["lds_size"] == (128 + 128) * 8 * 4


def test_a_dead_row_is_passed_over_and_a_header_is_said_to_reach_further(project):
    source = project / "example/gemm/gemm_xdl.cpp"
    row = "template __global__ void kentry<256, 1, GemmKernel<sequence<256, 256, 32>>>(Arguments);"
    edit(source, row, f"#if 0\n{row}\n#endif\n{row} // live")
    asked = {"source": analyze(project, str(source))["run_id"], "match": "gemm_xdl Tile=256x256x32"}
    (own,) = call("try_edit", **asked, set=["K=16"])["candidates"]
    assert "256, 16>>>(Arguments); // live" in own["patch"]
    assert (own["verdict"], own.get("unchecked")) == ("ok", None)
    replace = [
        {"file": "include/mini_tile/gemm.hpp", "old": "(M + N) * K", "new": "(M + N) * K / 2"}
    ]
    (shared,) = call("try_edit", **asked, replace=replace)["candidates"]
    assert shared["verdict"] == "inconclusive"
    assert "may reach the targets in tile_engine" in shared["unchecked"][0]


def test_an_edit_of_a_cmake_file(project, classic):
    append(project / "classic/gemm.hpp", "#ifdef BROKEN\n#error it arrived\n#endif")
    definition = "target_compile_definitions(classic PRIVATE BROKEN)\ncompile_for_gpu"
    replace = [{"file": "classic/CMakeLists.txt", "old": "compile_for_gpu", "new": definition}]
    (row,) = call("try_edit", source=classic[1], match=SECOND_ROW, replace=replace)["candidates"]
    assert "it arrived" in row["error"]


def test_a_later_trial_keeps_what_the_user_has_edited_since(project, classic):
    first = call("try_edit", source=classic[1], match=SECOND_ROW, set=["MPerBlock=32"])
    source, rows = first["candidates"][0]["run_id"], project / "classic/instances.hpp"
    edit(rows, '#include "gemm.hpp"', '#include "gemm.hpp" // mine')
    edit(project / "classic/gemm.hpp", "NPerBlock / 16", "NPerBlock / 8")
    (as_it_is,) = call("try_edit", source=source)["candidates"]
    assert as_it_is["lds_size"] == 32 * 128 // 8 * 4
    (second,) = call("try_edit", source=source, set=["NPerBlock=64"])["candidates"]
    apply(project, second["patch"])
    assert "// mine" in rows.read_text()
    assert "128,  32, 64, S<4, 32, 1>>, // second" in rows.read_text()
    with pytest.raises(UsageError, match=r"You have edited classic/instances\.hpp since"):
        call("try_edit", source=source, set=["NPerBlock=16"])


def test_each_patch_is_a_candidate(project, classic, tmp_path):
    words = []
    for divisor in (8, 4):
        edit(project / "classic/gemm.hpp", "NPerBlock / 16", f"NPerBlock / {divisor}")
        words += ["--patch", write(tmp_path / f"by{divisor}.diff", git(project, "diff") + "\n")]
        git(project, "checkout", ".")
    done = cli("try-edit", classic[1], "--match", SECOND_ROW, *words, "--format=json")
    assert {row["candidate"]: row["lds_size"] for row in json.loads(done.stdout)["candidates"]} == {
        "patch 1 (by8.diff)": 64 * 128 // 8 * 4,
        "patch 2 (by4.diff)": 64 * 128 // 4 * 4,
    }


def test_a_line_tells_which_of_several_places_is_meant(classic):
    line = int(row_marked("second").rpartition(":")[2])
    replace = [{"file": "classic/instances.hpp", "old": "128, S<", "new": "16, S<", "line": line}]
    (row,) = call("try_edit", source=classic[1], match=SECOND_ROW, replace=replace)["candidates"]
    assert row["lds_size"] == 64 * 16 // 16 * 4


@pytest.mark.parametrize("place", [b"// second", b"// first"])
@pytest.mark.thorough(beyond=1)
def test_a_patch_beside_a_byte_of_latin_1_survives_json(place, project, clang):
    rows = add_classic(project) / "instances.hpp"
    rows.write_bytes(original := rows.read_bytes().replace(place, place + b", 5 \xb5s"))
    source = analyze(project, "classic", compiler=clang)["run_id"]
    done = cli("try-edit", source, "--match", SECOND_ROW, "--set=MPerBlock=32", "--format=json")
    patch = json.loads(done.stdout)["candidates"][0]["patch"].encode()
    run("git", "apply", cwd=project, input=patch, text=False)
    second = b"128,  64, 128, S<4, 32, 1>>, // second"
    assert rows.read_bytes() == original.replace(second, second.replace(b"64", b"32"))


def test_a_patch_does_not_undo_what_the_user_saves_during_the_trial(project, classic, monkeypatch):
    header, judged = project / "classic/instances.hpp", rounds.judged

    def while_the_user_edits(*arguments):
        header.write_text(f"// mine\n{header.read_text()}")
        return judged(*arguments)

    monkeypatch.setattr(rounds, "judged", while_the_user_edits)
    answer = call("try_edit", source=classic[1], match=SECOND_ROW, set=["MPerBlock=32"])
    apply(project, answer["candidates"][0]["patch"])
    assert header.read_text().startswith("// mine\n")
    assert "128,  32, 128" in header.read_text()

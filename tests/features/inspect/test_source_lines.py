"""From "it spills" to the line to edit."""

import json
import re
import shutil
from pathlib import Path

import pytest

from kernel_usage.features import load_tool
from kernel_usage.model.errors import UsageError
from kernel_usage.runs.caller import Caller
from kernel_usage.runs.store import run_folders
from support import analyze, append, call, cli, commit_all, edit, write
from tiles import HELPERS, PIPELINE, TILES, build_listing, place_of

KERNELS = "tiles.hip"


@pytest.fixture(scope="module")
def listing(tmp_path_factory):
    path = tmp_path_factory.mktemp("tiles") / "tiles.s"
    build_listing(path)
    return path


@pytest.fixture
def checkout(project):
    """The sample project, with the target `tiles`."""
    shutil.copytree(TILES, project / "tiles")
    (project / "tiles/tiles.hip").rename(project / "tiles/tiles.cpp")
    write(
        project / "tiles/CMakeLists.txt",
        "add_library(tiles OBJECT tiles.cpp)\ncompile_for_gpu(tiles tiles.cpp)\n"
        "target_include_directories(tiles PRIVATE include)\n",
    )
    append(project / "CMakeLists.txt", "add_subdirectory(tiles)")
    return project


def traced(source, match=None, **arguments):
    return call("inspect_kernel", source=source, match=match, source_lines=True, **arguments)


def loaded_by(answer, piece):
    """How many of the values at the peak that line has loaded. It also holds their addresses."""
    (holder,) = [one for one in answer["pressure"]["holders"] if one["location"] == place_of(piece)]
    return holder["made_by"]["global"]


def body_of(listing, symbol):
    return re.search(rf"(?ms)^\w*{symbol}\w*:.*?^\.Lfunc_end", listing.read_text()).group()


@pytest.mark.parametrize(
    ("clang", "arch", "flags"),
    [(None, "gfx942", []), ("clang++-19", "gfx90a", ["-gdwarf-4", "-g1"]), (None, "gfx1201", [])],
)
def test_each_tile_is_held_by_its_own_line_of_the_pipeline(clang, arch, flags, tmp_path):
    build_listing(tmp_path / "k.s", *flags, clang=clang, arch=arch)
    answer = traced(tmp_path / "k.s", "roomy")
    pressure = answer["pressure"]
    holders = {one["location"]: one for one in pressure["holders"]}
    for piece, size, idle in [("auto sum", 40, 0), ("auto q", 24, 0), ("auto bias", 12, 12)]:
        holder = holders[place_of(piece)]
        addresses = holder["made_by"].get("vector", 0)
        assert loaded_by(answer, piece) == size == holder["registers"] - addresses
        assert idle <= holder["idle"] <= idle + addresses
        assert holder["stack"][0] == place_of("every load", HELPERS)
        assert holder["stack"][-2:] == [place_of(piece), place_of("pipeline<40>", KERNELS)]
    assert pressure["holders"][0]["location"] == place_of("auto sum")
    assert sum(one["registers"] for one in pressure["holders"]) == pressure["peak"]
    assert pressure["in_loop"]
    assert answer["spill_lines"] == answer["scratch_lines"] == []


def test_spilled_values_stay_with_their_line(listing):
    answer = traced(listing, "crowded")
    pressure = answer["pressure"]
    assert [loaded_by(answer, f"auto {tile}") for tile in ("q", "bias", "sum")] == [24, 12, 240]
    assert sum(one["spilled"] for one in pressure["holders"]) == pressure["spilled"]
    accesses = len(re.findall("Folded (Spill|Reload)", body_of(listing, "crowded")))
    assert sum(row["accesses"] for row in answer["spill_lines"]) == accesses
    worst = answer["spill_lines"][0]
    assert (worst["line"], worst["value_from"]) == (place_of("accumulate("), place_of("auto sum"))
    assert worst["innermost"] == place_of("sum.values[i] +=", HELPERS)
    advice = answer["findings"][0]["advice"]
    assert "`auto sum = load_tile<Sums>(a.in + 4096);`" in advice
    assert re.search(r"never uses 1\d values from pipeline.hpp:\d+ \(`auto bias", advice)
    assert "a workgroup of at most 256 threads" in advice


def test_sgpr_spills_have_lines(listing):
    rows = traced(listing, "many_scalars")["spill_lines"]
    moves = len(re.findall(r"v_(write|read)lane_b32", body_of(listing, "many_scalars")))
    assert {row["kind"] for row in rows} == {"sgpr"}
    assert sum(row["accesses"] for row in rows) == moves > 0
    assert (rows[0]["line"], rows[0]["in_loops"] > 0) == (place_of("s_cmp_eq", KERNELS), True)


@pytest.mark.parametrize("arch", ["gfx942", "gfx90a"])
def test_an_indexed_array_in_a_callee_is_found(arch, tmp_path):
    build_listing(tmp_path / "k.s", arch=arch)
    answer = traced(tmp_path / "k.s", "caller")
    rows = {row["line"]: row for row in answer["scratch_lines"]}
    assert rows[place_of("return table", KERNELS)]["function"].startswith("look_up(")
    accesses = re.findall(r"\t(scratch|buffer)_(load|store)", body_of(tmp_path / "k.s", "look_up"))
    assert sum(row["accesses"] for row in answer["scratch_lines"]) == len(accesses)
    assert re.search(r"table\[.?index.*computed at run time", answer["advice"][0])


def test_a_cause_that_kernels_share_is_one_row(checkout):
    run_id = analyze(checkout, "tiles")["run_id"]
    answer = traced(run_id, "_user")
    assert sorted(answer["surveyed"]) == ["first_user", "second_user"]
    places = [place_of(piece, HELPERS) for piece in ("// written", "// read back")]
    places = [place.replace(str(TILES), "tiles") for place in places]
    rows = [(row["innermost"], row["kernels"], row["accesses"]) for row in answer["scratch_lines"]]
    assert sorted(rows) == [(places[0], 2, 3), (places[1], 2, 3)]
    assert "`volatile int slot = value; // written`) and read at tile.hpp" in answer["advice"][0]
    assert "`volatile`" in answer["advice"][0]
    assert "in 2 of the 2 traced" in answer["summary"]
    assert "Only 4 of those 5 kernels were traced." in traced(run_id)["warnings"]


def test_with_nothing_to_show_nothing_is_compiled(project):
    run_id = analyze(project, only=["attention_d32"])["run_id"]
    answer = traced(run_id)
    assert answer["summary"].startswith("0 of 2 kernels spill or have scratch.")
    assert [folder.name for folder in run_folders()] == [run_id]


def test_a_comparison_names_the_holder_that_grew(checkout):
    commit_all(checkout)
    before, never_traced = (analyze(checkout, "tiles")["run_id"] for _ in range(2))
    traced(before, "roomy")
    edit(checkout / "tiles" / PIPELINE, "#define QUERY 24", "// moves every line\n#define QUERY 40")
    after = analyze(checkout, "tiles", against="HEAD")
    compared = call("compare", before=before, after=after["run_id"], match="roomy")
    assert re.search(
        f"inspect.kernel.*{after['run_id']}.*roomy.*{before}", compared["holders_from"]
    )
    for against in ("HEAD", before, after["baseline_run_id"]):
        answer = call("inspect_kernel", source=after["run_id"], match="roomy", against=against)
        grown = answer["holder_changes"][0]
        assert grown["text"] == "auto q = load_tile<QUERY>(a.in);"
        assert 16 <= grown["after"] - grown["before"] <= 18  # perhaps with an address
        assert all(row["after"] - row["before"] <= 2 for row in answer["holder_changes"][1:])
    with pytest.raises(UsageError, match="checkout has changed since"):
        call("inspect_kernel", source=after["run_id"], match="roomy", against=never_traced)
    with pytest.raises(UsageError, match="no revision 'nowhere'"):
        call("inspect_kernel", source=after["run_id"], match="roomy", against="nowhere")


def test_two_listings_compare_too(listing, tmp_path):
    build_listing(tmp_path / "k.s", "-DQUERY=8")
    shown = cli("inspect-kernel", tmp_path / "k.s", "--match", "roomy", "--against", listing).stdout
    assert re.search(r"-16 +24 +8 pipeline.hpp:\d+  auto q = ", shown)
    assert re.search(r"(?m)^[▁-█]{20,60}  peak \d+$", shown)
    compared = call("compare", before=listing, after=tmp_path / "k.s", match="roomy")
    shrunk = compared["holder_changes"][-1]
    assert (shrunk["location"], shrunk["before"], shrunk["after"]) == (place_of("auto q"), 24, 8)
    assert "holder_changes" not in call("compare", before=listing, after=tmp_path / "k.s")


def test_the_text_of_a_file_that_has_changed_is_not_shown(listing, tmp_path):
    (tmp_path / "k.s").write_text(re.sub(r"md5 0x\w+", f"md5 0x{'0' * 32}", listing.read_text()))
    assert all("text" in one for one in traced(listing, "roomy")["pressure"]["holders"][:3])
    assert not any(
        "text" in one for one in traced(tmp_path / "k.s", "roomy")["pressure"]["holders"]
    )


def test_the_excerpt_of_the_peak(listing):
    answer = call("inspect_kernel", source=listing, match="crowded", excerpt="peak")
    (line,) = [line for line in answer["excerpt"].splitlines() if line.endswith("; the peak")]
    assert int(line.split()[0]) == answer["pressure"]["instruction"]
    assert "holders" not in answer["pressure"]


def test_an_agent_gets_a_short_answer_that_still_adds_up(listing, tmp_path):
    asked = {"source": str(listing), "match": "crowded", "source_lines": True}
    answer = (
        load_tool("inspect_kernel")
        .call(Caller(), {**asked, "save": [f"{tmp_path}/k.html"]})
        .as_data()
    )
    assert '<figure id="pressure">' in Path(answer["saved"][0]).read_text()
    pressure = answer["pressure"]
    assert sum(one["registers"] for one in pressure["holders"]) == pressure["peak"]
    assert len(json.dumps(answer)) < 12_000

"""A finished binary has to give what the assembly of the same code gives."""

import pytest

from kernel_usage.model.errors import UsageError
from support import DATA, call, compile_device, need, run
from tiles import LINES, build_listing, build_object


def inspected(source, match, **arguments):
    return call("inspect_kernel", source=source, match=match, **arguments)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("library")
    unit = build_object(folder / "tiles.o", "--offload-compress", archs=("gfx942", "gfx1100"))
    run(need("ar"), "rc", folder / "libtiles.a", unit)
    unit.unlink()
    return folder / "libtiles.a"


@pytest.mark.parametrize("arch", ["gfx942", "gfx1100"])
@pytest.mark.thorough(beyond=1)
def test_mix_loops_and_pressure(library, arch, tmp_path):
    build_listing(tmp_path / "k.s", "-g0", arch=arch, clang="clang++-22")
    for kernel, source in (("crowded", library), ("divergent", library.parent)):
        ours, theirs = inspected(source, kernel, arch=arch), inspected(tmp_path / "k.s", kernel)
        assert ours["instructions"] == theirs["instructions"]
        assert ours["kernel"]["hazards"] == 0
        for field in ("peak", "in_loop"):
            assert ours["pressure"][field] == theirs["pressure"][field]
    assert "loop depth 1" in inspected(library, "roomy", arch=arch, excerpt="loop")["excerpt"]
    with pytest.raises(UsageError, match="line tables"):
        inspected(library, "roomy", arch=arch, source_lines=True)


@pytest.mark.parametrize("clang", ["clang++-19", "clang++-22"])
def test_our_reading_of_inlined_calls_is_llvm_symbolizers(clang, tmp_path):
    build_listing(tmp_path / "k.s", clang=clang)
    sources = (build_object(tmp_path / "k.o", LINES, clang=clang), tmp_path / "k.s")
    of_binary, of_listing = (
        [
            (one["location"], one["registers"], one["stack"])
            for one in inspected(source, "roomy", source_lines=True)["pressure"]["holders"]
        ]
        for source in sources
    )
    assert of_binary == of_listing
    assert len(of_binary[0][2]) == 4  # the lambda, static_for, the pipeline and the kernel


def test_a_hazard_has_the_same_lines_in_a_binary_and_in_a_listing(tmp_path):
    source, flags = DATA / "hazards.hip", ["-DALL_KERNELS", LINES]
    compile_device(source, tmp_path / "k.s", *flags, compiler=[need("clang++-22")])
    run(
        "clang-22",
        "--target=amdgcn-amd-amdhsa",
        "-mcpu=gfx942",
        "-nogpulib",
        tmp_path / "k.s",
        "-o",
        tmp_path / "k.o",
    )
    answers = [
        inspected(tmp_path / name, "never_waits", source_lines=True) for name in ("k.o", "k.s")
    ]
    assert [answer["kernel"]["certain_hazards"] for answer in answers] == [4, 4]
    of_binary, of_listing = (answer["findings"][0]["examples"][0] for answer in answers)
    assert of_binary["load_line"] == of_listing["load_line"] != of_listing["use_line"]
    number = int(of_listing["load_line"].rpartition(":")[2])
    assert "asm volatile(LOAD" in source.read_text().splitlines()[number - 1]
    assert inspected(tmp_path / "k.o", "calls")["kernel"]["hazards"] is None


def test_hand_written_code_is_not_cut_at_its_labels(tmp_path):
    (tmp_path / "k.s").write_text(
        ".globl k\n.p2align 8\n.type k,@function\nk:\nv_mov_b32 v1, 0\n"
        "again:\nv_add_u32 v1, v1, v0\ns_cbranch_scc1 again\ns_branch done\n"
        "done:\nds_write_b32 v0, v1\ns_endpgm\n"
        ".rodata\n.p2align 6\n.amdhsa_kernel k\n.amdhsa_next_free_vgpr 2\n"
        ".amdhsa_next_free_sgpr 1\n.amdhsa_accum_offset 4\n.end_amdhsa_kernel\n"
    )
    target = ["--target=amdgcn-amd-amdhsa", "-mcpu=gfx942", "-nogpulib"]
    run(need("clang-22"), *target, tmp_path / "k.s", "-o", tmp_path / "k.co")
    answer = inspected(tmp_path / "k.co", "k")
    assert answer["instructions"] == {"vector": 2, "branches": 3, "lds": 1}
    assert (answer["pressure"]["peak"], answer["pressure"]["in_loop"]) == (2, True)


def test_without_llvm_objdump_it_says_what_to_install(library, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    answer = inspected(library, "roomy", arch="gfx942")
    assert "need llvm-objdump. Install" in answer["notes"][-1]
    assert answer["kernel"]["vgprs"] > 76
    with pytest.raises(UsageError, match="need llvm-objdump"):
        inspected(library, "roomy", arch="gfx942", excerpt="start")


def test_the_containers_llvm_objdump_serves(library, start_container, tmp_path, monkeypatch):
    container = start_container()
    run("docker", "cp", library, f"{container}:/libtiles.a")
    expected = inspected(library, "roomy", arch="gfx942")["pressure"]["peak"]
    with monkeypatch.context() as without_llvm:
        without_llvm.setenv("PATH", str(tmp_path))
        inside = inspected("/libtiles.a", "roomy", arch="gfx942", container=container)
        outside = inspected(library, "roomy", arch="gfx942")
    assert inside["pressure"]["peak"] == outside["pressure"]["peak"] == expected

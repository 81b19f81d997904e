import random
import re

import pytest

from cuda import nvidia
from kernel_usage.readers import cuda_tools
from support import DATA, by_label, call, cli


def nvcc(output, *flags):
    return nvidia("nvcc", "-Xptxas", "-v", *flags, DATA / "kernels.cu", "-o", output)


def ptxas_says(log):
    said = {}
    for block in log.split("Compiling entry function '")[1:]:
        stack, stores, loads = map(int, re.findall(r"(\d+) bytes (?:stack|spill)", block)[:3])
        shared = re.search(r"(\d+) bytes smem", block)
        said[block.partition("'")[0]] = {
            "registers": int(re.search(r"Used (\d+)", block)[1]),
            "stack_frame": stack,
            "spill_stores": stores,
            "spill_loads": loads,
            "shared_memory": int(shared[1]) if shared else 0,
        }
    return said


def known(answer):
    names = ("registers", "stack_frame", "spill_stores", "spill_loads", "shared_memory")
    return {k["kernel"]: {n: k[n] for n in names if k[n] is not None} for k in answer["kernels"]}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cuda")
    (folder / "log").write_text(nvcc(folder / "k.cubin", "-arch=sm_90", "-cubin"))
    nvcc(folder / "k.ptx", "-arch=sm_90", "-ptx")
    (folder / "cuobjdump.sass").write_text(nvidia("cuobjdump", "-sass", folder / "k.cubin"))
    (folder / "nvdisasm.sass").write_text(nvidia("nvdisasm", folder / "k.cubin"))
    return folder


@pytest.mark.parametrize("source", ["log", "k.ptx"])
@pytest.mark.thorough(beyond=1)
def test_log_and_ptx_give_ptxas_figures(source, made):
    answer = call("report", source=made / source)
    assert known(answer) == ptxas_says((made / "log").read_text())
    assert [f["kind"] for f in answer["findings"]] == ["dynamic_stack", "spill_at_cap"]


@pytest.mark.parametrize("arch", ["sm_80", "sm_90", "sm_100", "sm_120"])
@pytest.mark.thorough(beyond=2)
def test_binaries_and_dumps_hold_only_ptxas_figures(arch, tmp_path):
    said = ptxas_says(nvcc(tmp_path / "k.o", f"-arch={arch}", "-c"))
    (tmp_path / "dump").write_text(nvidia("cuobjdump", "--dump-resource-usage", tmp_path / "k.o"))
    for source in ("k.o", "dump"):
        found = known(call("report", source=tmp_path / source))
        assert found["tensor"] == said["tensor"]
        assert found["capped"].keys() == {"registers", "stack_frame", "shared_memory"}
        assert found["capped"].items() <= said["capped"].items()


def test_several_architectures_under_msbuild(tmp_path):
    codes = [f"-gencode=arch=compute_{n},code=sm_{n}" for n in (80, 90)]
    log = nvcc(tmp_path / "k.o", *codes, "-c")
    (tmp_path / "log").write_text(re.sub(r"(?m)^", "1>  ", log).replace("\n", "\r\n"))
    assert "capped [sm_80]" in by_label(call("report", source=tmp_path / "log"))
    assert known(call("report", source=tmp_path / "log", arch="sm_90")) == ptxas_says(log)


def test_synthetic_old_form_and_mixed_lines(tmp_path):
    entry = "ptxas info    : Compiling entry function '{}' for 'sm_20'\n"
    used = "ptxas info    : Used {} registers, 24+16 bytes smem, 8 bytes cmem[1]\n"
    lines = [entry.format("a"), used.format(10), entry.format("b"), entry.format("c")]
    (tmp_path / "log").write_text("".join([*lines, used.format(20), used.format(30)]))
    answer = call("report", source=tmp_path / "log")
    assert known(answer) == {"a": {"registers": 10, "shared_memory": 24}, "b": {}, "c": {}}
    assert answer["complete"] is False


@pytest.mark.parametrize("seed", range(30))
def test_two_logs_mixed_at_random_never_give_a_kernel_wrong_figures(seed, made, tmp_path):
    chance, log = random.Random(seed), (made / "log").read_text()
    other = re.sub(r"\b(capped|tensor|recursive)\b", r"other_\1", log).replace("Used ", "Used 1")
    waiting, mixed = [log.splitlines(keepends=True), other.splitlines(keepends=True)], []
    while any(waiting):
        lines = chance.choice(waiting)
        mixed += [lines.pop(0) for _ in range(min(len(lines), chance.randint(1, 8)))]
    (tmp_path / "log").write_text("".join(mixed))
    answer, said = call("report", source=tmp_path / "log"), ptxas_says(log) | ptxas_says(other)
    assert known(answer).keys() == said.keys()
    assert all(found.items() <= said[name].items() for name, found in known(answer).items())
    assert known(answer) == said or not answer["complete"]


def test_without_ptxas_virtual_registers_are_not_passed_off_as_real(made, monkeypatch):
    monkeypatch.setattr(cuda_tools, "_search_path", lambda: "")
    answer = call("report", source=made / "k.ptx")
    assert {kernel["registers"] for kernel in answer["kernels"]} == {None}
    assert "virtual" in answer["warnings"][0]


@pytest.mark.parametrize("source", ["k.ptx", "k.cubin", "cuobjdump.sass", "nvdisasm.sass"])
def test_instruction_mix(source, made):
    tensor = call("inspect_kernel", source=made / source, match="tensor", excerpt="start")
    (shape,) = tensor["matrix_shapes"]
    assert re.search("m16n8k16|16816", shape)
    assert shape in tensor["excerpt"]
    capped = call("inspect_kernel", source=made / source, match="capped")
    assert capped["instructions"]["barriers"] == 1
    assert capped["instructions"]["fma"] >= 72
    assert "no tensor core" in capped["notes"][0]
    assert source == "k.ptx" or capped["spills_in_loops"]["loads"] > 0


def test_tables_use_nvidias_words_and_csv_reads_back(made, tmp_path):
    table = cli("report", made / "log").stdout
    assert "Registers" in table
    assert not re.search("GPR|LDS|Waves", table)
    (tmp_path / "csv").write_text(cli("report", made / "log", "--format", "csv").stdout)
    assert known(call("report", source=tmp_path / "csv")) == ptxas_says((made / "log").read_text())


def test_compare_and_budget(made, tmp_path):
    relaxed = tmp_path / "log"
    relaxed.write_text(nvcc(tmp_path / "k.cubin", "-arch=sm_90", "-cubin", "-DBLOCKS=1"))
    assert call("compare", before=relaxed, after=made / "log")["verdict"] == "regression"
    assert call("compare", before=made / "log", after=relaxed)["verdict"] == "ok"
    budget = tmp_path / "budget.toml"
    assert call("check_budget", source=relaxed, budget=budget, write=True)["verdict"] == "ok"
    assert call("check_budget", source=made / "log", budget=budget)["verdict"] == "regression"

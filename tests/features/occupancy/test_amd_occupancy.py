import random
import re

import pytest

from kernel_usage.model.errors import UsageError
from kernel_usage.model.gpus import AMD_GPUS
from support import FLAG, PYPI_CLANG, by_label, call, compiler_says, run

# LLVM 22 no longer knows the first two, and does not yet know the others.
UNKNOWN_TO_THE_COMPILER = {
    "gfx940": "gfx942",
    "gfx941": "gfx942",
    **dict.fromkeys(("gfx1154", "gfx1170", "gfx1171", "gfx1172", "gfx11-7-generic"), "gfx1102"),
    **dict.fromkeys(("gfx1310", "gfx13-generic"), "gfx1102"),  # but with more LDS
    **dict.fromkeys(("gfx12-5-generic", "gfx1250-strict"), "gfx1250"),
}
TARGETS = [name for name in AMD_GPUS if name not in UNKNOWN_TO_THE_COMPILER]
MODES = [(name, "") for name in TARGETS]
MODES += [
    (name, mode) for name in ("gfx1010", "gfx1030", "gfx1100") for mode in ("wave64", "cu_mode")
]


def kernel_ir(name, vgprs, agprs, sgprs, lds, size, attributes=""):
    clobbers = [f"~{{v{vgprs - 1}}}", f"~{{s{sgprs - 1}}}"] + [f"~{{a{agprs - 1}}}"] * bool(agprs)
    use_lds = f"store volatile i8 0, ptr addrspace(3) @{name}.lds" if lds else ""
    return f"""@{name}.lds = addrspace(3) global [{lds or 1} x i8] poison
define amdgpu_kernel void @{name}() "amdgpu-flat-work-group-size"="{size},{size}" {attributes} {{
  call void asm sideeffect "", "{",".join(clobbers)}"()
  {use_lds}
  ret void
}}
"""


def given_out(lds, arch):
    """Clang 22 counts LDS by the byte, so it is asked for what the hardware would give out."""
    granules = {"gfx950": 1280, "gfx125|gfx12-5": 2048, "gfx10(3|-3)|gfx1[123]": 1024, "": 512}
    granule = next(size for family, size in granules.items() if re.match(family, arch))
    return -(-lds // granule) * granule


def compile_ir(text, arch, folder, *flags):
    (folder / "in.ll").write_text(text)
    target = ["--target=amdgcn-amd-amdhsa", f"-mcpu={arch}", "-nogpulib", "-w", "-O2", "-S", FLAG]
    return run(*PYPI_CLANG, *target, *flags, folder / "in.ll", "-o", folder / "out.s").stderr


@pytest.mark.parametrize(("arch", "mode"), MODES)
def test_the_model_agrees_with_the_compiler(arch, mode, tmp_path):
    chance, gpu = random.Random(arch + mode), AMD_GPUS[arch]
    sizes, declared, text = {}, {}, ""
    for name in (f"k{number}" for number in range(60)):
        sizes[name] = chance.choice([32, 64, 96, 128, 192, 256, 320, 512, 768, 1024])
        vgprs = chance.randint(1, chance.choice([40, 128, 256]))
        agprs = chance.choice([0, chance.randint(1, 256)]) if gpu.agprs != "none" else 0
        if gpu.agprs == "unified" and sizes[name] > 256:
            agprs %= 48  # more than a large workgroup's share would leave no VGPR to allocate
        lds = chance.choice([0, chance.randint(1, 9000), chance.randint(1, gpu.lds_per_workgroup)])
        declared[name], taken = lds, given_out(lds, arch)
        text += kernel_ir(name, vgprs, agprs, chance.randint(1, 100), taken, sizes[name])
    flags = {"": [], "wave64": ["-mwavefrontsize64"], "cu_mode": ["-mcumode"]}[mode]
    for name, said in compiler_says(compile_ir(text, arch, tmp_path, *flags)).items():
        asked = {
            "arch": arch,
            "vgprs": said["vgprs"],
            "agprs": said.get("agprs", 0),
            "sgprs": said["total_sgprs"],
            "lds": declared[name],
            "workgroup_size": sizes[name],
            **({mode: True} if mode else {}),
        }
        assert call("occupancy", **asked)["occupancy"] == said["occupancy"], asked


@pytest.mark.parametrize(("arch", "like"), UNKNOWN_TO_THE_COMPILER.items())
def test_a_target_that_the_compiler_lacks_has_the_limits_of_its_kin(arch, like, tmp_path):
    text = kernel_ir("registers", 130, 0, 8, 0, 256) + kernel_ir("shared", 8, 0, 8, 61440, 256)
    text = text.partition("@shared")[0] if arch.startswith("gfx13") else text
    log = compile_ir(text, like, tmp_path)
    (tmp_path / "build.log").write_text(f"clang --offload-arch={arch}\n{log}")
    assert call("report", source=tmp_path / "build.log")["arch"] == arch
    for said in compiler_says(log).values():
        asked = {"vgprs": said["vgprs"], "lds": said["lds_size"], "workgroup_size": 256}
        assert call("occupancy", arch=arch, **asked)["occupancy"] == said["occupancy"]


@pytest.mark.parametrize("seed", range(4))
def test_the_compiler_confirms_cuts_and_headroom(seed, tmp_path):
    chance, text, expected = random.Random(seed), "", {}
    for number in range(25):
        now = {"vgprs": chance.randint(20, 256), "lds": chance.randint(1, 60000)}
        size = chance.choice([64, 128, 256])
        answer = call("occupancy", arch="gfx942", workgroup_size=size, **now)
        room, cut, waves = answer["headroom"], answer["to_cut"], answer["occupancy"]
        cases = {
            "grown": (
                {n: min(v + room[n], 256 if n == "vgprs" else 1 << 20) for n, v in now.items()},
                waves,
            )
        }
        if cut:
            promised = int(re.search(r"gives (\d+)", answer["next_wave"])[1])
            cases["cut"] = {n: v - cut.get(n, 0) for n, v in now.items()}, promised
            cases["short"] = {n: v - cut.get(n, 1) + 1 for n, v in now.items()}, waves
        for case, (use, occupancy) in cases.items():
            lds = given_out(use["lds"], "gfx942")
            text += kernel_ir(f"{case}{number}", use["vgprs"], 0, 8, lds, size)
            expected[f"{case}{number}"] = occupancy
    said = compiler_says(compile_ir(text, "gfx942", tmp_path))
    assert {name: found["occupancy"] for name, found in said.items()} == expected


def test_limiters_in_reports_claim_only_what_the_source_shows(tmp_path):
    text = kernel_ir("registers", 131, 0, 8, 0, 256) + kernel_ir("shared", 8, 0, 8, 30000, 256)
    text += kernel_ir("bound", 8, 0, 8, 0, 256, '"amdgpu-waves-per-eu"="1,2"')
    text += kernel_ir("size", 8, 0, 8, 0, 768) + kernel_ir("free", 8, 0, 8, 0, 256)
    (tmp_path / "build.log").write_text(compile_ir(text, "gfx942", tmp_path))
    rich = by_label(call("report", source=tmp_path / "out.s"))
    assert {label: kernel["limiters"] for label, kernel in rich.items()} == {
        "registers": ["vgprs"],
        "shared": ["lds"],
        "bound": ["waves_per_eu"],
        "size": ["workgroup_size"],
        "free": [],
    }
    assert rich["registers"]["next_wave"] == "3 VGPRs fewer gives 4 waves"
    plain = by_label(call("report", source=tmp_path / "build.log", arch="gfx942"))
    assert plain["shared"]["limiters"] is None
    assert "workgroup size unknown" in plain["registers"]["next_wave"]


def test_advice_says_effective_where_agprs_count_too(tmp_path):
    said = compiler_says(compile_ir(kernel_ir("k", 100, 40, 8, 0, 256), "gfx942", tmp_path))["k"]
    (kernel,) = call("report", source=tmp_path / "out.s")["kernels"]
    assert (said["vgprs"], said["agprs"]) == (100, 40)
    assert kernel["next_wave"] == "12 effective VGPRs fewer gives 4 waves"


def test_dynamic_lds_counts():
    asked = {"arch": "gfx942", "vgprs": 32, "workgroup_size": 256}
    split = call("occupancy", lds=8192, dynamic_lds=24576, **asked)
    assert split == call("occupancy", lds=32768, **asked)
    assert split["limiters"] == ["lds"]


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"arch": "gfx1300", "vgprs": 8}, "not in the GPU table"),
        ({"arch": "mi300", "vgprs": 8}, "not a GPU architecture"),
        ({"arch": "gfx1100", "vgprs": 8, "agprs": 4}, "at most 0 AGPRs"),
        ({"arch": "gfx942", "vgprs": 8, "lds": 70000}, "at most 65,536"),
        ({"arch": "gfx942", "vgprs": -1}, "0 or more"),
    ],
)
def test_impossible_input(asked, message):
    with pytest.raises(UsageError, match=message):
        call("occupancy", **asked)


@pytest.mark.parametrize(
    ("arch", "vgprs", "lds", "size", "waves"),
    [
        ("gfx1100", 32, 25700, 128, 4),  # 26,624 B each, of 128 KiB
        ("gfx1310", 96, 0, 256, 10),
        ("gfx1310", 32, 98304, 256, 4),
        ("gfx950", 64, 53760, 256, 3),  # 42 granules of 1,280 B
        ("gfx950", 64, 53761, 256, 2),
    ],
)
def test_the_hardware_rounds_lds_up(arch, vgprs, lds, size, waves):
    asked = {"arch": arch, "vgprs": vgprs, "lds": lds, "workgroup_size": size}
    assert call("occupancy", **asked)["occupancy"] == waves


def test_advice_on_lds_counts_the_granule():
    answer = call("occupancy", arch="gfx950", vgprs=64, lds=60000, workgroup_size=256)
    assert "6,240 B" in str(answer)

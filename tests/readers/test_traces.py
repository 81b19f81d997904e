"""Profiler tables and runtime traces. The headings and line forms are those of the real tools."""

import random

import pytest

from kernel_usage.model.errors import UsageError
from support import call

ROCPROF_1 = (
    "Index,KernelName,gpu-id,queue-id,grd,wgr,lds,scr,arch_vgpr,accum_vgpr,sgpr,wave_size,sig\n",
    '0,"{name} [clone .kd]",2,0,4096,{size},{lds},{scratch},{vgprs},{agprs},{sgprs},64,0x0\n',
)
ROCPROF_2 = (
    "Dispatch_ID,GPU_ID,Grid_Size,Workgroup_Size,LDS_Per_Workgroup,Scratch_Per_Workitem,"
    "Arch_VGPR,Accum_VGPR,SGPR,Wave_Size,Kernel_Name,Start_Timestamp\n",
    '0,2,4096,{size},{lds},{scratch},{vgprs},{agprs},{sgprs},64,"{name} (.kd)",17\n',
)
ROCPROF_3 = (
    '"Kind","Kernel_Name","LDS_Block_Size","Scratch_Size","VGPR_Count","Accum_VGPR_Count",'
    '"SGPR_Count","Workgroup_Size_X","Workgroup_Size_Y","Workgroup_Size_Z","Grid_Size_X"\n',
    '"KERNEL_DISPATCH","{name}",{lds},{scratch},{vgprs},{agprs},{sgprs},{rows},64,1,4096\n',
)
RGA = (
    "DEVICE,SCRATCH_MEM,THREADS_PER_WORKGROUP,WAVEFRONT_SIZE,AVAILABLE_LDS_BYTES,USED_LDS_BYTES,"
    "AVAILABLE_SGPRs,USED_SGPRs,SGPR_SPILLS,AVAILABLE_VGPRs,USED_VGPRs,VGPR_SPILLS,"
    "CL_WORKGROUP_X_DIMENSION,CL_WORKGROUP_Y_DIMENSION,CL_WORKGROUP_Z_DIMENSION,ISA_SIZE\n"
)
TRACE = (
    "DEVID:  0 SGN:2 ConstWGSize:256  args: 3 teamsXthrds:( 400X 128) reqd:(   0X   0) "
    "lds_usage:9784B scratch:24B sgpr_count:106 vgpr_count:140 agpr_count:12 sgpr_spill_count:38 "
    "vgpr_spill_count:5 tripcount:102400 rpc:1 n:region\n"
)
LAUNCHING = '"PluginInterface" device 0 info: Launching kernel {} with 400 blocks and 128 threads\n'
INFO = (
    "AMDGPU device 0 info: #Args: 3 Teams x Thrds:  400x 128 (MaxFlatWorkGroupSize: 256) "
    "LDS Usage: 9784B #SGPRs/VGPRs: 106/140 #SGPR/VGPR Spills: 38/5 Tripcount: 102400\n"
)


@pytest.fixture
def report(tmp_path):
    def of_text(text, arch=None, name="table.csv"):
        (tmp_path / name).write_text(text)
        return call("report", source=tmp_path / name, arch=arch)

    return of_text


def values(kernel, names):
    return [kernel.get(name) for name in names.split()]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("form", [ROCPROF_1, ROCPROF_2, ROCPROF_3], ids=["v1", "v2", "v3"])
def test_each_kernel_of_a_profile_is_listed_once(form, seed, report):
    chance, (headings, row) = random.Random(seed), form
    expected, rows = {}, []
    for number in range(20):
        name, waves = f"k<{number}, float>(int, char*)", chance.randint(1, 8)
        vgprs, agprs = 8 * chance.randint(1, 32), 8 * chance.randint(0, 32)
        others = {
            "lds": 512 * chance.randint(0, 128),
            "scratch": chance.randrange(999),
            "sgprs": 48,
        }
        line = row.format(
            name=name, vgprs=vgprs, agprs=agprs, size=64 * waves, rows=waves, **others
        )
        rows += [line] * chance.randint(1, 4)
        expected[name] = [vgprs + agprs, *others.values(), 64 * waves, None]
    chance.shuffle(rows)
    kernels = report(headings + "".join(rows), "gfx942")["kernels"]
    names = "effective_vgprs lds_size scratch_size total_sgprs workgroup_size vgpr_spill"
    assert len(kernels) == len(expected)
    assert {kernel["kernel"]: values(kernel, names) for kernel in kernels} == expected


@pytest.mark.parametrize(
    ("arch", "vgprs", "agprs", "expected"),
    [
        ("gfx908", 64, 64, [64, 128]),  # the AGPRs are a file of their own
        ("gfx1100", 64, 0, [64, None]),  # the SGPR column is a constant there
        ("gfx950", 36, 0, [None, 128]),  # no allocation of that GPU is 36
        (None, 64, 64, [None, 128]),
    ],
)
def test_the_units_of_a_profile_depend_on_the_gpu(arch, vgprs, agprs, expected, report):
    headings, row = ROCPROF_3
    line = row.format(name="k", lds=0, scratch=0, vgprs=vgprs, agprs=agprs, sgprs=128, rows=1)
    (kernel,) = report(headings + line, arch)["kernels"]
    assert values(kernel, "effective_vgprs total_sgprs") == expected


@pytest.mark.parametrize(("arch", "expected"), [("gfx906", 24), ("gfx90a", None), (None, None)])
def test_the_single_vgpr_column_of_early_rocprof(arch, expected, report):
    answer = report("Index,KernelName,wgr,lds,scr,vgpr,sgpr\n0,k.kd,256,0,0,24,32\n", arch)
    assert values(answer["kernels"][0], "kernel vgprs") == ["k", expected]
    assert any("half" in warning for warning in answer["warnings"]) == (expected is None)


def test_a_trace_without_registers_and_a_summary_without_figures(report):
    answer = report('"Kernel_Name","Private_Segment_Size","Group_Segment_Size"\n"k",16,4360\n')
    assert values(answer["kernels"][0], "scratch_size lds_size vgprs") == [16, 4360, None]
    assert [finding["kind"] for finding in answer["findings"]] == ["unexplained_scratch"]
    with pytest.raises(UsageError, match="without their resources"):
        report("KernelName,Calls,TotalDurationNs\nk,1,20\n")


@pytest.mark.parametrize(
    ("launch", "dimensions", "expected"),
    [
        ("N/A,32", "N/A,N/A,N/A", [32, None]),
        ("0,0", "0,0,0", [None, None]),
        ("64,64", "8,8,2", [64, 128]),
    ],
)
def test_rga_statistics(launch, dimensions, expected, report):
    row = f"gfx1201,16,{launch},65536,4096,106,72,1,256,200,3,{dimensions},28948\n"
    (kernel,) = report(RGA + row, name="gfx1201_blur.csv")["kernels"]
    names = "kernel arch scratch_size lds_size total_sgprs sgpr_spill vgprs vgpr_spill"
    assert values(kernel, names) == ["blur", "gfx1201", 16, 4096, 72, 1, 200, 3]
    assert values(kernel, "wavefront_size workgroup_size") == expected
    with pytest.raises(UsageError, match="Line 3 is not a whole row"):
        report(RGA + row + row.replace("gfx1201", "Total"))


@pytest.mark.parametrize(
    ("text", "scratch"),
    [
        (TRACE * 3, 24),
        (LAUNCHING.format("region") + INFO, None),
        (LAUNCHING.format("region") + TRACE + INFO, 24),
    ],
)
def test_openmp_launches(text, scratch, report):
    (kernel,) = report(f"Starting\n{text}Passed\n", "gfx90a")["kernels"]
    names = "kernel effective_vgprs total_sgprs sgpr_spill vgpr_spill lds_size workgroup_size"
    assert values(kernel, names) == ["region", 140, 106, 38, 5, 9784, 128]
    assert kernel["scratch_size"] == scratch


def test_openmp_launches_without_a_certain_name_or_figures(report):
    answer = report(TRACE + LAUNCHING.format("a") + LAUNCHING.format("b") + INFO * 2)
    assert (answer["total"], answer["complete"]) == (1, False)
    with pytest.raises(UsageError, match="without register counts"):
        report(LAUNCHING.format("a") + INFO.replace("106/140", "0/0"))

import pytest

from kernel_usage.features.report.findings import find
from kernel_usage.model.kernel import Kernel
from support import DATA, call, compile_device


def kinds(**figures):
    healthy = {"arch": "gfx942", "total_sgprs": 20, "vgprs": 32, "agprs": 0, "occupancy": 8}
    healthy |= {"scratch_size": 0, "sgpr_spill": 0, "vgpr_spill": 0, "lds_size": 0}
    kernel = Kernel("k", **{**healthy, **figures})
    kernel.settle_effective_vgprs()
    return [finding.rule.kind for finding in find([kernel])]


def code(**counts):
    return {"mix": {}, "matrix": {}, "spills": {}, "spills_in_loops": {}, **counts}


@pytest.mark.parametrize(
    ("figures", "milder", "graver"),
    [
        (
            {"scratch_size": 48, "vgpr_spill": 0},
            code(mix={"scratch": 3}),
            code(mix={"scratch": 918}),
        ),
        (
            {"scratch_size": 48, "vgpr_spill": 12},
            code(mix={"scratch": 90}),
            code(mix={"scratch": 20}, spills_in_loops={"loads": 4}),
        ),
        ({"sgpr_spill": 4}, code(spills={"lane_moves": 8}), code(spills={"lane_moves": 80})),
    ],
)
def test_among_equal_figures_the_accesses_pick_the_worst(figures, milder, graver):
    kernels = [
        Kernel("milder", code=milder, occupancy=4, **figures),
        Kernel("graver", code=graver, occupancy=5, **figures),
    ]
    for order in (kernels, kernels[::-1]):
        assert [finding.worst.kernel for finding in find(order)] == ["graver"]


def test_real_kernels_worst_first(built):
    findings = call("report", source=built / "kernels.s")["findings"]
    assert [(f["kind"], f["worst"].split()[0]) for f in findings][:5] == [
        ("dynamic_stack", "recursive"),
        ("spill_at_cap", "AttentionKernel"),
        ("loop_spills", "AttentionKernel"),
        ("private_arrays", "private_array"),
        ("lds_near_capacity", "GemmKernel"),
    ]


def test_a_full_register_file_is_not_blamed_on_launch_bounds(tmp_path):
    compile_device(DATA / "kernels.hip", tmp_path / "k.s", "-DHEAD=300", arch="gfx1100")
    assert "spill_full_file" in [
        f["kind"] for f in call("report", source=tmp_path / "k.s")["findings"]
    ]


@pytest.mark.parametrize(
    ("figures", "expected"),
    [
        ({}, []),
        ({"vgprs": 66, "occupancy": 7}, []),
        ({"vgprs": 131, "occupancy": 3}, ["over_cliff"]),
        ({"vgprs": 131, "occupancy": 3, "lds_size": 20000, "workgroup_size": 256}, []),
        ({"vgprs": 170, "occupancy": 2, "workgroup_size": 512}, ["low_occupancy"]),
        ({"sgpr_spill": 9}, ["sgpr_spill"]),
        ({"vgprs": 64, "agprs": 64, "occupancy": 4, "vgpr_spill": 9}, ["spill_to_agprs"]),
        ({"arch": None, "vgpr_spill": 9, "scratch_size": 40}, ["spill"]),
        ({"arch": "gfx950", "lds_size": 65536}, []),
        ({"scratch_size": 40, "vgpr_spill": None}, ["unexplained_scratch"]),
        ({"scratch_size": 40, "code": code(mix={"global": 2})}, ["idle_scratch"]),
        (
            {"arch": "gfx90a", "scratch_size": 40, "code": code(mix={"global": 2})},
            ["private_arrays"],
        ),
    ],
)
def test_synthetic_kernels(figures, expected):
    assert kinds(**figures) == expected

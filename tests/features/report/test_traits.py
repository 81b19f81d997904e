import itertools

from kernel_usage.features.report.traits import shared_traits
from kernel_usage.model.kernel import Kernel

PARTS = (("d32", "d64", "d128"), ("fp16", "bf16"), ("lse", "plain"), ("dropout", "keep"), "ab")


def test_unit_parts_that_go_together_with_trouble():
    kernels = [Kernel("k", unit=f"fmha_{'_'.join(p)}.cpp") for p in itertools.product(*PARTS)]
    bad = [k for k in kernels if "d128" in k.unit and "dropout" in k.unit] + kernels[:1]
    (pattern,) = shared_traits(kernels, bad)
    assert sorted(pattern.traits) == ["d128", "dropout"]
    assert (pattern.affected, pattern.kernels, pattern.others_affected, pattern.others) == (
        8,
        8,
        1,
        40,
    )


def test_template_arguments_serve_where_there_are_no_units():
    kernels = [Kernel(f"_Z1kILi{size}ELb{flag}EEvv") for size in range(15) for flag in (0, 1)]
    assert shared_traits(kernels, kernels[1::2])[0].traits == ["k[1]=true"]


def test_nothing_is_claimed_where_nothing_is_shared():
    kernels = [Kernel("k", unit=f"u{number}_{'ab'[number % 2]}.cpp") for number in range(40)]
    assert shared_traits(kernels, kernels[:6]) == []


def test_targets_give_traits_and_their_switches_count_by_place():
    switches = map("_".join, itertools.product(("False", "True"), repeat=3))
    targets = itertools.product(("mem", "compv3"), switches, ("64x64x32", "256x256x32"))
    kernels = [Kernel("k", unit=f"ops/single.cpp@gemm_{'_'.join(target)}") for target in targets]
    bad = [kernel for kernel in kernels if kernel.unit.endswith("True_256x256x32")]
    (pattern,) = shared_traits([*kernels, Kernel("fill", unit="library/memory.cpp")], bad)
    assert sorted(pattern.traits) == ["256x256x32", "flag[2]=True"]

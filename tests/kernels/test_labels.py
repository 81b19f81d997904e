import itertools
import random

import pytest

from kernel_usage.kernels.labels import assign_labels
from kernel_usage.kernels.unit_labels import MAX_LABEL
from kernel_usage.model.kernel import Kernel

PADDING = "ck_tile::Policy<" + "ck_tile::Filler, " * 20 + "void>"


def name(tile="128, 64", pipeline="Async", flag="true"):
    return (
        f"void ck_tile::kentry<256, ck_tile::FmhaKernel<{PADDING}, ck_tile::sequence<{tile}>, "
        f"ck_tile::{pipeline}<ck_tile::FmhaTraits<false, {flag}>>>>(Kargs)"
    )


def labels(kernels):
    assign_labels(kernels, lambda symbol: symbol)
    return [kernel.label for kernel in kernels]


def test_units_give_what_differs_in_their_names():
    units = ["gen/fmha_fwd_d64_fp16.cpp", "gen/fmha_fwd_d128_fp16_dropout.cpp"]
    assert labels([Kernel(name(), unit=unit) for unit in units]) == ["d64", "d128_dropout"]
    units = ["fmha_mask.cpp", "fmha_mask_lse.cpp"]
    assert labels([Kernel(name(), unit=unit) for unit in units]) == ["(base)", "lse"]


def test_template_arguments_tell_kernels_of_one_unit_apart():
    names = [name(), name(flag="false"), name(pipeline="Plain"), name(tile="128, 32")]
    assert labels([Kernel(one) for one in names]) == [
        "FmhaKernel 128x64 Async Traits[1]=true",
        "FmhaKernel 128x64 Async Traits[1]=false",
        "FmhaKernel 128x64 Plain",
        "FmhaKernel 128x32",
    ]


def test_one_symbol_for_two_architectures():
    kernels = [Kernel("copy(int*)", arch=arch) for arch in ("gfx90a", "gfx942")]
    assert labels(kernels) == ["copy [gfx90a]", "copy [gfx942]"]


@pytest.mark.parametrize("seed", range(40))
def test_labels_are_always_unique_and_short(seed):
    chance = random.Random(seed)
    names = [
        name(f"{m}, {n}", pipeline * chance.choice([1, 30]), flag)
        for m, n, pipeline, flag in itertools.product((1, 12, 128), (1, 16), "AB", ("1", "12"))
    ] + ["k", "k(int)", "k(float)", "k<1>", "k<", ""]
    units = [None, "a/x.cpp", "b/x.cpp", "x_y.cpp", "y_x.cpp", "_".join("abcdefgh" * 9) + ".cpp"]
    kernels = [Kernel(chance.choice(names), unit=chance.choice(units)) for _ in range(120)]
    found = labels(kernels)
    assert len(set(found)) == len(found)
    assert max(map(len, found)) <= MAX_LABEL + 55


def test_the_entrys_attribute_is_used_only_where_nothing_else_differs():
    def entry(attribute, tile):
        return Kernel(f"void ck_tile::kentry<{attribute}, 2, Gemm<{PADDING}, sequence<{tile}>>>()")

    kernels = [entry("kernel_attr<true>", "64, 1"), entry("ck_tile::gfx9_t", "128, 1")]
    assert labels(kernels) == ["Gemm 64x1", "Gemm 128x1"]
    kernels.append(entry("kernel_attr<false>", "64, 1"))
    assert labels(kernels) == ["Gemm 64x1 attr[0]=true", "Gemm 128x1", "Gemm 64x1 attr[0]=false"]


def engine_unit(pipeline="compv3", switches="False_False", tile="256x256x32", warp="32x32x16"):
    target = f"benchmark_gemm_fp16_rcr_{pipeline}_cshuffle_intrawave_{switches}_{tile}_2x2x1_{warp}"
    return f"tile_engine/ops/gemm/benchmark_gemm_single.cpp@{target}"


@pytest.mark.parametrize("plain", [[], ["library/device_memory.cpp"], ["a/x_y.cpp", "a/x_z.cpp"]])
def test_targets_of_one_source_are_labelled_by_what_differs_in_their_names(plain):
    units = [engine_unit(), engine_unit("mem"), engine_unit(tile="64x64x32"), *plain]
    found = labels([Kernel(name(), unit=unit) for unit in units])
    assert found[:3] == ["compv3_256x256x32", "mem_256x256x32", "compv3_64x64x32"]
    assert found[3:] == [[], ["device_memory"], ["y", "z"]][len(plain)]


def test_targets_that_have_the_same_parts_in_another_order():
    units = [engine_unit(switches=switches) for switches in ("True_False", "False_True")]
    assert labels([Kernel(name(), unit=unit) for unit in units]) == ["True_False", "False_True"]
    shapes = ["32x32x16", "16x16x16"]
    units = [engine_unit(tile=tile, warp=warp) for tile, warp in (shapes, shapes[::-1])]
    assert labels([Kernel(name(), unit=unit) for unit in units]) == shapes

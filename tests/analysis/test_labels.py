import itertools
import random

import pytest

from kernel_usage.analysis.labels import MAX_LABEL, assign_labels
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

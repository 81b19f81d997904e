"""A synthetic log of any size, with names as long as CK's. The benchmark uses it too."""

import random

LEAD = "/workspace/include/ck_tile/host/kernel_launch.hpp:19:1: remark: "
FOLDER = "example/ck_tile/01_fmha/CMakeFiles/tile_example_fmha_fwd.dir"
TAG = " [-Rpass-analysis=kernel-resource-usage]\n"
POLICY = "".join(f"NS_27BlockPipelineDefaultPolicy{n}ILb{n % 2}ELi{n}EEE" for n in range(10))
REMARKS = {
    "SGPRs": "total_sgprs",
    "TotalSGPRs": "total_sgprs",
    "VGPRs": "vgprs",
    "AGPRs": "agprs",
    "ScratchSize [bytes/lane]": "scratch_size",
    "Occupancy [waves/SIMD]": "occupancy",
    "SGPRs Spill": "sgpr_spill",
    "VGPRs Spill": "vgpr_spill",
    "LDS Size [bytes/block]": "lds_size",
}
OPTIONS = ("pad", "bias", "mask", "lse", "dropout")


def kernel_text(number, total, chance):
    head, tile = (32, 64, 128, 256)[number % 4], 64 + number // 128
    flags = [number >> shift & 1 for shift in range(2, 7)]
    symbol = (
        f"_ZN7ck_tile6kentryILi256ELi2ENS_13FmhaFwdKernelINS_8sequenceIJLi{tile}ELi{head}ELi32EEEE"
        f"{POLICY}NS_14TileFmhaTraitsI{''.join(f'Lb{flag}E' for flag in flags)}EEEEEEvv"
    )
    chosen = "".join(f"_{option}" for option, flag in zip(OPTIONS, flags, strict=True) if flag)
    unit = f"fmha_fwd_d{head}_fp16_batch_b{tile}x128x32x128x32x128_r4x1x1_w32x32x16_qr{chosen}.cpp"
    spills = chance.randint(1, 90) if head == 256 and flags[-1] else 0
    vgprs = 256 if spills else chance.randint(24, head)
    values = {
        "TotalSGPRs": chance.randint(20, 100),
        "VGPRs": vgprs,
        "AGPRs": 0,
        "ScratchSize [bytes/lane]": 4 * spills,
        "Dynamic Stack": False,
        "Occupancy [waves/SIMD]": min(8, 512 // (-(-vgprs // 8) * 8)),
        "SGPRs Spill": spills // 9,
        "VGPRs Spill": spills,
        "LDS Size [bytes/block]": 16 * head,
    }
    return (
        f"[{number + 1}/{total}] Building CXX object {FOLDER}/{unit}.o\n"
        f"In file included from /tmp/build/example/ck_tile/01_fmha/{unit}:5:\n"
        "In file included from /workspace/example/ck_tile/01_fmha/fmha_fwd.hpp:7:\n"
        f"{LEAD}Function Name: {symbol}{TAG}   19 | {{\n      | ^\n"
        + "".join(f"{LEAD}    {name}: {value}{TAG}" for name, value in values.items())
    )


def write_log(path, kernels, noise=""):
    """`noise` is written before each kernel."""
    chance = random.Random(0)
    with path.open("w") as file:
        for number in range(kernels):
            file.write(noise + kernel_text(number, kernels, chance))
    return path

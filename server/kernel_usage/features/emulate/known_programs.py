"""CK's own programs that can check a kernel, and the small problems to try on them.

Which kernel a program launches depends on its arguments in ways that only it knows. So a recipe
just lists the values to try, and `reaching.py` asks the program.
"""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from kernel_usage.model.kernel import Kernel
from kernel_usage.parameters.names import parameters_of, values_named

Values = Mapping[str, object]

# Enough for a main loop and each kind of tail, and then too few for a main loop.
_STEPS_ALONG_K = (*range(6, 18), *range(5, 0, -1))
_SHORT_OF_A_TILE = 8  # a multiple of any vector that loads it
_FEW_LAUNCHES = "-warmup=0 -repeat=1 -v={verify}"
_PROFILERS_TYPES = {
    "f16_f16_f16": 1, "bf16_bf16_bf16": 2, "f8_f16_f16": 4, "f16_f8_f16": 5,
    "f8_f8_bf16": 7, "f16_i4_f16": 8, "bf16_i4_bf16": 9,
}  # fmt: skip
_PROFILERS_LAYOUTS = ("mk_kn", "mk_nk", "km_kn", "km_nk")


@dataclass(frozen=True)
class Recipe:
    """`line` has a field for each of `choices`, and `verify`, which is 0 or 1."""

    target: str
    line: str
    choices: Mapping[str, Sequence[object]]  # the first of each is the likeliest to be accepted
    harder: Sequence[Values] = ()  # each is taken too, if the kernel is then still launched


def recipe_for(kernel: Kernel) -> Recipe | None:
    """None if no program is known for it."""
    for pattern, make in _RECIPES:
        if found := re.search(pattern, kernel.unit or ""):
            return make(kernel, found)
    return None


def _classic_gemm(kernel: Kernel, found: re.Match[str]) -> Recipe:
    sizes, harder = _gemm_sizes(kernel)
    choices = {**sizes, "split": ["", 2]}
    return Recipe(
        f"example_{found[1]}", "{verify} 1 0 {m} {n} {k} -1 -1 -1 {split}", choices, harder
    )


def _universal_gemm(kernel: Kernel, found: re.Match[str]) -> Recipe | None:
    if found[1] not in _PROFILERS_TYPES:
        return None
    sizes, harder = _gemm_sizes(kernel)
    operation = f"gemm_universal {_PROFILERS_TYPES[found[1]]} {_PROFILERS_LAYOUTS.index(found[2])}"
    line = f"{operation} {{verify}} 1 0 0 {{m}} {{n}} {{k}} -1 -1 -1 {{split}}"
    return Recipe("ckProfiler", line, {**sizes, "split": [1, 2]}, harder)


def _tile_gemm(kernel: Kernel, found: re.Match[str]) -> Recipe:
    sizes, harder = _gemm_sizes(kernel)
    line = "-m={m} -n={n} -k={k} -prec={type} -a_layout={a} -b_layout={b} -split_k={split} "
    choices = {"type": ["fp16", "bf16", "fp8", "bf8", "int8", "i8"], "a": "RC", "b": "CR", **sizes}
    if found[1] == "batched_gemm":
        line += f"-batch_count=1 {_FEW_LAUNCHES}"
    else:
        line += f"-persistent={{stays}} -flush_cache=false -rotating_count=1 {_FEW_LAUNCHES}"
    name = found[1].replace("universal_gemm", "gemm_universal")
    return Recipe(f"tile_example_{name}", line, {**choices, "split": [1, 2], "stays": "01"}, harder)


def _gemm_sizes(kernel: Kernel) -> tuple[dict[str, Sequence[object]], list[Values]]:
    """A split along K takes twice the steps."""
    tile = re.findall(r"\d+", _value(kernel, "BlockTile") or "")
    names = ("MPerBlock", "NPerBlock", "KPerBlock")
    m, n, k = map(int, tile[:3] or [_value(kernel, name) or 64 for name in names])
    steps = dict.fromkeys([*_STEPS_ALONG_K, *(2 * count for count in _STEPS_ALONG_K)])
    sizes: dict[str, Sequence[object]] = {"m": [m], "n": [n], "k": [k * count for count in steps]}
    return sizes, [{"m": 2 * m}, {"m": m + m // 2}, {"n": n - _SHORT_OF_A_TILE}]


def _attention(kernel: Kernel, found: re.Match[str]) -> Recipe:
    """The unit's name has its traits. A kernel that pads is taken only for sizes that need it."""
    words, (rows, keys, _, values, _, head) = found[0].split("_"), map(int, found[4].split("x"))
    options = {
        "-mode=1": found[3] == "group",
        "-vlayout=c": "vc" in words,
        "-logits_soft_cap=30": "logits" in words,
        "-bias=e": "bias" in words,
        "-bias=a": "alibi" in words,
        "-mask=2": not {"mask", "mc", "mg"}.isdisjoint(words),
        "-lse=1": "lse" in words,
        "-p_drop=0.2": "dropout" in words,
        "-squant=1 -init=3": "squant" in words,
    }
    chosen = " ".join(option for option, applies in options.items() if applies)
    line = f"-b=1 -h=1 -prec={found[2]} {chosen} -s={{s}} -s_k={{keys}} -d={{d}} -d_v={{d_v}} "
    head = min(head, int(found[1]))
    choices = {
        "keys": [3 * keys, 3 * keys - 3],
        "s": [rows, rows - 3, 2 * rows],
        "d": [head, head - _SHORT_OF_A_TILE],
        "d_v": [values, values - _SHORT_OF_A_TILE],
    }
    return Recipe("tile_example_fmha_fwd", line + _FEW_LAUNCHES, choices, [{"s": 2 * rows - 3}])


def _layernorm(kernel: Kernel, found: re.Match[str]) -> Recipe:
    """A unit has a kernel for each vector that may divide a row. The longest rows take passes."""
    words, length = found[0].split("_"), int(found[3]) or 3 * 4096
    added = 1 if "pras" in words else 2 if "pra" in words else 0
    line = (
        f"-m=9 -n={{n}} -prec_i={found[1]} -prec_o={found[2] or found[1]} -fadd={added} "
        f"-xbias={int('xbias' in words)} -fquant={int('dquant' in words)} {_FEW_LAUNCHES}"
    )
    return Recipe("tile_example_layernorm2d_fwd", line, {"n": [length - n for n in (0, 4, 2, 1)]})


def _sample(kernel: Kernel, found: re.Match[str]) -> Recipe:
    return Recipe(
        "tile_example_attention", os.path.basename(found[0]).removeprefix("attention_"), {}
    )


def _value(kernel: Kernel, name: str) -> str | None:
    return next(iter(values_named(parameters_of(kernel), name).values()), None)


# By the path of the kernel's unit.
_RECIPES: list[tuple[str, Callable[[Kernel, re.Match[str]], Recipe | None]]] = [
    (r"example/01_gemm/(gemm_\w+)\.cpp$", _classic_gemm),
    (r"/device_gemm_xdl_universal_(\w+?)_([mk]{2}_[nk]{2})_mn\w*\.cpp$", _universal_gemm),
    (r"ck_tile/\d+_\w+/(gemm_basic|universal_gemm|batched_gemm)\.cpp$", _tile_gemm),
    (r"fmha_fwd_d(\d+)_([a-z0-9]+)_(batch|group)_b(\d+(?:x\d+){5})_\w+", _attention),
    (r"layernorm2d_fwd_([a-z]+\d+)(?:_([a-z]+\d+))??_n(\d+)\w*", _layernorm),
    (r"example/attention/attention_d\d+\w*", _sample),
]

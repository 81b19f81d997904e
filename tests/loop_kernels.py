"""Small kernels with loops, compiled by the real compiler."""

from support import call, compile_device, write

PROLOGUE = """
#define KERNEL(name, threads) extern "C" __attribute__((global)) \\
    __attribute__((amdgpu_flat_work_group_size(threads, threads))) \\
    void name(const float* __restrict__ in, float* __restrict__ out, \\
              const int* table, int n, int stride)
#define SHARED __attribute__((shared)) __attribute__((aligned(16)))
#define LOOP(i, count) _Pragma("clang loop unroll(disable)") for(int i = 0; i < count; ++i)
#define t int(__builtin_amdgcn_workitem_id_x())
#define BARRIER __builtin_amdgcn_fence(__ATOMIC_ACQ_REL, "workgroup"); __builtin_amdgcn_s_barrier()
typedef float f1;
typedef float f2 __attribute__((ext_vector_type(2)));
typedef float f4 __attribute__((ext_vector_type(4)));
typedef float f16 __attribute__((ext_vector_type(16)));
#define MFMA(a, b, sum) sum = __builtin_amdgcn_mfma_f32_32x32x2f32(a, b, sum, 0, 0, 0)
"""


def listing_of(folder, text, *flags, arch="gfx942", name="loops"):
    source = write(folder / f"{name}.hip", PROLOGUE + text)
    compile_device(source, folder / f"{name}.s", *flags, arch=arch)
    return folder / f"{name}.s"


def inspected(listing, kernel, **arguments):
    return call("inspect_kernel", source=str(listing), match=kernel, **arguments)


def main_loop(answer):
    (main,) = (loop for loop in answer["loops"] if loop["is_main"])
    return main


def line_with(listing, words):
    """Of the source beside the listing, as a location ends."""
    lines = listing.with_suffix(".hip").read_text().splitlines()
    (number,) = (n for n, line in enumerate(lines, 1) if words in line)
    return f"{listing.stem}.hip:{number}"


def reading(name, index, kind="f1", threads=256, count="n"):
    """A kernel whose loop reads `tile[index]`, with the lane `t` and the counter `i`."""
    return f"""KERNEL({name}, {threads}) {{
    SHARED {kind} tile[65536 / sizeof({kind})];
    tile[t] = in[t];
    BARRIER;
    {kind} sum = 0;
    LOOP(i, {count}) {{ sum = sum * sum + tile[{index}]; }} // in {name}.
    (({kind}*)out)[t] = sum;
}}
"""

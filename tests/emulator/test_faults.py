"""Each kind of fault, beside the nearest kernel that has none."""

import pytest

from support import emulate, write

MAIN = """
int main() {
  int host[1024];
  for (int n = 0; n < 1024; n++) host[n] = n;
  int *in, *out;
  hipMalloc(&in, sizeof host), hipMalloc(&out, sizeof host);
  hipMemcpy(in, host, sizeof host, hipMemcpyHostToDevice);
  LAUNCHES
  hipMemcpy(host, out, sizeof host, hipMemcpyDeviceToHost);
}
"""
HEAD = """#include <hip/hip_runtime.h>
#define KERNEL(name) __global__ __launch_bounds__(256) void name(const int* in, int* out)
#define LDS __shared__ int row[256]; const int t = threadIdx.x; const unsigned at = size_t(&row[t])
#define BARRIER asm volatile("s_barrier" ::: "memory")
#define LOAD_INTO_LDS asm volatile("s_mov_b32 m0, %0\\ns_nop 0\\nglobal_load_lds_dword %1, off" \\
  :: "s"(__builtin_amdgcn_readfirstlane(at)), "v"(in + t) : "memory")
#define WAIT(counter) asm volatile("s_waitcnt " #counter "(0)" ::: "memory")
"""
# The kind of fault, and a body whose first two lines have the fault's instructions.
FAULTY = {
    "no_barrier": ("lds_race", "row[t] = in[t];", "out[t] = row[255 - t];"),
    "written_while_read": (
        "lds_race",
        "row[t] = t; __syncthreads(); out[t] = row[255 - t]; WAIT(lgkmcnt);",
        "row[t] = in[t]; __syncthreads(); out[t + 256] = row[t ^ 1];",
    ),
    "wait_after_the_barrier": (
        "lds_race",
        'asm volatile("ds_write_b32 %0, %1" :: "v"(at), "v"(t) : "memory"); BARRIER;',
        "WAIT(lgkmcnt); out[t] = row[255 - t];",
    ),
    "load_waited_for_after_the_barrier": (
        "lds_race",
        "LOAD_INTO_LDS; BARRIER; WAIT(vmcnt);",
        "out[t] = row[255 - t];",
    ),
    "early_register": (
        "missing_wait",
        'int v; asm volatile("global_load_dword %0, %1, off" : "=v"(v) : "v"(in + t));',
        "out[t] = v * 3;",
    ),
    "early_lds": ("missing_wait", "LOAD_INTO_LDS;", "out[t] = row[t];"),
    "unwritten_lds": (
        "uninitialised",
        "if (t < 200) row[t] = t; __syncthreads(); int v = row[255 - t];",
        "out[t] = v;",
    ),
    "unwritten_memory": ("uninitialised", "int v = out[1000];", "out[t] = v + in[t];"),
    "one_past_the_end": ("out_of_bounds", "out[t] = in[t + 769];"),
    "before_the_start": ("out_of_bounds", "out[t - 1] = t;"),
    "past_its_lds": ("out_of_bounds", "row[t + in[1]] = t;", "__syncthreads(); out[t] = row[9];"),
    "some_waves_wait": ("barrier", "if (t < 128) BARRIER; out[t] = t; }", "KERNEL(idle) {"),
}
SOUND = {
    "with_a_barrier": "row[t] = in[t]; __syncthreads(); out[t] = row[255 - t];",
    "within_a_wave": "row[t] = in[t]; WAIT(lgkmcnt); out[t] = row[t ^ 63];",
    "the_same_values": "row[t % 64] = in[t % 64]; WAIT(lgkmcnt); out[t] = row[63 - t % 64];",
    "loaded_and_waited_for": "LOAD_INTO_LDS; WAIT(vmcnt); BARRIER; out[t] = row[255 - t];",
    "padding_thrown_away": (
        "if (t < 200) row[t] = t; __syncthreads();"
        'int v = row[t]; asm volatile("" : "+v"(v)); out[t] = t < 200 ? v : 0;'
    ),
    "with_roles": (
        'if (t < 128) { row[t] = t; WAIT(lgkmcnt); asm volatile("s_barrier; loads" ::: "memory"); }'
        "else { BARRIER; out[t] = row[t - 128]; __syncthreads(); }"
    ),
}


def program(tmp_path, bodies):
    kernels = "".join(f"KERNEL({name}) {{ LDS;\n{body}\n}}\n" for name, body in bodies.items())
    launches = "".join(
        f"hipMalloc(&out, sizeof host), {name}<<<1, 256>>>(in, out);"
        "hipMemcpy(host, out, sizeof host, hipMemcpyDeviceToHost);"
        for name in bodies
    )
    return write(tmp_path / "kernels.hip", HEAD + kernels + MAIN.replace("LAUNCHES", launches))


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faults")
    source = program(folder, {name: "\n".join(lines) for name, (_, *lines) in FAULTY.items()})
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KERNEL_USAGE_HOME", str(folder / "home"))
        return source.read_text().splitlines(), emulate(source)


@pytest.mark.parametrize("name", FAULTY)
def test_a_fault_has_its_kind_and_its_lines_although_the_program_ends_with_0(faulty, name):
    lines, answer = faulty
    kind, first = FAULTY[name][0], lines.index(f"KERNEL({name}) {{ LDS;") + 2
    (fault,) = (one for one in answer["faults"] if one["kernel"] == name)
    expected = {"out_of_bounds": [first], "barrier": [first, first]}.get(kind, [first, first + 1])
    assert (answer["verdict"], answer["exit_code"], fault["kind"]) == ("failed", 0, kind)
    assert fault["lines"] == [f"kernels.hip:{number}" for number in expected]
    assert len(fault["instructions"]) == len(expected)


def test_what_only_looks_like_a_fault_passes(tmp_path):
    answer = emulate(program(tmp_path, SOUND))
    assert (answer["verdict"], answer["faults"]) == ("passed", []), answer["summary"]
    assert [row["label"] for row in answer["launches"]] == [*SOUND]

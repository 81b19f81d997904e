"""How a program is built and run, and what each way of ending comes to."""

import json
import signal
import subprocess

import pytest

from support import (
    COMMAND,
    TARGET,
    append,
    call,
    cli,
    contents,
    edit,
    emulate,
    eventually,
    processes_naming,
    write,
)

PROGRAM = r"""#include <hip/hip_runtime.h>
extern "C" int hipGraphCreate(void**, unsigned);
__global__ void fill(int* out, int rounds) {
  extern __shared__ int table[];
  int value = threadIdx.x;
  for (int round = 0; round < rounds; round++) value = value * 5 + round;
  out[blockIdx.x * 64 + threadIdx.x] = value;
}
__global__ __launch_bounds__(64) void gather(const int* places, int* out) {
  extern __shared__ int table[];
  for (int n = threadIdx.x; n < 2048; n += 64) table[n] = n;
  out[threadIdx.x] = table[places[threadIdx.x]];
}
__global__ void unknown() { asm volatile("s_sendmsg 1"); }
__global__ void aborts(int* out) { if (threadIdx.x == 3) __builtin_trap(); }

int main(int argc, char** argv) {
  int *out, places[64];
  hipMalloc(&out, 1 << 20);
  auto is = [&](const char* what) { return !strcmp(argv[1], what); };
  if (is("idle")) return 0;
  fill<<<2, 64>>>(out, 3);
  if (is("says")) return printf("[%s] [%s]\n", argv[2], argv[3]), fclose(fopen("left", "w")), 3;
  if (is("errs")) puts("max err: 2, number of errors: 12, 0.3% wrong values");
  if (is("crashes")) *(volatile int*)nullptr = 1;
  if (is("unknown")) unknown<<<1, 64>>>();
  if (is("graph")) hipGraphCreate(nullptr, 0);
  if (is("aborts")) aborts<<<1, 64>>>(out);
  if (is("wide")) gather<<<1, 128, 8192>>>(out, out);
  if (is("huge")) fill<<<1 << 24, 64>>>(out, 100);
  if (is("greedy")) hipMalloc(&out, 1l << 36);
  if (is("endless")) for (volatile int n = 0;; n = 1) {}
  if (is("repeats")) for (int n = 0; n < 300; n++) fill<<<64, 64>>>(out, 2000);
  if (is("gathers")) {
    for (int n = 0; n < 64; n++) places[n] = n % 4 * 32;
    hipMemcpy(out, places, sizeof places, hipMemcpyHostToDevice);
    gather<<<dim3(1, 2, 3), 64, 20000>>>(out, out + 64);
  }
}
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write(tmp_path_factory.mktemp("program") / "own/program.hip", PROGRAM).parent


@pytest.fixture
def source(folder, monkeypatch):
    """The tests share one cache, so that it is compiled once."""
    monkeypatch.setenv("KERNEL_USAGE_HOME", str(folder.parent / "home"))
    return folder / "program.hip"


@pytest.mark.parametrize(
    ("word", "verdict", "exit_code", "cause"),
    [
        ("fine", "passed", 0, "2 other kernels did not run"),
        ("errs", "failed", 0, "has found wrong values"),
        ("crashes", "failed", -signal.SIGSEGV, "Segmentation fault"),
        ("aborts", "failed", None, "A kernel aborted"),
        ("wide", "failed", 0, "128 threads, and its kernel's launch bounds allow 64"),
        ("idle", "inconclusive", 0, "launched no kernel"),
        ("unknown", "inconclusive", None, "s_sendmsg"),
        ("graph", "inconclusive", None, "hipGraphCreate"),
        ("huge", "inconclusive", None, "Give `args` for a smaller problem"),
        ("greedy", "inconclusive", None, "it allocates 65,537 MiB"),
    ],
)
def test_each_ending_has_its_verdict_and_names_its_cause(source, word, verdict, exit_code, cause):
    answer = emulate(source, args=word)
    assert (answer["verdict"], answer["exit_code"]) == (verdict, exit_code)
    assert cause in answer["summary"]


def test_arguments_stay_text_and_nothing_is_left_beside_the_source(source):
    before = contents(source.parent)
    options = ["--local", "--compiler", "pypi", "--arch", "gfx942", "--format", "json"]
    done = cli("emulate", source, "--args", "says '$(a b)' *", *options, cwd=source.parent)
    answer = json.loads(done.stdout)
    assert (done.returncode, answer["exit_code"], answer["output"]) == (1, 3, "[$(a b)] [*]\n")
    assert any("meaningless" in warning for warning in answer["warnings"])
    assert contents(source.parent) == before


def test_another_gpu_and_a_time_out_are_inconclusive(source):
    assert "gfx1100" in emulate(source, args="fine", arch="gfx1100")["summary"]
    answer = emulate(source, args="endless", run_timeout=1)
    assert (answer["verdict"], "did not end in 1 s" in answer["summary"]) == ("inconclusive", True)
    assert not processes_naming("program.so\0program.hip\0endless")


def test_ctrl_c_ends_the_program_too(source):
    options = ["--local", "--compiler", "pypi", "--arch", "gfx942", "--args", "endless cancelled"]
    with subprocess.Popen([*COMMAND, "emulate", source, *options], stderr=subprocess.PIPE) as tool:
        eventually(lambda: processes_naming("endless\0cancelled"))
        tool.send_signal(signal.SIGINT)
        assert b"Traceback" not in tool.communicate()[1]
    eventually(lambda: not processes_naming("endless\0cancelled"))


def test_launches_that_repeat_are_run_once(source, monkeypatch):
    from kernel_usage.emulator import device

    runs, real = [], device.run_launch
    monkeypatch.setattr(device, "run_launch", lambda *given: runs.append(1) or real(*given))
    answer = emulate(source, args="repeats")
    assert ([row["times"] for row in answer["launches"]], len(runs)) == ([1, 300], 2)


def test_a_launch_tells_its_sizes_and_the_conflicts_that_depend_on_data(source):
    answer = emulate(source, args="gathers")
    row = answer["launches"][1]
    assert (row["grid"], row["workgroup"], row["dynamic_lds"]) == ([1, 2, 3], [64, 1, 1], 20000)
    # Three such workgroups of one wave fit 64 KiB, and they are spread over four SIMDs.
    assert row["occupancy"] == 1
    # Each half of a wave asks bank 0 for four words, where one cycle could have served it.
    assert (row["bank_conflict"], row["lds_conflict_cycles"]) == (4, 6 * 2 * 3)
    assert (row["counts"]["lds_reads"], row["counts"]["global_stores"]) == (6, 6)
    inspected = call("inspect_kernel", source=answer["run_id"], match="gather")
    assert max(access["ways"] for access in inspected["lds_accesses"]) == 4
    assert "20,000" in " ".join(inspected["notes"])


def test_of_many_units_only_those_that_the_run_calls_are_compiled(project):
    generator = project / "example/attention/generate.py"
    edit(generator, "(32, 64, 128)", "(32, 64, 128, 8, 16, 24)")
    append(generator, 'Path(folder, "attention_d24.cpp").write_text("#error not needed")')
    before = contents(project)
    answer = emulate(TARGET, repo=project, args="d64_dropout")
    assert (answer["verdict"], answer["output"]) == (
        "passed",
        "d64_dropout: 0 of 256 values are wrong\n",
    )
    assert "12 of its 14 units were not needed" in answer["summary"]
    assert contents(project) == before


def test_what_is_no_program_is_refused_with_the_remedy(project, tmp_path):
    options = ["--local", "--compiler", "pypi", "--arch", "gfx942"]
    done = cli("emulate", "utility", "--repo", project, *options)
    assert (done.returncode, "utility is not one executable" in done.stderr) == (2, True)
    lone = write(tmp_path / "lone.hip", "#include <hip/hip_runtime.h>\n__global__ void idle() {}")
    assert "It has no `main`" in emulate(lone)["summary"]


def test_in_a_container_it_runs_with_the_real_hip_headers(project, start_container):
    container = start_container("-v", f"{project}:{project}")
    answer = call(
        "emulate", target=TARGET, repo=str(project), container=container, arch="gfx942", args="d32"
    )
    assert answer["verdict"] == "passed", answer["summary"]

"""What profilers save: Nsight Compute's CSV, rocprof's files, and PyTorch's traces."""

import contextlib
import gzip
import json
import shutil
import sqlite3

import pytest

from kernel_usage.model.errors import UsageError
from support import DATA, by_label, call, contents, write

FAULTS = DATA / "faults"
ROCPD = """
    CREATE TABLE rocpd_info_agent_7f (id, guid, name);
    CREATE TABLE rocpd_info_kernel_symbol_7f (id, guid, kernel_name, sgpr_count, arch_vgpr_count,
        accum_vgpr_count, group_segment_size, private_segment_size);
    CREATE TABLE rocpd_kernel_dispatch_7f (guid, agent_id, kernel_id, group_segment_size,
        private_segment_size, workgroup_size_x, workgroup_size_y, workgroup_size_z);
    INSERT INTO rocpd_info_agent_7f VALUES (2, 'g', 'gfx942');
    INSERT INTO rocpd_info_kernel_symbol_7f VALUES (1, 'g', 'blend.kd', 48, 96, 32, 0, 0),
        (2, 'g', 'never_launched.kd', 16, 8, 0, 0, 0);
    INSERT INTO rocpd_kernel_dispatch_7f VALUES ('g', 2, 1, 8192, 12, 64, 4, 1),
        ('g', 2, 1, 8192, 12, 64, 4, 1);
"""


def database(path, script):
    path.parent.mkdir(exist_ok=True)
    with contextlib.closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)
    return path


def test_a_dispatch_may_name_its_gpu_through_a_track(tmp_path):
    tracks = "CREATE TABLE rocpd_track_7f (id, guid, agent_id);"
    tracks += "INSERT INTO rocpd_track_7f VALUES (5, 'g', 2);"
    script = ROCPD.replace("guid, agent_id,", "guid, track_id,").replace("('g', 2,", "('g', 5,")
    (kernel,) = call("report", source=database(tmp_path / "a.db", script + tracks))["kernels"]
    assert (kernel["arch"], kernel["lds_size"]) == ("gfx942", 8192)


def test_one_halved_row_puts_the_whole_file_in_doubt():
    kernels = by_label(call("report", source=FAULTS / "halved.csv", arch="gfx950"))
    printed = {"blend": 20, "stencil": 64, "pack": 48}
    assert all(kernels[name]["vgprs"] in (None, 2 * vgprs) for name, vgprs in printed.items())


def test_nsights_details_page():
    (kernel,) = call("report", source=FAULTS / "ncu.csv")["kernels"]
    assert (kernel["label"], kernel["registers"]) == ("transpose_tiles", 46)


def test_nsights_raw_page(tmp_path):
    text = (
        '==PROF== Connected to process 7\n"ID","Kernel Name","Block Size","CC",'
        '"launch__registers_per_thread","launch__shared_mem_per_block_static"\n'
        '"","","","","register/thread","byte/block"\n'
        '"0","scale(float *)","(128, 2, 1)","9.0","40","4,224"\n'
    )
    answer = call("report", source=write(tmp_path / "raw.csv", text))
    (kernel,) = answer["kernels"]
    assert (answer["arch"], kernel["registers"], kernel["shared_memory"]) == ("sm_90", 40, 4224)


def test_rocprofv3s_database_alone_or_in_its_folder(tmp_path):
    path = database(tmp_path / "out/12_results.db", ROCPD)
    before = contents(path.parent)
    for source in (path, path.parent):
        answer = call("report", source=source)
        (kernel,) = answer["kernels"]
        assert (answer["arch"], kernel["label"]) == ("gfx942", "blend")
        assert (kernel["lds_size"], kernel["scratch_size"], kernel["occupancy"]) == (8192, 12, 4)
    assert contents(path.parent) == before


def test_another_database_is_refused_with_the_remedy(tmp_path):
    with pytest.raises(UsageError, match="--kernel-trace"):
        call("report", source=database(tmp_path / "x.db", "CREATE TABLE notes (text)"))


def test_a_workload_folder_is_read_by_its_joined_table(tmp_path):
    write(tmp_path / "workload/MI350/sysinfo.csv", "name,gpu_arch\nrun,gfx950\n")
    shutil.copy(FAULTS / "halved.csv", tmp_path / "workload/MI350/pmc_perf.csv")
    answer = call("report", source=tmp_path / "workload")
    assert (answer["arch"], set(by_label(answer))) == ("gfx950", {"blend", "stencil", "pack"})


def times_in(source, **arguments):
    kernels = call("report", source=source, **arguments)["kernels"]
    return [(one["label"], one["time_us"], one["calls"], one["time_share"]) for one in kernels]


def trace_of(*launches, **others):
    events = [{"ph": "X", "cat": "kernel", "name": name, "dur": took} for name, took in launches]
    events.append({"ph": "X", "cat": "cpu_op", "name": "aten::add", "dur": 900})
    return json.dumps({**others, "traceEvents": events})


LAUNCHES = [("fill", 10), ("blend.kd", 20), ("blend.kd", 10)]
TOTALS = [("blend", 30, 2, 0.75), ("fill", 10, 1, 0.25)]
PROFILES = {
    "trace.json": trace_of(*LAUNCHES),
    "kernel_stats.csv": '"Name","Calls","TotalDurationNs","AverageNs"\n'
    '"fill",1,10000,10000.0\n"blend",2,30000,15000.0\n',
    "kernel_trace.csv": "Kernel_Name,LDS_Block_Size,Start_Timestamp,End_Timestamp\n"
    "fill,0,0,10000\nblend,0,10000,30000\nblend,0,30000,40000\n",
    "counters.csv": "Kernel_Name,LDS_Block_Size,Counter_Name,Start_Timestamp,End_Timestamp\n"
    "fill,0,A,0,10000\nfill,0,B,0,10000\nblend,0,A,10000,30000\nblend,0,A,30000,40000\n",
    "ncu.csv": '"ID","Kernel Name","launch__registers_per_thread","gpu__time_duration.sum"\n'
    ",,register/thread,us\n0,fill,8,10.00\n1,blend,40,20.00\n2,blend,40,10.00\n",
}


@pytest.mark.parametrize("name", PROFILES)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_every_profile_is_sorted_by_its_total_times(name, encoding, tmp_path):
    (tmp_path / name).write_text(PROFILES[name], encoding=encoding)
    assert times_in(tmp_path / name) == TOTALS


def test_times_survive_saving_and_add_up_over_ranks(tmp_path):
    for rank in (0, 1):
        write(tmp_path / f"rank{rank}.json", PROFILES["trace.json"])
    saved = [tmp_path / "report.json", tmp_path / "report.csv"]
    call("report", source=tmp_path / "rank0.json", save=saved)
    assert [*map(times_in, saved)] == [TOTALS, TOTALS]
    assert times_in(tmp_path / "rank*.json") == [("blend", 60, 4, 0.75), ("fill", 20, 2, 0.25)]


def test_a_database_has_times(tmp_path):
    script = ROCPD.replace("size_z)", "size_z, start, end)").replace("4, 1)", "4, 1, 500, 2000)")
    assert times_in(database(tmp_path / "a.db", script)) == [("blend", 3, 2, 1)]


def test_a_packed_trace_on_one_long_line_names_its_gpu_and_no_figure(tmp_path):
    devices = [{"name": "", "computeMajor": 9, "computeMinor": 5}]
    text = trace_of(*LAUNCHES, deviceProperties=devices, notes=[str(n) for n in range(2_000_000)])
    (tmp_path / "trace.json.gz").write_bytes(gzip.compress(text.encode(), 1))
    answer = call("report", source=tmp_path / "trace.json.gz")
    assert len(text) > 16 << 20
    assert (answer["arch"], answer["total"], answer["kernels"][0]["vgprs"]) == ("gfx950", 2, None)


def test_findings_say_how_much_of_the_time_they_concern(tmp_path):
    text = (FAULTS / "rocprofv3-results.json").read_text().replace("2700", "4100")
    text = text.replace('{"pid":10}', f'{{"pid":10,"node":{(1 << 64) - 1}}}')
    answer = call("report", source=write(tmp_path / "results.json", text))
    assert [(one["label"], one["scratch_size"]) for one in answer["kernels"]] == [
        ("fill", 0),
        ("blend", 96),
    ]
    assert (answer["arch"], answer["findings"][0]["time_share"]) == ("gfx942", 0.25)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (PROFILES["trace.json"][:-20], "cut off"),
        (trace_of(), "ProfilerActivity.CUDA"),
        (trace_of(("fill", None)), "not as the profiler writes it"),
        ('{"rocprofiler-sdk-tool": [{"agents": []}]}', "--kernel-trace"),
        ("Name,Calls,TotalDurationNs\nhipMalloc,1,5\n", "not of kernels"),
    ],
)
def test_a_profile_that_cannot_serve_is_refused_with_the_cause(text, cause, tmp_path):
    with pytest.raises(UsageError, match=cause):
        call("report", source=write(tmp_path / "profile", text))

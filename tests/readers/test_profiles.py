"""What profilers save: Nsight Compute's CSV, rocprof's, and rocprofv3's database."""

import contextlib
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

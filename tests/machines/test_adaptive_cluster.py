"""A cluster that starts workers only when it sees tasks, as dask-jobqueue's `adapt` does."""

import subprocess
import sys

from support import DATA, call, need

CLUSTER = """
import sys
from distributed import LocalCluster

if __name__ == "__main__":
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with LocalCluster(n_workers=0, threads_per_worker=1, **options) as cluster:
        cluster.adapt(minimum=0, maximum=1, interval="100ms")
        print(cluster.scheduler_address, flush=True)
        sys.stdin.read()
"""


def test_it_gets_a_worker(tmp_path):
    (tmp_path / "cluster.py").write_text(CLUSTER)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, tmp_path / "cluster.py"], cwd=tmp_path, **pipes) as dask:
        place = {"local": True, "compiler": need("clang++-22"), "arch": "gfx942"}
        address = dask.stdout.readline().strip()
        answer = call("analyze", target=DATA / "faults/bounds.hip", cluster=address, **place)
    assert [kernel["label"] for kernel in answer["kernels"]] == ["scale_rows"]

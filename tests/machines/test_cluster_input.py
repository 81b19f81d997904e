"""What is given as `cluster`, and what comes back from one, may be anything."""

import contextlib
import importlib.util
import json
import zlib

import pytest

from kernel_usage.machines.cluster.address import check_cluster
from kernel_usage.model import wire
from kernel_usage.model.cluster import ParcelResults
from kernel_usage.model.compiling import CompileResult
from kernel_usage.model.errors import UsageError
from kernel_usage.model.protocol import Reply
from kernel_usage.worker.remote.replies import BadReply, parcel_results
from kernel_usage.worker.toolchains.amd_kernels import kernels_of
from support import analyze, compiler_says, figures, write


@pytest.mark.parametrize(
    ("given", "is_refused"),
    [
        ("localhost:8786", False),
        ("tcp://127.0.0.1:8786", False),
        ("tcp://[::1]:8786", False),
        ("tls://head.example:8786", False),
        ("head.example:8786", True),
    ],
)
def test_a_plain_address_of_another_host_has_to_be_asked_for(given, is_refused, tmp_path):
    file = write(tmp_path / "scheduler.json", json.dumps({"address": given}))
    assert check_cluster(str(file), True) == check_cluster(given, True)
    refusal = pytest.raises(UsageError, match=r"nothing was sent.*`unencrypted`")
    with refusal if is_refused else contextlib.nullcontext():
        check_cluster(str(file), may_be_unencrypted=False)


def test_each_refusal_names_its_remedy(project, tmp_path, monkeypatch):
    refusals = {
        str(tmp_path / "none.json"): "There is no scheduler file",
        str(write(tmp_path / "list.json", "[]")): "is not a Dask scheduler file",
        "tcp://no-port": "is not a Dask scheduler's address",
    }
    for given, message in refusals.items():
        with pytest.raises(UsageError, match=message):
            analyze(project, cluster=given)
    with pytest.raises(UsageError, match="`cluster` needs `mode` device"):
        analyze(project, cluster="localhost:1", mode="full")
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(UsageError, match="its `cluster` extra"):
        check_cluster("localhost:8786", False)


@pytest.fixture
def reply(built, log):
    """A node's reply for a real compile, as JSON."""
    kernels = kernels_of(log, (built / "kernels.s").read_text(), "gfx942")
    kernels[0].code["file"] = "/etc/passwd"
    results = ParcelResults([CompileResult(None, log, kernels)], [["/usr/a.h"]], [0], {})
    return wire.encode(Reply(results)).decode()


def test_a_sound_reply_keeps_its_figures_but_names_no_file_of_ours(reply, log):
    (result,) = parcel_results(zlib.compress(reply.encode()), 1).results
    assert figures(result.kernels) == compiler_says(log)
    assert "file" not in result.kernels[0].code


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"vgprs":', '"vgprs":"many","registers":'),
        ('"lds_size":', '"lds_size":-1,"barriers":'),
        ('"header_list_of":[0]', '"header_list_of":[7]'),
        ('"header_list_of":[0]', '"header_list_of":[0,0]'),
        ('"seconds":0.0', '"seconds":NaN'),
        ("/usr/a.h", "/dev/zero"),
        ('"$":"CompileResult"', '"$":"Popen"'),
        ('"$":"Reply"', '"$":"Note"'),
        ("{", "["),
    ],
)
def test_a_damaged_reply_is_refused(old, new, reply):
    assert old in reply
    with pytest.raises(BadReply):
        parcel_results(zlib.compress(reply.replace(old, new).encode()), 1)

import pytest

from kernel_usage.machines.machine import LocalMachine
from kernel_usage.machines.worker_client import Worker
from kernel_usage.model import protocol, wire
from kernel_usage.model.compiling import CompileResult, Roots
from kernel_usage.model.errors import Failure, FailureKind
from kernel_usage.model.kernel import Kernel
from kernel_usage.model.spec import BuildSpec, Side
from kernel_usage.worker import service
from support import TARGET


def test_a_message_comes_back_with_its_types():
    kernel = Kernel("k", vgprs=0, code={"mix": {"vector": 1}})
    failure = Failure(FailureKind.TIMED_OUT, "caf\udce9\n")
    result = CompileResult(failure, kernels=[kernel], object_code=b"\0\xff", inputs=["a"])
    line = wire.encode(protocol.Reply([result]))
    assert (wire.decode(line), b"\n" in line) == (protocol.Reply([result]), False)
    assert wire.decode(line).value[0].failure.kind is FailureKind.TIMED_OUT


@pytest.mark.parametrize("line", [b'{"$":"Path"}', b'{"$":"Note","other":1}', b'{"$":"Note"'])
def test_nothing_but_a_message_can_be_made(line):
    with pytest.raises(ValueError, match=r"not a message|Expecting"):
        wire.decode(line)


def test_the_worker_has_a_handler_for_every_request():
    alone = set(protocol.Request.__subclasses__()) - {protocol.AboutProject}
    assert set(service.Service(None, None)._handlers) == alone
    about_projects = {*service._ON_PROJECT, *service._ON_UNITS, protocol.StartProgram}
    assert about_projects == set(protocol.AboutProject.__subclasses__())


def test_a_portable_path_means_the_same_file_in_another_checkout():
    here, there = Roots("/src", "/src/out", "/d"), Roots("/other", "/b", "/e")
    moved = {"-I/src/x": "-I/other/x", "/src/out/y": "/b/y", "/src": "/other", "/src2/z": "/src2/z"}
    assert {text: there.local(here.portable(text)) for text in moved} == moved


def test_requests_about_a_project_may_come_in_any_order(project, clang, tmp_path):
    side = Side(compiler=clang, arch="gfx942")
    orders = [
        protocol.WorkOrder(BuildSpec(target=target), side, "ck", str(project))
        for target in (TARGET, "utility")
    ]
    requests = [
        kind(order) for order in orders for kind in (protocol.PlanUnits, protocol.ListUnits)
    ]
    with Worker(LocalMachine()) as first:
        forwards = [first.call(request) for request in requests]
    with Worker(LocalMachine()) as second:
        assert [second.call(request) for request in reversed(requests)] == forwards[::-1]
    assert len(forwards[1].chosen) == len(forwards[0].units) > len(forwards[3].chosen)

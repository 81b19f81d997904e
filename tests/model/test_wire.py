import pytest

from kernel_usage.model import protocol, wire
from kernel_usage.model.compiling import CompileResult, Roots
from kernel_usage.model.errors import Failure, FailureKind
from kernel_usage.model.kernel import Kernel
from kernel_usage.worker.service import Service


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
    assert set(Service(None, None)._handlers) == set(protocol.Request.__subclasses__())


def test_a_portable_path_means_the_same_file_in_another_checkout():
    here, there = Roots("/src", "/src/out", "/d"), Roots("/other", "/b", "/e")
    moved = {"-I/src/x": "-I/other/x", "/src/out/y": "/b/y", "/src": "/other", "/src2/z": "/src2/z"}
    assert {text: there.local(here.portable(text)) for text in moved} == moved

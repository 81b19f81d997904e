"""Forks this process's local workers from one that has imported their code.

Importing is a third of a small build, and the tests make hundreds. Commands, servers and
containers still start their workers as they do for users.
"""

import multiprocessing
import os

from kernel_usage.machines import machine

_FORKING = multiprocessing.get_context("forkserver")
_FORKING.set_forkserver_preload(["kernel_usage.worker.main"])
_START = """
import os, sys
os.setsid()
os.chdir("/")
os.environ.clear()
os.environ.update(environment)
for number, end in enumerate([requests, replies, replies]):
    os.dup2(end.fileno(), number)
requests.close()
replies.close()
sys.stdin, sys.stdout = open(0), open(1, "w")
"""


class ForkedPipe(machine._ProcessPipe):
    def __init__(self, program):
        (requests, sending), (receiving, replies) = _FORKING.Pipe(False), _FORKING.Pipe(False)
        names = {"environment": dict(os.environ), "requests": requests, "replies": replies}
        self._process = _FORKING.Process(target=exec, args=(_START + program, names))
        with requests, sending, receiving, replies:
            self._process.start()
            self._input = os.fdopen(os.dup(sending.fileno()), "wb")
            self._output = os.fdopen(os.dup(receiving.fileno()), "rb")
        self._process.wait = lambda: self._process.join() or self._process.exitcode

"""Reads what `ptxas -v` prints, in its old and new forms."""

import re

from kernel_usage.analysis.overview import plural
from kernel_usage.model.kernel import Evidence, Kernel
from kernel_usage.parse.build_output import lines_with

_LINE = re.compile(
    r"Compiling entry function '(?P<entry>[^'\n]+)'(?: for '(?P<arch>sm_\w+)')?"
    r"|Function properties for (?P<function>\S+)"
    r"|(?<!\d)(?P<frame>\d+) bytes stack frame, (?P<stores>\d+) bytes spill stores, "
    r"(?P<loads>\d+) bytes spill loads"
    r"|Used (?P<registers>\d+) registers(?P<rest>.*)(?P<line_end>\n?)"
)
_UNBOUNDED = "Stack size for entry function '"


class PtxasLog:
    """Lines carry no kernel's name, so figures count only while just one kernel waits for them."""

    def __init__(self) -> None:
        self._kernels: list[Kernel] = []
        self._awaiting_use: list[Kernel] = []
        self._awaiting_frame: list[str] = []
        self._unbounded: set[str] = set()
        self._spilling_functions: set[str] = set()
        self._is_mixed = False
        self._damaged = 0

    def read(self, text: str) -> None:
        if not self._awaiting_use and "ptxas" not in text and "stack frame" not in text:
            return
        for warning in lines_with(_UNBOUNDED, text):
            self._unbounded.add(warning.partition(_UNBOUNDED)[2].partition("'")[0])
        for line in _LINE.finditer(text):
            if line["entry"]:
                self._kernels.append(Kernel(line["entry"], arch=line["arch"], vendor="nvidia"))
                self._awaiting_use.append(self._kernels[-1])
                self._is_mixed |= len(self._awaiting_use) > 1
            elif line["function"]:
                self._awaiting_frame.append(line["function"])
                self._is_mixed |= len(self._awaiting_frame) > 1
            elif line["frame"]:
                self._take_frame(line)
            else:
                self._take_use(line)
            self._is_mixed &= bool(self._awaiting_use or self._awaiting_frame)

    def finish(self) -> Evidence:
        for kernel in self._kernels:
            kernel.dynamic_stack = kernel.kernel in self._unbounded
        evidence = Evidence(self._kernels)
        if damaged := self._damaged + len(self._awaiting_use):
            evidence.gaps.append(
                f"{plural(damaged, 'ptxas block')} cut off or mixed with others; only certain "
                "figures are kept. Build with one job, or report on the binary."
            )
        if self._spilling_functions:
            evidence.notes.append(
                f"Spills in {plural(len(self._spilling_functions), 'device function')}, such as "
                f"{min(self._spilling_functions)[:80]}, are not in their callers' figures."
            )
        return evidence

    def _take_frame(self, line: re.Match[str]) -> None:
        function = self._awaiting_frame.pop() if self._awaiting_frame else None
        if function is None or self._is_mixed:
            return
        if self._awaiting_use and self._awaiting_use[0].kernel == function:
            kernel = self._awaiting_use[0]
            kernel.stack_frame, kernel.spill_stores, kernel.spill_loads = map(
                int, line.group("frame", "stores", "loads")
            )
        elif int(line["stores"]):
            self._spilling_functions.add(function)

    def _take_use(self, line: re.Match[str]) -> None:
        kernel = self._awaiting_use.pop() if self._awaiting_use else None
        if kernel is None or self._is_mixed:
            self._damaged += 1
            return
        kernel.registers = int(line["registers"])
        barriers = re.search(r"used (\d+) barriers", line["rest"])
        kernel.barriers = int(barriers[1]) if barriers else None
        # Old versions write "24+16 bytes smem", the second part being the kernel's parameters.
        shared = re.search(r"(\d+)(?:\+\d+)? bytes smem", line["rest"])
        if shared or line["line_end"] or "cmem" in line["rest"]:
            kernel.shared_memory = int(shared[1]) if shared else 0

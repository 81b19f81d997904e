"""Reads what `ptxas -v` and `nvlink -v` print, in their old and new forms.

With `-rdc=true` the figures are final only after the link, so the lines of nvlink replace those of
ptxas. A log with only the warnings of `--warn-on-spills` is incomplete.
"""

import re

from kernel_usage.model.kernel import Evidence, Kernel
from kernel_usage.model.words import plural

_NUMBER = r"(?<![0-9])[0-9]{1,15}"
_ARCH = r"sm_[0-9]{2,3}[af]?"
_LINE = re.compile(
    rf"Compiling entry function '(?P<entry>[^'\n]+)'(?: for '(?P<arch>{_ARCH})')?"
    r"|Function properties for '(?P<linked>[^'\n]+)':"
    r"|Function properties for (?P<function>\S+)"
    rf"|(?P<frame>{_NUMBER}) bytes stack frame, (?P<stores>{_NUMBER}) bytes spill stores, "
    rf"(?P<loads>{_NUMBER}) bytes spill loads"
    rf"|(?P<used>[Uu])sed (?P<registers>{_NUMBER}) registers(?P<rest>.*)(?P<line_end>\n?)"
)
_UNBOUNDED_STACK = re.compile(r"Stack size for entry function '([^'\n]+)'")
_SPILL_WARNING = re.compile(
    r"Registers are spilled to local memory in function '([^'\n]+)'"
    rf"(?:, ({_NUMBER}) bytes spill stores, ({_NUMBER}) bytes spill loads)?"
)
_PERFORMANCE_LOSS = re.compile(r"Potential Performance Loss: (.*)")
_IN_FUNCTION = re.compile(r" (?:in|for) (?:the )?function '([^'\n]+)'")
_SIGNS = ("ptxas", "nvlink", "stack frame")
_SYSTEM_SHARED_BYTES = 1024
_FIRST_SM_THAT_COUNTS_IT = 90


class PtxasLog:
    """Collects the kernels of a log that is given to it in pieces of whole lines.

    The lines with figures carry no kernel's name, and a parallel build mixes them. So figures
    count only while just one kernel waits for them.
    """

    def __init__(self, assumed_arch: str | None = None) -> None:
        self._assumed_arch = assumed_arch  # nvlink names its target only if it has several
        self._kernels: dict[str, list[Kernel]] = {}
        self._awaiting_use: list[Kernel] = []
        self._awaiting_frame: list[str] = []
        self._awaiting_link: list[str] = []
        self._is_mixed = False
        self._damaged = 0
        self._functions: set[str] = set()
        self._spilling_functions: set[str] = set()
        self._unbounded: set[str] = set()
        self._spill_warnings: dict[tuple[str, str, str], None] = {}  # a set that keeps its order
        self._performance_losses: dict[str, set[str]] = {}

    def read(self, text: str) -> None:
        """Takes the next piece."""
        if not self._awaiting_use and not any(sign in text for sign in _SIGNS):
            return
        self._read_warnings(text)
        for line in _LINE.finditer(text):
            if line["entry"]:
                self._awaiting_use.append(self._add_kernel(line["entry"], line["arch"]))
            elif line["function"]:
                self._functions.add(line["function"])
                self._awaiting_frame.append(line["function"])
            elif line["linked"]:
                self._awaiting_link.append(line["linked"])
            elif line["frame"]:
                self._take_frame(line)
            elif line["used"] == "U":
                self._take_compiled_use(line)
            elif " stack" in line["rest"]:
                self._take_linked_use(line)
            self._update_mixed()

    def finish(self) -> Evidence:
        """The kernels, and what must be said about them."""
        evidence = Evidence([kernel for kernels in self._kernels.values() for kernel in kernels])
        for kernel in evidence.kernels:
            kernel.dynamic_stack = kernel.kernel in self._unbounded
        if damaged := self._damaged + len(self._awaiting_use) + len(self._awaiting_link):
            evidence.gaps.append(
                f"{plural(damaged, 'ptxas block')} cut off or mixed with others; only certain "
                "figures are kept. Build with one job, or report on the binary."
            )
        self._add_functions_known_from_warnings(evidence)
        if self._spilling_functions:
            evidence.notes.append(
                f"Spills in {plural(len(self._spilling_functions), 'device function')}, such as "
                f"{min(self._spilling_functions)[:80]}, are not in their callers' figures."
            )
        for loss, functions in self._performance_losses.items():
            where = f" in {plural(len(functions), 'function')}, such as {min(functions)[:80]}"
            evidence.notes.append(f"ptxas warns of lost performance{where}: {loss}.")
        return evidence

    def _add_kernel(self, symbol: str, arch: str | None) -> Kernel:
        kernel = Kernel(symbol, arch=arch, vendor="nvidia")
        self._kernels.setdefault(symbol, []).append(kernel)
        return kernel

    def _update_mixed(self) -> None:
        """Lines are mixed from when two blocks are open until none is."""
        waiting = max(len(self._awaiting_use), len(self._awaiting_frame), len(self._awaiting_link))
        self._is_mixed = waiting > 1 or (self._is_mixed and waiting > 0)

    def _read_warnings(self, text: str) -> None:
        self._unbounded.update(_UNBOUNDED_STACK.findall(text))
        self._spill_warnings.update(dict.fromkeys(_SPILL_WARNING.findall(text)))
        for message in _PERFORMANCE_LOSS.findall(text):
            named = _IN_FUNCTION.search(message)
            loss = _IN_FUNCTION.sub("", message).strip(" .")[:300]
            self._performance_losses.setdefault(loss, set()).add(named[1] if named else "?")

    def _take_frame(self, line: re.Match[str]) -> None:
        function = self._awaiting_frame.pop() if self._awaiting_frame else None
        if function is None or self._is_mixed:
            return
        if self._awaiting_use and self._awaiting_use[0].kernel == function:
            kernel = self._awaiting_use[0]
            kernel.stack_frame = int(line["frame"])
            kernel.spill_stores, kernel.spill_loads = int(line["stores"]), int(line["loads"])
        elif int(line["stores"]):
            self._spilling_functions.add(function)

    def _take_compiled_use(self, line: re.Match[str]) -> None:
        kernel = self._awaiting_use.pop() if self._awaiting_use else None
        if kernel is None or self._is_mixed:
            self._damaged += 1
            return
        kernel.registers = int(line["registers"])
        kernel.barriers = _number_before(" barriers", line["rest"])
        kernel.shared_memory = _shared_memory(line)
        # The kernel's own frame leaves out those of the functions that it calls.
        with_callees = _number_before(" bytes cumulative stack size", line["rest"])
        if with_callees is not None:
            kernel.stack_frame = with_callees

    def _take_linked_use(self, line: re.Match[str]) -> None:
        """With -rdc=true, ptxas sees no callees. nvlink's figures replace its own."""
        symbol = self._awaiting_link.pop() if self._awaiting_link else None
        if symbol is None or self._is_mixed:
            self._damaged += 1
            return
        target = re.search(rf"\(target: ({_ARCH})\)", line["rest"])
        for kernel in self._linked_kernels(symbol, target[1] if target else None):
            kernel.registers = int(line["registers"])
            kernel.barriers = _number_before(" barriers", line["rest"])
            kernel.stack_frame = _number_before(" stack", line["rest"])
            kernel.shared_memory, kernel.approximate = None, ()
            if (shared := _shared_memory(line)) is not None:
                take_linked_shared_memory(kernel, shared)
            if symbol in self._unbounded:
                kernel.stack_frame = None  # nvlink prints 0 for it
            elif kernel.stack_frame == 0:
                kernel.spill_stores = kernel.spill_loads = 0  # they would need a stack

    def _linked_kernels(self, symbol: str, target: str | None) -> list[Kernel]:
        """The kernels that a line of nvlink is about; a new one if ptxas did not name it."""
        compiled = self._kernels.get(symbol, [])
        archs = {kernel.arch for kernel in compiled}
        arch = target or (archs.pop() if len(archs) == 1 else self._assumed_arch)
        matching = [kernel for kernel in compiled if kernel.arch == arch]
        return matching or [self._add_kernel(symbol, arch)]

    def _add_functions_known_from_warnings(self, evidence: Evidence) -> None:
        """Without -v, a log has at most the warnings of --warn-on-spills."""
        listed = self._functions | set(self._kernels)
        warned = [warning for warning in self._spill_warnings if warning[0] not in listed]
        for symbol, stores, loads in warned:
            kernel = Kernel(symbol, vendor="nvidia")
            if stores:
                kernel.spill_stores, kernel.spill_loads = int(stores), int(loads)
            evidence.kernels.append(kernel)
        if warned:
            evidence.gaps.append(
                "Some of the log has only spill warnings, which name no kernel that does not spill "
                "and may name device functions. Build with -Xptxas -v for all the figures."
            )


def take_linked_shared_memory(kernel: Kernel, shared: int) -> None:
    """Sets a linked kernel's figure, which from sm_90 on counts the system's own kilobyte too."""
    kernel.shared_memory = shared
    if shared < _SYSTEM_SHARED_BYTES:
        return
    if kernel.arch is None:
        kernel.approximate = (*kernel.approximate, "shared_memory")
    elif int(re.sub(r"\D", "", kernel.arch) or 0) >= _FIRST_SM_THAT_COUNTS_IT:
        kernel.shared_memory = shared - _SYSTEM_SHARED_BYTES


def _number_before(words: str, text: str) -> int | None:
    found = re.search(rf"({_NUMBER}){words}", text)
    return int(found[1]) if found else None


def _shared_memory(line: re.Match[str]) -> int | None:
    # Old versions write "24+16 bytes smem", the second part being the kernel's parameters.
    shared = _number_before(r"(?:\+\d+)? bytes smem", line["rest"])
    is_whole_line = line["line_end"] or "cmem" in line["rest"]
    return 0 if shared is None and is_whole_line else shared  # ptxas leaves out a 0

"""The processor time to search a kernel that is nothing but hazards, and to compile it."""

import resource
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.measure import show
from kernel_usage.isa.hazards.search import HazardSearch
from kernel_usage.model.kernel import Kernel
from kernel_usage.parse.amd.assembly import amd_function, function_texts
from support import DATA, compile_device


def add_arguments(parser):
    parser.add_argument("--loads", type=int, default=1000, help="in the one kernel")


def run(arguments):
    with tempfile.TemporaryDirectory() as folder:
        listing = Path(folder, "hazards.s")
        began = _seconds_of_children()
        compile_device(DATA / "hazards.hip", listing, f"-DTILE={arguments.loads}")
        compiling = _seconds_of_children() - began
        function = amd_function(function_texts(listing.read_text())["tile"])

    began, search = time.process_time(), HazardSearch(Kernel("tile", arch="gfx942"))
    search.add_functions([("", function)])
    searching = time.process_time() - began
    if search.obstacle or not search.hazards:
        sys.exit("The search did not end, or found no hazard. Give more loads.")
    show(f"compile {arguments.loads:,} loads, most of them spilled", compiling)
    show("search them for hazards", searching, remark=f"{searching / compiling:.1%} of the compile")


def _seconds_of_children():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime

"""A finished library, against extracting its code objects and running llvm-readelf --notes."""

import csv
import re
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import PRODUCT, measure, require_equal, show

KEYS = {
    "name": "kernel",
    "vgpr_count": "effective_vgprs",
    "sgpr_count": "total_sgprs",
    "private_segment_fixed_size": "scratch_size",
    "group_segment_fixed_size": "lds_size",
    "vgpr_spill_count": "vgpr_spill",
}


def add_arguments(parser):
    parser.add_argument("library", type=Path)
    parser.add_argument("--llvm", default="22", help="the suffix of LLVM's tools, or an empty one")


def run(arguments):
    objdump, readelf = (f"llvm-{t}-{arguments.llvm}".rstrip("-") for t in ("objdump", "readelf"))
    with tempfile.TemporaryDirectory() as folder:
        link = Path(folder, "library")  # the code objects are written beside it
        link.symlink_to(arguments.library.resolve())
        measure(["cksum", link])  # so that both find it in the file cache
        extraction = measure([objdump, "--offloading", link])
        notes = measure([readelf, "--notes", *Path(folder).glob("*amdgcn*")])
    report = measure([*PRODUCT, "report", arguments.library])
    listing = measure([*PRODUCT, "report", arguments.library, "--format", "csv"])

    entries = re.split(r"\n  - (?=\.)", notes.output)[1:]
    theirs = [dict(re.findall(r"(?m)^(?:    )?\.(\w+): +(\S+)", entry)) for entry in entries]
    csv.field_size_limit(sys.maxsize)
    ours = csv.DictReader(listing.output.splitlines())
    require_equal(
        sorted(tuple(row[column] for column in KEYS.values()) for row in ours),
        sorted(tuple(entry[key] for key in KEYS) for entry in theirs),
    )
    seconds = extraction.seconds + notes.seconds
    show("LLVM's tools", seconds, max(extraction.peak_bytes, notes.peak_bytes))
    for case, own in (("report", report), ("report, every kernel as CSV", listing)):
        show(case, own.seconds, own.peak_bytes, f"{seconds / own.seconds:.1f} times faster")

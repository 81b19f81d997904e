"""Analyses a project, or reads a folder of binaries or listings, and inspects every kernel.

It counts the figures that stay unknown, with their reasons, and lists every certain hazard.
It ends with status 1 if anything raises, or if one of our models fails.
"""

import argparse
import json
import sys
import time
import traceback
from collections import Counter
from functools import lru_cache
from multiprocessing import Pool

from benchmarks.measure import PRODUCT, measure, show
from kernel_usage.features import load_tool
from kernel_usage.features.arguments import SourceOptions
from kernel_usage.features.inspect import inspect_kernel, listings
from kernel_usage.kernels import kernel_code
from kernel_usage.model.code import OUR_FAULT
from kernel_usage.runs.caller import Caller

CALLER = Caller(is_command=True, lists_everything=True)


def add_arguments(parser):
    parser.add_argument("source", help="a folder, a file or a run id")
    parser.add_argument("--target", help="analyse this target of the project in `source` first")
    parser.add_argument("--workgroup")
    parser.add_argument("--every", type=int, default=1, help="inspect only every so many kernels")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument(
        "--options", nargs=argparse.REMAINDER, default=[], help="the rest goes to analyze"
    )


def run(arguments):
    source = arguments.source
    if arguments.target:
        command = [*PRODUCT, "analyze", arguments.target, "--repo", source, "--format", "json"]
        built = measure([*command, *arguments.options], statuses=(0, 1, 2))
        answer = json.loads(built.output)
        source = answer["run_id"]
        show("analyze", built.seconds, built.peak_bytes, f"{source}: {answer['summary']}")

    loaded = inspect_kernel.load_source(
        CALLER, source, SourceOptions(workgroup=arguments.workgroup)
    )
    kernels = loaded.evidence.kernels
    # Thousands of calls on one source would spend their time on reading it again.
    inspect_kernel.load_source = lambda *_: loaded
    listings.listing_text = lru_cache(1)(listings.listing_text)
    kernel_code.function_texts = lru_cache(1)(kernel_code.function_texts)
    calls = [(source, one.label, arguments.workgroup) for one in kernels[:: arguments.every]]
    began, counts, remarks = time.monotonic(), Counter(), []
    with Pool(arguments.jobs) as pool:
        for own_counts, own_remarks in pool.imap(_inspect, calls, chunksize=16):
            counts += own_counts
            remarks += own_remarks
    show(f"inspect {len(calls):,} of {len(kernels):,} kernels", time.monotonic() - began)
    _print_shares(counts)
    print(*remarks, sep="\n")
    sys.exit(any(remark.startswith("FAULT") for remark in remarks))


def _inspect(call):
    """Counts of (figure, why it is unknown or None), and lines for a person to read."""
    source, label, workgroup = call
    asked = {"source": source, "match": label, **({"workgroup": workgroup} if workgroup else {})}
    try:
        answer = load_tool("inspect_kernel").call(CALLER, asked).as_data()
    except Exception:
        return Counter(), [f"FAULT in {label}: {traceback.format_exc()}"]
    kernel = answer["kernel"]
    code, counts = kernel.get("code"), Counter()
    if code is None:
        return Counter({("instructions", answer["notes"][-1]): 1}), []
    if code.get("only_traps"):
        return Counter(), []
    counts["instructions", None] += 1
    counts["hazards", None if kernel["hazards"] is not None else code["hazards_unknown"]] += 1
    counts["loop_spills", None if kernel["loop_spills"] is not None else "a call or scratch"] += 1
    counts["live registers", None if answer.get("pressure") else "not countable"] += 1
    if kernel["bank_conflict"] is not None or code.get("unknown_ways"):
        counts["bank_conflict", None if kernel["bank_conflict"] else code["why_ways_unknown"]] += 1
    for row in answer.get("global_accesses", ()):
        reason = None if row.get("contiguous_bytes") else "a stride or an index is unknown"
        counts["contiguous_bytes of accesses", reason] += row["count"]
    remarks = [f"FAULT in {label}"] if OUR_FAULT in json.dumps(answer) else []
    certain = [one for one in code.get("hazards", ()) if one["certain"]]
    return counts, remarks + [f"Certain hazard in {label}: {one}" for one in certain[:1]]


def _print_shares(counts):
    for figure in dict.fromkeys(figure for figure, _ in counts):
        reasons = Counter({why: n for (name, why), n in counts.items() if name == figure})
        total = reasons.total()
        print(f"{figure}: {1 - reasons.pop(None, 0) / total:.1%} of {total:,} unknown")
        for reason, count in reasons.most_common(8):
            print(f"{count:10,}  {reason}")

"""Large synthetic logs, against a plain line-by-line parser, and a large trace."""

import json
import tempfile
import time
from functools import partial
from pathlib import Path

from benchmarks import plain_parser
from benchmarks.measure import PRODUCT, best_of, measure, require_equal, show
from kernel_usage.parse.logs.remarks import parse_remarks
from kernel_usage.parse.text import text_pieces
from synthetic import write_log

NOISE = "/workspace/include/ck/utility/tuple.hpp:88:5: warning: unused variable 'x' [-Wunused]\n"


def add_arguments(parser):
    parser.add_argument("--kernels", type=int, default=100_000)


def run(arguments):
    with tempfile.TemporaryDirectory() as folder:
        log, count = Path(folder, "build.log"), arguments.kernels
        report = [*PRODUCT, "report", log, "--arch", "gfx942"]
        _race_parsers(write_log(log, count))
        large = best_of(2, report)
        write_log(log, count // 10)
        small = best_of(2, report)
        show(f"report, {count // 10:,} kernels", small.seconds, small.peak_bytes)
        growth = f"{large.seconds / small.seconds:.1f} times as long"
        show(f"report, {count:,} kernels", large.seconds, large.peak_bytes, growth)
        write_log(log, 5000, NOISE * (10**9 // 5000 // len(NOISE)))
        noisy = measure(report)
        show("report, 5,000 kernels in 1 GB of warnings", noisy.seconds, noisy.peak_bytes)
        trace = measure([*PRODUCT, "report", _write_trace(Path(folder, "trace.json"), 10**9)])
        show("report, a PyTorch trace of 1 GB on one line", trace.seconds, trace.peak_bytes)
        write_log(log, 15)
        show("report, 15 kernels", best_of(5, report).seconds)


def _write_trace(path, size):
    """One in four of its events is a kernel, as in real ones."""
    events = [
        {"ph": "X", "cat": "cpu_op" if n % 4 else "kernel", "name": f"step_{n}" * 12, "dur": 1.5}
        | {"pid": 2, "tid": 0, "ts": 3743411222894.405, "args": {"grid": [n, 1, 1], "stream": 0}}
        for n in range(4000)
    ]
    stretch = json.dumps(events)[1:-1]
    with path.open("w") as file:
        file.write(f'{{"schemaVersion": 1, "deviceProperties": [], "traceEvents": [{stretch}')
        file.writelines([f",{stretch}"] * (size // len(stretch)))
        file.write("]}")
    return path


def _race_parsers(log):
    def plain(parse):
        with log.open() as lines:
            return parse(lines)

    def ours():
        with log.open("rb") as stream:
            return parse_remarks(text_pieces(stream), "gfx942").kernels

    rivals = {
        "one expression": partial(plain, plain_parser.parse),
        "an expression a figure": partial(plain, plain_parser.parse_field_by_field),
    }
    for rival in rivals.values():
        require_equal(*map(plain_parser.comparable, (map(vars, ours()), rival())))
    rounds = [[_seconds(parser) for parser in (ours, *rivals.values())] for _ in range(3)]
    own, *others = map(min, zip(*rounds, strict=True))
    show("parse, product", own)
    for name, seconds in zip(rivals, others, strict=True):
        show(f"parse, {name}", seconds, remark=f"product is {seconds / own:.1f} times faster")


def _seconds(work):
    began = time.monotonic()
    work()
    return time.monotonic() - began

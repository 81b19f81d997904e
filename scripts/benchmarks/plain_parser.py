"""The usual ways to read a log: line by line, with regular expressions."""

import re

from synthetic import REMARKS as FIELDS

COLOUR = re.compile(r"\x1b\[[0-9;]*m")
REMARK = re.compile(r"(\S+:\d+:\d+): remark: +([^:]+): (\S+) \[-Rpass-analysis")


def parse(lines):
    kernels = []
    for line in lines:
        remark = REMARK.match(COLOUR.sub("", line))
        if remark and remark[2] == "Function Name":
            kernels.append({"kernel": remark[3], "source": remark[1]})
        elif remark and remark[2] in FIELDS:
            kernels[-1][FIELDS[remark[2]]] = int(remark[3])
    return [kernel for kernel in kernels if kernel["occupancy"]]


def parse_field_by_field(lines):
    """With one expression for each figure, as scripts are often written."""
    name = re.compile(r"Function Name: (\S+)")
    figures = [(re.compile(rf" {re.escape(h)}: (\d+)"), field) for h, field in FIELDS.items()]
    kernels = []
    for line in lines:
        line = COLOUR.sub("", line)
        if found := name.search(line):
            kernels.append({"kernel": found[1]})
            continue
        for pattern, field in figures:
            if found := pattern.search(line):
                kernels[-1][field] = int(found[1])
                break
    return kernels


def comparable(kernels):
    names = ["kernel", *dict.fromkeys(FIELDS.values())]
    return sorted(tuple(str(kernel.get(name)) for name in names) for kernel in kernels)

"""generate.py list CONFIG FILTER, or generate.py write HEADER DATATYPE TILE."""

import fnmatch
import sys
from pathlib import Path

HEADER = """#include "mini_tile/gemm.hpp"

struct {datatype};
using DataType = {datatype};
using Tile = mini_tile::sequence<{sizes}>;
"""

action, path, *rest = sys.argv[1:]
if action == "list":
    print(*fnmatch.filter(Path(path).read_text().split(), rest[0]), sep=";", end="")
else:
    Path(path).write_text(HEADER.format(datatype=rest[0], sizes=rest[1].replace("x", ", ")))

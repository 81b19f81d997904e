"""Builds tests/data/tiles, whose kernels have registers and private memory of known causes."""

from support import DATA, HIP, PYPI_CLANG, compile_device, compiler_says, need, run

TILES = DATA / "tiles"
INCLUDE = f"-I{TILES}/include"
LINES = "-gline-tables-only"
PIPELINE = "include/tiles/pipeline/pipeline.hpp"
HELPERS = "include/tiles/core/tile.hpp"


def build_listing(path, *flags, arch="gfx942", clang=None):
    """Writes assembly with line tables, and returns the compiler's figures by symbol."""
    compiler = [need(clang)] if clang else PYPI_CLANG
    source = TILES / "tiles.hip"
    log = compile_device(source, path, INCLUDE, LINES, *flags, compiler=compiler, arch=arch)
    return compiler_says(log)


def build_object(path, *flags, archs=("gfx942",), clang="clang++-22"):
    """A host object with the kernels bundled in it."""
    targets = [f"--offload-arch={arch}" for arch in archs]
    run(need(clang), *HIP, INCLUDE, *targets, *flags, "-c", TILES / "tiles.hip", "-o", path)
    return path


def place_of(piece, file=PIPELINE):
    """`file:line` of the only line that has this text."""
    lines = (TILES / file).read_text().splitlines()
    (number,) = [number for number, line in enumerate(lines, 1) if piece in line]
    return f"{TILES / file}:{number}"

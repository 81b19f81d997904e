"""Why a configured tree has no target of some name."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Iterable, Sequence

from kernel_usage.model.errors import did_you_mean

# Parts of file names for which CK's wrappers make no target, and what each needs.
_NEEDS = {
    "_wmma": "WMMA kernels need a gfx11 or gfx12 `arch`",
    "_xdl": "XDL kernels need a gfx9 `arch` with matrix cores",
    "_mx": "MX kernels need `arch` gfx950",
    "_dl": "DL kernels need -D DL_KERNELS=ON, or in newer trees a gfx10 `arch`",
    "_fp8|_f8|_bf8": "fp8 kernels need a GPU with fp8, and fp8 in DTYPES",
}


def explain_missing_target(
    name: str, known: Iterable[str], files: Iterable[str], root: str, settings: Sequence[str]
) -> str:
    """`settings` are the -D options that the tree was configured with."""
    arch = next(s.partition("=")[2] for s in settings if s.startswith("GPU_TARGETS="))
    start = f"There is no target {name} for {arch}.{did_you_mean(name, known)}"
    mention = re.compile(
        rf"^(?!.*add_subdirectory)[^#\n]*(?<![\w./-]){re.escape(name)}(?![\w./-]).*", re.MULTILINE
    )
    for path in (path for path in files if path.endswith("CMakeLists.txt")):
        found = mention.search(Path(path).read_text(errors="replace"))
        if found:
            reasons = _reasons(found.group(), os.path.relpath(path, root), arch, settings)
            return (
                f"{start} {os.path.relpath(path, root)} names it, but this configuration left it "
                f"out. Likely: {'; '.join(reasons) or 'a condition there excludes it'}."
            )
    # A name made by a loop stands in no file, but may itself tell why it was left out.
    reasons = _reasons(name, name, arch, settings)
    why = f" If CK has it, then likely: {'; '.join(reasons)}." if reasons else ""
    return f"{start}{why} list_targets shows them all."


def _reasons(line: str, file: str, arch: str, settings: Sequence[str]) -> list[str]:
    suits = {"_wmma": arch.startswith(("gfx11", "gfx12")), "_xdl": arch.startswith("gfx9")}
    reasons = [
        need for part, need in _NEEDS.items() if re.search(part, line) and not suits.get(part)
    ]
    if "BUILD_TESTING=OFF" in settings and file.startswith("test"):
        reasons.insert(0, "tests are off (BUILD_TESTING=OFF), and they need GoogleTest")
    return reasons + [f"{s} excludes its data type" for s in settings if s.startswith("DTYPES=")]

"""Keeps assembly that has no file of its own, so that inspect_kernel can show it later."""

import contextlib
import gzip
import time
from pathlib import Path

from kernel_usage.files import digest_of, write_atomically
from kernel_usage.model.kernel import Kernel
from kernel_usage.state.folders import cache_folder

DAYS_KEPT = 7


def listings_folder() -> Path:
    return cache_folder() / "listings"


def keep_listing(text: str, kernels: list[Kernel]) -> None:
    """Stores the text in the cache, and points the kernels at it."""
    data = text.encode()
    path = listings_folder() / f"{digest_of(data)}.gz"
    remove_listings(DAYS_KEPT)
    write_atomically(path, gzip.compress(data, compresslevel=3))
    point_at_listing(str(path), kernels)


def point_at_listing(path: str, kernels: list[Kernel]) -> None:
    """Records in each kernel's `code` which file has its instructions."""
    for kernel in kernels:
        if kernel.code:
            kernel.code["file"] = path


def remove_listings(older_than_days: float) -> None:
    """Removes the stored listings of that age. Another process may be doing the same."""
    for path in listings_folder().glob("*.gz"):
        with contextlib.suppress(FileNotFoundError):
            if time.time() - path.stat().st_mtime >= older_than_days * 86400:
                path.unlink()

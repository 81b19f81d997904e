"""Where state lives on this machine."""

import os
from pathlib import Path

import platformdirs

from kernel_usage.model.errors import UsageError

_APPLICATION = "ck-kernel-resource-usage"


def state_folder() -> Path:
    """Runs and edit journals."""
    return _chosen() or platformdirs.user_state_path(_APPLICATION)


def cache_folder() -> Path:
    """What can be made again, such as build trees."""
    chosen = _chosen()
    return (chosen / "cache" if chosen else platformdirs.user_cache_path(_APPLICATION)).resolve()


def host_path(path: str | None) -> Path:
    """A path that the user gave, made absolute. None is the current folder."""
    if path is not None and "\0" in path:
        raise UsageError(f"{path!r} is not a path.")
    return Path(os.path.expanduser(path or "")).absolute()


def _chosen() -> Path | None:
    folder = os.environ.get("KERNEL_USAGE_HOME")
    return Path(folder).expanduser().absolute() if folder else None

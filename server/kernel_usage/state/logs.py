"""Where the log goes: the commands that run, and why a unit or a tree was not reused."""

import contextlib
import logging
import sys

from kernel_usage.state.folders import state_folder

_PACKAGE = "kernel_usage"
_LARGEST_SERVER_LOG = 8 << 20


def log_to_standard_error() -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
    _add(handler)


def log_to_server_file() -> None:
    """A server has no terminal, so it always keeps a log. It does without if that fails."""
    from logging.handlers import RotatingFileHandler  # slow to import, and only a server needs it

    with contextlib.suppress(OSError):
        state_folder().mkdir(parents=True, exist_ok=True)
        handler = RotatingFileHandler(
            state_folder() / "server.log",
            maxBytes=_LARGEST_SERVER_LOG,
            backupCount=1,
            encoding="utf-8",
            errors="replace",
        )
        handler.setFormatter(logging.Formatter("%(asctime)s [%(process)d] %(message)s"))
        _add(handler)


def _add(handler: logging.Handler) -> None:
    logger = logging.getLogger(_PACKAGE)
    logger.setLevel(logging.DEBUG)
    logger.addHandler(handler)

"""Checks the `cluster` argument, before anything connects."""

import importlib.util
import ipaddress
import json
import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from kernel_usage.model.errors import UsageError
from kernel_usage.state.folders import host_path

_HOST_AND_PORT = re.compile(r"(?:[\w.-]+|\[[0-9a-fA-F:]+\]):\d+")
_ENCRYPTED = ("tls", "wss")


@dataclass(frozen=True)
class ClusterAddress:
    """Where a Dask scheduler listens."""

    url: str

    @property
    def warning(self) -> str | None:
        """Set if others on the network could read the sources, or send code to the workers."""
        parts = urlsplit(self.url)
        if parts.scheme in _ENCRYPTED or _is_loopback(parts.hostname or ""):
            return None
        return (
            f"{self.url} is not encrypted. The sources travel as plain text, and whoever reaches a "
            "Dask scheduler can run code on its workers. Use tls:// unless the network is private."
        )


def check_cluster(given: str) -> ClusterAddress:
    """`given` is an address, or the path of the file that `--scheduler-file` writes."""
    if importlib.util.find_spec("distributed") is None:
        raise UsageError(
            "`cluster` needs Dask, which is not installed. Install this package with its `cluster` "
            "extra, as in: uv tool install '.[cluster]'"
        )
    is_address = "://" in given or _HOST_AND_PORT.fullmatch(given)
    address = given if is_address else _address_in_file(given)
    scheme, _, place = address.rpartition("://")
    if not _HOST_AND_PORT.fullmatch(place) or not re.fullmatch(r"[a-z]*", scheme):
        raise UsageError(f"{address!r} is not a Dask scheduler's address, such as tls://head:8786.")
    return ClusterAddress(f"{scheme or 'tcp'}://{place}")


def _address_in_file(given: str) -> str:
    path = host_path(given)
    try:
        return str(json.loads(path.read_bytes())["address"])
    except FileNotFoundError:
        raise UsageError(
            f"There is no scheduler file {path}. Give `cluster` the file that `dask scheduler "
            "--scheduler-file` wrote, or an address such as tls://head:8786."
        ) from None
    except (ValueError, KeyError, TypeError, IsADirectoryError):
        raise UsageError(
            f"{path} is not a Dask scheduler file: that is JSON with an `address`."
        ) from None


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"

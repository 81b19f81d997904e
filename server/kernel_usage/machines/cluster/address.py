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
    may_be_unencrypted: bool

    def is_refused(self, url: str) -> bool:
        """Whether others on the network could read what goes to the scheduler or worker there."""
        parts = urlsplit(url)
        is_safe = parts.scheme in _ENCRYPTED or _is_loopback(parts.hostname or "")
        return not is_safe and not self.may_be_unencrypted


def check_cluster(given: str, may_be_unencrypted: bool) -> ClusterAddress:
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
    found = ClusterAddress(f"{scheme or 'tcp'}://{place}", may_be_unencrypted)
    if found.is_refused(found.url):
        raise UsageError(
            f"{found.url} is not encrypted, so nothing was sent. The sources would travel as plain "
            "text, and whoever reaches a Dask scheduler can run code on its workers. Use tls://, "
            "or on a network that you trust, set `unencrypted`."
        )
    return found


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

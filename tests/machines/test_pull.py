"""The real engine pulls from a registry of the test's own, on the loopback address."""

import gzip
import hashlib
import io
import json
import random
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from kernel_usage.model.errors import UsageError
from kernel_usage.runs.caller import Caller
from kernel_usage.tools import load_tool
from support import call, run

MEDIA = "application/vnd.docker."
MANIFEST = f"{MEDIA}distribution.manifest.v2+json"


def digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def image_files():
    """An image of one file of noise, by the last part of each URL."""
    archive, entry = io.BytesIO(), tarfile.TarInfo("noise")
    entry.size = 3 << 20
    with tarfile.open(fileobj=archive, mode="w") as tar:
        tar.addfile(entry, io.BytesIO(random.randbytes(entry.size)))
    layer = gzip.compress(archive.getvalue())
    root = {"type": "layers", "diff_ids": [digest(archive.getvalue())]}
    config = json.dumps({"architecture": "amd64", "os": "linux", "rootfs": root}).encode()

    def described(data, kind):
        return {"mediaType": MEDIA + kind, "size": len(data), "digest": digest(data)}

    manifest = {
        "schemaVersion": 2,
        "mediaType": MANIFEST,
        "config": described(config, "container.image.v1+json"),
        "layers": [described(layer, "image.rootfs.diff.tar.gzip")],
    }
    text = json.dumps(manifest).encode()
    return {"": b"{}", "good": text, **{digest(data): data for data in (text, config, layer)}}


@pytest.fixture
def registry():
    files = image_files()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = files.get(self.path.rpartition("/")[2])
            self.send_response(200 if body else 404)
            self.send_header("Content-Type", MANIFEST)
            self.send_header("Content-Length", str(len(body or b"")))
            self.end_headers()
            self.wfile.write(body if body and self.command == "GET" else b"")

        def do_HEAD(self):
            self.do_GET()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"127.0.0.1:{server.server_port}/image"
        server.shutdown()


def test_a_pull_shows_progress_and_a_failed_start_leaves_nothing(registry, project, container_name):
    told = []
    caller = Caller(lambda message, done, total: told.append(message))
    with pytest.raises(UsageError, match="could not be pulled"):
        call("resolve_container", repo=project, image=f"{registry}:absent")
    with pytest.raises(UsageError, match=r"stops at once.*sleep"):
        load_tool("resolve_container").call(
            caller, {"repo": str(project), "image": f"{registry}:good"}
        )
    run("docker", "rmi", f"{registry}:good")
    assert told[-1].endswith("of 3 MiB")
    assert call("resolve_container", repo=project)["status"] == "needs_image"

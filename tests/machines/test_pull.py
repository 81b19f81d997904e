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

from kernel_usage.features import load_tool
from kernel_usage.model.errors import UsageError
from kernel_usage.runs.caller import Caller
from support import call, eventually, run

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
def may_finish():
    """While it is clear, the registry holds back the image's layer."""
    event = threading.Event()
    event.set()
    return event


@pytest.fixture
def registry(may_finish):
    files = image_files()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = files.get(self.path.rpartition("/")[2])
            self.send_response(200 if body else 404)
            self.send_header("Content-Type", MANIFEST)
            self.send_header("Content-Length", str(len(body or b"")))
            self.end_headers()
            if len(body or b"") > 1 << 20 and self.command == "GET":
                self.wfile.write(body[: 2 << 20])
                body = body[2 << 20 :]
                may_finish.wait(60)
            self.wfile.write(body if body and self.command == "GET" else b"")

        def do_HEAD(self):
            self.do_GET()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"127.0.0.1:{server.server_port}/image"
        server.shutdown()


def test_a_pull_shows_progress_and_a_failed_start_leaves_nothing(registry, project, container_name):
    told = []
    caller = Caller(on_progress=lambda message, done, total: told.append(message))
    with pytest.raises(UsageError, match="could not be pulled"):
        call("resolve_container", repo=project, image=f"{registry}:absent")
    with pytest.raises(UsageError, match=r"stops at once.*sleep"):
        load_tool("resolve_container").call(
            caller, {"repo": str(project), "image": f"{registry}:good"}
        )
    run("docker", "rmi", f"{registry}:good")
    assert told[-1].startswith(f"pulling {registry}:good")
    assert call("resolve_container", repo=project)["status"] == "needs_image"


def test_a_long_pull_answers_running_and_wait_run_takes_over(
    registry, may_finish, project, container_name
):
    def ask(tool, **arguments):
        return load_tool(tool).call(Caller(), arguments).as_data()

    may_finish.clear()
    answer = ask("resolve_container", repo=str(project), image=f"{registry}:good", wait_seconds=0)
    assert (answer["status"], answer["container"]) == ("running", container_name)
    waiting = {"run_id": answer["run_id"], "wait_seconds": 0.1}
    assert eventually(lambda: ask("wait_run", **waiting)["progress"]["total"]) == 3
    may_finish.set()
    with pytest.raises(UsageError, match="stops at once"):
        ask("wait_run", run_id=answer["run_id"])
    run("docker", "rmi", f"{registry}:good")

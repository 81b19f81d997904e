import os
import secrets
import shutil
import signal
import subprocess
from collections import Counter

import pytest

from forked_workers import ForkedPipe
from support import DATA, IMAGE, SAMPLE, compile_device, missing, need, run

# The files that take a few seconds at most.
QUICK = {
    f"test_{name}"
    for names in (
        "amd assembly budget budget_update checkout clobbers cluster_input comparison conditions",
        "control_flow copies cpp_declarations cpp_names effects findings flag_lines focus folder",
        "hazards labels late_includes lds_budget lds_hazards races liveness cpp_source parcels",
        "other_peoples_files profiles properties registry remarks reporting run saved_report",
        "assembly_diff nvidia_occupancy significance spreadsheet traces traits wire",
    )
    for name in names.split()
}

# In these, workers and CMake start just as they do for users.
WITHOUT_QUICK_STARTS = {"test_project", "test_real_build", "test_toolchain", "test_watching"}
LONG = {"test_cluster", "test_batches", "test_containers", "test_device_build", "test_scopes"}

# A shell's background job ignores Ctrl-C, and so would every command that the tests start.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Users' units are batched only if they are large, and ours are small so as to be quick.
os.environ["KERNEL_USAGE_SHORTEST_BATCHED_HEADERS"] = "0"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNEL_USAGE_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("CK_CONTAINER_NAME", f"kernel-usage-test-{secrets.token_hex(4)}")
    for name in ("CK_GPU_TARGET", "CK_DOCKER_IMAGE", "CLAUDE_PROJECT_DIR", "COLUMNS"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path / "home"


@pytest.fixture(autouse=True)
def quick_starts(request, monkeypatch):
    if request.path.stem not in WITHOUT_QUICK_STARTS:
        monkeypatch.setattr("kernel_usage.machines.machine._ProcessPipe", ForkedPipe)
        monkeypatch.setenv("CMAKE_TOOLCHAIN_FILE", str(DATA / "trusted-compiler.cmake"))


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def project(tmp_path):
    return shutil.copytree(SAMPLE, tmp_path / "project")


@pytest.fixture
def clang():
    """A compiler that can link, which the one from PyPI cannot."""
    return need("clang++-22")


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    """A folder with the remarks and the assembly of tests/data/kernels.hip."""
    folder = tmp_path_factory.mktemp("built")
    (folder / "build.log").write_text(compile_device(DATA / "kernels.hip", folder / "kernels.s"))
    return folder


@pytest.fixture
def log(built):
    return (built / "build.log").read_text()


@pytest.fixture
def container_name(home):
    """The default container's name. Whatever a test creates under it is removed."""
    inspect = [need("docker"), "image", "inspect", IMAGE]
    if subprocess.run(inspect, capture_output=True, check=False).returncode:
        missing(f"Image {IMAGE} (scripts/test-image builds it)")
    yield os.environ["CK_CONTAINER_NAME"]
    remove = ["docker", "rm", "-f", os.environ["CK_CONTAINER_NAME"]]
    subprocess.run(remove, capture_output=True, check=False)


@pytest.fixture
def start_container(container_name):
    def start(*options):
        name = ["--name", container_name, "--network", "none", "--init"]
        run("docker", "run", "-d", *name, *options, IMAGE, "sleep", "infinity")
        return container_name

    return start


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="also run what CI has no time for")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    seen, kept = Counter(), []
    for item in items:
        if item.path.stem in QUICK:
            item.add_marker("quick")
        mark, test = item.get_closest_marker("thorough"), (item.path, item.originalname)
        seen[test] += 1
        chosen = mark.kwargs if mark else {}
        case = item.name.removeprefix(item.originalname).strip("[]")
        is_chosen = seen[test] <= chosen.get("beyond", 0) or case in chosen.get("but", ())
        if not mark or config.getoption("thorough") or is_chosen:
            kept.append(item)
    config.hook.pytest_deselected(items=list(set(items).difference(kept)))
    # Long files start early, so that no process is left to run one alone at the end.
    items[:] = sorted(kept, key=lambda item: (item.path.stem in QUICK, item.path.stem not in LONG))

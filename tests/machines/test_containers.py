"""Against the real Docker engine."""

import contextlib
import gc
import json
import os
import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from kernel_usage.machines import docker_machine
from kernel_usage.machines.containers import default_container_name, gpu_settings
from kernel_usage.model.errors import UsageError
from support import (
    DATA,
    IMAGE,
    add_endless_unit,
    analyze,
    call,
    commit_all,
    contents,
    edit,
    eventually,
    processes_naming,
    run,
    script,
    write,
)


def inside(project, **arguments):
    return analyze(project, **{"target": "utility", "local": False, "compiler": None, **arguments})


def test_the_default_name(monkeypatch):
    monkeypatch.delenv("CK_CONTAINER_NAME")
    monkeypatch.setenv("LOGNAME", "DOM\\ada l")
    assert default_container_name() == "ck_resource_DOM_ada_l"


def test_gpu_devices_are_passed_only_where_they_exist(tmp_path):
    devices = [str(tmp_path / "kfd"), str(tmp_path / "dri")]
    (tmp_path / "dri").mkdir()
    assert gpu_settings(devices) == {}
    (tmp_path / "kfd").touch()
    settings = gpu_settings(devices)
    assert (settings["devices"], settings["security_opt"]) == (devices, ["seccomp=unconfined"])


def test_missing_then_created_then_stopped(project, container_name):
    answer = call("resolve_container", repo=project)
    assert (answer["status"], "rocm/composable_kernel:" in answer["summary"]) == (
        "needs_image",
        True,
    )
    answer = call("resolve_container", repo=project, image=IMAGE)
    assert (answer["status"], answer["container_path"]) == ("ready", "/workspace")
    assert call("wait_run", run_id=answer["run_id"])["status"] == "ready"
    label = run("docker", "inspect", "--format={{(index .Mounts 0).Mode}}", container_name)
    assert label.stdout.strip() == "z"
    run("docker", "kill", container_name)
    assert "was started" in call("resolve_container", repo=project)["summary"]
    assert (
        call("resolve_container", repo=project, container=container_name[:-1])["status"]
        == "needs_image"
    )


def test_the_longest_mount_by_whole_components_wins(project, start_container, tmp_path):
    (tmp_path / "proj").mkdir()
    (tmp_path / "link").symlink_to(project)
    start_container(*(f"-v={tmp_path}{m}" for m in (":/all", "/proj:/wrong", "/link:/right")))
    assert call("resolve_container", repo=tmp_path / "link/library")["container_path"] == "/right"


def test_without_a_mount_it_needs_a_path_and_remembers_it(project, start_container):
    name = start_container()
    assert call("resolve_container", repo=project)["status"] == "needs_path"
    with pytest.raises(UsageError, match="No bind mount"):
        inside(project, container=name)
    with pytest.raises(UsageError, match="not the checkout's root"):
        call("resolve_container", repo=project, container_path="/usr")
    run("docker", "cp", project, f"{name}:/copy")
    assert call("resolve_container", repo=project, container_path="/copy")["status"] == "ready"
    answer = inside(project)
    assert (answer["total"], "no bind mount" in answer["warnings"][0]) == (2, True)


@pytest.mark.thorough
def test_against_a_revision_and_clang_17s_cache(project, start_container):
    commit_all(project)
    edit(
        project / "include/mini_tile/launch.hpp",
        "#pragma once",
        "#pragma once\n#define histogram h",
    )
    name, before = start_container(f"-v={project}:/src:ro"), contents(project)
    answer = inside(project, against="HEAD")
    assert (answer["verdict"], answer["place"]) == ("ok", f"container {name}")
    assert answer["comparison"]["changes"][0]["renamed_from"] == "histogram"
    assert contents(project) == before
    edit(project / "include/mini_tile/launch.hpp", "histogram h", "histogram other")
    again = inside(project)
    inspected = call("inspect_kernel", source=again["run_id"], match="other", excerpt="start")
    assert "s_load_dword" in inspected["excerpt"]
    assert call("report", source=again["log"], container=name)["total"] == 2


@pytest.mark.thorough
def test_jobs_keep_within_the_containers_limits(project, start_container, tmp_path):
    add_endless_unit(project)
    (project / "library/zy_endless.cpp").write_text(
        (project / "library/zz_endless.cpp").read_text()
    )
    name = start_container(f"-v={project}:{project}", "--memory=3g")
    with ThreadPoolExecutor() as pool:
        building = pool.submit(inside, project)
        eventually(lambda: processes_naming(project / "library/zy_endless.cpp"))
        eventually(lambda: call("storage")["runs"][0]["kernels"])
        has_second_job = processes_naming(project / "library/zz_endless.cpp")
        run("docker", "kill", name)
        answer = building.result()
    assert not has_second_job
    assert (answer["status"], answer["total"]) == ("failed", 2)
    assert "was stopped during the build" in answer["errors"][0]
    assert inside(project, only=["reference"])["units"]["reused"] == 1


def test_a_full_disk(project, start_container):
    start_container(f"-v={project}:/src", "--tmpfs=/tmp:exec,size=64k")
    with pytest.raises(UsageError, match="disk is full"):
        inside(project)


@contextlib.contextmanager
def relay_to_docker(path):
    """A socket of our own in front of the engine. Leaving the block cuts it, as a crash would."""
    listener, connections = socket.socket(socket.AF_UNIX), []
    listener.bind(str(path))
    listener.listen()

    def copy(source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    def accept():
        with contextlib.suppress(OSError):
            while True:
                pair = listener.accept()[0], socket.socket(socket.AF_UNIX)
                connections.extend(pair)
                pair[1].connect(engine)
                for ends in (pair, pair[::-1]):
                    threading.Thread(target=copy, args=ends, daemon=True).start()

    engine = os.environ.get("DOCKER_HOST", "/var/run/docker.sock").removeprefix("unix://")
    threading.Thread(target=accept, daemon=True).start()
    try:
        yield f"unix://{path}"
    finally:
        path.unlink()
        for connection in (listener, *connections):
            with contextlib.suppress(OSError), connection:
                connection.shutdown(socket.SHUT_RDWR)


# The Docker SDK does not close a socket that fails to connect.
@pytest.mark.filterwarnings("ignore:unclosed <socket:ResourceWarning")
@pytest.mark.thorough
def test_a_lost_daemon(project, start_container, tmp_path_factory):
    add_endless_unit(project)
    name, endless = start_container(f"-v={project}:{project}"), project / "library/zz_endless.cpp"
    with ThreadPoolExecutor() as pool, pytest.MonkeyPatch.context() as patch:
        with relay_to_docker(tmp_path_factory.mktemp("s") / "d") as address:
            patch.setenv("DOCKER_HOST", address)
            building = pool.submit(inside, project, container=name)
            eventually(lambda: processes_naming(endless))
        assert "Docker daemon was lost" in building.result()["errors"][0]
        with pytest.raises(UsageError, match="cannot be reached"):
            inside(project, container=name)
    eventually(lambda: not processes_naming(endless))
    gc.collect()


def test_podmans_socket_is_found(tmp_path_factory, container_name, monkeypatch):
    """Podman speaks Docker's API, so a relay to the engine stands at its place."""
    runtime = tmp_path_factory.mktemp("r")
    (runtime / "podman").mkdir()
    with relay_to_docker(runtime / "podman/podman.sock"):
        monkeypatch.delenv("DOCKER_HOST", raising=False)
        monkeypatch.setenv("XDG_RUNTIME_DIR", str(runtime))
        rootless = [path for path in docker_machine.engine_sockets() if str(runtime) in path]
        monkeypatch.setattr(docker_machine, "engine_sockets", lambda: rootless)
        with docker_machine.docker_api() as api:
            assert api._custom_adapter.socket_path == f"{runtime}/podman/podman.sock"
            assert api.ping()


def test_dockers_current_context_is_followed(tmp_path_factory, container_name, monkeypatch):
    folder = tmp_path_factory.mktemp("c")
    with relay_to_docker(folder / "d") as address:
        monkeypatch.delenv("DOCKER_HOST", raising=False)
        monkeypatch.setenv("DOCKER_CONFIG", str(folder))
        run("docker", "context", "create", "desktop", "--docker", f"host={address}")
        run("docker", "context", "use", "desktop")
        with docker_machine.docker_api() as api:
            assert api._custom_adapter.socket_path == f"{folder}/d"
            assert api.ping()


@pytest.mark.thorough
def test_the_second_compiler_of_amds_images_is_named(project, start_container, tmp_path):
    for folder in ("rocm", "second"):
        script(tmp_path / folder / "clang++", 'exec /usr/bin/clang++-17 "$@"')
    mounts = (f"{tmp_path}/rocm:/opt/rocm/llvm/bin", f"{tmp_path}/second:/llvm-project/build/bin")
    start_container(f"-v={project}:/src", *(f"-v={mount}" for mount in mounts))
    answer = inside(project)
    assert "/opt/rocm/llvm/bin/clang++" in answer["compiler"]
    assert "second compiler, /llvm-project/build/bin/clang++" in answer["warnings"][0]


def test_one_file_of_a_triton_cache_in_a_container_has_its_launch_lds(start_container, tmp_path):
    entry = shutil.copytree(DATA / "misread/triton-lds/KA7Q2", tmp_path / "entry")
    shared = json.loads((entry / "lark_softmax.json").read_text())["shared"]
    name = start_container(f"-v={entry}:/cache")

    def lds_size():
        answer = call("report", source="/cache/lark_softmax.amdgcn", container=name)
        return answer["kernels"][0]["lds_size"]

    assert lds_size() == shared > 0
    (entry / "lark_softmax.json").unlink()
    assert lds_size() == 0


def test_cmake_learns_the_same_of_hip_as_in_a_plain_configure(project, start_container):
    name = start_container("-v", f"{project}:/workspace")
    lists = """cmake_minimum_required(VERSION 3.21)
project(own LANGUAGES CXX HIP)
find_package(ROCM REQUIRED)
include(ROCMCheckTargetIds)
rocm_check_target_ids(supported TARGETS ${GPU_TARGETS})
file(WRITE ${CMAKE_BINARY_DIR}/supported "${supported}")
add_library(own OBJECT own.hip)
"""
    write(project / "CMakeLists.txt", lists)
    write(
        project / "own.hip", "#include <hip/hip_runtime.h>\n__global__ void own(int* p) { *p = 1; }"
    )
    assert inside(project, target="own", arch="gfx90a")["total"] == 1
    settings = [f"-DCMAKE_{language}_COMPILER=/usr/bin/clang++-17" for language in ("CXX", "HIP")]
    settings += ["-DGPU_TARGETS=gfx90a", "-DCMAKE_HIP_ARCHITECTURES=gfx90a"]
    run("docker", "exec", name, "cmake", "-GNinja", "-S/workspace", "-B/tmp/plain", *settings)

    def learnt(folder):
        files = f"{folder}/supported {folder}/CMakeFiles/*/CMakeHIPCompiler.cmake"
        return run("docker", "exec", name, "sh", "-c", f"cat {files}").stdout

    plain = learnt("/tmp/plain")
    assert plain.startswith("gfx90a")
    assert learnt("/tmp/kernel-usage-0/trees/*/configurations/*/cmake") == plain

"""A step runs again when something that it really read has changed, and only then."""

import json
import socket
import threading

import pytest

from batch_checks import batch_sizes, build
from batch_traps import Trap, add_group
from kernel_usage.worker.processes import run
from kernel_usage.worker.watching.inputs import Watch
from support import (
    COMMAND,
    add_probe,
    analyze,
    append,
    by_label,
    commit_all,
    need,
    probed_size,
    script,
    write,
)
from support import run as run_program

GENERATED = '#include "generated.hpp"'
RULE = """
add_custom_command(OUTPUT generated.hpp VERBATIM COMMAND ${CMAKE_CURRENT_LIST_DIR}/make.sh)
target_sources(probe PRIVATE generated.hpp)
target_include_directories(probe PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
"""
AT_CONFIGURE = """
execute_process(
    COMMAND ${CMAKE_CURRENT_LIST_DIR}/size.sh OUTPUT_VARIABLE size OUTPUT_STRIP_TRAILING_WHITESPACE)
target_compile_definitions(probe PRIVATE SIZE=${size})
"""
STEPS = ["generator", "configure"]
# Each prints the size in its own way, from an input that nothing declares.
READERS = {
    "hidden file": "cat {folder}/.size",
    "file outside": "cat {outside}/size",
    "computed name": 'name=si; cat {folder}/"$name"ze.h',
    "variable": 'echo "$PROBE_SIZE"',
    "computed variable": "python3 -c \"import os; print(os.environ['PROBE_' + 'SIZE'])\"",
    "list of a folder": "ls {outside}/sizes",
    "file that comes": "[ -e {outside}/has_size ] && echo 7 || echo 3",
}


def set_size(size, folder, outside, monkeypatch, way):
    paths = {
        "hidden file": folder / ".size",
        "file outside": outside / "size",
        "computed name": folder / "size.h",
    }
    if way in paths:
        write(paths[way], f"{size}\n")
    elif "variable" in way:
        monkeypatch.setenv("PROBE_SIZE", str(size))
    elif way == "list of a folder":
        (outside / "sizes/3").unlink(missing_ok=True)
        write(outside / f"sizes/{size}", "")
    elif size == 7:
        write(outside / "has_size", "")


def add_step(project, step, command):
    folder = add_probe(project, GENERATED if step == "generator" else "")
    script(folder / "make.sh", f'echo "#define SIZE $({folder}/size.sh)" > generated.hpp')
    script(folder / "size.sh", command)
    append(folder / "CMakeLists.txt", RULE if step == "generator" else AT_CONFIGURE)


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("way", READERS)
@pytest.mark.thorough(but=[f"{way}-{STEPS[number % 2]}" for number, way in enumerate(READERS)])
def test_an_undeclared_input_is_seen(step, way, project, tmp_path, monkeypatch):
    folder, outside = project / "probe", tmp_path / "outside"
    add_step(project, step, READERS[way].format(folder=folder, outside=outside))
    for size in (3, 7):
        set_size(size, folder, outside, monkeypatch, way)
        assert probed_size(project) == size


def test_what_no_step_read_runs_nothing_again(project, tmp_path, monkeypatch):
    runs = tmp_path / "runs"
    add_step(project, "generator", f"echo >> {runs}; echo 3")
    assert probed_size(project) == 3
    monkeypatch.setenv("SOME_TERMINAL_SESSION", "2")
    write(project / "notes.txt", "unread")
    append(project / "include/mini_tile/gemm.hpp", "// unread")
    (project / "probe/size.sh").touch()
    again = analyze(project, "probe")
    assert ("configure" in again["seconds"], runs.read_text()) == (False, "\n")


def test_a_glob_sees_only_the_files_that_it_matches(project):
    folder = add_probe(project)
    glob = "file(GLOB_RECURSE parts ${CMAKE_CURRENT_LIST_DIR}/*.part)\nlist(LENGTH parts count)\n"
    append(folder / "CMakeLists.txt", glob + "add_compile_definitions(SIZE=1+${count})")
    assert probed_size(project) == 1
    write(folder / "new/notes.txt", "")
    assert "configure" not in analyze(project, "probe")["seconds"]
    write(folder / "new/deeper/one.part", "")
    assert probed_size(project) == 2


def test_a_generator_that_asks_a_server_runs_each_time(project):
    with socket.create_server(("127.0.0.1", 0)) as server:

        def serve():
            for size in (b"3", b"7"):
                with server.accept()[0] as connection:
                    connection.sendall(size)

        threading.Thread(target=serve, daemon=True).start()
        asking = f"print(socket.create_connection({server.getsockname()}).recv(9).decode())"
        add_step(project, "generator", f'python3 -c "import socket; {asking}"')
        assert [probed_size(project), probed_size(project)] == [3, 7]


def test_where_nothing_can_be_watched_every_step_runs_each_time(project, tmp_path):
    """A process that is traced already cannot be traced a second time."""
    add_step(project, "generator", f"cat {tmp_path}/size")
    place = ["--repo", str(project), "--local", "--compiler=pypi", "--arch=gfx942"]
    for size in (3, 7):
        write(tmp_path / "size", str(size))
        output = run(
            [*COMMAND, "analyze", "probe", *place, "--format=json"], observer=Watch()
        ).output
        answer = json.loads(output[output.index("{") :])
        assert by_label(answer)["probe"]["lds_size"] == 4 * size
        assert "configure" in answer["seconds"]


def with_launcher(folder, target, launcher):
    append(
        folder / "CMakeLists.txt",
        f"set_target_properties({target} PROPERTIES CXX_COMPILER_LAUNCHER {launcher})",
    )


def test_a_launcher_is_followed_for_each_source(project, tmp_path):
    launcher = tmp_path / "launcher"
    with_launcher(add_probe(project), "probe", launcher)
    for size in (3, 7):
        script(launcher, f'case "$*" in *probe.cpp*) exec "$@" -DSIZE={size};; esac\nexec "$@"')
        assert probed_size(project) == size
    script(launcher, f'case "$*" in *probe.cpp*) exec "$@" @{tmp_path}/flags;; esac\nexec "$@"')
    for size in (4, 8):
        write(tmp_path / "flags", f"-DSIZE={size}")
        assert probed_size(project) == size
    assert analyze(project, "probe")["units"]["compiled"] == 0


def test_a_unit_to_which_a_launcher_gives_other_options_is_not_batched(project, tmp_path):
    add_group(project, "launched", Trap(extra="a.in[1] / a.in[2]"))
    odd = 'case "$*" in *launched_03*) exec "$@" -O0;; esac\nexec "$@"'
    with_launcher(project / "traps", "traps", script(tmp_path / "launcher", odd))
    built = build(project)
    assert batch_sizes(built.log) == [5]
    has_stack = [name for name, (kernel,) in built.by_unit.items() if kernel["scratch_size"]]
    assert has_stack == ["launched_03.cpp"]


def test_a_version_from_git_depends_only_on_whether_the_tree_is_dirty(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "temporary"))
    header, other = (write(tmp_path / "tree" / name, "1") for name in ("a.hpp", "b.hpp"))
    commit_all(header.parent)

    def watched(*words):
        watch = Watch()
        run(["sh", "-c", f"git {' '.join(words)}; true"], str(header.parent), observer=watch)
        return watch.inputs()

    clean = watched("describe", "--dirty", "--always")
    assert clean.change() is None
    header.write_text("2")
    assert clean.change() == f"{header.parent}/ is dirty now"

    dirty, diff = watched("describe", "--dirty", "--always"), watched("diff", "HEAD")
    other.write_text("3")
    assert dirty.change() is None
    assert diff.change() == f"{other} changed"


def test_a_step_that_asks_a_local_daemon_runs_each_time(project, tmp_path_factory):
    address = str(tmp_path_factory.mktemp("daemon") / "socket")
    with socket.create_server(address, family=socket.AF_UNIX) as server:

        def serve():
            for size in (b"3", b"7"):
                with server.accept()[0] as connection:
                    connection.sendall(size)

        threading.Thread(target=serve, daemon=True).start()
        asking = f"s = socket(AF_UNIX); s.connect('{address}'); print(s.recv(9).decode())"
        add_step(project, "generator", f'python3 -c "from socket import *; {asking}"')
        assert [probed_size(project), probed_size(project)] == [3, 7]


def test_a_declared_input_counts_though_it_is_never_opened(project):
    folder = add_probe(project)
    append(
        folder / "CMakeLists.txt",
        "file(SIZE ${CMAKE_CURRENT_LIST_DIR}/table.bin size)\n"
        "set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS table.bin)\n"
        "target_compile_definitions(probe PRIVATE SIZE=${size})",
    )
    for size in (3, 7):
        write(folder / "table.bin", "x" * size)
        assert probed_size(project) == size


def build_program(path, size, *flags):
    text = f'#include <cstdio>\nint main() {{ std::puts("{size}"); }}'
    run_program(need("g++"), "-x", "c++", "-", "-o", path, *flags, input=text)


def test_the_interpreter_of_a_script_is_an_input(project, tmp_path):
    """Linux opens it itself, so no system call names it."""
    add_step(project, "generator", "")
    write(project / "probe/size.sh", f"#!{tmp_path}/expand\n")
    for size in (3, 7):
        build_program(tmp_path / "expand", size)
        assert probed_size(project) == size


def test_a_sanitised_tool_works_while_it_is_watched(project, tmp_path):
    """LeakSanitizer fails in a process that is traced."""
    build_program(tmp_path / "tool", 3, "-fsanitize=address")
    add_step(project, "configure", f"{tmp_path}/tool > /dev/null && echo 7 || echo 3")
    assert probed_size(project) == 7

"""Compiles on real Dask workers that share no folder with the checkout."""

import json
import re
import shutil

import dask
import distributed  # noqa: F401 (it adds its defaults to the settings that the tests change)
import pytest

from batch_traps import Trap, add_group
from dask_cluster import Cluster, install_dask, tunnel_to
from kernel_usage.features import load_tool
from kernel_usage.model.errors import UsageError
from kernel_usage.runs.caller import Caller
from support import (
    IMAGE,
    TARGET,
    call,
    cli,
    commit_all,
    edit,
    eventually,
    figures,
    missing,
    need,
    run,
    script,
    write,
)

COMPILER = "/opt/tools/clang++"
UNITS = 5
KILL_WORKER = "grep -l dask_worke[r] /proc/[0-9]*/cmdline | cut -d/ -f3 | xargs kill -9"
# The real compiler. A test can hold it up on one machine, or have one unit kill its Dask worker.
WRAPPER = f"""case "$*" in *unit.s*)
    echo "$*" >> /tmp/plain-compiles
    while [ -e /tmp/hold ]; do sleep 0.2; done
    case "$*" in *poison.cpp) {KILL_WORKER};; esac
esac
exec clang++-17 "$@"
"""


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    """The folders with Dask and with the compiler's wrapper."""
    if not run(need("docker"), "images", "--quiet", IMAGE).stdout:
        missing(f"Image {IMAGE} (scripts/test-image builds it)")
    folder = tmp_path_factory.mktemp("cluster")
    return install_dask(folder), script(folder / "tools/clang++", WRAPPER).parent


@pytest.fixture(scope="module")
def shared_cluster(parts):
    with Cluster(parts[0], files=parts[1]) as cluster:
        cluster.workers = {name: cluster.add_worker(name) for name in ("first", "second")}
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    """With two idle workers, whatever the test before has done to them."""
    for name, container in shared_cluster.workers.items():
        shared_cluster.shell(container, "rm -f /tmp/hold /tmp/plain-compiles")
        shared_cluster.revive(container, name)
    return shared_cluster


@pytest.fixture
def place(project, start_container, parts):
    """The arguments for a compilation database of small units, in a container of the same image."""
    sources = add_group(project, "unit", Trap(), units=UNITS)
    list_commands(project, sources)
    container = start_container(f"-v={project}:{project}:ro", f"-v={parts[1]}:/opt/tools:ro")
    target = str(project / "compile_commands.json")
    return {"target": target, "container": container, "compiler": COMPILER, "arch": "gfx942"}


def list_commands(project, sources):
    flags = f"-x hip -nogpuinc -nogpulib -O3 -std=c++17 -I{project}/include --offload-arch=gfx942"
    entries = [
        {"directory": str(project), "file": str(path), "command": f"{COMPILER} {flags} -c {path}"}
        for path in sources
    ]
    write(project / "compile_commands.json", json.dumps(entries))


def ask(tool, **arguments):
    return load_tool(tool).call(Caller(), arguments).as_data()


def start(cluster, place):
    return ask("analyze", **place, cluster=cluster.address, unencrypted=True, wait_seconds=0)[
        "run_id"
    ]


def finish(run_id):
    return call("wait_run", run_id=run_id)


def hold(cluster, *names):
    for name in names:
        cluster.shell(cluster.workers[name], "touch /tmp/hold")


def is_compiling(cluster, name):
    return COMPILER in cluster.processes(cluster.workers[name])


def start_with_the_first_held(cluster, place):
    hold(cluster, "first", "second")
    run_id = start(cluster, place)
    eventually(lambda: is_compiling(cluster, "first"))
    cluster.shell(cluster.workers["second"], "rm /tmp/hold")
    return run_id


def flags_of(place, cluster):
    options = [f"--{name}={value}" for name, value in place.items() if name != "target"]
    return [place["target"], *options, "--cluster", cluster.address, "--unencrypted"]


@pytest.mark.thorough
def test_a_cmake_project_gives_the_figures_of_a_local_run(cluster, project, place):
    place |= {"target": TARGET, "repo": str(project), "only": ["attention_d32.cpp"]}
    remote = call("analyze", **place, cluster=cluster.address, unencrypted=True)
    assert (remote["complete"], remote["units"]["failed"]) == (True, 0)
    assert "compiled here" not in str(remote["warnings"])
    assert call("analyze", **place)["units"]["compiled"] == 0
    label = remote["kernels"][0]["label"]
    assert "source_lines" in str(call("inspect_kernel", source=remote["run_id"], match=label))

    local = call("analyze", **place, no_cache=True)
    assert figures(remote["kernels"]) == figures(local["kernels"])
    same = call("compare", before=local["run_id"], after=remote["run_id"])
    assert same["code"] == {"identical": local["total"], "compared": local["total"]}


def test_batches_a_baseline_and_files_that_are_sent_once(cluster, project, place):
    list_commands(project, add_group(project, "many", Trap(), units=16))
    commit_all(project)
    first = cli("analyze", *flags_of(place, cluster), "--format=json", "--verbose")
    assert json.loads(first.stdout)["total"] == 16
    logs = [cluster.shell(one, "cat /tmp/plain-compiles") for one in cluster.workers.values()]
    assert 0 < len(set(re.findall(r"many_\d+\.cpp", "".join(logs)))) < 16  # the rest were batched
    edit(project / "traps/many.hpp", "tile[8]", "tile[16000]")
    second = cli("analyze", *flags_of(place, cluster), "--against=HEAD", "--verbose")
    assert (second.returncode, "regression" in second.stdout) == (1, True)
    assert re.findall(r"lacks (\d+) files", second.stderr) == ["1", "1"]


@pytest.mark.thorough
def test_a_flag_trial_brings_back_the_assembly(cluster, place):
    arguments = {**place, "only": ["unit_01"], "candidates": ["-O0"]}
    (row,) = call("try_flags", **arguments, cluster=cluster.address, unencrypted=True)["candidates"]
    assert row["outcome"] == "changed"
    assert "s_load" in call("inspect_kernel", source=row["run_id"], excerpt="start")["excerpt"]


def test_a_unit_that_needs_a_file_which_was_not_sent_is_compiled_here(cluster, project, place):
    write(project / "traps/size.table", "struct FromTheTable;\n")
    edit(project / "traps/unit_03.cpp", "template", '#include "size.table"\ntemplate')
    edit(project / "traps/unit_04.cpp", "template", "#error broken\ntemplate")
    answer = call("analyze", **place, cluster=cluster.address, unencrypted=True)
    assert (answer["total"], "broken" in answer["errors"][0]) == (UNITS - 1, True)
    assert "were compiled here: 1." in str(answer["warnings"])


def test_plain_text_is_refused_also_behind_a_tunnel(cluster, place):
    with pytest.raises(UsageError, match="nothing was sent"):
        call("analyze", **place, cluster=cluster.address)
    host, port = cluster.address.removeprefix("tcp://").split(":")
    with tunnel_to(host, int(port)) as near_end:
        run_id = ask("analyze", **place, cluster=near_end, wait_seconds=0)["run_id"]
        refusal = "left out, because the way to it is not encrypted"
        eventually(lambda: refusal in str(ask("wait_run", run_id=run_id, wait_seconds=0.3)))
        assert ask("cancel_run", run_id=run_id)["units"]["compiled"] == 0


def test_a_killed_worker_costs_only_its_parcel(cluster, place):
    run_id = start_with_the_first_held(cluster, place)
    cluster.shell(cluster.workers["first"], KILL_WORKER)
    answer = finish(run_id)
    assert (answer["complete"], answer["total"]) == (True, UNITS)
    eventually(lambda: not is_compiling(cluster, "first"))


@pytest.mark.thorough
def test_a_cancel_leaves_no_compiler_running(cluster, place):
    hold(cluster, "first", "second")
    run_id = start(cluster, place)
    eventually(lambda: is_compiling(cluster, "first") and is_compiling(cluster, "second"))
    assert ask("cancel_run", run_id=run_id)["status"] == "cancelled"
    eventually(lambda: not is_compiling(cluster, "first") and not is_compiling(cluster, "second"))


@pytest.mark.thorough
def test_a_unit_that_kills_every_worker_fails_alone(cluster, project, place):
    poison = shutil.copy(project / "traps/unit_01.cpp", project / "traps/poison.cpp")
    list_commands(project, [project / "traps/unit_00.cpp", poison])
    run_id = start(cluster, place)

    def has_ended():
        for name, container in cluster.workers.items():
            cluster.revive(container, name)
        return ask("wait_run", run_id=run_id, wait_seconds=1)["status"] != "running"

    eventually(has_ended, seconds=180)
    answer = finish(run_id)
    assert (answer["total"], answer["units"]["failed"]) == (1, 1)
    assert answer["errors"][0].startswith("poison.cpp: 4 of the cluster's workers were lost")


@pytest.mark.thorough
def test_a_worker_that_is_cut_off_and_then_a_lost_scheduler(cluster, place):
    """It is the last test of the shared cluster, which it leaves in pieces."""
    with dask.config.set({"distributed.comm.timeouts.tcp": "11s"}):  # the least that Dask takes
        run_id = start_with_the_first_held(cluster, place)
        run("docker", "network", "disconnect", cluster.network, cluster.workers["first"])
        answer = finish(run_id)
        assert (answer["complete"], answer["total"]) == (True, UNITS)

        hold(cluster, "second")
        place |= {"extra_flags": ["-DAGAIN"]}
        call("analyze", **place, only=["unit_00"])
        run_id = start(cluster, place)
        eventually(lambda: is_compiling(cluster, "second"))
        run("docker", "kill", cluster.scheduler)
        partial = finish(run_id)
    assert (partial["complete"], partial["total"]) == (False, 1)
    assert f"The Dask scheduler at {cluster.address} was lost" in partial["errors"][0]
    eventually(lambda: not is_compiling(cluster, "second"))
    taken_up = call("analyze", target=run_id, cluster="")
    assert (taken_up["complete"], taken_up["units"]["reused"]) == (True, 1)


@pytest.mark.thorough
def test_tls_waiting_a_wrong_compiler_and_a_late_worker(parts, project, place, tmp_path):
    tools = shutil.copytree(parts[1], tmp_path / "tools")
    subject = ["-subj", "/CN=test", "-keyout", tools / "key.pem", "-out", tools / "cert.pem"]
    run(need("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "1", *subject)

    def settings(folder, roles):
        files = {
            f"{role}.{part}": f"{folder}/{part}.pem" for role in roles for part in ("cert", "key")
        }
        return {
            f"distributed.comm.tls.{name}": path
            for name, path in {"ca-file": f"{folder}/cert.pem", **files}.items()
        }

    theirs = settings("/opt/tools", ("scheduler", "worker")).items()
    variables = {
        f"DASK_{n.upper().replace('.', '__').replace('-', '_')}": path for n, path in theirs
    }
    write(
        project / "traps/unit_00.cpp",
        "#include <stdint.h>\n" + (project / "traps/unit_00.cpp").read_text(),
    )
    with Cluster(parts[0], "tls", variables, tools) as cluster:
        with (
            dask.config.set({"distributed.comm.timeouts.connect": "2s"}),
            pytest.raises(UsageError, match=r"Cannot connect.*our certificate"),
        ):
            call("analyze", **place, cluster=cluster.address)
        with dask.config.set(settings(tools, ["client"])):
            run_id = start(cluster, place)

            def said():
                answer = ask("wait_run", run_id=run_id, wait_seconds=0.3)
                return f"{answer['summary']} {answer['warnings']}"

            eventually(lambda: "waiting for the cluster's workers" in said())
            cluster.add_worker("odd", f"echo '# other' >> {COMPILER}")
            eventually(
                lambda: re.search(rf"odd .* is left out.* another {re.escape(COMPILER)}", said())
            )
            cluster.add_worker("patched", "echo >> /usr/include/stdint.h")
            eventually(lambda: re.search(r"patched .* is left out.*/usr/include/stdint.h", said()))
            cluster.add_worker("late")
            answer = finish(run_id)
    assert (answer["complete"], answer["total"]) == (True, UNITS)

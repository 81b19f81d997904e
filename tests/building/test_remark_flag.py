import signal
import subprocess
import sys

import pytest

from support import (
    COMMAND,
    FLAG,
    TARGET,
    analyze,
    call,
    cli,
    commit_all,
    contents,
    edit,
    eventually,
    git,
    missing,
    need,
)

ATTENTION = "example/attention/CMakeLists.txt"


def inject(project, target=TARGET):
    return analyze(project, target, tool="inject_flag")


def test_the_flag_goes_where_each_target_is_created(project):
    with (project / "CMakeLists.txt").open("a") as file:
        file.write(f"add_custom_target(everything)\nadd_dependencies(everything {TARGET})\n")
    places = {}
    for target in (TARGET, "example_gemm_xdl"):
        for line in inject(project, target)["edits"]:
            path = project / line["file"]
            statement = path.read_text().splitlines()[line["line"] - 1]
            assert f"target_compile_options({line['target']} PRIVATE {FLAG})" in statement
            places[line["target"]] = str(path.parent.relative_to(project))
    assert places == {
        TARGET: "example/attention",
        "attention_instances": "example/attention",
        "utility": "library",
        "example_gemm_xdl": "example/gemm",
    }


def test_bytes_mode_and_symlink_come_back(project, tmp_path):
    file = project / ATTENTION
    text = b"\xef\xbb\xbf# caf\xe9\r\n" + file.read_bytes().replace(b"\n", b"\r\n").rstrip()
    file.write_bytes(text)
    file.chmod(0o640)
    linked = project / "library/CMakeLists.txt"
    linked.symlink_to(linked.rename(project / "library/real.cmake"))
    before = contents(project)
    first = inject(project)
    assert inject(project)["edit_id"] == first["edit_id"]
    assert contents(project) != before
    assert b"\n" not in file.read_bytes().replace(b"\r\n", b"")
    assert {f["outcome"] for f in call("revert_flag", repo=project)["restored"]} == {"restored"}
    assert call("revert_flag", repo=project)["restored"] == []
    assert contents(project) == before


def test_the_users_own_flag_is_left_alone(project):
    edit(
        project / "CMakeLists.txt",
        "include_directories",
        f"add_compile_options({FLAG})\ninclude_directories",
    )
    before = contents(project)
    assert inject(project)["edit_id"] is None
    call("revert_flag", repo=project)
    assert contents(project) == before


def test_two_targets_in_one_file_and_the_users_change_are_independent(project):
    file = project / ATTENTION
    original = file.read_text()
    first, second = inject(project, "attention_instances"), inject(project)
    file.write_text(f"# mine\n{file.read_text()}# mine too\n")
    call("revert_flag", edit_id=first["edit_id"])
    assert (first["edit_id"] in file.read_text(), second["edit_id"] in file.read_text()) == (
        False,
        True,
    )
    call("revert_flag", edit_id=second["edit_id"])
    assert file.read_text() == f"# mine\n{original}# mine too\n"


def test_lines_that_are_gone_are_said_to_be(project):
    commit_all(project)
    inject(project)
    git(project, "stash", "-q")
    before = contents(project)
    assert "the lines are gone" in call("revert_flag", repo=project)["warnings"][0]
    assert contents(project) == before


def test_a_commands_edit_stays_and_is_mentioned(project):
    before = contents(project)
    place = ["--repo", project, "--local", "--compiler", "pypi"]
    assert cli("inject-flag", TARGET, *place).returncode == 0
    assert "is still in" in cli("verify-repo", project).stdout
    assert "configuring" not in cli("analyze", "utility", *place).stderr
    assert contents(project) != before
    assert cli("revert-flag", project).returncode == 0
    assert contents(project) == before


def test_a_read_only_checkout_is_named_and_unharmed(project, home):
    before = contents(project)
    mount = f'mount --bind -o ro {project}/library {project}/library && exec "$@"'
    place = ["--repo", project, "--local", "--compiler", "pypi"]
    command = [
        need("unshare"),
        "-rm",
        "sh",
        "-c",
        mount,
        "sh",
        *COMMAND,
        "inject-flag",
        TARGET,
        *place,
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if "unshare:" in done.stderr:
        missing("A mount namespace")
    assert (done.returncode, "The checkout is read-only" in done.stderr) == (2, True)
    assert contents(project) == before
    assert not list(home.glob("edits/*"))


# Makes and reverts an edit, and kills itself just before its n-th change to any file.
VICTIM = """
import os, sys
from kernel_usage.building.remark_flag.edit import apply_edit, revert_edits
from kernel_usage.building.remark_flag.guardian import guarded_owner
from kernel_usage.building.remark_flag.journal import Edit, EditedFile
from kernel_usage.state.owner import this_owner

root, steps, is_guarded = sys.argv[1], int(sys.argv[2]), sys.argv[3] == "True"
files = [EditedFile(f"{root}/{d}/CMakeLists.txt", ["t"], 1) for d in ("library", "example/gemm")]
edit = Edit(root, "t", files, guarded_owner() if is_guarded else this_owner(), False)

def count(event, arguments):
    global steps
    if event in ("os.rename", "os.remove", "os.chown") or (event == "open" and arguments[1] == "w"):
        steps -= 1
        if steps == 0:
            os.killpg(0, 9)

sys.addaudithook(count)
apply_edit(edit)
revert_edits(lambda edit: True)
"""


@pytest.mark.parametrize("is_guarded", [True, False], ids=["kill", "power cut"])
@pytest.mark.thorough(beyond=1)
def test_a_kill_at_each_step_is_repaired(is_guarded, project, home):
    before, seen_edited = contents(project), 0
    for step in range(1, 99):
        command = [sys.executable, "-c", VICTIM, project, str(step), str(is_guarded)]
        status = subprocess.run(command, start_new_session=True, check=False).returncode
        if status == 0:
            break
        assert status == -signal.SIGKILL
        if not is_guarded:
            seen_edited += contents(project) != before
            call("verify_repo", repo=project)
        eventually(lambda: not list(home.glob("edits/edit-*.json")))
        assert contents(project) == before
    assert 12 < step < 98
    assert is_guarded or seen_edited > 8


@pytest.mark.parametrize(
    "damage",
    [lambda text: text[:40], lambda text: text.replace('"owner"', '"other"'), lambda text: "[]"],
    ids=["truncated", "key missing", "no object"],
)
def test_the_lines_of_a_damaged_journal_are_found_by_their_marks(damage, project, home):
    before = contents(project)
    edit_id = inject(project)["edit_id"]
    entry = home / f"edits/{edit_id}.json"
    entry.write_text(damage(entry.read_text()))
    assert f"{edit_id} is damaged" in call("verify_repo", repo=project)["warnings"][0]
    assert len(call("revert_flag", repo=project)["restored"]) == 2
    assert contents(project) == before
    assert call("verify_repo", repo=project)["warnings"] == []


def test_an_edit_of_a_later_release_is_left_to_it(project, home):
    entry = home / f"edits/{inject(project)['edit_id']}.json"
    edited = contents(project)
    edit(entry, '"format": 1', '"format": 2')
    assert call("revert_flag", repo=project)["restored"] == []
    assert (contents(project), entry.exists()) == (edited, True)

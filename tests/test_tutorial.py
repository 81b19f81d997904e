"""The tutorial, followed to the letter. Each answer must start as the page shows it."""

import os
import re
import shlex
import subprocess

from support import COMMAND, ROOT, commit_all, script

PAGES = [ROOT / "README.md", ROOT / "SKILL.md", *(ROOT / "references").glob("*.md")]


def test_its_commands_print_what_it_shows(project, tmp_path):
    commit = commit_all(project)
    script(tmp_path / "bin/kernel-usage", f'exec {shlex.join(COMMAND)} "$@"')
    environment = {**os.environ, "PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}
    text = (ROOT / "references/tutorial.md").read_text()
    steps = re.findall(r"(?m)^\$ (.*)\n((?:[^$`].*\n)*)", text)
    assert len(steps) == 6
    run_id = ""
    for command, shown in steps:
        line = command.replace("RUN", run_id)
        options = {"cwd": project, "env": environment, "capture_output": True, "text": True}
        done = subprocess.run(["sh", "-c", line], check=False, **options)
        printed, expected = " ".join(done.stdout.split()), " ".join(shown.split())
        assert printed.startswith(expected.replace("COMMIT", commit[:12])), done.stderr
        run_id = run_id or re.search(r"Run: (\S+)", printed)[1]


def test_the_manual_can_be_read_in_an_evening():
    texts = [page.read_text() for page in PAGES]
    assert sum(len(text.split()) for text in texts if not text.startswith("<!-- Gen")) <= 15_000

"""`--format github` puts a regression on the line that causes it."""

import re

from support import TARGET, cli, commit_all, edit

HEADER = "include/mini_tile/attention.hpp"


def marked_lines(project):
    place = ["--local", "--compiler=pypi", "--arch=gfx942", "--only=d128.cpp", "--against=HEAD"]
    done = cli("analyze", TARGET, *place, "--format=github", cwd=project)
    marks = re.findall(r"(?m)^::error title=.*got worse,file=(.*),line=(\d+)::", done.stdout)
    top = project.parent
    return [(file, (top / file).read_text().splitlines()[int(n) - 1].strip()) for file, n in marks]


def test_a_new_spill_and_a_new_race_stand_at_their_lines_in_a_larger_repository(project, tmp_path):
    (tmp_path / "top").mkdir()
    project = project.rename(tmp_path / "top/ck")
    commit_all(project.parent)
    original = (project / HEADER).read_text()
    loading = "extra[i] = ((volatile const float*)a.in)[lane() + 256 * i];"
    unrolled = "\n#pragma unroll\nfor(int i = 0; i < 200; ++i)\n"
    edit(project / HEADER, "float row[kLive];", f"float row[kLive], extra[200];{unrolled}{loading}")
    edit(project / HEADER, "float sum = 0;", f"float sum = 0;{unrolled}sum = sum * sum + extra[i];")
    assert marked_lines(project) == [(f"ck/{HEADER}", loading)]

    (project / HEADER).write_text(original)
    edit(project / HEADER, "block_sync_lds(); // before the next", "//")
    ((_, text),) = marked_lines(project)
    assert "keys[" in text
